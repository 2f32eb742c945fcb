"""The half-sample bootstrap of a linear decoder's weights.

The samples are rotated once into their principal components, so no refit sees a voxel. The weights'
spread is then carried back by a square root of their covariance, whatever the number of refits.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from fmridecode.decoders.linear.components import Components
from fmridecode.decoders.linear.decoder import LinearDecoder, solver_of
from fmridecode.decoders.linear.solvers import ridge
from fmridecode.records import Array
from fmridecode.samples.base import Samples
from fmridecode.samples.nuisance import nuisance_of, regressed

_MAPS_AT_ONCE = 32


@dataclass(frozen=True)
class ResampledWeights:
    """Each is (features, outputs), for the decision values: of all samples, and over the halves."""

    whole: Array
    mean: Array
    spread: Array


def resampled_weights(
    decoder: LinearDecoder, samples: Samples, halves: Iterable[Array], step: Callable[[], None]
) -> ResampledWeights:
    """Each half's samples count twice. The penalty, scaling and selection stay those of all."""
    target, space, view = samples.target, samples.space, decoder.view
    selection, rows, basis = decoder.rows_of(samples)
    components = Components(rows, np.ones(len(rows)))
    solver, nuisance = solver_of(decoder.name, target), nuisance_of(samples.table)
    alpha = decoder.alpha or components.energy

    def fit(chosen: Array) -> Array:
        """(outputs, components)."""
        y, own = samples.y[chosen], components.scores[chosen]
        own = regressed(own, None if nuisance is None else nuisance[chosen], np.arange(len(y)))
        weights = target.weights(y, decoder.balanced) * len(samples) / len(y)
        if solver.solve is ridge:
            slopes = _ridge(own, y, weights, alpha)
        else:
            parts = Components(own, weights)
            slopes = parts.in_features(next(solver.solve(parts, y, [alpha]))[0])
        return target.decisions(slopes, np.zeros(1)).T

    def in_features(slopes: Array) -> Array:
        """From (maps, components) to (features, maps), for a window that is constant in time."""
        weights = components.in_features(slopes.T)
        weights = weights if basis is None else basis.in_features(weights)
        return selection.on_all_features(weights, view, space, samples.n_times).sum(axis=1)

    whole = fit(np.arange(len(samples)))
    count, total, roots = 0, np.zeros_like(whole), []
    for half in halves:
        # Counted from the whole fit, since a sum of squares would lose digits to the mean.
        roots.append((fit(half) - whole)[:, None])
        count, total = count + 1, total + roots[-1][:, 0]
        if len(roots) > max(whole.shape[1], 256):
            roots = [np.asarray(np.linalg.qr(np.hstack(roots), "r"))]
        step()
    shift, squares = in_features(total / count), np.zeros((space.n_features, len(whole)))
    for output, root in enumerate(np.asarray(np.linalg.qr(np.hstack(roots), "r"))):
        for few in np.array_split(root, 1 + len(root) // _MAPS_AT_ONCE):
            squares[:, output] += np.square(in_features(few)).sum(axis=1, dtype=float)
    variance = np.maximum(squares - count * shift.astype(float) ** 2, 0) / (count - 1)
    weights = in_features(whole)
    return ResampledWeights(weights, weights + shift, np.sqrt(variance))


def _ridge(rows: Array, y: Array, weights: Array, alpha: float) -> Array:
    """Ridge for one penalty, by one solve: a tenth of the time of an eigendecomposition."""
    root = np.sqrt(weights)[:, None]
    rows, y = (root * (own - weights @ own / weights.sum()) for own in (rows, y))
    is_wide = rows.shape[1] > len(rows)
    gram = rows @ rows.T if is_wide else rows.T @ rows
    gram[np.diag_indices(len(gram))] += max(alpha, 1e-12 * gram.trace())
    return rows.T @ np.linalg.solve(gram, y) if is_wide else np.linalg.solve(gram, rows.T @ y)
