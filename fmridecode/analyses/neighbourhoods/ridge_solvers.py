"""Every fold's ridge for a batch of neighbourhoods, from one factorisation of each.

The rows have the shape (neighbourhoods, features, samples), and the known samples' fit on
`labels.unpenalised` has been taken from them.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from fmridecode.analyses.neighbourhoods.labellings import FoldedLabels
from fmridecode.records import Array
from fmridecode.samples.nuisance import regressed

# From labels (samples, columns) to held-out scores (neighbourhoods, tests, columns).
Operator = Callable[[Array], Array]

_SMALLEST_BLOCK = 16
_TOLERANCE = 1e-11


class InSamples:
    """One hat matrix for all the known rows, and a block downdate of it for each fold."""

    def __init__(self, labels: FoldedLabels, rows: Array, alpha: Array) -> None:
        projection = labels.unpenalised @ labels.unpenalised[: labels.n_known].T
        self._labels, self._hat = labels, _hat(rows, alpha[:, None, None], projection)
        self._matrix: Array | None = None

    def operator(self, kind: type) -> Operator:
        """Of unweighted ridge. Afterwards, `weighted` can no longer be used."""
        if self._matrix is None:
            self._matrix = self._downdated()
        return self._matrix.astype(kind, copy=False).__matmul__

    def weighted(self, class_weights: Array) -> Array:
        """The held-out scores of the true labels, with each fold's own class weights.

        The weighted fit f is the unweighted fit of f + w(y - f). The heavy-ball iteration solves
        that for all folds at once, at a rate that the range of the weights fixes.
        """
        labels, hat = self._labels, self._hat
        y, n_known = labels.samples.y[: labels.n_known].astype(float), labels.n_known
        is_trained = np.ones((n_known, len(labels.folds), 1))
        fillers = []
        for number, out in enumerate(labels.left_out):
            is_trained[out, number] = 0
            among = hat[:, out][:, :, out]
            fillers.append((out, hat[:, :, out], np.linalg.inv(np.eye(among.shape[1]) - among)))
        weights = (y @ class_weights.T)[:, :, None] * is_trained
        pull, keep = weights * y[:, None], is_trained - weights
        low, high = np.sqrt([class_weights.min(), class_weights.max()])
        rate, stride = (high - low) / (high + low), 4 / (high + low) ** 2
        fit = np.zeros((*hat.shape[:2], *pull.shape[1:]))
        step = np.zeros_like(fit)
        for _ in range(1 + math.ceil(math.log(_TOLERANCE) / math.log(rate))):
            wanted = (pull + keep * fit[:, :n_known]).reshape(len(hat), n_known, -1)
            smoothed = (hat @ wanted).reshape(fit.shape)
            for number, (out, columns, inverse) in enumerate(fillers):
                smoothed[:, :, number] += columns @ (inverse @ smoothed[:, out, number])
            step = rate**2 * step + stride * (smoothed - fit)
            fit += step
        return np.asarray(fit[:, labels.test, labels.fold_of_test])

    def _downdated(self) -> Array:
        hat, done = self._hat, 0
        matrix = hat.take(self._labels.test, axis=1)
        # Less the identity, the hat matrix gives residuals, but for a sign that cancels below.
        np.einsum("bii->bi", hat[:, : hat.shape[2]])[:] -= 1
        for fold, out in zip(self._labels.folds, self._labels.left_out, strict=True):
            own, done = matrix[:, done : done + len(fold.test)], done + len(fold.test)
            residuals = hat[:, out]
            own -= np.linalg.solve(residuals[:, :, out], own[:, :, out].mT).mT @ residuals
            own[:, :, out] = 0
        return matrix.reshape(-1, hat.shape[2])


class InFeatures:
    """The normal equations of all the known rows, less each fold's held-out rows."""

    def __init__(self, labels: FoldedLabels, rows: Array, alpha: Array) -> None:
        rows = rows / np.sqrt(alpha)[:, None, None]
        free = np.broadcast_to(labels.unpenalised.T, (len(rows), *labels.unpenalised.T.shape))
        self._labels, self._rows = labels, np.concatenate([rows, free], axis=1)
        self._known = self._rows[:, :, : labels.n_known]
        self._penalty = np.diag(np.repeat([1.0, 0.0], [rows.shape[1], free.shape[1]]))
        self._removed = [self._rows[:, :, out] for out in labels.left_out]
        self._readers: list[Array] = []

    def operator(self, kind: type) -> Operator:
        """Of unweighted ridge."""
        if not self._readers:
            scatter = self._known @ self._known.mT + self._penalty
            self._readers = [
                np.linalg.solve(scatter - part @ part.mT, self._rows.take(fold.test, axis=2)).mT
                for fold, part in zip(self._labels.folds, self._removed, strict=True)
            ]
        whole: Array = self._known.astype(kind)
        folds = zip(self._readers, self._removed, self._labels.left_out, strict=True)
        steps: list[tuple[Array, Array, Array | slice]] = [
            (reader.astype(kind), part.astype(kind), out) for reader, part, out in folds
        ]

        def scores(y: Array) -> Array:
            total = whole @ y
            return np.concatenate([r @ (total - part @ y[out]) for r, part, out in steps], 1)

        return scores

    def weighted(self, class_weights: Array) -> Array:
        """The held-out scores of the true labels, from a scatter matrix for each class."""
        labels, scores = self._labels, []
        y = labels.samples.y[: labels.n_known].astype(float)
        members = (self._known[:, :, is_class > 0] for is_class in y.T)
        scatters, sums = np.stack([own @ own.mT for own in members], axis=-1), self._known @ y
        folds = zip(labels.folds, self._removed, labels.left_out, class_weights, strict=True)
        for fold, part, out, weights in folds:
            heavy = part * (y[out] @ weights)
            scatter = scatters @ weights - heavy @ part.mT + self._penalty
            coefficients = np.linalg.solve(scatter, sums * weights - heavy @ y[out])
            scores.append(self._rows.take(fold.test, axis=2).mT @ coefficients)
        return np.concatenate(scores, axis=1)


