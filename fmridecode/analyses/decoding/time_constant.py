"""Choosing the time constant of `--causal` inside a fold's training data."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from fmridecode.config.settings import TIME_CONSTANTS_S
from fmridecode.decoders.linear.decoder import solver_of
from fmridecode.decoders.linear.features import View
from fmridecode.decoders.linear.tuning import Search
from fmridecode.samples.base import Samples
from fmridecode.study.study import Study
from fmridecode.study.voxel_source import Images


def is_to_be_tuned(study: Study) -> bool:
    """A store or a server has cleaned its runs once and for all."""
    settings = study.settings
    is_open = settings.causal and settings.detrend and settings.time_constant is None
    return is_open and isinstance(study.voxel_source, Images)


def best_time_constant(known_under: Callable[[float], Samples], balanced: bool) -> float:
    """Nested cross-validation of the linear discriminant, which is quick whatever the model is.

    `known_under` gives the fold's training samples as a time constant cleans them. Where nothing
    can be held out, the usual one stays.
    """

    def held_out_loss(time_constant_s: float) -> float:
        samples = known_under(time_constant_s)
        solver = solver_of(samples.target.discriminant, samples.target)
        if (tuned := Search(samples, balanced).best(solver, View(), frozenset())) is None:
            return 0.0
        weights = samples.target.weights(samples.y[tuned.rows], balanced)
        return float(np.average(tuned.losses, weights=weights))

    return min(TIME_CONSTANTS_S, key=held_out_loss)
