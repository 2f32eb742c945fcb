"""`Exchangeability`: which samples belong together, and at which level the label varies."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from fmridecode.config.settings import SplitSettings
from fmridecode.errors import InputError, listed
from fmridecode.inference.columns import find_column, levels, required_levels
from fmridecode.inference.cross_decoding import Sides, sides_of
from fmridecode.records import Array, Run
from fmridecode.samples.base import HELD_OUT, ROLE
from fmridecode.sources.tables import column_key
from fmridecode.targets.base import Target

if TYPE_CHECKING:
    from fmridecode.inference.folds import Fold
    from fmridecode.inference.schemes import Scheme

# From the largest. A split by one of them keeps the smaller ones whole too.
UNITS = ("group", "subject", "run")
_NOT_COLUMNS = (*UNITS, "time", "auto")


@dataclass(frozen=True, eq=False)
class Exchangeability:
    """A study's design, as its table of samples shows it. Folds, tests and intervals all ask it.

    `labels` has each sample's class number or value. `by` is what the test holds out: one of
    `UNITS`, "time" or a column; and `held_out` has each sample's value of that.
    """

    table: pd.DataFrame
    labels: Array
    target: Target
    by: str
    held_out: pd.Series
    sides: Sides
    # Whether a continuous label that drifts keeps its time course under permutations.
    keeps_drift: bool = True
    # By their names, the numbers of those runs that have one.
    run_numbers: Mapping[str, int] = field(default_factory=dict)

    @classmethod
    def of(
        cls, table: pd.DataFrame, target: Target, settings: SplitSettings, runs: Sequence[Run] = ()
    ) -> Exchangeability:
        labels = target.numbers(target.encode(target.values(table)))
        sides, by = sides_of(table, runs, settings), settings.split
        numbers = {
            r.name: int(r.run_label) for r in runs if r.run_label and r.run_label.isdecimal()
        }
        design = cls(table, labels, target, "run", table["run"], sides, run_numbers=numbers)
        if by == "group" and not design.knows_families:
            raise InputError(
                "--split group needs --groups FILE, or a `family` column in the manifest."
            )
        if by == "auto" and table["subject"].nunique() == 1:
            by = design.unit_within_subjects()
        elif by in ("auto", "subject"):
            # Relatives resemble each other, so where families are known they are kept together.
            by = "group" if design.knows_families else "subject"
        if by in _NOT_COLUMNS:
            return replace(design, by=by, held_out=table["run" if by == "time" else by])
        return replace(design, by=by, held_out=required_levels(table, by, "--split"))

    @classmethod
    def of_predictions(
        cls, predictions: pd.DataFrame, target: Target, families: Mapping[str, str | None], by: str
    ) -> Exchangeability:
        """Of stored predictions, given each run's family. It serves their intervals."""
        table = predictions.assign(group=predictions["run"].map(families))
        everything = np.ones(len(table), bool)
        labels = target.numbers(target.encode(table["true"]))
        by, held_out = (by, table[HELD_OUT]) if HELD_OUT in table else ("run", table["run"])
        return cls(table, labels, target, by, held_out, Sides(everything, everything))

    def take(self, rows: Array) -> Exchangeability:
        table, held_out = (t.iloc[rows].reset_index(drop=True) for t in (self.table, self.held_out))
        sides = Sides(self.sides.train[rows], self.sides.test[rows])
        return replace(self, table=table, labels=self.labels[rows], held_out=held_out, sides=sides)

    @property
    def y(self) -> Array:
        """The labels as a decoder takes them."""
        return self.target.of_numbers(self.labels)

    @property
    def classes(self) -> Array:
        """Each sample's class number. The samples of a continuous target are all of one class."""
        return self.target.strata(self.y)

    @property
    def knows_families(self) -> bool:
        return bool(self.table["group"].notna().all())

    @property
    def is_by_column(self) -> bool:
        return self.by not in _NOT_COLUMNS

    @property
    def is_calibrated(self) -> bool:
        return ROLE in self.table

    @cached_property
    def subjects(self) -> Array:
        return self.table["subject"].factorize()[0]

    @cached_property
    def families(self) -> Array:
        """Where families are unknown, each subject is their own."""
        return self.table["group"].factorize()[0] if self.knows_families else self.subjects

    @property
    def families_of_subjects(self) -> Array:
        """The independent units of the subjects' own scores, in the order of `subjects`.

        Subjects who share their stimuli share whatever those happen to have in common.
        """
        families: Array = self.families[first_of_each(self.subjects)]
        return np.zeros_like(families) if self.shares_stimuli else families

    @cached_property
    def sessions(self) -> Array:
        return numbered(self.subjects, self.table["session"].factorize()[0])

    @cached_property
    def runs(self) -> Array:
        return self.table["run"].factorize()[0]

    @cached_property
    def events(self) -> Array:
        return numbered(self.runs, self.table["event"].to_numpy())

    @cached_property
    def units(self) -> Array:
        """The numbers of `held_out`. Subjects with the same stimuli number them alike."""
        return self.held_out.factorize(sort=self.is_by_column)[0]

    @cached_property
    def holds_out_people(self) -> bool:
        return self.by not in ("run", "time") and not varies(self.units, self.subjects).any()

    @cached_property
    def cuts_runs(self) -> bool:
        """Whether training and test may come from the same run."""
        return self.by == "time" or bool(varies(self.units, self.runs).any())

    @cached_property
    def holds_out_stimuli(self) -> bool:
        """Whether each value of the column has one label, and the values share their runs."""
        return self.is_by_column and self.cuts_runs and not varies(self.labels, self.units).any()

    @property
    def shares_stimuli(self) -> bool:
        return self.holds_out_stimuli and bool(varies(self.subjects, self.units).any())

    def unit_within_subjects(self) -> str:
        """What to hold out of a subject's own data: runs, unless the label is the session's."""
        is_of_session = varies(self.labels, self.subjects) & ~varies(self.labels, self.sessions)
        if not (is_of_session.mean() > 0.5 and varies(self.runs, self.sessions).any()):
            return "run"
        sessions = pd.Series(self.sessions).groupby([self.subjects, self.labels]).nunique()
        if self.target.kind == "classes" and sessions.median() < 2:
            raise InputError(
                "Each session has only one class, and a class has only one session, so a decoder "
                "need only recognise the session. Record more sessions, or decode across subjects. "
                "If telling the sessions apart is the aim, state --split run."
            )
        return "session"

    def check_split(self) -> None:
        """Refuse a split under which recognising a person, or a relative, gives the label away."""
        if self.holds_out_people:
            if self.is_by_column and (spread := varies(self.units, self.families)).any():
                raise InputError(
                    f"The relatives {listed(self.table['subject'][spread].unique(), 4)} differ in "
                    f"their {self.by}, so --split {self.by} would put a family on both sides. "
                    "Keep each family's members of one, with --exclude-subjects."
                )
        elif labels_are_of_people(self.table["subject"], self.labels):
            raise InputError(
                f"The label is constant within each subject, or most, and --split {self.by} has "
                "the same subjects in training and test. So the score would only show that the "
                "decoder recognises people. Use --split subject."
            )

    def independent_units(self, folds: Array) -> tuple[str, Array]:
        """The largest units of which there are several, by name and as each sample's number.

        An interval is taken over them. `folds` has each sample's fold.
        """
        column = [(self.by, self.units)] if self.is_by_column else []
        people = [("group" if self.knows_families else "subject", self.families)]
        people.append(("subject", self.subjects))
        is_largest = self.holds_out_people or self.holds_out_stimuli
        for name, units in column + people if is_largest else people + column:
            if units.max() > 0:
                return name, units
        segments = numbered(self.runs, folds)
        return (
            ("time segment", segments) if segments.max() > self.runs.max() else ("run", self.runs)
        )

    def strata(self, column: str | None) -> tuple[Array, str | None]:
        """The exchangeability blocks, which no label leaves, and any column that defines them.

        That is `--permute-within`'s, or else any `site`. Cross-decoding's sides divide them too.
        """
        if column is not None:
            values = required_levels(self.table, column, "--permute-within")
        elif (name := find_column(self.table, "site")) and column_key(self.by) != "site":
            column, values = name, levels(self.table, name)
            # Some events have a site too, such as that of a stimulation.
            if varies(values.factorize()[0], self.sessions).any() or self._is_label(values):
                return numbered(self.sides.strata), None
        else:
            return numbered(self.sides.strata), None
        return numbered(self.sides.strata, values.factorize()[0]), column

    def scheme(
        self, folds: Sequence[Fold], within: str | None = None, propensity: Array | None = None
    ) -> Scheme:
        """The valid way to permute the labels. None leaves its value of the column `within`.

        `propensity` is what some covariates predict of each label, which then moves little.
        """
        from fmridecode.inference.scheme_choice import scheme_for

        return scheme_for(self, folds, within, propensity)

    def _is_label(self, values: pd.Series) -> bool:
        return bool((values == self.table["condition"]).all())


def labels_are_of_people(subjects: pd.Series, labels: Array | pd.Series) -> bool:
    """Whether there are several people, and most have one label each, such as a diagnosis.

    Recognising a person then gives the label away.
    """
    counts = pd.Series(np.asarray(labels)).groupby(subjects.to_numpy()).nunique()
    return len(counts) > 1 and bool((counts == 1).mean() > 0.5)


def numbered(*keys: Array) -> Array:
    """Number the distinct combinations of these keys from 0, as they first appear."""
    numbers = np.zeros(len(keys[0]), int)
    for key in keys:
        codes, distinct = pd.factorize(key, use_na_sentinel=False)
        numbers = pd.factorize(numbers * len(distinct) + codes)[0]
    return numbers


def first_of_each(units: Array) -> Array:
    """The position of each unit's first sample, in the order of the units' numbers."""
    return np.unique(units, return_index=True)[1]


def varies(values: Array, units: Array) -> Array:
    """For each sample, whether the values differ within its unit. Units are numbered from 0."""
    example = np.empty(units.max(initial=0) + 1, values.dtype)
    example[units] = values
    return np.bincount(units, values != example[units])[units] > 0
