"""Settings and task presets."""
