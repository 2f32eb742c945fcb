#!/usr/bin/env bash
#SBATCH --job-name=fmridecode-gather
#SBATCH --cpus-per-task=8
#SBATCH --mem=16G
#SBATCH --time=4:00:00
exec fmridecode "${3:-train}" --config "$1" --out "$2" --resume
