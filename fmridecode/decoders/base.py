"""`Decoder`: the one way in which anything is fitted, be it the model, a baseline or a control."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from fmridecode.errors import InputError
from fmridecode.records import Array
from fmridecode.samples.base import ArraySamples, Samples
from fmridecode.spaces.base import Space
from fmridecode.targets.base import Target

# In place of a fold's number: the model that is fitted to all the data.
REFIT = 0
# As a share of the scores' strongest direction. Inverting a weaker one would only amplify noise.
_WEAKEST_SCORE = 0.05


def fold_label(fold: int) -> str:
    return "Refit" if fold == REFIT else f"Fold {fold}"


@dataclass(frozen=True)
class Training:
    """What one fold gives a decoder. `folder` is for its checkpoints, if it keeps any."""

    train: Samples
    validation: Samples
    # Both parts together, for a decoder that needs no validation.
    known: Samples
    fold: int = 1
    folder: Path | None = None
    # With `--calibrate`, the test subjects' calibration samples. Each serves only its own subject.
    own: Samples | None = None

    @property
    def label(self) -> str:
        return fold_label(self.fold)

    @classmethod
    def on(cls, samples: Samples) -> Training:
        return cls(samples, samples.take(np.empty(0, int)), samples)


@dataclass(frozen=True)
class Retrainer:
    """Refits a decoder to other labels.

    From `y` of the rows `train`, and the strata by which those are weighted, it gives the scores
    of the rows `test`.
    """

    train: Array
    test: Array
    scores: Callable[[Array, Array], Array]


@dataclass(frozen=True)
class Patterns:
    """Maps of shape (features, outputs). `signed` is positive where an output has more signal."""

    method: str
    signed: Array


class Decoder(ABC):
    """`fit` and `load` leave a decoder as it is, and return a fitted one."""

    # What reports call it.
    name: str
    # What a result records, to know which class loads it.
    kind: ClassVar[str]
    # Whether it is trained by gradient descent, with early stopping and distributed training.
    is_iterative: ClassVar[bool] = False

    @abstractmethod
    def fit(self, training: Training) -> Self: ...

    @abstractmethod
    def predict(self, samples: Samples) -> Array:
        """Scores of shape (samples, outputs). The samples' labels are not read."""

    @abstractmethod
    def save(self, folder: Path) -> Path | None:
        """Write the fitted model and return its file, unless that would take a pickle."""

    @classmethod
    @abstractmethod
    def load(cls, folder: Path, settings: Any) -> Self:
        """Read what `save` wrote, without running any code from it."""

    @property
    @abstractmethod
    def model(self) -> Any:
        """The fitted object that `Result.model` hands to the user."""

    @property
    def choices(self) -> dict[str, Any]:
        """What fitting chose, as JSON types."""
        return {}

    @property
    def temperature(self) -> float:
        """The factor by which calibration has multiplied the scores of `predict`."""
        return 1.0

    @property
    def steps(self) -> list[Any]:
        """The transforms that samples go through first."""
        return []

    @property
    def core(self) -> Decoder:
        """The decoder without those, and without calibration."""
        return self

    def around(self, other: Decoder) -> Decoder:
        """Another decoder, behind this one's transforms."""
        return other

    def device(self) -> str:
        """What `fit` computes on, in words."""
        return "CPU"

    def with_choices(self, choices: dict[str, Any]) -> Self:
        """A loaded decoder, told what its fit chose, where its file does not say."""
        return self

    def migrated(self, public_order: Array) -> Self:
        """Reorder a decoder that was saved before format 3, with its features in stored order."""
        return self

    def paths(self, samples: Samples) -> dict[str, Array]:
        """The scores of each part alone, for a decoder that blends several."""
        return {}

    def untrained(self) -> Decoder | None:
        """A fitted decoder as it was before training, if it learns features for a head."""
        return None

    def features(self, samples: Samples) -> Array:
        """What the head sees of each sample."""
        raise InputError(
            f"Only a net has features of its own, and {self.name} reads the samples as they are. "
            "Use study.arrays()."
        )

    def retrainer(self, train: Samples, test: Samples) -> Retrainer | None:
        """A fast refit for permutation tests, or `None` if refitting would take too long."""
        return None

    def for_refit(self, choices: list[dict[str, Any]]) -> Self:
        """The decoder to fit on all the data, given what each fold chose on validation runs."""
        return self

    def aside(self) -> Self:
        """The decoder for a fit beside the main one: in this process, and without callbacks."""
        return self

    def for_one_person(self, target: Target) -> list[Decoder]:
        """From a group's fitted decoder, those to fit to a person's calibration samples."""
        return [self]

    def shuffled_scores(self, samples: Samples, seeds: range) -> list[Array] | None:
        """The scores of a few samples with the weights shuffled by each seed, if there are any."""
        return None

    def patterns(self, samples: Samples) -> Patterns:
        """Activation patterns, cov(x, s) cov(s)⁻¹ (Haufe et al., 2014, equation 6).

        Weights also cancel noise. Each pattern is given per standard deviation of its score.
        """
        scores = samples.target.contrasts(self.predict(samples))
        scores = (scores - scores.mean(axis=0)).astype(float)
        weights = np.linalg.pinv(scores, _WEAKEST_SCORE).T * scores.std(axis=0)
        return Patterns("activation patterns", weighted_sums(samples.brain, weights))

    def held_out_scores(self, training: Training) -> tuple[Samples, Array] | None:
        """Some known samples and their scores while held out, unless `fit` calibrates by itself."""
        return None

    def window_scorer(self, space: Space, target: Target) -> Callable[[Array], Array]:
        """What scores one window of (features, time), with all that can be prepared done now."""

        def scores(window: Array) -> Array:
            samples = ArraySamples(window[None], pd.DataFrame(index=[0]), space, target)
            return np.asarray(self.predict(samples)[0])

        return scores

    def linear_form(self, space: Space, target: Target) -> tuple[Array, Array] | None:
        """The weights and biases of `predict`, if it may be linear, up to a score common to all.

        The weights are (features, time or 1, outputs), with the features as they are stored.
        """
        return None


def weighted_sums(samples: Samples, weights: Array) -> Array:
    """For each column of weights, the weighted sum of the samples' means over time."""
    total, done = np.zeros((samples.space.n_features, weights.shape[1])), 0
    for chunk in samples.means():
        total += chunk.T @ weights[done : done + len(chunk)]
        done += len(chunk)
    return total.astype(np.float32)
