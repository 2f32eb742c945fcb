"""The one reader of text tables: separators, header quirks and numbers are handled here."""

from __future__ import annotations

import csv
import io
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import compress, islice
from pathlib import Path

import numpy as np

from fmridecode import limits
from fmridecode._runtime.files import PLAIN_NUMBER, unguarded
from fmridecode._runtime.text import check_limit, read_text
from fmridecode.errors import InputError, did_you_mean, listed
from fmridecode.records import Array
from fmridecode.sources.spreadsheets import SPREADSHEETS, sheet_text

Row = tuple[int, list[str]]

_SEPARATORS = ("\t", ";", ",", "|", " ")
_MISSING = {"", "n/a", "nan", "#n/a"}
# How PsychoPy logs a trial without an answer. Elsewhere "None" may be a label.
_NO_ANSWER = {"None", "NULL", "--", "[]"}
_OF_ANSWERS = re.compile(r"(?i)\.(keys?|rt|corr|rating)$|resp|answer|button|^(keys?|rt)$")
# A spreadsheet's errors, such as #DIV/0!, start like comments but stand for values.
_COMMENT = r"#(?!N/A|[A-Z/0]+[!?])"
_HEADER_WITHIN_ROWS = 30
_SECONDS = re.compile(r"[(\[](s|sec|secs|seconds)[)\]]$")
_COMMA = re.compile(r"[+-]?\d*,\d+([eE][+-]?\d+)?")
# Whole numbers on both sides of a comma are two columns under two headings, or if all are flags.
_TWO_COLUMNS = re.compile(r"""[A-Za-z"][^\n\t;,]*,\S+(\s+-?\d+,\d+)+|[01],[01](\s*\n[01],[01])+""")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


def is_missing(cell: str) -> bool:
    return cell.lower() in _MISSING or cell == "NA"  # as R writes it; "na" may be a label


def column_key(name: str) -> str:
    """`Trial Type` is the column `trial_type`, and `Onset (s)` is `onset`."""
    return re.sub(r"[\s_-]+", "_", _SECONDS.sub("", name.lstrip("#").casefold()).strip())


