"""Regression: one continuous column, squared error, r, R² and the mean absolute error."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from fmridecode.records import Array
from fmridecode.targets.base import Measure, Target

if TYPE_CHECKING:
    import pandas as pd

_ROUNDING = 1e-13


@dataclass(frozen=True)
class Continuous(Target):
    """Scores and answers are both in the column's own units."""

    column: str

    kind = "continuous"
    measures = {
        "r": Measure("r", "r_", (-1, 1)),
        "r2": Measure("R²", "r2_", (-np.inf, 1)),
        "mae": Measure("mean absolute error", "mae_", (0, np.inf)),
    }
    metric = "r2"
    discriminant = "ridge"
    baselines = ("svm", "ridge")

    @property
    def outputs(self) -> list[str]:
        return [self.column]

    @property
    def chance(self) -> float:
        return 0.0

    def values(self, table: pd.DataFrame) -> Array:
        """Read the column, which is `event_NAME` if the table has one of its own by that name."""
        return table.get(f"event_{self.column}", table[self.column]).to_numpy(float)

    def encode(self, values: Any) -> Array:
        return np.asarray(values, float).reshape(-1, 1)

    def decode(self, answers: Array) -> Array:
        return answers[:, 0]

    def strata(self, y: Array) -> Array:
        return np.zeros(len(y), int)

    def loss(self, scores: Array, y: Array) -> tuple[Array, Array]:
        return ((scores - y) ** 2).sum(axis=1) / 2, scores - y

    def origin(self, y: Array) -> float:
        return float(y.mean(dtype=float))

    def tally(self, y: Array, answers: Array, units: Array, origin: float | None = None) -> Array:
        """The count, the first and second moments about the origin, and the absolute error."""
        origin = self.origin(y) if origin is None else origin
        true, predicted = y[:, 0].astype(float) - origin, answers[:, 0].astype(float) - origin
        parts = (true**0, true, predicted, true**2, predicted**2, true * predicted)
        return np.stack([np.bincount(units, p) for p in (*parts, np.abs(true - predicted))], -1)

    def measure(self, tallies: Array) -> dict[str, Array]:
        _, t, p, tt, pp, tp, error = np.moveaxis(tallies / np.maximum(tallies[..., :1], 1), -1, 0)
        # What does not vary, but for rounding, correlates with nothing and leaves none to explain.
        true = np.where(tt - t**2 > _ROUNDING * tt, tt - t**2, np.inf)
        predicted = np.where(pp - p**2 > _ROUNDING * (pp + tt), pp - p**2, np.inf)
        return {
            "r": (tp - t * p) / np.sqrt(true * predicted),
            "r2": np.where(np.isfinite(true), 1 - (tt - 2 * tp + pp) / true, 0),
            "mae": error,
        }

    def details(self, predictions: pd.DataFrame) -> dict[str, Any]:
        units, names = predictions["subject"].factorize()
        true, predicted = (self.encode(predictions[name]) for name in ("true", "predicted"))
        tallies = self.tally(true, predicted, units)
        scores = self.measure(tallies)
        return {
            "per_subject": {
                str(name): {"n": int(tallies[i, 0]), **{k: float(v[i]) for k, v in scores.items()}}
                for i, name in enumerate(names)
            }
        }
