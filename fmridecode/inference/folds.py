"""Training, validation and test rows, and the check that nothing is on two sides."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from fmridecode.config.settings import SplitSettings
from fmridecode.errors import InputError, counted, listed
from fmridecode.inference.cross_decoding import Sides, cross_text
from fmridecode.inference.exchangeability import UNITS, Exchangeability
from fmridecode.inference.time_folds import RESPONSE_S, stretches, touching
from fmridecode.records import UNLABELLED, Array
from fmridecode.samples.base import CALIBRATION, has_role

if TYPE_CHECKING:
    import pandas as pd

PARTS = ("train", "validation", "test")
# The parts that a fold's saved model has learned from.
LEARNED = PARTS[:2]
# Where a question needs cross-validation, and --folds is not given.
USUAL_FOLDS = 5

# The classes that each unit holds.
Held = Mapping[str, set[str]]


@dataclass(frozen=True, eq=False)
class Fold:
    """Rows of a table of samples. Folds are numbered from 1."""

    number: int
    train: Array
    validation: Array
    test: Array
    # With `--both-ways`: "forward", or "reverse" if it trains on the side of `--test-on`.
    direction: str | None = field(default=None, kw_only=True)
    # The column of `--split COLUMN`, whose values the inner folds hold out too.
    column: str | None = field(default=None, kw_only=True)
    # With `--calibrate`: the test subjects' rows that their own decoders learn from.
    calibration: Array | None = field(default=None, kw_only=True)

    @property
    def parts(self) -> dict[str, Array]:
        parts = dict(zip(PARTS, (self.train, self.validation, self.test), strict=True))
        return parts if self.calibration is None else parts | {CALIBRATION: self.calibration}

    @property
    def known(self) -> Array:
        """All that a decoder may learn from."""
        return np.union1d(self.train, self.validation)

    def with_rows(self, parts: Iterable[Array]) -> Fold:
        """The same fold, as rows of another table."""
        train, validation, test, *own = parts
        calibration = own[0] if own else None
        return replace(self, train=train, validation=validation, test=test, calibration=calibration)

    def runs(self, table: pd.DataFrame) -> dict[str, list[str]]:
        return {part: list(table["run"].iloc[rows].unique()) for part, rows in self.parts.items()}

    def shared(self, units: pd.Series) -> list[str]:
        """The units (subjects, say) that are in more than one part, given each row's unit."""
        codes, names = units.factorize()
        # A unit that is unknown has the code -1, and is not counted.
        sizes = [
            np.bincount(codes[rows] + 1, minlength=len(names) + 1)
            for rows in (self.train, self.validation, self.test)
        ]
        return sorted(names[np.count_nonzero(sizes, axis=0)[1:] > 1])

    def check_disjoint(self, table: pd.DataFrame, by: str) -> None:
        for kind in UNITS[UNITS.index(by) :]:
            if shared := self.shared(table[kind]):
                raise InputError(
                    f"In fold {self.number} the {kind} {listed(shared)} is on two sides of the "
                    "split. Check that each run has one subject, and each subject one group."
                )


@dataclass(frozen=True)
class Split:
    design: Exchangeability
    folds: list[Fold]
    notes: list[str]

    @property
    def by(self) -> str:
        return self.design.by


def tested_rows(folds: Sequence[Fold]) -> Array:
    """The test rows of one fold after another, which is the order of all predictions."""
    return np.concatenate([fold.test for fold in folds])


def folds_of_tested(folds: Sequence[Fold]) -> Array:
    """For each of `tested_rows`, the place of its fold in `folds`."""
    return np.repeat(np.arange(len(folds)), [len(fold.test) for fold in folds])


def directions_of(folds: Sequence[Fold]) -> Array:
    """For each of the `tested_rows`, 1 if its fold's direction is the reverse, and else 0."""
    return np.concatenate([np.full(len(f.test), int(f.direction == "reverse")) for f in folds])


def make_split(
    design: Exchangeability,
    settings: SplitSettings,
    spans: Array | None = None,
    testable: Array | bool = True,
) -> Split:
    """Split a design's samples. Test rows ignore `validation_share`.

    A split by time needs the rows' `spans` in seconds. Only `testable` rows are tested.
    """
    design.check_split()
    ways: dict[str | None, Sides] = {None: design.sides}
    if settings.both_ways:
        ways = {"forward": design.sides, "reverse": design.sides.reversed}
    folds: list[Fold] = []
    notes, column = notes_on(design, settings), design.by if design.is_by_column else None
    for direction, sides in ways.items():
        split = _one_way(design, settings, replace(sides, test=sides.test & testable), spans)
        start, notes = len(folds), notes + split.notes
        about: dict[str, Any] = {"direction": direction, "column": column}
        folds += [replace(fold, number=start + fold.number, **about) for fold in split.folds]
    if design.is_calibrated:
        calibrates = has_role(design.table, CALIBRATION)
        own = (np.isin(design.subjects, design.subjects[fold.test]) & calibrates for fold in folds)
        folds = [
            replace(fold, calibration=np.flatnonzero(rows))
            for fold, rows in zip(folds, own, strict=True)
        ]
    return Split(design, folds, list(dict.fromkeys(notes)))


