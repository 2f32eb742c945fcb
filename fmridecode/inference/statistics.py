"""`Statistic`: the tested measure of many decoders under many permutations at once."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import ClassVar

import numpy as np

from fmridecode.inference import ranking
from fmridecode.inference.exchangeability import numbered
from fmridecode.inference.schemes import Labellings
from fmridecode.inference.scoring import Scorer
from fmridecode.records import Array

Measured = Callable[[Array], Array]


class Statistic(ABC):
    """From scores (decoders, samples, outputs, labellings) to measures (decoders, labellings).

    Scores with one labelling serve for all, as when predictions are held fixed. They may be
    spoiled. Each subclass agrees with `Scorer` on the true labels.
    """

    # Whether it takes decision values, rather than the predictions themselves.
    takes_decisions: ClassVar[bool] = True

    def __init__(self, labellings: Labellings, groups: Array, n_outputs: int) -> None:
        self.labellings, self.groups, self.n_outputs = labellings, groups, n_outputs

    @abstractmethod
    def __call__(self, scores: Array) -> Array: ...

    @staticmethod
    def compact(scores: Array) -> Array:
        """As little of the scores, whose last axis here is the outputs, as it needs."""
        return scores


class BalancedAccuracy(Statistic):
    takes_decisions = False

    def __call__(self, scores: Array) -> Array:
        if scores.shape[2] < self.n_outputs:
            hit = scores[:, :, 0] == self.labellings.values
            return np.asarray((hit * self._weights).sum(axis=1, dtype=float))
        # A maximum is several times as fast as an argmax.
        flat = scores.reshape(len(scores), -1)
        right = flat.take(self._places, axis=1)
        for row in flat:  # a tie is then a miss, or a blank region would be always right
            row[self._places] = -np.inf
        hit = right > flat.reshape(scores.shape).max(axis=2)
        return np.einsum("btp,tp->bp", hit.astype(np.float32), self._weights)

    @staticmethod
    def compact(scores: Array) -> Array:
        return scores.argmax(axis=-1, keepdims=True).astype(np.int32)

    @cached_property
    def _weights(self) -> Array:
        return self.labellings.weights(self.n_outputs)

    @cached_property
    def _places(self) -> Array:
        """Of the true class's score, among a decoder's flattened scores."""
        n_samples, count = self.labellings.values.shape
        cells = np.arange(n_samples)[:, None] * self.n_outputs + self.labellings.values
        return np.asarray(cells * count + np.arange(count))


class Auc(Statistic):
    def __call__(self, scores: Array) -> Array:
        return ranking.defined_mean(ranking.aucs(scores, self.labellings.values, self.groups), 1)


class ForcedChoice(Statistic):
    def __call__(self, scores: Array) -> Array:
        choices = ranking.forced_choices(scores, self.labellings.values, self.groups)
        return ranking.defined_mean(choices, 1)


class Correlation(Statistic):
    def __call__(self, scores: Array) -> Array:
        predicted = scores[:, :, 0] - scores[:, :, 0].mean(axis=1, keepdims=True)
        true = self._unit_labels.astype(predicted.dtype, copy=False)
        lengths = np.sqrt((predicted**2).sum(axis=1))
        return np.asarray((predicted * true).sum(axis=1) / np.maximum(lengths, 1e-30))

    @cached_property
    def _unit_labels(self) -> Array:
        centred = self.labellings.values - self.labellings.values.mean(axis=0)
        return np.asarray(centred / np.maximum(np.linalg.norm(centred, axis=0), 1e-300), "f4")


class ExplainedVariance(Statistic):
    takes_decisions = False

    def __call__(self, scores: Array) -> Array:
        true = self.labellings.values
        errors = ((scores[:, :, 0] - true) ** 2).mean(axis=1)
        return np.asarray(1 - errors / np.maximum(true.var(axis=0), 1e-300))


STATISTICS: dict[str, type[Statistic]] = {
    "balanced_accuracy": BalancedAccuracy,
    "auc": Auc,
    "forced_choice": ForcedChoice,
    "r": Correlation,
    "r2": ExplainedVariance,
}


def statistic_of(scorer: Scorer, labellings: Labellings) -> Measured:
    """The target's metric under these labellings of the scorer's samples."""
    kind, n_outputs = STATISTICS[scorer.target.metric], len(scorer.target.outputs)
    each = [
        kind(labellings.take(rows), numbered(scorer.ranking_groups[rows]), n_outputs)
        for rows in scorer.parts
    ]

    def mean_of_directions(scores: Array) -> Array:
        pairs = zip(each, scorer.parts, strict=True)
        return np.mean([statistic(scores[:, rows]) for statistic, rows in pairs], axis=0)

    return each[0] if len(each) == 1 else mean_of_directions
