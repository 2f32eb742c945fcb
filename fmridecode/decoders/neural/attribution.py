"""A net's gradients: integrated (Sundararajan et al., 2017) and signed by the data, or at zero."""

from __future__ import annotations

import math

import keras
import numpy as np

from fmridecode.config.settings import NeuralSettings
from fmridecode.decoders.base import Patterns, weighted_sums
from fmridecode.decoders.linear.features import stratified_rows
from fmridecode.decoders.neural.backends.base import InputGradient, backend
from fmridecode.decoders.neural.inference import ordered_flow, window_scorer
from fmridecode.flow.batch_memory import BatchMemory
from fmridecode.nets.outputs import class_scores, split_offset
from fmridecode.records import Array
from fmridecode.samples.base import VALUES_AT_ONCE, Samples
from fmridecode.spaces.base import Space

WINDOWS_PER_CLASS = 24
_PATH_STEPS = 6


def integrated_gradients(
    model: keras.Model, samples: Samples, settings: NeuralSettings
) -> Patterns:
    """Integrated gradients of the true class's lead, from the run's mean (zero) to the window.

    An attribution is also positive where the absence of signal speaks for a class. So the map
    keeps what speaks for it, with the sign of the class's mean less the mean of all classes.
    """
    gradient = backend().input_gradient(class_scores(model))
    layouts = samples.space.layouts(settings.cnn)
    strata = samples.target.strata(samples.y)
    chosen = samples.take(stratified_rows(strata, WINDOWS_PER_CLASS * len(set(strata))))
    maps, done = np.zeros((samples.space.n_features, samples.y.shape[1]), np.float32), 0
    # A gradient is as large as its batch, so a few samples at a time stay in the processor's cache.
    few = max(1, 2 * VALUES_AT_ONCE // math.prod(model.inputs[0].shape[1:]))
    settings = settings.model_copy(update={"batch_size": min(few, settings.batch_size)})
    with ordered_flow(chosen, settings, labelled=True) as flow:
        for x, y in flow:
            credits = _along_path(gradient, x, y - 1 / y.shape[1])
            for credit, label in zip(credits, y.argmax(axis=1), strict=True):
                layout, done = layouts[done % len(layouts)], done + 1
                inside = layout.places > 0
                maps[layout.columns][layout.places[inside] - 1, label] += credit[inside]
    maps /= np.maximum(chosen.y.sum(axis=0), 1)
    means = weighted_sums(samples, samples.y / np.maximum(samples.y.sum(axis=0), 1))
    contrast = means - means[:, samples.y.any(axis=0)].mean(axis=1, keepdims=True)
    return Patterns("integrated gradients", np.maximum(maps, 0) * np.sign(contrast))


def _along_path(gradient: InputGradient, x: Array, weights: Array) -> Array:
    """Input times mean gradient, by the midpoint rule, and summed over time."""
    point, slopes = BatchMemory().empty(x.shape), np.zeros_like(x)
    for step in range(_PATH_STEPS):
        slopes += gradient(np.multiply(x, (step + 0.5) / _PATH_STEPS, out=point), weights)
    return np.asarray(np.einsum("...t,...t->...", x, slopes) / _PATH_STEPS)


def tangent_at_zero(model: keras.Model, space: Space, cnn: str) -> tuple[Array, Array]:
    """The slopes, as (features, time, outputs), and the scores at a window of zeros."""
    scoring, layouts = class_scores(split_offset(model)[0]), space.layouts(cnn)
    gradient, n_outputs = backend().input_gradient(scoring), scoring.output_shape[-1]
    zeros = np.zeros((1, *model.inputs[0].shape[1:]), np.float32)
    slopes = np.zeros((space.n_features, zeros.shape[-1], n_outputs), np.float32)
    for output, unit in enumerate(np.eye(n_outputs, dtype=np.float32)):
        slope = np.asarray(gradient(zeros, unit[None]))[0] / len(layouts)
        for layout in layouts:
            inside = layout.places > 0
            slopes[layout.columns][layout.places[inside] - 1, :, output] = slope[inside]
    return slopes, window_scorer(model, space, cnn)(np.zeros(slopes.shape[:2], np.float32))
