"""The model-randomisation check of a decoder's maps, after Adebayo et al. (2018).

A map shows what moves the decoder's scores. So it is of the classes only if those scores follow
the held-out labels, and more closely than the scores of shuffled weights do.

Correlating the maps themselves, as they do for photographs, fails on fMRI. An activation pattern is
the data's covariance times the weights, and a few components dominate that covariance. So any
weights give a blend of the same few maps, whether or not they have learned anything.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fmridecode.decoders.base import Decoder
from fmridecode.decoders.linear.features import stratified_rows
from fmridecode.records import Array
from fmridecode.samples.base import Samples

# Beating all of them is a one-sided permutation test at p = 0.05.
SHUFFLES = 19
# Each shuffle reads the samples again, so those of a fold are limited to about this many values.
_MOST_VALUES, _FEWEST_SAMPLES = 2**23, 60


def label_agreements(decoder: Decoder, samples: Samples, fold: int) -> Array | None:
    """The correlation of scores and labels: of the decoder, and then of each shuffle.

    `None` if the labels do not vary, or the decoder has no weights.
    """
    target = samples.target
    most = max(_FEWEST_SAMPLES, _MOST_VALUES // (samples.space.n_features * samples.n_times))
    samples = samples.take(stratified_rows(target.strata(samples.y), most))
    if not (labels := _unit_length(samples.y)).any():
        return None
    seeds = range(fold * SHUFFLES, (fold + 1) * SHUFFLES)
    if (shuffled := decoder.shuffled_scores(samples, seeds)) is None:
        return None
    each = (decoder.predict(samples), *shuffled)
    return np.array([(_unit_length(target.contrasts(scores)) * labels).sum() for scores in each])


def randomisation_check(folds: Sequence[Array | None]) -> dict[str, Any] | None:
    """The entry of maps.json, from each fold's `label_agreements`."""
    if not (each := [own for own in folds if own is not None]):
        return None
    trained, *shuffled = np.mean(each, axis=0).tolist()
    return {"trained": trained, "shuffled": max(shuffled), "passed": trained > max(shuffled) + 1e-6}


def randomisation_sentence(check: Mapping[str, Any]) -> str:
    if "trained" not in check:
        return (
            "An earlier release checked these maps by their correlation with those of shuffled "
            "weights, which says little. `fmridecode explain` checks them anew."
        )
    outcome = (
        "passes: the maps show what the model learned"
        if check["passed"]
        else "FAILS: the maps may show the data's main components, and not the labels"
    )
    return (
        f"The scores behind the maps correlate {check['trained']:.2f} with the held-out labels, "
        f"and at most {check['shuffled']:.2f} in {SHUFFLES} shuffles of the weights. So the sanity "
        f"check {outcome}."
    )


def _unit_length(values: Array) -> Array:
    """Centred. A shuffled net may overflow, and then agrees with nothing."""
    centred = np.nan_to_num(values - values.mean(axis=0, dtype=float), posinf=0, neginf=0)
    return np.asarray(centred / (np.linalg.norm(centred) or 1))
