"""`--top N --rank-by MAP`: the features that are highest in an independent map."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from fmridecode.errors import InputError, listed
from fmridecode.records import Array, Run
from fmridecode.sources.images.afni import least_squares_twin
from fmridecode.sources.images.masks import image_at, single_map
from fmridecode.sources.listing import Findings
from fmridecode.spaces.base import Space, naming

# What SPM and FEAT call the statistics that they write beside a model's estimates.
_OF_A_MODEL = re.compile(r"(spm[TF]|con|ess|beta)_\d+\.|(thresh_)?(z|t|f|zf)stat\d|(co)?pe\d")


def highest(
    space: Space, regions: Mapping[str, Array], count: int, path: Path, findings: Findings
) -> dict[str, Array]:
    """Each region's `count` highest features. Where the map is 0 or NaN, it has no rank."""
    image, values = single_map(path)
    with naming(path):
        ranks = space.nearest(values, image.axis).astype(float)
    if not ranks.any():
        raise InputError(
            f"{path} is 0 or NaN in all of the study's {space}. Give one in its space."
        )
    chosen = {}
    for name, members in regions.items():
        ranked = members[ranks[members] != 0]
        chosen[name] = np.sort(ranked[np.argsort(-ranks[ranked], kind="stable")[:count]])
    if small := [f"{name} ({len(own)})" for name, own in chosen.items() if len(own) < count]:
        findings.warn(
            f"Fewer than --top {count} {space.feature_noun}s have a value in {path.name}, so all "
            f"of those are used: {listed(small, 5)}."
        )
    return {name: members for name, members in chosen.items() if len(members)}


def check_independent(path: Path, runs: Sequence[Run]) -> None:
    """Refuse double dipping: selecting features by the decoded data (Kriegeskorte, 2009)."""
    file = Path(os.path.realpath(image_at(path).files[0]))
    decoded = {Path(os.path.realpath(own)) for run in runs for own in run.files}
    is_decoded = least_squares_twin(file) in map(least_squares_twin, decoded)
    if is_decoded or (_home(file) in map(_home, decoded) and _OF_A_MODEL.match(file.name)):
        raise InputError(
            f"--rank-by {path} comes from the very model that is decoded, so the test data would "
            "help to choose the features. Give a map of other runs, such as a localiser's."
        )


def _home(path: Path) -> Path:
    """The folder of a map's model. FEAT keeps its maps in several, all within its own."""
    return next((folder for folder in path.parents if folder.suffix == ".feat"), path.parent)
