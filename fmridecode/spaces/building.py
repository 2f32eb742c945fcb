"""A study's space, from its runs' headers and the settings."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import numpy as np

from fmridecode.config.settings import CleaningSettings, Settings
from fmridecode.errors import InputError
from fmridecode.records import Axis, Grayordinates, Grid, Regions, Run
from fmridecode.sources.bids_names import BidsFile
from fmridecode.sources.images.atlases import single_map
from fmridecode.sources.listing import Findings
from fmridecode.spaces import geometry, masking, matching
from fmridecode.spaces.base import Space, naming
from fmridecode.spaces.mesh import read_meshes
from fmridecode.spaces.parcels import parcellated
from fmridecode.spaces.regions import RegionSpace
from fmridecode.spaces.surface import SurfaceSpace

_MNI_FAMILY = "MNI152"
_DO_NOT_APPLY = {
    Grid: ("mesh",),
    Grayordinates: ("resolution",),
    Regions: ("mask", "resolution", "smooth", "mesh", "parcellate"),
}


def early_space(runs: Sequence[Run], settings: Settings, findings: Findings) -> Space | None:
    """Check that the runs fit one space, and build it, unless that needs a vote of their voxels."""
    if settings.within and not share_an_axis(runs):
        return None
    axis = _usual_axis(runs)
    for name in _DO_NOT_APPLY[type(axis)]:
        if getattr(settings, name):
            raise InputError(f"--{name} does not apply to {runs[0].bold} ({axis}). Drop it.")
    for run in runs:
        with findings.problems.collect(), naming(run.bold):
            matching.like(axis, run.series.axis)  # type: ignore[type-var]
    findings.problems.raise_any()
    if isinstance(axis, Grid):
        geometry.check_grids(runs, findings)
        findings.problems.raise_any()
        return build_space(runs, settings, findings) if settings.parcellate else None
    space = build_space(runs, settings, findings)
    unfit: set[Axis] = {run.series.axis for run in runs} - {axis}
    for run in (run for run in runs if run.series.axis in unfit):
        with findings.problems.collect(), naming(run.bold):
            space.sampling(run.series.axis)
            unfit.remove(run.series.axis)
    return space


def share_an_axis(runs: Sequence[Run]) -> bool:
    """Whether all subjects have the same grid, vertices or regions."""
    first, *others = {run.subject: run.series.axis for run in runs}.values()
    if not (isinstance(first, Grid) and all(isinstance(axis, Grid) for axis in others)):
        return all(axis == first for axis in others)
    grid, *grids = (geometry.canonical(axis) for axis in (first, *others))  # type: ignore[arg-type]
    return all(geometry.same_grid(other, grid) for other in grids)


def build_space(runs: Sequence[Run], settings: CleaningSettings, findings: Findings) -> Space:
    axis = _usual_axis(runs)
    if isinstance(axis, Regions):
        return RegionSpace(axis.names)
    space: Space = (
        masking.build_space(runs, settings)
        if isinstance(axis, Grid)
        else _surface(axis, runs, settings, findings)
    )
    if settings.parcellate is None:
        return space
    # Their affines cannot tell that two templates differ, but BIDS names can.
    ours, theirs = (
        BidsFile.parse(p).entities.get("space") for p in (runs[0].bold, settings.parcellate)
    )
    if ours and theirs and ours.lower() != theirs.lower():
        both = f"The atlas {settings.parcellate} is in space-{theirs} and the runs in space-{ours}"
        if not (ours.startswith(_MNI_FAMILY) and theirs.startswith(_MNI_FAMILY)):
            raise InputError(f"{both}, so its regions are misplaced. Give one in the runs' space.")
        findings.warn(f"{both}, which differ by a few millimetres.")
    return parcellated(space, settings.parcellate, findings)


def _usual_axis(runs: Sequence[Run]) -> Axis:
    """The commonest axis of the commonest kind. In a tie the largest, as the others lack parts."""
    counts = Counter(run.series.axis for run in runs)
    kind = Counter(type(run.series.axis) for run in runs).most_common(1)[0][0]
    return max((a for a in counts if isinstance(a, kind)), key=lambda a: (counts[a], len(a)))


def _surface(
    axis: Grayordinates, runs: Sequence[Run], settings: CleaningSettings, findings: Findings
) -> SurfaceSpace:
    meshes = read_meshes(settings.mesh, axis)
    if not meshes and (own := next((run.meshes for run in runs if run.meshes), None)):
        try:
            meshes = read_meshes(own, axis)
        except InputError as error:
            findings.warn(f"The study's own meshes are not used. {error}")
    space = SurfaceSpace.of(axis, meshes)
    if settings.smooth:
        space.require_distances()
    masks = [settings.mask] if settings.mask else [run.mask for run in runs if run.mask]
    votes = np.zeros(space.n_features, int)
    for path in (masks := masks[: masking.MOST_VOTING_RUNS]):
        with naming(path):
            image, values = single_map(path)
            votes += space.nearest(values, image.axis) > 0
    if not (keep := 2 * votes >= len(masks)).any():
        raise InputError(f"The mask {masks[0]} has none of the study's vertices. Give another.")
    return space if keep.all() else space.masked(keep)
