"""A run's events: from a table, from files of conditions, or from one label per volume."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from fmridecode.config.settings import SourceSettings
from fmridecode.errors import InputError, listed
from fmridecode.limits import MAX_EVENT_SECONDS
from fmridecode.records import MODULATION, TO_PREDICT, UNLABELLED, Event, Timing
from fmridecode.sources.events.condition_files import condition_tables, spm_table
from fmridecode.sources.events.labels import label
from fmridecode.sources.events.shared_files import check_one_design, own_rows
from fmridecode.sources.events.timing_checks import check_times
from fmridecode.sources.events.volume_labels import Chunk, events_table, read_volume_labels
from fmridecode.sources.listing import Findings, RunFiles
from fmridecode.sources.tables import Table, column_key

# Presentation software logs an instant as the difference of two clocks, which can be negative.
_JITTER_S = 0.05
_ANY_TRIAL = "trial"
Labelled = list[tuple[str, dict[str, str]]]


def read_events(
    files: RunFiles, timing: Timing, settings: SourceSettings, findings: Findings
) -> list[Chunk]:
    """The run's events, with the columns of its subject and of its row in a manifest."""
    source = files.events or {}
    if isinstance(source, Path) and source.suffix.lower() != ".mat":
        source = events_table(source, settings.label_column)
    of_run = labels_of_run(files, settings, source if isinstance(source, Table) else None)
    # Where the whole run has the label or the target, its events need neither.
    changes = dict.fromkeys(of_run) | {"tasks_as_classes": True} if of_run else {}
    chunks = _chunks(files, source, timing, settings.model_copy(update=changes), findings)
    return [
        replace(each, events=[with_run_columns(e, files, settings, of_run) for e in each.events])
        for each in chunks
    ]


def labels_of_run(
    files: RunFiles, settings: SourceSettings, events: Table | None = None
) -> dict[str, str]:
    """By its option, a label or a target that is the whole run's, such as a diagnosis."""
    return {
        option: cell
        for option in ("label_column", "target")
        if (cell := files.cell(column := getattr(settings, option))) is not None
        if not (events and events.find(column))
    }


def with_run_columns(
    event: Event, files: RunFiles, settings: SourceSettings, of_run: Mapping[str, str]
) -> Event:
    """An event's own column comes before its run's. `of_run` has the run's label or target."""
    if not files.columns:
        return event
    columns = {name: cell for name, cell in files.columns.items() if cell} | dict(event.columns)
    condition = event.condition
    if "label_column" in of_run and condition != UNLABELLED:
        columns.setdefault("trial_type", condition)
        condition = label(of_run["label_column"])
        if condition == UNLABELLED and not settings.needs_labels:
            condition = TO_PREDICT
    if "target" in of_run:
        name = str(settings.target)
        columns = {k: cell for k, cell in columns.items() if column_key(k) != column_key(name)}
        row = Table(Path(f"The {name} of {files.name}"), [name], [(1, [of_run["target"]])])
        (value,) = row.numbers(name).tolist()
        columns |= {} if math.isnan(value) else {name: repr(value)}
    return replace(event, condition=condition, columns=columns)


def _chunks(
    files: RunFiles,
    source: Path | Table | Mapping[str, Path],
    timing: Timing,
    settings: SourceSettings,
    findings: Findings,
) -> list[Chunk]:
    unit = settings.units or files.onset_unit

    def events_in(table: Table, settings: SourceSettings, name: str | None = None) -> list[Event]:
        unit_s = {"scans": timing.tr_s, "ms": 1e-3}.get(unit or "secs", 1.0)
        return _events(table, labelled_rows(table, settings, name=name), unit_s, findings)

    if isinstance(source, Path):
        table, unit = spm_table(source, timing, unit)
        events = events_in(table, settings.model_copy(update={"label_column": None}))
    elif isinstance(source, Table):
        if not source.find("onset") and settings.target:
            raise InputError(
                f"{source.path} has no column `onset`. --target needs a table of events, with "
                f"onset, duration and {settings.target}."
            )
        if not source.find("onset"):
            return read_volume_labels(source, timing, settings.label_column, findings)
        table = own_rows(source, files, timing, settings.label_column, findings)
        events = events_in(table, settings)
        check_one_design(events, files, timing, settings.where)
    else:
        tables = condition_tables(source, files, findings).items()
        events = [event for name, table in tables for event in events_in(table, settings, name)]
    check_times(events := sorted(events), timing, files.events_path, bool(unit), findings)
    return [Chunk(events, 0, timing.n_volumes)]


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
    if settings.target and (settings.needs_labels or table.find(settings.target)):
        numeric = [*numeric, settings.target]
    with suppress(InputError):  # a column of words may have that name too
        if table.find(MODULATION) and table.numbers(MODULATION).size:
            numeric = [*numeric, MODULATION]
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
    if not settings.needs_labels and not (
        column and table.find(column) and any(table.texts(column))
    ):
        return [TO_PREDICT] * len(table.rows)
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
    times = [(table.numbers(column) * unit_s).tolist() for column in ("onset", "duration")]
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
            if math.isnan(duration_s):
                place = f"{table.path}, at {onset_s:g} s"
                findings.without_duration.setdefault(row[0], []).append(place)
            duration_s = duration_s if duration_s > 0 else 0.0
            events.append(Event(onset_s, duration_s, *row))
    skipped = sum(event.condition == UNLABELLED for event in events)
    findings.drop("unlabelled_event", skipped, "Events whose label is n/a are skipped.", name)
    return events
