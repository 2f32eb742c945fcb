"""Tables and NumPy arrays with a row per volume or map, and a column per region."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path

import numpy as np

from fmridecode.errors import InputError, listed
from fmridecode.records import Array, Event, Image, Regions, Timing
from fmridecode.sources.events.labels import label
from fmridecode.sources.images.checks import check_size, named_regions, parsing
from fmridecode.sources.tables import Table, column_key, is_missing, read_numeric

SUFFIXES = (".npy", ".tsv", ".csv", ".txt", ".1d")
_TRANSPOSE = "Transpose it, to a row per volume and a column per region."
# Headings of columns that number the volumes, and of others that are no regions either.
_CLOCKS = re.compile(
    r"|t|tr|scan|seconds?|index|(acq_)?time(_?(s|sec|secs|seconds|ms|point|stamp))?|"
    r"(vol|volume|frame)(_?(number|num|index|idx))?"
)
_NOT_REGIONS = re.compile(
    r"labels?|targets?|class|condition|trial_type|onset|task|file(name)?|name|sub_brick|unnamed:_0|"
    r"(runs?|chunks?|sub|subject|participant|session)(_?(id|number|num))?"
)
# A column of codes has at most so many values.
_MOST_CODES = 10


@dataclass(frozen=True)
class _Series:
    regions: Regions
    values: Array
    # The columns that are no regions.
    unused: tuple[str, ...] = ()


def describe(files: tuple[Path, ...]) -> tuple[Image, float]:
    series = _read(files[0])
    image = Image(files, series.regions, len(series.values))
    doubts = [f"Not regions, and not used: {listed(series.unused)}."] if series.unused else []
    missing = ~np.isfinite(series.values)
    missing[:, _are_absent(missing)] = False
    if len(patchy := np.flatnonzero(missing.any(axis=0))):
        doubts.append(
            f"Some cells of {listed((series.regions.names[k] for k in patchy), 5)} are blank."
        )
    is_blank = missing.any(axis=1)
    if len(series.regions) > 1:
        is_blank |= ~(np.abs(series.values) > 0).any(axis=1)
    blank = frozenset(np.flatnonzero(is_blank).tolist())
    return replace(image, doubts=tuple(doubts), blank=blank), 0.0


def blocks(image: Image) -> Iterator[Array]:
    values = np.array(_read(image.files[0]).values)
    if (absent := _are_absent(~np.isfinite(values))).any():
        values[:, absent] = np.nan
    yield values[image.first_volume :][: image.n_volumes]


def check_upright(image: Image, timing: Timing, events: Sequence[Event]) -> None:
    """Where no names tell the regions from the volumes, the events may fit only the other way."""
    if not (events and _is_unnamed(image)):
        return
    n_rows, n_columns = image.n_volumes, len(image.axis)
    start, end = (
        (max(times) - timing.start_s) / timing.tr_s
        for times in zip(*((event.onset_s, event.end_s) for event in events), strict=True)
    )
    fills_columns = 0.75 * n_columns < end <= n_columns + 1
    if n_rows <= start < n_columns or (fills_columns and not 0.75 * n_rows <= end <= n_rows + 1):
        raise InputError(
            f"{image.files[0]} seems to be on its side. It has {n_rows} rows and {n_columns} "
            f"columns, and the events end at volume {end:.0f}. {_TRANSPOSE} If it is that already, "
            "name its columns in a header."
        )


@contextmanager
def doubting_orientation(image: Image) -> Iterator[None]:
    """Labels or confounds whose count is that of the columns show a table on its side."""
    try:
        yield
    except InputError as error:
        fits = re.search(rf"has {len(image.axis)} (rows|labels)", str(error))
        if not (fits and _is_unnamed(image)):
            raise
        raise InputError(
            f"{image.files[0]} seems to be on its side, since it has {len(image.axis)} columns. "
            f"{_TRANSPOSE} {error}"
        ) from None


def _is_unnamed(image: Image) -> bool:
    return isinstance(image.axis, Regions) and all(map(str.isdecimal, image.axis.names))


def _are_absent(missing: Array) -> Array:
    """A region that is mostly blank is missing as a whole, and costs the others no volume."""
    return np.asarray(missing.mean(axis=0) > 0.5)


def _read(path: Path) -> _Series:
    return _Series(*_array(path)) if path.suffix.lower() == ".npy" else _table(path)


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


def _table(path: Path) -> _Series:
    table = read_numeric(path)
    is_known = table.has_header and _NOT_REGIONS.fullmatch(column_key(table.columns[0]))
    names = [cells[0] for _, cells in table.rows[1:]]
    # The rows of a table on its side have a name each. Labels and file names repeat or have a dot.
    are_others = len(set(names)) < len(names) or all(re.search(r"[./+]", name) for name in names)
    if names and all(map(_is_name, names)) and not (is_known and are_others):
        raise InputError(
            f"{path} has names in its first column, as if on its side. {_TRANSPOSE} If they are "
            "labels or file names, remove the column."
        )
    check_size(path, len(table.rows), len(table.columns))
    steps = np.diff([line for line, _ in table.rows])
    if (gaps := np.flatnonzero(steps > steps.min(initial=2**30))).size:
        raise table.fault(
            gaps[0],
            "a blank row follows, and skipping it would shift every later volume. Remove it if it "
            "is no volume, or else fill it in.",
        )
    if not table.has_header and _has_numbers_for_names(table):
        numbers = [cell and label(cell) for cell in table.rows[0][1]]
        table = replace(table, columns=numbers, rows=table.rows[1:], has_header=True)
    named_regions(path, table.columns)
    unused = [name for name in table.columns if table.has_header and _is_no_region(table, name)]
    kept = [index for index, name in enumerate(table.columns) if name not in unused]
    check_size(path, len(table.rows), len(kept))
    rows = (
        [(line, [cells[k] for k in kept]) for line, cells in table.rows] if unused else table.rows
    )
    names = [table.columns[index] for index in kept]
    values = _values(replace(table, columns=names, rows=rows))
    # Row numbers and times under any heading, which pandas and R write first.
    is_clock = _rise_evenly(values)
    if 2 * is_clock.sum() > len(names):
        is_clock[0] &= len(names) > 1 and values[0, 0] in (0, 1)
        is_clock[1:] = False
    names, values = list(compress(names, ~is_clock)), values[:, ~is_clock]
    _refuse_codes(path, names, values)
    regions = Regions(tuple(names)) if table.has_header else Regions.numbered(len(names))
    return _Series(
        regions, values, tuple(n for n in unused if not _CLOCKS.fullmatch(column_key(n)))
    )


def _is_no_region(table: Table, name: str) -> bool:
    if not _CLOCKS.fullmatch(key := column_key(name)):
        return bool(_NOT_REGIONS.fullmatch(key))
    try:
        steps = np.diff(table.numbers(name))
    except InputError:  # times of day, or names of rows
        return True
    if not (steps > 0).all() and key in ("t", "tr", "scan"):  # a region may be called so too
        return not steps.any()
    usual = np.median(steps) if len(steps) else 0
    if len(jumps := np.flatnonzero(np.abs(steps - usual) > 0.5 * abs(usual))) and usual > 0:
        raise table.fault(
            jumps[0] + 1,
            f"'{name}' jumps, so volumes are missing or out of order, and labels would shift. "
            "Give every volume its row, with n/a where it has no values.",
        )
    return True


def _refuse_codes(path: Path, names: Sequence[str], values: Array) -> None:
    """A column of a few whole numbers among measurements holds labels or runs."""
    is_whole = (values == np.rint(values)).all(axis=0)
    if len(values) < 2 * _MOST_CODES or is_whole.mean() > 0.5:
        return
    for index in np.flatnonzero(is_whole).tolist():
        if 1 < len(codes := np.unique(values[:, index])) <= _MOST_CODES:
            raise InputError(
                f"{path}: the column '{names[index]}' holds only {listed(codes.astype(int))}, like "
                "labels or runs, which would be a feature. Remove it, or head it `label`."
            )


def _values(table: Table) -> Array:
    try:
        return np.array([cells for _, cells in table.rows], np.float32)
    except ValueError:  # n/a or decimal commas; or a fault, which this then names
        return np.column_stack([table.numbers(name) for name in table.columns]).astype(np.float32)


def _is_name(cell: str) -> bool:
    return not is_missing(cell) and re.search(r"[^\W\deE]", cell) is not None


def _has_numbers_for_names(table: Table) -> bool:
    """An atlas's labels, or pandas's 0, 1, 2. Taken for a volume, they would shift every event."""
    if len(table.rows) < 2:
        return False
    top, *below = ([label(cell) for cell in cells] for _, cells in table.rows[:_MOST_CODES])
    if len(top) < 2 or not all(map(str.isdecimal, top)) or len(set(top)) < len(top):
        return not table.rows[0][1][0] and below[0][0].isdecimal()
    steps = np.diff([int(number) for number in top])
    if any(all(map(str.isdecimal, cells)) for cells in below):  # the values are whole too
        return int(top[0]) < 2 and bool((steps == 1).all())
    return len(top) > 2 or bool(steps[0] > 0)


def _rise_evenly(values: Array) -> Array:
    """Which columns rise in even steps, as the volumes' numbers or times do."""
    steps = np.diff(values, axis=0)
    if len(steps) < 2:
        return np.zeros(values.shape[1], bool)
    return np.asarray((steps[0] > 0) & (np.abs(steps - steps[0]) <= 0.02 * steps[0]).all(axis=0))
