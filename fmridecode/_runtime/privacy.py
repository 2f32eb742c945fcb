"""Keeping what is made from personal data no more readable than that data, by POSIX modes."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

OWNER_ONLY = stat.S_IRWXU


def restrict(path: Path, sources: Iterable[Path]) -> None:
    """Take a file or a folder, with all that it holds, from whoever cannot read every source."""
    allowed = _allowed_bits(path, sources)
    for each in (path, *path.rglob("*")) if path.is_dir() else (path,):
        # Some file systems have no modes, and a shared cache may hold another user's entry.
        with suppress(OSError):
            if (mode := each.stat().st_mode) & 0o777 & ~allowed:
                each.chmod(stat.S_IMODE(mode) & (allowed | stat.S_ISGID))


def _allowed_bits(target: Path, sources: Iterable[Path]) -> int:
    """The permissions that the target's group, and all other users, may have.

    To read a source, a user must also enter its folders. Those that hold the target too guard
    both alike, and so do not count.
    """
    files = {source.resolve() for source in sources}
    folders = {folder for file in files for folder in file.parents} - set(target.resolve().parents)
    needs = dict.fromkeys(files, stat.S_IROTH) | dict.fromkeys(folders, stat.S_IXOTH)
    group, allowed = target.stat().st_gid, 0o777
    for path, bit_of_others in needs.items():
        try:
            status = os.stat(path)
        except OSError:
            return OWNER_ONLY
        if not status.st_mode & bit_of_others:
            allowed &= ~stat.S_IRWXO
        if not status.st_mode & (bit_of_others << 3 if status.st_gid == group else bit_of_others):
            allowed &= ~stat.S_IRWXG
    return allowed
