"""LDA with a stated shrinkage, as scikit-learn's `LinearDiscriminantAnalysis(solver="lsqr")`.

Each class's covariance is shrunk alone, and they are pooled by the priors. Arrays have a first axis
of problems that share their labels, such as a batch of searchlights.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from fmridecode._runtime import resources
from fmridecode.config.values import Shrinkage
from fmridecode.errors import InputError
from fmridecode.records import Array

# A smaller share of the variance is lost in rounding.
_NEGLIGIBLE = 1e-10
_PRIOR_OF_ABSENT_CLASS = 1e-12
# A fit holds the samples, their deviations in double precision, and three copies of one class's.
_BYTES_PER_VALUE, _ALWAYS_FITS = 32, 2**22


@dataclass(frozen=True, eq=False)
class Discriminants:
    """`centre` is (problems, 1, features), `weights` (problems, features, classes)."""

    centre: Array
    weights: Array
    bias: Array

    def __call__(self, rows: Array) -> Array:
        """Log posteriors, up to a constant, of (problems, samples, features)."""
        return np.asarray((rows - self.centre) @ self.weights + self.bias)


def check_memory(n_samples: int, n_features: int) -> None:
    count = n_samples * n_features
    if count > _ALWAYS_FITS and _BYTES_PER_VALUE * count > resources.memory_bytes() / 2:
        raise InputError(
            f"--shrinkage needs all {n_samples:,} samples of {n_features:,} features in memory, "
            f"which takes {_BYTES_PER_VALUE * count / 1e9:.3g} GB. Use --shrinkage tuned, a mask "
            "or a coarser --resolution."
        )


def shrinkage_lda(
    rows: Array, y: Array, weights: Array, shrinkage: Shrinkage, sizes: Array
) -> Discriminants:
    """Fit to `rows` of (problems, samples, features), with one-hot `y` and the samples' `weights`.

    `sizes` counts each problem's features, after which it is padded with zeros. A class's prior is
    its share of the weights. Ledoit and Wolf's estimate is 0 for two samples and leaves the
    covariance singular, so if no class has more, the shrinkage is 1: the nearest class mean.
    """
    if shrinkage == "auto" and y.sum(axis=0).max() <= 2:
        shrinkage = 1.0
    count, n_samples, width = rows.shape
    priors = weights @ y / weights.sum()
    means = np.zeros((count, len(priors), width))
    # The pooled covariance is factor.T @ factor + diag(diagonal).
    factor, diagonal = np.empty(rows.shape), np.zeros((count, width))
    variance, done = np.zeros(count), 0
    for label in np.flatnonzero(priors):
        members = np.flatnonzero(y[:, label])
        shares = weights[members] / weights[members].sum()
        means[:, label], deviations = _centred(rows.take(members, axis=1), shares)
        squares = np.square(deviations)
        variances = shares @ squares
        if shrinkage == "auto":
            amount, target = _ledoit_wolf(deviations, squares, variances, shares, sizes)
        else:
            amount, target = np.full(count, shrinkage), (variances.sum(axis=1) / sizes)[:, None]
        kept = np.sqrt(priors[label] * np.outer(1 - amount, shares))
        np.multiply(deviations, kept[:, :, None], out=factor[:, done : done + len(members)])
        diagonal += priors[label] * amount[:, None] * target
        variance += priors[label] * variances.sum(axis=1)
        done += len(members)
    diagonal[variance == 0] = 1  # as with one sample of each class
    centre = (priors @ means)[:, None]
    means = np.where(priors[:, None] > 0, means - centre, 0).mT
    is_unshrunk = diagonal.sum(axis=1) < _NEGLIGIBLE * variance
    # An unshrunk covariance may be singular. It gets a pseudo-inverse, in place of the solve's.
    inverse = np.linalg.pinv(factor[is_unshrunk], np.sqrt(_NEGLIGIBLE))
    diagonal[is_unshrunk] = variance[is_unshrunk, None]
    coefficients = (_by_woodbury if n_samples < width else _directly)(factor, diagonal, means)
    coefficients[is_unshrunk] = inverse @ (inverse.mT @ means[is_unshrunk])
    bias = np.log(np.maximum(priors, _PRIOR_OF_ABSENT_CLASS))
    bias = bias - np.einsum("bfk,bfk->bk", means, coefficients) / 2
    return Discriminants(centre, coefficients, bias[:, None])


def _centred(rows: Array, shares: Array) -> tuple[Array, Array]:
    """The mean, and the deviations from it. Those of a constant feature are exactly 0."""
    deviations = rows.astype(float)
    first = deviations[:, 0].copy()
    deviations -= first[:, None]
    offset = shares @ deviations
    deviations -= offset[:, None]
    return first + offset, deviations


def _ledoit_wolf(
    deviations: Array, squares: Array, variances: Array, shares: Array, sizes: Array
) -> tuple[Array, Array]:
    """Ledoit and Wolf's (2004) shrinkage of standardised features, and the diagonal it aims at.

    As in `StandardScaler`, a constant feature has a scale of 1.
    """
    varies = variances > 0
    scales, n_varying = np.where(varies, variances, 1), varies.sum(axis=1)
    standard = deviations * (1 / np.sqrt(scales))[:, None]
    # The correlation matrix's squared Frobenius norm, from the smaller of the two Gram matrices.
    if standard.shape[1] < standard.shape[2]:
        norm = np.square(standard @ standard.mT) @ shares @ shares
    else:
        norm = np.square((standard.mT * shares) @ standard).sum(axis=(1, 2))
    lengths = (squares @ (1 / scales)[:, :, None])[:, :, 0]
    # Its squared error as an estimate, over its squared distance from a multiple of the identity.
    error = (shares @ shares) * (np.square(lengths) @ shares - norm)
    distance = norm - n_varying**2 / sizes
    amount = np.clip(error / np.maximum(distance, 1e-300), 0, 1)
    return amount, (n_varying / sizes)[:, None] * scales


def _directly(factor: Array, diagonal: Array, means: Array) -> Array:
    covariance = factor.mT @ factor
    np.einsum("bii->bi", covariance)[:] += diagonal
    return np.asarray(np.linalg.solve(covariance, means))


def _by_woodbury(factor: Array, diagonal: Array, means: Array) -> Array:
    """By Woodbury's identity, which inverts samples by samples. It rescales `factor` in place."""
    scale = 1 / np.sqrt(diagonal)
    factor *= scale[:, None]
    means, gram = means * scale[:, :, None], factor @ factor.mT
    np.einsum("bii->bi", gram)[:] += 1
    return np.asarray(means - factor.mT @ np.linalg.solve(gram, factor @ means)) * scale[:, :, None]
