"""`python -m fmridecode`."""

from fmridecode.cli.main import main

main()
