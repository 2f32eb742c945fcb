#!/usr/bin/env bash
#SBATCH --job-name=fmridecode
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --mem=16G
#SBATCH --time=12:00:00
#SBATCH --signal=TERM@120
# Usage: sbatch multi_node.sbatch SETTINGS.toml OUT --trust-network
# One model on several nodes; for GPUs, add --gpus-per-node above.
# Submitting it again continues from the last checkpoint.
# In SLURM 22.05 and 23.02, srun does not inherit --cpus-per-task.
exec srun --cpus-per-task="$SLURM_CPUS_PER_TASK" \
    fmridecode train --config "$1" --out "$2" --strategy multi-worker --resume "${@:3}"
