"""The default net: a CNN of the mean response and of log power, beside a linear path."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
from keras import layers

from fmridecode._runtime.progress import log
from fmridecode.nets import parts
from fmridecode.nets.convolutions import SeparableFilter, constant
from fmridecode.nets.geometry import Geometry, geometry_of
from fmridecode.nets.layers import Blend, Discriminant
from fmridecode.nets.power import Fluctuations, GroupLasso, LeadingMixtures, Log, Square, WindowMean
from fmridecode.spaces.base import Space

# The layer that joins the head's inputs. The first of them is the mean response.
_FEATURES = "features"
# The penalties suit this many training samples, and fall with the root of their number.
USUAL_SAMPLES = 500
# A shorter window says too little of how places vary together.
_FEWEST_VOLUMES = 4
_THRESHOLD = 0.75
_MIXTURES_OF_REGIONS, _MIXTURES_OF_CELLS = 256, 128
_SLOW_FILTERS = 64
# In standard deviations of the input, during training.
_COURSE_NOISE, _MIXTURE_NOISE = 0.3, 0.4
# The group lasso on the mixtures' weights, for each place that they could draw on.
_MIXTURE_PENALTY = 1e-4


@dataclass(frozen=True)
class _Features:
    """Inputs of the head, of unit variance. The last axis of `values` is one place's channels.

    Adam moves every weight at one pace, so many features are scaled down to a total norm of
    `norm`, or the head would overshoot. `penalty` is the group lasso's strength before that.
    """

    values: Any
    norm: float
    penalty: float

    @property
    def size(self) -> int:
        return int(math.prod(self.values.shape[1:]))

    @property
    def scale(self) -> float:
        return min(3.0, self.norm / math.sqrt(self.size))

    def flat(self) -> Any:
        return layers.Rescaling(self.scale)(layers.Flatten()(self.values))

    def segment(self, sparsity: float) -> tuple[int, int, float]:
        channels = self.values.shape[-1] if len(self.values.shape) > 2 else 1
        strength = sparsity * self.penalty * self.scale * math.sqrt(channels)
        return self.size // channels, channels, strength


def default(
    sample_shape: tuple[int, ...],
    n_classes: int,
    width: int | None = None,
    depth: int = 1,
    dropout: float = 0.25,
    time_filters: int = 1,
    space: Space | None = None,
    n_samples: int = USUAL_SAMPLES,
) -> keras.Model:
    x = sample = parts.sample_input(sample_shape)
    if len(sample_shape) == 1:
        x = layers.Reshape((*sample_shape, 1))(x)
    linear = Discriminant(n_classes, name="discriminant")(x)
    if len(sample_shape) not in (3, 4):
        x = _places_by_time(x)
    sparsity = math.sqrt(USUAL_SAMPLES / n_samples)
    if (geometry := geometry_of(x.shape[1:-1], space)) is None:
        if time_filters != 1:
            log.warning(
                "The setting time_filters has no effect on regions, whose courses are kept."
            )
        features = _of_regions(x, width or _MIXTURES_OF_REGIONS, depth, sparsity)
    else:
        features = _of_places(x, geometry, width or 2, depth, time_filters, sparsity)
    x = layers.Concatenate(name=_FEATURES)([each.flat() for each in features])
    lasso = GroupLasso([each.segment(sparsity) for each in features])
    scores = parts.scores(x, n_classes, dropout, kernel_regularizer=lasso)
    return keras.Model(sample, parts.output(Blend(name="blend")([linear, scores])), name="default")


def feature_columns(model: keras.Model) -> list[slice]:
    """The head's inputs by kind, of which the first is the mean response. A net of 1.x has one."""
    joined = [layer.input for layer in model.layers if layer.name == _FEATURES]
    kinds = joined[0] if joined else [model.get_layer(parts.HEAD).input]
    edges = itertools.accumulate((int(kind.shape[-1]) for kind in kinds), initial=0)
    return [slice(*pair) for pair in itertools.pairwise(edges)]


def _of_places(
    x: Any, geometry: Geometry, width: int, depth: int, time_filters: int, sparsity: float
) -> list[_Features]:
    """The mean response, the power of local filters, and the coupling of distant cells."""
    mean = WindowMean()(x)
    courses = mean if time_filters == 1 else _time_courses(x, time_filters)
    response = _with_peaks(_standardised(geometry.smoothed(courses)), width, depth)
    power = _logged(geometry.local_power(_standardised(mean)))
    features = [_Features(response, norm=60, penalty=0.03), _Features(power, norm=60, penalty=0.06)]
    if x.shape[-1] >= _FEWEST_VOLUMES:
        # Not z-scored: a cell that holds a network varies more than one of noise, which helps.
        cells = Fluctuations(z_score=False)(_time_by_places(geometry.cells(x)))
        coupling = _mixture_power(cells, _MIXTURES_OF_CELLS, sparsity, pull=0.4)
        features.append(_Features(coupling, norm=24, penalty=0.01))
    return features


