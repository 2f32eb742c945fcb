"""Whether a voxel is the same place in every subject, as far as names and headers can tell."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path

import nibabel as nib
import numpy as np

from fmridecode.errors import InputError, listed
from fmridecode.records import Array, Grid, Regions, Run
from fmridecode.sources.bids_names import BidsFile

_OWN_SPACES = {
    "native", "t1w", "t2w", "anat", "func", "run", "boldref", "sbref", "individual", "orig",
    "fsnative",
}  # fmt: skip
# Of the entries of a rotation matrix: about half a degree.
_SAME_TILT = 0.01


def spaces_named(file_names: Iterable[str]) -> set[str]:
    """The spaces that BIDS names give. A preprocessed image that names none is in its own."""
    named = [BidsFile.parse(Path(name)).entities for name in file_names]
    return {e.get("space", "native") for e in named if "space" in e or e.get("desc") == "preproc"}


def is_own_space(space: str) -> bool:
    return space.lower() in _OWN_SPACES


def file_names(runs: Iterable[Run]) -> list[str]:
    """Of the runs whose features are places. A store keeps only the names of its runs."""
    names = []
    for run in runs:
        if run.image is None:
            names += [] if run.name.endswith((".tsv", ".ptseries.nii")) else [run.name]
        elif not isinstance(run.image.axis, Regions):
            names += [file.name for file in run.files]
    return names


def why_unregistered(runs: Sequence[Run]) -> str | None:
    """What shows that several subjects are not in one space, if anything does."""
    if len({run.subject for run in runs}) < 2:
        return None
    names = file_names(runs)
    entities = (BidsFile.parse(Path(name)).entities for name in names)
    cohorts = {f"cohort-{each['cohort']}" for each in entities if "cohort" in each}
    if own := sorted(filter(is_own_space, spaces_named(names))):
        return f"each is in its own space ({listed(own)})"
    if len(cohorts) > 1:
        return f"they are in the templates of different cohorts ({listed(sorted(cohorts))})"
    grids = {run.subject: run.image.axis for run in runs if run.image}.values()
    tilts = [_tilt(grid) for grid in set(grids) if isinstance(grid, Grid)]
    if tilts and np.ptp(tilts, axis=0).max() > _SAME_TILT:
        return "their grids are tilted differently, as a scanner's are"
    return None


def require_registered(runs: Sequence[Run]) -> None:
    if cause := why_unregistered(runs):
        raise InputError(
            f"The subjects of {runs[0].name} and the other runs are not registered to each other: "
            f"{cause}. So a voxel is not the same place in all. Choose a standard space with "
            "--space, or take one subject at a time with --subjects or --within subject."
        )


def _tilt(grid: Grid) -> Array:
    """The directions of the grid's axes, whatever their order and their signs."""
    turn = nib.orientations.io_orientation(grid.affine)
    return (grid.affine[:3, :3] / grid.voxel_mm * turn[:, 1])[:, np.argsort(turn[:, 0])]
