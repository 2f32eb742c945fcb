"""The parts of the default net that are fitted in closed form, after gradient descent."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import keras
import numpy as np
from scipy.optimize import minimize

from fmridecode.config.settings import FitSettings, NeuralSettings
from fmridecode.decoders.base import Training
from fmridecode.decoders.linear.decoder import EVERY_CHOICE, LinearDecoder, LinearModel
from fmridecode.decoders.neural.inference import head_inputs, outputs_of
from fmridecode.decoders.neural.objectives import Objective, objective_for
from fmridecode.nets.catalogue import set_target_scale, target_scale
from fmridecode.nets.layers import Blend, Discriminant, TimedDiscriminant
from fmridecode.nets.parts import HEAD, output
from fmridecode.records import Array
from fmridecode.samples.base import ArraySamples, Samples, event_numbers
from fmridecode.spaces.regions import flat_space

PATHS = ("linear", "cnn")
# The prior weights of the two paths, and how many held-out events they count for.
_EVEN, _MOSTLY_LINEAR, _LINEAR = np.array([[0.5, 0.5], [0.8, 0.2], [1.0, 0.0]])
_PRIOR_EVENTS = 4.0
_HEAD_CHOICES = frozenset({"n_selected", "standardize"})


def has_linear_path(model: keras.Model) -> bool:
    return any(isinstance(layer, Blend) for layer in model.layers)


def trained_part(model: keras.Model) -> keras.Model:
    """The same layers, less any linear path: it counts for nothing until `fit_paths`."""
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


def fit_paths(
    model: keras.Model,
    known: Samples,
    objective: Objective,
    settings: NeuralSettings,
    pretrained: keras.Model | None = None,
) -> tuple[keras.Model, dict[str, Any]]:
    """Fit the linear path and the CNN's head as a baseline is fitted, and weigh the two.

    Gradient descent has trained the filters. The head that it leaves has memorised its windows,
    and has not seen the validation runs. The weights come from the inner folds' held-out scores.
    Their prior is the linear path alone, so on those scores the blend cannot lose to it.
    """
    samples, places = known.net_input(settings.cnn)
    old_path = old_head = None
    if pretrained is not None:
        kernel, bias = pretrained.get_layer("discriminant").get_weights()
        n_places = math.prod(model.get_layer("discriminant").input.shape[1:-1])
        kernel = kernel.reshape(n_places, -1, len(bias))
        old_path = LinearModel(kernel[places], bias)
        kernel, bias = pretrained.get_layer(HEAD).get_weights()
        old_head = LinearModel(kernel[:, None], bias)
    linear = _fitted(samples, settings, EVERY_CHOICE, old_path)
    head = _fitted(head_inputs(model, known, settings), settings, _HEAD_CHOICES, old_head)
    model = _with_discriminant(model, timed=linear.model.weights.shape[1] > 1)
    _set(model.get_layer("discriminant"), linear.model, places, objective)
    _set(model.get_layer(HEAD), head.model, slice(None), objective)
    shares = _EVEN
    if linear.tuned and head.tuned:
        rows, ours, theirs = np.intersect1d(linear.tuned.rows, head.tuned.rows, return_indices=True)
        scores = [linear.tuned.scores[ours], head.tuned.scores[theirs]]
        scores = [objective.standardised(each) for each in scores]
        shares = _shares(scores, objective.standardised(known.y[rows]), known.take(rows), _LINEAR)
    model.get_layer("blend").set_weights([shares])
    return model, {
        "linear_path": linear.choices,
        "head": head.choices,
        "linear_share": float(shares[0]),
        "convolutional_share": float(shares[1]),
    }


def add_to(
    model: keras.Model, train: Samples, validation: Samples, settings: NeuralSettings
) -> None:
    """Fit the linear path in place, on the window's mean. The CNN stays as it is."""
    objective = objective_for(train.target, train.y, settings)
    objective.centre, objective.spread = target_scale(model)
    samples, places = train.net_input(settings.cnn)
    linear = _fitted(samples, settings, EVERY_CHOICE - {"every_time_point"})
    _set(model.get_layer("discriminant"), linear.model, places, objective)
    shares = _MOSTLY_LINEAR
    if len(validation):
        scores = path_scores(model, validation, settings)
        shares = _shares(scores, objective.standardised(validation.y), validation, shares)
    model.get_layer("blend").set_weights([shares])


def _fitted(
    samples: Samples, settings: FitSettings, tunes: frozenset[str], old: LinearModel | None = None
) -> LinearDecoder:
    decoder = LinearDecoder(samples.target.discriminant, settings.class_weights, tunes=tunes)
    decoder = decoder.fit(Training.on(samples))
    return decoder if old is None else _mixed(old, decoder, samples)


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


def _set(layer: Any, linear: LinearModel, places: Array | slice, objective: Objective) -> None:
    size, (_, n_times, n_outputs) = layer.kernel.shape[0], linear.weights.shape
    if isinstance(layer, TimedDiscriminant):
        n_times = layer.input.shape[-1]
    kernel = np.zeros((size // n_times, n_times, n_outputs), np.float32)
    kernel[places] = _spread(linear.weights, n_times) / objective.spread
    layer.set_weights([kernel.reshape(size, n_outputs), objective.standardised(linear.bias)])


def _spread(weights: Array, n_times: int) -> Array:
    """The weights of a window's mean as weights of its time points, if they are not yet."""
    copies = n_times // weights.shape[1]
    return np.repeat(weights, copies, axis=1) / copies


def _shares(scores: list[Array], y: Array, held_out: Samples, prior: Array) -> Array:
    """Stacking: the weights, none negative, whose sum of scores predicts `y` best."""
    target = held_out.target
    parts, weights = np.stack(scores), target.weights(y) / len(y)
    firmness = _PRIOR_EVENTS / (event_numbers(held_out.table).max() + 1)

    def loss(shares: Array) -> tuple[float, Array]:
        losses, slopes = target.loss(np.tensordot(shares, parts, 1), y)
        slope = np.tensordot(parts, slopes * weights[:, None], 2)
        gap = shares - prior
        return weights @ losses + firmness * gap @ gap, slope + 2 * firmness * gap

    shares = minimize(loss, prior, jac=True, bounds=[(0, 20)] * len(prior)).x
    return shares if shares.any() else prior


def _mixed(old: LinearModel, new: LinearDecoder, samples: Samples) -> LinearDecoder:
    """The new discriminant and a pretrained one, whose scores are mapped to the new outputs."""
    if new.tuned is None:
        return new
    samples = samples.take(new.tuned.rows)
    values = np.concatenate([old(chunk) for chunk in samples.chunks()])[:, :, None]
    scores = ArraySamples(values, samples.table, flat_space(len(old.bias)), samples.target)
    mapping = LinearDecoder(new.name, new.balanced, tunes=frozenset()).fit(Training.on(scores))
    assert mapping.tuned is not None
    offset = samples.target.large_offset(samples.y)
    theirs, ours = mapping.tuned.scores - offset, new.tuned.scores - offset
    a, b = _shares([theirs, ours], samples.y - offset, samples, _EVEN)
    weights, bias = old.weights @ mapping.model.weights[:, 0], mapping.model(old.bias[None])[0]
    n_times = max(weights.shape[1], new.model.weights.shape[1])
    weights = a * _spread(weights, n_times) + b * _spread(new.model.weights, n_times)
    model = LinearModel(weights, offset + a * (bias - offset) + b * (new.model.bias - offset))
    tuned = replace(new.tuned, scores=offset + a * theirs + b * ours)
    return replace(new, fitted=model, tuned=tuned)
