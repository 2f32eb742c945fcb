"""`--covariates`: cross-validated confound regression (Snoek et al., 2019)."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from fmridecode.config.models import CONNECTIVITY
from fmridecode.config.settings import Settings
from fmridecode.decoders.array_files import save_arrays, stored_arrays
from fmridecode.decoders.base import Decoder, Training, fold_label
from fmridecode.decoders.linear.decoder import LinearDecoder
from fmridecode.errors import InputError, listed
from fmridecode.inference.covariates import (
    FLAG,
    Covariates,
    centre_of,
    heading_of,
    spread_of,
    standardised,
)
from fmridecode.inference.exchangeability import varies
from fmridecode.inference.folds import Fold
from fmridecode.records import Array
from fmridecode.samples.base import ArraySamples, Samples
from fmridecode.samples.nuisance import regressed, solver_of
from fmridecode.samples.residuals import Coefficients, Residuals
from fmridecode.spaces.regions import flat_space
from fmridecode.targets.base import Target
from fmridecode.transforms.base import Transform

_MOST_KEPT = 2**22
# Of a number's median in new data, from the training mean.
_FURTHEST_SDS = 8


@dataclass(frozen=True, eq=False)
class CovariateRegression(Transform):
    """Each feature's least-squares fit on the training rows is taken from all rows.

    The covariates are z-scored by those rows, so a sample at their means stays as it is.
    """

    covariates: Covariates
    centre: Array | None = None
    spread: Array | None = None
    coefficients: Coefficients | None = None
    # Of the space that it was fitted in. A loaded one has none: its features are in that order.
    public_order: Array | None = None

    name = "covariates"
    audit = ("The regression on the covariates", "Training runs, in each fold, without labels")

    @classmethod
    def check(cls, settings: Settings, samples: Samples) -> None:
        if settings.model == CONNECTIVITY:
            raise InputError(
                f"{FLAG} shifts each window as a whole, which leaves the correlations that --model "
                "connectivity reads. So they would not be removed. Drop one of the two."
            )
        table, covariates = samples.table, Covariates.of(samples.table, settings.covariates)
        units = table["subject"].factorize()[0] if settings.within else np.zeros(len(table), int)
        for name in covariates.columns:
            if not any(varies(own, units).any() for own in covariates.regressors(table, name).T):
                where = " within a subject" if settings.within else ""
                fix = ", and give it to `fmridecode group`" if settings.within else ""
                raise InputError(f"{FLAG} {name} never varies{where}. Drop it here{fix}.")

    @classmethod
    def of(cls, settings: Settings, samples: Samples, folds: Sequence[Fold]) -> Self:
        covariates = Covariates.of(samples.table, settings.covariates)
        regressors, y = standardised(covariates.matrix(samples.table)), samples.y.astype(float)
        left = regressed(y, regressors, np.arange(len(y)))
        if (is_given := left.std(axis=0) < 1e-3 * y.std(axis=0)).any():
            raise InputError(
                f"{FLAG} {listed(covariates.columns)} alone give(s) "
                f"{listed(np.array(samples.target.outputs)[is_given], 3)} exactly, so nothing of "
                "it would be left to decode. Drop the covariate that follows the label."
            )
        for fold in folds:
            _check_estimable(covariates, regressors, samples, fold)
        return cls(covariates)

    def fit(self, training: Training) -> Self:
        """Fit without any validation runs, which would otherwise be decoded below chance."""
        train, key = training.train, (self.name, repr(self.covariates))
        memo = train.memo
        if (fitted := memo.get(key)) is None:
            matrix = self.covariates.matrix(train.table)
            coefficients = Coefficients.fit(train, standardised(matrix))
            own = centre_of(matrix), spread_of(matrix), coefficients, train.space.public_order
            fitted = type(self)(self.covariates, *own)
            if coefficients.values.size <= _MOST_KEPT:  # for the baselines
                memo[key] = fitted
        return fitted

    def apply(self, samples: Samples) -> Samples:
        assert self.coefficients is not None
        if not len(samples):
            return samples
        regressors = (self.covariates.matrix(samples.table) - self.centre) / self.spread
        coefficients = self.coefficients
        if self.public_order is None:
            coefficients = Coefficients(
                coefficients.values[:, samples.space.public_order.argsort()]
            )
        return Residuals(samples, regressors, coefficients)

    def check_new(self, samples: Samples) -> None:
        table, columns, start = samples.table, self.covariates.columns, 0
        if lacking := [name for name in columns if not (len(table) and heading_of(table, name))]:
            raise InputError(
                f"The model has {listed(columns)} regressed out, and these data have no "
                f"{listed(lacking)}. Give a manifest, a table of maps or a study that has it, in "
                "its own columns or in --participants."
            )
        scores = (self.covariates.matrix(table) - self.centre) / self.spread
        for name, levels in columns.items():
            shift, start = abs(np.median(scores[:, start])), start + len(levels or [name])
            if levels is None and shift > _FURTHEST_SDS:
                raise InputError(
                    f"These data's {name} lies {shift:.0f} standard deviations from that of the "
                    "training data, so its effect is unknown there. Check its unit."
                )

    def save(self, folder: Path) -> Path:
        assert self.coefficients is not None
        arrays = {
            "columns": json.dumps(self.covariates.columns),
            "centre": self.centre,
            "spread": self.spread,
            "coefficients": self.coefficients.values[:, self.public_order],
        }
        return save_arrays(folder, arrays, f"{self.name}.npz")

    @classmethod
    def load(cls, folder: Path) -> Self:
        with stored_arrays(folder, f"{cls.name}.npz") as stored:
            covariates = Covariates(json.loads(stored["columns"].item()))
            coefficients = Coefficients(stored["coefficients"])
            return cls(covariates, stored["centre"], stored["spread"], coefficients)

    def description(self) -> str:
        return str(self.covariates)

    def baselines(self, target: Target, balanced: bool) -> dict[str, Any]:
        # One number leaves a penalty nothing to choose between.
        alpha = 1.0 if list(self.covariates.columns.values()) == [None] else None
        linear = LinearDecoder(target.discriminant, balanced, alpha, tunes=frozenset())
        return {self.name: CovariatesAlone(self.covariates, linear)}


@dataclass(frozen=True, eq=False)
class CovariatesAlone:
    """A linear decoder that has the covariates in place of the brain."""

    covariates: Covariates
    inner: Decoder
    centre: Array | float = 0.0
    spread: Array | float = 1.0

    @property
    def temperature(self) -> float:
        return self.inner.temperature

    @property
    def choices(self) -> dict[str, Any]:
        return self.inner.choices

    def fit(self, training: Training) -> Self:
        matrix = self.covariates.matrix(training.known.table)
        own = replace(self, centre=centre_of(matrix), spread=spread_of(matrix))
        return replace(own, inner=self.inner.fit(Training.on(own._features(training.known))))

    def predict(self, samples: Samples) -> Array:
        return self.inner.predict(self._features(samples))

    def paths(self, samples: Samples) -> dict[str, Array]:
        return {}

    def _features(self, samples: Samples) -> Samples:
        rows = (self.covariates.matrix(samples.table) - self.centre) / self.spread
        space = flat_space(rows.shape[1])
        return ArraySamples(rows[:, :, None], samples.table, space, samples.target)


def _check_estimable(
    covariates: Covariates, regressors: Array, samples: Samples, fold: Fold
) -> None:
    """A value that only the held-out samples have would keep its whole effect."""
    centred = regressors - regressors[fold.train].mean(axis=0)
    held, train = np.r_[fold.test, fold.validation], centred[fold.train]
    if np.linalg.matrix_rank(train, 1e-5 * len(train) ** 0.5) >= len(train) - 2:
        raise InputError(
            f"{FLAG} {listed(covariates.columns)} make(s) {centred.shape[1]} regressors for "
            f"{len(train)} training samples, which leaves nothing to decode. Use fewer."
        )
    beyond = np.abs(centred[held] - centred[held] @ (solver_of(train) @ train)).max(1, initial=0)
    if (subjects := samples.table["subject"].iloc[held[beyond > 1e-3]].unique()).size:
        raise InputError(
            f"{FLAG} {listed(covariates.columns)}: {fold_label(fold.number).lower()} holds out "
            f"samples of subject {listed(subjects, 4)} with a value that no training sample has, "
            "so its effect cannot be removed. Merge or leave out rare values; or, if the split is "
            "by that column, drop the covariate."
        )
