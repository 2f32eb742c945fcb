"""Finding a column that the user has named in a table of samples."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from fmridecode.errors import InputError, did_you_mean, listed
from fmridecode.sources.events.labels import label
from fmridecode.sources.listing import plain_label
from fmridecode.sources.tables import column_key

if TYPE_CHECKING:
    import pandas as pd


def find_column(table: pd.DataFrame, column: str) -> str | None:
    """The table's own heading, however the user has spelt it."""
    names = {column_key(name): name for name in table.columns}
    names.setdefault("family", "group")
    names["group"] = names.get("event_group", "group")  # the data's own comes before families
    return names.get(column_key(column))


def named_column(table: pd.DataFrame, column: str, flag: str) -> str:
    if (name := find_column(table, column)) is None:
        raise InputError(
            f"{flag} {column}: the samples have no such column."
            f"{did_you_mean(column, list(table.columns))} Choose from: {listed(table.columns)}."
        )
    return name


def levels(table: pd.DataFrame, name: str) -> pd.Series:
    """A column as text, in which 1, 01 and 1.0 are one value. What is unknown stays missing.

    Rest has no event to give it a site, so a gap takes its run's value if that has only one.
    """
    cells = _filled(table, name)
    texts = {cell: label(cell) for cell in cells.dropna().unique()}
    spellings = {plain_label(text): text for text in reversed(texts.values())}
    return cells.map({cell: spellings[plain_label(text)] for cell, text in texts.items()})


def required_levels(table: pd.DataFrame, column: str, flag: str) -> pd.Series:
    values = levels(table, named_column(table, column, flag))
    if (lacking := table["run"][values.isna()]).size:
        raise InputError(
            f"{flag} {column} needs a value for every sample, and some of "
            f"{listed(lacking.unique(), 3)} have none. Fill them in, or leave them out with "
            "--where or --exclude-runs."
        )
    return values


def numbers(table: pd.DataFrame, name: str, flag: str) -> pd.Series | None:
    """A column as floats, with NaN for what is unknown; or `None` if it holds words."""
    import pandas as pd

    cells = _filled(table, name)
    values = pd.to_numeric(cells, errors="coerce").astype(float).replace([np.inf, -np.inf], np.nan)
    words = cells[values.isna() & cells.notna()].unique()
    if len(words) and values.nunique() <= len(words):
        return None
    if len(words):
        raise InputError(
            f"{flag} {name}: the column has {listed(map(repr, map(str, words)), 3)} among its "
            "numbers. Write a number there, or n/a."
        )
    return values


def _filled(table: pd.DataFrame, name: str) -> pd.Series:
    cells = table[name].mask(table[name].isin([""]))
    if cells.isna().any():
        runs = cells.groupby(table["run"])
        cells = cells.fillna(runs.transform("first").where(runs.transform("nunique") == 1))
    return cells
