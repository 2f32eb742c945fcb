"""Labels that resemble their neighbours in time, as in a block design or a rating that drifts.

Noise is slow too, so shuffling such labels singly would give too narrow a null.
"""

from __future__ import annotations

import numpy as np
import pandas as pd

from fmridecode.records import Array

# The z of the lag-one autocorrelation, which about one randomised design in 40 exceeds.
_LEAST_Z = 2.0
# A stretch spans this many autocorrelation times, and then holds nine tenths of the variance.
_TIMES_PER_STRETCH = 5


def blocks(labels: Array, sequences: Array, is_continuous: bool, are_few: bool) -> Array | None:
    """Number the blocks of labels, which are in order of time within each sequence.

    `None` if they are in a random order. A block is a streak of one class; or an equal part of
    it, if all streaks are made of such parts and those are in a random order. A continuous label
    has only such parts.

    Runs `are_few`, too few for a test to show that they are in one streak for each class.
    """
    starts = _starts(labels) | _starts(sequences)
    streaks = np.cumsum(starts) - 1
    sizes = np.bincount(streaks)
    size = np.gcd.reduce(sizes)
    parts, of_parts = np.arange(len(labels)) // size, (labels[::size], sequences[::size])
    if is_continuous:
        return parts if size > 1 and stretches(*of_parts) is None else None
    n_classes = len(set(zip(sequences[starts].tolist(), labels[starts].tolist(), strict=True)))
    if are_few and sizes.min() > 1 and n_classes == len(sizes):
        return streaks
    if not _classes_cluster(labels, sequences):
        return None
    return streaks if _classes_cluster(*of_parts) else parts


def stretches(values: Array, sequences: Array) -> Array | None:
    """Number stretches of continuous labels that are nearly independent, as in a block bootstrap.

    `None` if the values are in a random order.
    """
    sizes = np.bincount(sequences)
    centred = values - (np.bincount(sequences, values) / sizes)[sequences]
    squares = np.bincount(sequences, centred**2)
    products = (centred[1:] * centred[:-1])[~_starts(sequences)[1:]].sum()
    excess = products + (squares / sizes).sum()
    if not _is_significant(excess, squares**2, sizes):
        return None
    rho = min(excess / squares.sum(), 0.99)
    counts = np.maximum(sizes // (_TIMES_PER_STRETCH * (1 + rho) / (1 - rho)), 1).astype(int)
    places = np.arange(len(values)) - (np.cumsum(sizes) - sizes)[sequences]
    own = places * counts[sequences] // sizes[sequences]
    return np.asarray((np.cumsum(counts) - counts)[sequences] + own)


def trends(values: Array, sequences: Array) -> Array:
    """Each sequence's cubic trend, or a lower one where it is short.

    A drift that carries on from one run into the next is nearly all in these, and what they leave
    is independent between runs.
    """
    fitted = []
    for own in np.split(values, np.flatnonzero(_starts(sequences))[1:]):
        powers = np.vander(np.linspace(-1, 1, len(own)), 1 + min(3, (len(own) - 1) // 2))
        fitted.append(own[0] + powers @ np.linalg.lstsq(powers, own - own[0], rcond=None)[0])
    return np.concatenate(fitted)


def is_sorted(labels: Array, sequences: Array) -> bool:
    """Whether every sequence lists its classes one after another, and all in the same order.

    So does one of values that only rise, or only fall.
    """
    steps = np.diff(labels)[~_starts(sequences)[1:]]
    if labels.dtype.kind == "f" or not len(steps):
        return bool((steps >= 0).all() or (steps <= 0).all())
    starts = _starts(labels) | _starts(sequences)
    orders = set(pd.Series(labels[starts]).groupby(sequences[starts]).agg(tuple))
    longest = max(orders, key=len)
    return len(set(longest)) == len(longest) and all(
        order == tuple(label for label in longest if label in order) for order in orders
    )


def _classes_cluster(labels: Array, sequences: Array) -> bool:
    """The runs test of Wald and Wolfowitz, pooled over the sequences."""
    sizes = np.bincount(sequences)
    cells = pd.Series(labels).groupby([sequences, labels]).size()
    of_cell, counts = cells.index.get_level_values(0).to_numpy(), cells.to_numpy()
    squares, cubes = (np.bincount(of_cell, (counts / sizes[of_cell]) ** k) for k in (2, 3))
    repeats = np.count_nonzero(~(_starts(labels) | _starts(sequences)))
    expected = (sizes * squares - 1).sum()
    return _is_significant(repeats - expected, sizes**2 * (squares - 2 * cubes + squares**2), sizes)


def _is_significant(excess: float, scatters: Array, sizes: Array) -> bool:
    """One-sided z-test of the lag-one autocorrelation, whose `excess` is over a random order's.

    `scatters` has the sum of squares of each sequence's scatter matrix of labels.
    """
    variance = (scatters * (sizes - 1) / sizes**2)[sizes > 2].sum()
    return bool(variance > 0 and excess > _LEAST_Z * np.sqrt(variance))


def _starts(values: Array) -> Array:
    return np.r_[True, values[1:] != values[:-1]]
