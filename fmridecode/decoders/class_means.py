"""Decoders that need only each class's moments: nearest mean by correlation, and naive Bayes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from fmridecode.decoders.array_files import save_arrays, stored_arrays
from fmridecode.decoders.base import Decoder, Retrainer, Training
from fmridecode.decoders.calibration import inner_scores
from fmridecode.decoders.linear.features import BUDGET_BYTES, stratified_rows
from fmridecode.errors import InputError
from fmridecode.records import Array
from fmridecode.samples.base import Samples, stacked
from fmridecode.targets.base import Target

# As scikit-learn's `var_smoothing`: this share of the largest variance is added to all.
_VARIANCE_FLOOR = 1e-9
_FEWEST_ROWS = 200


@dataclass(frozen=True, eq=False)
class CorrelationModel:
    """Pearson's r with each class's mean pattern (Haxby et al., 2001)."""

    # (classes, features)
    means: Array

    @classmethod
    def of(cls, means: Array, variances: Array, counts: Array, balanced: bool) -> Self:
        return cls(means)

    def __call__(self, rows: Array) -> Array:
        """Scores of the rows of `Study.arrays`."""
        return np.asarray(_unit_rows(rows) @ _unit_rows(self.means).T)


@dataclass(frozen=True, eq=False)
class NaiveBayesModel:
    """An independent Gaussian for each class and feature, as in scikit-learn's `GaussianNB`."""

    means: Array
    variances: Array
    priors: Array

    @classmethod
    def of(cls, means: Array, variances: Array, counts: Array, balanced: bool) -> Self:
        shares = counts / counts.sum()
        overall = shares @ (variances + (means - shares @ means) ** 2)
        priors = (counts > 0) / np.count_nonzero(counts) if balanced else shares
        return cls(means, variances + (_VARIANCE_FLOOR * overall.max() or 1.0), priors)

    def __call__(self, rows: Array) -> Array:
        """The joint log-likelihoods of the rows of `Study.arrays`, up to a constant."""
        classes = zip(self.means, self.variances, strict=True)
        distances = np.column_stack([(rows - mean) ** 2 @ (1 / v) for mean, v in classes])
        prior = np.log(np.maximum(self.priors, 1e-300))
        return np.asarray(prior - (distances + np.log(self.variances).sum(axis=1)) / 2)


MODELS: dict[str, type[CorrelationModel | NaiveBayesModel]] = {
    "correlation": CorrelationModel,
    "gnb": NaiveBayesModel,
}


@dataclass(frozen=True, eq=False)
class ClassMeansDecoder(Decoder):
    """It reads each window's mean once, in the order of `Study.arrays`, and has nothing to tune."""

    name: str
    balanced: bool = True
    fitted: CorrelationModel | NaiveBayesModel | None = None

    kind = "class_means"

    @classmethod
    def checked(cls, name: str, target: Target, balanced: bool, alpha: None = None) -> Self:
        if target.kind != "classes":
            raise InputError(f"{name} cannot decode a continuous target. Choose from: svm, ridge.")
        return cls(name, balanced)

    def fit(self, training: Training) -> Self:
        return self._fitted(_rows(training.known), training.known.y)

    @property
    def model(self) -> CorrelationModel | NaiveBayesModel:
        assert self.fitted is not None
        return self.fitted

    def predict(self, samples: Samples) -> Array:
        return np.concatenate([self.model(chunk) for chunk in _rows(samples)])

    def held_out_scores(self, training: Training) -> tuple[Samples, Array] | None:
        return inner_scores(training.known, lambda part: self.fit(Training.on(part)))

    def retrainer(self, train: Samples, test: Samples) -> Retrainer:
        most = max(_FEWEST_ROWS, BUDGET_BYTES // (8 * train.space.n_features))
        known, unknown = (stratified_rows(np.zeros(len(p), int), most) for p in (train, test))
        learned, tested = (
            stacked(_rows(part.take(rows)), len(rows))
            for part, rows in ((train, known), (test, unknown))
        )
        return Retrainer(known, unknown, lambda y, _: self._fitted([learned], y).model(tested))

    def save(self, folder: Path) -> Path:
        return save_arrays(folder, vars(self.model))

    @classmethod
    def load(cls, folder: Path, settings: Any) -> Self:
        with stored_arrays(folder) as stored:
            return cls(settings.model, settings.class_weights, MODELS[settings.model](**stored))

    def _fitted(self, chunks: Iterable[Array], y: Array) -> Self:
        """One pass for the moments. They are taken about the first sample, to keep their digits."""
        origin, done = None, 0
        sums = squares = np.zeros(())
        for chunk in chunks:
            origin = chunk[0] if origin is None else origin
            members, centred = y[done : done + len(chunk)].T, chunk - origin
            sums, squares = sums + members @ centred, squares + members @ centred**2
            done += len(chunk)
        counts = y.sum(axis=0, dtype=float)
        means, squares = (total / np.maximum(counts, 1)[:, None] for total in (sums, squares))
        variances = np.maximum(squares - means**2, 0)
        model = MODELS[self.name].of(means + origin, variances, counts, self.balanced)
        return replace(self, fitted=model)


def _rows(samples: Samples) -> Iterator[Array]:
    return (chunk.astype(float) for chunk in samples.public_means())


def _unit_rows(rows: Array) -> Array:
    centred = rows - rows.mean(axis=1, keepdims=True)
    return np.asarray(centred / np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1e-30))
