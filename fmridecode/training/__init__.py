"""Fitting nets: the training step, checkpoints, transfer and distribution."""
