"""`EstimatorDecoder`: any scikit-learn estimator, on each window's mean."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from fmridecode._runtime import resources
from fmridecode._runtime.files import atomic
from fmridecode._runtime.text import require_content
from fmridecode.decoders.base import Decoder, Retrainer, Training
from fmridecode.decoders.calibration import inner_scores
from fmridecode.errors import InputError
from fmridecode.records import Array
from fmridecode.samples.base import Samples, stacked
from fmridecode.spaces.base import Space
from fmridecode.targets.base import Target

MODEL_FILE = "model.skops"
# scikit-learn's own functions for feature selection, which skops does not trust by default.
_SCORE_FUNCTIONS = [
    f"sklearn.feature_selection.{name}"
    for name in (
        "_univariate_selection.f_classif",
        "_univariate_selection.f_regression",
        "_univariate_selection.r_regression",
        "_univariate_selection.chi2",
        "_mutual_info.mutual_info_classif",
        "_mutual_info.mutual_info_regression",
    )
]


@dataclass(frozen=True, eq=False)
class EstimatorDecoder(Decoder):
    """It is fitted as the user set it up, on the `X` and `y` of `Study.arrays`."""

    estimator: Any

    kind = "estimator"

    @classmethod
    def checked(cls, estimator: Any, target: Target) -> Self:
        from sklearn.base import is_classifier

        if is_classifier(estimator) != (target.kind == "classes"):
            raise InputError(
                f"{type(estimator).__name__} does not suit this target. Classes need a classifier, "
                "and a continuous `target` a regressor."
            )
        return cls(estimator)

    @property
    def name(self) -> str:  # type: ignore[override]
        return type(self.estimator).__name__

    @property
    def model(self) -> Any:
        return self.estimator

    def fit(self, training: Training) -> Self:
        samples = training.known
        return self._fitted(_matrix(samples), samples.y, samples.target)

    def predict(self, samples: Samples) -> Array:
        chunks = samples.public_means()
        return np.concatenate([self._scores(chunk, samples.target) for chunk in chunks])

    def held_out_scores(self, training: Training) -> tuple[Samples, Array] | None:
        try:
            return inner_scores(training.known, lambda part: self.fit(Training.on(part)))
        except ValueError:  # an inner fold is too small for it, as for its own cross-validation
            return None

    def linear_form(self, space: Space, target: Target) -> tuple[Array, Array] | None:
        """Of a linear model, alone or behind a pipeline's scaling, selection and PCA."""
        if (weights := _coefficients(self.estimator)) is None:
            return None
        at_zero = getattr(self.estimator, "decision_function", self.estimator.predict)
        bias = np.ravel(at_zero(np.zeros((1, space.n_features))))
        if target.kind == "classes":
            known = self._encoded(self.estimator.classes_, target)
            spread = np.array([[-0.5, 0.5]]) @ known if len(bias) == 1 else known
            if len(weights) != len(spread):  # of pairs of classes
                return None
            weights, bias = spread.T @ weights, bias @ spread
        return weights.T[np.argsort(space.public_order), None], bias

    def migrated(self, public_order: Array) -> Self:
        """Wrap it in a pipeline that first puts the columns in the order that it was fitted to."""
        from sklearn.pipeline import make_pipeline
        from sklearn.preprocessing import FunctionTransformer

        if (np.diff(public_order) == 1).all():
            return self
        reorder = FunctionTransformer(
            np.take, kw_args={"indices": np.argsort(public_order), "axis": 1}
        )
        return replace(self, estimator=make_pipeline(reorder, self.estimator))

    def retrainer(self, train: Samples, test: Samples) -> Retrainer:
        known, unknown, target = _matrix(train), _matrix(test), train.target
        return Retrainer(
            np.arange(len(train)),
            np.arange(len(test)),
            lambda y, _: self._fitted(known, y, target)._scores(unknown, target),
        )

    def save(self, folder: Path) -> Path | None:
        """Save with skops, if every part is a trusted one, so that opening it is safe."""
        from skops import io

        try:
            content = io.dumps(self.estimator)
            io.loads(content, trusted=_SCORE_FUNCTIONS)
        except Exception:  # each kind of object that cannot be stored fails in its own way
            return None
        with atomic(folder / MODEL_FILE) as scratch:
            scratch.write_bytes(content)
        return folder / MODEL_FILE

    @classmethod
    def load(cls, folder: Path, settings: Any) -> Self:
        from skops import io

        require_content(path := folder / MODEL_FILE)
        try:
            return cls(io.load(path, trusted=_SCORE_FUNCTIONS))
        except Exception as error:  # zipfile, json, numpy and skops each have their own
            reason = str(error).partition("\n")[0][:200]
            raise InputError(
                f"{path} is damaged, or holds code that is not scikit-learn's: {reason} "
                "Copy the result again."
            ) from None

    def _fitted(self, rows: Array, y: Array, target: Target) -> Self:
        """Fit a clone. A large offset is removed first, since float32 rows would round `y`."""
        from sklearn.base import clone

        estimator = clone(self.estimator)
        if target.large_offset(y):
            from sklearn.compose import TransformedTargetRegressor
            from sklearn.preprocessing import StandardScaler

            centring, rows = StandardScaler(with_std=False), rows.astype(float)
            estimator = TransformedTargetRegressor(estimator, transformer=centring)
        return replace(self, estimator=estimator.fit(rows, target.decode(y)))

    def _encoded(self, labels: Array, target: Target) -> Array:
        """A user may have fitted it to `Study.labels`, which numbers the classes."""
        is_numbered = target.kind == "classes" and np.asarray(labels).dtype.kind in "iu"
        return target.of_numbers(labels) if is_numbered else target.encode(labels)

    def _scores(self, rows: Array, target: Target) -> Array:
        estimator = self.estimator
        predicted = self._encoded(estimator.predict(rows), target)
        if hasattr(estimator, "predict_proba"):
            support = np.log(np.maximum(estimator.predict_proba(rows), 1e-30))
        elif hasattr(estimator, "decision_function"):
            support = estimator.decision_function(rows)
            support = np.outer(support, [-0.5, 0.5]) if support.ndim == 1 else support
        else:
            return predicted.astype(float)
        known = self._encoded(estimator.classes_, target)
        if support.shape[1] != len(known):  # one-against-one scores are of pairs, not classes
            return predicted.astype(float)
        scores = np.where(known.any(axis=0), support @ known, support.min() - 30)
        # `predict` has the last word: an SVC's probabilities, for one, can disagree with it.
        return np.where(predicted, scores.max(axis=1, keepdims=True) + 1e-6, scores)


