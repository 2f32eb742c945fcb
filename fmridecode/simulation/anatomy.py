"""A simulated head: its tissue on a grid, and where each condition responds."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
from nibabel.affines import apply_affine

from fmridecode.records import Array, Grid
from fmridecode.simulation.design import REGIONS
from fmridecode.spaces.geometry import at_resolution, canonical, voxels_of

HCP_GRID = Grid.of((91, 109, 91), [[-2, 0, 0, 90], [0, 2, 0, -126], [0, 0, 2, -72], [0, 0, 0, 1]])

# Scanner units.
_BRIGHTNESS = 1000.0
AIR = 20.0
_REGION_SIGMA_MM = 7.0
_MOST_SUBSAMPLES = 6


@dataclass(frozen=True)
class Head:
    """Flat volumes with x fastest, and the place of each voxel in millimetres."""

    grid: Grid
    places: Array
    brain: Array
    mean: Array
    # The change of each voxel per millimetre of translation and per radian of rotation.
    motion_maps: Array


@cache
def _template() -> tuple[Array, Grid]:
    from nilearn.datasets import load_mni152_template

    image = load_mni152_template()
    data = np.asarray(image.dataobj, np.float32)[::2, ::2, ::2]
    # T2*-weighted images have little contrast inside the brain.
    data = (data > 0.2 * data.max()) * (1.15 - 0.25 * data / data.max())
    return data, Grid.of(data.shape, image.affine @ np.diag([2, 2, 2, 1]))


def _resampled(cube: Array, source: Grid, target: Grid) -> Array:
    """Partial volumes: each voxel's mean of linear interpolations. Both grids are upright."""
    to_source = np.linalg.inv(source.affine) @ target.affine
    for axis, (known, size) in enumerate(zip(source.shape, target.shape, strict=True)):
        step, start = to_source[axis, [axis, 3]]
        count = min(math.ceil(abs(step) - 0.01), _MOST_SUBSAMPLES)
        places = start + step * (np.arange(size * count) - (count - 1) / 2) / count
        weights = np.maximum(1 - abs(places.clip(0, known - 1)[:, None] - np.arange(known)), 0)
        weights[(places < -0.5) | (places >= known - 0.5)] = 0
        weights = weights.reshape(size, count, known).sum(axis=1)
        weights /= np.maximum(weights.sum(axis=1, keepdims=True), 1)
        cube = np.tensordot(cube, weights, (0, 1))  # the first axis comes back as the last
    return cube.astype(np.float32)


@cache
def anatomy(resolution_mm: float, orientation: str) -> Head:
    grid = at_resolution(HCP_GRID, resolution_mm)
    grid = canonical(grid) if orientation == "ras" else grid
    points = voxels_of(np.ones(grid.shape, dtype=bool))
    tissue = _resampled(*_template(), grid).ravel(order="F")
    mean = AIR + _BRIGHTNESS * tissue
    places = apply_affine(grid.affine, points).astype(np.float32)
    slopes = np.gradient(mean.reshape(grid.shape, order="F"), *np.diag(grid.affine)[:3])
    gradient = np.column_stack([slope.ravel(order="F") for slope in slopes])
    motion_maps = -np.hstack([gradient, np.cross(places, gradient)]).T.astype(np.float32)
    return Head(grid, places, tissue > 0.4, mean, motion_maps)


def blobs_at(places: Array, centres: Array, voxel_mm: float) -> Array:
    """Gaussians of height 1, which widen on a coarse grid as partial volumes would make them."""
    variance = _REGION_SIGMA_MM**2 + voxel_mm**2 / 6
    return np.max([np.exp(-((places - at) ** 2).sum(axis=1) / (2 * variance)) for at in centres], 0)


def response_map(head: Head, condition: str, shift_mm: Array | float = 0.0) -> Array:
    values, voxel_mm = np.zeros(len(head.brain), np.float32), float(head.grid.voxel_mm[0])
    centres = np.array(REGIONS[condition]) + shift_mm
    values[head.brain] = blobs_at(head.places[head.brain], centres, voxel_mm)
    return values
