"""The columns of `participants.tsv`, which join those of each subject's samples."""

from __future__ import annotations

import math
import os
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from fmridecode._runtime.text import read_text
from fmridecode.config.settings import Settings
from fmridecode.errors import InputError, listed
from fmridecode.sources.events.labels import label
from fmridecode.sources.families import FAMILY_COLUMNS
from fmridecode.sources.listing import Findings, RunFiles, plain_label, subject_key
from fmridecode.sources.subject_tables import (
    SESSION_COLUMNS,
    SUBJECT_COLUMNS,
    folders_of_tables,
    respelt,
)
from fmridecode.sources.tables import Table, column_key, find_table, read_table

_NAMES = ("participants.tsv", "participants.csv", "participants.xlsx")
# These mean something else in a table of samples.
_RESERVED = ("run", "task", "event", "onset", "duration", "map", "index", "mask", "trial_type")

F = TypeVar("F", bound=RunFiles)


def with_participants(
    runs: list[F], settings: Settings, findings: Findings, taken: Collection[str] = ()
) -> list[F]:
    """Give each run its subject's cells. A column whose name is `taken` gets `participant_`."""
    if not runs or (table := _table(settings, findings)) is None:
        return runs
    table = respelt(table, {run.subject for run in runs})
    subject, session = str(table.find(*SUBJECT_COLUMNS)), table.find(*SESSION_COLUMNS)
    ours = {subject_key(run.subject) for run in runs}
    table = table.only(subject_key(cell) in ours for cell in table.cells(subject))
    rows_of = defaultdict(list)
    for index, cell in enumerate(table.cells(subject)):
        rows_of[subject_key(cell)].append(index)
    if unlisted := [run.subject for run in runs if subject_key(run.subject) not in rows_of]:
        _report_unlisted(table, list(dict.fromkeys(unlisted)), settings, findings)
    if not table.rows:
        return runs
    findings.personal_tables.append(table.path)
    skipped = {"", subject, session, *map(table.find, FAMILY_COLUMNS)}
    names = [n for n in table.columns if n not in skipped and table.columns.count(n) == 1]
    # Only in this spelling does a table of samples tell the data's `group` from its families.
    columns = {
        "group" if column_key(n) == "group" else n: _cells(table, n, settings) for n in names
    }
    sessions = [plain_label(cell) for cell in table.cells(session)] if session else None
    clashing = set(map(column_key, (*_RESERVED, *taken, *runs[0].columns)))
    joined = []
    for run in runs:
        rows = rows_of[subject_key(run.subject)]
        if sessions and run.session and len(rows) > 1:
            rows = [row for row in rows if sessions[row] == plain_label(run.session)]
        cells = {}
        for name, column in columns.items():
            values = {column[row] for row in rows} - {""}
            if len(values) > 1:
                _report_conflict(table, run.subject, name, settings, findings)
            heading = f"participant_{name}" if column_key(name) in clashing else name
            cells[heading] = values.pop() if len(values) == 1 else ""
        joined.append(replace(run, columns={**cells, **run.columns}))
    return joined


def _table(settings: Settings, findings: Findings) -> Table | None:
    if settings.participants is not None:
        return read_table(settings.participants, SUBJECT_COLUMNS)
    folders: Sequence[Path] = folders_of_tables(settings.data) if settings.data else ()
    paths = (folder / name for folder in folders for name in _NAMES)
    path = next((p for p in paths if os.path.lexists(p) and p != settings.data), None)
    if path is None or (path.exists() and not path.stat().st_size):
        return None
    try:
        table = find_table(path, SUBJECT_COLUMNS)
    except InputError as error:
        heading = column_key(read_text(path).partition("\n")[0]) if path.suffix != ".xlsx" else ""
        if any(column in heading for column in _asked(settings)):
            raise
        findings.warn(f"The participants' columns are not used. {error}")
        return None
    if table is None:
        findings.warn("Not used, since it has no column participant_id.", path.name)
    return table


def _cells(table: Table, name: str, settings: Settings) -> list[str]:
    """A column as text, with its numbers in one form. A target must be numbers."""
    texts = [text or "" for text in table.texts(name)]
    if column_key(name) == column_key(settings.target or ""):
        table.numbers(name)
    if any("," in text or "\u2212" in text for text in texts):
        with suppress(InputError):
            return ["" if math.isnan(n) else label(n) for n in table.numbers(name).tolist()]
    return texts


def _asked(settings: Settings) -> set[str]:
    """The columns that the settings name, less those that every study has."""
    named = [settings.target, settings.label_column, settings.split, settings.permute_within]
    named += [settings.between, settings.correlate, *settings.covariates, *settings.model_columns]
    used = (*named, *settings.where, *settings.train_on, *settings.test_on)
    return set(map(column_key, filter(None, used))) - {"auto", "subject", "session", "run", "time"}


def _report_unlisted(
    table: Table, subjects: list[str], settings: Settings, findings: Findings
) -> None:
    is_asked = settings.needs_labels and any(map(table.find, _asked(settings)))
    if not table.rows and (settings.participants or is_asked):
        raise InputError(
            f"{table.path} lists none of the study's subjects, which are {listed(subjects, 5)}. "
            "Spell them alike."
        )
    for subject in subjects:
        findings.about(subject).warn(
            f"Not in {table.path.name}, so its columns are n/a there.", f"subject {subject}"
        )


def _report_conflict(
    table: Table, subject: str, column: str, settings: Settings, findings: Findings
) -> None:
    """A study that does not use the column must not be stopped by it."""
    if column_key(column) in _asked(settings):
        raise InputError(
            f"{table.path} has several rows for subject {subject}, which differ in '{column}'. "
            "Keep one, or tell them apart by a column `session`."
        )
    findings.about(subject).warn(
        f"The rows of one subject in {table.path.name} differ in '{column}', so it is n/a there.",
        f"subject {subject}",
    )
