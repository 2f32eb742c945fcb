"""`Background`: telling a decoder's classes from the unlabelled time between them.

A decoder weighs how its classes differ, and is blind to the response that they share. Without
that, it would find confident episodes at rest.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self, TypeVar

import numpy as np

from fmridecode.decoders.array_files import save_arrays, stored_arrays
from fmridecode.records import REST, Array, Window
from fmridecode.samples.base import stacked
from fmridecode.study.study import Study

T = TypeVar("T")

FILE = "background.npz"
_MOST_WINDOWS, _FEWEST_WINDOWS = 128, 16
# In standard deviations. With less, there is no shared response to speak of.
_LEAST_SEPARATION = 0.5


@dataclass(frozen=True, eq=False)
class Background:
    """A diagonal linear discriminant on a window's mean, with the features as they are stored.

    Held out, its value has a standard deviation of 1, and a mean of 0 at rest and of `separation`
    in the classes.
    """

    weights: Array
    bias: float
    separation: float

    @classmethod
    def fit(cls, study: Study, known: Sequence[Window]) -> Self | None:
        """On a share of the `known` windows, and of the rest in the runs that are known whole."""
        if study.settings.samples != "windows" or study.settings.target or REST in study.classes:
            return None
        windows, rule = set(known), replace(study.plan.rule, rest=True)
        whole = {w.run for w in known} - {w.run for w in study.windows if w not in windows}
        source = study.voxel_source
        runs = (
            source.as_cleaned(source.index[run.name]) for run in study.runs if run.name in whole
        )
        rest = [
            w for run in _spaced(list(runs)) for w in rule.cut(run).windows if w.condition == REST
        ]
        if min(len(rest), len(known)) < _FEWEST_WINDOWS:
            return None
        sides = [_means(study, _spaced(own)) for own in (rest, known)]
        # Each half of the runs, in their order, is scored by the other's discriminant.
        halves = list(zip(*(np.array_split(side, 2) for side in sides), strict=True))
        axes = [_discriminant(*half) for half in reversed(halves)]
        at_rest, in_task = (
            np.concatenate([half[side] @ axis for half, axis in zip(halves, axes, strict=True)])
            for side in (0, 1)
        )
        spread = max(float(np.sqrt((at_rest.var() + in_task.var()) / 2)), 1e-30)
        if (separation := float(in_task.mean() - at_rest.mean()) / spread) < _LEAST_SEPARATION:
            return None
        return cls(np.mean(axes, axis=0) / spread, -float(at_rest.mean()) / spread, separation)

    @classmethod
    def mean_of(cls, each: Sequence[Background]) -> Self:
        weights = np.mean([own.weights for own in each], axis=0)
        bias, separation = np.mean([(own.bias, own.separation) for own in each], axis=0)
        return cls(weights, bias, separation)

    def log_likelihoods(self, means: Array) -> Array:
        """For each window's mean, that of rest and that of a class. Beyond either is as at it."""
        values = np.clip(means @ self.weights + self.bias, 0, self.separation)
        return -np.square(np.column_stack([values, self.separation - values])) / 2

    def save(self, folder: Path) -> None:
        save_arrays(folder, vars(self), FILE)

    @classmethod
    def load(cls, folder: Path) -> Self:
        with stored_arrays(folder, FILE) as stored:
            return cls(stored["weights"], float(stored["bias"]), float(stored["separation"]))


def _spaced(items: Sequence[T]) -> list[T]:
    places = np.unique(np.linspace(0, len(items) - 1, _MOST_WINDOWS).astype(int))
    return [items[place] for place in places] if items else []


def _means(study: Study, windows: list[Window]) -> Array:
    samples = study.with_windows([replace(window, event=-1) for window in windows]).samples
    return stacked(samples.means(), len(windows))


def _discriminant(at_rest: Array, in_task: Array) -> Array:
    """Of unit length. A feature that hardly varies gets no enormous weight."""
    variances = at_rest.var(axis=0) + in_task.var(axis=0)
    axis = (in_task.mean(axis=0) - at_rest.mean(axis=0)) / (
        variances + variances.mean() / 10 + 1e-30
    )
    return np.asarray(axis / max(float(np.linalg.norm(axis)), 1e-30))
