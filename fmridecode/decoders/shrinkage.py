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
# A fit holds the samples, and their deviations and those squared in double precision.
_BYTES_PER_VALUE, _ALWAYS_FITS = 24, 2**22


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
    counts = np.count_nonzero(y, axis=0)
    if shrinkage == "auto" and counts.max() <= 2:
        shrinkage = 1.0
    count, n_samples, width = rows.shape
    priors = weights @ y / weights.sum()
    means = np.zeros((count, len(priors), width))
    # The pooled covariance is factor.T @ factor + diag(diagonal).
    factors, diagonal, variance = [], np.zeros((count, width)), np.zeros(count)
    for size in set(counts[counts > 0].tolist()):  # classes of one size are stacked
        labels = np.flatnonzero(counts == size)
        members = np.nonzero(y.T[labels])[1].reshape(len(labels), size)
        shares = weights[members] / weights[members].sum(axis=1, keepdims=True)
        means[:, labels], deviations = _centred(rows.take(members, axis=1), shares)
        squares = np.square(deviations)
        variances = _mean(squares, shares)
        if shrinkage == "auto":
            amount, target = _ledoit_wolf(deviations, squares, variances, shares, sizes[:, None])
        else:
            amount = np.full((count, len(labels)), shrinkage)
            target = variances.sum(axis=2, keepdims=True) / sizes[:, None, None]
        deviations *= np.sqrt((priors[labels] * (1 - amount))[:, :, None] * shares)[..., None]
        factors.append(deviations.reshape(count, -1, width))
        diagonal += _mean(target, priors[labels] * amount)
        variance += variances.sum(axis=2) @ priors[labels]
        del deviations, squares
    factor = np.concatenate(factors, axis=1) if factors[1:] else factors[0]
    del factors
    diagonal[variance == 0] = 1  # as with one sample of each class
    centre = (priors @ means)[:, None]
    means -= centre
    means[:, counts == 0] = 0
    # An unshrunk covariance may be singular. It gets a pseudo-inverse, in place of the solve's.
    is_unshrunk = diagonal.sum(axis=1) < _NEGLIGIBLE * variance
    inverses = {n: np.linalg.pinv(factor[n], _NEGLIGIBLE**0.5) for n in np.flatnonzero(is_unshrunk)}
    diagonal[is_unshrunk] = variance[is_unshrunk, None]
    coefficients = (_by_woodbury if n_samples < width else _directly)(factor, diagonal, means)
    for number, inverse in inverses.items():
        coefficients[number] = means[number] @ inverse @ inverse.T
    bias = np.log(np.maximum(priors, _PRIOR_OF_ABSENT_CLASS)) - np.vecdot(means, coefficients) / 2
    return Discriminants(centre, coefficients.mT, bias[:, None])


def _mean(values: Array, shares: Array) -> Array:
    """The weighted sum over the last axis but one."""
    return np.asarray(shares[..., None, :] @ values)[..., 0, :]


def _centred(rows: Array, shares: Array) -> tuple[Array, Array]:
    """Each class's mean, and the deviations from it. Those of a constant feature are exactly 0."""
    deviations = rows.astype(float)
    first = deviations[:, :, 0].copy()
    deviations -= first[:, :, None]
    offset = _mean(deviations, shares)
    deviations -= offset[:, :, None]
    return first + offset, deviations


def _ledoit_wolf(
    deviations: Array, squares: Array, variances: Array, shares: Array, sizes: Array
) -> tuple[Array, Array]:
    """Ledoit and Wolf's (2004) shrinkage of standardised features, and the diagonal it aims at.

    `deviations` is (problems, classes, samples, features), and their `squares` are overwritten. As
    in `StandardScaler`, a constant feature has a scale of 1.
    """
    varies = variances > 0
    scales, n_varying = np.where(varies, variances, 1), np.count_nonzero(varies, axis=2)
    precisions = 1 / scales
    lengths = (squares @ precisions[..., None])[..., 0]
    standard = np.multiply(deviations, np.sqrt(precisions)[:, :, None], out=squares)
    # The correlation matrix's squared Frobenius norm, from the smaller of the two Gram matrices.
    if standard.shape[2] < standard.shape[3]:
        norm = np.vecdot(_mean(np.square(standard @ standard.mT), shares), shares)
    else:
        standard *= np.sqrt(shares)[:, :, None]
        norm = np.square(standard.mT @ standard).sum(axis=(2, 3))
    # Its squared error as an estimate, over its squared distance from a multiple of the identity.
    error = np.vecdot(shares, shares) * (np.vecdot(np.square(lengths), shares) - norm)
    distance = norm - n_varying**2 / sizes
    amount = np.clip(error / np.maximum(distance, 1e-300), 0, 1)
    return amount, (n_varying / sizes)[:, :, None] * scales


def _directly(factor: Array, diagonal: Array, means: Array) -> Array:
    covariance = factor.mT @ factor
    np.einsum("bii->bi", covariance)[:] += diagonal
    return np.asarray(np.linalg.solve(covariance, means.mT)).mT


def _by_woodbury(factor: Array, diagonal: Array, means: Array) -> Array:
    """By Woodbury's identity, which inverts samples by samples. It rescales `factor` in place."""
    scale = 1 / np.sqrt(diagonal[:, None])
    factor *= scale
    means, gram = means * scale, factor @ factor.mT
    np.einsum("bii->bi", gram)[:] += 1
    return np.asarray(means - np.linalg.solve(gram, factor @ means.mT).mT @ factor) * scale
