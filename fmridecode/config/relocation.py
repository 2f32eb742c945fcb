"""Finding a result's data again, after both were moved together."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from fmridecode._runtime.progress import log
from fmridecode.config.settings import PATHS
from fmridecode.config.values import as_path


def relocated(values: dict[str, Any], result: Path) -> dict[str, Any]:
    """The recorded settings of a result, with each path that has gone sought near the result."""
    return values | {name: _sought(values[name], result) for name in PATHS if values.get(name)}


def _sought(recorded: Any, result: Path) -> Any:
    """The longest ending of the path that exists in a folder above the result, nearest first."""
    if isinstance(recorded, list):
        return [_sought(each, result) for each in recorded]
    if not isinstance(path := as_path(recorded), Path) or os.path.lexists(path):
        return recorded
    endings = (Path(*path.parts[start:]) for start in range(1, len(path.parts)))
    places = (folder / ending for ending in endings for folder in result.absolute().parents)
    if place := next(filter(os.path.exists, places), None):
        log.warning("%s has gone, so %s is taken for it.", path, place)
    return place or path
