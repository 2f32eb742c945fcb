"""`--top N --rank-by MAP`: the features that are highest in an independent map."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from fmridecode.errors import InputError, listed
from fmridecode.records import Array, Run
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
    """Features that were chosen by the decoded data would decode noise (Kriegeskorte, 2009)."""
    file = image_at(path).files[0]
    decoded = {own for run in runs for own in run.files}
    # FEAT keeps a run's maps in up to three folders, all within its own.
    homes = {next((f for f in p.parents if f.suffix == ".feat"), p.parent) for p in decoded}
    home = next((f for f in file.parents if f.suffix == ".feat"), file.parent)
    is_decoded = os.path.realpath(file) in map(os.path.realpath, decoded)
    if is_decoded or (home in homes and _OF_A_MODEL.match(file.name)):
        raise InputError(
            f"--rank-by {path} comes from the very model that is decoded, so the test data would "
            "help to choose the features. Give a map of other runs, such as a localiser's."
        )
