"""p values for many places at once, corrected for their number; and clusters of places."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fmridecode.records import Array
from fmridecode.spaces.base import Space

ALPHA = 0.05
# Statistics that differ by less are a tie.
ROUNDING = 1e-6


@dataclass(frozen=True)
class CorrectedTest:
    """`p` and `p_fwe` of each place, and each permutation's maximum with the true labels' first."""

    p: Array
    p_fwe: Array
    maxima: Array


def maximum_statistic(null: Iterable[Iterable[Array]]) -> CorrectedTest:
    """Family-wise error correction by the maximum statistic (Nichols and Holmes, 2002).

    The null streams: for each block of places, batches of shape (places, permutations). The first
    column of a block's first batch is of the true labels.
    """
    thresholds, counts, maxima = [], [], np.array(-np.inf)
    for block in null:
        highest: list[Array] = []
        for batch in block:
            if not highest:
                thresholds.append(batch[:, 0] - ROUNDING)
                counts.append(np.zeros(len(batch), int))
            counts[-1] += (batch >= thresholds[-1][:, None]).sum(axis=1)
            highest.append(batch.max(axis=0))
        maxima = np.maximum(maxima, np.concatenate(highest))
    n_beyond = len(maxima) - np.searchsorted(np.sort(maxima), np.concatenate(thresholds))
    return CorrectedTest(np.concatenate(counts) / len(maxima), n_beyond / len(maxima), maxima)


def connected(values: Array, chosen: Array, adjacency: Any) -> list[Array]:
    """Connected components of the chosen places, highest first; and so are the places in each."""
    from scipy.sparse.csgraph import connected_components

    above = np.flatnonzero(chosen)[np.argsort(-values[chosen])]
    labels = connected_components(adjacency[above][:, above], directed=False)[1]
    return [above[labels == label] for label in dict.fromkeys(labels)]


def adjacency_of(space: Space) -> Any:
    """Features are adjacent within one and a half times their usual spacing."""
    return space.neighbours(1.5 * (space.spacing_mm or 0))
