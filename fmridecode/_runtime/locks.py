"""The check that a file system supports file locks."""

from __future__ import annotations

import sys
import tempfile
from functools import cache
from pathlib import Path

from fmridecode.errors import InputError


@cache
def require_locks(folder: Path) -> None:
    """Refuse a folder whose file system has no `flock`, where filelock would wait for ever."""
    if sys.platform == "win32":
        return
    import fcntl

    with tempfile.TemporaryFile(dir=folder) as probe:
        try:
            fcntl.flock(probe, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            raise InputError(
                f"The file system of {folder} cannot lock files ({error.strerror}), which keeps "
                "jobs from spoiling each other's work. Put --out and --cache on another one, or "
                "have it mounted with locks, such as Lustre's `flock` option."
            ) from None
