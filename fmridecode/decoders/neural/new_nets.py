"""The net that a fold starts from: newly built, or a copy of a trained one."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import keras

from fmridecode.config.models import traits_of
from fmridecode.config.settings import NeuralSettings
from fmridecode.decoders.base import Training
from fmridecode.decoders.neural.engine import Engine
from fmridecode.decoders.neural.inference import ordered_flow
from fmridecode.errors import InputError
from fmridecode.nets.catalogue import Built, built_net
from fmridecode.nets.heads import required_heads
from fmridecode.nets.layers import Blend, Discriminant
from fmridecode.nets.outputs import split_offset
from fmridecode.nets.parts import FIXED
from fmridecode.nets.saving import check_config
from fmridecode.nets.torch_nets import TorchNet
from fmridecode.samples.base import Samples

if TYPE_CHECKING:
    from fmridecode.decoders.neural.decoder import NeuralDecoder

_BATCHES_FOR_STATISTICS = 2


def new_net(
    decoder: NeuralDecoder,
    training: Training,
    pretrained: tuple[keras.Model, list[str]] | None,
    engine: Engine,
) -> Built:
    """The same fold always gets the same initial weights."""
    settings, train = decoder.settings, training.train
    outputs = train.target.outputs
    with ordered_flow(train, settings) as flow:
        shape, n_samples = flow.sample_shape, flow.n_samples
    seed = settings.seed + training.fold
    if pretrained is not None:
        keras.utils.set_random_seed(seed)
        net = split_offset(pretrained[0])[0]
        return Built(_transferred(net, shape, len(outputs), keep_head=pretrained[1] == outputs))
    options = settings.model_dump(include={"width", "depth", "dropout", "time_filters"})

    def build() -> Built:
        keras.utils.set_random_seed(seed)
        model = decoder.builder or settings.model
        return built_net(shape, len(outputs), model, train.space, n_samples, **options)

    with _precision(settings.mixed_precision, engine):
        built = build()
        if not traits_of(settings.model).builder:
            _require_apart(built.net, build().net)
    check_config(keras.saving.serialize_keras_object(built.net), f"The model {settings.model}")
    return built


def _require_apart(one: keras.Model, other: keras.Model) -> None:
    """A net that kept its weights from one fold to the next would have learned from its test."""

    def identities(model: keras.Model) -> set[int]:
        is_torch = keras.backend.backend() == "torch"  # each wrapper has variables of its own
        return {id(each.value if is_torch else each) for each in model.trainable_weights}

    if identities(one) & identities(other):
        raise InputError(
            "The model's function returns the same trainable layers each time, so each fold would "
            "be tested on what the last has learned. Make them inside it. To start from given "
            "weights, use keras.models.clone_model and set_weights there."
        )


def measure_statistics(model: keras.Model, train: Samples, settings: NeuralSettings) -> None:
    """Give an untrained net's batch normalisation the means and variances of a few batches."""
    layers = [each for each in model.layers if isinstance(each, keras.layers.BatchNormalization)]
    for own in (each.module for each in model.layers if isinstance(each, TorchNet)):
        layers += [each for each in own.modules() if hasattr(each, "running_mean")]
    if not layers:
        return
    momenta = [layer.momentum for layer in layers]
    with ordered_flow(train, settings, shuffle=True, seed=settings.seed) as flow:
        for count, (x, _) in enumerate(itertools.islice(flow, _BATCHES_FOR_STATISTICS)):
            for layer in layers:
                # A running mean. Keras's momentum is the old value's share, and PyTorch's the new.
                layer.momentum = (count if isinstance(layer, keras.Layer) else 1) / (count + 1)
            model(x, training=True)
    for layer, momentum in zip(layers, momenta, strict=True):
        layer.momentum = momentum


def freeze_body(model: keras.Model, frozen: bool) -> None:
    """Freeze or thaw all but the heads. Frozen batch normalisation keeps its statistics too."""
    heads = required_heads(model, "--from-model")
    for layer in model.layers:
        if layer not in heads and layer.name != FIXED:
            layer.trainable = not frozen


@contextmanager
def _precision(mixed: bool, engine: Engine) -> Iterator[None]:
    """Mixed precision: bfloat16, which has float32's range, or float16 where a device lacks it."""
    before = keras.config.dtype_policy()
    if mixed:
        half = "bfloat16" if engine.has_bfloat16() else "float16"
        keras.config.set_dtype_policy(f"mixed_{half}")
    try:
        yield
    finally:
        keras.config.set_dtype_policy(before)


def blank_copy(pretrained: keras.Model, shape: tuple[int, ...], n_classes: int) -> keras.Model:
    """A net's architecture with new weights, for this many outputs."""
    pretrained = split_offset(pretrained)[0]
    if (known := tuple(pretrained.inputs[0].shape[1:])) != shape:
        raise InputError(
            f"The model of --from-model takes samples of shape {known}, not {shape}. "
            "Give the loader that it was trained with, or none."
        )
    heads = {head.name for head in required_heads(pretrained, "--from-model")}

    def clone(layer: Any) -> Any:
        config = layer.get_config()
        if layer.name in heads or isinstance(layer, Discriminant):
            config["units"] = n_classes
        return type(layer).from_config(config)

    return keras.models.clone_model(pretrained, clone_function=clone)


def _transferred(
    pretrained: keras.Model, shape: tuple[int, ...], n_classes: int, keep_head: bool
) -> keras.Model:
    """A copy of a net's body, under its own head or a new one."""
    model = blank_copy(pretrained, shape, n_classes)
    heads = {head.name for head in required_heads(pretrained, "--from-model")}
    for layer in pretrained.layers:
        is_new_head = layer.name in heads and not keep_head
        if layer.weights and not (is_new_head or isinstance(layer, Discriminant | Blend)):
            model.get_layer(layer.name).set_weights(layer.get_weights())
    return model
