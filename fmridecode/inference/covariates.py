"""`Covariates`: the columns of `--covariates`, as regressors."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from fmridecode.errors import InputError, listed
from fmridecode.inference.columns import find_column, levels, named_column, numbers
from fmridecode.records import Array
from fmridecode.samples.nuisance import solver_of
from fmridecode.sources.listing import plain_label
from fmridecode.sources.tables import column_key

FLAG = "--covariates"
# Their numbers are names: site 3 is not three times site 1.
_CATEGORIES = (
    "site", "scanner", "centre", "center", "batch", "cohort", "study", "group", "diagnosis",
    "family", "subject", "session", "run", "stimulus",
)  # fmt: skip


@dataclass(frozen=True)
class Covariates:
    """For each column, the values of its indicators; or `None`, if it is a number."""

    columns: dict[str, list[str] | None]

    @classmethod
    def of(cls, table: pd.DataFrame, names: Sequence[str]) -> Self:
        columns: dict[str, list[str] | None] = {}
        for heading, name in {_required(table, name): name for name in names}.items():
            is_number = not is_category(name) and numbers(table, heading, FLAG) is not None
            columns[name] = None if is_number else sorted(levels(table, heading).dropna().unique())
        return cls(columns)

    def matrix(self, table: pd.DataFrame) -> Array:
        """(samples, regressors). A sample that lacks a value is refused."""
        return np.column_stack([self.regressors(table, name) for name in self.columns])

    def regressors(self, table: pd.DataFrame, name: str) -> Array:
        heading, known = _required(table, name), self.columns[name]
        cells = table[heading].to_numpy()
        if known is None and cells.dtype.kind in "if" and np.isfinite(cells).all():
            return cells.astype(float)[:, None]  # every fit asks, and this spares it pandas
        values = numbers(table, heading, FLAG) if known is None else levels(table, heading)
        if values is None:
            raise InputError(f"{FLAG} {name} was a number in training, and is words here.")
        if (lacking := table["subject"][values.isna()]).size:
            raise InputError(
                f"{FLAG} {name} needs a value for every sample, and some of subject "
                f"{listed(lacking.unique(), 5)} have none. Fill them in, or leave them out with "
                "--exclude-subjects or --where."
            )
        if known is None:
            return values.to_numpy(float)[:, None]
        plain = values.map({value: plain_label(value) for value in values.unique()})
        indicators = plain.to_numpy(object)[:, None] == np.array([*map(plain_label, known)], object)
        if (new := values[~indicators.any(axis=1)].unique()).size:
            raise InputError(
                f"{FLAG} {name} was fitted to {listed(known, 8)}, so the effect of "
                f"{listed(new, 3)} is unknown. Leave those samples out, or train with some of them."
            )
        return indicators.astype(float)

    def propensity(self, table: pd.DataFrame, y: Array) -> Array:
        """The labels' least-squares fit on the covariates: its first principal component."""
        regressors = standardised(self.matrix(table))
        slopes = solver_of(regressors) @ (y - y.mean(axis=0, dtype=float))
        axis = np.linalg.svd(regressors @ slopes, full_matrices=False)[2][0]
        direction = slopes @ axis
        # With one sign whatever the SVD's, since ties at a stratum's edge go to one side.
        return np.asarray(regressors @ direction * np.sign(direction[np.abs(direction).argmax()]))

    def __str__(self) -> str:
        return ", ".join(
            name if known is None else f"{name} (categorical, {len(known)} levels)"
            for name, known in self.columns.items()
        )


def heading_of(table: pd.DataFrame, name: str) -> str | None:
    """`event_duration` is the events' own, where the participants have a `duration` too."""
    return find_column(table, name) or find_column(table, name.removeprefix("event_"))


def _required(table: pd.DataFrame, name: str) -> str:
    heading = heading_of(table, name) or named_column(table, name, FLAG)
    if theirs := find_column(table, f"participant_{name}"):
        raise InputError(
            f"{FLAG} {name} could be the events' column or the participants'. Write event_{name} "
            f"or {theirs}."
        )
    return heading


def is_category(name: str) -> bool:
    """Whether the heading says that the column's numbers are only names."""
    return column_key(name).removesuffix("id").rstrip("_") in _CATEGORIES


def standardised(matrix: Array) -> Array:
    return np.asarray((matrix - centre_of(matrix)) / spread_of(matrix))


def centre_of(matrix: Array) -> Array:
    """The means, without a rounding that would make a constant regressor vary from 0."""
    return np.asarray(matrix[0] + (matrix - matrix[0]).mean(axis=0))


def spread_of(matrix: Array) -> Array:
    return np.where(np.ptp(matrix, axis=0) > 0, matrix.std(axis=0), 1.0)