@dataclass(frozen=True)
class Table:
    """Rows of trimmed text with their line numbers. Headerless columns are named from 1."""

    path: Path
    columns: list[str]
    rows: list[Row]
    separator: str = "\t"
    has_header: bool = True
    # The row just above the numbers: their units, or else the header.
    notes: str = ""

    def only(self, kept: Iterable[object]) -> Table:
        return replace(self, rows=list(compress(self.rows, kept)))

    def find(self, *names: str) -> str | None:
        """The file's own spelling of the first of these columns that it has."""
        for name in names:
            if name in self.columns:
                return name
            for column in self.columns:
                if column_key(column) == column_key(name):
                    return column
        return None

    def cells(self, name: str) -> list[str]:
        column = self.find(name)
        if column is None:
            raise InputError(
                f"{self.path} has no column '{name}'.{did_you_mean(name, self.columns)} "
                f"It has: {listed(self.columns)}."
            )
        if self.columns.count(column) > 1:
            raise InputError(f"{self.path} has two columns named '{column}'. Remove one.")
        index = self.columns.index(column)
        return [cells[index] for _, cells in self.rows]

    def texts(self, name: str) -> list[str | None]:
        cells = self.cells(name)
        gaps = _NO_ANSWER if _NO_ANSWER.intersection(cells) and _OF_ANSWERS.search(name) else ()
        return [None if is_missing(cell) or cell in gaps else unguarded(cell) for cell in cells]

    def records(self, without: Sequence[str] = ()) -> list[dict[str, str]]:
        """Each row by column, less its missing cells."""
        skipped = {"", *map(self.find, without)}
        kept = [(i, name) for i, name in enumerate(self.columns) if name not in skipped]
        of_answers = set(filter(_OF_ANSWERS.search, self.columns))
        return [
            {
                name: unguarded(cells[i])
                for i, name in kept
                if not (is_missing(cells[i]) or (name in of_answers and cells[i] in _NO_ANSWER))
            }
            for _, cells in self.rows
        ]

    def with_columns(self, cells: Mapping[str, Sequence[str]]) -> Table:
        """With further columns, each given as its cell in every row."""
        rows = [
            (line, [*own, *(column[index] for column in cells.values())])
            for index, (line, own) in enumerate(self.rows)
        ]
        return replace(self, columns=[*self.columns, *cells], rows=rows)

    def numbers(self, name: str) -> Array:
        """A column as floats, with NaN where it says `n/a`."""
        cells = [cell.replace("\u2212", "-") for cell in self.cells(name)]
        values = np.full(len(cells), math.nan)
        decimal_comma: bool | None = None
        for index, cell in enumerate(cells):
            if _COMMA.fullmatch(cell):
                decimal_comma = decimal_comma or self._has_decimal_commas(cells)
                if not decimal_comma:
                    raise self.fault(
                        index,
                        f"'{cell}' in column '{name}' could have a decimal comma or a thousands "
                        "separator. Write numbers with a decimal point and no separator.",
                    )
                cell = cell.replace(",", ".")
            if PLAIN_NUMBER.fullmatch(cell) and math.isfinite(float(cell)):
                values[index] = float(cell)
            elif not (is_missing(cell) or cell in _NO_ANSWER):
                raise self.fault(
                    index, f"'{cell}' in column '{name}' is not a number. Correct or remove it."
                )
        return values

    def fault(self, index: int, message: str) -> InputError:
        return InputError(f"{self.path}, line {self.rows[index][0]}: {message}")

    def _has_decimal_commas(self, column: list[str]) -> bool:
        if any("." in cell for cell in column):
            return not any(_THOUSANDS.fullmatch(cell) for cell in column)
        return self.separator == ";" or any(
            _COMMA.fullmatch(cell) and not _THOUSANDS.fullmatch(cell)
            for _, cells in self.rows
            for cell in cells
        )


def read_table(path: Path, *required: str | Sequence[str]) -> Table:
    """Read a table with a header. Each required column is a name, or names of which one will do."""
    table = find_table(path, *required)
    if table is None:
        names = [need if isinstance(need, str) else need[0] for need in required]
        first = _bounded_text(path).strip().partition("\n")[0][:300].expandtabs(1)
        raise InputError(
            f"{path} needs a header row with the columns {listed(names)}, but "
            + (f"its first row is '{first}'." if first else "it is empty.")
            + " Add or rename those columns."
        )
    return table


def find_table(path: Path, *required: str | Sequence[str]) -> Table | None:
    """As `read_table`, but `None` if no row near the top holds the required columns."""
    text = _bounded_text(path)
    if (parts := _header_and_body(path, text, required)) is None:
        return None
    header, body, separator = parts
    return _aligned(path, header, _less_row_names(header, body, text, separator), separator)


def find_matrix(path: Path, headings: Sequence[str]) -> Table | None:
    """A table with some of these headings, whose first column may name its rows.

    That column gets an empty heading if it has none at all, as from R's `write.table`.
    """
    if (parts := _header_and_body(path, _bounded_text(path), [headings])) is None:
        return None
    header, body, separator = parts
    is_short = header[0] and any(_width(cells) == _width(header) + 1 for _, cells in body)
    return _aligned(path, ["", *header] if is_short else header, body, separator)


