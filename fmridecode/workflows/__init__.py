"""One function per command. The command line and the Python API call the same ones."""
