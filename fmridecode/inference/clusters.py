"""Clusters of adjacent places, their mass, and their threshold-free enhancement.

`adjacency` is a symmetric sparse matrix, so the places may be voxels, vertices or time points.
A batch of maps is taken as one graph with no edge between them, which spares a loop over maps.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from fmridecode.records import Array

# TFCE's exponents are those of Smith and Nichols (2009). The step is in units of t or z.
TFCE_EXTENT, TFCE_HEIGHT, TFCE_STEP = 0.5, 2.0, 0.1


def connected(values: Array, chosen: Array, adjacency: Any) -> list[Array]:
    """Connected components of the chosen places, highest first; and so are the places in each."""
    from scipy.sparse.csgraph import connected_components

    above = np.flatnonzero(chosen)[np.argsort(-values[chosen])]
    labels = connected_components(adjacency[above][:, above], directed=False)[1]
    return [above[labels == label] for label in dict.fromkeys(labels)]


def edges_of(adjacency: Any) -> Array:
    """(2, edges): each pair of adjacent places once."""
    first, second = adjacency.nonzero()
    return np.array([first[first < second], second[first < second]])


def chain(groups: Array, positions: Array) -> Any:
    """The adjacency of places that follow each other within their group, as time points do."""
    from scipy import sparse

    order = np.lexsort((positions, groups))
    is_linked = groups[order[1:]] == groups[order[:-1]]
    ends = order[:-1][is_linked], order[1:][is_linked]
    forward = sparse.csr_array((np.ones(len(ends[0]), bool), ends), shape=(len(order),) * 2)
    return forward + forward.T


def cluster_masses(maps: Array, edges: Array, threshold: float) -> Array:
    """For (maps, places): the sum of the values in each place's cluster, or 0 outside clusters."""
    above = np.flatnonzero(is_above := maps > threshold)
    numbers = np.zeros(maps.size, np.int32)
    numbers[above] = np.arange(len(above))
    labels = _components(len(above), numbers[_edges_among(is_above, edges)])[1]
    masses = np.zeros(maps.size)
    masses[above] = np.bincount(labels, maps.ravel()[above])[labels]
    return masses.reshape(maps.shape)


def enhanced(maps: Array, edges: Array) -> Array:
    """Threshold-free cluster enhancement (TFCE; Smith and Nichols, 2009) of (maps, places).

    A place gets the sum of extent^E height^H step, over the heights that it reaches. As the height
    falls, clusters only grow and merge. So each step joins the clusters of the step before by its
    new edges, where labelling the whole image again would take many times as long.
    """
    levels = (np.maximum(maps, 0) / TFCE_STEP).astype(np.int16)
    above, flat = np.flatnonzero(levels), levels.ravel()
    # Places and edges are sorted by the step at which they appear.
    above = above[np.argsort(-flat[above], kind="stable")]
    numbers = np.zeros(maps.size, np.int32)
    numbers[above] = np.arange(len(above))
    ends = _edges_among(levels > 0, edges)
    edge_depths = -np.minimum(*flat[ends])
    order = np.argsort(edge_depths, kind="stable")
    ends = numbers[ends.take(order, axis=1)]
    steps = np.flatnonzero(np.bincount(flat[above]))[::-1]
    n_places = np.searchsorted(-flat[above], -steps, "right")
    n_edges = np.searchsorted(edge_depths[order], -steps, "right")
    # A height at which no place appears has the clusters of the next one up.
    totals = np.cumsum((TFCE_STEP * np.arange(flat.max() + 1)) ** TFCE_HEIGHT * TFCE_STEP)
    weights = totals[steps] - totals[np.append(steps[1:], 0)[: len(steps)]]
    sums, labels, n_clusters, joined = np.zeros(len(above)), np.empty(0, np.int32), 0, 0
    for count, stop, weight in zip(n_places, n_edges, weights, strict=True):
        n_new = count - len(labels)
        labels = np.append(labels, np.arange(n_clusters, n_clusters + n_new, dtype=np.int32))
        n_clusters, merged = _components(n_clusters + n_new, labels[ends[:, joined:stop]])
        labels, joined = merged[labels], stop
        sums[:count] += (weight * np.bincount(labels) ** TFCE_EXTENT)[labels]
    scores = np.zeros(maps.size)
    scores[above] = sums
    return scores.reshape(maps.shape)


def _edges_among(is_chosen: Array, edges: Array) -> Array:
    """The edges between chosen places of (maps, places), as positions in the flattened maps."""
    which, edge = np.nonzero(is_chosen.take(edges[0], axis=1) & is_chosen.take(edges[1], axis=1))
    return edges.take(edge, axis=1) + which * is_chosen.shape[1]


def _components(count: int, edges: Array) -> tuple[int, Array]:
    from scipy import sparse
    from scipy.sparse.csgraph import connected_components

    graph = sparse.coo_array((np.ones(edges.shape[1]), tuple(edges)), shape=(count, count))
    return connected_components(graph, directed=False)
