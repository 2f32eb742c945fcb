"""`MappedBySubject`: samples whose features each go through their own subject's map."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from fmridecode.records import Array
from fmridecode.samples.base import Samples

# From float32 rows of features to as many others. It is affine, so a mean may go through it.
RowMap = Callable[[Array], Array]


@dataclass(eq=False)
class MappedBySubject(Samples):
    """`digest` is equal for two of them exactly when their maps are."""

    original: Samples
    map_of: Callable[[str], RowMap]
    digest: str

    def __post_init__(self) -> None:
        self.table, self.target = self.original.table, self.original.target
        self.space = self.original.space

    @property
    def n_times(self) -> int:
        return self.original.n_times

    @property
    def brain(self) -> Any:
        return self.original.brain

    @property
    def memo(self) -> dict[Any, Any]:
        return self.original.memo.setdefault(self.digest, {})

    def take(self, rows: Array) -> Self:
        return replace(self, original=self.original.take(rows))

    def chunks(self) -> Iterator[Array]:
        return self._in_order(self.original.chunks())

    def means(self) -> Iterator[Array]:
        chunks = self._in_order(means[:, :, None] for means in self.original.means())
        return (chunk[:, :, 0] for chunk in chunks)

    def flow(self, labelled: bool = True, **options: Any) -> Any:
        """For whole blocks, and not for slices."""
        flow, (first, step) = self.original.flow(labelled, **options), options.get("shard", (0, 1))
        (layout,), subjects = self.space.layouts(options["cnn"]), self._subjects[first::step]
        places = layout.flat_positions

        def adjust(x: Array, ids: Array) -> None:
            flat = x.reshape(len(x), -1, x.shape[-1])
            flat[:, places] = self._mapped(flat[:, places], subjects[ids])

        flow.adjustments.append(adjust)
        return flow

    @property
    def _subjects(self) -> Array:
        return self.table["subject"].to_numpy(object)

    def _in_order(self, chunks: Iterator[Array]) -> Iterator[Array]:
        done, subjects = 0, self._subjects
        for chunk in chunks:
            yield self._mapped(chunk, subjects[done : done + len(chunk)])
            done += len(chunk)

    def _mapped(self, windows: Array, subjects: Array) -> Array:
        mapped = np.empty(windows.shape, np.float32)
        for subject in dict.fromkeys(subjects):
            own = windows[subjects == subject].transpose(0, 2, 1)
            rows = self.map_of(subject)(own.reshape(-1, own.shape[2]))
            mapped[subjects == subject] = rows.reshape(own.shape).transpose(0, 2, 1)
        return mapped
