"""Temperature scaling (Guo et al., 2017), for the decoders whose tuning does not include it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from fmridecode.decoders.base import Decoder, Patterns, Retrainer, Training
from fmridecode.decoders.inner_folds import inner_folds
from fmridecode.decoders.wrapper import Wrapper
from fmridecode.records import Array
from fmridecode.samples.base import Samples, event_numbers
from fmridecode.samples.residuals import regressed_anew
from fmridecode.spaces.base import Space
from fmridecode.targets.base import Target


def needed_temperature(
    target: Target, scores: Array, y: Array, events: Array, balanced: bool
) -> float:
    """The factor that calibrates held-out scores; or 1, unless they are clearly miscalibrated."""
    weights = target.weights(y, balanced)
    factor = target.temperature(scores, y, weights)
    gains = weights * (target.loss(scores, y)[0] - target.loss(factor * scores, y)[0])
    return factor if is_clear_gain(gains, events) else 1.0


def is_clear_gain(gains: Array, events: Array) -> bool:
    """Whether the samples' mean gain exceeds two standard errors over their events."""
    by_event = np.bincount(events, gains)
    return bool(len(by_event) > 1 and by_event.mean() > 2 * by_event.std() / np.sqrt(len(by_event)))


def temperature_on(samples: Samples, scores: Array, balanced: bool) -> float:
    events = event_numbers(samples.table)
    return needed_temperature(samples.target, scores, samples.y, events, balanced)


def inner_scores(
    samples: Samples, fit: Callable[[Samples], Decoder]
) -> tuple[Samples, Array] | None:
    """Out-of-fold scores of every sample, if the samples have classes and inner folds."""
    if samples.target.kind != "classes" or (folds := inner_folds(samples)) is None:
        return None
    scores = np.zeros(samples.y.shape)
    for fold in np.unique(folds):
        known, held = np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)
        own = regressed_anew(samples, known)
        scores[held] = fit(own.take(known)).predict(own.take(held))
    return samples, scores


def fit_calibrated(decoder: Decoder, training: Training, balanced: bool) -> Decoder:
    held_out = decoder.held_out_scores(training)
    factor = temperature_on(*held_out, balanced) if held_out else 1.0
    return calibrated(decoder.fit(training), factor)


def calibrated(fitted: Decoder, factor: float) -> Decoder:
    return fitted if factor == 1 else Calibrated(fitted, factor)


@dataclass(frozen=True, eq=False)
class Calibrated(Wrapper):
    """A fitted decoder whose scores are multiplied."""

    inner: Decoder
    factor: float

    @property
    def choices(self) -> dict[str, Any]:
        return self.inner.choices | {"calibration": self.factor}

    @property
    def temperature(self) -> float:
        return self.factor * self.inner.temperature

    def fit(self, training: Training) -> Self:
        return replace(self, inner=self.inner.fit(training))

    def predict(self, samples: Samples) -> Array:
        return self.factor * self.inner.predict(samples)

    def features(self, samples: Samples) -> Array:
        return self.inner.features(samples)

    def retrainer(self, train: Samples, test: Samples) -> Retrainer | None:
        return self.inner.retrainer(train, test)

    def shuffled_scores(self, samples: Samples, seeds: range) -> list[Array] | None:
        return self.inner.shuffled_scores(samples, seeds)

    def patterns(self, samples: Samples) -> Patterns:
        return self.inner.patterns(samples)

    def window_scorer(self, space: Space, target: Target) -> Callable[[Array], Array]:
        scores = self.inner.window_scorer(space, target)
        return lambda window: self.factor * scores(window)

    def linear_form(self, space: Space, target: Target) -> tuple[Array, Array] | None:
        form = self.inner.linear_form(space, target)
        return form and (self.factor * form[0], self.factor * form[1])
