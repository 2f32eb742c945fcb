"""A tuned linear decoder for a part of a net, mixed with a pretrained net's if there is one."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from fmridecode.config.settings import FitSettings
from fmridecode.decoders.base import Training
from fmridecode.decoders.linear.decoder import LinearDecoder, LinearModel
from fmridecode.decoders.stacking import Stack
from fmridecode.records import Array
from fmridecode.samples.base import ArraySamples, Samples
from fmridecode.spaces.regions import flat_space


def discriminant(
    samples: Samples,
    settings: FitSettings,
    tunes: frozenset[str],
    earlier: LinearModel | None = None,
    judges: tuple[int, ...] | None = None,
) -> LinearDecoder:
    decoder = LinearDecoder(
        samples.target.discriminant, settings.class_weights, tunes=tunes, judges=judges
    )
    decoder = decoder.fit(Training.on(samples))
    return decoder if earlier is None else _mixed(earlier, decoder, samples)


def over_times(weights: Array, n_times: int) -> Array:
    """The weights of a window's mean as weights of its time points, if they are not yet."""
    copies = n_times // weights.shape[1]
    return np.repeat(weights, copies, axis=1) / copies


def _mixed(old: LinearModel, new: LinearDecoder, samples: Samples) -> LinearDecoder:
    """Stack the new discriminant with a pretrained one, by their held-out scores."""
    if new.tuned is None:
        return new
    samples = samples.take(new.tuned.rows)
    old, theirs = _for_new_outputs(old, samples, new)
    offset = samples.target.large_offset(samples.y)
    theirs, ours = theirs - offset, new.tuned.scores - offset
    a, b = Stack([theirs, ours], samples.y - offset, samples).shares((0.5, 0.5))
    n_times = max(old.weights.shape[1], new.model.weights.shape[1])
    weights = a * over_times(old.weights, n_times) + b * over_times(new.model.weights, n_times)
    model = LinearModel(weights, offset + a * (old.bias - offset) + b * (new.model.bias - offset))
    tuned = replace(new.tuned, scores=offset + a * theirs + b * ours)
    return replace(new, fitted=model, tuned=tuned)


def _for_new_outputs(
    old: LinearModel, samples: Samples, like: LinearDecoder
) -> tuple[LinearModel, Array]:
    """A pretrained model with the samples' outputs, and its held-out scores of them.

    Its scores are mapped by a small linear decoder. That costs accuracy where there are few
    samples, so they are only rescaled if that does as well, as it does for the same classes.
    """
    target, y = samples.target, samples.y
    values = np.concatenate([old(chunk) for chunk in samples.chunks()])
    scores = ArraySamples(values[:, :, None], samples.table, flat_space(len(old.bias)), target)
    mapping = LinearDecoder(like.name, like.balanced, tunes=frozenset()).fit(Training.on(scores))
    assert mapping.tuned is not None
    if values.shape == y.shape:
        weights = target.weights(y, like.balanced)
        factor = target.temperature(values, y, weights)
        loss = np.average(target.loss(factor * values, y)[0], weights=weights)
        if loss <= np.average(mapping.tuned.losses, weights=weights):
            return LinearModel(factor * old.weights, factor * old.bias), factor * values
    mapped = LinearModel(
        old.weights @ mapping.model.weights[:, 0], mapping.model(old.bias[None])[0]
    )
    return mapped, mapping.tuned.scores