def weighted_residuals(
    labels: FoldedLabels, rows: Array, alpha: Array, class_weights: Array
) -> Array:
    """As a solver's `weighted`, with covariates. Their fit has no weights, so it is by fold."""
    if rows.shape[1] > rows.shape[2]:  # a rotation, into as many features as there are samples
        rows = np.asarray(np.linalg.qr(rows, "r"))
    y, scores = labels.samples.y.astype(float), []
    penalty = alpha[:, None, None] * np.eye(rows.shape[1])
    for fold, of_classes in zip(labels.folds, class_weights, strict=True):
        columns = rows.reshape(-1, rows.shape[2]).T
        own = regressed(columns, labels.covariates, fold.train).T.reshape(rows.shape)
        weights = y[fold.train] @ of_classes
        own = own - own[:, :, fold.train] @ (weights / weights.sum())[:, None]
        train, mean = own[:, :, fold.train], weights @ y[fold.train] / weights.sum()
        heavy = train * weights
        coefficients = np.linalg.solve(heavy @ train.mT + penalty, heavy @ y[fold.train])
        scores.append(own[:, :, fold.test].mT @ coefficients + mean)
    return np.concatenate(scores, axis=1)


def _hat(rows: Array, alpha: Array, projection: Array) -> Array:
    """The hat matrix, from the known labels to every fit. `projection` is onto `unpenalised`."""
    count = projection.shape[1]
    known, wide = rows[:, :, :count], 3 * rows.shape[1] > 2 * count
    gram = known.mT @ known if wide else known @ known.mT
    if wide:  # those directions are lifted, and projected out below
        lift = gram.trace(axis1=1, axis2=2)[:, None, None] / count
        gram += lift * projection[:count]
    np.einsum("bii->bi", gram)[:] += alpha[:, 0]
    root = _triangular_inverse(np.linalg.cholesky(gram))
    if not wide:
        white = root @ rows
        return white.mT @ white[:, :, :count].copy() + projection
    dual = root.mT @ root
    dual -= projection[:count] / (alpha + lift)
    hat = np.empty((len(rows), rows.shape[2], count))
    np.multiply(dual, -alpha, out=hat[:, :count])
    np.einsum("bii->bi", hat[:, :count])[:] += 1
    hat[:, count:] = rows[:, :, count:].mT @ known @ dual + projection[count:]
    return hat


def _triangular_inverse(lower: Array) -> Array:
    """Blockwise inversion: products of small matrices are several times as fast as LAPACK's."""
    if lower.shape[1] <= _SMALLEST_BLOCK:
        return np.linalg.inv(lower)
    half, inverse = lower.shape[1] // 2, np.zeros_like(lower)
    first = inverse[:, :half, :half] = _triangular_inverse(lower[:, :half, :half])
    second = inverse[:, half:, half:] = _triangular_inverse(lower[:, half:, half:])
    inverse[:, half:, :half] = -(second @ (lower[:, half:, :half] @ first))
    return inverse
