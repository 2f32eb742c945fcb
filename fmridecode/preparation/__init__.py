"""The commands that come before any question: `inspect`, `simulate`, `prepare` and `speed`."""
