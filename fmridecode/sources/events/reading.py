"""A run's events: from a table, from files of conditions, or from one label per volume."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path

from fmridecode.config.settings import SourceSettings
from fmridecode.errors import InputError, listed
from fmridecode.limits import MAX_EVENT_SECONDS
from fmridecode.records import UNLABELLED, Event, Timing
from fmridecode.sources.events.condition_files import condition_tables, spm_table
from fmridecode.sources.events.labels import label
from fmridecode.sources.events.shared_files import check_one_design, own_rows
from fmridecode.sources.events.volume_labels import Stretch, events_table, read_volume_labels
from fmridecode.sources.listing import Findings, RunFiles
from fmridecode.sources.tables import Table

# Presentation software logs an instant as the difference of two clocks, which can be negative.
_JITTER_S = 0.05
_ANY_TRIAL = "trial"
Labelled = list[tuple[str, dict[str, str]]]


def read_events(
    files: RunFiles, timing: Timing, settings: SourceSettings, findings: Findings
) -> list[Stretch]:
    source, unit = files.events or {}, files.onset_unit

    def events_in(table: Table, settings: SourceSettings, name: str | None = None) -> list[Event]:
        unit_s = {"scans": timing.tr_s, "ms": 1e-3}.get(unit or "secs", 1.0)
        return _events(table, labelled_rows(table, settings, name=name), unit_s, findings)

    if isinstance(source, Path) and source.suffix.lower() == ".mat":
        table, unit = spm_table(source, timing, unit)
        events = events_in(table, settings.model_copy(update={"label_column": None}))
    elif isinstance(source, Path | Table):
        table = source if isinstance(source, Table) else events_table(source, settings.label_column)
        if not table.find("onset") and settings.target:
            raise InputError(
                f"{table.path} has no column `onset`. --target needs a table of events, with "
                f"onset, duration and {settings.target}."
            )
        if not table.find("onset"):
            return read_volume_labels(table, timing, settings.label_column, findings)
        table = own_rows(table, files, timing, settings.label_column, findings)
        events = events_in(table, settings)
        check_one_design(events, files, timing, settings.where)
    else:
        tables = condition_tables(source, files, findings).items()
        events = [event for name, table in tables for event in events_in(table, settings, name)]
    _check_unit(events, timing, files.events_path, findings)
    return [Stretch(sorted(events), 0, timing.n_volumes)]


def labelled_rows(
    table: Table,
    settings: SourceSettings,
    usual: str = "trial_type",
    without: Sequence[str] = ("onset", "duration"),
    numeric: Sequence[str] = (),
    name: str | None = None,
) -> Labelled:
    """Each row's condition, unless all have one `name`, and its other columns.

    The target and the `numeric` columns are given as plain numbers, under those very names.
    """
    if not table.rows:
        return []
    numeric = [*numeric, *filter(None, [settings.target])]
    records = table.records(without=(*without, *numeric))
    for heading in numeric:
        for record, value in zip(records, table.numbers(heading).tolist(), strict=True):
            record |= {} if math.isnan(value) else {heading: repr(value)}
    names = [name] * len(records) if name else _labels(table, settings, usual)
    # With a target, an event needs no condition.
    blank = _ANY_TRIAL if settings.target else None
    return [(label(text or blank), record) for text, record in zip(names, records, strict=True)]


def _labels(table: Table, settings: SourceSettings, usual: str) -> Sequence[str | None]:
    column = settings.label_column or table.find(usual)
    if settings.tasks_as_classes and not (column and any(table.texts(column))):
        return ["task"] * len(table.rows)
    if column is None and settings.target:
        return [None] * len(table.rows)
    if column is None:
        raise InputError(
            f"{table.path} has no {usual} column. Name the column that holds the classes "
            f"with --label-column. It has: {listed(table.columns)}."
        )
    return table.texts(column)


def _events(table: Table, rows: Labelled, unit_s: float, findings: Findings) -> list[Event]:
    if not table.rows:
        return []
    events, name = [], table.path.name
    times = [(table.numbers(name) * unit_s).tolist() for name in ("onset", "duration")]
    for index, (onset_s, duration_s, row) in enumerate(zip(*times, rows, strict=True)):
        if math.isnan(onset_s):
            findings.drop("event_without_onset", 1, "Events whose onset is n/a are skipped.", name)
        elif duration_s < -_JITTER_S:
            raise table.fault(index, f"the duration {duration_s:g} is negative. Correct it.")
        elif max(abs(onset_s), duration_s) > MAX_EVENT_SECONDS:
            raise table.fault(
                index, "the time is far too large. Give seconds from the run's start."
            )
        else:
            duration_s = duration_s if duration_s > 0 else 0.0
            events.append(Event(onset_s, duration_s, *row))
    skipped = sum(event.condition == UNLABELLED for event in events)
    findings.drop("unlabelled_event", skipped, "Events whose label is n/a are skipped.", name)
    return events


def _check_unit(events: list[Event], timing: Timing, where: object, findings: Findings) -> None:
    late = [event.onset_s for event in events if event.onset_s >= timing.end_s]
    aborted = "If the run was aborted, leave it out with --exclude-runs."
    if 2 * len(late) >= len(events) > 0 and max(late) > 20 * timing.end_s:
        raise InputError(
            f"{where}: {len(late)} of {len(events)} onsets lie past the run's end at "
            f"{timing.end_s:g} s, up to {max(late):g}. They may be in milliseconds (ms); give them "
            f"in seconds. {aborted}"
        )
    if len(late) > 0.1 * len(events):
        findings.warn(
            f"Over a tenth of the events start after the run ends. Check the TR. {aborted}", where
        )
    if any(event.duration_s > 5 * timing.end_s for event in events):
        raise InputError(
            f"{where}: an event lasts far longer than the run's {timing.end_s:g} s. "
            f"Durations may be in milliseconds (ms); give them in seconds. {aborted}"
        )
