"""Finding files: in folders, past hidden files and symlink loops, and by a table's cells."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Collection
from pathlib import Path

from fmridecode._runtime.text import reading, require_utf8
from fmridecode.errors import InputError
from fmridecode.limits import MAX_FOLDER_DEPTH
from fmridecode.sources.listing import natural_key

# The names of subjects' and sessions' folders, which are never passed over for being closed.
HOLDS_RUNS = re.compile(r"^(sub-|ses-|func$|\d+$)|^[A-Z]*\d{6}")


@reading()
def contents(folder: Path) -> tuple[list[Path], list[Path]]:
    """The visible folders and files of a folder, in natural order. A dangling link is a file."""
    try:
        os.stat(os.path.join(folder, os.curdir))  # names alone can be listed without entering
        names = [name for name in os.listdir(folder) if not name.startswith(".")]
    except (FileNotFoundError, NotADirectoryError):
        return [], []
    except OSError as error:
        raise InputError(
            f"Cannot list {folder}: {error.strerror}. Check its permissions."
        ) from None
    folders: list[Path] = []
    files: list[Path] = []
    for path in (folder / name for name in sorted(names, key=natural_key)):
        # Unlike `isdir`, `is_dir` raises for a link to where the user may not go.
        is_folder = path.is_dir() if HOLDS_RUNS.search(path.name) else os.path.isdir(path)
        (folders if is_folder else files).append(path)
    return folders, files


def tables_in(folder: Path, endings: Collection[str]) -> list[Path]:
    """The folder's files with these endings, without the lock files of open Excel workbooks."""
    return [
        path
        for path in contents(folder)[1]
        if path.suffix.lower() in endings and not path.name.startswith("~$")
    ]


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


def locate(root: Path, cell: str) -> Path:
    """The path that a cell names, which has backslashes if it was written on Windows."""
    path = root / Path(cell).expanduser()
    path = path if os.path.lexists(path) else Path(str(path).replace("\\", "/"))
    if not (cell.isascii() or os.path.lexists(path)):
        in_latin_1 = root / cell.encode("cp1252", "replace").decode(errors="surrogateescape")
        if os.path.lexists(in_latin_1):
            require_utf8(in_latin_1)
    plain = Path(os.path.abspath(path))
    # Where the manifest's folder is a link, `..` leads out of the folder that it points to.
    return (
        path.parent.resolve() / path.name
        if os.path.lexists(path) and not os.path.lexists(plain)
        else plain
    )


def has_wildcards(text: str) -> bool:
    return any(mark in text for mark in "*?[")


def wildcards_as_regex(pattern: str) -> str:
    """Unlike `fnmatch.translate`, it is not anchored, so it can be part of a longer expression."""
    return re.escape(pattern).replace(r"\*", ".*").replace(r"\?", ".")


def matching(root: Path, cell: str) -> list[Path]:
    """The path that a cell names, or those that it matches as a pattern, in natural order."""
    path = locate(root, cell)
    if os.path.lexists(path) or not has_wildcards(cell):
        return [path]
    names = glob.glob(os.path.expanduser(cell.replace("\\", "/")), root_dir=root)
    if not names:
        raise InputError(f"no file matches '{cell}' under {root}. Correct the pattern.")
    return [locate(root, name) for name in sorted(names, key=natural_key)]
