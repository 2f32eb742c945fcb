"""`--correction`: p values for many places at once, corrected for their number.

A place is a region, a voxel, a vertex or a time point. A correction knows only a `Null` and which
places are adjacent, and nothing of what made them.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np

from fmridecode._runtime import resources
from fmridecode._runtime.threads import ordered_map
from fmridecode.config.settings import CorrectionSettings
from fmridecode.errors import InputError
from fmridecode.inference import clusters
from fmridecode.inference.nulls import Null
from fmridecode.records import Array

ALPHA = 0.05
# Statistics that differ by less are a tie.
ROUNDING = 1e-6
# Each holds a batch of maps, in several forms.
_MOST_THREADS = 4


@dataclass(frozen=True)
class CorrectedTest:
    """Each place's `p`, as it is and `corrected`; and each labelling's maximum, the truth first."""

    p: Array
    corrected: Array
    maxima: Array


class Correction(ABC):
    # The name of the corrected p in tables and maps, and the error rate that it controls.
    column: ClassVar[str] = "p_fwe"
    rate: ClassVar[str] = "family-wise error (FWE) rate"
    abbreviation: ClassVar[str] = "FWE"
    # What the maximum is taken of, if not of the statistic itself.
    statistic: ClassVar[str | None] = None
    # In a few words; and what a significant place shows, if that is not an effect at the place.
    summary: ClassVar[str]
    claim: ClassVar[str] = ""

    def __init__(self, settings: CorrectionSettings, adjacency: Any) -> None:
        self._settings, self.adjacency = settings, adjacency

    @classmethod
    def method(cls, settings: CorrectionSettings) -> str:
        """For a section of methods, with its citation."""
        return f"{cls.summary} (Nichols and Holmes, 2002)"

    @abstractmethod
    def test(self, null: Null) -> CorrectedTest: ...

    def of_t_tests(self, p: Array, nulls: Sequence[Null]) -> Array:
        """Correct p values from the t distribution. Of several nulls, the strictest counts."""
        return np.asarray(np.max([self.test(null).corrected for null in nulls], axis=0))


class MaximumStatistic(Correction):
    """Single-step max-statistic correction (Nichols and Holmes, 2002)."""

    summary = "the maximum statistic"

    def test(self, null: Null) -> CorrectedTest:
        tallies = []
        for block in null.blocks():
            tallies.append(_Tally())
            for batch in block:
                tallies[-1].add(_sizes(null, batch))
        return _tested(null, tallies)

    def of_t_tests(self, p: Array, nulls: Sequence[Null]) -> Array:
        return np.maximum(p, super().of_t_tests(p, nulls))


class FalseDiscoveryRate(MaximumStatistic):
    column, rate, abbreviation = "p_fdr", "false discovery rate (FDR)", "FDR"
    summary = "the Benjamini–Hochberg procedure"

    @classmethod
    def method(cls, settings: CorrectionSettings) -> str:
        return f"{cls.summary} (Benjamini and Hochberg, 1995)"

    def test(self, null: Null) -> CorrectedTest:
        """A map has too many places for each one's own permutations to resolve a small p."""
        test = super().test(null) if self.adjacency is None else _pooled(null)
        return CorrectedTest(test.p, benjamini_hochberg(test.p), test.maxima)

    def of_t_tests(self, p: Array, nulls: Sequence[Null]) -> Array:
        """FDR turns on the far tail, where the t distribution is too lenient for real scores."""
        return benjamini_hochberg(np.max([p, *(_pooled(null).p for null in nulls)], axis=0))


class _OverNeighbours(Correction):
    """The maximum statistic of maps in which each place gains from its neighbours."""

    def __init__(self, settings: CorrectionSettings, adjacency: Any) -> None:
        if adjacency is None:
            raise InputError(
                f"--correction {settings.correction} joins neighbouring places: voxels, the "
                "vertices of a --mesh, or time points. These scores have no neighbours, so use max "
                "or fdr."
            )
        super().__init__(settings, adjacency)

    @abstractmethod
    def _transform(self, null: Null) -> Callable[[Array], Array]:
        """From (maps, places) to the same shape, for the values above 0."""

    def test(self, null: Null) -> CorrectedTest:
        transform = self._transform(null)

        def with_transformed(batch: Array) -> tuple[Array, Array]:
            maps = np.ascontiguousarray(batch.T)
            gained = transform(maps) + transform(-maps) if null.is_two_sided else transform(maps)
            return _sizes(null, batch), gained.T

        threads = min(resources.default_threads(), _MOST_THREADS)
        tallies = _Tally(), _Tally()
        for both in ordered_map(with_transformed, null.maps(), threads):
            for tally, batch in zip(tallies, both, strict=True):
                tally.add(batch)
        plain, gained = (_tested(null, [tally]) for tally in tallies)
        return CorrectedTest(plain.p, gained.corrected, gained.maxima)


