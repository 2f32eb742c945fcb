"""Whether a voxel is the same place in every subject and run, by names and headers alone."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from nibabel.affines import apply_affine
from nibabel.orientations import io_orientation

from fmridecode.errors import InputError, listed
from fmridecode.records import Array, Grid, MapRun, Regions, Run
from fmridecode.sources.bids_names import BidsFile
from fmridecode.sources.listing import Findings

_OWN_SPACES = {
    "native", "t1w", "t2w", "anat", "func", "run", "boldref", "sbref", "individual", "orig",
    "fsnative",
}  # fmt: skip
# Of the entries of a rotation matrix: about half a degree.
SAME_TILT = 0.01
_LIKE_MNI152 = re.compile(r"mni(152|$)|ixi549")
# Runs whose heads lay further apart than this share of a voxel do not have the same voxels.
_SAME_PLACE = 0.5


def spaces_named(file_names: Iterable[str]) -> set[str]:
    """The spaces that BIDS names give. A preprocessed image that names none is in its own."""
    named = map(_entities, file_names)
    return {e.get("space", "native") for e in named if "space" in e or e.get("desc") == "preproc"}


def is_own_space(space: str) -> bool:
    return space.lower() in _OWN_SPACES


def are_one_space(*spaces: str) -> bool:
    """The numbers of fsaverage5 and fsaverage6 are densities, which the vertices tell apart."""
    names = {space.lower() for space in spaces}
    return len(names) == 1 or all(name.startswith("fsaverage") for name in names)


def are_like_mni152(*spaces: str) -> bool:
    """Such templates differ by a few millimetres."""
    return all(_LIKE_MNI152.match(space.lower()) for space in spaces)


def file_names(runs: Iterable[Run]) -> list[str]:
    """The files of the runs that hold voxels or vertices. A store keeps only its runs' names."""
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
    cohorts = {f"cohort-{each['cohort']}" for each in map(_entities, names) if "cohort" in each}
    if own := sorted(filter(is_own_space, spaces_named(names))):
        return f"each is in its own space ({listed(own)})"
    if len(cohorts) > 1:
        return f"they are in the templates of different cohorts ({listed(sorted(cohorts))})"
    one_each = {run.subject: run for run in runs if isinstance(run, MapRun)}.values()
    if len({(run.series.axis, run.frame) for run in one_each if run.frame is not None}) > 1:
        return "their first levels are each in the scan's own space (for FEAT, run featregapply)"
    grids = {run.subject: run.image.axis for run in runs if run.image}.values()
    tilts = [tilt_of(grid) for grid in set(grids) if isinstance(grid, Grid)]
    if tilts and np.ptp(tilts, axis=0).max() > SAME_TILT:
        return "their grids are tilted differently, as a scanner's are"
    return None


def why_apart(first: MapRun, second: MapRun) -> str | None:
    """What shows that two first levels of one subject have different voxels, if anything does."""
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


def check_template(path: Path, runs: Sequence[Run], findings: Findings) -> None:
    """Compare a mask's or an atlas's template with the runs', by BIDS names. Affines cannot."""
    entities = BidsFile.parse(path).entities
    if not (theirs := entities.get("space") or entities.get("tpl")):
        return
    named = (_entities(name).get("space") for name in file_names(runs))
    for ours in sorted(set(filter(None, named))):
        pair = ours.lower(), theirs.lower()
        if are_one_space(*pair) or all(map(is_own_space, pair)):
            continue
        both = f"{path} is in space-{theirs} and the runs in space-{ours}"
        if not are_like_mni152(*pair):
            raise InputError(f"{both}, so its regions are misplaced. Give one in the runs' space.")
        findings.warn(f"{both}, which differ by a few millimetres.")


def require_registered(runs: Sequence[Run]) -> None:
    if cause := why_unregistered(runs):
        raise InputError(
            f"The subjects of {runs[0].name} and the other runs are not registered to each other: "
            f"{cause}. So a voxel is not the same place in all. Choose a standard space with "
            "--space; take one subject at a time with --subjects or --within subject; or use each "
            "one's own regions, with {subject} in --parcellate."
        )


def tilt_of(grid: Grid) -> Array:
    """The directions of the grid's axes, whatever their order and their signs."""
    turn = io_orientation(grid.affine)
    return (grid.affine[:3, :3] / grid.voxel_mm * turn[:, 1])[:, np.argsort(turn[:, 0])]


def _entities(file_name: str) -> dict[str, str]:
    return BidsFile.parse(Path(file_name)).entities
