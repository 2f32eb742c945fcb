"""`Measurements`: one subject's patterns, by their conditions and their runs.

An RDM is a vector, with the pairs of conditions in the order of `pairs_of`.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse

from fmridecode.errors import InputError, listed
from fmridecode.inference.columns import required_levels
from fmridecode.inference.exchangeability import first_of_each, varies
from fmridecode.records import Array
from fmridecode.samples.base import Samples, event_numbers
from fmridecode.study.study import Study


@cache
def pairs_of(n_conditions: int) -> tuple[Array, Array]:
    """The numbers of each pair's first and second condition: the upper triangle, row by row."""
    first, second = np.triu_indices(n_conditions, 1)
    return first, second


def means_by(values: Array, groups: Array, count: int) -> Array:
    """The mean of each group along the last axis, or 0 for a group without members."""
    sizes = np.bincount(groups, minlength=count)
    members, ends = np.argsort(groups, kind="stable"), np.append(0, sizes.cumsum())
    averaging = sparse.csr_array((1 / sizes[groups[members]], members, ends), (count, len(groups)))
    means = np.asarray(averaging @ values.reshape(-1, len(groups)).T)
    return means.T.reshape(*values.shape[:-1], count)


@dataclass(frozen=True, eq=False)
class Measurements:
    """A measurement is a map, a beta, or the mean of an event's windows.

    `events` has each sample's measurement. `runs` and `conditions` number each measurement's, among
    `run_names` and the whole study's conditions. A run here is what `--split` names.
    """

    samples: Samples
    events: Array
    runs: Array
    conditions: Array
    run_names: list[str]
    condition_names: list[str]

    @classmethod
    def of(cls, study: Study, conditions: list[str], by: str) -> Self:
        table = study.samples.table
        units = table["run"] if by == "run" else required_levels(table, by, "--split")
        runs, names = units.factorize()
        if (cut := table["run"][varies(runs, table["run"].factorize()[0])]).size:
            raise InputError(
                f"The {by} varies within {listed(cut.unique(), 3)}, so --split {by} would multiply "
                "patterns that share a run's noise. Give a column of whole runs, or drop it."
            )
        events = event_numbers(table)
        first = first_of_each(events)
        numbers = pd.Index(conditions).get_indexer(table["condition"].iloc[first])
        return cls(study.samples, events, runs[first], numbers, list(names), conditions)

    def __len__(self) -> int:
        return len(self.runs)

    def means(self) -> Iterator[Array]:
        """The measurements in order, as (some, features). An event's windows follow each other."""
        if len(self) == len(self.samples):
            yield from self.samples.means()
            return
        sizes, total = np.bincount(self.events), np.zeros(())
        is_last = np.diff(self.events, append=-1) != 0
        for number, row in enumerate(row for chunk in self.samples.means() for row in chunk):
            total = total + row
            if is_last[number]:
                yield total[None] / sizes[self.events[number]]
                total = np.zeros(())

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.run_names), len(self.condition_names)

    @cached_property
    def cells(self) -> Array:
        """Each measurement's number among the (runs, conditions)."""
        return np.ravel_multi_index((self.runs, self.conditions), self.shape)

    @cached_property
    def is_present(self) -> Array:
        """(runs, conditions)."""
        return np.bincount(self.cells, minlength=np.prod(self.shape)).reshape(self.shape) > 0

    @property
    def has_condition(self) -> Array:
        return np.asarray(self.is_present.any(axis=0))

    @cached_property
    def n_shared_runs(self) -> Array:
        """For each pair of conditions, the runs that have both."""
        present = self.is_present.astype(float)
        return np.asarray((present.T @ present)[pairs_of(self.shape[1])].round())

    def lacking(self) -> list[tuple[str | None, str]]:
        """The runs with the conditions that they lack. `None` stands for all the subject's runs.

        Where each run has only one condition, as a map without a run does, no run lacks any.
        """
        has, names = self.has_condition, self.condition_names
        gaps = np.argwhere(has & ~self.is_present & (self.is_present.sum(axis=1).max() > 1))
        everywhere: list[tuple[str | None, str]] = [(None, names[n]) for n in np.flatnonzero(~has)]
        return everywhere + [(self.run_names[run], names[n]) for run, n in gaps]

    @property
    def runs_share_an_order(self) -> bool:
        """Whether most runs have the very order of conditions of another."""
        events = self.samples.table.drop_duplicates(["run", "event"])
        if events["onset"].isna().any():
            return False
        orders = events.sort_values("onset").groupby("run")["condition"].agg(tuple)
        return bool(orders[orders.map(len) > 3].duplicated(keep=False).sum() > len(orders) / 2)