def notes_on(design: Exchangeability, settings: SplitSettings) -> list[str]:
    if design.by == "time":
        return [
            "With --split time, training and test come from the same runs. They share each run's "
            "detrending, confound regression and z-scoring, and its GLM if they are betas, so slow "
            "noise can reach across the gap. The result says nothing about new runs."
        ]
    if design.cuts_runs:
        return [
            f"With --split {design.by}, training and test come from the same runs, and share their "
            "noise. The result says nothing about new runs, and betas that were estimated with "
            "their run's labels would leak."
        ]
    if settings.split == "auto" and not design.holds_out_people:
        return [
            f"There is one subject, so the split is by {design.by}, and says nothing about new "
            "subjects."
        ]
    return []


def _one_way(
    design: Exchangeability, settings: SplitSettings, sides: Sides, spans: Array | None
) -> Split:
    labels = np.array(design.target.outputs or [UNLABELLED], object)[design.classes]
    if absent := sorted(set(labels) - set(labels[sides.train])):
        raise InputError(
            f"{cross_text(settings)} leaves {listed(map(repr, absent))} out of training. Give both "
            "sides the same classes with --rename or --label-column, or see --conditions."
        )
    if design.by == "time":
        assert spans is not None
        split = _by_time(design, labels, settings, sides, spans)
    else:
        split = _by_unit(design, labels, settings, sides)
    tested = labels[tested_rows(split.folds)]
    if untested := sorted(set(labels) - set(tested)):
        fix = "Check --test-on" if settings.is_cross_decoding else "Use --folds"
        raise InputError(
            f"No sample of {listed(untested)} would be tested, so a bias to the other classes "
            f"would look like decoding. {fix}, or leave the class out with --conditions."
        )
    return split


def _by_unit(
    design: Exchangeability, labels: Array, settings: SplitSettings, sides: Sides
) -> Split:
    table, by, of_row, notes = design.table, design.by, design.held_out.astype("category"), []
    held, tested = (_held(of_row[side], labels[side]) for side in (sides.train, sides.test))
    if design.is_by_column:  # so that subjects with the same stimuli get the same folds
        held, tested = dict(sorted(held.items())), dict(sorted(tested.items()))
    random = np.random.default_rng([settings.seed, 1])
    if held.keys() & tested.keys():
        tests = _test_units(table, held, tested, by, settings, random)
        if isinstance(settings.folds, int) and len(tests) < settings.folds:
            notes.append(
                f"There are only {counted(len(tests), by)} to test, so each is left out in turn, "
                f"in {counted(len(tests), 'fold')} and not {settings.folds}."
            )
    else:
        tests = [list(tested)]
        if isinstance(settings.folds, int):
            notes.append(f"The two sides share no {by}, so there is only one fold.")
    folds, units = [], table[list(UNITS)].astype("category")
    for number, test in enumerate(tests, 1):
        rest = sorted(held.keys() - set(test))
        rest = [rest[i] for i in random.permutation(len(rest))]
        share = settings.validation_share
        count = min(max(1, round(share * len(rest))), len(rest) - 1) if share else 0
        validation = _spare(rest, {name: held[name] for name in rest}, count)
        train = set(rest) - set(validation)
        _check_classes(number, set().union(*map(held.__getitem__, train)), held, by)
        parts = ((train, sides.train), (validation, sides.train), (test, sides.test))
        folds.append(Fold(number, *(np.flatnonzero(of_row.isin(u) & on) for u, on in parts)))
        if not design.is_by_column:
            folds[-1].check_disjoint(units, by)
    return Split(design, folds, notes)


def _held(units: pd.Series, labels: Array) -> Held:
    held = defaultdict(set)
    for unit, name in zip(units, labels, strict=True):
        held[unit].add(name)
    return dict(held)


