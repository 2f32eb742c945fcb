"""Choosing the permutation scheme that a design allows. docs/statistics.md has the table.

A test claims what its split holds out. So the null of a split by subject lets each person have
patterns of their own, while that of a split by run says that nobody has any.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from fmridecode.inference import serial_dependence
from fmridecode.inference.exchangeability import Exchangeability, first_of_each, numbered, varies
from fmridecode.inference.schemes import NONE, Scheme
from fmridecode.records import Array
from fmridecode.samples.base import TESTABLE, has_role

if TYPE_CHECKING:
    from fmridecode.inference.folds import Fold

_ATOMS = ("events", "runs", "sessions")
# Five strata remove about 90% of a covariate's bias (Cochran, 1968).
_MOST_STRATA, _FEWEST_IN_STRATUM = 5, 6
_SEQUENCES = ("run", "session", "subject")


def scheme_for(
    design: Exchangeability, folds: Sequence[Fold], within: str | None, propensity: Array | None
) -> Scheme:
    def by(rule: Callable[[_Choice], None]) -> Scheme:
        rule(choice := _Choice(design, folds, within, propensity))
        return choice.scheme()

    if design.is_calibrated:
        return by(_Choice.after_calibration)
    if design.holds_out_people:
        return by(_Choice.across_people)
    if design.is_by_column and not design.cuts_runs:
        return by(_Choice.across_occasions)
    scheme = by(_Choice.within_subjects)
    # Where stimuli come in blocks of one class, it is the blocks that a decoder would recognise.
    # Without onsets, what looks like blocks may be no more than the order of their names.
    has_blocks = scheme.recognisable and design.table["onset"].notna().all()
    return by(_Choice.across_values) if design.holds_out_stimuli and not has_blocks else scheme


class _Choice:
    """Each rule fills in the columns of `Scheme.moves` for the samples that it is about."""

    def __init__(
        self,
        design: Exchangeability,
        folds: Sequence[Fold],
        within: str | None,
        propensity: Array | None,
    ) -> None:
        self._propensity, self._is_conditional = propensity, False
        self._design, self._folds, self._labels = design, folds, design.labels
        self._is_continuous = design.target.kind == "continuous"
        self._strata, self._column = design.strata(within)
        count = len(self._labels)
        units = ("leaf", "block", "stratum", "mirror", "cell")
        self._moves = {name: np.full(count, NONE) for name in units}
        self._moves |= {"carried": self._labels.copy(), "deviation": np.zeros(count)}
        self._moves["in_line"] = np.zeros(count, bool)
        # Folds of units with one class each are stratified, which a permutation must respect.
        self._fold = np.zeros(count, int)
        if not self._is_continuous:
            for fold in folds:
                self._fold[fold.test] = fold.number
        self._noun = "family" if design.by == "group" else design.by
        self._names: list[str] = []
        self._null = ""
        self._recognisable: str | None = None

    def across_people(self) -> None:
        design, noun = self._design, self._noun
        is_mixed = self._has_mixed(design.units, design.subjects)
        if self._is_continuous:
            self._mirror_units(design.units, design.subjects, noun)
            self._moves["carried"] = _means(self._labels, design.subjects)
            self._exchange_people(np.ones_like(is_mixed), noun)
        elif (cells := self._cells_of_mixed_design(is_mixed)) is not None:
            name = "subjects' whole sets of labels, and the labels within each"
            self._exchange(name, np.ones_like(is_mixed), cells, design.subjects)
        else:
            self._mirror_units(design.units, design.subjects, noun)
            self._exchange_people(~is_mixed, noun)
        self._null = f"The labels are unrelated to the data, however alike a {noun}'s samples are."
        if is_mixed.any():
            self._null = (
                f"No pattern that predicts the labels carries over to a new {noun}, though each "
                f"{noun} may have patterns of its own."
            )

    def after_calibration(self) -> None:
        """Calibration samples keep their labels. Renamed alike, they would decode as before."""
        design, noun = self._design, self._noun
        self._mirror_units(design.units, design.subjects, noun, has_role(design.table, TESTABLE))
        self._names = [f"{name}, outside the calibration samples" for name in self._names]
        self._null = (
            "No pattern that predicts the labels carries over to a person's test samples, from "
            "other people or from their own calibration samples."
        )

    def across_values(self) -> None:
        """Each value of the column has one label, as a stimulus has one category."""
        design = self._design
        everything = np.ones(len(self._labels), bool)
        self._exchange(f"whole values of '{design.by}'", everything, design.units, self._fold)
        self._null = f"The labels are unrelated to the data, though each {design.by} may differ."

    def across_occasions(self) -> None:
        """The same people are tested on another occasion, such as a session."""
        design = self._design
        occasions = numbered(design.subjects, design.units)
        is_mixed = self._mirror_units(occasions, occasions, f"subject and {design.by}")
        name = f"whole values of '{design.by}' within subjects"
        self._exchange(name, ~is_mixed, occasions, self._fold, design.subjects)
        self._null = (
            f"No pattern that predicts the labels carries over to a new {design.by}, though each "
            f"{design.by} may have patterns of its own."
        )

    def within_subjects(self) -> None:
        """The label moves with the largest unit that has only one: an event, run or session."""
        design = self._design
        units = (design.events, design.runs, design.sessions, design.subjects)
        level = sum(~varies(self._labels, each) for each in units[1:3])
        for number in np.unique(level):
            sequences = numbered(units[number + 1], self._strata)
            atoms = numbered(units[number], self._strata)
            self._permute_sequences(level == number, atoms, sequences, int(number))
        self._null = "The labels are unrelated to the data in every subject."

    def scheme(self) -> Scheme:
        name = ", and of ".join(self._names) or "no label"
        cause = f"permuting {name} cannot change the score"
        if not self._names:
            cause = "no two labels that differ are exchangeable"
        if self._column is not None:
            name += f", within each value of '{self._column}'"
            cause += f" within a value of '{self._column}', and the score may show only that column"
        if self._is_conditional and self._names:
            name += ", within strata of the covariates"
            cause += " among samples with like covariates"
            self._null = f"Given the covariates: {self._null[0].lower()}{self._null[1:]}"
        why_no_test = f"The design allows no valid test, so there is no p: {cause}."
        moves = pd.DataFrame(self._moves | {"label": self._labels})
        return Scheme(name, self._null, moves, self._is_continuous, why_no_test, self._recognisable)

    def _cells_of_mixed_design(self, is_mixed: Array) -> Array | None:
        """Where groups of subjects have different classes, as in patients before and after.

        Renaming within subjects would leave the groups' difference in the null. So subjects swap
        their labels too, which takes as many cells in each: classes, or else sessions or runs.
        """
        design, classes = self._design, numbered(self._design.subjects, self._labels)

        def counts(cells: Array) -> Array:
            return np.bincount(design.subjects[first_of_each(cells)])

        has_all = counts(classes).max() == len(design.target.outputs)
        if has_all or not is_mixed.any() or design.by != "subject":
            return None
        for cells in (design.sessions, design.runs):
            is_a_class_each = not varies(cells[is_mixed], classes[is_mixed]).any()
            if is_a_class_each and not varies(self._labels, cells).any():
                return cells
        return classes

    def _has_mixed(self, units: Array, members: Array) -> Array:
        """For each sample, whether its unit has a member whose label varies."""
        return np.asarray(np.bincount(units, varies(self._labels, members))[units] > 0)

    def _mirror_units(
        self, units: Array, members: Array, noun: str, among: Array | bool = True
    ) -> Array:
        """Mirror the units that have a member whose label varies, and return their samples."""
        is_mixed = self._has_mixed(units, members) & among
        if self._is_continuous:
            name = f"the signs of the centred values, once for each {noun}"
            means = _means(self._labels, numbered(members, self._strata))
            self._mirror(name, is_mixed, units, means)
        else:
            self._mirror(f"the classes' names, once for each {noun}", is_mixed, units)
        return is_mixed

    def _exchange_people(self, rows: Array, noun: str) -> None:
        """The largest unit that has one label moves whole, inside any larger one."""
        design, carried = self._design, self._moves["carried"]
        is_whole_unit = rows & ~varies(carried, design.units)
        is_whole_family = rows & ~is_whole_unit & ~varies(carried, design.families)
        is_alone = rows & ~is_whole_unit & ~is_whole_family
        what = "the means of " if (self._moves["deviation"] != 0).any() else ""
        units = {"subject": "subjects", "family": "families"}.get(noun, f"values of '{noun}'")
        kin = "families" if design.knows_families else "subjects"
        alike = self._alike(is_whole_unit, design.units)
        # Within strata and folds at once, there would be hardly any permutation left.
        folds = np.zeros_like(self._fold) if alike.any() else self._fold
        self._exchange(f"{what}whole {units}", is_whole_unit, design.units, folds, alike)
        self._exchange(
            f"{what}whole {kin} within {units}, which also swap if equal in size",
            is_whole_family,
            design.families,
            design.units,
            self._alike(is_whole_family, design.units),
        )
        self._exchange(
            f"{what}whole subjects within families, which also swap if equal in size",
            is_alone,
            design.subjects,
            design.families,
            numbered(design.units * design.is_by_column, self._alike(is_alone, design.families)),
        )

    def _permute_sequences(self, rows: Array, atoms: Array, sequences: Array, level: int) -> None:
        """Shuffle the atoms of each sequence, unless neighbours in time have similar labels."""
        table, atom, sequence = self._design.table, _ATOMS[level], _SEQUENCES[level]
        if sequence == "session" and table["session"].isna().all():
            sequence = "subject"
        first = np.flatnonzero(rows)[first_of_each(atoms[rows])]
        times = self._times(level)[first]
        # Runs of different tasks may have one number, which then says nothing of their order.
        has_times = bool(np.isfinite(times).all())
        has_times &= level == 0 or numbered(sequences[first], times).max() + 1 == len(first)
        first = first[np.lexsort((times if has_times else first, sequences[first]))]
        labels, order = self._labels[first], numbered(sequences[first])

        def of_samples(numbers: Array) -> Array:
            of_atoms = np.zeros(atoms.max() + 1, numbers.dtype)
            of_atoms[atoms[first]] = numbers
            return of_atoms[atoms]

        # A table without times that is sorted by its labels says nothing of their order.
        if has_times or not serial_dependence.is_sorted(labels, order):
            blocks = serial_dependence.blocks(labels, order, self._is_continuous, are_few=level > 0)
            if blocks is not None:
                # Blocks take their lengths along, so that each sequence keeps its mix of classes.
                name, blocks = f"whole blocks of {atom}", of_samples(blocks)
                in_time = of_samples(np.arange(len(first)))
                self._exchange(f"{name} within {sequence}s", rows, in_time, blocks, sequences)
                self._moves["in_line"] |= rows
                self._note_if_on_both_sides(name, rows, blocks, sequences)
                return
            if self._is_continuous and self._design.keeps_drift:
                stretches = serial_dependence.stretches(labels, order)
                if stretches is not None:
                    trends = of_samples(serial_dependence.trends(labels, order))
                    name = (
                        f"the signs of the detrended values, once for each stretch of a {sequence}"
                    )
                    self._mirror(name, rows, of_samples(stretches), trends)
                    self._recognisable = f"stretches of {atom}" if level else self._recognisable
                    return
        is_held_out = atom == "runs" and self._design.by == "run"
        folds = self._fold if is_held_out else sequences
        within = numbered(sequences, self._alike(rows, atoms, sequences))
        self._exchange(f"whole {atom} within {sequence}s", rows, atoms, folds, within)
        if level:
            self._note_if_on_both_sides(f"whole {atom}", rows, atoms, sequences)

    def _note_if_on_both_sides(
        self, name: str, rows: Array, units: Array, sequences: Array
    ) -> None:
        """What cannot move stays in the null, where recognising it does no harm."""
        moving = rows.copy()
        moving[rows] = varies(self._labels[rows], sequences[rows])
        for test, known in ((fold.test, fold.known) for fold in self._folds):
            if np.isin(units[test][moving[test]], units[known][moving[known]]).any():
                self._recognisable = name

    def _alike(self, rows: Array, units: Array, within: Array | None = None) -> Array:
        """Propensity strata of these rows' units: the covariates predict like labels in each.

        The decoder depends on how the labels follow the covariates, even after those are regressed
        out. A null that broke that tie would be too narrow. There are fewer strata where each of
        the groups `within` which labels move has few units.
        """
        if self._propensity is None or not rows.any():
            return np.zeros(len(rows), int)
        means = _means(self._propensity, units)
        each = means[rows][first_of_each(units[rows])]
        n_groups = 1 if within is None else len(np.unique(within[rows]))
        count = min(_MOST_STRATA, len(each) // (n_groups * _FEWEST_IN_STRATUM))
        edges = np.unique(each)[:-1]
        if len(edges) >= count:
            edges = np.quantile(each, np.arange(1, count) / max(count, 1))
        self._is_conditional |= len(edges) > 0
        return np.searchsorted(edges, means)

    def _times(self, level: int) -> Array:
        """Each sample's onset, or the number of its run or session; NaN where it is unknown."""
        table = self._design.table
        times = (table["onset"], table["run"].map(self._design.run_numbers), table["session"])
        return np.asarray(pd.to_numeric(times[level], errors="coerce"), float)

    def _exchange(
        self, name: str, rows: Array, leaves: Array, blocks: Array, within: Array | None = None
    ) -> None:
        if not rows.any():
            return
        strata = _strata_of_leaves(self._strata, leaves)
        strata = strata if within is None else numbered(strata, within)
        for column, numbers in (("leaf", leaves), ("block", blocks), ("stratum", strata)):
            self._fill(column, rows, numbers)
        if varies(self._moves["carried"][rows], strata[rows]).any():
            self._names.append(name)

    def _mirror(self, name: str, rows: Array, units: Array, centres: Array | None = None) -> None:
        """Continuous values are flipped about their `centres`."""
        if not rows.any():
            return
        self._fill("mirror", rows, units)
        self._fill("cell", rows, numbered(units, self._strata))
        if centres is not None:
            deviations = self._labels - centres
            moving = rows & (np.abs(deviations) > 1e-6 * np.ptp(self._labels))
            self._moves["deviation"][moving] = deviations[moving]
        self._names.append(name)

    def _fill(self, column: str, rows: Array, numbers: Array) -> None:
        """With numbers that no earlier rule has used."""
        self._moves[column][rows] = numbers[rows] + self._moves[column].max() + 1


def _means(values: Array, units: Array) -> Array:
    """Each sample's unit's mean. Those that differ only by rounding are made equal."""
    origin, scale = values[0], np.ptp(values) or 1.0
    means = np.bincount(units, values - origin) / np.maximum(np.bincount(units), 1)
    return np.asarray(origin + (scale * np.round(means / scale, 12))[units])


def _strata_of_leaves(strata: Array, leaves: Array) -> Array:
    """A leaf that spans several strata keeps one label, and swaps it with those that do so too."""
    if not varies(strata, leaves).any():
        return strata
    spans = pd.Series(strata).groupby(leaves).agg(lambda own: tuple(sorted(set(own))))
    return np.asarray(pd.Series(spans.factorize()[0], spans.index)[leaves])
