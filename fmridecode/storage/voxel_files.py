"""Reading cleaned runs from local files: the entries of the cache, or the shards of a store."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np

from fmridecode.records import Array
from fmridecode.storage import entries, shards
from fmridecode.storage.voxels import pieces, span_sizes

_READERS = {"cache": entries.read_rows, "store": shards.read_rows}
_FEW_VOLUMES, _MANY_COLUMNS, _BYTES_AT_ONCE = 12, 4096, 2**19


@dataclass(frozen=True)
class VoxelFiles:
    kind: Literal["cache", "store"]
    runs: list[entries.RunFile]

    def read(self, spans: Array) -> Array:
        read_rows = _READERS[self.kind]
        values = np.empty(int(span_sizes(spans).sum()), self.runs[0].dtype)
        for (run, first, count, low, high), out in zip(
            spans.tolist(), pieces(spans, values), strict=True
        ):
            _transpose(
                read_rows(self.runs[run], range(first, first + count), slice(low, high)), out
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
