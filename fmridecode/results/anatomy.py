"""What a result's maps are drawn on: the MNI template, or a mean image that the result keeps."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

import nibabel as nib
import numpy as np

from fmridecode._runtime.files import atomic
from fmridecode.records import Array, Grid
from fmridecode.results.records import Underlay
from fmridecode.sources.images.series import first_rows
from fmridecode.sources.own_files import own_options
from fmridecode.sources.registration import (
    are_like_mni152,
    file_names,
    spaces_named,
    why_unregistered,
)
from fmridecode.spaces.geometry import voxels_of
from fmridecode.study.study import Study

MEAN_IMAGE = "mean.nii.gz"

_VOLUMES_IN_MEAN = 10
_BRAIN_SHARE_OF_BRIGHT = 0.2
# The 1st and 99th percentiles of x and y in the template's brain, and the 99th of z. A scan often
# lacks the cerebellum, so the lowest z does not count.
_MNI_EXTENT_MM = (-64, 64, -96, 63, 72)
_TOLERANCE_MM = 7


def is_named_mni(names: Iterable[str]) -> bool | None:
    """Whether the names of runs or files say MNI152. `None` if they give no space."""
    names = list(names)
    if spaces := spaces_named(names):
        return are_like_mni152(*spaces)
    return any("MNINonLinear" in name for name in names) or None


def fills_mni_brain(brain: Array, grid: Grid) -> bool:
    """Whether a boolean array on the grid reaches as far each way as the template's brain."""
    if not (grid.oriented and brain.any()):
        return False
    places = nib.affines.apply_affine(grid.affine, voxels_of(brain))
    extent = np.delete(np.percentile(places, [1, 99], axis=0).T.ravel(), 4)
    return bool(np.abs(extent - _MNI_EXTENT_MM).max() <= max(_TOLERANCE_MM, grid.voxel_mm.max()))


def record_underlay(study: Study, folder: Path) -> Underlay | None:
    """Choose it from the images, which a report may no longer have, and save any mean image."""
    run = study.runs[0]
    if run.image is None or not isinstance(grid := run.image.axis, Grid) or not grid.oriented:
        return None
    if is_mni := is_named_mni([run.name, *file_names([run])]):
        return "template"
    count = 1 if run.tr is None else _VOLUMES_IN_MEAN
    rows = np.nan_to_num(first_rows(run.series, count), posinf=0, neginf=0)
    mean = rows.mean(axis=0).reshape(grid.shape, order="F")
    low, bright = np.percentile(mean[mean != 0], [5, 98]) if mean.any() else (0, 0)
    # Betas and demeaned runs show no tissue.
    has_tissue = run.tr is not None and low > -0.1 * bright
    brain = mean > _BRAIN_SHARE_OF_BRIGHT * bright if has_tissue else mean != 0
    if is_mni is None and not why_unregistered(study.runs) and fills_mni_brain(brain, grid):
        return "template"
    is_of_each = own_options(study.settings) or why_unregistered(study.runs)
    if not has_tissue or (is_of_each and len(study.subjects) > 1):
        return None
    grey = np.rint(255 * np.clip(mean / bright, 0, 1)).astype(np.uint8)
    with atomic(folder / MEAN_IMAGE) as scratch:
        nib.Nifti1Image(grey, grid.affine).to_filename(scratch)
    return "mean"
