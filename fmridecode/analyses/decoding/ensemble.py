"""`Ensemble`: the folds' models that decode one run together, in a batch or in a stream."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from fmridecode._runtime.progress import log
from fmridecode.analyses.decoding.background import Background
from fmridecode.analyses.decoding.new_data import agreeing
from fmridecode.analyses.decoding.novelty import HeldOutScores
from fmridecode.analyses.decoding.result import Result
from fmridecode.analyses.decoding.training_images import volume_digest
from fmridecode.decoders.base import REFIT
from fmridecode.records import Array


def usual_folds(result: Result) -> list[int]:
    """Those whose models decode new data: the refit, or else all."""
    return [REFIT] if result.record["refit"] else result.folds


def with_persistence(states: Array, shares: Array) -> Array:
    """Move each window's share of volumes that are too persistent to the unknown state."""
    return np.asarray((1 - shares[:, None]) * states + shares[:, None] * [0, 0, 1])


@dataclass(frozen=True, eq=False)
class Ensemble:
    """`own_runs` are the result's names for the run, if it has any."""

    result: Result
    folds: list[int]
    own_runs: Collection[str] = ()

    @classmethod
    def for_run(cls, result: Result, content: str | None) -> Self:
        """The refitted model, or else those that did not learn from the run with this digest."""
        own = [run["name"] for run in result.record["runs"] if run["content"] == content]
        unseen = result.unseen_by(content) if content else result.folds
        if not unseen or (result.record["refit"] and own):
            log.warning("The model learned from this run, so it does better here than on new ones.")
        folds = usual_folds(result) if result.record["refit"] or not unseen else unseen
        return cls(result, agreeing(result, folds), own)

    @classmethod
    def for_first_volume(cls, result: Result, values: Array) -> Self | None:
        """For a run of a causal result that starts with this volume, whatever comes after it."""
        name = result.training_images.first_volumes.get(volume_digest(values))
        own = (run["content"] for run in result.record["runs"] if run["name"] == name)
        return cls.for_run(result, next(own)) if name else None

    @property
    def chosen(self) -> dict[str, Any]:
        return self.result.chosen(self.folds[0])

    def answers(self, scores: Sequence[Array]) -> Array:
        """The mean probabilities or values, from each model's scores."""
        return np.asarray(np.mean([self.result.target.answers(own) for own in scores], axis=0))

    def is_too_persistent(self, persistence: Array) -> Array:
        return np.asarray(persistence > self._most_persistence)

    def states(self, probabilities: Array, means: Iterable[Array]) -> Array:
        """For each window, the probabilities of some class, of rest, and of an unknown state.

        `means` are the windows' own in chunks.
        """
        likelihoods = None
        if self.background is not None:
            chunks = map(self.background.log_likelihoods, means)
            likelihoods = np.concatenate([np.empty((0, 2)), *chunks])
        return self.held_out.states(probabilities, likelihoods)

    @cached_property
    def _most_persistence(self) -> float:
        return max(self.result.most_persistence(fold) or np.inf for fold in self.folds)

    @cached_property
    def background(self) -> Background | None:
        each = list(filter(None, map(self.result.background, self.folds)))
        return Background.mean_of(each) if each else None

    @cached_property
    def held_out(self) -> HeldOutScores:
        result = self.result
        balanced = result.settings.class_weights
        return HeldOutScores.of(result.predictions, result.target, self.own_runs, balanced)
