"""Choosing the time constant of `--causal` inside a fold's training data."""

from __future__ import annotations

from collections.abc import Callable

from fmridecode.config.settings import TIME_CONSTANTS_S
from fmridecode.decoders.calibration import is_clear_gain
from fmridecode.decoders.linear.decoder import solver_of
from fmridecode.decoders.linear.features import View
from fmridecode.decoders.linear.tuning import Search
from fmridecode.samples.base import Samples, event_numbers
from fmridecode.study.study import Study
from fmridecode.study.voxel_source import Images


def is_to_be_tuned(study: Study) -> bool:
    """A store or a server has cleaned its runs once and for all."""
    settings = study.settings
    is_open = settings.causal and settings.detrend and settings.time_constant is None
    return is_open and isinstance(study.voxel_source, Images)


def best_time_constant(known_under: Callable[[float], Samples], balanced: bool) -> float:
    """Nested cross-validation of the linear discriminant, which is quick whatever the model is.

    `known_under` gives the fold's training samples as a time constant cleans them. The usual one
    stays unless another is clearly better, since the drift of a few runs says little of the next.
    """
    losses = {}
    for time_constant_s in TIME_CONSTANTS_S:
        samples = known_under(time_constant_s)
        solver = solver_of(samples.target.discriminant, samples.target)
        if (tuned := Search(samples, balanced).best(solver, View(), frozenset())) is None:
            return TIME_CONSTANTS_S[0]
        losses[time_constant_s] = tuned.losses * samples.target.weights(
            samples.y[tuned.rows], balanced
        )
        events = event_numbers(samples.table.iloc[tuned.rows])
    usual = losses[TIME_CONSTANTS_S[0]]
    best = min(losses, key=lambda each: losses[each].sum())
    return best if is_clear_gain(usual - losses[best], events) else TIME_CONSTANTS_S[0]
