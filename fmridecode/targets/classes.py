"""Classification: one-hot targets, cross-entropy and accuracy."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from fmridecode.errors import InputError, listed
from fmridecode.records import Array
from fmridecode.targets.base import Measure, Target

if TYPE_CHECKING:
    import pandas as pd

# The range of the standard deviation of calibrated scores. The lower end keeps their order.
_SPREADS = (1e-3, 20.0)
_BISECTIONS = 16
# The confusion matrix grows with the square of the classes. Beyond this, the metrics have none.
_MOST_IN_CONFUSION = 100


@dataclass(frozen=True)
class Classes(Target):
    """Scores are log-probabilities up to a constant, and answers are probabilities."""

    names: tuple[str, ...]
    metric: str = field(default="balanced_accuracy", compare=False)

    kind = "classes"
    measures = {
        "accuracy": Measure("accuracy", "", (0, 1), None),
        "balanced_accuracy": Measure("balanced accuracy", "balanced_", (0, 1), None),
    }
    further_measures = {
        "auc": Measure("AUC", "auc_", (0, 1), 0.5),
        "forced_choice": Measure("forced-choice accuracy", "forced_choice_", (0, 1), 0.5),
    }
    metrics = ("balanced_accuracy", "auc", "forced_choice")
    discriminant = "lda"
    baselines = ("svm", "lda")

    @property
    def outputs(self) -> list[str]:
        return list(self.names)

    def values(self, table: pd.DataFrame) -> Array:
        return table["condition"].to_numpy(object)

    def encode(self, values: Any) -> Array:
        number = {name: index for index, name in enumerate(self.names)}
        if unknown := sorted(set(values) - number.keys()):
            raise InputError(
                f"The label {listed(map(repr, unknown))} is none of the classes "
                f"({listed(self.names)}). Leave it out with --conditions, or --rename it."
            )
        return self.of_numbers(np.array([number[name] for name in values], int))

    def decode(self, answers: Array) -> Array:
        return np.array(self.names, dtype=object)[self.strata(answers)]

    def numbers(self, y: Array) -> Array:
        return self.strata(y)

    def of_numbers(self, numbers: Array) -> Array:
        return (numbers[:, None] == np.arange(len(self.names))).astype(np.float32)

    def strata(self, y: Array) -> Array:
        return y.argmax(axis=1)

    def loss(self, scores: Array, y: Array) -> tuple[Array, Array]:
        shifted = scores - scores.max(axis=1, keepdims=True)
        log_p = shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
        return -(log_p * y).sum(axis=1), np.exp(log_p) - y

    def temperature(self, scores: Array, y: Array, weights: Array) -> float:
        """Temperature scaling. The loss is convex in the factor, so its slope is bisected."""
        spread = max(float(self.contrasts(scores).std()), 1e-30)
        low, high = np.log(_SPREADS) - np.log(spread)
        shifted = np.ascontiguousarray(scores.T)  # numpy is slow to sum along a short axis
        shifted = shifted - shifted.max(axis=0)
        of_truth = weights @ (shifted * y.T).sum(axis=0)
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            odds = np.exp(np.exp(middle) * shifted)
            slope = weights @ ((odds * shifted).sum(axis=0) / odds.sum(axis=0)) - of_truth
            low, high = (middle, high) if slope < 0 else (low, middle)
        return float(np.exp(high))

    def answers(self, scores: Array) -> Array:
        odds = np.exp(scores - scores.max(axis=1, keepdims=True))
        return odds / odds.sum(axis=1, keepdims=True)

    def contrasts(self, scores: Array) -> Array:
        return scores - scores.mean(axis=1, keepdims=True)

    def decisions(self, scores: Array, training_mean: Array) -> Array:
        """Each class's score less the mean of the others'."""
        return self.contrasts(scores) * len(self.names) / max(len(self.names) - 1, 1)

    def columns(self, answers: Array, decisions: Array) -> dict[str, Array]:
        return {
            f"{prefix}_{name}": values[:, index]
            for prefix, values in (("p", answers), ("d", decisions))
            for index, name in enumerate(self.names)
        }

    def stored_decisions(self, predictions: pd.DataFrame) -> Array:
        if f"d_{self.names[0]}" in predictions:
            return predictions[[f"d_{name}" for name in self.names]].to_numpy(float)
        probabilities = predictions[[f"p_{name}" for name in self.names]].to_numpy(float)
        return self.contrasts(np.log(np.maximum(probabilities, 1e-30)))

    def tally(self, y: Array, answers: Array, decisions: Array, units: Array, count: int) -> Array:
        """Each class's hits and count."""
        true, shape = self.strata(y), (count, len(self.names))
        cells = np.ravel_multi_index((units, true), shape)
        parts = (true == self.strata(answers), np.ones(len(y)))
        return np.stack([np.bincount(cells, p, np.prod(shape)).reshape(shape) for p in parts], -1)

    def measure(self, tallies: Array) -> dict[str, Array]:
        hits, counts = tallies[..., 0], tallies[..., 1]
        recalls, present = hits / np.maximum(counts, 1), np.count_nonzero(counts, axis=-1)
        return {
            "accuracy": hits.sum(axis=-1) / np.maximum(counts.sum(axis=-1), 1),
            "balanced_accuracy": recalls.sum(axis=-1) / np.maximum(present, 1),
        }

    def trials(self, y: Array) -> dict[str, float]:
        """Effective sample sizes. A mean of recalls is as precise as its rarest classes allow."""
        counts = y.sum(axis=0)[y.any(axis=0)].astype(float)
        return {"accuracy": len(y), "balanced_accuracy": len(counts) ** 2 / (1 / counts).sum()}

    def details(self, predictions: pd.DataFrame) -> dict[str, Any]:
        true, predicted = predictions["true"], predictions["predicted"]
        hit, events = true == predicted, predictions.groupby(["run", "event"], sort=False)
        voted = self.decode(events[[f"p_{name}" for name in self.names]].mean().to_numpy())
        confusion = None
        if len(self.names) <= _MOST_IN_CONFUSION:
            confusion = (self.encode(true).T @ self.encode(predicted)).astype(int).tolist()
        return {
            "event_accuracy": float(np.mean(voted == events["true"].first().to_numpy(object))),
            "commonest_class_share": float(true.value_counts(normalize=True).max()),
            "per_class": {str(name): float(v) for name, v in hit.groupby(true).mean().items()},
            "confusion": confusion,
        }
