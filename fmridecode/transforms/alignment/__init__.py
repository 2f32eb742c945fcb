"""`--hyperalign`: mapping each subject into a common space, by samples that all have."""
