"""An atlas's regions, as features of a space."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from fmridecode.config.settings import CleaningSettings
from fmridecode.errors import InputError, listed
from fmridecode.records import Array
from fmridecode.sources.images.atlases import KeptAtlas, read_atlas
from fmridecode.sources.listing import Findings
from fmridecode.sources.own_files import without_subject
from fmridecode.spaces.base import Space, naming
from fmridecode.spaces.ranking import highest
from fmridecode.spaces.regions import ParcellatedSpace

# A subject, and the path with `{subject}` by which their atlas was found.
Owner = tuple[str, Path]


def regions_in(
    space: Space,
    atlas: Path,
    findings: Findings,
    owner: Owner | None = None,
    kept: KeptAtlas | None = None,
) -> dict[str, Array]:
    """Each region's features, in the atlas's order. Empty ones are left out, with a warning.

    With an `owner`, that subject's name is removed from the names of their masks.
    """
    regions: dict[str, Array] = {}
    for labels in kept or read_atlas(atlas, findings):
        with naming(labels.path):
            numbers = space.nearest(labels.values, labels.axis)
        for number, given in labels.names.items():
            name = without_subject(given, *owner) if owner and labels.is_mask else given
            if name in regions:
                raise InputError(f"{atlas} has two regions named '{name}'. Remove or rename one.")
            regions[name] = np.flatnonzero(numbers == number)
    empty = [name for name, members in regions.items() if not len(members)]
    if len(empty) == len(regions):
        raise InputError(
            f"No region of {atlas} lies in the study's {space}. Give an atlas in their space."
        )
    if empty:
        findings.warn(
            f"{len(empty)} of the {len(regions)} regions of {atlas.name} have no "
            f"{space.feature_noun} in the study, and are left out: {listed(empty, 5)}. If that is "
            "unexpected, check the scans' coverage, and that the atlas is in the study's space."
        )
    return {name: members for name, members in regions.items() if len(members)}


def chosen_regions(
    space: Space,
    atlas: Path,
    settings: CleaningSettings,
    findings: Findings,
    owner: Owner | None = None,
    kept: KeptAtlas | None = None,
) -> dict[str, Array]:
    """As `regions_in`, each cut to its `--top` features."""
    regions = regions_in(space, atlas, findings, owner, kept)
    if settings.top and settings.rank_by:
        regions = highest(space, regions, settings.top, settings.rank_by, findings)
    if not regions:
        raise InputError(f"{settings.rank_by} has no value in any region of {atlas}. Give another.")
    return regions


def parcellated(space: Space, regions: Mapping[str, Array]) -> ParcellatedSpace:
    return ParcellatedSpace(tuple(regions), space, tuple(regions.values()))
