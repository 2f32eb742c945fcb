"""What a linear decoder sees of a sample: smoothing, selection, scaling, and time."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from fmridecode._runtime import resources
from fmridecode._runtime.threads import ordered_map
from fmridecode.records import Array
from fmridecode.samples.base import Samples
from fmridecode.spaces.base import Space

# The most that one matrix of samples may take. A fit holds two or three.
BUDGET_BYTES = 2**29
# A feature that hardly varies must not get an enormous weight: a share of the median variance.
_VARIANCE_FLOOR = 0.05


@dataclass(frozen=True)
class View:
    """The default is the window's mean in every feature, as it is."""

    fwhm_mm: float = 0.0
    n_selected: int | None = None
    standardize: bool = False
    every_time_point: bool = False

    def stream(self, samples: Samples) -> Iterator[Array]:
        """Smoothed chunks, of shape (samples, time or 1, features)."""
        if self.every_time_point:
            chunks = (chunk.transpose(0, 2, 1) for chunk in samples.chunks())
        else:
            chunks = (means[:, None] for means in samples.means())
        if not self.fwhm_mm:
            return chunks
        smoothed = partial(self.smoothed, space=samples.space)
        return ordered_map(smoothed, chunks, resources.default_threads())

    def smoothed(self, rows: Array, space: Space) -> Array:
        return space.smooth(rows.reshape(-1, rows.shape[2]), self.fwhm_mm).reshape(rows.shape)

    @property
    def is_fixed(self) -> bool:
        """Whether the features are the same whatever the labels and the other samples are."""
        return self.n_selected is None and not self.standardize


@dataclass(frozen=True)
class Selection:
    """The features that are kept, and a factor for each."""

    columns: Any  # sorted indices, or a slice of all
    scale: Array | None = None

    def __call__(self, smoothed: Array) -> Array:
        kept = smoothed if isinstance(self.columns, slice) else smoothed.take(self.columns, axis=2)
        return (kept if self.scale is None else kept * self.scale).reshape(len(kept), -1)

    def on_all_features(self, weights: Array, view: View, space: Space, n_times: int) -> Array:
        """Weights on selected rows, as (features, time or 1, outputs) on untouched samples."""
        n_times = n_times if view.every_time_point else 1
        spread = np.zeros((weights.shape[1], n_times, space.n_features), np.float32)
        kept = weights.T.reshape(*spread.shape[:2], -1)
        spread[:, :, self.columns] = kept if self.scale is None else kept * self.scale
        if view.fwhm_mm:
            spread = view.smoothed(spread, space)
        return np.ascontiguousarray(spread.T)


def explaining_basis(y: Array) -> Array:
    """Orthonormal columns: a constant, and then those that span what `y` can explain."""
    axes, sizes, _ = np.linalg.svd(y - y.mean(axis=0), full_matrices=False)
    constant = np.full(len(y), len(y) ** -0.5)
    return np.column_stack([constant, axes[:, sizes > 1e-5 * sizes[0]]]).astype(np.float32)


class Anova:
    """Each feature's variance and the share of it that `y` explains, from one pass over means."""

    def __init__(self, means: Iterable[Array], y: Array) -> None:
        axes, origin, done = explaining_basis(y), None, 0
        along: Array = np.zeros(())
        squares: Array = np.zeros(())
        for chunk in means:
            origin = chunk[0] if origin is None else origin
            chunk = chunk - origin  # float32 has too few digits to square a baseline too
            along = along + axes[done : done + len(chunk)].T @ chunk
            squares = squares + np.einsum("nv,nv->v", chunk, chunk).astype(float)
            done += len(chunk)
        total = np.maximum(squares - along[0].astype(float) ** 2, 1e-30)
        self.explained = np.minimum((along[1:].astype(float) ** 2).sum(axis=0) / total, 1)
        self.residual = total * (1 - self.explained) / len(y)

    def select(self, view: View) -> Selection:
        """ANOVA feature selection. The explained share ranks features as the F statistic does."""
        columns: Array | slice = slice(None)
        if view.n_selected is not None:
            columns = np.sort(np.argsort(-self.explained, kind="stable")[: view.n_selected])
        if not view.standardize:
            return Selection(columns)
        varying = self.residual[self.residual > 1e-29]
        floor = _VARIANCE_FLOOR * np.median(varying) if len(varying) else 1.0
        return Selection(columns, ((self.residual[columns] + floor) ** -0.5).astype(np.float32))


def selection_for(view: View, smoothed: Iterable[Array], y: Array) -> Selection:
    """Select and scale features. `smoothed` is read only if the view depends on the data."""
    if view.is_fixed:
        return Selection(slice(None))
    return Anova((chunk.mean(axis=1) for chunk in smoothed), y).select(view)


def stratified_rows(strata: Array, most: int) -> Array:
    """At most `most` rows, of which rare strata get as many as common ones where they can."""
    order = np.random.default_rng(0).permutation(len(strata))
    order = order[np.argsort(strata[order], kind="stable")]
    ranks = np.arange(len(order)) - np.searchsorted(strata[order], strata[order])
    return np.sort(order[np.argsort(ranks, kind="stable")[:most]])
