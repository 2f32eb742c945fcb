"""Cross-validated ridge for many neighbourhoods at once.

Ridge's predictions are linear in the labels, by a hat matrix that does not depend on them. So each
neighbourhood is factorised once, and every permutation costs a product of matrices.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from fmridecode.analyses.neighbourhoods.labellings import FoldedLabels, Permuted
from fmridecode.analyses.neighbourhoods.ridge_solvers import (
    InFeatures,
    InSamples,
    Operator,
    weighted_residuals,
)
from fmridecode.records import Array

# A smaller penalty, as a share of the data's sum of squares, is lost in rounding.
_LEAST_PENALTY = 1e-12
# Gives a tie to the first class, as exact arithmetic would in scikit-learn.
_TIE_BREAK = 1e-10
# The larger a batch, the smaller the share of its time that holds the GIL.
_VALUES_AT_ONCE = 2**20
_MOST_IN_DOUBLE = 2**24


@dataclass(frozen=True, eq=False)
class BatchedRidge:
    """The `Fitter` of ridge. Without `alpha`, the penalty is the samples' mean squared length.

    Uneven classes are evened out by weighting the labels, which leaves the hat matrix as it is.
    With `alpha`, the reported scores are those of `train` instead, which weights the samples.
    """

    labels: FoldedLabels
    alpha: float | None

    # Threads wait for each other at the end of a block, and while it is saved.
    block: ClassVar[int] = 8192
    permuted_block: ClassVar[int] = 2048

    def batch(self, width: int) -> int:
        count = len(self.labels.samples)
        room = _VALUES_AT_ONCE // 2 if self.labels.draws else _VALUES_AT_ONCE  # for their scores
        return max(1, room // (count * (width + min(count, 4 * width))))

    def __call__(self, rows: Array, sizes: Array) -> tuple[Array, list[Array]]:
        labels, rows = self.labels, _narrowed(rows)
        known = rows[:, :, : labels.n_known]
        rows -= known.mean(axis=2, keepdims=True)
        if labels.covariates.size:
            rows -= known @ labels.unpenalised[: labels.n_known] @ labels.unpenalised.T
        squares = np.maximum(np.einsum("bfn,bfn->b", known, known), 1e-20)
        alpha = np.maximum(self.alpha or squares / labels.n_known, _LEAST_PENALTY * squares)
        width, columns = rows.shape[1], (len(labels.draws) + 1) * labels.samples.y.shape[1]
        # Roughly the multiplications that each takes.
        in_samples = labels.n_known**3 + len(labels.test) * labels.n_known * columns
        in_features = 2 * len(labels.folds) * width**3 + 3 * len(labels.samples) * width * columns
        solver = (InSamples if in_samples < 2 * in_features else InFeatures)(labels, rows, alpha)
        if (weights := labels.class_weights) is not None and self.alpha:
            if labels.covariates.size:
                scores = weighted_residuals(labels, rows, alpha, weights)
            else:
                scores = solver.weighted(weights)
        else:
            y = labels.samples.y[: labels.n_known].astype(float)
            scores = solver.operator(float)(y).reshape(len(rows), len(labels.test), -1)
            if labels.explained_labels is not None:
                scores -= labels.explained_labels
            if weights is not None:
                scores *= weights[labels.fold_of_test]
        null = []
        if labels.draws:
            operator = solver.operator(np.float32)
            null = [each.statistic(self._scores(operator, each)) for each in labels.shuffled()]
        return scores - _TIE_BREAK * np.arange(scores.shape[2]), null

    def _scores(self, operator: Operator, permuted: Permuted) -> Array:
        y = permuted.y[: self.labels.n_known]
        scores = operator(y.reshape(len(y), -1)).reshape(-1, len(self.labels.test), *y.shape[1:])
        if permuted.explained is not None:
            scores -= permuted.explained
        if permuted.factors is not None:
            scores *= permuted.factors
        if permuted.offsets is not None:
            scores -= permuted.offsets
        return scores


def _narrowed(rows: Array) -> Array:
    """In double precision. A whole brain is first rotated into as many features as it has samples.

    That changes no ridge, and its Gram matrix is summed without a second copy of the voxels.
    """
    if rows.size <= _MOST_IN_DOUBLE or rows.shape[1] < 2 * rows.shape[2]:
        return rows.astype(float)
    gram = np.zeros((len(rows), rows.shape[2], rows.shape[2]))
    for part in np.array_split(rows, 4 * rows.size // _MOST_IN_DOUBLE, axis=1):
        centred = part - part.mean(axis=2, keepdims=True, dtype=float)
        gram += centred.mT @ centred
    variances, axes = np.linalg.eigh(gram)
    return np.ascontiguousarray((axes * np.sqrt(np.maximum(variances, 0))[:, None]).mT)
