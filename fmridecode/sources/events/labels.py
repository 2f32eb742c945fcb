"""From the labels in the files to the classes of the study."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from decimal import Decimal, InvalidOperation
from itertools import compress

import numpy as np

from fmridecode.config.settings import Settings
from fmridecode.config.values import filters_text
from fmridecode.errors import InputError, did_you_mean, listed
from fmridecode.records import (
    MODELLED_AS,
    MODULATION,
    REST,
    TO_PREDICT,
    UNLABELLED,
    Event,
    Run,
    distinct_events,
)
from fmridecode.sources.events.named_samples import is_named
from fmridecode.sources.listing import Findings, folded, natural_key, plain_label
from fmridecode.sources.tables import column_key

_OF_RUN: dict[str, Callable[[Run, Event], str | None]] = {
    "condition": lambda run, event: event.condition,
    "subject": lambda run, event: run.subject,
    "session": lambda run, event: run.session,
    "run": lambda run, event: run.run_label,
    "task": lambda run, event: run.task,
}
_BOOLEANS = {"true": 1, "false": 0}
# What tables of phenotypes write where nothing was measured.
_MISSING_CODE = re.compile(r"-?(9{2,6}|7{3,4}|8{3,4}|9{2,3}[678])|-[789]")
_FAR_BEYOND = 3


def label(value: object) -> str:
    """A label as text. Programs write the label 1 as 1.0 in a table with gaps, or as 1.000e+00."""
    text = "" if value is None or value != value else str(value).strip()
    if re.fullmatch(r"-?\d\.\d+e[+-]\d\d", text):
        text = np.format_float_positional(float(text), trim="-")
    return re.sub(r"^(-?\d+)\.0+$", r"\1", text) or UNLABELLED


def choose_classes(
    runs: list[Run],
    settings: Settings,
    not_classes: frozenset[str],
    partial: bool,
    findings: Findings | None = None,
) -> list[Run]:
    """Rename the events, and set apart those of no class. A `partial` study may lack classes."""
    findings = findings or Findings()
    present = {event.condition for run in runs for event in run.events} - {UNLABELLED}
    runs = _without_alignment_samples(runs, settings) if settings.aligns_by else runs
    new_names: dict[str, str] = {}
    for new, olds in settings.rename.items():
        for old in _spelled(olds, present):
            if not partial:
                _require(old, present, "--rename")
            if new_names.setdefault(old, new) != new:
                raise InputError(
                    f"--rename makes '{old}' both {new_names[old]} and {new}. Pick one."
                )
    renamed = {new_names.get(name, name) for name in present}
    for name in settings.conditions:
        misspelled_rest = REST in map(str.casefold, renamed)
        if (name != REST or misspelled_rest) and not partial:
            _require(name, renamed, "--conditions")
    kept = (set(settings.conditions) or renamed - not_classes) | {TO_PREDICT}
    for column, values in settings.where.items():
        if settings.needs_labels or _can_choose_by(runs, column):
            runs = _where(runs, column, values, partial, findings)
        else:
            findings.warn(f"--where {column} cannot choose among these samples, so all are kept.")
    _refuse_ambiguous(runs, new_names, kept)
    chosen = []
    for run in runs:
        events = [replace(e, condition=new_names.get(e.condition, e.condition)) for e in run.events]
        others = distinct_events(event for event in events if event.condition not in kept)
        classes = [event for event in events if event.condition in kept]
        if settings.tasks_as_classes:
            classes = [replace(event, condition=run.task or TO_PREDICT) for event in classes]
        distinct = distinct_events(classes)
        findings.about(run.subject).drop("repeated_event", len(classes) - len(distinct))
        chosen.append(replace(run, events=distinct, other_events=run.other_events + others))
    if settings.target and settings.needs_labels:
        return _with_target(chosen, settings.target, partial, findings)
    return chosen


def _without_alignment_samples(runs: list[Run], settings: Settings) -> list[Run]:
    """A run that has nothing else is left out."""
    filters, left = settings.aligns_by, []
    for run in runs:
        kept = [not is_named(filters, run, event) for event in run.events]
        if not is_named(filters, run) and (any(kept) or not kept):
            left.append(_only(run, kept))
    if not left:
        raise nothing_to_decode(settings)
    return left


def nothing_to_decode(settings: Settings) -> InputError:
    return InputError(
        f"{filters_text('--hyperalign-on', settings.aligns_by)} names all of "
        f"{settings.data_in_words}, which leaves nothing to decode. Name only a part of it."
    )


def _can_choose_by(runs: list[Run], column: str) -> bool:
    """Samples without labels may also lack the column by which a model's were chosen."""
    events = [event for run in runs for event in run.events]
    if any(column_key(name) == column_key(column) for event in events for name in event.columns):
        return True
    return column_key(column) in _OF_RUN and all(e.condition != TO_PREDICT for e in events)


def _with_target(runs: list[Run], column: str, partial: bool, findings: Findings) -> list[Run]:
    values = {e.columns[column] for run in runs for e in run.events if column in e.columns}
    if len(values) < (1 if partial else 2) and any(run.events for run in runs):
        others = " and the other runs" if len(runs) > 1 else ""
        raise InputError(
            f"--target {column} is {next(iter(values), 'n/a')} in every chosen row of "
            f"{runs[0].events_path or runs[0].name}{others}, so there is nothing to predict. "
            "Name a column that varies."
        )
    _refuse_missing_codes(runs, column, set(map(float, values)))
    warning, chosen = f"Left out, because they have no {column}:", []
    for run in runs:
        kept = [column in event.columns for event in run.events]
        findings.about(run.subject).drop("missing_target", kept.count(False), warning, noun="row")
        chosen.append(_only(run, kept))
    return chosen