def _header_and_body(
    path: Path, text: str, required: Sequence[str | Sequence[str]]
) -> tuple[list[str], list[Row], str] | None:
    """The first row that has the required columns, the rows below it, and their separator."""
    needs = [{need} if isinstance(need, str) else set(need) for need in required]
    needs = [{column_key(name) for name in need} for need in needs]
    headers = []
    for separator in _SEPARATORS:
        for position, (_, cells) in enumerate(_top(text, separator)):
            keys = {column_key(cell) for cell in cells}
            if all(need & keys for need in needs):
                headers.append((separator == " ", -len(cells), position, separator))
                break
    if not headers:
        return None
    *_, position, separator = min(headers, key=lambda option: option[:3])
    rows = _rows(path, text, separator)
    return rows[position][1], rows[position + 1 :], separator


def read_numeric(path: Path) -> Table:
    """Read a table of numbers that may have a header, comments or a title above it."""
    return _numeric_table(path, _uncommented(_bounded_text(path)))


def read_numeric_row(path: Path, row: int) -> Table | None:
    """One row of such a table as it grows, counted from 0; or `None`, until its line has ended."""
    lines = [line for line in _uncommented(_bounded_text(path)).split("\n")[:-1] if line.strip()]
    is_data = (any(_numeric_rows(line, mark) for mark in _SEPARATORS) for line in lines)
    first = next((number for number, is_row in enumerate(is_data) if is_row), len(lines))
    if first + row >= len(lines):
        return None
    return _numeric_table(path, "\n".join([*lines[:first], lines[first + row]]))


def _uncommented(text: str) -> str:
    return re.sub(rf"(?m)^[ \t]*({_COMMENT}|sep=).*$", "", text)


def _numeric_table(path: Path, text: str) -> Table:
    # In "0,5 1,5" the comma is a decimal one, so it is the last to be tried as a separator.
    separator = max(("\t", ";", "|", " ", ","), key=lambda option: _numeric_rows(text, option))
    if _TWO_COLUMNS.fullmatch(text.strip()):
        separator = ","
    rows = _rows(path, text, separator)
    first = next((i for i, (_, cells) in enumerate(rows) if _mostly_numbers(cells)), len(rows))
    above, body = rows[:first], rows[first:]
    if not body:
        return Table(path, above[-1][1] if above else [], above, separator, False)
    width = Counter(_width(cells) for _, cells in body).most_common(1)[0][0]
    for number, cells in above:
        if re.match(r"[-+.]?\d", cells[0]) and sum(map(str.isalpha, "".join(cells))) < 4:
            raise InputError(
                f"{path}, line {number}: these are not plain numbers. Correct the line."
            )
    # A row of units may follow the header, and a title may come before it.
    headers = [cells for _, cells in above if _width(cells) == width and width > 1]
    if above and _width(above[-1][1]) >= width:
        spaced = separator == " " or not headers
        table = _aligned(path, above[-1][1] if spaced else headers[0], body, separator)
        return replace(table, notes=" ".join(above[-1][1]))
    if above and (unnamed := _less_row_names(above[-1][1], body, text, separator)) is not body:
        return _aligned(path, above[-1][1], unnamed, separator)
    return _aligned(path, [str(n + 1) for n in range(width)], body, separator, has_header=False)


def read_lines(path: Path) -> Table:
    """Read a headerless file with one value on each line, as a column named `1`."""
    lines = _bounded_text(path).split("\n")
    rows = [(n, [_trim(line).strip('"')]) for n, line in enumerate(lines, 1) if line.strip()]
    return Table(path, ["1"], rows, has_header=False)


def _bounded_text(path: Path) -> str:
    text = sheet_text(path) if path.suffix.lower() in SPREADSHEETS else read_text(path)
    check_limit(path, text.count("\n"), limits.MAX_TABLE_ROWS, "rows")
    top = text.split("\n", _HEADER_WITHIN_ROWS)[:_HEADER_WITHIN_ROWS]
    n_columns = max(line.count(mark) for line in top for mark in "\t;,|")
    check_limit(path, n_columns, limits.MAX_TABLE_COLUMNS, "columns")
    spaces = text.count(" ") - 2 * text.count("  ")
    check_limit(path, max(spaces, *map(text.count, "\t;,|")), limits.MAX_TABLE_CELLS, "cells")
    return text


