"""Nets by name, users' own nets, and the contract that all of them meet."""

from __future__ import annotations

import importlib.util
import inspect
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np

from fmridecode._runtime.text import require_content
from fmridecode.config.models import Architecture, ModelFile, architecture_of, traits_of
from fmridecode.errors import InputError, listed
from fmridecode.nets import parts
from fmridecode.nets.layers import MainOutput
from fmridecode.nets.torch_nets import TorchNet, remember
from fmridecode.spaces.base import Space

Builder = Callable[..., Any]


def build_model(
    cnn: str, sample_shape: Sequence[int], n_classes: int, model: str = "default", **options: Any
) -> keras.Model:
    """Build a net for `model.fit`.

    Of the default net, `fit` trains the CNN, which is a whole decoder. `add_linear_path` can then
    add the linear path. Of Inception, it trains only the main head.

    Args:
        cnn: `"2d"` or `"3d"`, as the flow has it.
        sample_shape: The flow's `sample_shape`.
        n_classes: The number of classes, or 1 for a continuous target.
        model: A name from `fmridecode models`, or `FILE.py:FUNCTION`.
        **options: `width`, `depth`, `dropout` and `time_filters`, as in `train`. On a surface,
            `space=study.space` lets the default net pool over the mesh. Its penalties suit 500
            training samples; for far more or fewer, give `n_samples=flow.n_samples`.

    Returns:
        A compiled Keras model.

    Raises:
        InputError: The model is unknown, or does not take this shape or these options.

    Example:
        >>> with fd.open_study("study", task="motor").flow(shuffle=True) as flow:
        ...     model = fd.build_model("3d", flow.sample_shape, len(flow.classes))
        ...     history = model.fit(flow.keras_dataset(), verbose=0)
    """
    if str(cnn).lower() not in ("2d", "3d"):
        raise InputError(f"cnn is '2d' or '3d', not {cnn!r}.")
    traits, n_axes = traits_of(model), int(cnn[0]) + 1
    if traits.builder and not traits.is_linear and len(sample_shape) not in (1, 2, n_axes):
        raise InputError(
            f"A {cnn} net takes samples of {n_axes} axes, the last being time, not the shape "
            f"{tuple(sample_shape)}. Give the flow the same cnn, or use model='linear', which "
            "takes any shape."
        )
    net = build_net(sample_shape, n_classes, model, **options)
    if isinstance(net.layers[-1], MainOutput):  # `fit` has a target for one head only
        net = keras.Model(net.inputs[0], net.layers[-1].input[0], name=net.name)
    loss, metric = ("categorical_crossentropy", "accuracy") if n_classes > 1 else ("mse", "mae")
    net.compile(keras.optimizers.Adam(1e-3), loss, metrics=[metric])
    return net


@dataclass(frozen=True)
class Built:
    """A net that meets our contract. For a user's that came compiled, that model too."""

    net: keras.Model
    compiled: keras.Model | None = None
    # Whether the user's model gave scores, to which a softmax was added.
    gave_scores: bool = False


def build_net(
    sample_shape: Sequence[int], n_classes: int, model: str | Builder, **options: Any
) -> keras.Model:
    return built_net(sample_shape, n_classes, model, **options).net


def built_net(
    sample_shape: Sequence[int],
    n_classes: int,
    model: str | Builder,
    space: Space | None = None,
    n_samples: int | None = None,
    **options: Any,
) -> Built:
    shape, name = tuple(int(size) for size in sample_shape), getattr(model, "__name__", str(model))
    builder = model if callable(model) else builder_of(model)
    traits = Architecture() if callable(model) else traits_of(model)
    if traits.needs_grid and len(shape) not in (3, 4):
        raise InputError(
            f"The {name} net needs samples on a 2D or 3D grid, and these have the shape {shape}. "
            "Use --model default, linear or a classical decoder."
        )
    if traits.fits_the_study:
        has_places = space is not None and shape[:-1] == (space.n_features,)
        options |= {"space": space if has_places else None, "n_samples": n_samples}
    options = {key: value for key, value in options.items() if value is not None}
    try:
        inspect.signature(builder).bind(shape, n_classes, **options)
    except TypeError as error:
        raise InputError(
            f"The model {name} cannot be built as f(sample_shape, n_classes, **{options}): "
            f"{error}. Drop the setting, or add it to the function."
        ) from None
    with _time_last():
        net = builder(shape, int(n_classes), **options)
        if _is_torch_module(net):
            net = TorchNet.as_model(net, builder, shape, int(n_classes), options)
        if traits.builder:
            sample, outputs, gave_scores = net.inputs[0], net.outputs, False
        else:
            sample, outputs, gave_scores = _checked(net, shape, n_classes, name)
    output = outputs[0] if len(outputs) == 1 else MainOutput()(list(outputs))
    compiled = net if net.compiled else None
    return Built(keras.Model(sample, output, name=net.name), compiled, gave_scores)


