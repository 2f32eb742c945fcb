"""`--noise`: the precision matrices by which patterns are multiplied.

Patterns have the shape (neighbourhoods, features, runs, columns).
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from fmridecode.analyses.rsa.noise import Noise, Residuals, Source
from fmridecode.records import Array

_FEATURES_AT_ONCE = 2048
_LEAST_SHRINKAGE = 1e-6


@dataclass(frozen=True, eq=False)
class Term:
    """One part of the sum over features and pairs of runs.

    `members` is (neighbourhoods, features). From the patterns of these `runs`, `partners` gives for
    each the sum of those that it is multiplied with, each times the precision of that pair.
    """

    members: Array
    runs: Array
    partners: Callable[[Array], Array]


@dataclass(frozen=True, eq=False)
class Diagonal:
    """Univariate noise normalisation. `pairs` is (runs, runs), and marks those to multiply."""

    noise: Noise
    pairs: Array

    def precisions(self, values: Array) -> Array:
        return self.noise.precisions(values)

    def terms(self, values: Array, precisions: Array, members: Array) -> Iterator[Term]:
        """`values` and `precisions` have a row for each feature, which `members` refers to."""
        for start in range(0, members.shape[1], _FEATURES_AT_ONCE):
            own = members[:, start : start + _FEATURES_AT_ONCE]
            weights = precisions[own].astype(float).take(self.noise.of_pairs, axis=2)
            weights *= self.pairs
            yield Term(own, np.arange(len(self.pairs)), weights.__matmul__)


class Unwhitened(Diagonal):
    def precisions(self, values: Array) -> Array:
        return np.ones((len(values), len(self.noise.estimates)))


class Shrinkage(Diagonal):
    """Multivariate noise normalisation, with the correlations shrunk towards 0.

    A total covariance would whiten the signal away too, so of that only the diagonal is used.
    """

    def terms(self, values: Array, precisions: Array, members: Array) -> Iterator[Term]:
        if self.noise.source == Source.TOTAL:
            yield from super().terms(values, precisions, members)
            return
        own = values[members]
        for number, residuals in enumerate(self.noise.estimates):
            pairs = self.pairs * (self.noise.of_pairs == number)
            runs, scales = np.flatnonzero(pairs.any(axis=0)), np.sqrt(precisions[members, number])
            solve = _correlation_solver(residuals, own)
            yield Term(members, runs, partial(_partners, pairs[np.ix_(runs, runs)], scales, solve))


WHITENINGS = {"none": Unwhitened, "diagonal": Diagonal, "shrinkage": Shrinkage}


def _partners(pairs: Array, scales: Array, solve: Callable[[Array], Array], x: Array) -> Array:
    scaled = (pairs @ x).reshape(*scales.shape, -1) * scales[:, :, None]
    return np.asarray(solve(scaled) * scales[:, :, None]).reshape(x.shape)


def _correlation_solver(residuals: Residuals, values: Array) -> Callable[[Array], Array]:
    """What multiplies by the inverse of the shrunk correlation matrix of each neighbourhood.

    With more features than residuals, Woodbury's identity inverts the smaller matrix.
    """
    units = residuals(values)
    units /= np.maximum(np.linalg.norm(units, axis=2, keepdims=True), 1e-150)
    is_wide = units.shape[1] > units.shape[2]
    gram = units.mT @ units if is_wide else units @ units.mT
    share = _shrinkage(units, gram, residuals.df)[:, None, None]
    inverse = np.linalg.inv((1 - share) * gram + share * np.eye(gram.shape[1]))
    if not is_wide:
        return inverse.__matmul__
    return lambda x: (x - (1 - share) * (units @ (inverse @ (units.mT @ x)))) / share


def _shrinkage(units: Array, gram: Array, df: int) -> Array:
    """The shrinkage intensity of Schäfer and Strimmer (2005).

    That is the correlations' summed variances over their summed squares. `units` are residuals of
    length 1, and `gram` is either of their two Gram matrices.
    """
    squares, count = np.square(units), units.shape[2]
    correlations = np.square(gram).sum(axis=(1, 2)) - squares.sum(axis=(1, 2))
    products = np.square(squares.sum(axis=1)).sum(axis=1) - np.square(squares).sum(axis=(1, 2))
    variances = count / df**2 * ((count - 1) * products - correlations)
    return np.clip(variances / np.maximum(correlations, 1e-12), _LEAST_SHRINKAGE, 1)
