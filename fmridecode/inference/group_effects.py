"""What may be asked of the subjects' scores: a difference between groups, a slope, or a mean.

Every test is two-sided. Its p is from the t distribution, and its corrected p from resampling.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.special import ndtri, stdtr, stdtrit

from fmridecode.inference.contrasts import Contrast, Fit, RobustContrast
from fmridecode.inference.corrections import Correction
from fmridecode.inference.exchangeability import numbered
from fmridecode.inference.group_tests import sign_flips
from fmridecode.inference.nulls import TNull, maps_at_once
from fmridecode.inference.schemes import Scheme
from fmridecode.records import Array

_VALUES_IN_CACHE = 2**18


class Estimates(NamedTuple):
    """For each place: the effect, its 95% interval, and p. They are NaN where there is no test."""

    effect: Array
    low: Array
    high: Array
    p: Array


@dataclass(frozen=True, eq=False)
class Effect(ABC):
    """`x` is the regressor of interest. `nuisance` has a column for each site and covariate."""

    x: Array
    nuisance: Array
    families: Array

    @abstractmethod
    def contrast(self) -> Contrast: ...

    def take(self, rows: Array) -> Self:
        families = numbered(self.families[rows])
        return replace(self, x=self.x[rows], nuisance=self.nuisance[rows], families=families)

    @cached_property
    def basis(self) -> Array:
        """An orthonormal basis of the nuisance columns, which may be collinear."""
        if not self.nuisance.size:
            return self.nuisance
        lengths = np.linalg.norm(self.nuisance, axis=0)
        scaled = self.nuisance / np.where(lengths, lengths, 1)
        axes, sizes, _ = np.linalg.svd(scaled, full_matrices=False)
        return np.asarray(axes[:, sizes > 1e-7 * sizes[0]])

    @property
    def n_families(self) -> int:
        return int(self.families.max()) + 1

    @property
    def df(self) -> int:
        """Of the t distribution to which every place's t is converted for a correction."""
        return self.contrast().df

    @property
    def p_without_spread(self) -> float:
        """Of an effect that is the same in everyone, for which t is infinite: the sign test's."""
        return 2.0 ** (1 - self.n_families)

    def residuals(self, scores: Array) -> Array:
        """The residuals of the reduced model, which has only the nuisance."""
        return np.asarray(scores - self.basis @ (self.basis.T @ scores))

    def estimates(self, fit: Fit, residuals: Array) -> Estimates:
        reach = np.where(fit.error > 0, stdtrit(fit.df, 0.975) * fit.error, np.nan)
        p = 2 * stdtr(fit.df, -np.abs(fit.t))
        p = np.where((fit.error > 0) | (fit.slope == 0), p, min(self.p_without_spread, 1))
        return Estimates(fit.slope, fit.slope - reach, fit.slope + reach, p)


class Mean(Effect):
    """The paired t-test of some differences. `x` is 1, and there is no nuisance."""

    def contrast(self) -> Contrast:
        return RobustContrast(self.x, self.basis, self.families, np.zeros(self.n_families, int))

    @property
    def df(self) -> int:
        return self.n_families - 1


class GroupDifference(Effect):
    """Welch's test. `x` is 1 in the first group and 0 in the second, each with its own variance."""

    def contrast(self) -> Contrast:
        shares = np.bincount(self.families, self.x) / np.bincount(self.families)
        kinds = numbered(np.where(shares % 1 > 0, 0.5, shares))
        return RobustContrast(self.x, self.basis, self.families, kinds)

    @property
    def p_without_spread(self) -> float:
        return 2 / math.comb(self.n_families, len(set(self.families[self.x > 0])))


@dataclass(frozen=True, eq=False)
class Correlation(Effect):
    """Pearson's r, with the nuisance partialled out. Its interval is on Fisher's z scale."""

    # Whether relatives or sites call for a robust standard error, in place of Pearson's test.
    is_robust: bool = False

    def contrast(self) -> Contrast:
        if not self.is_robust:
            return Contrast(self.x, self.basis)
        return RobustContrast(self.x, self.basis, self.families, np.zeros(self.n_families, int))

    def estimates(self, fit: Fit, residuals: Array) -> Estimates:
        p, contrast = super().estimates(fit, residuals).p, self.contrast()
        per_slope = contrast.length / np.maximum(np.linalg.norm(residuals, axis=0), 1e-30)
        r = np.clip(fit.slope * per_slope, -1, 1)
        z = np.arctanh(r * (1 - 1e-12))
        reach = np.full(len(r), ndtri(0.975) / np.sqrt(max(contrast.df - 1, 1e-9)))
        if self.is_robust:  # so that it holds 0 exactly where p is above 0.05
            stretch = np.divide(z, r, out=np.ones(len(r)), where=r != 0)
            reach = stdtrit(fit.df, 0.975) * fit.error * per_slope * stretch
        reach = np.where(fit.error > 0, reach, np.nan)
        return Estimates(r, np.tanh(z - reach), np.tanh(z + reach), p)