def _of_regions(x: Any, width: int, depth: int, sparsity: float) -> list[_Features]:
    """Each region's smoothed course and variance, and the power of mixtures of regions."""
    course = x = _time_by_places(x)
    if x.shape[1] > 2:
        course = _alike(SeparableFilter(sigma=1.5, stride=2)(x))
    course = layers.GaussianNoise(_COURSE_NOISE)(course)
    # Random and fixed, so that they cannot memorise and may be judged with the mean response.
    slow = layers.Conv1D(
        _SLOW_FILTERS,
        min(3, course.shape[1]),
        padding="same",
        kernel_initializer="lecun_normal",
        trainable=False,
        name=parts.FIXED,
    )(course)
    sizes = layers.GlobalAveragePooling1D()(keras.ops.absolute(slow))
    response = layers.Concatenate()([layers.Flatten()(course), sizes])
    features = [_Features(response, norm=30, penalty=0.03)]
    if x.shape[1] >= _FEWEST_VOLUMES:
        variances = _logged(_mean_square(Fluctuations(z_score=False)(x)))
        features.append(_Features(variances, norm=12, penalty=0.05))
        x = Fluctuations(z_score=True)(x)
    for _ in range(depth - 1):
        x = layers.Conv1D(width, min(3, x.shape[1]), padding="same", activation="elu")(x)
    return [
        *features,
        _Features(_mixture_power(x, width, sparsity, pull=0), norm=24, penalty=0.004),
    ]


def _time_courses(x: Any, count: int) -> Any:
    """Filters over the window, which start as its mean and then the slowest cosines."""
    size = x.shape[-1]
    cosines = np.cos(np.pi * np.outer(np.arange(size) + 0.5, np.arange(min(count, size))) / size)
    start = constant(cosines / np.linalg.norm(cosines, axis=0))
    return layers.Dense(cosines.shape[1], use_bias=False, kernel_initializer=start)(x)


def _with_peaks(x: Any, width: int, depth: int) -> Any:
    """The values, and beside them whatever stands out of the noise in either sign."""
    count = x.shape[-1]
    units = np.arange(width * count)
    signs = np.eye(count)[:, units // width] * (-1.0) ** units
    thresholds = _THRESHOLD * (1 + units % width // 2)
    peaks = layers.Dense(
        len(units),
        "relu",
        kernel_initializer=constant(1.5 * signs),
        bias_initializer=constant(-1.5 * thresholds),
    )(x)
    for _ in range(depth - 1):  # each starts as the identity
        if len(x.shape) > 3:
            change = parts.conv(peaks, len(units), kernel_initializer="zeros")
        else:
            change = layers.Dense(len(units), kernel_initializer="zeros")(peaks)
        peaks = layers.ReLU()(peaks + change)
    return layers.Concatenate()([x, peaks])


def _mixture_power(x: Any, count: int, sparsity: float, pull: float) -> Any:
    """The log variance of learned mixtures of places, as in common spatial patterns.

    Batch normalisation cancels the mixtures' size. They start small, so that they turn quickly.
    """
    variance, n_places = 0.1, x.shape[-1]
    mixtures = LeadingMixtures(
        count,
        pull,
        use_bias=False,
        kernel_initializer=keras.initializers.VarianceScaling(variance),
        kernel_regularizer=GroupLasso([(n_places, 1, sparsity * _MIXTURE_PENALTY * n_places)]),
    )(layers.GaussianNoise(_MIXTURE_NOISE)(x))
    return _logged(layers.Rescaling(1 / variance)(_mean_square(mixtures)))


def _mean_square(x: Any) -> Any:
    return layers.GlobalAveragePooling1D()(Square()(x))


def _logged(power: Any) -> Any:
    """Flat, and each feature standardised on its own, since every place has its own usual power."""
    x = layers.Flatten()(Log()(power))
    return layers.BatchNormalization(momentum=0.9, center=False, scale=False)(x)


def _places_by_time(x: Any) -> Any:
    return layers.Reshape((math.prod(x.shape[1:-1]), x.shape[-1]))(x)


def _time_by_places(x: Any) -> Any:
    return _alike(layers.Permute((2, 1))(_places_by_time(x)))


def _alike(x: Any) -> Any:
    """Standardise all values by one mean and one variance."""
    shape = x.shape[1:]
    return layers.Reshape(shape)(_standardised(layers.Reshape((math.prod(shape), 1))(x)))


def _standardised(x: Any) -> Any:
    """Batch normalisation, so that thresholds are in standard deviations whatever the unit."""
    return layers.BatchNormalization(momentum=0.8, epsilon=1e-10, center=False, scale=False)(x)
