"""Which files of a folder are ours, as we wrote them. No other file is ever deleted.

Each writer, such as the report or an export, lists its files with their checksums in a hidden
file of its own. A name or a pattern proves nothing, since users edit our files and add theirs.
"""

from __future__ import annotations

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from isal.isal_zlib import crc32

from fmridecode._runtime.files import numbered, write_json
from fmridecode._runtime.progress import log
from fmridecode.errors import counted, listed

_BYTES_AT_ONCE = 2**20


@dataclass(frozen=True)
class Inventory:
    """The files that one `writer` has left in a folder, by their names relative to it."""

    folder: Path
    writer: str

    @property
    def path(self) -> Path:
        return self.folder / f".fmridecode-{self.writer}.json"

    @cached_property
    def checksums(self) -> dict[str, str]:
        """Empty where the list is missing or damaged, so that no file counts as ours."""
        try:
            listing = dict(json.loads(self.path.read_bytes()))
        except (OSError, ValueError, TypeError, RecursionError):
            return {}
        # A folder may come from a stranger, whose list must not reach beyond it.
        inside = self.folder.resolve()
        return {
            name: checksum
            for name, checksum in listing.items()
            if name.isprintable() and (self.folder / name).parent.resolve().is_relative_to(inside)
        }

    def is_untouched(self, name: str) -> bool:
        path = self.folder / name
        is_plain_file = path.is_file() and not path.is_symlink()
        return is_plain_file and name in self.checksums and self.checksums[name] == checksum(path)

    def is_cut_short(self, name: str) -> bool:
        size = str(self.checksums.get(name, "")).partition("-")[0]
        return size.isdecimal() and (self.folder / name).stat().st_size < int(size)

    def save(self, checksums: dict[str, str]) -> None:
        write_json(self.path, dict(sorted(checksums.items())))

    def delete_untouched(self) -> list[str]:
        """Delete the listed files that nobody has changed, and return the names of the others."""
        for name in filter(self.is_untouched, self.checksums):
            (self.folder / name).unlink()
            _remove_empty_folders(self.folder, name)
        return [name for name in self.checksums if os.path.lexists(self.folder / name)]


def checksum(path: Path) -> str:
    """The size and the CRC-32, which tell an edit and take no longer than reading does."""
    running = 0
    with path.open("rb") as stream:
        while content := stream.read(_BYTES_AT_ONCE):
            running = crc32(content, running)
        return f"{stream.tell()}-{running:08x}"


def files_in(folder: Path, *patterns: str) -> list[str]:
    """The relative names of all files, or of those that match a pattern."""
    paths = (path for pattern in patterns or ["**/*"] for path in folder.glob(pattern))
    return sorted({path.relative_to(folder).as_posix() for path in paths if not path.is_dir()})


def free_aside(folder: Path) -> Path:
    """The first of `earlier`, `earlier-2` and so on that the folder does not have yet."""
    return next(path for path in numbered(folder / "earlier") if not os.path.lexists(path))


def set_aside(folder: Path, names: Iterable[str], aside: Path) -> None:
    """Move those of the named files and folders that exist out of the way, and say where."""
    moved = []
    for name in names:
        if os.path.lexists(folder / name):
            (aside / name).parent.mkdir(parents=True, exist_ok=True)
            os.rename(folder / name, aside / name)
            _remove_empty_folders(folder, name)
            moved.append(name)
    if moved:
        log.warning("Kept %s in %s: %s.", counted(len(moved), "item"), aside, listed(moved, 5))


def _remove_empty_folders(root: Path, name: str) -> None:
    with suppress(OSError):  # the first folder that is not empty ends it
        for folder in Path(name).parents[:-1]:
            (root / folder).rmdir()