class _Part(NamedTuple):
    """Places that the same subjects have, and those subjects' residuals there."""

    subjects: Array
    places: Array
    effect: Effect
    residuals: Array


class GroupTest:
    """An effect at every place. `scores` is (subjects, places), with NaN where one is missing.

    The observed standard errors are multiplied by `widening`, for scores that are not independent.
    """

    def __init__(self, effect: Effect, scores: Array, widening: float = 1.0) -> None:
        self._effect, self._widening, self._n_places = effect, widening, scores.shape[1]
        self._df, self._parts = effect.df, []
        is_present = np.isfinite(scores)
        patterns = numbered(*np.packbits(is_present, axis=0))
        for pattern in range(patterns.max() + 1):
            places = np.flatnonzero(patterns == pattern)
            subjects = np.flatnonzero(is_present[:, places[0]])
            if len(subjects) < 2 or not (own := effect.take(subjects)).contrast().is_estimable:
                continue
            pieces = np.array_split(places, 1 + len(places) * len(subjects) // _VALUES_IN_CACHE)
            self._parts += [
                _Part(subjects, piece, own, own.residuals(scores[np.ix_(subjects, piece)]))
                for piece in pieces
            ]

    @cached_property
    def estimates(self) -> Estimates:
        table = np.full((len(Estimates._fields), self._n_places), np.nan)
        for part in self._parts:
            fit = self._widened(part.effect.contrast().fit(part.residuals))
            table[:, part.places] = part.effect.estimates(fit, part.residuals)
        return Estimates(*table)

    def corrected(
        self, correction: Correction, scheme: Scheme | None, count: int, seed: int
    ) -> Array:
        """From sign flips and, with a `scheme`, from permutations too. The higher p counts.

        Flipping residuals (Winkler et al., 2014) keeps each subject's variance, but takes them to
        be symmetric. Permuting the regressor allows any skew, but mixes the groups' variances.
        """
        nulls = [self._flipped(count, seed)]
        nulls += [self._permuted(scheme, count, seed)] if scheme else []
        p = self.estimates.p
        return np.where(np.isnan(p), np.nan, correction.of_t_tests(np.nan_to_num(p, nan=1), nulls))

    def _flipped(self, count: int, seed: int) -> TNull:
        signs = sign_flips(self._effect.n_families, count + 1, seed)[self._effect.families]
        contrasts = self._contrasts(lambda part: part.effect)

        def fits(flips: Array) -> Iterator[Fit]:
            for part, contrast in zip(self._parts, contrasts, strict=True):
                yield contrast.fit(part.residuals * flips[part.subjects, None])

        return self._null(map(fits, signs.T), signs.shape[1])

    def _permuted(self, scheme: Scheme, count: int, seed: int) -> TNull:
        def fits(x: Array) -> Iterator[Fit]:
            contrasts = self._contrasts(lambda part: replace(part.effect, x=x[part.subjects]))
            for part, contrast in zip(self._parts, contrasts, strict=True):
                yield contrast.fit(part.residuals)

        batches = scheme.batches(range(count), seed, count)
        labellings = (x for batch in batches for x in batch.values.T.astype(float))
        null = self._null(map(fits, labellings), count + 1)
        return replace(null, least_p=1 / scheme.count(retrained=True))

    def _contrasts(self, effect_of: Callable[[_Part], Effect]) -> list[Contrast]:
        """Each part's contrast. Parts with the same subjects share one."""
        firsts = {part.effect: part for part in self._parts}
        made = {effect: effect_of(part).contrast() for effect, part in firsts.items()}
        return [made[part.effect] for part in self._parts]

    def _null(self, each: Iterable[Iterable[Fit]], count: int) -> TNull:
        def batches() -> Iterator[Array]:
            step, labellings = maps_at_once(self._n_places), iter(each)
            for first in range(0, count, step):
                maps = np.zeros((min(step, count - first), self._n_places))
                for number, row in enumerate(maps, first):
                    for part, fit in zip(self._parts, next(labellings), strict=True):
                        row[part.places] = (fit if number else self._widened(fit)).t_with(self._df)
                yield maps.T

        return TNull(batches(), self._df, is_two_sided=True)

    def _widened(self, fit: Fit) -> Fit:
        return fit._replace(error=self._widening * fit.error)
