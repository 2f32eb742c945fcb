"""A linear model of the subjects' scores: one regressor's effect, and its standard error.

Scores have the shape (subjects, places), and every place is fitted at once.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fmridecode.inference.nulls import HIGHEST_T
from fmridecode.records import Array

# Of a score. Stored scores have seven digits, so what varies by less is constant.
_NO_SPREAD = 1e-6


class Fit(NamedTuple):
    """For each place: the regressor's coefficient, its standard error, and that one's df."""

    slope: Array
    error: Array
    df: Array

    @property
    def t(self) -> Array:
        t = self.slope / np.maximum(self.error, 1e-30)
        return np.where(np.abs(self.slope) > 0, t, 0.0)

    def t_with(self, df: float) -> Array:
        """The t with these degrees of freedom that has about the same p (Wallace, 1959)."""

        def scale(df: Array | float) -> Array | float:
            return df * ((8 * df + 1) / (8 * df + 3)) ** 2

        t = np.clip(self.t, -HIGHEST_T, HIGHEST_T)
        logs = np.log1p(t**2 / self.df) * scale(self.df) / scale(df)
        return np.asarray(np.sign(t) * np.minimum(np.sqrt(df * np.expm1(logs)), HIGHEST_T))


class Contrast:
    """Ordinary least squares, with one variance for all subjects. `nuisance` is orthonormal."""

    def __init__(self, x: Array, nuisance: Array) -> None:
        left = x - nuisance @ (nuisance.T @ x)
        self.length = float(np.linalg.norm(left))
        self.df = len(x) - nuisance.shape[1] - 1
        self.is_estimable = self.df > 0 and self.length > 1e-7 * np.linalg.norm(x)
        # The regressor's own direction comes last.
        self._basis = np.column_stack([nuisance, left / (self.length or 1)])

    def fit(self, scores: Array) -> Fit:
        if not self.is_estimable:
            zeros = np.zeros(scores.shape[1])
            return Fit(zeros, zeros, zeros + 1)
        along = self._basis.T @ scores
        variance, df = self._variance(scores, along)
        slope, error = (np.where(np.abs(a) > _NO_SPREAD, a, 0) for a in (along[-1], variance**0.5))
        return Fit(slope / self.length, error / self.length, df)

    def _variance(self, scores: Array, along: Array) -> tuple[Array, Array]:
        """Of the scores' extent along the regressor's direction; and its degrees of freedom."""
        squares = np.square(scores - self._basis @ along).sum(axis=0)
        return squares / self.df, np.full(len(squares), float(self.df))


class RobustContrast(Contrast):
    """With a cluster-robust variance over families (CR2; Bell and McCaffrey, 2002).

    Families of different `kinds` may differ in variance, and Satterthwaite's formula joins their
    degrees of freedom. So for unrelated subjects, two groups give Welch's test exactly, and a
    constant the one-sample t-test.
    """

    def __init__(self, x: Array, nuisance: Array, families: Array, kinds: Array) -> None:
        """`families` numbers the subjects' from 0, and `kinds` has a number for each of those."""
        from scipy import sparse

        super().__init__(x, nuisance)
        weights, is_whole = self._adjusted_weights(families)
        # Where one family alone decides the effect, it has no residual to tell its variance.
        self.is_estimable &= is_whole
        self._sums = sparse.csr_array((weights, (families, np.arange(len(x)))))
        self._fitted = self._sums @ self._basis
        self._kinds = np.eye(kinds.max() + 1)[kinds].T
        sizes = np.bincount(families, weights**2)
        self._dfs = np.array(
            [self._df_of(sizes[own], self._fitted[own]) for own in self._kinds > 0]
        )

    def _adjusted_weights(self, families: Array) -> tuple[Array, bool]:
        """(I − H)^(−1/2) of each family, times its part of the regressor's direction.

        The second value is false if some of that direction is lost, where I − H is singular.
        """
        order, sizes = np.argsort(families, kind="stable"), np.bincount(families)
        weights, lost = np.zeros(len(families)), 0.0
        for size in np.unique(sizes):
            members = order[sizes[families[order]] == size].reshape(-1, size)
            rows = self._basis[members]
            values, axes = np.linalg.eigh(np.eye(size) - rows @ rows.mT)
            along, is_free = (axes.mT @ rows[:, :, -1:])[..., 0], values > 1e-9
            scaled = np.where(is_free, along / np.sqrt(np.maximum(values, 1e-9)), 0)
            weights[members] = (axes @ scaled[..., None])[..., 0]
            lost += float((along[~is_free] ** 2).sum())
        return weights, lost < 1e-9

    @staticmethod
    def _df_of(sizes: Array, fitted: Array) -> float:
        """tr(G)² / tr(G²), where G = diag(sizes) − fitted fittedᵀ is the sums' covariance."""
        own = (fitted**2).sum(axis=1)
        squares = (sizes**2 - 2 * sizes * own).sum() + ((fitted.T @ fitted) ** 2).sum()
        return max(float((sizes - own).sum() ** 2 / max(squares, 1e-30)), 1.0)

    def _variance(self, scores: Array, along: Array) -> tuple[Array, Array]:
        sums = self._sums @ scores
        sums -= self._fitted @ along
        parts = self._kinds @ np.square(sums, out=sums)
        variance = parts.sum(axis=0)
        df = variance**2 / np.maximum((parts**2 / self._dfs[:, None]).sum(axis=0), 1e-300)
        return variance, np.clip(df, 1, self.df)
