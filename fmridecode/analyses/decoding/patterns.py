"""What a fitted decoder responds to: one map per output, from held-out samples."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fmridecode._runtime.progress import progress
from fmridecode.analyses.decoding.randomisation import label_agreements, randomisation_check
from fmridecode.decoders.base import Decoder
from fmridecode.errors import InputError, listed
from fmridecode.inference.clusters import connected
from fmridecode.records import Array
from fmridecode.samples.base import Samples
from fmridecode.spaces.base import Space

# Beyond this many classes, maps are made only on request, and the report draws only the first.
MOST_MAPS = 32
_CLUSTER_PERCENTILE = 99
_MOST_CLUSTERS = 5


@dataclass(frozen=True)
class Maps:
    """`values` is (features, outputs). A decoder with no weights has no randomisation check."""

    method: str
    values: Array
    randomisation: dict[str, Any] | None


def held_out_maps(tested: Sequence[tuple[Decoder, Samples]]) -> Maps:
    """Activation patterns or attributions, averaged over the folds that tested each class."""
    target = tested[0][1].target
    strata = [samples.target.strata(samples.y) for _, samples in tested]
    present = np.array([np.bincount(s, minlength=len(target.outputs)) > 0 for s in strata])
    if absent := [name for name, k in zip(target.outputs, present.T, strict=True) if not k.any()]:
        raise InputError(
            f"The held-out runs have no sample of {listed(absent)}, so there can be no map of it. "
            "Drop any selection, or train with --folds."
        )
    patterns, agreements = [], []
    with progress("Brain maps", len(tested)) as advance:
        for fold, (decoder, samples) in enumerate(tested):
            patterns.append(decoder.patterns(samples))
            agreements.append(label_agreements(decoder, samples, fold))
            advance()
    shares = present / present.sum(axis=0)
    mean = np.einsum("fvk,fk->vk", [each.signed for each in patterns], shares)
    return Maps(patterns[0].method, mean, randomisation_check(agreements))


def clusters(maps: Array, names: Sequence[str], space: Space) -> list[dict[str, Any]]:
    """Connected features among each map's highest hundredth, with the strongest peak first."""
    rows, adjacency = [], space.adjacency()
    for name, values in zip(names, maps.T, strict=True):
        floor = min(
            np.percentile(values, _CLUSTER_PERCENTILE), np.sort(values)[-_MOST_CLUSTERS:][0]
        )
        components = connected(values, (values >= floor) & (values > 0), adjacency)
        for number, members in enumerate(components[:_MOST_CLUSTERS], 1):
            place = space.peak(int(members[0]), members)
            rows.append({"class": name, "cluster": number, **place, "peak": values[members[0]]})
    return rows
