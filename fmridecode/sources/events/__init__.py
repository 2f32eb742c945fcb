"""A run's events and labels, from tables, condition files or a label per volume."""
