"""Clusters of adjacent places, their mass, and their threshold-free enhancement.

`adjacency` is a symmetric CSR matrix, so the places may be voxels, vertices or time points.
A batch of maps is taken as one graph with no edge between them, which spares a loop over maps.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from fmridecode.records import Array
from fmridecode.spaces.geometry import linked

# TFCE's exponents are those of Smith and Nichols (2009). The step is in units of t or z.
TFCE_EXTENT, TFCE_HEIGHT, TFCE_STEP = 0.5, 2.0, 0.1


def connected(values: Array, chosen: Array, adjacency: Any) -> list[Array]:
    """Connected components of the chosen places, highest first; and so are the places in each."""
    from scipy.sparse.csgraph import connected_components

    above = np.flatnonzero(chosen)[np.argsort(-values[chosen])]
    labels = connected_components(adjacency[above][:, above], directed=False)[1]
    return [above[labels == label] for label in dict.fromkeys(labels)]


def chain(groups: Array, positions: Array) -> Any:
    """The adjacency of places that follow each other within their group, as time points do."""
    order = np.lexsort((positions, groups))
    is_linked = groups[order[1:]] == groups[order[:-1]]
    return linked(order[:-1][is_linked], order[1:][is_linked], len(order))


def cluster_masses(maps: Array, adjacency: Any, threshold: float) -> Array:
    """For (maps, places): the sum of the values in each place's cluster, or 0 outside clusters."""
    above = np.flatnonzero(maps > threshold)
    labels = _components(*_earlier_neighbours(above, maps.size, adjacency))[1]
    masses = np.zeros(maps.size)
    masses[above] = np.bincount(labels, maps.ravel()[above])[labels]
    return masses.reshape(maps.shape)


def enhanced(maps: Array, adjacency: Any) -> Array:
    """Threshold-free cluster enhancement (TFCE; Smith and Nichols, 2009) of (maps, places).

    A place gets the sum of extent^E height^H step, over the heights that it reaches. As the height
    falls, clusters only grow and merge. So each step joins its new places to the clusters of the
    step before, where labelling the whole image again would take many times as long.
    """
    levels = (np.maximum(maps, 0) / TFCE_STEP).astype(np.int16).ravel()
    above = np.flatnonzero(levels)
    above = above[np.argsort(-levels[above], kind="stable")]  # in the order in which they appear
    neighbours, ends = _earlier_neighbours(above, maps.size, adjacency)
    steps = np.flatnonzero(np.bincount(levels[above]))[::-1]
    counts = np.searchsorted(-levels[above], -steps, "right")
    # A height at which no place appears has the clusters of the next one up.
    totals = np.cumsum((TFCE_STEP * np.arange(levels.max() + 1)) ** TFCE_HEIGHT * TFCE_STEP)
    weights = -np.diff(totals[steps], append=0)
    sums, labels, n_clusters = np.zeros(len(above)), np.empty(0, np.int32), 0
    for count, weight in zip(counts, weights, strict=True):
        # This step's graph has a node for each cluster so far, and then one for each new place.
        own = ends[len(labels) : count + 1]
        labels = np.append(labels, n_clusters + np.arange(len(own) - 1, dtype=np.int32))
        joined, own = labels.take(neighbours[own[0] : own[-1]]), own - own[0]
        n_clusters, merged = _components(joined, np.pad(own, (n_clusters, 0)))
        labels = merged.take(labels)
        sums[:count] += (weight * np.bincount(labels) ** TFCE_EXTENT).take(labels)
    scores = np.zeros(maps.size)
    scores[above] = sums
    return scores.reshape(maps.shape)


def _earlier_neighbours(chosen: Array, size: int, adjacency: Any) -> tuple[Array, Array]:
    """The graph of some positions in the flattened maps, by their ranks in `chosen`.

    Each edge is listed once, at its later end. The two arrays are CSR's indices and row ends.
    """
    ranks = np.full(size, len(chosen), np.int32)
    ranks[chosen] = np.arange(len(chosen))
    places = chosen % adjacency.shape[0]
    rows = adjacency[places]
    degrees = np.diff(rows.indptr)
    neighbours = ranks.take(rows.indices + np.repeat(chosen - places, degrees))
    is_earlier = neighbours < np.repeat(np.arange(len(chosen), dtype=np.int32), degrees)
    kept = np.concatenate([[0], np.cumsum(is_earlier, dtype=np.int32)], dtype=np.int32)
    return np.compress(is_earlier, neighbours), kept.take(rows.indptr)


def _components(neighbours: Array, ends: Array) -> tuple[int, Array]:
    from scipy import sparse
    from scipy.sparse.csgraph import connected_components

    shape = (len(ends) - 1,) * 2
    graph = sparse.csr_array((np.ones(len(neighbours)), neighbours, ends), shape=shape)
    return connected_components(graph, directed=False)
