"""Sources of cleaned voxels. The cache, an LMDB store and a server all answer the same request.

A request is an array of spans. Each span is five integers: the run's index, the first volume, the
number of volumes, the first column and the column past the last. The answer is flat, and holds
each span in turn as (columns, volumes).
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol

import numpy as np

from fmridecode.errors import FeedError
from fmridecode.records import Array


class Voxels(Protocol):
    def read(self, spans: Array) -> Array: ...

    def close(self) -> None: ...


class MissingRunError(Exception):
    """A run's cache entry has gone or changed. The argument is the run's index."""


def span_sizes(spans: Array) -> Array:
    return spans[:, 2] * (spans[:, 4] - spans[:, 3])


def pieces(spans: Array, values: Array) -> list[Array]:
    """An answer cut into its spans, each of shape (columns, volumes)."""
    parts = np.split(values, np.cumsum(span_sizes(spans))[:-1])
    return [part.reshape(-1, count) for part, count in zip(parts, spans[:, 2], strict=True)]


class Repairing:
    """Builds a cache entry again when it goes missing or changes in mid-flow."""

    def __init__(self, voxels: Voxels, repair: Callable[[int], object]) -> None:
        self._voxels, self._repair = voxels, repair

    def read(self, spans: Array) -> Array:
        for _ in range(len(spans) + 1):
            try:
                return self._voxels.read(spans)
            except MissingRunError as missing:
                self._repair(missing.args[0])
        raise FeedError(
            "Cache entries keep vanishing or changing. "
            "Raise --cache-limit-gb, or use another --cache."
        )

    def close(self) -> None:
        self._voxels.close()