def _is_torch_module(net: Any) -> bool:
    torch = sys.modules.get("torch")
    if not (torch and isinstance(net, torch.nn.Module)) or isinstance(net, keras.Layer):
        return False
    if (name := keras.backend.backend()) != "torch":
        raise InputError(
            f"The model is a torch.nn.Module, and Keras's backend is {name}. Set "
            "KERAS_BACKEND=torch before Python starts."
        )
    return True


def builder_of(model: str) -> Builder:
    if (file := ModelFile.parse(model)) is not None:
        return _users_builder(file.path, file.function)
    architecture = architecture_of(model)
    module, function = architecture.builder.split(".")
    builder = getattr(importlib.import_module(f"fmridecode.nets.{module}"), function)
    return partial(builder, **architecture.options)


@contextmanager
def _time_last() -> Iterator[None]:
    """Whatever the user's keras.json says, the channels of our samples are their last axis."""
    before = keras.config.image_data_format()
    keras.config.set_image_data_format("channels_last")
    try:
        yield
    finally:
        keras.config.set_image_data_format(before)


def _users_builder(path: Path, function: str) -> Builder:
    require_content(path)
    spec = importlib.util.spec_from_file_location(f"user_model_{path.stem}", path)
    if spec is None or spec.loader is None:
        raise InputError(f"{path} is not a Python file. Write --model as FILE.py:FUNCTION.")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        raise InputError(f"{path} cannot be imported: {error!r}. Correct the file.") from error
    if not callable(builder := getattr(module, function, None)):
        names = [name for name, value in vars(module).items() if inspect.isfunction(value)]
        raise InputError(f"{path} has no function '{function}'. It has: {listed(names)}.")
    remember(builder)
    return builder


def _checked(
    net: Any, shape: tuple[int, ...], n_classes: int, model: str
) -> tuple[Any, list[Any], bool]:
    """The input of a user's net, its heads as probabilities, and whether the first gave scores."""
    if not isinstance(net, keras.Model):
        raise InputError(
            f"The model {model} returned {type(net).__name__}. Return a keras.Model or, "
            "under PyTorch, a torch.nn.Module."
        )
    probe = np.random.default_rng(0).standard_normal((2, *shape), np.float32)
    try:
        if isinstance(net, keras.Sequential) and not net.built:
            net.build((None, *shape))
        if getattr(net, "inputs", None):
            sample, outputs = net.inputs[0], list(net.outputs)
        else:  # it has no graph yet, and the probe would fix its batch size
            sample = parts.sample_input(shape)
            outputs = keras.tree.flatten(net(sample))
        tried = [keras.ops.convert_to_numpy(y) for y in keras.tree.flatten(net(probe))]
    except (ValueError, RuntimeError) as error:  # the latter is PyTorch's
        raise InputError(
            f"The model {model} does not take samples of shape {shape}: {error!s:.400}"
        ) from None
    if any(y.shape != (2, n_classes) for y in tried):
        raise InputError(
            f"The model {model} gives the shape {listed(y.shape[1:] for y in tried)} for a sample. "
            f"It must give one value for each of the {n_classes} classes."
        )
    main = outputs[0]
    for index, y in enumerate(tried):
        sum_to_one = np.allclose(y.astype(float).sum(axis=1), 1, atol=0.02)
        if n_classes == 1 or (y < 0).any() or not sum_to_one:
            outputs[index] = parts.output(outputs[index])
    return sample, outputs, outputs[0] is not main
