"""What all neighbourhoods share: the samples' folds, their permuted labels, and the scoring."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from fmridecode.inference.folds import Fold
from fmridecode.inference.permutations import Shuffler
from fmridecode.records import Array
from fmridecode.samples.base import Samples
from fmridecode.targets.base import Target

# The measure that is tested, by the kind of target.
TESTED = {"classes": "balanced_accuracy", "continuous": "r"}
_LABELLINGS_AT_ONCE = 128
# One-hot labels beyond this many values are built again for each use, and not kept.
_MOST_VALUES = 2**22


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
            true, predicted = (
                a - a.mean(axis=-2, keepdims=True) for a in (self.tested[:, 0], scores[:, :, 0])
            )
            sizes = np.sqrt((true**2).sum(axis=0) * (predicted**2).sum(axis=1))
            return (predicted * true).sum(axis=1) / np.maximum(sizes, 1e-30)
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
class FoldedLabels:
    """Samples with their folds, and the numbers of the permutations to test them under.

    The samples that some fold learns from come first, and there are `n_known` of them. `left_out`
    has, for each fold, those of them that only other folds learn from.
    """

    samples: Samples
    folds: list[Fold]
    n_known: int
    left_out: list[Array | slice]
    # It permutes each sample's row among the distinct labels.
    shuffler: Shuffler | None
    seed: int
    draws: range = range(0)

    @classmethod
    def of(
        cls, samples: Samples, folds: list[Fold], strata: Array | None, seed: int
    ) -> FoldedLabels:
        """Labels are permuted within `strata`, and without those not at all."""
        is_known, is_tested = np.zeros((2, len(samples)), bool)
        for fold in folds:
            is_known[fold.train] = is_known[fold.validation] = is_tested[fold.test] = True
        order = np.r_[np.flatnonzero(is_known), np.flatnonzero(is_tested & ~is_known)]
        place = np.zeros(len(samples), np.int32)
        place[order] = np.arange(len(order))
        samples, n_known = samples.take(order), int(is_known.sum())
        folds = [Fold(f.number, place[f.known], order[:0], place[f.test]) for f in folds]
        left_out = (np.flatnonzero(np.bincount(f.train, minlength=n_known) == 0) for f in folds)
        # A slice needs no copy.
        compact = [slice(r[0], r[-1] + 1) if len(r) and np.ptp(r) < len(r) else r for r in left_out]
        shuffler = None
        if strata is not None:
            shuffler = Shuffler.of(samples.table, _distinct(samples.y)[1], strata[order])
        return cls(samples, folds, n_known, compact, shuffler, seed)

    def permuted(self, draws: range) -> FoldedLabels:
        return replace(self, draws=draws if self.shuffler else range(0))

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

    def shuffled(self) -> Iterable[Labellings]:
        """The true labels come first, so that they meet the same rounding as the others."""
        return (
            self._kept if self.samples.y.size * len(self.draws) <= _MOST_VALUES else self._built()
        )

    @cached_property
    def _kept(self) -> list[Labellings]:
        return list(self._built())

    @cached_property
    def _permutations(self) -> tuple[Array, Array]:
        """The distinct labels; and for each permutation, which of them each sample has."""
        assert self.shuffler is not None
        labels, own = _distinct(self.samples.y)
        shuffles = self.shuffler.shuffles(len(self.draws), self.seed, self.draws.start)
        # r ignores an offset, which would cost float32 its digits.
        centred = labels - self.samples.target.origin(self.samples.y)
        return centred.astype(np.float32), np.array([own, *shuffles])

    def _built(self) -> Iterator[Labellings]:
        if self.draws:
            labels, rows = self._permutations
            size = min(_LABELLINGS_AT_ONCE, 1 + _MOST_VALUES // self.samples.y.size)
            for chunk in np.array_split(rows, -(-len(rows) // size)):
                yield self._labellings(np.ascontiguousarray(labels[chunk].transpose(1, 2, 0)))

    def measured(self, scores: Array) -> Array:
        """Of scores (neighbourhoods, tests, outputs): each subject's measures, and then everyone's.

        Accuracy is the mean of the folds' accuracies, as in nilearn. The rest pool their folds.
        """
        numbers, names = self.subjects
        measures = self._measured(scores, numbers)
        whole = self._measured(scores, 0 * numbers) if len(names) > 1 else measures
        return np.concatenate([measures, whole], axis=1)

    def _measured(self, scores: Array, units: Array) -> Array:
        target, y = self.samples.target, self.samples.y[self.test]
        count, n_units = len(scores), units.max() + 1
        numbers = (n_units * np.arange(count)[:, None] + units).ravel()
        tallies = target.tally(np.tile(y, (count, 1)), scores.reshape(len(numbers), -1), numbers)
        measures = target.measure(tallies)
        if "accuracy" in measures:
            pairs = np.unique(units * len(self.folds) + self.fold_of_test, return_inverse=True)
            folds_of_unit = np.bincount(pairs[0] // len(self.folds))
            weights = 1 / (np.bincount(pairs[1])[pairs[1]] * folds_of_unit[units])
            hit = scores.argmax(axis=2) == y.argmax(axis=1)
            measures["accuracy"] = np.bincount(numbers, (hit * weights).ravel())
        return np.stack([measures[name] for name in target.measures], -1).reshape(
            count, n_units, -1
        )

    def _labellings(self, y: Array) -> Labellings:
        total = y[: self.n_known].sum(axis=0)
        folds = zip(self.folds, self.left_out, strict=True)
        shares = np.stack([(total - y[out].sum(axis=0)) / len(fold.train) for fold, out in folds])
        even = np.ptp(shares, axis=1).max() < 1e-6
        balance = None if even else 1 / np.maximum(shares, 1e-6)[self.fold_of_test]
        return Labellings(y, y[self.test], balance)


def _distinct(y: Array) -> tuple[Array, Array]:
    """The distinct rows, and the number of each sample's, in the smallest type that holds it."""
    labels, numbers = np.unique(y, axis=0, return_inverse=True)
    return labels, numbers.ravel().astype(np.min_scalar_type(len(labels)))