class ClusterMass(_OverNeighbours):
    statistic, summary = "cluster mass", "cluster mass"
    claim = "A cluster's p shows an effect somewhere in it, and not at each of its places."

    @classmethod
    def method(cls, settings: CorrectionSettings) -> str:
        return (
            "the maximum cluster mass (Maris and Oostenveld, 2007), with clusters formed at an "
            f"uncorrected p < {settings.cluster_p:g}"
        )

    def _transform(self, null: Null) -> Callable[[Array], Array]:
        threshold = null.threshold(self._settings.cluster_p)
        return partial(clusters.cluster_masses, adjacency=self.adjacency, threshold=threshold)


class Tfce(_OverNeighbours):
    statistic, summary = "TFCE", "threshold-free cluster enhancement (TFCE)"
    claim = "A place may owe its p to its neighbours, so an effect's edge is not exact."

    @classmethod
    def method(cls, settings: CorrectionSettings) -> str:
        return (
            "the maximum of threshold-free cluster enhancement (TFCE; Smith and Nichols, 2009), "
            f"with E = {clusters.TFCE_EXTENT:g}, H = {clusters.TFCE_HEIGHT:g} and steps of "
            f"{clusters.TFCE_STEP:g}"
        )

    def _transform(self, null: Null) -> Callable[[Array], Array]:
        return partial(clusters.enhanced, adjacency=self.adjacency)


CORRECTIONS: dict[str, type[Correction]] = {
    "max": MaximumStatistic,
    "cluster": ClusterMass,
    "tfce": Tfce,
    "fdr": FalseDiscoveryRate,
}


def correction_for(settings: CorrectionSettings, adjacency: Any = None) -> Correction:
    return CORRECTIONS[settings.correction](settings, adjacency)


def benjamini_hochberg(p: Array) -> Array:
    """FDR-adjusted p values. SciPy has them too, in a module that takes a second to import."""
    order, adjusted = np.argsort(-p), np.empty(len(p))
    adjusted[order] = np.minimum.accumulate(p[order] * len(p) / np.arange(len(p), 0, -1))
    return adjusted


def rounded_down(p: Array) -> Array:
    """To float32, in which 0.05 would otherwise round up and fail a threshold that it meets."""
    nearest = p.astype(np.float32)
    return np.where(nearest > p, np.nextafter(nearest, np.float32(0)), nearest)


class _Tally:
    """Of one block of places: how often each one's true value is reached, and the maxima."""

    def __init__(self) -> None:
        self.maxima: list[Array] = []

    def add(self, batch: Array) -> None:
        if not self.maxima:
            self.thresholds = _least_tie(batch[:, 0])
            self.counts = np.zeros(len(batch), int)
        self.counts += (batch >= self.thresholds[:, None]).sum(axis=1)
        self.maxima.append(batch.max(axis=0))


def _tested(null: Null, tallies: Sequence[_Tally]) -> CorrectedTest:
    maxima = np.max([np.concatenate(tally.maxima) for tally in tallies], axis=0).astype(float)
    thresholds = np.concatenate([tally.thresholds for tally in tallies])
    n_reached = np.concatenate([tally.counts for tally in tallies])
    n_beyond = len(maxima) - np.searchsorted(np.sort(maxima), thresholds)
    p, corrected = (np.maximum(n / len(maxima), null.least_p) for n in (n_reached, n_beyond))
    return CorrectedTest(p, corrected, maxima)


def _pooled(null: Null) -> CorrectedTest:
    """Uncorrected p values, from one null distribution of all places together."""
    maxima: list[Array] = []
    for batch in null.maps():
        sizes = _sizes(null, batch)
        if not maxima:
            order = np.argsort(sizes[:, 0])
            thresholds, counts = _least_tie(sizes[order, 0]), np.zeros(len(order), int)
        counts += sizes.size - np.searchsorted(np.sort(sizes, axis=None), thresholds)
        maxima.append(sizes.max(axis=0))
    p = counts[np.argsort(order)] / (len(order) * sum(map(len, maxima)))
    p = np.maximum(p, null.least_p)
    return CorrectedTest(p, p, np.concatenate(maxima))


def _least_tie(values: Array) -> Array:
    """The lowest statistic that still ties with each value, given float32's rounding."""
    return np.asarray(values - ROUNDING * (1 + 10 * np.abs(values)))


def _sizes(null: Null, batch: Array) -> Array:
    return np.abs(batch) if null.is_two_sided else batch
