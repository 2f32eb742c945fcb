"""What all neighbourhoods share: the samples' folds, their permuted labels, and the scoring."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fmridecode.inference.covariates import Covariates, standardised
from fmridecode.inference.exchangeability import numbered
from fmridecode.inference.folds import Fold, folds_of_tested, tested_rows
from fmridecode.inference.held_out import HeldOut
from fmridecode.inference.schemes import Labellings
from fmridecode.inference.scoring import Outputs
from fmridecode.inference.statistics import STATISTICS, Measured, statistic_of
from fmridecode.records import Array
from fmridecode.samples.base import Samples
from fmridecode.samples.nuisance import solver_of

DESIGN_CHANCE, FOLD_ACCURACY = "design_chance", "fold_accuracy"
_LABELLINGS_AT_ONCE = 128
# One-hot labels beyond this many values are built again for each use, and not kept.
_MOST_VALUES = 2**22


@dataclass(frozen=True, eq=False)
class Permuted:
    """Some labellings of the samples, and the metric of the test rows' scores under them."""

    labellings: Labellings
    statistic: Measured
    # What an unweighted ridge is fitted to, as (samples, outputs, labellings); and for the test
    # rows, what its scores are multiplied by and what is then taken off them.
    y: Array
    factors: Array | None
    offsets: Array | None
    # What the covariates explain of `y`, as `FoldedLabels.explained` gives it.
    explained: Array | None


