"""Tables and NumPy arrays with a row per volume or map, and a column per region."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from fmridecode.errors import InputError
from fmridecode.records import Array, Event, Image, Regions, Timing
from fmridecode.sources.images.checks import check_size, named_regions, parsing
from fmridecode.sources.listing import Findings
from fmridecode.sources.tables import Table, is_missing, read_numeric

SUFFIXES = (".npy", ".tsv", ".csv", ".txt", ".1d")
_TRANSPOSE = "Transpose it, to a row per volume and a column per region."
_NOT_REGIONS = ("", "time", "volume", "index")


def describe(files: tuple[Path, ...]) -> tuple[Image, float]:
    regions, values = _read(files[0])
    return Image(files, regions, len(values)), 0.0


def blocks(image: Image) -> Iterator[Array]:
    yield np.array(_read(image.files[0])[1][image.first_volume :][: image.n_volumes])


def check_upright(
    image: Image, timing: Timing, events: Sequence[Event], findings: Findings
) -> None:
    """Where no names tell the regions from the volumes, the events may fit only the other way."""
    axis = image.axis
    if not (events and isinstance(axis, Regions) and all(map(str.isdecimal, axis.names))):
        return
    last = (events[-1].onset_s - timing.start_s) / timing.tr_s
    shape = f"It has {image.n_volumes} rows and {len(axis)} columns"
    if image.n_volumes <= last < len(axis):
        raise InputError(
            f"{image.files[0]} seems to be on its side. {shape}, and an event starts at volume "
            f"{last:.0f}. {_TRANSPOSE} If it is that already, name its columns in a header."
        )
    if 0.75 * len(axis) < last < min(len(axis), 0.75 * image.n_volumes):
        doubt = "and the events would fit the columns better. Check that it is not on its side."
        findings.warn(f"{shape}, {doubt}", image.files[0].name)


def _read(path: Path) -> tuple[Regions, Array]:
    return _array(path) if path.suffix.lower() == ".npy" else _table(path)


def _array(path: Path) -> tuple[Regions, Array]:
    """Mapped, which reads only the header and can never unpickle."""
    with parsing(path, "a NumPy array of numbers"):
        array = np.lib.format.open_memmap(path, mode="r")
    if array.dtype.kind not in "biuf" or array.ndim not in (1, 2):
        raise InputError(
            f"{path} holds {array.dtype} of the shape {array.shape}. Give real numbers, as volumes "
            "by regions; save a brain volume as NIfTI, which has its affine."
        )
    rows = np.atleast_2d(array)
    check_size(path, *rows.shape)
    return Regions.numbered(rows.shape[1]), rows


def _table(path: Path) -> tuple[Regions, Array]:
    table = read_numeric(path)
    if len(table.rows) > 1 and all(_is_name(cells[0]) for _, cells in table.rows[1:]):
        raise InputError(f"{path} has names in its first column, as if on its side. {_TRANSPOSE}")
    check_size(path, len(table.rows), len(table.columns))
    steps = np.diff([line for line, _ in table.rows])
    if (gaps := np.flatnonzero(steps > steps.min(initial=2**30))).size:
        raise table.fault(
            gaps[0],
            "a blank row follows, and skipping it would shift every later volume. Remove it if it "
            "is no volume, or else fill it in.",
        )
    if not table.has_header and _has_numbers_for_names(table):
        table = replace(table, columns=table.rows[0][1], rows=table.rows[1:], has_header=True)
    names = list(named_regions(path, table.columns).names)
    values = _values(table)
    # pandas and R write their row numbers first.
    if names[0].lower() in _NOT_REGIONS or _counts(values[:, 0]):
        names, values = names[1:], values[:, 1:]
    check_size(path, *values.shape)
    return Regions(tuple(names)) if table.has_header else Regions.numbered(len(names)), values


def _values(table: Table) -> Array:
    try:
        return np.array([cells for _, cells in table.rows], np.float32)
    except ValueError:  # n/a or decimal commas; or a fault, which this then names
        return np.column_stack([table.numbers(name) for name in table.columns]).astype(np.float32)


def _is_name(cell: str) -> bool:
    return not is_missing(cell) and re.search(r"[^\W\deE]", cell) is not None


def _has_numbers_for_names(table: Table) -> bool:
    """An atlas's labels, or pandas's 0, 1, 2. Taken for a volume, they would shift every event."""
    top = table.rows[0][1]
    if len(table.rows) < 2 or len(top) < 2 or not all(map(str.isdecimal, top)):
        return len(table.rows) > 1 and not top[0] and table.rows[1][1][0].isdecimal()
    steps = np.diff([int(label) for label in top])
    whole = all(cell.isdecimal() for cell in table.rows[1][1])
    return bool((steps > 0).all() and (not whole or (int(top[0]) < 2 and (steps == 1).all())))


def _counts(column: Array) -> bool:
    return len(column) > 2 and column[0] in (0, 1) and bool((np.diff(column) == 1).all())
