"""Cross-decoding: which samples may be learned from, and which may be tested."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from fmridecode.config.settings import SplitSettings
from fmridecode.errors import InputError, listed
from fmridecode.inference.columns import named_column
from fmridecode.records import Array, Run
from fmridecode.samples.base import TESTABLE, has_role
from fmridecode.sources.events.labels import label
from fmridecode.sources.listing import plain_label

if TYPE_CHECKING:
    import pandas as pd

Filters = Mapping[str, Sequence[str]]


@dataclass(frozen=True, eq=False)
class Sides:
    """Masks of a table's rows. A row may be on both sides, or on neither."""

    train: Array
    test: Array

    @property
    def reversed(self) -> Sides:
        return Sides(self.test, self.train)

    @property
    def strata(self) -> Array:
        """A permutation moves no label from one of these to another."""
        return self.train + 2 * self.test


def sides_of(
    table: pd.DataFrame, runs: Sequence[Run], settings: SplitSettings, partial: bool = False
) -> Sides:
    """A side that is not named is all the rest. A `partial` table may lack some of the values."""
    train, test = (
        matching(table, runs, filters, flag, partial)
        for flag, filters in (("--train-on", settings.train_on), ("--test-on", settings.test_on))
    )
    if settings.is_cross_decoding:
        train = train if settings.train_on else ~test
        test = test if settings.test_on else ~train
    if not (partial or (train.any() and test.any())):
        raise InputError(
            f"{cross_text(settings)} leaves no sample to {'test' if train.any() else 'train'} on. "
            "Check --train-on and --test-on."
        )
    return Sides(train, test & has_role(table, TESTABLE))


def cross_text(settings: SplitSettings) -> str:
    train, test = (
        " and ".join(f"{column}={','.join(kept)}" for column, kept in side.items()) or "the rest"
        for side in (settings.train_on, settings.test_on)
    )
    return f"Training on {train} and testing on {test}"


def matching(
    table: pd.DataFrame, runs: Sequence[Run], filters: Filters, flag: str, partial: bool
) -> Array:
    """The rows that have one of the values in each column."""
    is_matched = np.ones(len(table), bool)
    for column, values in filters.items():
        name = named_column(table, column, flag)
        spellings = [table[name].map(label)]
        if name == "run":
            spellings.insert(0, table[name].map({r.name: r.run_label or r.name for r in runs}))
        cells = np.array([spelling.map(plain_label) for spelling in spellings])
        wanted = {plain_label(label(value)): value for value in values}
        if not partial and (absent := [v for key, v in wanted.items() if key not in cells]):
            raise InputError(
                f"{flag} {column}={absent[0]} matches no sample. "
                f"Choose from: {listed(spellings[0].unique())}."
            )
        is_matched &= np.isin(cells, list(wanted)).any(axis=0)
    return is_matched
