"""What all neighbourhoods share: the samples' folds, their permuted labels, and the scoring."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fmridecode.inference.folds import Fold
from fmridecode.inference.permutations import Shuffler
from fmridecode.records import Array
from fmridecode.samples.base import Samples
from fmridecode.targets.base import Target

# By the kind of target: the measure that is tested, and the one that a searchlight maps.
TESTED = {"classes": "balanced_accuracy", "continuous": "r"}
MAPPED = {"classes": "accuracy", "continuous": "r"}
_LABELLINGS_AT_ONCE = 128


@dataclass(frozen=True, eq=False)
class Labellings:
    """Some permutations of the labels, as (samples, outputs, permutations)."""

    y: Array
    # Of the test rows: their labels, and one over each class's share of their training rows.
    tested: Array
    balance: Array | None

    def statistic(self, scores: Array, target: Target) -> Array:
        """The tested measure of scores (neighbourhoods, tests, outputs, permutations)."""
        if target.kind == "continuous":
            true, found = (
                a - a.mean(axis=-2, keepdims=True) for a in (self.tested[:, 0], scores[:, :, 0])
            )
            sizes = np.sqrt((true**2).sum(axis=0) * (found**2).sum(axis=1))
            return (found * true).sum(axis=1) / np.maximum(sizes, 1e-30)
        places, weights = self._hits
        flat = scores.reshape(len(scores), -1)
        right = flat.take(places, axis=1)
        for row in flat:  # a tie is then a miss, or a blank neighbourhood would be always right
            row[places] = -np.inf
        hit = right > flat.reshape(scores.shape).max(axis=2)
        return np.einsum("btp,tp->bp", hit.astype(np.float32), weights)

    @cached_property
    def _hits(self) -> tuple[Array, Array]:
        """Where the true class's score is, and what a hit adds to balanced accuracy."""
        n_tests, n_classes, count = self.tested.shape
        true, counts = self.tested.argmax(axis=1), self.tested.sum(axis=0)
        places = (np.arange(n_tests)[:, None] * n_classes + true) * count + np.arange(count)
        return places, 1 / (
            np.take_along_axis(counts, true, 0) * (counts > 0).sum(axis=0, dtype="f4")
        )


@dataclass(frozen=True, eq=False)
class Design:
    """The samples that some fold learns from come first, and there are `n_known` of them."""

    samples: Samples
    folds: list[Fold]
    n_known: int
    shuffler: Shuffler | None
    permutations: int
    seed: int

    @classmethod
    def of(
        cls, samples: Samples, folds: list[Fold], strata: Array, permutations: int, seed: int
    ) -> Design:
        known = np.unique(np.concatenate([fold.known for fold in folds]))
        order = np.r_[known, np.setdiff1d(np.concatenate([fold.test for fold in folds]), known)]
        place = np.zeros(len(samples), int)
        place[order] = np.arange(len(order))
        samples = samples.take(order)
        folds = [Fold(f.number, place[f.known], order[:0], place[f.test]) for f in folds]
        shuffler = Shuffler.of(samples.table, samples.y, strata[order]) if permutations else None
        return cls(samples, folds, len(known), shuffler, permutations, seed)

    @cached_property
    def test(self) -> Array:
        """The test rows of one fold after another, which is the order of all scores."""
        return np.concatenate([fold.test for fold in self.folds])

    @cached_property
    def fold_of_test(self) -> Array:
        return np.repeat(np.arange(len(self.folds)), [len(fold.test) for fold in self.folds])

    @cached_property
    def subjects(self) -> tuple[Array, Any]:
        """Each test row's subject as a number, and their names."""
        return self.samples.table["subject"].iloc[self.test].factorize()

    @cached_property
    def truth(self) -> Labellings:
        return self._labellings(self.samples.y[:, :, None].astype(float))

    @cached_property
    def shuffled(self) -> list[Labellings]:
        """The true labels come first, so that they meet the same rounding as the others."""
        if self.shuffler is None:
            return []
        target, y = self.samples.target, self.samples.y
        # r ignores an offset, which would cost float32 its digits.
        offset = y.mean() if target.kind == "continuous" else 0
        each = [y, *self.shuffler.shuffles(self.permutations, self.seed)]
        chunks = np.array_split(np.arange(len(each)), -(-len(each) // _LABELLINGS_AT_ONCE))
        stacks = (np.stack([each[i] - offset for i in chunk], -1) for chunk in chunks)
        return [self._labellings(stack.astype(np.float32)) for stack in stacks]

    def measured(self, scores: Array) -> Array:
        """Of scores (neighbourhoods, tests, outputs): each subject's measures, and then everyone's.

        Accuracy is the mean of the folds' accuracies, as in nilearn. The rest pool their folds.
        """
        numbers, names = self.subjects
        found = self._measured(scores, numbers)
        whole = self._measured(scores, 0 * numbers) if len(names) > 1 else found
        return np.concatenate([found, whole], axis=1)

    def _measured(self, scores: Array, units: Array) -> Array:
        target, y = self.samples.target, self.samples.y[self.test]
        count, n_units = len(scores), units.max() + 1
        numbers = (n_units * np.arange(count)[:, None] + units).ravel()
        tallies = target.tally(np.tile(y, (count, 1)), scores.reshape(len(numbers), -1), numbers)
        found = target.measure(tallies)
        if "accuracy" in found:
            pairs = np.unique(units * len(self.folds) + self.fold_of_test, return_inverse=True)
            folds_of_unit = np.bincount(pairs[0] // len(self.folds))
            weights = 1 / (np.bincount(pairs[1])[pairs[1]] * folds_of_unit[units])
            hit = scores.argmax(axis=2) == y.argmax(axis=1)
            found["accuracy"] = np.bincount(numbers, (hit * weights).ravel())
        return np.stack([found[name] for name in target.measures], -1).reshape(count, n_units, -1)

    def _labellings(self, y: Array) -> Labellings:
        shares = np.stack([y[fold.train].mean(axis=0) for fold in self.folds])
        even = np.ptp(shares, axis=1).max() < 1e-6
        balance = None if even else 1 / np.maximum(shares, 1e-6)[self.fold_of_test]
        return Labellings(y, y[self.test], balance)
