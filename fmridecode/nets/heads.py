"""Finding a net's head, which is its last dense layer, and the body that feeds it."""

from __future__ import annotations

from typing import Any

import keras

from fmridecode.errors import InputError
from fmridecode.nets.parts import HEAD
from fmridecode.nets.torch_nets import TorchBody, TorchNet


def heads_of(model: keras.Model) -> list[Any]:
    """The layers that have a unit per class: ours by name, or else a user's last dense layer."""
    dense = [layer for layer in model.layers if isinstance(layer, keras.layers.Dense)]
    heads = [layer for layer in dense if layer.name.startswith(HEAD)] or dense[-1:]
    later = model.layers[model.layers.index(heads[-1]) + 1 :] if heads else []
    is_last = not any(layer.trainable_weights for layer in later)
    return heads if is_last and all(h.units == model.output_shape[-1] for h in heads) else []


def feeds_softmax(model: keras.Model, head: Any) -> bool:
    """Whether the net's probabilities are the softmax of this layer's weighted sums."""
    layers = model.layers[model.layers.index(head) :]
    activations = [getattr(layer, "activation", None) for layer in layers]
    softmax, linear = keras.activations.softmax, keras.activations.linear
    return activations in ([softmax], [linear, softmax])


def required_heads(model: keras.Model, purpose: str) -> list[Any]:
    if not (heads := heads_of(model)):
        raise InputError(
            f"{purpose} needs a net that ends with a Keras Dense layer, to take as its head. "
            "End it with one, outside any nested model or torch.nn.Module."
        )
    return heads


def has_body(model: keras.Model) -> bool:
    """Whether it has a head, and trainable weights before that."""
    if (module := _torch_net(model)) is not None:
        return len(module.trainable_weights) > len(list(module.head.parameters()))
    return bool(heads_of(model) and body_of(model).weights)


def body_of(model: keras.Model, purpose: str = "This") -> keras.Model:
    """The same weights, giving a flat float32 row of the main head's inputs for each sample."""
    if (module := _torch_net(model)) is not None:
        features = TorchBody(module)(model.inputs[0])
    else:
        heads = required_heads(model, purpose)
        features = next((head for head in heads if head.name == HEAD), heads[-1]).input
    # Named, since a loaded net may already have the name that Keras would choose.
    flat = keras.layers.Flatten("channels_last", dtype="float32", name="head_inputs")
    return keras.Model(model.inputs[0], flat(features))


def _torch_net(model: keras.Model) -> TorchNet | None:
    modules = (layer for layer in model.layers if isinstance(layer, TorchNet))
    return next((module for module in modules if module.head is not None), None)
