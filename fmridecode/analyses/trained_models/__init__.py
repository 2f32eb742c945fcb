"""Using the models of a result: `evaluate`, `predict`, `explain` and `compare`."""
