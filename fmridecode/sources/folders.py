"""Listing folders, past hidden files and symlink loops."""

from __future__ import annotations

import os
from pathlib import Path

from fmridecode.errors import InputError
from fmridecode.limits import MAX_FOLDER_DEPTH
from fmridecode.sources.listing import natural_key


def contents(folder: Path) -> tuple[list[Path], list[Path]]:
    """The visible folders and files of a folder, in natural order. A dangling link is a file."""
    try:
        names = [name for name in os.listdir(folder) if not name.startswith(".")]
    except (FileNotFoundError, NotADirectoryError):
        return [], []
    except OSError as error:
        raise InputError(
            f"Cannot list {folder}: {error.strerror}. Check its permissions."
        ) from None
    folders: list[Path] = []
    files: list[Path] = []
    for name in sorted(names, key=natural_key):
        (folders if os.path.isdir(folder / name) else files).append(folder / name)
    return folders, files


def walk(top: Path) -> dict[Path, list[Path]]:
    """The files of each folder under `top`. Links are followed, and each folder is seen once."""
    files_in: dict[Path, list[Path]] = {}
    seen = {os.path.realpath(parent) for parent in top.parents}
    level = [top]
    for _ in range(MAX_FOLDER_DEPTH):
        below: list[Path] = []
        for folder in level:
            if (real := os.path.realpath(folder)) not in seen:
                seen.add(real)
                folders, files_in[folder] = contents(folder)
                below += folders
        if not below:
            return files_in
        level = below
    raise InputError(
        f"{level[0]} lies deeper than the limit of {MAX_FOLDER_DEPTH} folders. "
        "Move it out of the study."
    )
