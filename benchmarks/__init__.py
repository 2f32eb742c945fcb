"""Measurements whose figures stand in the docs. Run each as `python -m benchmarks.NAME`."""
