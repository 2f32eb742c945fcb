"""LMDB shards. A key is `run/volume`; its value is the cleaned row and then the row's CRC-32.

That CRC starts from the one of the whole run, which ties the row to the store's description.
"""

from __future__ import annotations

import os
import struct
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import lmdb
import numpy as np
from isal.isal_zlib import crc32

from fmridecode.errors import InputError
from fmridecode.records import Array
from fmridecode.storage.entries import RunFile

_CHECKSUM = struct.Struct("<I")
_PAGE_BYTES = 16384
_open_shards: dict[tuple[int, int], tuple[Any, int]] = {}
_opening = threading.Lock()


def _key(run: int, volume: int) -> bytes:
    return b"%06d/%06d" % (run, volume)


def write_shard(path: Path, runs: Iterable[tuple[int, Array]]) -> list[int]:
    """Write runs, each an index and its (volumes, columns). Returns each one's CRC-32."""
    seals = []
    try:
        with lmdb.open(bytes(path), subdir=False, lock=False, map_size=2**24, mode=0o600) as shard:
            for run, rows in runs:
                seals.append(crc32(rows.tobytes()))
                room = 2 * len(rows) * (rows[0].nbytes + _PAGE_BYTES)
                shard.set_mapsize(shard.info()["map_size"] + room - room % _PAGE_BYTES)
                with shard.begin(write=True) as transaction:
                    for volume, row in enumerate(rows):
                        data = row.tobytes()
                        checksum = _CHECKSUM.pack(crc32(data, seals[-1]))
                        transaction.put(_key(run, volume), data + checksum)
    except lmdb.Error as error:
        raise InputError(f"Cannot write {path}: {error}. Check the free space.") from None
    return seals


def _open(path: str) -> Any:
    environment = lmdb.open(
        os.fsencode(path), subdir=False, readonly=True, lock=False, readahead=False
    )
    pages = environment.info()["last_pgno"] + 1
    # Reading past the end of a memory map would kill the process.
    if os.path.getsize(path) < pages * environment.stat()["psize"]:
        environment.close()
        raise lmdb.Error("it is truncated")
    return environment


@contextmanager
def _shared(path: str) -> Iterator[Any]:
    """LMDB lets a process open a file only once, so the threads that read it share a handle."""
    status = os.stat(path)
    key = (status.st_dev, status.st_ino)
    with _opening:
        environment, users = _open_shards.get(key) or (_open(path), 0)
        _open_shards[key] = environment, users + 1
    try:
        yield environment
    finally:
        with _opening:
            if (users := _open_shards.pop(key)[1] - 1) > 0:
                _open_shards[key] = environment, users
            else:
                environment.close()


def read_rows(file: RunFile, volumes: range, columns: slice) -> Array:
    out = np.empty((len(volumes), columns.stop - columns.start), file.dtype)
    try:
        with _shared(file.path) as shard:
            n_intact = _copy_intact_rows(shard, file, volumes, columns, out)
        if n_intact < len(volumes):
            raise lmdb.Error(f"volume {volumes[n_intact]} of run {file.run} fails its checksum")
    except (lmdb.Error, OSError) as error:
        raise InputError(
            f"{file.path} is damaged, or was replaced while in use: {error}. "
            "Copy or export the store again, and start anew."
        ) from None
    return out


def _copy_intact_rows(shard: Any, file: RunFile, volumes: range, columns: slice, out: Array) -> int:
    """Fill `out` up to the first volume that fails its checksum, and count the rows.

    The transaction is freed on return, while the caller still holds the shard. In lmdb 1.5,
    freeing it while another thread closes the shard crashes the process.
    """
    size = file.n_columns * out.itemsize
    with shard.begin(buffers=True) as transaction:
        for row, volume in enumerate(volumes):
            value = transaction.get(_key(file.run, volume)) or b""
            if bytes(value[size:]) != _CHECKSUM.pack(crc32(value[:size], file.seal)):
                return row
            out[row] = np.frombuffer(value[:size], out.dtype)[columns]
    return len(volumes)
