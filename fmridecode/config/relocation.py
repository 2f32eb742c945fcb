"""Finding a job's files again, after they were moved together with its result."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote_to_bytes

from fmridecode._runtime.progress import log
from fmridecode._runtime.text import read_json
from fmridecode.config.settings import PATHS
from fmridecode.config.values import as_path, is_own
from fmridecode.errors import InputError

JOB = "job.json"


def ways_from(result: Path, values: Mapping[str, Any]) -> dict[str, str]:
    """Each path among these settings, relative to the result and percent-encoded."""
    ways = {}
    for name in PATHS & values.keys():
        for text in filter(None, _each(values[name])):
            with suppress(ValueError):  # on Windows, there is none to another drive
                ways[text] = quote(os.fsencode(os.path.relpath(as_path(text), result)))
    return ways


def relocated(values: dict[str, Any], result: Path, ways: Mapping[str, str]) -> dict[str, Any]:
    """Recorded settings, with each path that has gone replaced by its relative one, if found."""

    def sought(recorded: Any) -> Any:
        if isinstance(recorded, list):
            return list(map(sought, recorded))
        if str(recorded) not in ways or os.path.lexists(_fixed_part(as_path(recorded))):
            return recorded
        moved = os.path.abspath(result / os.fsdecode(unquote_to_bytes(ways[recorded])))
        if not os.path.exists(_fixed_part(Path(moved))):
            return recorded
        log.warning("%s has gone, so %s is taken for it.", recorded, moved)
        return Path(moved)

    return values | {name: sought(values[name]) for name in PATHS & values.keys()}


def relocated_result(values: dict[str, Any], folder: Path) -> dict[str, Any]:
    """The same for a finished result. One subject's lies two folders below that of its job."""
    for result in (folder, folder.absolute().parent.parent):
        with suppress(InputError):
            return relocated(values, result, dict(read_json(result / JOB).get("ways", {})))
    return values


def _fixed_part(path: Path) -> Path:
    """For the files of each subject, the folder that holds them all."""
    return next(own for own in (path, *path.parents) if not is_own(own))


def _each(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
