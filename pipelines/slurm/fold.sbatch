#!/usr/bin/env bash
#SBATCH --job-name=fmridecode-fold
#SBATCH --cpus-per-task=8
#SBATCH --mem=16G
#SBATCH --time=12:00:00
#SBATCH --signal=B:TERM@120
# Add --gpus=1 above for a GPU. Two minutes before the time limit, SIGTERM asks for a checkpoint;
# submitting the same fold again continues from it.
exec fmridecode train --config "$1" --out "$2" --folds "$3" --fold "$SLURM_ARRAY_TASK_ID"
