"""`HeldOut`: the test samples of some folds, with their scorer and their permutation scheme."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fmridecode.errors import InputError
from fmridecode.inference.covariates import Covariates
from fmridecode.inference.exchangeability import Exchangeability
from fmridecode.inference.folds import Fold, directions_of, folds_of_tested, tested_rows
from fmridecode.inference.metrics import Intervals, variance_factor
from fmridecode.inference.permutations import PermutationTest, fixed_null, fixed_test
from fmridecode.inference.schemes import Scheme
from fmridecode.inference.scoring import RANKED, Outputs, Scorer
from fmridecode.records import Array

# The mean of this many permutations has a hundredth of the variance of one.
_CHANCE_PERMUTATIONS = 100


@dataclass(frozen=True, eq=False)
class HeldOut:
    """`design` is of all the samples, and `within` is `--permute-within`."""

    design: Exchangeability
    folds: Sequence[Fold]
    within: str | None = None
    seed: int = 0
    covariates: Sequence[str] = ()

    def check(self) -> None:
        """Refuse a `--metric` or a `--permute-within` that these samples do not allow."""
        self.design.strata(self.within)
        target = self.design.target
        if target.metric in RANKED and target.metric not in self.scorer.ranked:
            raise InputError(
                f"--metric {target.metric} compares two classes within each subject, and "
                + (
                    f"there are {len(target.outputs)}. Choose two with --conditions, or use auc."
                    if len(target.outputs) > 2
                    else "most of the test subjects have only one. Use --metric auc."
                )
            )

    @cached_property
    def rows(self) -> Array:
        return tested_rows(self.folds)

    @cached_property
    def fold_of_row(self) -> Array:
        return folds_of_tested(self.folds)

    @cached_property
    def scorer(self) -> Scorer:
        return Scorer(self.design.take(self.rows), directions_of(self.folds))

    @cached_property
    def intervals(self) -> Intervals:
        return Intervals(self.scorer, self.fold_of_row)

    @cached_property
    def scheme(self) -> Scheme:
        design, propensity = self.design, None
        if self.covariates:
            covariates = Covariates.of(design.table, self.covariates)
            propensity = covariates.propensity(design.table, design.y)
        return design.scheme(self.folds, self.within, propensity)

    @cached_property
    def test_scheme(self) -> Scheme:
        """Of the test samples alone, for predictions that are held fixed."""
        return self.scheme.take(self.rows)

    @property
    def allows_fixed_test(self) -> bool:
        """Not if a prediction may depend on its own label, through the training samples."""
        return not self.scheme.recognisable and self.test_scheme.count(retrained=False) > 1

    def reordered(self) -> HeldOut:
        """With the null that the order within each run is random, whatever the split."""
        runs = self.design.table["run"]
        design = replace(self.design, by="run", held_out=runs, keeps_drift=False)
        return replace(self, design=design, covariates=())

    def fixed_test(self, outputs: Outputs, count: int) -> PermutationTest | None:
        if not self.allows_fixed_test:
            return None
        variance = variance_factor(self.fold_of_row)
        return fixed_test(self.scorer, outputs, self.test_scheme, count, self.seed, variance)

    def design_chance(self, outputs: Outputs) -> Array:
        """Each decoder's expected score if its predictions followed only the design.

        That is above chance where the mix of labels differs between the runs or sites, and the
        predictions tell those apart. It is NaN where the design allows no test against it.
        """
        count, chance = len(outputs.answers), self.design.target.chance
        if not self.allows_fixed_test:
            return np.full(count, np.nan)
        # R² is below 0 under any permutation, which is no reason to lower the bar.
        if self.test_scheme.is_balanced or self.design.target.metric == "r2":
            return np.full(count, chance)
        null = fixed_null(self.scorer, outputs, self.test_scheme, _CHANCE_PERMUTATIONS, self.seed)
        return np.asarray(np.nan_to_num(null[:, 1:], nan=chance).mean(axis=1, dtype=float))

    def doubts(self, n_permutations: int) -> list[str]:
        """What the design cannot show, for a job with so many permutations."""
        doubts, scheme = [], self.scheme
        if scheme.recognisable:
            doubts.append(
                f"The label follows {scheme.recognisable}, which the "
                f"split by {self.design.by} has on both sides. Recognising them scores above "
                "chance, so only a permutation test with retraining gives a p."
            )
        if (n_permutations or self.design.holds_out_people) and scheme.count(retrained=True) < 2:
            doubts.append(scheme.why_no_test)
        return doubts
