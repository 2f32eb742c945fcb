"""What the end of a gzip file tells, without inflating the rest."""

from __future__ import annotations

import os
import struct
from pathlib import Path
from typing import BinaryIO

from isal import isal_zlib

_MAGIC = b"\x1f\x8b\x08"
_BYTES_AT_ONCE = 2**16
# Chance puts the magic in 16 MB once. A file that is full of it must not be searched for ever.
_MOST_TRIES = 64


def gzip_trailer(path: Path) -> tuple[int, int]:
    """The checksum and the length (modulo 2**32) of what a gzip file's last member holds."""
    with path.open("rb") as stream:
        stream.seek(-8, os.SEEK_END)
        checksum, length = struct.unpack("<II", stream.read(8))
    return checksum, length


def ends_with_later_member(path: Path) -> bool:
    """Whether the file ends with a sound member that is not its first, as bgzip's files do."""
    tries = 0
    with path.open("rb") as stream:
        for stop in range(path.stat().st_size, 1, -_BYTES_AT_ONCE):
            stream.seek(start := max(1, stop - _BYTES_AT_ONCE))
            block = stream.read(stop - start + len(_MAGIC) - 1)
            while (at := block.rfind(_MAGIC)) >= 0:
                stream.seek(start + at)
                if (is_last := _is_last_member(stream)) is not None:
                    return is_last
                if (tries := tries + 1) == _MOST_TRIES:
                    return False
                block = block[:at]
    return False


def _is_last_member(stream: BinaryIO) -> bool | None:
    """Whether the gzip member that begins here ends the file; `None` if none begins here."""
    inflater = isal_zlib.decompressobj(16 + isal_zlib.MAX_WBITS)
    try:
        while not inflater.eof and (block := stream.read(_BYTES_AT_ONCE // 16)):
            inflater.decompress(block)
    except isal_zlib.error:  # type: ignore[misc]
        return None
    return bool(inflater.eof) and not (inflater.unused_data or stream.read(1))
