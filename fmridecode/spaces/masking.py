"""Finding the brain mask of a study, and the voxels outside it."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from nibabel.affines import apply_affine
from nibabel.orientations import aff2axcodes

from fmridecode._runtime.progress import log
from fmridecode.config.settings import CleaningSettings
from fmridecode.errors import InputError
from fmridecode.records import Array, Grid, Run
from fmridecode.sources.images.atlases import single_map
from fmridecode.sources.images.volumes import read_header, read_volume, volumes
from fmridecode.sources.listing import Findings
from fmridecode.spaces import geometry
from fmridecode.spaces.resampling import nearest_values
from fmridecode.spaces.volume import VolumeSpace

MOST_VOTING_RUNS = 16
_BRAIN_SHARE_OF_BRIGHT = 0.1
_MOST_OUTSIDE_VOXELS = 1000
_OUTSIDE_MARGIN_MM = 8.0


def build_space(runs: Sequence[Run], settings: CleaningSettings) -> VolumeSpace:
    """Use the given mask, or else a majority vote of some runs' masks. No label is used."""
    grid = geometry.reference_grid(runs)
    if settings.resolution is not None:
        grid = geometry.at_resolution(grid, settings.resolution)
    voters = [
        runs[i] for i in np.unique(np.linspace(0, len(runs) - 1, MOST_VOTING_RUNS).astype(int))
    ]
    if settings.mask is not None:
        mask, origin = _from_file(settings.mask, grid), "given"
        _check_coverage(settings.mask, grid)
    else:
        votes = sum(
            (_from_file(run.mask, grid) if run.mask else _computed(run, grid)).astype(np.uint8)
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
    voxels = geometry.voxels_of(mask)
    corner, stop = voxels.min(axis=0), voxels.max(axis=0) + 1
    outside = _far_from(brain, grid, _OUTSIDE_MARGIN_MM + 2 * settings.smooth)
    if not grid.oriented:  # a map without an affine overlays the images only on their whole grid
        return VolumeSpace(grid, mask, outside, origin)
    affine = grid.affine
    affine[:3, 3] = apply_affine(affine, corner)
    return VolumeSpace(
        Grid.of(stop - corner, affine),
        np.ascontiguousarray(mask[tuple(map(slice, corner, stop))]),
        outside - corner,
        origin,
        "".join(aff2axcodes(read_header(settings.mask).grid.affine)) if settings.mask else "RAS",
    )


def check_mask(path: Path, findings: Findings) -> None:
    """Say what is doubtful about a given mask, before any run is cleaned."""
    image, volume = single_map(path)
    for doubt in image.doubts:
        findings.warn(doubt, path.name)
    labels = np.unique(volume[volume > 0])
    if len(labels) > 1 and np.allclose(labels, np.round(labels), atol=1e-2):
        findings.warn(
            f"The mask has {len(labels)} labels, like an atlas, and they are used as one mask. For "
            "a decoder per region use `fmridecode rois`; for the regions' means, --parcellate.",
            path.name,
        )


def _from_file(path: Path, grid: Grid) -> Array:
    volume, source = read_volume(path)
    if source.oriented != grid.oriented:
        raise InputError(f"The mask {path} {geometry.other_orientation(source)}")
    mask = nearest_values(np.nan_to_num(volume) > 0, source, grid) != 0
    if not mask.any():
        raise InputError(
            f"The mask {path} is empty, or lies outside the images. Give one in their space."
        )
    return mask


def _check_coverage(path: Path, grid: Grid) -> None:
    volume, source = read_volume(path)
    voxels = geometry.voxels_of(np.nan_to_num(volume).reshape(source.shape, order="F") > 0)
    if (share := geometry.inside(geometry.carried(voxels, source, grid), grid).mean()) < 0.5:
        log.warning(
            "Only %.0f%% of the mask %s lies in the images. Check its space.", 100 * share, path
        )


def _computed(run: Run, grid: Grid) -> Array:
    """Voxels that are bright in the first volumes; in maps and demeaned data, those not zero."""
    first = np.stack([volume.astype(np.float32) for volume in volumes(run.series, 3)])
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
