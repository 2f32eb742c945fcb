"""Building blocks that work in 2D and 3D, on any grid, one slice thick too."""

from __future__ import annotations

from typing import Any

import keras
from keras import layers

from fmridecode.nets.layers import Blur, TargetScale

HEAD = "head"
# The name of a layer that stays frozen even in fine-tuning.
FIXED = "fixed"
_WIDEST = 5


def _per_axis(x: Any, size: int) -> tuple[int, ...]:
    return tuple(size if length > 1 else 1 for length in x.shape[1:-1])


def conv(x: Any, filters: int, size: int = 3, stride: int = 1, **keywords: Any) -> Any:
    layer = layers.Conv3D if len(x.shape) == 5 else layers.Conv2D
    sizes, padding = _per_axis(x, size), "same"
    if len(sizes) == 3 and stride == 1 and sizes[0] > 1 and x.shape[1] < _WIDEST:
        # The same sums: oneDNN's gradient is 40 times slower if it must pad so short an axis.
        # Filters of all sizes are treated alike, which keeps the order of a file of weights.
        x, padding = layers.ZeroPadding3D([(n // 2, n // 2) for n in sizes])(x), "valid"
    # One stride for all axes: TensorFlow's kernels for unequal strides are incomplete.
    return layer(max(1, filters), sizes, stride, padding, **keywords)(x)


def normalised(
    x: Any, filters: int, size: int = 3, stride: int = 1, start: Any = "he_normal", **norm: Any
) -> Any:
    x = conv(x, filters, size, stride, use_bias=False, kernel_initializer=start)
    # Studies give few steps per epoch, and the usual 0.99 would lag far behind the weights.
    return layers.BatchNormalization(momentum=0.9, **norm)(x)


def unit(x: Any, filters: int, size: int = 3, stride: int = 1) -> Any:
    """Convolution, batch normalisation and ReLU."""
    return layers.ReLU()(normalised(x, filters, size, stride))


def stem(x: Any, filters: int, size: int = 3, stride: int = 1) -> Any:
    """A net's first unit, whose filters start as small averages."""
    return layers.ReLU()(normalised(x, filters, size, stride, Blur()))


def pool(x: Any, size: int = 2, stride: int = 2) -> Any:
    layer = layers.MaxPooling3D if len(x.shape) == 5 else layers.MaxPooling2D
    return layer(_per_axis(x, size), _per_axis(x, stride), "same")(x)


def halved(x: Any) -> Any:
    layer = layers.AveragePooling3D if len(x.shape) == 5 else layers.AveragePooling2D
    return layer(_per_axis(x, 2), _per_axis(x, 2), "same", dtype="float32")(x)


def scores(x: Any, n_classes: int, dropout: float, name: str = HEAD, **keywords: Any) -> Any:
    """A dense head. It flattens and does not pool: in a registered brain, position is signal."""
    x = layers.Dropout(dropout)(layers.Flatten()(x))
    return layers.Dense(n_classes, kernel_initializer="zeros", name=name, **keywords)(x)


def output(x: Any) -> Any:
    """Probabilities of several classes, or the value of one continuous target."""
    return (layers.Activation("softmax", dtype="float32") if x.shape[-1] > 1 else TargetScale())(x)


def sample_input(sample_shape: tuple[int, ...]) -> Any:
    return keras.Input(sample_shape, name="sample")
