"""Tables with a row per subject: where they lie, and how their subjects meet the study's."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from fmridecode.sources.listing import subject_key
from fmridecode.sources.tables import Table

SUBJECT_COLUMNS = ("subject", "participant_id", "subject_id", "participant", "subj", "sub")
_NUMBERED = re.compile(r"(?:s|p|pt|pp|vp|id)?(\d+)")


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
    index = table.columns.index(str(table.find(*SUBJECT_COLUMNS)))
    theirs = {subject_key(cells[index]) for _, cells in table.rows if cells[index]}
    ours = set(map(subject_key, subjects))
    by_number, their_numbers = _by_number(ours), _by_number(theirs)
    has_one_prefix = all(map(str.isdecimal, ours)) or all(map(str.isdecimal, theirs))
    if ours & theirs or not (by_number and their_numbers and has_one_prefix):
        return table
    names = {theirs: by_number.get(number, theirs) for number, theirs in their_numbers.items()}
    rows = [
        (line, [*cells[:index], names.get(subject_key(cells[index]), ""), *cells[index + 1 :]])
        for line, cells in table.rows
    ]
    return replace(table, rows=rows)


def _by_number(keys: set[str]) -> dict[str, str]:
    numbers = {match[1]: key for key in keys if (match := _NUMBERED.fullmatch(key))}
    return numbers if len(numbers) == len(keys) else {}