def _top(text: str, separator: str) -> list[Row]:
    for quoted in (True, False):
        with suppress(csv.Error):
            return list(islice(_split(text, separator, quoted), _HEADER_WITHIN_ROWS))
    return []


def _rows(path: Path, text: str, separator: str) -> list[Row]:
    # BIDS does not quote, so between tabs a stray quotation mark is text.
    for quoted in (True, separator != "\t"):
        try:
            return list(_split(text, separator, quoted))
        except csv.Error as error:
            cause = str(error)
    raise InputError(f"{path} cannot be read: {cause}. Check its quotation marks.")


def _split(text: str, separator: str, quoted: bool) -> Iterator[Row]:
    if separator == " ":
        lines: Iterable[str] = (" ".join(line.split()) + "\n" for line in io.StringIO(text))
    else:
        lines = io.StringIO(re.sub(rf'(?m)"[ \xa0]+(?=[{separator}]|$)', '"', text))
    quote = '"' if quoted else None
    reader = csv.reader(
        lines, delimiter=separator, quotechar=quote, strict=True, skipinitialspace=True
    )
    for raw in reader:
        if any("\n" in cell and cell.count(separator) >= len(raw) - 1 for cell in raw):
            raise csv.Error(f"a quotation mark joins several rows, up to line {reader.line_num}")
        if any(cells := [_trim(cell) for cell in raw]):
            yield reader.line_num, cells


def _trim(cell: str) -> str:
    if cell.isascii():
        return cell.strip()
    return unicodedata.normalize("NFC", cell.replace("\xa0", " ").replace("\u200b", "")).strip()


def _width(cells: list[str]) -> int:
    return max(index + 1 for index, cell in enumerate(cells) if cell)


def _is_value(cell: str) -> bool:
    cell = cell.replace("\u2212", "-")
    return is_missing(cell) or bool(PLAIN_NUMBER.fullmatch(cell) or _COMMA.fullmatch(cell))


def _mostly_numbers(cells: list[str]) -> bool:
    filled = [cell for cell in cells if cell]
    return 2 * sum(map(_is_value, filled)) > len(filled)


def _numeric_rows(text: str, separator: str) -> int:
    return sum(_mostly_numbers(cells) for _, cells in _top(text, separator))


def _less_row_names(header: list[str], body: list[Row], text: str, separator: str) -> list[Row]:
    """R's `write.table` starts each row with its name, in quotes, and gives those no heading."""
    names = [cells[0] for _, cells in body]
    numbered = (
        separator != "," and len(names) > 1 and names == [str(n + 1) for n in range(len(names))]
    )
    quoted = len(set(names)) == len(names) and re.search(r'(?m)^"\d+".*?[\t ,;][-\d]', text)
    if (numbered or quoted) and all(_width(cells) == len(header) + 1 for _, cells in body):
        return [(number, cells[1:]) for number, cells in body]
    return body


def _aligned(
    path: Path, header: list[str], body: list[Row], separator: str, has_header: bool = True
) -> Table:
    """Give every row the header's width. Refuse one that would put values under other names."""
    header, is_strict = header[: _width(header)], separator == " " or not has_header
    rows = []
    for number, cells in body:
        if re.match(_COMMENT, cells[0]) and _width(cells) == 1:
            continue
        if cells[: len(header)] == header and has_header:
            raise InputError(
                f"{path}, line {number}: the header stands again, as if two tables were joined. "
                "Give each run its own file, or remove the line."
            )
        if _width(cells) > len(header) or (is_strict and len(cells) < len(header)):
            raise InputError(
                f"{path}, line {number}: {_width(cells)} values in a table of {len(header)} "
                "columns. Look for a stray or missing separator."
            )
        rows.append((number, (cells + [""] * len(header))[: len(header)]))
    return Table(path, header, rows, separator, has_header)