def _refuse_missing_codes(runs: list[Run], column: str, values: set[float]) -> None:
    """A code such as -9999 or 999 that lies far beyond the range of all other values."""
    codes = {value for value in values if _MISSING_CODE.fullmatch(label(value))}
    if len(others := values - codes) < 2:
        return
    low, high = min(others), max(others)
    for code in sorted(codes):
        if max(low - code, code - high) > _FAR_BEYOND * (high - low) or code <= -99 < 0 <= low:
            holders = (
                run.subject
                for run in runs
                if any(float(e.columns.get(column, "nan")) == code for e in run.events)
            )
            raise InputError(
                f"--target {column} is {code:g} for subject {listed(dict.fromkeys(holders), 5)} of "
                f"{runs[0].events_path or runs[0].name}, and otherwise lies between {low:g} and "
                f"{high:g}. That looks like a code for a missing value. Write n/a in its place."
            )


def _only(run: Run, kept: Sequence[bool]) -> Run:
    """Events that are left out lose their class. They stay labelled time, and stay in a GLM."""
    others = (
        replace(event, condition=UNLABELLED, columns=_of_the_model(event))
        for event, is_kept in zip(run.events, kept, strict=True)
        if not is_kept
    )
    events = tuple(compress(run.events, kept))
    return replace(run, events=events, other_events=(*run.other_events, *others))


def _of_the_model(event: Event) -> dict[str, str]:
    height = {MODULATION: event.columns[MODULATION]} if MODULATION in event.columns else {}
    return {MODELLED_AS: event.condition, **height}


def _spelled(olds: list[str], present: set[str]) -> list[str]:
    """Parse a rule's labels. A plus joins them, but is also part of some, such as CS+ and +$5."""
    text = f"+{'+'.join(olds)}+"
    names: list[str] = []
    for name in sorted(present, key=lambda name: (-len(name), name)):
        if f"+{name}+" in text:
            text, names = text.replace(f"+{name}+", "+\0+"), [*names, name]
    left = set(text[1:-1].split("+")) - {"\0"}
    if set(olds) <= present or "" in left:
        return olds
    return names + [old for old in olds if left and old not in present]


def _where(
    runs: list[Run], column: str, values: list[str], partial: bool, findings: Findings
) -> list[Run]:
    names = dict.fromkeys(name for run in runs for event in run.events for name in event.columns)
    spellings = [name for name in names if column_key(name) == column_key(column)]
    field = None if spellings else _OF_RUN.get(column_key(column))
    if not (spellings or field) and any(run.events for run in runs):
        raise InputError(
            f"--where {column}: the events have no such column.{did_you_mean(column, names)} "
            f"Choose from: {listed([*names, *_OF_RUN])}."
        )

    def cell(run: Run, event: Event) -> str:
        own = (event.columns[name] for name in spellings if name in event.columns)
        return label(field(run, event) if field else next(own, None))

    same = plain_label if field and column_key(column) != "condition" else _value
    present = {cell(run, event) for run in runs for event in run.events}
    for value in () if partial else values:
        if same(value) not in map(same, present):
            raise InputError(
                f"--where {column}={value} matches no event.{did_you_mean(value, present)} "
                f"Choose from: {listed(sorted(present, key=natural_key))}."
            )
    if same is _value:
        _refuse_other_spellings(column, values, present)
    wanted, chosen = set(map(same, values)), []
    warning = f"--where {column}={','.join(values)} leaves out"
    for run in runs:
        kept = [same(cell(run, event)) in wanted for event in run.events]
        findings.about(run.subject).drop("where", kept.count(False), warning, noun="event")
        chosen.append(_only(run, kept))
    return chosen


def _value(text: str) -> object:
    """A cell as a number where it is one, so that 1.50 equals 1.5, and TRUE equals True and 1."""
    try:
        number = Decimal(text)
    except InvalidOperation:
        return _BOOLEANS.get(text.casefold(), text)
    return number if number.is_finite() else text


def _refuse_other_spellings(column: str, values: list[str], present: set[str]) -> None:
    """`--where phase=cue` would drop the events of a run that writes `Cue`."""
    wanted = {folded(value) for value in values}
    others = (cell for cell in present if _value(cell) not in map(_value, values))
    if doubtful := sorted(cell for cell in others if folded(cell) in wanted):
        raise InputError(
            f"--where {column}={','.join(values)}: the column also has {listed(doubtful)}, which "
            "differs only by case or width. Spell them alike, or name every spelling."
        )


def _require(name: str, present: set[str], option: str) -> None:
    if name not in present:
        raise InputError(
            f"No condition '{name}' in the events.{did_you_mean(name, present)} "
            f"Choose {option} from: {listed(sorted(present))}."
        )


def _refuse_ambiguous(runs: list[Run], new_names: dict[str, str], kept: set[str]) -> None:
    spellings: dict[str, dict[str, object]] = defaultdict(dict)
    for run in runs:
        for event in run.events:
            name = new_names.get(event.condition, event.condition)
            spellings[folded(name)].setdefault(name, run.events_path or run.name)
    for where in spellings.values():
        if len(where) > 1 and kept & where.keys():
            raise InputError(
                "These labels differ only by case or width, which is ambiguous: "
                f"{listed(f'{name!r} in {path}' for name, path in where.items())}. Spell them "
                f"alike, or merge them with --rename '{min(where)}={'+'.join(where)}'."
            )
