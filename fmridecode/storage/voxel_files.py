"""Reading cleaned runs from local files: the entries of the cache, or the shards of a store."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from fmridecode.records import Array
from fmridecode.storage import entries, shards
from fmridecode.storage.voxels import pieces, span_sizes

_READERS = {"cache": entries.read_rows, "store": shards.read_rows}
_FEW_VOLUMES, _MANY_COLUMNS, _BYTES_AT_ONCE = 12, 4096, 2**19


@dataclass(frozen=True)
class VoxelFiles:
    """Each list has an item per run. All of it is JSON, so the prefetch process can be given it.

    A run's seal is mixed into the checksums in its file, and every read is checked against them.
    So a file that is damaged, or is sound but holds other data, is never read in silence.
    """

    kind: Literal["cache", "store"]
    # What the files call each run: a store may hold more runs than were chosen.
    numbers: list[int]
    paths: list[str]
    seals: list[int]
    n_volumes: list[int]
    dtype: str
    n_columns: int

    @classmethod
    def in_cache(
        cls, paths: Sequence[Path], n_volumes: list[int], dtype: str, n_columns: int
    ) -> VoxelFiles:
        numbers, seals = list(range(len(paths))), list(map(entries.seal_of, paths))
        return cls("cache", numbers, list(map(str, paths)), seals, n_volumes, dtype, n_columns)

    def file(self, run: int) -> entries.RunFile:
        row = np.dtype((self.dtype, (self.n_columns,)))
        return entries.RunFile(
            self.numbers[run], self.paths[run], self.seals[run], self.n_volumes[run], row
        )

    def read(self, spans: Array) -> Array:
        read_rows = _READERS[self.kind]
        values = np.empty(int(span_sizes(spans).sum()), self.dtype)
        for (run, first, count, low, high), out in zip(
            spans.tolist(), pieces(spans, values), strict=True
        ):
            _transpose(
                read_rows(self.file(run), range(first, first + count), slice(low, high)), out
            )
        return values

    def close(self) -> None:
        """No file stays open between reads."""


def _transpose(rows: Array, out: Array) -> None:
    """Transpose in blocks. numpy's inner loop would run along the few volumes, which is slower."""
    if len(rows) > _FEW_VOLUMES or len(out) < _MANY_COLUMNS:
        out[:] = rows.T
        return
    for start in range(0, len(out), step := _BYTES_AT_ONCE // out[0].nbytes):
        for row, column in zip(
            rows[:, start : start + step], out[start : start + step].T, strict=True
        ):
            column[:] = row