@dataclass(frozen=True, eq=False)
class FoldedLabels:
    """Samples with their folds, and the numbers of the permutations to test them under.

    The samples that some fold learns from come first, and there are `n_known` of them. `left_out`
    has, for each fold, those of them that only other folds learn from. `order` has each sample's
    row in `held_out`, and `columns` names what `measured` gives. `covariates` has a z-scored
    column for each regressor of `--covariates`.
    """

    samples: Samples
    folds: list[Fold]
    n_known: int
    left_out: list[Array | slice]
    held_out: HeldOut
    order: Array
    is_balanced: bool
    columns: list[str]
    covariates: Array
    draws: range = range(0)

    @classmethod
    def of(
        cls, samples: Samples, held_out: HeldOut, is_balanced: bool, further: list[str]
    ) -> FoldedLabels:
        """`further` names what is wanted besides the target's measures."""
        is_known, is_tested = np.zeros((2, len(samples)), bool)
        for fold in held_out.folds:
            is_known[fold.train] = is_known[fold.validation] = is_tested[fold.test] = True
            if fold.calibration is not None:
                is_tested[fold.calibration] = True
        order = np.r_[np.flatnonzero(is_known), np.flatnonzero(is_tested & ~is_known)]
        place = np.zeros(len(samples), np.int32)
        place[order] = np.arange(len(order))
        samples, n_known = samples.take(order), int(is_known.sum())
        folds = [f.with_rows((place[f.known], order[:0], place[f.test])) for f in held_out.folds]
        folds = [
            own if f.calibration is None else replace(own, calibration=place[f.calibration])
            for own, f in zip(folds, held_out.folds, strict=True)
        ]
        left_out = (np.flatnonzero(np.bincount(f.train, minlength=n_known) == 0) for f in folds)
        # A slice needs no copy.
        compact = [slice(r[0], r[-1] + 1) if len(r) and np.ptp(r) < len(r) else r for r in left_out]
        is_balanced = is_balanced and samples.target.kind == "classes"
        columns = [*samples.target.measures, *further]
        covariates = np.empty((len(samples), 0))
        if names := held_out.covariates:
            covariates = standardised(Covariates.of(samples.table, names).matrix(samples.table))
        return cls(
            samples, folds, n_known, compact, held_out, order, is_balanced, columns, covariates
        )

    def permuted(self, draws: range) -> FoldedLabels:
        return replace(self, draws=draws)

    @cached_property
    def test(self) -> Array:
        """The test rows of one fold after another, which is the order of all scores."""
        return tested_rows(self.folds)

    @cached_property
    def fold_of_test(self) -> Array:
        """Not always `held_out.fold_of_row`: temporal generalisation tests a row at every lag."""
        return folds_of_tested(self.folds)

    @cached_property
    def class_weights(self) -> Array | None:
        """(folds, classes), as scikit-learn's "balanced". `None` if they would all be 1."""
        shares = self._training_means
        if not self.is_balanced or np.ptp(shares, axis=1).max() < 1e-9:
            return None
        return np.asarray(1 / (shares.shape[1] * shares))

    @cached_property
    def unpenalised(self) -> Array:
        """The intercept and the covariates, as columns that are orthonormal in the known rows."""
        columns = np.column_stack([np.ones(len(self.samples)), self.covariates])
        _, sizes, turn = np.linalg.svd(columns[: self.n_known], full_matrices=False)
        is_real = sizes > 1e-5 * sizes[0]
        return np.asarray(columns @ (turn[is_real].T / sizes[is_real]))

    def explained(self, y: Array) -> Array | None:
        """For the test rows: the labels' least-squares fit on the covariates, less its mean.

        Ridge on residual features is ridge with the covariates unpenalised, less this (the theorem
        of Frisch, Waugh and Lovell). So one factorisation still serves all the folds.
        """
        if not self.covariates.size:
            return None
        fits = []
        for fold in self.folds:
            centred = self.covariates - self.covariates[fold.train].mean(axis=0)
            slopes = np.tensordot(solver_of(centred[fold.train]), y[fold.train], 1)
            fits.append(np.tensordot(centred[fold.test], slopes, 1))
        return np.concatenate(fits).astype(y.dtype)

    @cached_property
    def explained_labels(self) -> Array | None:
        return self.explained(self.samples.y.astype(float))

    def outputs(self, scores: Array) -> Outputs:
        """Of the true labels' scores, which have the shape (neighbourhoods, tests, outputs)."""
        target, means = self.samples.target, self._training_means[self.held_out.fold_of_row]
        decisions = target.decisions(
            scores.reshape(-1, means.shape[1]), np.tile(means, (len(scores), 1))
        )
        return Outputs(scores, decisions.reshape(scores.shape))

    def measured(self, scores: Array) -> Array:
        """(neighbourhoods, subjects and then all of them together, `columns`)."""
        scorer, outputs = self.held_out.scorer, self.outputs(scores)
        ranked, subjects = [n for n in self.columns if n in scorer.ranked], scorer.design.subjects
        each = scorer.by_unit(outputs, subjects, ranked)
        if DESIGN_CHANCE in self.columns:  # only of a subject who is decoded alone
            each[DESIGN_CHANCE] = self.held_out.design_chance(outputs)[:, None]
        if FOLD_ACCURACY in self.columns:
            each[FOLD_ACCURACY] = self._fold_accuracy(scores, subjects)
        table = np.stack([each[name] for name in self.columns], axis=-1)
        if not subjects.any():
            return np.concatenate([table, table], axis=1)
        whole = scorer.whole(outputs, ranked)
        if FOLD_ACCURACY in self.columns:
            whole[FOLD_ACCURACY] = self._fold_accuracy(scores, 0 * subjects)[:, 0]
        together = np.stack([whole[name] for name in self.columns], axis=-1)
        return np.concatenate([table, together[:, None]], axis=1)

    def shuffled(self) -> Iterable[Permuted]:
        """The true labels come first, so that they meet the same rounding as the others."""
        is_small = self.samples.y.size * len(self.draws) <= _MOST_VALUES
        return self._kept if is_small else self._built()

    def _fold_accuracy(self, scores: Array, units: Array) -> Array:
        """(neighbourhoods, units): the mean of the folds' accuracies, as nilearn gives it."""
        pairs = numbered(units, self.held_out.fold_of_row)
        n_folds = np.bincount(units[np.unique(pairs, return_index=True)[1]])
        weights = 1 / (np.bincount(pairs)[pairs] * n_folds[units])
        hits = (scores.argmax(axis=2) == self.held_out.scorer.design.labels) * weights
        cells = len(n_folds) * np.arange(len(scores))[:, None] + units
        return np.bincount(cells.ravel(), hits.ravel()).reshape(len(scores), -1)

    @cached_property
    def _kept(self) -> list[Permuted]:
        return list(self._built())

    @cached_property
    def _labellings(self) -> list[Labellings]:
        """In the smallest types. A target's offset is removed, as it would cost float32 digits."""
        target, held_out = self.samples.target, self.held_out
        size = min(_LABELLINGS_AT_ONCE, 1 + _MOST_VALUES // self.samples.y.size)
        kind = np.min_scalar_type(len(target.outputs)) if target.kind == "classes" else np.float32
        origin = target.origin(self.samples.y)
        return [
            Labellings(*((a[self.order] - origin).astype(kind) for a in (b.values, b.weighted_as)))
            for b in (
                held_out.scheme.batches(self.draws, held_out.seed, size) if self.draws else ()
            )
        ]

    def _built(self) -> Iterator[Permuted]:
        target, folds = self.samples.target, self.held_out.fold_of_row
        for labellings in self._labellings:
            factors = offsets = None
            y = labellings.values[:, None]
            if target.kind == "classes":
                y = (y == np.arange(len(target.outputs))[:, None]).astype(np.float32)
            elif STATISTICS[target.metric].takes_decisions:
                offsets = self._fold_means(y)[folds]
            if self.is_balanced:
                y *= len(y) * labellings.weights(len(target.outputs))[:, None]
                if np.ptp(shares := self._fold_means(y), axis=1).max() > 1e-5:
                    factors = (1 / np.maximum(shares, 1e-6))[folds]
            statistic = statistic_of(self.held_out.scorer, labellings.take(self.test))
            yield Permuted(labellings, statistic, y, factors, offsets, self.explained(y))

    @cached_property
    def _training_means(self) -> Array:
        return self._fold_means(self.samples.y.astype(float))

    def _fold_means(self, y: Array) -> Array:
        """The mean of each fold's training rows."""
        total = y[: self.n_known].sum(axis=0, dtype=float)
        folds = zip(self.folds, self.left_out, strict=True)
        means = [(total - y[out].sum(axis=0, dtype=float)) / len(f.train) for f, out in folds]
        return np.array(means, y.dtype)
