"""Whether a voxel is the same place in two runs of a subject."""

from __future__ import annotations

import itertools

import numpy as np
from nibabel.affines import apply_affine

from fmridecode.records import Grid, MapRun

# Runs whose heads lay further apart than this share of a voxel do not have the same voxels.
_SAME_PLACE = 0.5


def why_apart(first: MapRun, second: MapRun) -> str | None:
    grid, other = first.series.axis, second.series.axis
    if not (isinstance(grid, Grid) and isinstance(other, Grid)):
        return None
    if grid.shape != other.shape or not np.allclose(grid.affine, other.affine, atol=1e-2):
        return "each has its own grid"
    if not (first.frame and second.frame):
        return None
    ours, theirs = (np.reshape(run.frame or (), (4, 4)) for run in (first, second))
    # FLIRT's coordinates are millimetres from a corner. These points span the middle of the grid.
    points = np.array(list(itertools.product((0.25, 0.75), repeat=3))) * grid.shape * grid.voxel_mm
    apart_mm = np.linalg.norm(
        apply_affine(np.linalg.inv(ours) @ theirs, points) - points, axis=1
    ).max()
    if apart_mm > _SAME_PLACE * grid.voxel_mm.min():
        return f"by their registrations, the head lay {apart_mm:.1f} mm apart"
    return None
