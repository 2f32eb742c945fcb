"""Regressors that have been taken out of samples, which their table then carries along."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from fmridecode.records import Array

if TYPE_CHECKING:
    import pandas as pd

# How their columns' names start. No heading of a user's table has a tab.
_PREFIX = "regressed\t"


def with_nuisance(table: pd.DataFrame, regressors: Array) -> pd.DataFrame:
    return table.assign(**{f"{_PREFIX}{n}": column for n, column in enumerate(regressors.T)})


def nuisance_of(table: pd.DataFrame) -> Array | None:
    names = [name for name in table.columns if str(name).startswith(_PREFIX)]
    return table[names].to_numpy(float) if names else None


def regressed(rows: Array, regressors: Array | None, known: Array) -> Array:
    """All rows less what the regressors predict, by least squares on the `known` rows alone.

    A part of the rows on which a regression was fitted is anticorrelated with the rest, and a
    decoder of one part scores below chance on the other (Snoek et al., 2019). So whatever holds
    out some training samples fits the regression again.
    """
    if regressors is None:
        return rows
    centred = regressors - regressors[known].mean(axis=0)
    coefficients = solver_of(centred[known]).astype(rows.dtype) @ (rows[known] - rows[0])
    return np.asarray(rows - centred.astype(rows.dtype) @ coefficients)


def solver_of(centred: Array) -> Array:
    """The pseudo-inverse by truncated SVD, for regressors whose variance is about 1, or 0."""
    axes, sizes, turn = np.linalg.svd(centred, full_matrices=False)
    is_real = sizes > 1e-5 * np.sqrt(len(centred))
    return np.asarray(turn[is_real].T / sizes[is_real] @ axes[:, is_real].T)
