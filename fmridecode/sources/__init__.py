"""From files to runs, reading headers and text only."""
