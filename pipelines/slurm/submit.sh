#!/usr/bin/env bash
# Usage: submit.sh SETTINGS.toml OUT [FOLDS] [SHARDS]
# Cleans in one job array, trains the folds in a second, and gathers them into one result.
# The settings name the data. The data, FMRIDECODE_CACHE and OUT must be on shared storage.
set -euo pipefail
here=$(dirname "$0")
settings=$1 out=$2 folds=${3:-5} shards=${4:-8}

cleaning=$(sbatch --parsable --array="1-$shards" "$here/prepare.sbatch" "$settings")
training=$(sbatch --parsable --array="1-$folds" --dependency="afterok:${cleaning%%;*}" \
    "$here/fold.sbatch" "$settings" "$out" "$folds")
sbatch --dependency="afterok:${training%%;*}" "$here/gather.sbatch" "$settings" "$out"
