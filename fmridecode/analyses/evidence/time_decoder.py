"""The control for time: a decoder that gives the mean training label around a sample's time."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from fmridecode.decoders.base import Training
from fmridecode.records import Array
from fmridecode.samples.base import Samples

# Narrow windows find a shared order of trials, and wide ones a label that drifts.
_HALF_WIDTHS_S = (0.1, 2.0, 6.0, 18.0, 54.0)
_INNER_FOLDS = 4


@dataclass(frozen=True, eq=False)
class MovingAverage:
    """A box-kernel regression on time. A window is widened until it holds a training sample."""

    times_s: Array
    # Running totals of the weights, and of the weighted labels.
    totals: Array
    half_width_s: float

    temperature = 1.0

    @classmethod
    def fit(cls, training: Training) -> MovingAverage:
        """Cross-validation between the training runs chooses the width. One run gets the least."""
        samples = training.known
        times_s, y = _times_s(samples), samples.y.astype(float)
        weights, runs = samples.target.weights(y), samples.table["run"].factorize()[0]
        folds = np.random.default_rng(0).permutation(runs.max() + 1)[runs] % _INNER_FOLDS
        errors = np.zeros(len(_HALF_WIDTHS_S))
        if not folds.any():
            return cls._of(times_s, y, weights)
        for out in (folds == fold for fold in np.unique(folds)):
            inner = cls._of(times_s[~out], y[~out], weights[~out])
            misses = [inner._at(times_s[out], width) - y[out] for width in _HALF_WIDTHS_S]
            errors += np.square(misses).sum(axis=2) @ weights[out]
        return cls._of(times_s, y, weights, _HALF_WIDTHS_S[int(errors.round(9).argmin())])

    def predict(self, samples: Samples) -> Array:
        return self._at(_times_s(samples), self.half_width_s)

    def paths(self, samples: Samples) -> dict[str, Array]:
        return {}

    @classmethod
    def _of(
        cls, times_s: Array, y: Array, weights: Array, half_width_s: float = _HALF_WIDTHS_S[0]
    ) -> MovingAverage:
        order = np.argsort(times_s, kind="stable")
        steps = np.column_stack([weights, weights[:, None] * y])[order]
        totals = np.vstack([np.zeros(steps.shape[1]), steps.cumsum(axis=0)])
        return cls(times_s[order], totals, half_width_s)

    def _at(self, times_s: Array, half_width_s: float) -> Array:
        after = np.searchsorted(self.times_s, times_s)
        nearest = np.abs(self.times_s.take([after - 1, after], mode="clip") - times_s).min(axis=0)
        first, last = (
            np.searchsorted(self.times_s, times_s + side * (nearest + half_width_s))
            for side in (-1, 1)
        )
        sums = self.totals[last] - self.totals[first]
        # Rounding must not decide between classes that are equally common.
        return np.asarray(sums[:, 1:] / sums[:, :1]).round(9)


@dataclass(frozen=True, eq=False)
class OwnMovingAverages:
    """One for each subject, since a decoder that has seen a person can learn their own order."""

    known: Samples

    temperature = 1.0

    @classmethod
    def fit(cls, training: Training) -> OwnMovingAverages:
        return cls(training.known)

    def predict(self, samples: Samples) -> Array:
        scores = np.empty(samples.y.shape)
        known = self.known.table.groupby("subject").indices
        for subject, rows in samples.table.groupby("subject").indices.items():
            own = self.known.take(known[subject]) if subject in known else self.known
            scores[rows] = MovingAverage.fit(Training.on(own)).predict(samples.take(rows))
        return scores

    def paths(self, samples: Samples) -> dict[str, Array]:
        return {}


def _times_s(samples: Samples) -> Array:
    return np.concatenate([*samples.means()])[:, 0].astype(float)
