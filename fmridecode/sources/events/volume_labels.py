"""Events from one label per volume, and an image of several runs from its chunks."""

from __future__ import annotations

import itertools
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from natsort import natsorted

from fmridecode.errors import InputError, listed
from fmridecode.records import REST, UNLABELLED, Event, Timing
from fmridecode.sources.events.labels import label
from fmridecode.sources.listing import Findings
from fmridecode.sources.tables import Table, find_table, read_lines

_LABELS = ("labels", "label", "targets", "condition", "trial_type")
_CHUNKS = ("chunks", "chunk", "run", "runs", "run_id", "session")
_VOLUMES = ("volume", "vol", "volume_index", "volume_number", "frame", "timepoint", "index")
_SEVERAL_COLUMNS = re.compile(r".*[\t;].*|[-\d.]+[ ,]+[-\d.]+.*|.*,\S.*,\S.*")


@dataclass(frozen=True)
class Chunk:
    """The volumes of an image that make one run, as in PyMVPA. Only one of several has a name."""

    events: list[Event]
    first_volume: int
    n_volumes: int
    name: str | None = None


def stretches_as_events(
    labels: Sequence[str], timing: Timing, blank: str = UNLABELLED
) -> list[Event]:
    """An event is an unbroken stretch of one label, other than `blank`."""
    events, first = [], 0
    for condition, stretch in itertools.groupby(labels):
        count = len(list(stretch))
        if condition != blank:
            events.append(
                Event(timing.start_s + first * timing.tr_s, count * timing.tr_s, condition)
            )
        first += count
    return events


def events_table(path: Path, label_column: str | None) -> Table:
    """A table of events or of labels per volume; without a header, the file's lines."""
    bare = read_lines(path)
    lines = bare.cells("1")
    # In a list of labels alone the first line comes again, which no header would.
    if lines and lines[0] in lines[1:] and not any(map(_SEVERAL_COLUMNS.fullmatch, lines)):
        return bare
    return (
        find_table(path, "onset") or find_table(path, (label_column or "labels", *_LABELS)) or bare
    )


def read_volume_labels(
    table: Table, timing: Timing, label_column: str | None, findings: Findings
) -> list[Chunk]:
    names, path = (label_column,) if label_column else _LABELS, table.path
    if not table.rows:
        return [Chunk([], 0, timing.n_volumes)]
    column, chunk_column = table.find(*names) or "1", table.find(*_CHUNKS)
    if table.find("duration") or not table.find(column):
        raise _unknown_table(table, "has no column `onset`")
    table, order = _in_order(table, chunk_column)
    labels = [label(cell) for cell in table.texts(column)]
    _check(table, labels, timing)
    may_have_heading = not table.has_header and path.is_file()  # a list in memory has none
    if may_have_heading and labels[0] not in labels[1:] and 2 * len(set(labels)) < len(labels):
        raise InputError(
            f"{path}: '{labels[0]}' labels the first volume alone. If it is a heading, a label is "
            "missing, and the others may be shifted. If it is a label, add the header 'labels'."
        )
    if unused := [name for name in table.columns if name not in ("", column, chunk_column, order)]:
        findings.warn(
            f"Not used: the columns {listed(unused)}. A column of runs is named chunks.", path.name
        )
    blank = next((text for text in labels if text.casefold() == REST), UNLABELLED)
    if blank != UNLABELLED:
        findings.warn("Volumes labelled 'rest' are a class only with --rest.")
    chunk_of_volume = (
        [label(cell and unicodedata.normalize("NFKC", cell)) for cell in table.texts(chunk_column)]
        if chunk_column
        else [""] * len(labels)
    )
    chunks: dict[str, Chunk] = {}
    first = 0
    for name, rows in itertools.groupby(chunk_of_volume):
        if name in chunks or name == UNLABELLED:
            raise table.fault(first, f"chunk {name} cannot start here. Give each run one number.")
        count = len(list(rows))
        events = stretches_as_events(labels[first : first + count], timing, blank)
        chunks[name] = Chunk(events, first, count, name if count < len(labels) else None)
        first += count
    return list(chunks.values())


def _in_order(table: Table, chunk_column: str | None) -> tuple[Table, str | None]:
    """The rows sorted by their volumes' numbers, which may start anew in each chunk."""
    # Beside chunks, `scan` may number the runs.
    order = table.find(*_VOLUMES, *(() if chunk_column else ("scan",)))
    if order is None:
        return table, None
    numbers, chunks = table.numbers(order), [""] * len(table.rows)
    if chunk_column and len(set(numbers)) < len(numbers):
        chunks = table.cells(chunk_column)
    runs = [list(rows) for _, rows in itertools.groupby(range(len(chunks)), chunks.__getitem__)]
    if len(runs) > len(set(chunks)):  # sorted by something else, so only the names give the order
        runs = [[i for i, own in enumerate(chunks) if own == c] for c in natsorted(set(chunks))]
    rows = []
    for own in runs:
        own.sort(key=numbers.__getitem__)
        if len(jumps := np.flatnonzero(np.diff(numbers[own]) != 1)):
            raise table.fault(
                own[jumps[0] + 1],
                f"'{order}' does not count up by one, so a volume has no label or two. Give each "
                "volume one row.",
            )
        rows += [table.rows[index] for index in own]
    return replace(table, rows=rows), order


def _unknown_table(table: Table, fault: str) -> InputError:
    """Such as a log of PsychoPy's or E-Prime's, whose columns only its author can tell apart."""
    top = " ".join(table.columns if table.has_header else table.rows[0][1])
    likely = re.findall(r"(?i)[\w.]*(?:onset|start)[\w.]*", top)
    return InputError(
        f"{table.path} {fault}. Its first row is '{top[:200].expandtabs(1)}'. For events, head the "
        "times, in seconds from the first volume, `onset` and `duration`"
        f"{f' (the onset may be {listed(likely, 6)})' if likely else ''}, and the classes "
        "`trial_type`. For one label per volume, add the header 'labels', or 'labels chunks' with "
        "run numbers. --label-column names another column of classes. FSL's and AFNI's files are "
        "given as a folder or a pattern."
    )


def _check(table: Table, labels: list[str], timing: Timing) -> None:
    if not table.has_header and any(map(_SEVERAL_COLUMNS.fullmatch, labels)):
        raise _unknown_table(table, "has several columns, but no header that is known")
    if len(labels) != timing.n_volumes:
        raise _unknown_table(table, f"has {len(labels)} labels for {timing.n_volumes} volumes")
    pairs = [re.fullmatch(r"(\S+)[ ,]+(\d+)(\.0+)?", text) for text in labels]
    if not table.has_header and all(pairs):
        words, numbers = zip(*((pair[1], int(pair[2])) for pair in pairs if pair), strict=True)
        if len(set(words)) > 1 and list(numbers) == sorted(numbers):
            raise InputError(
                f"{table.path} looks like labels and run numbers. If so, add the header "
                "'labels chunks'; if the numbers are part of the labels, join them with _."
            )
