"""An Excel workbook as the text of a table."""

from __future__ import annotations

import csv
import io
import warnings
from contextlib import closing
from pathlib import Path
from zipfile import ZipFile

from fmridecode import limits
from fmridecode._runtime.text import check_limit, require_content
from fmridecode.errors import InputError, listed

SPREADSHEETS = (".xlsx", ".xlsm")


def sheet_text(path: Path) -> str:
    """The one sheet that has content, split by tabs. Formulas give their last values."""
    from openpyxl import load_workbook

    require_content(path)
    sheets: dict[str, io.StringIO] = {}
    n_cells = 0
    try:
        with ZipFile(path) as archive:
            n_bytes = sum(part.file_size for part in archive.infolist())
        check_limit(path, n_bytes, limits.MAX_UNPACKED_BYTES, "bytes when unpacked")
        with (
            warnings.catch_warnings(action="ignore"),  # about styles and the like
            closing(load_workbook(path, read_only=True, data_only=True)) as book,
        ):
            for sheet in book.worksheets:
                sheet.reset_dimensions()  # some programs write wrong ones
                sheets[sheet.title] = text = io.StringIO()
                writer = csv.writer(text, delimiter="\t", lineterminator="\n")
                # Rows and cells are filled in up to the last number that the file claims.
                for number, row in enumerate(
                    sheet.values if sheet.sheet_state == "visible" else ()
                ):
                    writer.writerow(row)
                    n_cells += len(row)
                    check_limit(path, number, limits.MAX_TABLE_ROWS, "rows")
                    check_limit(path, n_cells, limits.MAX_TABLE_CELLS, "cells")
                    check_limit(path, text.tell(), limits.MAX_TEXT_BYTES, "characters")
    except InputError:
        raise
    except Exception as error:  # a workbook is a zip of XML files, each of which can be damaged
        raise InputError(f"{path} cannot be read as a workbook: {error}. Save it as CSV.") from None
    filled = {name: text.getvalue() for name, text in sheets.items() if text.getvalue().strip()}
    if len(filled) > 1:
        raise InputError(f"{path} has several sheets ({listed(filled)}). Save each on its own.")
    return "".join(filled.values())
