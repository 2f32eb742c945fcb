"""`Samples`: what every decoder reads."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from fmridecode.records import Array
from fmridecode.spaces.base import Space
from fmridecode.targets.base import Target

if TYPE_CHECKING:
    import pandas as pd

VALUES_AT_ONCE = 2**22
# The column that holds the values of `--split COLUMN`, in training samples and in results.
HELD_OUT = "held_out"
# With `--calibrate`, the column that says what each sample is for if its subject is tested. One in
# the gap lies too near a test sample to be learned from.
ROLE = "calibration_role"
CALIBRATION, GAP, TESTABLE = "calibration", "gap", "testable"


class Samples(ABC):
    """A table with a row per sample, and the samples' values, which are read only on demand.

    The table has at least `run`, `subject`, `group`, `task`, `event` and `first_volume`, and the
    target's column. Samples of one `run` and `event` are not independent.
    """

    table: pd.DataFrame
    space: Space
    target: Target

    @property
    @abstractmethod
    def n_times(self) -> int: ...

    @abstractmethod
    def take(self, rows: Array) -> Self:
        """These rows, in this order. Nothing is read."""

    @abstractmethod
    def chunks(self) -> Iterator[Array]:
        """Every sample in order, as float32 (samples, features, time), a few at a time."""

    def flow(self, labelled: bool = True, **options: Any) -> Any:
        """Batches for a net, with the keywords of `Study.flow`."""
        raise NotImplementedError(f"{type(self).__name__} cannot feed a net.")

    @property
    def brain(self) -> Any:
        """The same samples in the study's own space, where maps are drawn."""
        return self

    @property
    def variants(self) -> list[Samples]:
        """Several only where a job's folds have each cut the study in their own way."""
        return [self]

    def net_input(self, cnn: str) -> tuple[Samples, Array]:
        """A net's inputs, averaged over slices, and each feature's flat place in one of them."""
        layouts, pooled = self.space.layouts(cnn), self.space.pooled(cnn)
        whole = pooled.layouts(cnn)[0]
        places = whole.flat_positions
        if len(layouts) == 1:
            return self, places

        def mean_slice(chunk: Array) -> Array:
            total = np.zeros((len(chunk), whole.places.size, self.n_times), np.float32)
            for layout in layouts:
                own = layout.places.ravel()
                total[:, own > 0] += chunk[:, layout.columns][:, own[own > 0] - 1]
            return total[:, places] / len(layouts)

        return MappedSamples(self, mean_slice, pooled, self.n_times), places

    @property
    def memo(self) -> dict[Any, Any]:
        """A cache for what a fit computes from these samples, which later fits can use."""
        return {}

    def read(self, rows: Array) -> Array:
        empty = np.empty((0, self.space.n_features, self.n_times), np.float32)
        return np.concatenate([empty, *self.take(rows).chunks()])

    def means(self) -> Iterator[Array]:
        """As `chunks`, averaged over time."""
        return map(over_time, self.chunks())

    def public_means(self) -> Iterator[Array]:
        """As `means`, with the features in the order of `Study.arrays`."""
        order = self.space.public_order
        return (chunk[:, order] for chunk in self.means())

    @cached_property
    def y(self) -> Array:
        return self.target.encode(self.target.values(self.table))

    def __len__(self) -> int:
        return len(self.table)


def over_time(chunk: Array) -> Array:
    """The mean over the last axis, for which `mean` is slow where that axis is short."""
    count = chunk.shape[-1]
    return np.einsum("...t,t->...", chunk, np.full(count, 1 / count, np.float32))


def stacked(chunks: Iterator[Array], count: int) -> Array:
    """`count` rows from chunks, without the second copy that `concatenate` would hold."""
    first = next(chunks)
    rows, done = np.empty((count, *first.shape[1:]), first.dtype), len(first)
    rows[:done] = first
    for chunk in chunks:
        rows[done : done + len(chunk)] = chunk
        done += len(chunk)
    return rows


def has_role(table: pd.DataFrame, role: str) -> Array:
    """Without `--calibrate`, every sample is testable."""
    if ROLE not in table:
        return np.full(len(table), role == TESTABLE)
    return np.asarray(table[ROLE] == role)


def event_numbers(table: pd.DataFrame) -> Array:
    return table.groupby(["run", "event"], sort=False).ngroup().to_numpy()


@dataclass(eq=False)
class ArraySamples(Samples):
    """Samples in memory, of shape (samples, features, time)."""

    values: Array
    table: pd.DataFrame
    space: Space
    target: Target

    @classmethod
    def of(cls, samples: Samples) -> Self:
        """Read any samples into memory."""
        values = stacked(samples.chunks(), len(samples))
        return cls(values, samples.table, samples.space, samples.target)

    @property
    def n_times(self) -> int:
        return int(self.values.shape[2])

    def take(self, rows: Array) -> Self:
        table = self.table.iloc[rows].reset_index(drop=True)
        return replace(self, values=self.values[rows], table=table)

    def chunks(self) -> Iterator[Array]:
        step = max(1, VALUES_AT_ONCE // (self.space.n_features * self.n_times))
        for start in range(0, len(self), step):
            yield self.values[start : start + step].astype(np.float32, copy=False)


@dataclass(eq=False)
class MappedSamples(Samples):
    """Other samples, each chunk of which goes through a function as it is read."""

    original: Samples
    function: Callable[[Array], Array]
    space: Space
    length: int

    def __post_init__(self) -> None:
        self.table, self.target = self.original.table, self.original.target

    @property
    def n_times(self) -> int:
        return self.length

    def take(self, rows: Array) -> Self:
        return replace(self, original=self.original.take(rows))

    def chunks(self) -> Iterator[Array]:
        return map(self.function, self.original.chunks())
