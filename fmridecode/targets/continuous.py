"""Regression: one continuous column, squared error, r, R² and the mean absolute error."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from fmridecode.records import Array
from fmridecode.targets.base import Measure, Target

if TYPE_CHECKING:
    import pandas as pd

_ROUNDING = 1e-13
_DECISION = "predicted_deviation"


@dataclass(frozen=True)
class Continuous(Target):
    """Scores and answers are both in the column's own units."""

    column: str
    metric: str = field(default="r", compare=False)

    kind = "continuous"
    measures = {
        "r": Measure("r", "r_", (-1, 1)),
        "r2": Measure("R²", "r2_", (-np.inf, 1)),
        "mae": Measure("mean absolute error", "mae_", (0, np.inf)),
    }
    further_measures = {
        "within_subject_r": Measure("r within subjects", "within_subject_r_", (-1, 1)),
        "between_subject_r": Measure("r between subjects", "between_subject_r_", (-1, 1)),
    }
    metrics = ("r", "r2")
    discriminant = "ridge"
    baselines = ("svm", "ridge")

    @property
    def outputs(self) -> list[str]:
        return [self.column]

    def values(self, table: pd.DataFrame) -> Array:
        """Read the column, which is `event_NAME` if the table has one of its own by that name."""
        return table.get(f"event_{self.column}", table[self.column]).to_numpy(float)

    def encode(self, values: Any) -> Array:
        return np.asarray(values, float).reshape(-1, 1)

    def decode(self, answers: Array) -> Array:
        return answers[:, 0]

    def numbers(self, y: Array) -> Array:
        return y[:, 0]

    def of_numbers(self, numbers: Array) -> Array:
        return numbers[:, None]

    def strata(self, y: Array) -> Array:
        return np.zeros(len(y), int)

    def loss(self, scores: Array, y: Array) -> tuple[Array, Array]:
        return ((scores - y) ** 2).sum(axis=1) / 2, scores - y

    def origin(self, y: Array) -> float:
        return float(y.mean(dtype=float))

    def decisions(self, scores: Array, training_mean: Array) -> Array:
        """The predictions less the training mean.

        That mean is low in a fold whose test values are high, which would bias r below 0.
        """
        return np.asarray(scores - training_mean)

    def columns(self, answers: Array, decisions: Array) -> dict[str, Array]:
        return {_DECISION: decisions[:, 0]}

    def stored_decisions(self, predictions: pd.DataFrame) -> Array:
        if _DECISION in predictions:
            return self.encode(predictions[_DECISION])
        predicted = self.encode(predictions["predicted"])
        return np.asarray(predicted - predicted.mean())

    def tally(self, y: Array, answers: Array, decisions: Array, units: Array, count: int) -> Array:
        """The count, the moments of the truth and the decision values, and the errors."""
        true, decided = y[:, 0].astype(float) - self.origin(y), decisions[:, 0].astype(float)
        errors = y[:, 0].astype(float) - answers[:, 0]
        parts = (np.ones(len(y)), true, decided, true**2, decided**2, true * decided)
        return np.stack(
            [np.bincount(units, p, count) for p in (*parts, errors**2, abs(errors))], -1
        )

    def measure(self, tallies: Array) -> dict[str, Array]:
        means = np.moveaxis(tallies / np.maximum(tallies[..., :1], 1), -1, 0)
        _, t, d, tt, dd, td, squared_error, error = means
        # A variance that is only rounding error is set to infinity, so that r is 0.
        true_variance = np.where(tt - t**2 > _ROUNDING * tt, tt - t**2, np.inf)
        decided_variance = np.where(dd - d**2 > _ROUNDING * (dd + tt), dd - d**2, np.inf)
        return {
            "r": (td - t * d) / np.sqrt(true_variance * decided_variance),
            "r2": np.where(np.isfinite(true_variance), 1 - squared_error / true_variance, 0),
            "mae": error,
        }
