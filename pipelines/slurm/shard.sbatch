#!/usr/bin/env bash
#SBATCH --job-name=fmridecode-shard
#SBATCH --cpus-per-task=8
#SBATCH --mem=16G
#SBATCH --time=12:00:00
#SBATCH --signal=B:TERM@120
# Submitting the same array again continues from the tasks that were finished.
exec fmridecode "$3" --config "$1" --out "$2" --shard "$SLURM_ARRAY_TASK_ID/$SLURM_ARRAY_TASK_COUNT"
