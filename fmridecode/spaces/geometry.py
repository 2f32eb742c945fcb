"""Grids: orientation, resolution, cropping and overlap."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from nibabel import orientations
from nibabel.affines import apply_affine

from fmridecode.records import Array, Grid, Run
from fmridecode.sources.listing import Findings

LEAST_OVERLAP = 0.3
LITTLE_OVERLAP = (
    "barely overlaps the study's grid: it covers {:.0%} of it. "
    "Register all runs to one space first, or leave this one out."
)


def canonical(grid: Grid) -> Grid:
    """The same voxels, with the axes running to the right, the front and the top (RAS)."""
    turn = orientations.io_orientation(grid.affine)
    shape = np.array(grid.shape)[np.argsort(turn[:, 0])]
    return Grid.of(shape, grid.affine @ orientations.inv_ornt_aff(turn, grid.shape))


def same_grid(a: Grid, b: Grid) -> bool:
    return a.shape == b.shape and np.allclose(a.affine, b.affine, atol=1e-3)


@lru_cache(maxsize=16)
def share_voxels(a: Grid, b: Grid) -> bool:
    """Whether the grids differ only in their extent, and in the order and direction of axes."""
    matrix = (np.linalg.inv(a.affine) @ b.affine)[:3]
    is_whole = np.allclose(matrix, np.rint(matrix), atol=2e-3)
    return bool(is_whole and np.abs(np.rint(matrix[:, :3])).sum() == 3)


def at_resolution(grid: Grid, resolution_mm: float) -> Grid:
    """A grid of cubic voxels about the same centre."""
    old_shape, step = np.array(grid.shape), resolution_mm / grid.voxel_mm
    if np.allclose(step, 1, atol=1e-3):
        return grid
    shape = np.where(old_shape == 1, 1, np.ceil(old_shape / step - 1e-3))
    to_old = np.diag([*step, 1.0])
    to_old[:3, 3] = (old_shape - 1) / 2 - step * (shape - 1) / 2
    return Grid.of(shape, grid.affine @ to_old, grid.oriented)


def voxels_of(mask: Array) -> Array:
    """The indices of a mask's voxels, slice after slice, with x fastest."""
    return np.argwhere(mask.T)[:, ::-1]


def carried(points: Array, source: Grid, target: Grid) -> Array:
    """Voxel coordinates on one grid, as coordinates on another."""
    return apply_affine(np.linalg.inv(target.affine) @ source.affine, points)


def inside(points: Array, grid: Grid) -> Array:
    return ((points >= -0.5) & (points < np.array(grid.shape) - 0.5)).all(axis=1)


def overlap(reference: Grid, other: Grid) -> float:
    """The share of the reference's field of view that the other grid covers."""
    axes = [(np.arange(12) + 0.5) * size / 12 - 0.5 for size in reference.shape]
    points = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 3)
    return float(inside(carried(points, reference, other), other).mean())


def reference_grid(runs: Sequence[Run]) -> Grid:
    """The grid that most runs are on, in RAS orientation. One that has none stays as stored."""
    counts: Counter[Grid] = Counter()
    for grid, count in Counter(run.series.grid for run in runs).items():
        counts[_turned(grid)] += count
    return counts.most_common(1)[0][0]


def check_grids(runs: Sequence[Run], findings: Findings) -> None:
    reference = reference_grid(runs)
    for run in runs:
        if run.series.grid.oriented != reference.oriented:
            findings.problems.add(f"{run.bold} {other_orientation(run.series.grid)}")
        grid = _turned(run.series.grid)
        if same_grid(grid, reference):
            continue
        if (share := overlap(reference, grid)) < LEAST_OVERLAP:
            findings.problems.add(f"{run.bold} {LITTLE_OVERLAP.format(share)}")
        findings.warn(f"On another grid, so resampled to the study's {reference}.", run.name)


def other_orientation(grid: Grid) -> str:
    """Of an image that says where left is while the study's do not, or the other way round."""
    ours, theirs = ("gives", "do not") if grid.oriented else ("does not give", "do")
    return (
        f"{ours} left and right in its header, and the study's other images {theirs}, so it may be "
        "their mirror image. Give them all one qform or sform, as with `fslorient`."
    )


def _turned(grid: Grid) -> Grid:
    return canonical(grid) if grid.oriented else grid


def sharing_faces(voxels: Array) -> Any:
    """A sparse boolean matrix of the pairs among (voxels, 3) that are one step apart."""
    numbers = np.full(voxels.max(axis=0) + 2, -1)
    numbers[tuple(voxels.T)] = np.arange(len(voxels))
    following = np.array([numbers[tuple((voxels + step).T)] for step in np.eye(3, dtype=int)])
    return linked(np.nonzero(following >= 0)[1], following[following >= 0], len(voxels))


def linked(first: Array, second: Array, size: int) -> Any:
    """The symmetric, sparse boolean matrix of `size` places in which these pairs are adjacent."""
    from scipy import sparse

    forward = sparse.csr_array((np.ones(len(first), bool), (first, second)), shape=(size, size))
    return forward + forward.T
