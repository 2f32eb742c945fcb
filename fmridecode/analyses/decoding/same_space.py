"""Refusing images that lie in another space than a model's, which no resampling would mend."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from fmridecode._runtime.progress import log
from fmridecode.analyses.decoding.result import Result
from fmridecode.errors import InputError, listed
from fmridecode.records import Grid, Run
from fmridecode.results.migration import Legacy
from fmridecode.sources import registration
from fmridecode.sources.images.volumes import is_in_scanner_space
from fmridecode.sources.listing import subject_key
from fmridecode.spaces.geometry import other_orientation
from fmridecode.spaces.regions import ParcellatedSpace
from fmridecode.spaces.volume import VolumeSpace

_FIX = "Give images in the model's space; --space chooses them."


def check_same_space(result: Result, runs: Sequence[Run]) -> None:
    """By the spaces that the files' names give, and by a scanner's tilt."""
    _check_tilt(result, runs)
    trained = result.record["runs"]
    theirs = registration.spaces_named(run["name"] for run in trained)
    theirs.update(result.training_images.spaces)
    ours = registration.spaces_named(registration.file_names(runs))
    people = {subject_key(run["subject"]) for run in trained}
    if not theirs and len(people) > 1 and any(map(registration.is_own_space, ours)):
        theirs = {"that of its subjects' template"}
    if not (theirs and ours):
        return
    spaces = f"they are in the spaces {listed(sorted(ours))} and {listed(sorted(theirs))}"
    apart = f"{runs[0].name} is not registered to the data of {result.folder}: {spaces}"
    if any(map(registration.is_own_space, theirs | ours)):
        if theirs != ours or not people.issuperset(subject_key(run.subject) for run in runs):
            raise InputError(f"{apart}, and a subject's own space fits nobody else. {_FIX}")
    elif not (ours <= theirs or registration.are_one_space(*ours, *theirs)):
        if not registration.are_like_mni152(*ours, *theirs):
            raise InputError(f"{apart}. {_FIX}")
        log.warning("The data and the model differ by a few millimetres: %s.", spaces)


def check_same_orientation(result: Result, runs: Sequence[Run]) -> None:
    """Formats 1 and 2 did not record whether a model's images had one."""
    if Legacy.UNRECORDED_ORIENTATION in result.legacy or (theirs := _grid_of(result)) is None:
        return
    for run in runs:
        grid = run.image and run.image.axis
        if isinstance(grid, Grid) and grid.oriented != theirs.oriented:
            raise InputError(f"{run.bold} {other_orientation(grid)}")


def _check_tilt(result: Result, runs: Sequence[Run]) -> None:
    """An image in the scanner's coordinates, with another slab, is of another session."""
    if (theirs := _grid_of(result)) is None or not result.training_images.grids:
        return
    known = [registration.tilt_of(grid) for grid in (theirs, *result.training_images.grids)]
    for grid, run in {run.image.axis: run for run in runs if run.image}.items():
        if not isinstance(grid, Grid):
            continue
        turn = np.abs(registration.tilt_of(grid) - known).max(axis=(1, 2)).min()
        if turn > registration.SAME_TILT and is_in_scanner_space(run.bold):
            raise InputError(
                f"{run.bold} is not registered to the data of {result.folder}: it is in the "
                f"scanner's coordinates, and its grid is tilted against the model's. {_FIX}"
            )


def _grid_of(result: Result) -> Grid | None:
    space = result.space.dense if isinstance(result.space, ParcellatedSpace) else result.space
    return space.grid if isinstance(space, VolumeSpace) else None
