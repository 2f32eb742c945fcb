"""`Target`: the contract between what is decoded and everything that fits or scores it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from fmridecode.records import Array

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Measure:
    """A figure of metrics.json: its name in prose, what its other keys start with, its range."""

    label: str
    prefix: str
    range: tuple[float, float]
    # `None` where it depends on the number of classes.
    chance: float | None = 0.0

    @property
    def interval_key(self) -> str:
        return f"{self.prefix}interval"

    @property
    def difference_key(self) -> str:
        return f"{self.prefix}difference"


class Target(ABC):
    """`y` is the encoded truth and `scores` a decoder's output, both (samples, outputs).

    A tally holds the sufficient statistics of the measures. It adds up over samples, so that a
    jackknife or a permutation test never has to revisit them.
    """

    kind: str
    # The measures that follow from a tally, and further ones that only some studies have.
    measures: dict[str, Measure]
    further_measures: dict[str, Measure]
    # The measure by which decoders are compared and tested, and those that may be chosen as it.
    metric: str
    metrics: tuple[str, ...]
    # The linear decoder that is fitted where the user has no say, and the default baselines.
    discriminant: str
    baselines: tuple[str, ...]

    @property
    @abstractmethod
    def outputs(self) -> list[str]: ...

    @property
    def chance(self) -> float:
        """The chance level of the metric."""
        return self.chance_of(self.metric)

    def chance_of(self, measure: str) -> float:
        chance = (self.measures | self.further_measures)[measure].chance
        return 1 / len(self.outputs) if chance is None else chance

    @abstractmethod
    def values(self, table: pd.DataFrame) -> Array:
        """The truth of each row of a table of samples, as a user would write it."""

    @abstractmethod
    def encode(self, values: Any) -> Array: ...

    @abstractmethod
    def decode(self, answers: Array) -> Array: ...

    @abstractmethod
    def numbers(self, y: Array) -> Array:
        """One number for each sample: its class's, or its value."""

    @abstractmethod
    def of_numbers(self, numbers: Array) -> Array:
        """The inverse of `numbers`."""

    @abstractmethod
    def strata(self, y: Array) -> Array:
        """Groups of samples, numbered from 0, each of which every training set should hold."""

    def weights(self, y: Array, balanced: bool = True) -> Array:
        """Sample weights that average 1. If `balanced`, every stratum counts the same."""
        return weights_of(self.strata(y), balanced)

    @abstractmethod
    def loss(self, scores: Array, y: Array) -> tuple[Array, Array]:
        """Each sample's loss, and its gradient with respect to the scores."""

    def temperature(self, scores: Array, y: Array, weights: Array) -> float:
        """The factor that calibrates held-out scores."""
        return 1.0

    def answers(self, scores: Array) -> Array:
        """Scores on the scale on which models and windows are averaged."""
        return scores

    def contrasts(self, scores: Array) -> Array:
        """The part of each score that decides the answer."""
        return scores

    @abstractmethod
    def decisions(self, scores: Array, training_mean: Array) -> Array:
        """Decision values, from uncalibrated scores and the mean of the training labels."""

    @abstractmethod
    def columns(self, answers: Array, decisions: Array) -> dict[str, Array]:
        """The columns of a table of predictions that follow `predicted`."""

    @abstractmethod
    def stored_decisions(self, predictions: pd.DataFrame) -> Array:
        """The decision values that `columns` wrote. Older formats lack them, and get a stand-in."""

    def origin(self, y: Array) -> float:
        """The value on which these labels are centred, so that an offset costs no precision."""
        return 0.0

    def large_offset(self, y: Array) -> float:
        """The origin if it would cost float32 over three digits, as a timestamp's does; else 0."""
        origin = self.origin(y)
        return origin if abs(origin) > 1e3 * y.std() else 0.0

    @abstractmethod
    def tally(self, y: Array, answers: Array, decisions: Array, units: Array, count: int) -> Array:
        """A tally for each of `count` units, where `units` numbers the samples' units from 0."""

    @abstractmethod
    def measure(self, tallies: Array) -> dict[str, Array]:
        """Each measure of a tally, or of a stack of them."""

    def trials(self, y: Array) -> dict[str, float]:
        """For each measure that is a proportion, the effective number of binomial trials."""
        return {}

    def details(self, predictions: pd.DataFrame) -> dict[str, Any]:
        """The figures of a table of predictions that have no interval."""
        return {}


def weights_of(strata: Array, balanced: bool) -> Array:
    """As `Target.weights`, from each sample's stratum."""
    if not balanced:
        return np.ones(len(strata))
    counts = np.bincount(strata)
    return np.asarray(len(strata) / (np.count_nonzero(counts) * counts[strata]))
