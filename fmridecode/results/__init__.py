"""The result folder: its typed records, its tables, and the migration of older formats."""
