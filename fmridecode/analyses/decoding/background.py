"""`Background`: telling a decoder's classes from the unlabelled time between them.

A decoder weighs how its classes differ, and is blind to the response that they share. Without
that, it would find confident episodes at rest.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np

from fmridecode.analyses.decoding.novelty import persistence
from fmridecode.decoders.array_files import save_arrays, stored_arrays
from fmridecode.records import REST, Array, Run, Window
from fmridecode.samples.base import stacked
from fmridecode.samples.windows import Rule
from fmridecode.study.samples import StoredSamples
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
    # The mean pattern of rest, of unit length; and the most `other_persistence` that is like rest.
    pattern: Array
    most_persistence: float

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
        chosen = _spaced(list(runs))
        rest, pairs = (_at_rest(chosen, replace(rule, block=block)) for block in (rule.block, 2))
        if min(len(rest), len(pairs), len(known)) < _FEWEST_WINDOWS:
            return None
        sides = [_means(study, _spaced(own)) for own in (rest, known)]
        # Split-half cross-validation, with the runs in their order.
        halves = list(zip(*(np.array_split(side, 2) for side in sides), strict=True))
        axes = [_discriminant(*half) for half in reversed(halves)]
        at_rest, in_task = (
            np.concatenate([half[side] @ axis for half, axis in zip(halves, axes, strict=True)])
            for side in (0, 1)
        )
        spread = max(float(np.sqrt((at_rest.var() + in_task.var()) / 2)), 1e-30)
        if (separation := float(in_task.mean() - at_rest.mean()) / spread) < _LEAST_SEPARATION:
            return None
        pattern = _unit(sides[0].mean(axis=0))
        chunks = replace(_samples(study, _spaced(pairs)), block=2).chunks()
        alike = np.concatenate([other_persistence(c[..., 0], c[..., 1], pattern) for c in chunks])
        weights, bias = np.mean(axes, axis=0) / spread, -float(at_rest.mean()) / spread
        return cls(weights, bias, separation, pattern, float(alike.mean() + 2 * alike.std()))

    @classmethod
    def mean_of(cls, each: Sequence[Background]) -> Self:
        means: dict[str, Any] = {
            n: np.mean([getattr(own, n) for own in each], axis=0) for n in vars(each[0])
        }
        return replace(cls(**means), pattern=_unit(means["pattern"]))

    def is_unlike_rest(self, volumes: Iterable[Array]) -> Array:
        """Whether a pattern other than that of rest lasts through each of a run's volumes."""
        pairs = itertools.pairwise(volumes)
        alike = np.array([other_persistence(*pair, self.pattern) for pair in pairs])
        # Each volume takes the mean of the two pairs on either side of it.
        padded = np.pad(alike, 2, "edge")
        return np.asarray(np.convolve(padded, np.full(4, 0.25), "valid") > self.most_persistence)

    def log_likelihoods(self, means: Array) -> Array:
        """For each window's mean, that of rest and that of a class. Beyond either is as at it."""
        values = np.clip(means @ self.weights + self.bias, 0, self.separation)
        return -np.square(np.column_stack([values, self.separation - values])) / 2

    def save(self, folder: Path) -> None:
        save_arrays(folder, vars(self), FILE)

    @classmethod
    def load(cls, folder: Path) -> Self:
        with stored_arrays(folder, FILE) as stored:
            return cls(**stored)


def _spaced(items: Sequence[T]) -> list[T]:
    """An evenly spaced subsample."""
    places = np.unique(np.linspace(0, len(items) - 1, _MOST_WINDOWS).astype(int))
    return [items[place] for place in places] if items else []


def _at_rest(runs: Sequence[Run], rule: Rule) -> list[Window]:
    return [window for run in runs for window in rule.cut(run).windows if window.condition == REST]


def _samples(study: Study, windows: list[Window]) -> StoredSamples:
    return study.with_windows([replace(window, event=-1) for window in windows]).samples


def _means(study: Study, windows: list[Window]) -> Array:
    return stacked(_samples(study, windows).means(), len(windows))


def other_persistence(before: Array, after: Array, pattern: Array) -> Array:
    """`persistence`, less the part of it that lies along a pattern."""
    return persistence(before, after) - persistence(before, pattern) * persistence(after, pattern)


def _unit(vector: Array) -> Array:
    return np.asarray(vector / max(float(np.linalg.norm(vector)), 1e-30))


def _discriminant(at_rest: Array, in_task: Array) -> Array:
    """Diagonal LDA's weights, of unit length. Shrinking the variances keeps them bounded."""
    variances = at_rest.var(axis=0) + in_task.var(axis=0)
    axis = (in_task.mean(axis=0) - at_rest.mean(axis=0)) / (
        variances + variances.mean() / 10 + 1e-30
    )
    return _unit(axis)
