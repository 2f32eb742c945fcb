"""Events from a BIDS table, from FSL three-column files, or from one label per volume."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from fmridecode.errors import InputError, listed
from fmridecode.limits import MAX_EVENT_SECONDS
from fmridecode.records import Event, Timing
from fmridecode.sources.listing import Findings
from fmridecode.sources.tables import Table, find_table, read_lines, read_numeric, read_table

UNLABELLED = "n/a"
REST = "rest"
_VOLUME_LABELS = ("labels", "label", "targets", "condition", "trial_type")


@dataclass(frozen=True)
class Stretch:
    """The volumes of an image that make one run, and its events. `chunk` names one of several."""

    events: list[Event]
    first_volume: int
    n_volumes: int
    chunk: str | None = None


def read_events(
    source: Path | Mapping[str, Path], timing: Timing, label_column: str | None, findings: Findings
) -> list[Stretch]:
    if not isinstance(source, Path):
        events = [e for name, path in source.items() for e in _fsl(path, name, findings)]
        where: object = next(iter(source.values())).parent if source else ""
    elif table := find_table(source, "onset"):
        events, where = _tabled(table, label_column, findings), source
    else:
        return _per_volume(source, timing, label_column, findings)
    _check_unit(events, timing, where, findings)
    events.sort(key=lambda event: (event.onset_s, event.duration_s, event.condition))
    # A row that stands twice would count its windows twice.
    distinct = list(dict.fromkeys(events))
    findings.drop("repeated_event", len(events) - len(distinct))
    return [Stretch(distinct, 0, timing.n_volumes)]


def label(text: object) -> str:
    """A label as text. A table with gaps makes programs write the label 1 as 1.0."""
    if text is None or text != text:
        return UNLABELLED
    return re.sub(r"^(-?\d+)\.0+$", r"\1", str(text).strip()) or UNLABELLED


def stretches_as_events(labels: Sequence[str], timing: Timing) -> list[Event]:
    """An event is an unbroken stretch of one label."""
    events, first = [], 0
    for condition, stretch in itertools.groupby(labels):
        count = len(list(stretch))
        if condition != UNLABELLED:
            onset_s = timing.start_s + first * timing.tr_s
            events.append(Event(onset_s, count * timing.tr_s, condition))
        first += count
    return events


def _tabled(table: Table, label_column: str | None, findings: Findings) -> list[Event]:
    if not table.rows:
        return []
    if label_column is None and table.find("trial_type") is None:
        raise InputError(
            f"{table.path} has no trial_type column. Name the column that holds the classes "
            f"with --label-column. It has: {listed(table.columns)}."
        )
    labels = [label(text) for text in table.texts(label_column or "trial_type")]
    events = _events(table, "onset", "duration", labels, findings)
    if skipped := sum(event.condition == UNLABELLED for event in events):
        findings.drop("unlabelled_event", skipped)
        findings.warn("Events whose label is n/a are skipped.", table.path.name)
    return events


def _fsl(path: Path, condition: str, findings: Findings) -> list[Event]:
    table = read_numeric(path)
    if table.rows and len(table.columns) not in (2, 3):
        raise InputError(
            f"{path} should have the three columns onset, duration and weight, but has "
            f"{len(table.columns)}. Correct it, or keep it out of the run's event files."
        )
    if len(table.columns) == 3:  # FSL marks an empty condition with the row "0 0 0"
        weights = table.numbers(table.columns[2])
        rows = [row for row, weight in zip(table.rows, weights, strict=True) if weight != 0]
        table = Table(path, table.columns, rows, table.separator)
    if not table.rows:
        findings.warn(f"The file is empty, so the run has no '{condition}'.", path)
        return []
    onset, duration = (
        table.find("onset", table.columns[0]),
        table.find("duration", table.columns[1]),
    )
    return _events(table, str(onset), str(duration), [label(condition)] * len(table.rows), findings)


def _events(
    table: Table, onset: str, duration: str, labels: Sequence[str], findings: Findings
) -> list[Event]:
    events = []
    rows = zip(table.numbers(onset).tolist(), table.numbers(duration).tolist(), labels, strict=True)
    for index, (onset_s, duration_s, condition) in enumerate(rows):
        if math.isnan(onset_s):
            findings.drop("event_without_onset", 1)
            findings.warn("Events whose onset is n/a are skipped.", table.path.name)
        elif duration_s < 0:
            raise table.fault(index, f"the duration {duration_s:g} is negative. Correct it.")
        elif max(abs(onset_s), duration_s) > MAX_EVENT_SECONDS:
            raise table.fault(
                index, "the time is far too large. Give seconds from the run's start."
            )
        else:
            events.append(Event(onset_s, 0.0 if math.isnan(duration_s) else duration_s, condition))
    return events


def _check_unit(events: list[Event], timing: Timing, where: object, findings: Findings) -> None:
    end_s = timing.start_s + timing.n_volumes * timing.tr_s
    late = [event.onset_s for event in events if event.onset_s >= end_s]
    if 2 * len(late) >= len(events) > 0 and max(late) > 20 * end_s:
        raise InputError(
            f"{where}: {len(late)} of {len(events)} onsets lie past the run's end at {end_s:g} s, "
            f"up to {max(late):g}. They may be in milliseconds (ms); give them in seconds."
        )
    if len(late) > 0.1 * len(events):
        findings.warn("Over a tenth of the events start after the run ends. Check the TR.", where)
    if any(event.duration_s > 5 * end_s for event in events):
        raise InputError(
            f"{where}: an event lasts far longer than the run's {end_s:g} s. "
            "Durations may be in milliseconds (ms); give them in seconds."
        )


def _per_volume(
    path: Path, timing: Timing, label_column: str | None, findings: Findings
) -> list[Stretch]:
    names = (label_column,) if label_column else _VOLUME_LABELS
    table = find_table(path, names) or read_lines(path)
    if not table.rows:
        return [Stretch([], 0, timing.n_volumes)]
    cells = table.texts(table.find(*names) or "1")
    if table.find("duration") or (not table.has_header and _has_columns(cells)):
        read_table(path, "onset", "duration")  # an events table after all: say what it lacks
    if len(cells) != timing.n_volumes:
        raise InputError(
            f"{path} has {len(cells)} labels for {timing.n_volumes} volumes. Give one label for "
            "each volume, or an events table with the columns onset, duration and trial_type."
        )
    labels = [label(cell) for cell in cells]
    if any(text.casefold() == REST for text in labels):
        findings.warn("Volumes labelled 'rest' are a class only with --rest.")
        labels = [UNLABELLED if text.casefold() == REST else text for text in labels]
    column = table.find("chunks", "chunk", "run")
    chunks = [label(cell) for cell in table.texts(column)] if column else [""] * len(labels)
    stretches: dict[str, Stretch] = {}
    first = 0
    for chunk, rows in itertools.groupby(chunks):
        if chunk in stretches:
            raise table.fault(first, f"chunk {chunk} starts again. Give each run its own number.")
        count = len(list(rows))
        events = stretches_as_events(labels[first : first + count], timing)
        stretches[chunk] = Stretch(events, first, count, chunk if count < len(labels) else None)
        first += count
    return list(stretches.values())


def _has_columns(lines: Sequence[str | None]) -> bool:
    several = re.compile(r".*[\t;].*|[-\d.]+[ ,]+[-\d.]+.*")
    return any(several.fullmatch(line or "") for line in lines)