def _test_units(
    table: pd.DataFrame,
    held: Held,
    tested: Held,
    by: str,
    settings: SplitSettings,
    random: np.random.Generator,
) -> list[list[str]]:
    n_folds = len(tested) if settings.folds == "all" else settings.folds
    if n_folds is None and settings.is_cross_decoding:
        n_folds = min(USUAL_FOLDS, len(tested))
    # Fewer folds ask the same question, which a finer unit would not.
    if n_folds and (by != "run" or len(tested) < len(held)):
        n_folds = min(n_folds, len(tested))
    if len(tested) < (n_folds or 1) or len(held) < 2:
        other = {"group": "finer groups", "subject": "--split run", "run": "--split time"}.get(
            by, "another --split"
        )
        count = len(tested) if len(held) > 1 else 1
        fixes = ["fewer --folds"] if count > 1 else []
        fixes += ["more runs", other] if by == "run" else [other]
        raise InputError(
            f"Splitting by {by} needs at least {max(n_folds or 2, 2)} {by}s, and the study has "
            f"{count}. Use {', or '.join(fixes)}."
        )
    _check_spread(held, tested, by)
    order = _stratified_order(table, tested, by, random, consecutive=bool(n_folds))
    if n_folds:
        return [part.tolist() for part in np.array_split(np.array(order, dtype=object), n_folds)]
    count = min(max(1, round(settings.test_share * len(held))), len(held) - 1)
    return [_with_every_class(_spare(order, held, count) or order[:count], order, held)]


def _with_every_class(test: list[str], order: Sequence[str], held: Held) -> list[str]:
    """Add units to a test that lacks a class, as long as training keeps that class too."""
    for name in order:
        lacking = held[name] - set().union(*(held[unit] for unit in test))
        if lacking and name in _spare([*test, name], held, len(test) + 1):
            test = [*test, name]
    return test


def _by_time(
    design: Exchangeability, labels: Array, settings: SplitSettings, sides: Sides, spans: Array
) -> Split:
    if settings.folds == "all":
        raise InputError("--split time has no unit to leave out. Give --folds a number.")
    if (settings.folds or 0) > len(labels):
        raise InputError(f"There are only {len(labels):,} samples to test. Use fewer --folds.")
    runs, folds = design.runs, []
    parts = stretches(runs, spans, settings.folds or USUAL_FOLDS, settings.validation_share)
    for number, (train, validation, test) in enumerate(parts, 1):
        if set(labels) - set(labels[train & sides.train]):  # nothing can be spared for validation
            train, validation = ~touching(runs, spans, test), np.zeros_like(test)
        masks = (train & sides.train, validation & sides.train, test & sides.test)
        if not masks[2].any():
            raise InputError(f"Stretch {number} has no event to test. Use fewer --folds.")
        if absent := sorted(set(labels) - set(labels[masks[0]])):
            raise InputError(
                f"Beyond stretch {number} and a gap of {RESPONSE_S:g} s, no event of "
                f"{listed(map(repr, absent))} is left to learn from. Use more --folds, leave the "
                "class out with --conditions, or merge it with --rename."
            )
        folds.append(Fold(number, *map(np.flatnonzero, masks)))
    return Split(design, folds, [])


def _stratified_order(
    table: pd.DataFrame, held: Held, by: str, random: np.random.Generator, consecutive: bool
) -> list[str]:
    """The units, stratified by subject and class. Folds by run keep a subject's runs in order."""
    names = list(held)
    if not (by == "run" and consecutive):
        names = [names[i] for i in random.permutation(len(names))]
    runs = table.drop_duplicates("run").fillna({"task": ""})
    origin = dict(zip(runs["run"], zip(runs["subject"], runs["task"], strict=True), strict=True))
    strata = defaultdict(list)
    for name in names:
        only_class = min(held[name]) if len(held[name]) == 1 else None
        strata[only_class, origin[name] if by == "run" else None].append(name)
    place = {name: (i + 0.5) / len(s) for s in strata.values() for i, name in enumerate(s)}
    return sorted(names, key=place.__getitem__)


def _spare(order: Sequence[str], held: Held, count: int) -> list[str]:
    """The first `count` units that can go without taking the last of any class along."""
    left = Counter(condition for conditions in held.values() for condition in conditions)
    spared: list[str] = []
    for name in order:
        if len(spared) < count and all(left[condition] > 1 for condition in held[name]):
            spared.append(name)
            left.subtract(held[name])
    return spared


def _check_spread(held: Held, tested: Held, by: str) -> None:
    for condition in sorted(set().union(*held.values())):
        holders = [name for name, conditions in held.items() if condition in conditions]
        if len(holders) == 1 and holders[0] in tested:
            raise InputError(
                f"The class '{condition}' is only in {by} {holders[0]}, so it would be absent from "
                "the training runs or from the test. Leave it out with --conditions, merge it "
                "with --rename, or add runs that have it."
            )


def _check_classes(fold: int, trained: set[str], held: Held, by: str) -> None:
    for name, conditions in held.items():
        if absent := sorted(conditions - trained):
            raise InputError(
                f"The class {listed(map(repr, absent))} is in {by} {name}, but absent from the "
                f"training runs of fold {fold}, so it cannot be learned. Leave it out with "
                "--conditions, merge it with --rename, or add runs that have it."
            )
