"""Parsing and printing. Commands import their work when they run, so that `--help` is instant."""
