"""LMDB shards. A key is `run/volume`; its value is the cleaned row and then the row's CRC-32."""

from __future__ import annotations

import os
import struct
import threading
import weakref
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import lmdb
import numpy as np

from fmridecode.blocks.entries import crc32
from fmridecode.errors import InputError
from fmridecode.flow.voxels import pack
from fmridecode.records import Array

_CHECKSUM = struct.Struct("<I")
_PAGE_BYTES = 16384
# LMDB allows a process to open a file only once, so flows share their handles.
_open_shards: weakref.WeakValueDictionary[tuple[int, int], Any] = weakref.WeakValueDictionary()
_opening = threading.Lock()


def _key(run: int, volume: int) -> bytes:
    return b"%06d/%06d" % (run, volume)


def write_shard(path: Path, runs: Iterable[tuple[int, Array]]) -> None:
    """Write runs, each an index and its (volumes, columns)."""
    try:
        with lmdb.open(str(path), subdir=False, lock=False, map_size=2**24, mode=0o600) as shard:
            for run, rows in runs:
                room = 2 * len(rows) * (rows[0].nbytes + _PAGE_BYTES)
                shard.set_mapsize(shard.info()["map_size"] + room - room % _PAGE_BYTES)
                with shard.begin(write=True) as transaction:
                    for volume, row in enumerate(rows):
                        data = row.tobytes()
                        transaction.put(_key(run, volume), data + _CHECKSUM.pack(crc32(data)))
    except lmdb.Error as error:
        raise InputError(f"Cannot write {path}: {error}. Check the free space.") from None


class _Shard:
    def __init__(self, path: str) -> None:
        self.environment = lmdb.open(path, subdir=False, readonly=True, lock=False, readahead=False)
        pages = self.environment.info()["last_pgno"] + 1
        # Reading past the end of a memory map would kill the process.
        if os.path.getsize(path) < pages * self.environment.stat()["psize"]:
            self.environment.close()
            raise lmdb.Error("it is truncated")


class StoreFiles:
    """Reads the shards of a store. `paths` gives each run's shard."""

    def __init__(self, paths: Sequence[str], dtype: str, n_columns: int) -> None:
        self._paths, self._row = paths, np.dtype((dtype, (n_columns,)))
        self._shards: dict[str, _Shard] = {}

    def read(self, spans: Array) -> Array:
        return pack(spans, self._row.base, self._rows)

    def close(self) -> None:
        self._shards = {}

    def _shard(self, path: str) -> _Shard:
        with _opening:
            if path not in self._shards:
                status = os.stat(path)
                key = (status.st_dev, status.st_ino)
                self._shards[path] = _open_shards[key] = _open_shards.get(key) or _Shard(path)
            return self._shards[path]

    def _rows(self, run: int, first: int, count: int, columns: slice) -> Array:
        path, size = self._paths[run], self._row.itemsize
        out = np.empty((count, columns.stop - columns.start), self._row.base)
        try:
            with self._shard(path).environment.begin(buffers=True) as transaction:
                for volume, target in enumerate(out, first):
                    value = transaction.get(_key(run, volume)) or b""
                    if bytes(value[size:]) != _CHECKSUM.pack(crc32(value[:size])):
                        raise lmdb.Error(f"volume {volume} of run {run} fails its checksum")
                    target[:] = np.frombuffer(value[:size], self._row.base)[columns]
        except (lmdb.Error, OSError) as error:
            raise InputError(
                f"{path} is damaged: {error}. Copy or export the store again."
            ) from None
        return out
