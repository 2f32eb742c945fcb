"""One cleaned run on disk: a JSON header padded to a page, one row per volume, then checksums.

The checksums are the running CRC-32 of the rows at the start and after each page. So any stretch
of pages is checked by one pass over it, and reading a slice never means reading whole rows.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
from isal.isal_zlib import crc32

from fmridecode.records import Array
from fmridecode.storage.voxels import MissingRunError

PAGE_BYTES = 4096
_BYTES_AT_ONCE = 2**19


@dataclass(frozen=True)
class Entry:
    # A digest of the voxels before cleaning, by which a copy of the run is known.
    content: str
    n_not_finite: int
    n_constant: int
    # The sum of all the voxels' bits, which tells an edit that `content`'s sample would miss.
    bit_sum: int = 0
    # The volumes that turned out to hold no data, and were censored like those known before.
    unusable: list[int] = field(default_factory=list)


class RunFile(NamedTuple):
    """Where a run's rows are. All of it is JSON, so the prefetch process can be given it.

    The seal is mixed into the checksums in the file, and every read is checked against them.
    So a file that is damaged, or is sound but holds other data, is never read in silence.
    """

    # What the file calls the run: a store may hold more runs than were chosen.
    run: int
    path: str
    seal: int
    n_volumes: int
    n_columns: int
    dtype: str


def seal_of(path: Path) -> int:
    """The CRC-32 of an entry's name, which is a digest of all that it was made from."""
    return crc32(path.stem.encode())


def write_entry(path: Path, entry: Entry, values: Array, seal: int) -> None:
    running = [0]
    with path.open("wb") as stream:
        stream.seek(PAGE_BYTES)
        for data in _whole_pages(values):
            for start in range(0, len(data), PAGE_BYTES):
                running.append(crc32(data[start : start + PAGE_BYTES], running[-1]))
            stream.write(data)
        stream.write(sealed := (np.array(running, "<u4") ^ seal).tobytes())
        header = {**asdict(entry), "checksum": _whole(crc32(sealed, running[-1]), entry, seal)}
        stream.seek(0)
        stream.write(json.dumps(header).encode().ljust(PAGE_BYTES))


def _whole_pages(values: Array) -> Iterator[memoryview]:
    """The bytes of rows that need not lie together, in stretches that end where a page does."""
    step = max(1, _BYTES_AT_ONCE // max(1, values[:1].nbytes))
    buffer, filled = np.empty(PAGE_BYTES + values[:step].nbytes, np.uint8), 0
    for start in range(0, len(values), step):
        rows = values[start : start + step]
        buffer[filled : filled + rows.nbytes].view(rows.dtype).reshape(rows.shape)[:] = rows
        whole = (filled + rows.nbytes) // PAGE_BYTES * PAGE_BYTES
        filled += rows.nbytes - whole
        yield buffer[:whole].data
        buffer[:filled] = buffer[whole : whole + filled]
    yield buffer[:filled].data


def sound_entry(path: Path) -> Entry | None:
    """The entry's header, or `None` if it is missing, is another's, or any byte has changed."""
    try:
        with path.open("rb", buffering=0) as stream:
            header = dict(json.loads(stream.read(PAGE_BYTES)))
            expected = header.pop("checksum", None)
            entry = Entry(**header)
            checksum, buffer = 0, memoryview(bytearray(2**20))
            while count := stream.readinto(buffer):
                checksum = crc32(buffer[:count], checksum)
    except (OSError, ValueError, TypeError):
        return None
    return entry if _whole(checksum, entry, seal_of(path)) == expected else None


def _whole(checksum: int, entry: Entry, seal: int) -> int:
    return crc32(json.dumps([asdict(entry), seal]).encode(), checksum)


def read_rows(file: RunFile, volumes: range, columns: slice) -> Array:
    """Read and verify rows. A memory map could crash the process if a network disk drops a file."""
    dtype = np.dtype(file.dtype)
    row_bytes = file.n_columns * dtype.itemsize
    size = file.n_volumes * row_bytes
    first_page = volumes.start * row_bytes // PAGE_BYTES
    n_sums = _pages(volumes.stop * row_bytes) - first_page + 1

    def read(offset: int, n_bytes: int) -> bytes:
        stream.seek(PAGE_BYTES + offset)
        if len(data := stream.read(n_bytes)) != n_bytes:
            raise MissingRunError(file.run)
        return data

    def checked(start: int, stop: int) -> memoryview:
        low, high = start // PAGE_BYTES, _pages(stop)
        offset = low * PAGE_BYTES
        data = read(offset, min(high * PAGE_BYTES, size) - offset)
        before, after = sums.item(low - first_page), sums.item(high - first_page)
        if crc32(data, before ^ file.seal) != after ^ file.seal:
            raise MissingRunError(file.run)
        return memoryview(data)[start - offset : stop - offset]

    low, high = columns.start * dtype.itemsize, columns.stop * dtype.itemsize
    try:
        with open(file.path, "rb", buffering=0) as stream:
            sums = np.frombuffer(read(size + 4 * first_page, 4 * n_sums), "<u4")
            if row_bytes - (high - low) <= PAGE_BYTES:  # there is little to skip
                rows = checked(volumes.start * row_bytes, volumes.stop * row_bytes)
                return np.frombuffer(rows, dtype).reshape(len(volumes), -1)[:, columns]
            parts = [checked(v * row_bytes + low, v * row_bytes + high) for v in volumes]
            return np.frombuffer(b"".join(parts), dtype).reshape(len(volumes), -1)
    except OSError:
        raise MissingRunError(file.run) from None


def _pages(n_bytes: int) -> int:
    return -(-n_bytes // PAGE_BYTES)