def _coefficients(estimator: Any) -> Array | None:
    """(outputs, features), carried back through each step before the last."""
    from sklearn.decomposition import PCA
    from sklearn.preprocessing import StandardScaler

    for wrapped in ("best_estimator_", "regressor_"):
        estimator = getattr(estimator, wrapped, estimator)
    *steps, last = [step for _, step in getattr(estimator, "steps", [("", estimator)])]
    if not hasattr(last, "coef_"):
        return None
    weights = np.atleast_2d(np.asarray(last.coef_, float))
    for step in reversed(steps):
        if isinstance(step, StandardScaler):
            weights = weights / (step.scale_ if step.with_std else 1)
        elif isinstance(step, PCA):
            spread = np.sqrt(step.explained_variance_) if step.whiten else 1
            weights = (weights / spread) @ step.components_
        elif hasattr(step, "get_support"):
            weights = step.inverse_transform(weights)
        else:
            return None
    return weights


def _matrix(samples: Samples) -> Array:
    size = 8 * len(samples) * samples.space.n_features
    if size > resources.memory_bytes() / 2:
        raise InputError(
            f"scikit-learn needs all {len(samples):,} samples in memory, which takes "
            f"{size / 1e9:.3g} GB. Use a mask, a coarser resolution, or --model lda."
        )
    return stacked(samples.public_means(), len(samples))
