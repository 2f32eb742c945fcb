"""`ConnectivityDecoder`: a tuned linear decoder on each window's correlations and log variances."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np

from fmridecode._runtime.threads import one_blas_thread
from fmridecode.decoders.array_files import save_arrays, stored_arrays
from fmridecode.decoders.base import Decoder, Patterns, Retrainer, Training
from fmridecode.decoders.linear.decoder import FLAT_CHOICES, LinearDecoder, LinearModel
from fmridecode.decoders.linear.features import BUDGET_BYTES, stratified_rows
from fmridecode.errors import InputError
from fmridecode.records import Array
from fmridecode.samples.base import ArraySamples, MappedSamples, Samples, stacked
from fmridecode.spaces.regions import flat_space
from fmridecode.targets.base import Target

# Of two volumes, every correlation is 1 or -1.
FEWEST_VOLUMES = 3
# More features than this are reduced to one of these numbers of leading components.
MOST_REGIONS = 500
COMPONENTS = (4, 8, 16, 32)
_SMOOTHING_VOXELS = 2.0
_ITERATIONS, _SPARE_COMPONENTS = 4, 8
_VALUES_FOR_COMPONENTS = 2**26


def connectivity(series: Array) -> Array:
    """From (samples, nodes, time): the correlations above the diagonal, then the log variances."""
    centred = series - series.mean(axis=2, keepdims=True)
    variances = np.square(centred).mean(axis=2)
    # A node that does not vary correlates with nothing.
    variances += 1e-6 * variances.mean(axis=1, keepdims=True) + np.finfo(np.float32).tiny
    scaled = centred / np.sqrt(variances * series.shape[2])[:, :, None]
    above = np.triu_indices(series.shape[1], 1)
    correlations = [(each @ each.T)[above] for each in scaled]
    return np.hstack([np.reshape(correlations, (len(series), -1)), np.log(variances)])


@dataclass(frozen=True, eq=False)
class ConnectivityModel:
    """`axes` is (nodes, features), with the features in the order of `Study.arrays`.

    `linear` weighs the nodes' correlations above the diagonal, and then their log variances.
    """

    axes: Array
    linear: LinearModel

    def __call__(self, windows: Array) -> Array:
        """Scores of (samples, features, time)."""
        return self.linear(connectivity(self.axes @ windows))


@dataclass(frozen=True, eq=False)
class ConnectivityDecoder(Decoder):
    """The nodes are the regions themselves, or the leading components of the training windows."""

    balanced: bool = True
    fitted: ConnectivityModel | None = None
    linear: LinearDecoder | None = None

    name = "connectivity"
    kind = "connectivity"

    @classmethod
    def checked(cls, name: str, target: Target, balanced: bool, alpha: float | None) -> Self:
        return cls(balanced)

    @one_blas_thread()
    def fit(self, training: Training) -> Self:
        samples, size = training.known, training.known.space.n_features
        if samples.n_times < FEWEST_VOLUMES:
            raise InputError(
                f"connectivity needs windows of at least {FEWEST_VOLUMES} volumes. Raise `block`, "
                "and give an estimator study.arrays(keep_time=True)."
            )
        if size <= MOST_REGIONS:
            axes, counts = np.eye(size, dtype=np.float32)[samples.space.public_order], [size]
        else:
            axes, counts = _leading_components(samples, max(COMPONENTS)), list(COMPONENTS)
        series = _through(samples, partial(np.matmul, axes), len(axes), samples.n_times)
        unfitted = LinearDecoder(samples.target.discriminant, self.balanced, tunes=FLAT_CHOICES)
        weights = samples.target.weights(samples.y, self.balanced)
        fits = {
            count: unfitted.fit(Training.on(_features(series, np.eye(count, len(axes), dtype="f"))))
            for count in counts
        }

        def held_out_loss(count: int) -> float:
            tuned = fits[count].tuned
            return float(np.average(tuned.losses, weights=weights[tuned.rows])) if tuned else 0.0

        count = min(fits, key=held_out_loss)
        model = ConnectivityModel(axes[:count, samples.space.public_order], fits[count].model)
        return replace(self, fitted=model, linear=fits[count])

    @property
    def model(self) -> ConnectivityModel:
        assert self.fitted is not None
        return self.fitted

    @property
    def choices(self) -> dict[str, Any]:
        assert self.linear is not None
        count, size = self.model.axes.shape
        return self.linear.choices | {"components": count if size > MOST_REGIONS else None}

    @property
    def temperature(self) -> float:
        return self.model.linear.temperature

    def predict(self, samples: Samples) -> Array:
        return np.concatenate(list(map(self.model.linear, self._features_of(samples).chunks())))

    def retrainer(self, train: Samples, test: Samples) -> Retrainer:
        """The components were found without labels, so a permutation keeps them."""
        assert self.linear is not None
        return self.linear.retrainer(self._features_of(train), self._features_of(test))

    def patterns(self, samples: Samples) -> Patterns:
        raise InputError(
            "connectivity weighs pairs of places, which no brain map can show. Its weights are in "
            "result.model().linear."
        )

    def save(self, folder: Path) -> Path:
        assert self.linear is not None
        return save_arrays(folder, self.linear.arrays() | {"axes": self.model.axes})

    @classmethod
    def load(cls, folder: Path, settings: Any) -> Self:
        name = "lda" if settings.target is None else "ridge"
        linear = replace(LinearDecoder.load(folder, settings), name=name)
        with stored_arrays(folder) as stored:
            return cls(
                settings.class_weights, ConnectivityModel(stored["axes"], linear.model), linear
            )

    def _features_of(self, samples: Samples) -> Samples:
        return _features(samples, self.model.axes[:, np.argsort(samples.space.public_order)])


def _features(samples: Samples, axes: Array) -> Samples:
    def of_chunk(chunk: Array) -> Array:
        return connectivity(axes @ chunk)[:, :, None]

    return _through(samples, of_chunk, len(axes) * (len(axes) + 1) // 2, 1)


def _through(samples: Samples, function: Any, size: int, n_times: int) -> Samples:
    """The samples through a function: in memory if they are few, else computed on each reading."""
    mapped = MappedSamples(samples, function, flat_space(size), n_times)
    return mapped if 4 * len(samples) * size * n_times > BUDGET_BYTES else ArraySamples.of(mapped)


def _leading_components(samples: Samples, count: int) -> Array:
    """PCA of the smoothed fluctuations within a share of the windows, by subspace iteration.

    Without smoothing, the noise of so many voxels would outrank a small network. The operator is
    symmetric, so it is applied to the few axes and not to the many volumes.
    """
    space, size = samples.space, samples.space.n_features
    most = max(count, _VALUES_FOR_COMPONENTS // (size * samples.n_times))
    share = samples.take(stratified_rows(samples.target.strata(samples.y), most))
    centred = (chunk - chunk.mean(axis=2, keepdims=True) for chunk in share.chunks())
    volumes = stacked((chunk.transpose(0, 2, 1) for chunk in centred), len(share)).reshape(-1, size)

    def smoothed(rows: Array) -> Array:
        rows = np.ascontiguousarray(rows, np.float32)
        return (
            space.smooth(rows, _SMOOTHING_VOXELS * space.spacing_mm) if space.spacing_mm else rows
        )

    axes = np.random.default_rng(0).standard_normal((count + _SPARE_COMPONENTS, size))
    for _ in range(_ITERATIONS):
        axes = np.linalg.qr(smoothed(smoothed(axes) @ volumes.T @ volumes).T)[0].T
    axes = smoothed(axes)
    turn = np.linalg.svd(axes @ volumes.T, full_matrices=False)[0]
    return np.asarray(turn.T @ axes)[:count]
