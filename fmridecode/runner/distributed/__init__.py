"""Several devices, processes and machines: TensorFlow's strategies, SLURM and GPUs."""
