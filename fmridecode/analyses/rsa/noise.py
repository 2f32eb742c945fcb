"""What the noise is estimated from, so that whitening does not bias the crossnobis distance.

Crossnobis multiplies the differences of two runs. The residuals of those very runs are small
where their noise happens to agree, so weights from them would make noise look like a distance.
Every estimate here stays the same if one run's differences change sign, so that on noise each
product is as likely to be negative as positive.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from enum import StrEnum
from typing import Self

import numpy as np

from fmridecode.analyses.rsa.measurements import Measurements, means_by
from fmridecode.records import Array

# With fewer degrees of freedom, an inverse variance is too erratic to be a weight.
LEAST_DF = 6
# More runs are dealt into so many groups, which bounds the estimates at 15.
MOST_GROUPS = 6


class Source(StrEnum):
    REPEATS = "repeats"
    OTHER_RUNS = "other_runs"
    ALL_RUNS = "all_runs"
    # The variance between conditions, which holds their signal too.
    TOTAL = "total"


@dataclass(frozen=True, eq=False)
class Residuals:
    """Of some `rows`: less the means of their `groups`, and less their fit on a `basis`."""

    rows: Array
    groups: Array
    basis: Array
    df: int

    @classmethod
    def of(cls, rows: Array, groups: Array, runs: Array | None = None) -> Self:
        """With `runs`, each of those has an offset of its own."""
        groups, basis = np.unique(groups[rows], return_inverse=True)[1], np.empty((len(rows), 0))
        count = groups.max(initial=-1) + 1
        if runs is not None and len(rows):
            offsets = (np.unique(runs[rows])[:, None] == runs[rows]).astype(float)
            offsets -= means_by(offsets, groups, count)[:, groups]
            _, sizes, axes = np.linalg.svd(offsets, full_matrices=False)
            basis = axes[sizes > 1e-8].T
        return cls(rows, groups, basis, int(len(rows) - count - basis.shape[1]))

    def __call__(self, values: Array) -> Array:
        """Along the last axis, which has all the measurements."""
        own = values.take(self.rows, axis=-1).astype(float)
        own -= means_by(own, self.groups, self.groups.max() + 1).take(self.groups, axis=-1)
        return np.asarray(own - own @ self.basis @ self.basis.T) if self.basis.size else own


@dataclass(frozen=True, eq=False)
class Noise:
    """`of_pairs` is (runs, runs): the number of the estimate that whitens their product."""

    source: Source
    estimates: list[Residuals]
    of_pairs: Array

    @classmethod
    def between_runs(cls, own: Measurements) -> Self:
        """The first that has enough degrees of freedom: repeats within runs, or the other runs."""
        everything, n_runs = np.arange(len(own)), own.shape[0]
        repeats, same = Residuals.of(everything, own.cells), np.zeros((n_runs, n_runs), int)
        if repeats.df >= max(LEAST_DF, own.is_present.sum() / 2):
            return cls(Source.REPEATS, [repeats], same)
        count = min(n_runs, MOST_GROUPS)
        groups, estimates, of_pairs = np.arange(n_runs) % count, [], same.copy()
        for number, pair in enumerate(itertools.combinations(range(count), 2)):
            is_out = np.isin(groups, pair)
            estimates.append(Residuals.of(everything[~is_out[own.runs]], own.conditions, own.runs))
            of_pairs[np.ix_(is_out, is_out)] = number
        if min(estimate.df for estimate in estimates) >= LEAST_DF:
            return cls(Source.OTHER_RUNS, estimates, of_pairs)
        return cls(Source.TOTAL, [Residuals.of(everything, own.runs)], same)

    @classmethod
    def of_all_runs(cls, own: Measurements) -> Self:
        """For a distance between the means of all runs, which noise biases in any case."""
        everything, one = np.arange(len(own)), np.zeros((1, 1), int)
        residuals = Residuals.of(everything, own.conditions, own.runs)
        if residuals.df >= LEAST_DF:
            return cls(Source.ALL_RUNS, [residuals], one)
        return cls(Source.TOTAL, [Residuals.of(everything, np.zeros_like(everything))], one)

    def precisions(self, values: Array) -> Array:
        """(features, estimates) from (features, measurements). A constant feature gets 0.

        Of Gaussian noise, (df - 2) over the sum of squares is unbiased for the inverse variance.
        """
        squares = np.column_stack([np.square(each(values)).sum(axis=1) for each in self.estimates])
        df = np.array([each.df for each in self.estimates])
        df -= 0 if self.source == Source.TOTAL else 2
        rounding = 1e-14 * np.square(values, dtype=float).sum(axis=1, keepdims=True)
        return np.asarray(df / np.where(squares > rounding, squares, np.inf))
