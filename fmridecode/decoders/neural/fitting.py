"""One fold, from a new or transferred net to a trained one."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import keras

from fmridecode._runtime.progress import log
from fmridecode.config.settings import FitSettings
from fmridecode.decoders.base import Training
from fmridecode.decoders.neural import linear_path
from fmridecode.decoders.neural.backends.base import backend
from fmridecode.decoders.neural.engine import Engine
from fmridecode.decoders.neural.inference import ordered_flow
from fmridecode.decoders.neural.loop import History, Phase, best_epoch, run_phase
from fmridecode.decoders.neural.objectives import objective_for
from fmridecode.decoders.neural.recorder import Recorder
from fmridecode.errors import InputError
from fmridecode.nets.catalogue import build_net, set_target_scale, split_offset, with_offset
from fmridecode.nets.layers import Blend, Discriminant
from fmridecode.nets.parts import HEAD
from fmridecode.nets.saving import check_config
from fmridecode.samples.base import Samples

if TYPE_CHECKING:
    from fmridecode.decoders.neural.decoder import NeuralDecoder

_FINE_TUNING_RATE = 0.1


def fit_net(
    decoder: NeuralDecoder, training: Training, folder: Path
) -> tuple[keras.Model, dict[str, Any]]:
    """The trained net and what was chosen. Only the chief's net is whole."""
    settings, engine, train = decoder.settings, decoder.engine or Engine(), training.train
    pretrained = decoder.pretrained() if decoder.pretrained else None
    keras.utils.set_random_seed(settings.seed + training.fold)
    objective = objective_for(train.target, train.y, settings)
    model = _new_net(decoder, train, pretrained)
    check_config(keras.saving.serialize_keras_object(model), f"The model {settings.model}")
    set_target_scale(model, objective.centre - objective.offset, objective.spread)
    choices: dict[str, Any] = {}
    history: History = []
    recorder = Recorder(folder)
    for name, epochs, rate in _phases(settings):
        if pretrained is not None:
            _freeze_body(model, name == "head")
        phase = Phase(
            training=training,
            name=name,
            earlier=list(history),
            epochs=epochs,
            last_epoch=decoder.last_epoch,
            settings=settings.model_copy(update={"learning_rate": rate}),
            objective=objective,
            checkpoint=folder / f"checkpoint-{name}.npz",
            on_epoch=recorder.record,
        )
        history += run_phase(engine, linear_path.trained_part(model), phase)
    if engine.is_chief:
        recorder.record(history)
    if engine.is_chief and linear_path.has_linear_path(model):
        known, earlier = training.known, pretrained[0] if pretrained else None
        log.info(
            "%s: fitting the head and the linear path on %d samples.", training.label, len(known)
        )
        model, fitted = linear_path.fit_paths(model, known, objective, settings, earlier)
        choices |= fitted
    choices["parameters"] = int(model.count_params())
    choices |= {"epochs": len(history), "best_epoch": best_epoch(history)}
    return with_offset(model, objective.offset), choices


def _phases(settings: FitSettings) -> Iterator[tuple[str, int, float]]:
    yield "head" if settings.freeze == "body" else "all", settings.epochs, settings.learning_rate
    if settings.fine_tune_epochs:
        yield "fine-tuning", settings.fine_tune_epochs, settings.learning_rate * _FINE_TUNING_RATE


def _new_net(
    decoder: NeuralDecoder, train: Samples, pretrained: tuple[keras.Model, list[str]] | None
) -> keras.Model:
    settings, outputs = decoder.settings, train.target.outputs
    with ordered_flow(train, settings) as flow:
        shape = flow.sample_shape
    if pretrained is not None:
        net = split_offset(pretrained[0])[0]
        return _transferred(net, shape, len(outputs), keep_head=pretrained[1] == outputs)
    options = settings.model_dump(include={"width", "depth", "dropout", "time_filters"})
    with _precision(settings.mixed_precision):
        return build_net(
            shape, len(outputs), decoder.builder or settings.model, train.space, **options
        )


@contextmanager
def _precision(mixed: bool) -> Iterator[None]:
    """Mixed precision: bfloat16, which has float32's range, or float16 where a device lacks it."""
    before = keras.config.dtype_policy()
    if mixed:
        half = "bfloat16" if backend().has_bfloat16() else "float16"
        keras.config.set_dtype_policy(f"mixed_{half}")
    try:
        yield
    finally:
        keras.config.set_dtype_policy(before)


def _head_names(model: keras.Model) -> set[str]:
    """The layers that have a unit per class: ours by name, or else a user's last dense layer."""
    dense = [layer for layer in model.layers if isinstance(layer, keras.layers.Dense)]
    heads = [layer for layer in dense if layer.name.startswith(HEAD)] or dense[-1:]
    later = model.layers[model.layers.index(heads[-1]) + 1 :] if heads else []
    if (
        not heads
        or any(head.units != model.output_shape[-1] for head in heads)
        or any(layer.trainable_weights for layer in later)
    ):
        raise InputError(
            "The model of --from-model does not end with a Dense layer to take as its head. "
            "End it with one, outside any nested model."
        )
    return {head.name for head in heads}


def _transferred(
    pretrained: keras.Model, shape: tuple[int, ...], n_classes: int, keep_head: bool
) -> keras.Model:
    """A copy of a net's body, under its own head or a new one."""
    if (known := tuple(pretrained.inputs[0].shape[1:])) != shape:
        raise InputError(
            f"The model of --from-model takes samples of shape {known}, not {shape}. "
            "Give the loader that it was trained with, or none."
        )
    heads = _head_names(pretrained)

    def clone(layer: Any) -> Any:
        config = layer.get_config()
        if layer.name in heads or isinstance(layer, Discriminant):
            config["units"] = n_classes
        return type(layer).from_config(config)

    model = keras.models.clone_model(pretrained, clone_function=clone)
    for layer in pretrained.layers:
        is_new_head = layer.name in heads and not keep_head
        if layer.weights and not (is_new_head or isinstance(layer, Discriminant | Blend)):
            model.get_layer(layer.name).set_weights(layer.get_weights())
    return model


def _freeze_body(model: keras.Model, frozen: bool) -> None:
    """Freeze or thaw all but the heads. Frozen batch normalisation keeps its statistics too."""
    heads = _head_names(model)
    for layer in model.layers:
        if layer.name not in heads:
            layer.trainable = not frozen
