"""A study's voxels, vertices or regions, from its runs' headers and the settings."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from fmridecode._runtime.text import require_content
from fmridecode.config.panels import flag
from fmridecode.config.settings import CleaningSettings, Settings
from fmridecode.config.values import is_own
from fmridecode.errors import InputError
from fmridecode.records import Axis, Grayordinates, Grid, Regions, Run
from fmridecode.sources import own_files
from fmridecode.sources.images.masks import read_mask
from fmridecode.sources.listing import Findings
from fmridecode.sources.registration import check_template
from fmridecode.spaces import geometry, masking, matching
from fmridecode.spaces.base import Space, naming
from fmridecode.spaces.mesh import read_meshes
from fmridecode.spaces.parcels import chosen_regions
from fmridecode.spaces.ranking import check_independent
from fmridecode.spaces.regions import RegionSpace
from fmridecode.spaces.surface import SurfaceSpace

_DO_NOT_APPLY = {
    Grid: ("mesh",),
    Grayordinates: ("resolution",),
    Regions: ("mask", "resolution", "smooth", "mesh", "parcellate", "rank_by"),
}


def check_files(runs: Sequence[Run], settings: Settings, findings: Findings) -> None:
    """Check that the mask, the parcellation and the ranking map suit these runs."""
    subjects = dict.fromkeys(run.subject for run in runs)
    for option in ("mask", "parcellate", "rank_by"):
        path: Path | None = getattr(settings, option)
        if path is not None and not is_own(path):
            own_files.check_shared(path, option, subjects, findings)
            check_template(path, runs, findings)
    if settings.rank_by is not None and not is_own(settings.rank_by):
        check_independent(settings.rank_by, runs)
    if settings.mask is not None and not is_own(settings.mask):
        masking.check_mask(settings.mask, findings)
    elif settings.mask is None:
        for path in dict.fromkeys(run.mask for run in runs if run.mask):
            with findings.problems.collect():
                require_content(path)
    if settings.mask is not None and any(run.mask for run in runs) and settings.samples == "maps":
        findings.warn("--mask is used in place of the maps' own masks.")
    if own_files.own_options(settings):
        _check_own_files(subjects, settings, findings)


def _check_own_files(subjects: Collection[str], settings: Settings, findings: Findings) -> None:
    lacking = []
    for subject in subjects:
        try:
            own_files.for_subject(settings, subject)
        except InputError as error:
            lacking.append(str(error))
    # A subject who is decoded alone is skipped without their file.
    if not settings.within or len(lacking) == len(subjects):
        for problem in lacking:
            findings.problems.add(problem)


def check_space(runs: Sequence[Run], settings: Settings, findings: Findings) -> None:
    """Check that the runs fit one space, as far as headers and the given files can tell."""
    has_own_grids = settings.within or is_own(settings.parcellate) or is_own(settings.atlas)
    if (has_own_grids or is_own(settings.mask)) and not share_an_axis(runs):
        return
    axis = _usual_axis(runs)
    for name in _DO_NOT_APPLY[type(axis)]:
        if getattr(settings, name):
            raise InputError(f"{flag(name)} does not apply to {runs[0].bold} ({axis}). Drop it.")
    for run in runs:
        with findings.problems.collect(), naming(run.bold):
            matching.like(axis, run.series.axis)  # type: ignore[type-var]
    findings.problems.raise_any()
    if isinstance(axis, Grid):
        geometry.check_grids(runs, findings)
        findings.problems.raise_any()
    if own_files.own_options(settings) or (isinstance(axis, Grid) and not settings.parcellate):
        return
    space = build_space(runs, settings, findings)
    if settings.parcellate:
        chosen_regions(space, settings.parcellate, settings, findings)
    unfit: set[Axis] = set() if isinstance(axis, Grid) else {r.series.axis for r in runs} - {axis}
    for run in (run for run in runs if run.series.axis in unfit):
        with findings.problems.collect(), naming(run.bold):
            space.sampling(run.series.axis)
            unfit.remove(run.series.axis)


def share_an_axis(runs: Sequence[Run]) -> bool:
    """Whether all subjects have the same grid, vertices or regions."""
    first, *others = {run.subject: run.series.axis for run in runs}.values()
    if not (isinstance(first, Grid) and all(isinstance(axis, Grid) for axis in others)):
        return all(axis == first for axis in others)
    grid, *grids = (geometry.canonical(axis) for axis in (first, *others))  # type: ignore[arg-type]
    return all(geometry.same_grid(other, grid) for other in grids)


def build_space(runs: Sequence[Run], settings: CleaningSettings, findings: Findings) -> Space:
    """All the places of the mask, whether or not every run has values there."""
    axis = _usual_axis(runs)
    if isinstance(axis, Regions):
        return RegionSpace(axis.names)
    if isinstance(axis, Grid):
        return masking.build_space(runs, settings, findings)
    return _surface(axis, runs, settings, findings)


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
    masks = masks[: masking.MOST_VOTING_RUNS]
    votes = np.zeros(space.n_features, int)
    for path in masks:
        with naming(path):
            mask = read_mask(path)
            votes += space.nearest(mask.inside, mask.image.axis) > 0
        for note in mask.notes:
            findings.warn(note, path.name)
    if not (keep := 2 * votes >= len(masks)).any():
        raise InputError(f"The mask {masks[0]} has none of the study's vertices. Give another.")
    return space if keep.all() else space.masked(keep)
