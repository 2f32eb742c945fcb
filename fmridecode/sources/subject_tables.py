"""Tables with a row per subject: where they lie, and how their subjects meet the study's."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from fmridecode.sources.listing import subject_key
from fmridecode.sources.tables import Table

SUBJECT_COLUMNS = ("participant_id", "subject", "subject_id", "participant", "subj", "sub", "id")
SESSION_COLUMNS = ("session", "session_id", "ses")
_NUMBERED = re.compile(r"[a-z]{0,4}(\d+)")


def folders_of_tables(data: Path) -> list[Path]:
    """The data's own folder; and above it, those of its subjects and of the raw data."""
    folders = [own := data if data.is_dir() else data.parent]
    for folder in (own, *own.parents[:3]):
        if folder.name == "derivatives" or folder.name.startswith("sub-"):
            folders.append(folder.parent)
    return folders


def respelt(table: Table, subjects: Collection[str]) -> Table:
    """With `S01` or `P1` spelt as the study's `01`, and the other way round.

    That is done only if no name matches as it is, and each number is one person's on both sides.
    """
    ours = set(map(subject_key, subjects))
    table = _with_one_column(table, ours)
    index = table.columns.index(str(table.find(*SUBJECT_COLUMNS)))
    theirs = {subject_key(cells[index]) for _, cells in table.rows if cells[index]}
    by_number, their_numbers = _by_number(ours), _by_number(theirs)
    is_bare = any(all(map(str.isdecimal, own.values())) for own in (by_number, their_numbers))
    if ours & theirs or not (by_number and their_numbers and is_bare):
        return table
    names = {theirs: by_number.get(number, theirs) for number, theirs in their_numbers.items()}
    rows = [
        (line, [*cells[:index], names.get(subject_key(cells[index]), ""), *cells[index + 1 :]])
        for line, cells in table.rows
    ]
    return replace(table, rows=rows)


def _with_one_column(table: Table, ours: set[str]) -> Table:
    """Of several columns of subjects, the first that lists most of ours is the one."""
    columns = list(dict.fromkeys(filter(None, map(table.find, SUBJECT_COLUMNS))))
    best = max(
        columns, key=lambda name: len(ours.intersection(map(subject_key, table.cells(name))))
    )
    renamed = [
        f"listed_{name}" if name in columns and name != best else name for name in table.columns
    ]
    return replace(table, columns=renamed)


def _by_number(keys: set[str]) -> dict[str, str]:
    """Nothing, if two names have one number, as P1 and C1 do."""
    numbered = [match for key in keys if (match := _NUMBERED.fullmatch(key))]
    by_number = {match[1]: match[0] for match in numbered}
    return by_number if len(by_number) == len(numbered) else {}
