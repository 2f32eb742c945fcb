"""The names of an atlas's regions, from the table beside it, checked against the image's labels."""

from __future__ import annotations

import math
import re
from collections.abc import Collection
from pathlib import Path

from fmridecode._runtime.text import read_text
from fmridecode.errors import InputError, listed
from fmridecode.sources.bids_names import BidsFile
from fmridecode.sources.folders import contents
from fmridecode.sources.tables import find_table

_ENDINGS = (".tsv", ".csv", ".txt", ".lut", ".ctab")
_NUMBER_COLUMNS = ("index", "id", "number", "value", "roi label", "roi id", "label", "intensity")
_NAME_COLUMNS = ("name", "roi name", "region", "label", "label name", "region name")
# What atlases call the places that are in no region.
_BACKGROUND = re.compile(
    r"(?i)\?\?\?|unknown|background|clear label|unlabell?ed|(background\+)?none"
)
# What else a table's first row may call them.
_FIRST_ROWS = re.compile(
    r"(?i)background.*|.*medial[\W_]*wall|outside.*|bg|air|null|nothing|n/a|0|no[\W_].+"
)
# One or two numbers, a name, and then a colour or another number.
_ROW = re.compile(
    r'(?m)^[ \t]*"?(\d+)"?[ \t,;]+(?:(\d+)[ \t,;]+)?(.+?)((?:[ \t,;]+\d+){0,4})[ \t,;]*$'
)
_FREESURFER = "FreeSurferColorLUT.txt"

Names = dict[int, str]


def is_background(name: str) -> bool:
    return bool(_BACKGROUND.fullmatch(name))


def names_beside(path: Path, stem: str, labels: Collection[int]) -> Names:
    """The name of each of the image's `labels` that the table has."""
    if (table := _table_of(path, stem)) is None or not labels:
        return {}
    numberings = _headed(table) or _headerless(table)
    if not numberings:
        raise InputError(
            f"{table} does not name the regions of {path.name}. Give it the columns index and "
            "name, or move it away."
        )
    labels = set(labels)
    most = max(len(labels & names.keys()) for names in numberings)
    names, *others = (own for own in numberings if len(labels & own.keys()) == most)
    if any(other.get(n) != names.get(n) for other in others for n in labels):
        raise InputError(
            f"{table} has two columns of numbers that could be the labels of {path.name}, and they "
            "give different names. Keep only the one that holds the image's values."
        )
    names = _renumbered(names, labels, table, path)
    if 2 * len(labels & names.keys()) < min(len(labels), len(names)):
        raise _mismatch(names, labels, table, path)
    return names


def _renumbered(names: Names, labels: set[int], table: Path, path: Path) -> Names:
    """A table's numbers may be those of its rows: from 0, or from 1 with the background's."""
    first, last = min(names), max(names)
    starts_with_region = first == 0 and not _is_no_region(names[0])
    starts_with_background = first == 1 and _is_no_region(names[1])
    if starts_with_region and max(labels) == last + 1:
        return {number + 1: name for number, name in names.items()}
    if starts_with_background and max(labels) == last - 1 and labels == set(range(1, last)):
        return {number - 1: name for number, name in names.items()}
    is_short = max(labels) < last == first + len(names) - 1
    if starts_with_region or (is_short and starts_with_background and 1 in labels):
        raise _mismatch(names, labels, table, path)
    return names


def _is_no_region(name: str) -> bool:
    return not name or is_background(name) or bool(_FIRST_ROWS.fullmatch(name))


def _mismatch(names: Names, labels: set[int], table: Path, path: Path) -> InputError:
    return InputError(
        f"{table} numbers its rows {min(names)} to {max(names)}, starting with "
        f"'{names[min(names)]}', and {path.name} has the labels {listed(sorted(labels), 6)}. So "
        "regions could get each other's names. Put each one's value in the image under `index`, "
        "with 0 for any background."
    )


def _table_of(path: Path, stem: str) -> Path | None:
    """That of the same name; the one that applies by BIDS's rules; or FreeSurfer's own."""
    atlas = BidsFile.parse(path)
    tables = [file for file in contents(path.parent)[1] if file.suffix.lower() in _ENDINGS]
    stems = (stem, path.name.removesuffix(".gz"), f"{stem}_LUT", f"{stem}_labels")
    inherited = sorted(map(BidsFile.parse, tables), key=lambda file: -len(file.entities))
    candidates = (
        *(file for file in tables if file.stem in stems),
        *(
            f.path
            for f in inherited
            if f.suffix == atlas.suffix == "dseg" and f.applies_to(atlas.entities)
        ),
        *(file for file in tables if file.name == _FREESURFER and re.search("aseg|parc", stem)),
    )
    return next(iter(candidates), None)


def _headed(path: Path) -> list[Names]:
    """The names by each column that may hold the numbers."""
    if re.search(r"(?m)^# ?No\.", read_text(path)):  # FreeSurfer's comment is no header
        return []
    if (table := find_table(path, _NUMBER_COLUMNS, _NAME_COLUMNS)) is None:
        return []
    column, numberings = str(table.find(*_NAME_COLUMNS)), []
    headings = dict.fromkeys(filter(None, map(table.find, _NUMBER_COLUMNS)))
    for index, heading in enumerate(own for own in headings if own != column):
        try:
            pairs = zip(table.numbers(heading).tolist(), table.cells(column), strict=True)
        except InputError:
            if index:  # a further column may hold words
                continue
            raise
        numberings.append({int(number): name for number, name in pairs if not math.isnan(number)})
    return list(filter(None, numberings))


def _headerless(path: Path) -> list[Names]:
    """A lookup table of FreeSurfer or MRIcron, or AAL's, whose codes follow the names."""
    rows = _ROW.findall(read_text(path))
    numberings = [[row[0] for row in rows], [row[1] for row in rows]]
    numberings.append([row[3].strip(" \t,;") for row in rows])
    names = [row[2].strip('"') for row in rows]
    return [
        dict(zip(map(int, numbers), names, strict=True))
        for index, numbers in enumerate(numberings)
        if rows and all(map(str.isdecimal, numbers))
        if index == 0 or len(set(numbers)) == len(rows)
    ]
