"""A net's outputs for samples, and what its head sees of them, in order."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np

from fmridecode.config.settings import NeuralSettings
from fmridecode.decoders.linear.features import BUDGET_BYTES
from fmridecode.decoders.neural.backends.base import Forward, backend
from fmridecode.flow.batches import Flow
from fmridecode.flow.readers import Scatter
from fmridecode.nets.heads import body_of
from fmridecode.nets.outputs import class_scores, split_offset
from fmridecode.records import Array
from fmridecode.samples.base import VALUES_AT_ONCE, ArraySamples, MappedSamples, Samples
from fmridecode.spaces.base import Space
from fmridecode.spaces.regions import flat_space


def ordered_flow(
    samples: Samples, settings: NeuralSettings, labelled: bool = False, **options: Any
) -> Flow:
    """An unshuffled flow. A prefetch process would take longer to start than one pass gains."""
    size, cnn = settings.batch_size, settings.cnn
    return samples.flow(labelled, batch_size=size, cnn=cnn, prefetch=0, **options)


def pooled(forward: Forward, flow: Flow, dtype: type = float) -> Array:
    """One row per window. In 2D, that is the mean over the window's slices."""
    outputs = np.concatenate([np.asarray(forward(x), dtype) for x, _ in flow])
    return outputs.reshape(len(flow.windows), -1, *outputs.shape[1:]).mean(axis=1)


def outputs_of(
    model: keras.Model, samples: Samples, settings: NeuralSettings, dtype: type = float
) -> Array:
    with ordered_flow(samples, settings) as flow:
        return pooled(backend().forward(model), flow, dtype)


def shuffled_outputs(
    model: keras.Model, samples: Samples, settings: NeuralSettings, seeds: range
) -> list[Array]:
    """Model randomisation (Adebayo et al., 2018): the outputs with each layer's weights shuffled.

    That keeps their sizes and nothing that was learned. The weights are put back afterwards.
    """
    forward, variables, outputs = backend().forward(model), model.weights, []
    trained = [keras.ops.convert_to_numpy(variable).copy() for variable in variables]
    try:
        with ordered_flow(samples, settings, cache=True) as flow:
            for seed in seeds:
                random = np.random.default_rng([seed, 30])
                for variable, values in zip(variables, trained, strict=True):
                    variable.assign(random.permutation(values.ravel()).reshape(values.shape))
                outputs.append(pooled(forward, flow))
    finally:
        for variable, values in zip(variables, trained, strict=True):
            variable.assign(values)
    return outputs


def window_scorer(net: keras.Model, space: Space, cnn: str) -> Callable[[Array], Array]:
    """Scores of one window of (features, time). The net is compiled once, and needs no flow."""
    net, offset = split_offset(net)
    forward, layouts = backend().forward(class_scores(net)), space.layouts(cnn)
    x = np.empty((len(layouts), *net.inputs[0].shape[1:]), np.float32)
    scatters = [Scatter(layout.places, x.shape[-1]) for layout in layouts]

    def scores(window: Array) -> Array:
        for layout, scatter, out in zip(layouts, scatters, x, strict=True):
            scatter(window[layout.columns], out)
        return np.asarray(offset + np.asarray(forward(x), float).mean(axis=0))

    return scores


def head_inputs(model: keras.Model, samples: Samples, settings: NeuralSettings) -> Samples:
    """Samples for a linear decoder: in memory if they are few, else computed on each reading."""
    body = body_of(model)
    space = flat_space(body.output_shape[-1])
    inputs = _Computed(samples, backend().forward(body), space, 1, settings)
    if 4 * len(samples) * space.n_features > BUDGET_BYTES:
        return inputs
    return ArraySamples.of(inputs)


@dataclass(eq=False)
class _Computed(MappedSamples):
    """Its function is a net's, so it takes batches of the net's input rather than chunks."""

    settings: NeuralSettings

    def chunks(self) -> Iterator[Array]:
        with ordered_flow(self.original, self.settings) as flow:
            step = max(1, VALUES_AT_ONCE // (self.space.n_features * flow.samples_per_window))
        for start in range(0, len(self), step):
            part = self.original.take(np.arange(len(self))[start : start + step])
            with ordered_flow(part, self.settings) as flow:
                yield pooled(self.function, flow, np.float32)[:, :, None]
