"""The default net: a CNN of few weights, whose filters start as useful ones, and a linear path."""

from __future__ import annotations

import math
from typing import Any

import keras
import numpy as np
from keras import layers

from fmridecode.nets import parts
from fmridecode.nets.convolutions import SeparableFilter, mesh_filtered, smoothed
from fmridecode.nets.layers import Blend, Discriminant
from fmridecode.spaces.base import Space

# A grid is subsampled to at most this many places, and a mesh of more is thinned once.
_MOST_PLACES = 12_000
# Up to this many features that lie on neither are regions, and are filtered together over time.
_MOST_REGIONS = 2000
# In units of the mesh's spacing, the distance within which vertices or voxels are adjacent.
_ADJACENT = 1.3
_THRESHOLD = 0.75


def default(
    sample_shape: tuple[int, ...],
    n_classes: int,
    width: int | None = None,
    depth: int = 1,
    dropout: float = 0.25,
    time_filters: int = 1,
    space: Space | None = None,
) -> keras.Model:
    x = sample = parts.sample_input(sample_shape)
    if len(sample_shape) == 1:
        x = layers.Reshape((*sample_shape, 1))(x)
    linear = Discriminant(n_classes, name="discriminant")(x)
    on_grid = len(sample_shape) in (3, 4)
    if not on_grid:
        x = layers.Reshape((math.prod(x.shape[1:-1]), x.shape[-1]))(x)
    mesh = space if space and space.spacing_mm and not on_grid else None
    if on_grid or mesh or x.shape[1] > _MOST_REGIONS:
        x = _over_space(_time_courses(x, time_filters), width or 2, depth, mesh)
    else:
        x = _over_time(x, width or 64, depth)
    # Adam moves every weight at one pace, so without this a large head would overshoot.
    x = layers.Rescaling(min(1.0, 60 / math.sqrt(math.prod(x.shape[1:]))))(x)
    blended = Blend(name="blend")([linear, parts.scores(x, n_classes, dropout)])
    return keras.Model(sample, parts.output(blended), name="default")


def _time_courses(x: Any, count: int) -> Any:
    """Filters over the window, which start as its mean and then the slowest cosines."""
    size = x.shape[-1]
    cosines = np.cos(np.pi * np.outer(np.arange(size) + 0.5, np.arange(min(count, size))) / size)
    start = keras.initializers.Constant((cosines / np.linalg.norm(cosines, axis=0)).tolist())
    return layers.Dense(cosines.shape[1], use_bias=False, kernel_initializer=start)(x)


def _over_space(x: Any, width: int, depth: int, mesh: Space | None) -> Any:
    """Smoothed values, and beside them whatever stands out of the noise in either sign."""
    if len(x.shape) > 3:
        x = smoothed(x, _MOST_PLACES)
    elif mesh is not None:
        assert mesh.spacing_mm is not None
        near = mesh.neighbours(_ADJACENT * mesh.spacing_mm)  # never across two structures
        x = mesh_filtered(x, near, x.shape[1] > _MOST_PLACES)
    x, count = _standardised(x), x.shape[-1]
    units = np.arange(width * count)
    signs = np.eye(count)[:, units // width] * (-1.0) ** units
    thresholds = _THRESHOLD * (1 + units % width // 2)
    peaks = layers.Dense(
        len(units),
        "relu",
        kernel_initializer=keras.initializers.Constant((1.5 * signs).tolist()),
        bias_initializer=keras.initializers.Constant((-1.5 * thresholds).tolist()),
    )(x)
    for _ in range(depth - 1):  # each starts as the identity
        if len(x.shape) > 3:
            change = parts.conv(peaks, len(units), kernel_initializer="zeros")
        else:
            change = layers.Dense(len(units), kernel_initializer="zeros")(peaks)
        peaks = layers.ReLU()(peaks + change)
    return layers.Concatenate()([x, peaks])


def _over_time(x: Any, width: int, depth: int) -> Any:
    """Each region's smoothed course, and the mean rectified response of filters across regions."""
    x = layers.Permute((2, 1))(x)
    if x.shape[1] > 2:
        x = SeparableFilter(1.5, 2)(x)
    shape = x.shape[1:]
    x = layers.Reshape(shape)(_standardised(layers.Reshape((math.prod(shape), 1))(x)))
    energy = x = layers.GaussianNoise(0.3)(x)
    for _ in range(depth):
        size = min(3, shape[0])
        energy = layers.Conv1D(width, size, 1, "same", kernel_initializer="lecun_normal")(energy)
        energy = keras.ops.absolute(energy)
    return layers.Concatenate()([layers.Flatten()(x), layers.GlobalAveragePooling1D()(energy)])


def _standardised(x: Any) -> Any:
    """Batch normalisation, so that thresholds are in standard deviations whatever the unit."""
    return layers.BatchNormalization(momentum=0.8, epsilon=1e-10, center=False, scale=False)(x)
