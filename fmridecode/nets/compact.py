"""The small nets: the linear model, the HCP CNN and the CNN with a GRU."""

from __future__ import annotations

import keras
import numpy as np
from keras import layers

from fmridecode.nets import parts
from fmridecode.nets.convolutions import smoothed
from fmridecode.nets.layers import BatchToSequence, VolumesToBatch

_MOST_POSITIONS = 2000


def linear(sample_shape: tuple[int, ...], n_classes: int, dropout: float = 0.0) -> keras.Model:
    sample = parts.sample_input(sample_shape)
    # Adam moves every weight at one pace, so without this a large brain would overshoot.
    x = layers.Rescaling(min(1.0, 30 / np.sqrt(np.prod(sample_shape)).item()))(sample)
    return keras.Model(sample, parts.output(parts.scores(x, n_classes, dropout)), name="linear")


def hcp(
    sample_shape: tuple[int, ...],
    n_classes: int,
    width: int = 16,
    depth: int = 3,
    dropout: float = 0.25,
) -> keras.Model:
    """The layers of Yu Zhang's CNN for HCP tasks. Its L2 penalty is the setting `weight_decay`."""
    sample = parts.sample_input(sample_shape)
    x = parts.stem(sample, width, 5, stride=2)
    for stage in range(depth):
        filters = width * 2**stage
        x = parts.unit(parts.unit(parts.unit(x, filters), filters), 2 * filters, stride=2)
        x = layers.Dropout(dropout)(x)
    x = (layers.GlobalAveragePooling3D if len(x.shape) == 5 else layers.GlobalAveragePooling2D)()(x)
    return keras.Model(sample, parts.output(parts.scores(x, n_classes, 0.0)), name="hcp")


def gru(
    sample_shape: tuple[int, ...],
    n_classes: int,
    width: int = 8,
    depth: int = 1,
    dropout: float = 0.25,
) -> keras.Model:
    sample = parts.sample_input(sample_shape)
    x = smoothed(VolumesToBatch()(sample), _MOST_POSITIONS)
    for _ in range(depth):
        x = parts.conv(x, width, 3 if depth > 1 else 1, activation="elu")
    x = layers.Dropout(dropout)(layers.Flatten()(x))
    # Small at first, or the random start would drown what the first steps learn.
    x = layers.Dense(8 * width, kernel_initializer=keras.initializers.RandomNormal(0, 1e-3))(x)
    x = BatchToSequence(sample_shape[-1])(layers.LayerNormalization()(x))
    x = layers.GRU(8 * width, name="gru")(x)
    return keras.Model(sample, parts.output(parts.scores(x, n_classes, 0.0)), name="gru")
