"""What a fitted decoder responds to: one map per output, from held-out samples."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fmridecode._runtime.progress import progress
from fmridecode.decoders.base import Decoder, Patterns
from fmridecode.errors import InputError, listed
from fmridecode.inference.clusters import connected
from fmridecode.records import Array
from fmridecode.samples.base import Samples
from fmridecode.spaces.base import Space

# Beyond this many classes, maps are made only on request, and the report draws only the first.
MOST_MAPS = 32
_CLUSTER_PERCENTILE = 99
_MOST_CLUSTERS = 5
# Maps that correlate this much with those of random weights show the data, not the model.
_MOST_SIMILAR = 0.5


@dataclass(frozen=True)
class Maps:
    """`values` is (features, outputs). A decoder with no weights has no randomisation check."""

    method: str
    values: Array
    randomisation: dict[str, Any] | None


def held_out_maps(tested: Sequence[tuple[Decoder, Samples]]) -> Maps:
    """The mean over the folds that tested each class. The decoders may be spoiled."""
    target = tested[0][1].target
    strata = [samples.target.strata(samples.y) for _, samples in tested]
    present = np.array([np.bincount(s, minlength=len(target.outputs)) > 0 for s in strata])
    if absent := [name for name, k in zip(target.outputs, present.T, strict=True) if not k.any()]:
        raise InputError(
            f"The held-out runs have no sample of {listed(absent)}, so there can be no map of it. "
            "Drop any selection, or train with --folds."
        )
    trained: list[Patterns] = []
    shuffled: list[Patterns] = []
    with progress("Brain maps", len(tested)) as advance:
        for seed, (decoder, samples) in enumerate(tested, 1):
            trained.append(decoder.patterns(samples))
            if (randomised := decoder.randomised(seed)) is not None:
                shuffled.append(randomised.patterns(samples))
            advance()

    def mean(maps: list[Array]) -> Array:
        return np.einsum("fvk,fk->vk", maps, present / present.sum(axis=0))

    check = None
    if shuffled:
        pairs = (
            mean([patterns.attributions for patterns in kind]).T for kind in (trained, shuffled)
        )
        correlations = dict(zip(target.outputs, map(_correlation, *pairs), strict=True))
        size = float(np.mean(np.abs(list(correlations.values()))))
        check = {
            "correlations": correlations,
            "mean_absolute": size,
            "passed": size < _MOST_SIMILAR,
        }
    return Maps(trained[0].method, mean([patterns.signed for patterns in trained]), check)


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


def _correlation(a: Array, b: Array) -> float:
    return float(np.corrcoef(a, b)[0, 1]) if a.std() > 0 and b.std() > 0 else 0.0
