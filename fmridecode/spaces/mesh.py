"""`Mesh`: a hemisphere's surface, and geodesic distances along it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from fmridecode.errors import InputError, listed
from fmridecode.records import Array, Grayordinates
from fmridecode.sources.images.gifti import UNSTATED, read_mesh
from fmridecode.spaces.geometry import linked

# Distances are found for one cube of vertices at a time, about this many edges wide.
_CUBE_EDGES = 10
_INFLATION_MM = 9.0


@dataclass(frozen=True, eq=False)
class Mesh:
    vertices: Array = field(repr=False)
    triangles: Array = field(repr=False)

    @cached_property
    def spacing_mm(self) -> float:
        return float(np.median(self._length(*self._sides[:2])))

    @cached_property
    def inflated(self) -> Array:
        """The vertices after Laplacian smoothing, which opens the sulci for pictures."""
        edges, vertices = self._graph.astype(bool).astype(float), self.vertices
        counts = np.maximum(edges.sum(axis=1), 1)[:, None]
        for _ in range(min(int((_INFLATION_MM / self.spacing_mm) ** 2), 400)):
            vertices = edges @ vertices / counts
        return vertices

    @property
    def adjacency(self) -> Any:
        """A sparse boolean matrix of the vertices that an edge joins."""
        return linked(*self._sides[:2], len(self.vertices))

    def pairs(self, radius_mm: float) -> tuple[Array, Array, Array]:
        """The pairs of vertices within the radius, self-pairs too, and their Dijkstra distances."""
        from scipy.sparse.csgraph import dijkstra

        cubes = np.floor(self.vertices / (_CUBE_EDGES * self.spacing_mm))
        cube = np.unique(cubes, axis=0, return_inverse=True)[1].ravel()
        pairs = []
        for sources in np.split(np.argsort(cube), np.cumsum(np.bincount(cube))[:-1]):
            # No path of that length can leave this box.
            low, high = self.vertices[sources].min(axis=0), self.vertices[sources].max(axis=0)
            within = (self.vertices >= low - radius_mm) & (self.vertices <= high + radius_mm)
            near = np.flatnonzero(within[:, 0] & within[:, 1] & within[:, 2])
            graph, starts = self._graph[near][:, near], np.searchsorted(near, sources)
            distances = dijkstra(graph, indices=starts, limit=radius_mm)
            i, j = np.nonzero(np.isfinite(distances))
            pairs.append((sources[i].astype("i4"), near[j].astype("i4"), distances[i, j]))
        first, second, distance = map(np.concatenate, zip(*pairs, strict=True))
        return first, second, distance

    @property
    def _sides(self) -> tuple[Array, Array, Array]:
        """The ends of each triangle's three sides, and the corner that faces each."""
        a, b, facing = (np.roll(self.triangles, shift, axis=1).ravel() for shift in range(3))
        return np.minimum(a, b), np.maximum(a, b), facing

    @cached_property
    def _graph(self) -> Any:
        """The edges, and the diagonal across each two adjacent triangles, unfolded into a plane.

        Along edges alone, distances would be up to 15% too long.
        """
        from scipy import sparse

        a, b, facing = self._sides
        side = np.maximum(self._length(a, b), 1e-6)
        along = (self._length(a, facing) ** 2 - self._length(b, facing) ** 2 + side**2) / (2 * side)
        height = np.sqrt(np.maximum(self._length(a, facing) ** 2 - along**2, 1e-12))
        order = np.lexsort((b, a))
        shared = (np.diff(a[order]) == 0) & (np.diff(b[order]) == 0)
        p, q = order[:-1][shared], order[1:][shared]
        crossing = (along[p] * height[q] + along[q] * height[p]) / (height[p] + height[q])
        through = (crossing > 0) & (crossing < side[p])
        p, q = p[through], q[through]
        ends = np.sort([np.r_[a, facing[p]], np.r_[b, facing[q]]], axis=0).astype(np.int64)
        lengths = np.r_[side, np.hypot(along[p] - along[q], height[p] + height[q])]
        size = len(self.vertices)
        once = np.unique(ends[0] * size + ends[1], return_index=True)[1]
        graph = sparse.csr_array((lengths[once], tuple(ends[:, once])), shape=(size, size))
        return graph + graph.T

    def _length(self, a: Array, b: Array) -> Array:
        return np.linalg.norm(self.vertices[a].astype(float) - self.vertices[b], axis=1)


def read_meshes(paths: Sequence[Path], axis: Grayordinates) -> dict[str, Mesh]:
    """A mesh for each hemisphere of the data, whatever the order of the files."""
    sizes = {s.name: s.n_vertices for s in axis.structures if s.n_vertices}
    meshes: dict[str, Mesh] = {}
    for path in paths:
        name, vertices, triangles = read_mesh(path)
        if len(sizes) == 1 and UNSTATED in (name, *sizes):
            (name,) = sizes
        if name in meshes or (name == UNSTATED and name not in sizes):
            cause = f"is a second mesh of {name}" if name in meshes else "names no hemisphere"
            raise InputError(f"{path} {cause}. Give one mesh named hemi-L and one named hemi-R.")
        if sizes.get(name, len(vertices)) != len(vertices):
            raise InputError(
                f"The mesh {path} has {len(vertices):,} vertices, but the data's {name} has "
                f"{sizes[name]:,}. Give the mesh that the data were sampled to."
            )
        meshes[name] = Mesh(vertices, triangles)
    if paths and (absent := sizes.keys() - meshes.keys()):
        raise InputError(f"{listed(sorted(absent))} has no mesh. Give --mesh for each hemisphere.")
    return {name: meshes[name] for name in sizes if paths}
