"""An atlas's regions, as features of a space."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from fmridecode.errors import InputError, listed
from fmridecode.records import Array
from fmridecode.sources.images.atlases import read_atlas
from fmridecode.sources.listing import Findings
from fmridecode.spaces.base import Space, naming
from fmridecode.spaces.regions import ParcellatedSpace


def regions_in(space: Space, atlas: Path, findings: Findings) -> dict[str, Array]:
    """Each region's features, in the atlas's order. Regions that have none are counted."""
    regions: dict[str, Array] = {}
    for labels in read_atlas(atlas):
        with naming(labels.path):
            numbers = space.nearest(labels.values, labels.axis)
        for number, name in labels.names.items():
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
            "unexpected, check that the atlas is in the study's space."
        )
    return {name: members for name, members in regions.items() if len(members)}


def parcellated(space: Space, atlas: Path, findings: Findings) -> ParcellatedSpace:
    regions = regions_in(space, atlas, findings)
    return ParcellatedSpace(tuple(regions), space, tuple(regions.values()))
