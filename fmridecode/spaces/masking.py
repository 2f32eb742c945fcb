"""Finding the brain mask of a study, and the voxels outside it."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
from nibabel.orientations import aff2axcodes

from fmridecode._runtime.progress import log
from fmridecode.config.settings import CleaningSettings
from fmridecode.errors import InputError
from fmridecode.records import Array, Grid, Run
from fmridecode.sources.images.masks import Mask, read_mask
from fmridecode.sources.images.series import first_rows
from fmridecode.sources.listing import Findings
from fmridecode.spaces import geometry
from fmridecode.spaces.resampling import nearest_values
from fmridecode.spaces.volume import VolumeSpace

MOST_VOTING_RUNS = 16
_BRAIN_SHARE_OF_BRIGHT = 0.1
_MOST_OUTSIDE_VOXELS = 1000
_OUTSIDE_MARGIN_MM = 8.0


def build_space(runs: Sequence[Run], settings: CleaningSettings, findings: Findings) -> VolumeSpace:
    """Use the given mask, or else a majority vote of some runs' masks. No label is used."""
    grid = geometry.reference_grid(runs)
    if settings.resolution is not None:
        grid = geometry.at_resolution(grid, settings.resolution)
    voters = [
        runs[i] for i in np.unique(np.linspace(0, len(runs) - 1, MOST_VOTING_RUNS).astype(int))
    ]
    axes = "RAS"
    if settings.mask is not None:
        given = read_mask(settings.mask)
        mask, origin = _on_grid(given, settings.mask, grid, findings), "given"
        _check_coverage(given, settings.mask, grid)
        if grid.oriented:
            axes = "".join(aff2axcodes(given.image.grid.affine))
    else:
        supplied = lru_cache(1)(lambda path: _on_grid(read_mask(path), path, grid, findings))
        votes = sum(
            (supplied(run.mask) if run.mask else _computed(run, grid)).astype(np.uint8)
            for run in voters
        )
        mask = np.asarray(2 * votes >= len(voters))
        origin = "supplied" if all(run.mask for run in voters) else "computed"
    if not mask.any():
        raise InputError(
            f"No brain voxels were found in {runs[0].bold} and the other runs. "
            "Check the images, or give a --mask."
        )
    # A mask from the user may be a region, and the rest of the brain is not outside the brain.
    brain = mask if origin == "computed" else mask | _computed(runs[0], grid)
    outside = _far_from(brain, grid, _OUTSIDE_MARGIN_MM + 2 * settings.smooth)
    return VolumeSpace(grid, mask, outside, origin, axes).cropped()


def check_mask(path: Path, findings: Findings) -> None:
    """Say what is doubtful about a given mask, before any run is cleaned."""
    mask = read_mask(path)
    for doubt in (*mask.image.doubts, *mask.notes):
        findings.warn(doubt, path.name)


def _on_grid(given: Mask, path: Path, grid: Grid, findings: Findings) -> Array:
    source = given.image.grid
    for note in given.notes:
        findings.warn(note, path.name)
    if source.oriented != grid.oriented:
        raise InputError(f"The mask {path} {geometry.other_orientation(source)}")
    mask = nearest_values(given.inside, source, grid) != 0
    if not mask.any():
        raise InputError(
            f"The mask {path} is empty, or lies outside the images. Give one in their space."
        )
    return mask


def _check_coverage(given: Mask, path: Path, grid: Grid) -> None:
    source = given.image.grid
    voxels = geometry.voxels_of(given.inside.reshape(source.shape, order="F"))
    if (share := geometry.inside(geometry.carried(voxels, source, grid), grid).mean()) < 0.5:
        log.warning(
            "Only %.0f%% of the mask %s lies in the images. Check its space.", 100 * share, path
        )


def _computed(run: Run, grid: Grid) -> Array:
    """Voxels that are bright in the first volumes; in maps and demeaned data, those not zero."""
    first = first_rows(run.series, 3)
    first[~np.isfinite(first)] = 0
    mean, brain = first.mean(axis=0), np.asarray(first.any(axis=0))
    if brain.any() and run.tr is not None:
        low, bright = np.percentile(mean[brain], [5, 98])
        if low > -_BRAIN_SHARE_OF_BRIGHT * bright:
            brain = mean > _BRAIN_SHARE_OF_BRIGHT * bright
    return nearest_values(brain, run.series.grid, grid) != 0


def _far_from(brain: Array, grid: Grid, margin_mm: float) -> Array:
    near = brain.copy()
    for axis, size_mm in enumerate(grid.voxel_mm):
        rows = np.moveaxis(near, axis, 0)
        for _ in range(int(np.ceil(margin_mm / size_mm))):
            rows[1:] |= rows[:-1].copy()
            rows[:-1] |= rows[1:].copy()
    far = geometry.voxels_of(~near)
    return far[:: max(1, -(-len(far) // _MOST_OUTSIDE_VOXELS))]
