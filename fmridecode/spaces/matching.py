"""Finding a space's columns among a file's: by structure and number or by name, never by order."""

from __future__ import annotations

from typing import TypeVar

import numpy as np

from fmridecode.errors import listed
from fmridecode.records import Array, Axis, Grayordinates, Grid, Regions
from fmridecode.sources.images.gifti import UNSTATED
from fmridecode.spaces.base import MismatchError
from fmridecode.spaces.geometry import LEAST_OVERLAP, same_grid

Kind = TypeVar("Kind", Grid, Grayordinates, Regions)


def like(wanted: Kind, axis: Axis) -> Kind:
    if not isinstance(axis, type(wanted)):
        raise MismatchError(
            f"holds {axis}, but the study has {wanted}. Give one in that space; among a folder's "
            "runs, --space chooses."
        )
    return axis


def grayordinate_columns(wanted: Grayordinates, axis: Axis, whole: bool = True) -> Array:
    """The file's column for each wanted one, or -1. Data must be `whole`; an atlas need not be."""
    given = like(wanted, axis)
    offered = {(s.name, bool(s.n_vertices)): (s, columns) for s, columns in given.parts()}
    if len(wanted.structures) == len(given.structures) == 1 and UNSTATED in (
        wanted.structures[0].name,
        given.structures[0].name,
    ):
        offered = {(wanted.structures[0].name, True): next(given.parts())}
    if wanted.grid and given.grid and not same_grid(wanted.grid, given.grid):
        raise MismatchError(
            f"has its subcortex on another grid ({given.grid}) than the study ({wanted.grid}). "
            "Resample it with `wb_command -cifti-resample`."
        )
    matched, absent = np.full(len(wanted), -1), []
    for structure, place in wanted.parts():
        if (match := offered.get((structure.name, bool(structure.n_vertices)))) is None:
            absent.append(structure.name)
            continue
        other, columns = match
        if other.n_vertices != structure.n_vertices:
            raise MismatchError(
                f"is on another mesh: its {other.name} has {other.n_vertices:,} vertices, and the "
                f"study's {structure.n_vertices:,}. Resample everything to one mesh first."
            )
        _, here, there = np.intersect1d(structure.numbers, other.numbers, return_indices=True)
        matched[place.start + here] = columns.start + there
    if whole and absent:
        raise MismatchError(
            f"lacks {listed(absent, 3)}, which the study has. Give every hemisphere and "
            "structure, or leave it out."
        )
    if whole and (share := (matched >= 0).mean()) < LEAST_OVERLAP:
        raise MismatchError(f"has only {share:.0%} of the study's vertices. Leave it out.")
    return matched


def region_columns(wanted: Regions, axis: Axis) -> Array:
    given = like(wanted, axis)
    column = {name: index for index, name in enumerate(given.names)}
    absent = [name for name in wanted.names if name not in column]
    # Without names, a column more or less leaves no way to tell which is which.
    if absent or (given != wanted and given == Regions.numbered(len(column))):
        lacking = f", and lacks {listed(absent, 3)}" if absent else ""
        raise MismatchError(
            f"has {given} where the study has {wanted}{lacking}. Give every file the same "
            "regions, as its columns."
        )
    return np.array([column[name] for name in wanted.names])


def taken(block: Array, columns: Array) -> Array:
    """Those columns as float32, with NaN for -1. The usual case, all in order, is not copied."""
    if not np.array_equal(columns, np.arange(block.shape[1])):
        block = block[:, columns].astype(np.float32, copy=False)
        block[:, columns < 0] = np.nan
    return block.astype(np.float32, copy=False)
