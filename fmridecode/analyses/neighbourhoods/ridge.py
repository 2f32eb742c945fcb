"""Cross-validated ridge for many neighbourhoods at once.

Ridge's predictions are linear in the labels, by a matrix that does not depend on them. So each
neighbourhood is factorised once, and every permutation costs a product of matrices.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fmridecode.analyses.neighbourhoods.labellings import FoldedLabels, Labellings
from fmridecode.records import Array

# From labels (samples, columns) to held-out scores (neighbourhoods, tests, columns).
Operator = Callable[[Array], Array]
# A smaller penalty, as a share of the data's sum of squares, is lost in rounding.
_LEAST_PENALTY = 1e-12
# Gives a tie to the first class, as exact arithmetic would in scikit-learn.
_TIE_BREAK = 1e-10
_SMALLEST_BLOCK = 16
_VALUES_AT_ONCE = 2**19


@dataclass(frozen=True, eq=False)
class BatchedRidge:
    """Without `alpha`, the penalty is a sample's mean squared length, which takes no label.

    If `balanced`, each class's score is divided by its share of the fold's training samples.
    """

    labels: FoldedLabels
    alpha: float | None
    balanced: bool

    block = 2048

    def batch(self, width: int) -> int:
        """How many neighbourhoods of this many features to take at once."""
        count = len(self.labels.samples)
        return max(1, _VALUES_AT_ONCE // (count * (width + min(count, 4 * width))))

    def __call__(self, rows: Array) -> tuple[Array, list[Array]]:
        """From (neighbourhoods, features, samples): the scores, and each permutation's measure."""
        labels, rows = self.labels, rows.astype(float)
        known = rows[:, :, : labels.n_known]
        rows -= known.mean(axis=2, keepdims=True)
        squares = np.maximum(np.einsum("bfn,bfn->b", known, known), 1e-20)
        alpha = np.maximum(self.alpha or squares / labels.n_known, _LEAST_PENALTY * squares)
        width, columns = rows.shape[1], (len(labels.draws) + 1) * labels.samples.y.shape[1]
        # Roughly the multiplications that each takes.
        in_samples = labels.n_known**3 + len(labels.test) * labels.n_known * columns
        in_features = 2 * len(labels.folds) * width**3 + 3 * len(labels.samples) * width * columns
        route = self._in_samples if in_samples < 2 * in_features else self._in_features
        operator = route(rows, alpha)
        scores = self._scores(operator(float), labels.truth)[..., 0]
        quick = operator(np.float32 if labels.draws else float)
        null = [
            c.statistic(self._scores(quick, c), labels.samples.target) for c in labels.shuffled()
        ]
        return scores - _TIE_BREAK * np.arange(scores.shape[2]), null

    def _scores(self, operator: Operator, labellings: Labellings) -> Array:
        y = labellings.y[: self.labels.n_known]
        scores = operator(y.reshape(len(y), -1)).reshape(-1, *labellings.tested.shape)
        if self.balanced and labellings.balance is not None:
            scores *= labellings.balance
        return scores

    def _in_samples(self, rows: Array, alpha: Array) -> Callable[[type], Operator]:
        """One inverse for all the known rows. Each fold then takes its own rows back out."""
        hat, done = _hat(rows, alpha[:, None, None], self.labels.n_known), 0
        matrix = hat.take(self.labels.test, axis=1)
        # Less the identity, the hat matrix gives residuals, but for a sign that cancels below.
        np.einsum("bii->bi", hat[:, : hat.shape[2]])[:] -= 1
        for fold, out in zip(self.labels.folds, self.labels.left_out, strict=True):
            own, done = matrix[:, done : done + len(fold.test)], done + len(fold.test)
            residuals = hat[:, out]
            own -= np.linalg.solve(residuals[:, :, out], own[:, :, out].mT).mT @ residuals
            own[:, :, out] = 0
        flat = matrix.reshape(-1, hat.shape[2])
        return lambda kind: flat.astype(kind, copy=False).__matmul__

    def _in_features(self, rows: Array, alpha: Array) -> Callable[[type], Operator]:
        """Each fold's normal equations, from those of all the known rows less its own."""
        rows = rows / np.sqrt(alpha)[:, None, None]
        rows = np.concatenate([rows, np.ones_like(rows[:, :1])], axis=1)
        known = rows[:, :, : self.labels.n_known]
        scatter = known @ known.mT + np.diag(np.append(np.ones(rows.shape[1] - 1), 0))
        removed = [rows[:, :, out] for out in self.labels.left_out]
        readers = [
            np.linalg.solve(scatter - part @ part.mT, rows.take(fold.test, axis=2)).mT
            for fold, part in zip(self.labels.folds, removed, strict=True)
        ]

        def operator(kind: type) -> Operator:
            whole: Array = known.astype(kind)
            steps: list[tuple[Array, Array, Array | slice]] = [
                (reader.astype(kind), part.astype(kind), out)
                for reader, part, out in zip(readers, removed, self.labels.left_out, strict=True)
            ]

            def scores(y: Array) -> Array:
                total = whole @ y
                return np.concatenate([r @ (total - part @ y[out]) for r, part, out in steps], 1)

            return scores

        return operator


def _hat(rows: Array, alpha: Array, count: int) -> Array:
    """From the labels of the first `count` samples, on which all are centred, to every fit."""
    known, wide = rows[:, :, :count], 3 * rows.shape[1] > 2 * count
    gram = known.mT @ known if wide else known @ known.mT
    if wide:  # the intercept has no penalty: its direction is lifted, and projected out below
        gram += (lift := gram.trace(axis1=1, axis2=2)[:, None, None] / count**2)
    np.einsum("bii->bi", gram)[:] += alpha[:, 0]
    root = _triangular_inverse(np.linalg.cholesky(gram))
    if not wide:
        white = root @ rows
        return white.mT @ white[:, :, :count].copy() + 1 / count
    dual = root.mT @ root
    dual -= 1 / (count * (alpha + count * lift))
    hat = np.empty((len(rows), rows.shape[2], count))
    np.multiply(dual, -alpha, out=hat[:, :count])
    np.einsum("bii->bi", hat[:, :count])[:] += 1
    hat[:, count:] = rows[:, :, count:].mT @ known @ dual + 1 / count
    return hat


def _triangular_inverse(lower: Array) -> Array:
    """By halves, since products of small matrices are several times as fast as LAPACK's solve."""
    if lower.shape[1] <= _SMALLEST_BLOCK:
        return np.linalg.inv(lower)
    half, inverse = lower.shape[1] // 2, np.zeros_like(lower)
    first = inverse[:, :half, :half] = _triangular_inverse(lower[:, :half, :half])
    second = inverse[:, half:, half:] = _triangular_inverse(lower[:, half:, half:])
    inverse[:, half:, :half] = -(second @ (lower[:, half:, :half] @ first))
    return inverse
