"""`Null`: a statistic at every place, under the true labels and then under each permutation."""

from __future__ import annotations

import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.special import ndtri, stdtrit

from fmridecode.records import Array

# Of one batch of whole maps.
_VALUES_AT_ONCE = 2**19
# Scores that do not vary over subjects have an infinite t.
HIGHEST_T = 100.0


def maps_at_once(n_places: int) -> int:
    return max(1, _VALUES_AT_ONCE // n_places)


class Null(ABC):
    """It streams, so it can be read once: by `blocks` or by `maps`."""

    is_two_sided: bool = False
    # No place's p is below this.
    least_p: Array | float = 0.0

    @abstractmethod
    def blocks(self) -> Iterable[Iterable[Array]]:
        """For each block of places, batches of (places, permutations). The truth comes first."""

    @abstractmethod
    def maps(self) -> Iterable[Array]:
        """Batches of whole maps as (places, permutations), on the scale of t or z."""

    @abstractmethod
    def threshold(self, p: float) -> float:
        """The value in `maps` that has this uncorrected p."""


@dataclass(frozen=True, eq=False)
class TNull(Null):
    """Whole maps of a t statistic with `df` degrees of freedom."""

    batches: Iterable[Array]
    df: float
    is_two_sided: bool = False
    least_p: Array | float = 0.0

    def blocks(self) -> Iterable[Iterable[Array]]:
        return [self.batches]

    def maps(self) -> Iterable[Array]:
        return self.batches

    def threshold(self, p: float) -> float:
        return float(-stdtrit(self.df, p / 2 if self.is_two_sided else p))


@dataclass(frozen=True, eq=False)
class ScoreNull(Null):
    """Scores that come a block of places at a time.

    For `maps`, each place is z-scored over all labellings, the true one included, which keeps the
    test exact. They wait in a temporary file in `scratch`, as they would not fit in memory.
    """

    scores: Iterable[Iterable[Array]]
    scratch: Path
    least_p: Array | float = 0.0

    def blocks(self) -> Iterable[Iterable[Array]]:
        return self.scores

    def maps(self) -> Iterator[Array]:
        with tempfile.TemporaryFile(dir=self.scratch) as file:
            moments = []
            for block in self.scores:
                count, sums, squares = 0, np.zeros(()), np.zeros(())
                for batch in block:
                    file.write(np.ascontiguousarray(batch.T, np.float32).data)
                    count += batch.shape[1]
                    sums = sums + batch.sum(axis=1, dtype=float)
                    squares = squares + np.square(batch, dtype=float).sum(axis=1)
                moments.append((sums / count, squares / count - (sums / count) ** 2))
            widths = [len(means) for means, _ in moments]
            mean, variance = map(np.concatenate, zip(*moments, strict=True))
            spread, step = np.sqrt(np.maximum(variance, 1e-10)), maps_at_once(len(mean))
            for first in range(0, count, step):
                parts, size = [], min(step, count - first)
                for before, width in zip(np.cumsum([0, *widths]), widths, strict=False):
                    file.seek(4 * int(before * count + first * width))
                    parts.append(np.frombuffer(file.read(4 * size * width), np.float32))
                maps = np.hstack([part.reshape(size, -1) for part in parts])
                yield np.clip((maps - mean) / spread, -HIGHEST_T, HIGHEST_T).T

    def threshold(self, p: float) -> float:
        return float(-ndtri(p))
