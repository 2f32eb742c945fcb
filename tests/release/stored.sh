#!/usr/bin/env bash
# Usage: stored.sh NEW_FOLDER
# Writes tiny results, a store and decoded run from simulated data, to pin a release's formats.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
mkdir "$1"
cd "$1"
fmridecode simulate data --task emotion --subjects 3 --resolution 30 --effect 3
fmridecode export store --data data --runs LR
fmridecode train --data store --out result --epochs 2 --width 2 --permutations 9 --maps
fmridecode train --data store --out lda --model lda --folds 3 --refit --no-report
mkdir run
from=data/900001/MNINonLinear/Results/tfMRI_EMOTION_RL
cp "$from/tfMRI_EMOTION_RL.nii.gz" run/bold.nii.gz
cp "$from/Movement_Regressors.txt" run
fmridecode predict result run/bold.nii.gz --confounds run/Movement_Regressors.txt --out decoded
# Drop what is large and can be made again, and what names this machine.
rm {result,lda}/job.json
rm -r data result/{figures,report.html,methods.md,references.bib,tensorboard} decoded/decoding.{png,json}
sed -i 's|^data = .*|data = "../store"|' {result,lda}/config.toml
bash "$here/kinds.sh" kinds
