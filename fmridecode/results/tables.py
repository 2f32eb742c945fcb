"""pandas tables to and from the TSV files of a result."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fmridecode._runtime.files import cell_text, unguarded, write_cells
from fmridecode._runtime.text import require_content
from fmridecode.errors import listed
from fmridecode.inference.exchangeability import first_of_each, numbered
from fmridecode.inference.folds import Split
from fmridecode.inference.scoring import DIRECTION
from fmridecode.results.records import damaged
from fmridecode.samples.base import HELD_OUT

# These stay text, so that the subject 01, the class 10 and the region n/a keep their names.
_NAMES = (
    "run", "subject", "part", "true", "predicted", "phase", "class", "region", "regions",
    "decoder", "against", "model", "map", "a", "b", "condition", DIRECTION, HELD_OUT,
)  # fmt: skip


def save_table(path: Path, table: pd.DataFrame) -> None:
    save_in_parts(path, list(table.columns), [table])


def save_in_parts(path: Path, header: list[str], parts: Iterable[pd.DataFrame]) -> None:
    """One table, of which only a part is in memory at a time."""
    write_cells(path, header, (row for part in parts for row in _as_cells(part)))


def _as_cells(table: pd.DataFrame) -> Iterable[tuple[str, ...]]:
    """Each distinct value of a column is formatted once, as splits.tsv has millions of rows."""
    columns = []
    for _, column in table.items():
        codes, values = pd.factorize(column, use_na_sentinel=False)
        columns.append(np.array([cell_text(value) for value in values.tolist()], object)[codes])
    return zip(*columns, strict=True)


def load_table(path: Path, columns: Collection[str] = ()) -> pd.DataFrame:
    """It must have the `columns`, with numbers in those that are not of names."""
    size = require_content(path)
    with path.open("rb") as stream:
        stream.seek(-min(size, 1), os.SEEK_END)
        if stream.read() != b"\n":
            raise damaged(path, "it ends in the middle of a line")
    try:
        header = pd.read_csv(path, sep="\t", nrows=0).columns
        names = header.intersection(_NAMES)
        table = pd.read_csv(
            path,
            sep="\t",
            dtype=dict.fromkeys([*names, "vertex"], str),
            keep_default_na=False,
            na_values={column: ["n/a"] for column in header.difference(names)},
        )
    except ValueError as error:
        raise damaged(path, error) from None
    if missing := [column for column in columns if column not in table]:
        raise damaged(path, f"it has no column {listed(missing, 3)}")
    for column in header.difference([*names, "vertex", "role"]):
        is_text = len(table) and not pd.api.types.is_numeric_dtype(table[column])
        if is_text and (column in columns or pd.to_numeric(table[column], "coerce").notna().any()):
            raise damaged(path, f"its column {column} has text among its numbers")
    for name in names:
        guarded = {cell: unguarded(cell) for cell in table[name].unique() if cell.startswith("'")}
        table[name] = table[name].replace(guarded) if guarded else table[name]
    return table


def crossed(**levels: Any) -> pd.DataFrame:
    """The Cartesian product of these columns' values, with the last varying fastest."""
    return pd.MultiIndex.from_product([*levels.values()], names=[*levels]).to_frame(index=False)


def splits_table(splits: Iterable[Split]) -> pd.DataFrame:
    """splits.tsv, with the folds numbered through.

    A row is of a run; or, with `--split COLUMN`, of its samples with one value of that.
    """
    tables, number = [], 0
    for split in splits:
        design, samples = split.design, split.design.table[["run", "subject"]]
        pieces = design.runs
        if design.is_by_column:
            samples = samples.assign(**{HELD_OUT: design.held_out})
            pieces = numbered(design.runs, design.units)
        first_rows = first_of_each(pieces)
        rows, numbers, names, directions = [], [], [], []
        for fold in split.folds:
            number += 1
            for part, own in fold.parts.items():
                rows.append(first_rows[pd.unique(pieces[own])])
                numbers.append(number)
                names.append(part)
                directions.append(fold.direction)
        counts = list(map(len, rows))
        table = samples.astype("category").iloc[np.concatenate(rows)]
        table.insert(0, "fold", np.repeat(numbers, counts))
        table = table.assign(part=pd.Categorical(names).repeat(counts))
        if any(directions):
            table[DIRECTION] = pd.Categorical(directions).repeat(counts)
        tables.append(table)
    return pd.concat(tables, ignore_index=True)
