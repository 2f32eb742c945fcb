"""Our own layers and initializer. Saved models store their names, which must never change."""

from __future__ import annotations

import math
from typing import Any

import keras
import numpy as np
from keras import ops

# Keras saves a layer's arguments itself, if they are plain Python values. The others must be named
# `kwargs`, or Keras 3.9 saves the layer without its name.
register = keras.saving.register_keras_serializable(package="fmridecode")
Shape = tuple[Any, ...]
_BLUR_SIGMA_VOXELS = 0.8


class Float32Layer(keras.layers.Layer):
    """A layer that mixed precision leaves alone."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})


@register
class Discriminant(Float32Layer):
    """Class scores that are linear in the window's mean. They are fitted in closed form."""

    def __init__(self, units: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.units = units

    def build(self, shape: Shape) -> None:
        size = (math.prod(shape[1:-1]), self.units)
        self.kernel = self.add_weight(size, "zeros", trainable=False)
        self.bias = self.add_weight((self.units,), "zeros", trainable=False)

    def call(self, x: Any) -> Any:
        size = x.shape[-1]  # a product, since `mean` is slow along a short last axis
        mean = ops.matmul(ops.reshape(x, (-1, size)), ops.full((size, 1), 1 / size))
        return ops.matmul(ops.reshape(mean, (-1, self.kernel.shape[0])), self.kernel) + self.bias


@register
class TimedDiscriminant(Discriminant):
    """As `Discriminant`, with a weight for every time point."""

    def build(self, shape: Shape) -> None:
        super().build((*shape, 1))

    def call(self, x: Any) -> Any:
        return ops.matmul(ops.reshape(x, (-1, self.kernel.shape[0])), self.kernel) + self.bias


@register
class Denoise(keras.layers.Layer):
    """Damps noise patterns in each volume. Only saved default nets of release 1.0 have it."""

    def __init__(self, components: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.components = components

    def build(self, shape: Shape) -> None:
        size = (self.components, math.prod(shape[1:-1]))
        self.patterns = self.add_weight(size, "zeros", trainable=False)

    def call(self, x: Any) -> Any:
        flat = ops.reshape(x, (-1, self.patterns.shape[1], x.shape[-1]))
        noise = ops.matmul(ops.transpose(self.patterns), ops.matmul(self.patterns, flat))
        return x - ops.reshape(noise, (-1, *x.shape[1:]))


@register
class Blend(Float32Layer):
    """A weighted sum of the linear and the convolutional scores. It starts as the latter alone."""

    def build(self, _: Any) -> None:
        start = keras.initializers.Constant([0.0, 1.0])
        self.shares = self.add_weight((2,), start, trainable=False)

    def call(self, scores: list[Any]) -> Any:
        return self.shares[0] * scores[0] + self.shares[1] * scores[1]


@register
class TargetScale(Float32Layer):
    """From standard scores to a continuous target's own units. At first, they are the same."""

    def build(self, _: Any) -> None:
        start = keras.initializers.Constant([0.0, 1.0])
        self.moments = self.add_weight((2,), start, trainable=False)

    def call(self, x: Any) -> Any:
        return self.moments[0] + self.moments[1] * x


@register
class MainOutput(Float32Layer):
    """Passes on its first input. The others are auxiliary heads, which only training reads."""

    def call(self, outputs: list[Any]) -> Any:
        return ops.copy(outputs[0])


@register
class VolumesToBatch(keras.layers.Layer):
    """(batch, ..., block) becomes (batch × block, ..., 1), so one CNN sees each volume alone."""

    def call(self, x: Any) -> Any:
        return ops.reshape(ops.moveaxis(x, -1, 1), (-1, *x.shape[1:-1], 1))

    def compute_output_shape(self, shape: Shape) -> Shape:
        return (None, *shape[1:-1], 1)


@register
class BatchToSequence(keras.layers.Layer):
    """(batch × block, features) becomes (batch, block, features)."""

    def __init__(self, block: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.block = block

    def call(self, x: Any) -> Any:
        return ops.reshape(x, (-1, self.block, x.shape[-1]))

    def compute_output_shape(self, shape: Shape) -> Shape:
        return (None, self.block, shape[-1])


@register
class Blur(keras.initializers.Initializer):
    """First filters that start as small averages over space and over the window, of either sign.

    The response is smooth and slow, and much weaker than the noise. Filters of random signs cancel
    it, and a deep net then learns the noise of its training windows before it finds the signal.
    """

    def __call__(self, shape: Shape, dtype: Any = None) -> Any:
        *space, volumes, filters = shape
        distances = sum((axis - axis.mean()) ** 2 for axis in np.indices(space))
        bell = np.exp(-distances / (2 * _BLUR_SIGMA_VOXELS**2))[..., None, None]
        pattern = bell * np.ones((volumes, 1)) * (-1) ** np.arange(filters)
        # The same size as He's initialisation.
        pattern *= np.sqrt(2 * filters) / np.linalg.norm(pattern)
        sizes = ops.abs(keras.random.normal((*space, 1, filters), dtype=dtype))
        return sizes * ops.convert_to_tensor(pattern, dtype=sizes.dtype)
