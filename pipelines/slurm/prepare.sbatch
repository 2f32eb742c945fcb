#!/usr/bin/env bash
#SBATCH --job-name=fmridecode-prepare
#SBATCH --cpus-per-task=8
#SBATCH --mem=8G
#SBATCH --time=2:00:00
exec fmridecode prepare --config "$1" --shard "$SLURM_ARRAY_TASK_ID/$SLURM_ARRAY_TASK_COUNT"
