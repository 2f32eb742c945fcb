"""`Residuals`: samples less what some regressors predict of them."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from fmridecode.records import Array
from fmridecode.samples.base import MappedSamples, Samples, over_time
from fmridecode.samples.nuisance import nuisance_of, solver_of, with_nuisance


@dataclass(frozen=True, eq=False)
class Coefficients:
    """`values` is (regressors, features, time)."""

    values: Array

    @classmethod
    def fit(cls, samples: Samples, centred: Array) -> Self:
        """Ordinary least squares of every feature at every time point, in one pass."""
        solver, done, origin = solver_of(centred).astype(np.float32), 0, None
        values = np.zeros((len(solver), samples.space.n_features, samples.n_times), np.float32)
        for chunk in samples.chunks():
            origin = chunk[0].copy() if origin is None else origin  # a baseline would cost digits
            values += np.tensordot(solver[:, done : done + len(chunk)], chunk - origin, 1)
            done += len(chunk)
        return cls(values)

    @cached_property
    def digest(self) -> bytes:
        return hashlib.sha256(np.ascontiguousarray(self.values).data).digest()

    @cached_property
    def of_means(self) -> Array:
        return over_time(self.values)


@dataclass(eq=False)
class Residuals(Samples):
    """`regressors` has a row for each sample. At 0, a sample stays as it is."""

    original: Samples
    regressors: Array
    coefficients: Coefficients

    def __post_init__(self) -> None:
        self.space, self.target = self.original.space, self.original.target
        self.table = with_nuisance(self.original.table, self.regressors)

    @property
    def n_times(self) -> int:
        return self.original.n_times

    @property
    def brain(self) -> Any:
        return self if self.original.brain is self.original else self.original.brain

    @property
    def memo(self) -> dict[Any, Any]:
        return self.original.memo.setdefault(self.coefficients.digest, {})

    def take(self, rows: Array) -> Self:
        return replace(self, original=self.original.take(rows), regressors=self.regressors[rows])

    def chunks(self) -> Iterator[Array]:
        return self._less(self.original.chunks(), self.coefficients.values)

    def means(self) -> Iterator[Array]:
        return self._less(self.original.means(), self.coefficients.of_means)

    def net_input(self, cnn: str) -> tuple[Samples, Array]:
        samples, places = self.original.net_input(cnn)
        is_mapped = isinstance(samples, MappedSamples) and samples is not self.original
        return replace(samples, original=self) if is_mapped else self, places  # type: ignore[type-var]

    def flow(self, labelled: bool = True, **options: Any) -> Any:
        flow, (first, step) = self.original.flow(labelled, **options), options.get("shard", (0, 1))
        flow.adjustments.append(
            self._subtraction(self.regressors[first::step], flow, options["cnn"])
        )
        return flow

    @property
    def _has_loader(self) -> bool:
        return self.original.brain.space is not self.space

    def _less(self, chunks: Iterator[Array], coefficients: Array) -> Iterator[Array]:
        done = 0
        for chunk in chunks:
            own, done = self.regressors[done : done + len(chunk)], done + len(chunk)
            yield chunk - np.tensordot(own.astype(np.float32), coefficients, 1)

    def _subtraction(
        self, regressors: Array, flow: Any, cnn: str
    ) -> Callable[[Array, Array], None]:
        """For a flow's batches, with the coefficients laid out as each of a window's inputs is."""
        values, regressors = self.coefficients.values, regressors.astype(np.float32)
        if self._has_loader:
            laid_out = [values.reshape(len(values), *flow.sample_shape)]
        else:
            laid_out = [
                np.pad(values[:, layout.columns], ((0, 0), (1, 0), (0, 0)))[:, layout.places]
                for layout in self.space.layouts(cnn)
            ]

        def subtract(x: Array, ids: Array) -> None:
            for sample, number in zip(x, ids.tolist(), strict=True):
                row, part = divmod(number, len(laid_out))
                sample -= np.tensordot(regressors[row], laid_out[part], 1)

        return subtract


def regressed_anew(samples: Samples, known: Array) -> Samples:
    """As `nuisance.regressed`, for samples. Those from which nothing was regressed stay."""
    if (regressors := nuisance_of(samples.table)) is None:
        return samples
    centred = regressors - regressors[known].mean(axis=0)
    return Residuals(samples, centred, Coefficients.fit(samples.take(known), centred[known]))
