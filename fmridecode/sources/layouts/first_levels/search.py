"""Finding a tool's results under a folder."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

from fmridecode.errors import InputError
from fmridecode.sources.folders import HOLDS_RUNS, contents
from fmridecode.sources.layouts.first_levels.base import Tool

_DEEPEST = 6
# The subfolders of these belong to FEAT or FreeSurfer, and hold no further result.
_NOT_SEARCHED = (".feat", ".gfeat", ".ica", "freesurfer")


def holds_results(tool: Tool, data: Path) -> bool:
    return next(results_under(tool, data), None) is not None


def results_under(tool: Tool, data: Path) -> Iterator[Path]:
    """`data` may also be one result's own file."""
    if not data.is_dir():
        yield from (path for path in tool.results_in(data.parent, [data]) if path == data)
        return
    seen, level = {os.path.realpath(parent) for parent in data.parents}, [data]
    for _ in range(_DEEPEST + 1):
        below = []
        for folder in level:
            if (real := os.path.realpath(folder)) in seen:
                continue
            seen.add(real)
            try:
                folders, files = contents(folder)
            except InputError:
                if folder == data or HOLDS_RUNS.search(folder.name):
                    raise
                continue
            yield from tool.results_in(folder, files)
            if not folder.name.endswith(_NOT_SEARCHED):
                below += folders
        level = below
