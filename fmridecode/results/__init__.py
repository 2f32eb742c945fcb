"""The result folder, read and written."""
