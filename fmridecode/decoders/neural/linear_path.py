"""The default net's linear path: taking it off for gradient descent, and fitting it."""

from __future__ import annotations

import math
from typing import Any

import keras
import numpy as np

from fmridecode.config.settings import NeuralSettings
from fmridecode.decoders.linear.decoder import EVERY_CHOICE, LinearDecoder, LinearModel
from fmridecode.decoders.neural.discriminants import discriminant, over_times
from fmridecode.decoders.neural.inference import outputs_of
from fmridecode.decoders.neural.objectives import Objective, objective_for
from fmridecode.decoders.stacking import Stack
from fmridecode.nets.layers import Blend, Discriminant, TimedDiscriminant
from fmridecode.nets.outputs import set_target_scale, target_scale
from fmridecode.nets.parts import output
from fmridecode.records import Array
from fmridecode.samples.base import Samples

PATHS = ("linear", "cnn")
_MOSTLY_LINEAR = (0.8, 0.2)


def has_linear_path(model: keras.Model) -> bool:
    return any(isinstance(layer, Blend) for layer in model.layers)


def trained_part(model: keras.Model) -> keras.Model:
    """The same layers, less any linear path: it counts for nothing until it is fitted."""
    if not has_linear_path(model):
        return model
    cnn = keras.Model(model.inputs[0], output(model.get_layer("blend").input[1]))
    set_target_scale(cnn, *target_scale(model))
    return cnn


def path_scores(model: keras.Model, samples: Samples, settings: NeuralSettings) -> list[Array]:
    """What goes into the blend, in the order of `PATHS`."""
    # Named, since a loaded net may already have the name that Keras would choose.
    both = keras.layers.Concatenate(axis=1, dtype="float32", name="both_paths")
    joined = keras.Model(model.inputs[0], both(list(model.get_layer("blend").input)))
    return np.hsplit(outputs_of(joined, samples, settings), 2)


def with_linear_path(
    model: keras.Model,
    known: Samples,
    objective: Objective,
    settings: NeuralSettings,
    pretrained: keras.Model | None,
) -> tuple[keras.Model, LinearDecoder]:
    """Fit the path as the baseline is fitted. The net that holds it may be a new one."""
    samples, places = known.net_input(settings.cnn)
    earlier = None
    if pretrained is not None:
        kernel, bias = pretrained.get_layer("discriminant").get_weights()
        n_places = math.prod(model.get_layer("discriminant").input.shape[1:-1])
        earlier = LinearModel(kernel.reshape(n_places, -1, len(bias))[places], bias)
    linear = discriminant(samples, settings, EVERY_CHOICE, earlier)
    model = _with_discriminant(model, timed=linear.model.weights.shape[1] > 1)
    _set(model, linear.model, places, objective)
    return model, linear


def add_to(
    model: keras.Model, train: Samples, validation: Samples, settings: NeuralSettings
) -> None:
    """Fit the linear path in place, on the window's mean. The CNN stays as it is."""
    objective = objective_for(train.target, train.y, settings)
    objective.centre, objective.spread = target_scale(model)
    samples, places = train.net_input(settings.cnn)
    linear = discriminant(samples, settings, EVERY_CHOICE - {"every_time_point"})
    _set(model, linear.model, places, objective)
    shares = np.array(_MOSTLY_LINEAR)
    if len(validation):
        scores = path_scores(model, validation, settings)
        shares = Stack(scores, objective.standardised(validation.y), validation).shares(
            _MOSTLY_LINEAR
        )
    model.get_layer("blend").set_weights([shares])


def _with_discriminant(model: keras.Model, timed: bool) -> keras.Model:
    """Swap the kind of discriminant. A timed one is much larger, so it is only where it gains."""
    old, kind = model.get_layer("discriminant"), TimedDiscriminant if timed else Discriminant
    if type(old) is kind:
        return model

    def clone(layer: Any) -> Any:
        return (kind if layer is old else type(layer)).from_config(layer.get_config())

    new = keras.models.clone_model(model, clone_function=clone)
    for layer in model.layers:
        if layer.weights and layer is not old:
            new.get_layer(layer.name).set_weights(layer.get_weights())
    return new


def _set(model: keras.Model, linear: LinearModel, places: Array, objective: Objective) -> None:
    layer = model.get_layer("discriminant")
    size, (_, n_times, n_outputs) = layer.kernel.shape[0], linear.weights.shape
    if isinstance(layer, TimedDiscriminant):
        n_times = layer.input.shape[-1]
    kernel = np.zeros((size // n_times, n_times, n_outputs), np.float32)
    kernel[places] = over_times(linear.weights, n_times) / objective.spread
    layer.set_weights([kernel.reshape(size, n_outputs), objective.standardised(linear.bias)])
