"""Counting the discoveries of tests in many simulated studies, without an effect and with one."""

from __future__ import annotations

import argparse
import json
import multiprocessing
import sys
import zlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import binomtest

from benchmarks.measuring import quietly, table
from fmridecode.inference.corrections import ALPHA

# Whether each test calls a study significant.
Outcomes = dict[str, bool]
# A design's name, the study's number, and whether it has an effect.
Draw = tuple[str, int, bool]


@dataclass(frozen=True)
class Row:
    """Where a design is printed: as the row `about` of the table `part`.

    It has `n_null` studies without an effect. With `is_whole_table`, its tests are named
    "column, row" and fill the table alone.
    """

    about: str
    part: str
    n_null: int = field(default=200, kw_only=True)
    is_whole_table: bool = field(default=False, kw_only=True)


@dataclass(frozen=True)
class Case(Row):
    """A design whose `outcomes` draws one study, with or without an effect."""

    outcomes: Callable[[np.random.Generator, bool], Outcomes]

    def drawn(self, name: str, number: int, has_effect: bool) -> Outcomes:
        random = np.random.default_rng([zlib.crc32(name.encode()), number, has_effect])
        return {test: bool(own) for test, own in self.outcomes(random, has_effect).items()}


def report_error_rates(
    cases: Mapping[str, Row],
    discoveries: Callable[[str, int, bool], Outcomes],
    description: str | None,
    n_with_effect: int,
    uncounted: Collection[str] = (),
    alarms: Collection[str] = (),
) -> None:
    """Print the tables, and fail if a test is significantly above 5%, unless it is `uncounted`.

    `discoveries` is a function of the cases' own module, which other processes can import.
    `alarms` are negative controls, and so have no power.
    """
    given, counts = _arguments(description, list(cases), n_with_effect), {}
    n_null = {name: given.studies or cases[name].n_null for name in given.only}
    tables: dict[str, list[dict[str, str]]] = defaultdict(list)
    for name, outcomes in _simulated(discoveries, n_null, given):
        case, null, planted = cases[name], outcomes[: n_null[name]], outcomes[n_null[name] :]
        counted = [test for test in null if test not in uncounted]
        counts |= {(name, test): (int(null[test].sum()), len(null)) for test in counted}
        cells = {
            test: _rate(null[test]) + ("" if test in alarms else _power(planted[test]))
            for test in null
        }
        tables[case.part] += _rows(case, cells)
        print(name, *cells.values(), sep=" | ", file=sys.stderr, flush=True)
    sizes = " or ".join(map(str, sorted(set(n_null.values()))))
    print(f"False positives in % of {sizes} simulated null studies (95% interval);")
    print(f"power in % of {given.with_effect} with an effect.")
    for rows in tables.values():
        shown = pd.DataFrame(rows).fillna("")
        table(list(shown.columns), shown.to_numpy())
    if failed := too_high(counts):
        raise SystemExit(f"Significantly above 5%: {failed}")
    print(f"None of {len(counts)} tests is significantly above 5%, by Holm's method.")


def too_high(counts: Mapping[Any, tuple[int, int]]) -> list[Any]:
    """The tests that are significantly above 5%, by Holm's step-down method.

    `counts` has each test's false positives, and its number of null studies.
    """
    p = {key: binomtest(k, n, ALPHA, "greater").pvalue for key, (k, n) in counts.items()}
    rejected = []
    for rank, key in enumerate(sorted(p, key=p.__getitem__)):
        if p[key] > ALPHA / (len(p) - rank):
            break
        rejected.append(key)
    return rejected


def _arguments(
    description: str | None, designs: list[str], n_with_effect: int
) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--studies", type=int, help="null studies, in place of each design's own")
    parser.add_argument(
        "--with-effect", type=int, default=n_with_effect, help="studies for the power"
    )
    parser.add_argument("--only", nargs="+", choices=designs, default=designs)
    parser.add_argument("--processes", type=int, default=2)
    parser.add_argument(
        "--keep", type=Path, metavar="FILE",
        help="add each study's outcomes to this file, and skip the studies that it already has",
    )  # fmt: skip
    return parser.parse_args()


def _simulated(
    discoveries: Callable[[str, int, bool], Outcomes],
    n_null: dict[str, int],
    given: argparse.Namespace,
) -> Iterator[tuple[str, pd.DataFrame]]:
    """Each design's outcomes, with the null studies first. A test without a p finds nothing."""
    lines = given.keep.read_text().splitlines() if given.keep and given.keep.exists() else []
    done = {tuple(draw): outcomes for draw, outcomes in map(json.loads, lines)}
    with multiprocessing.get_context("spawn").Pool(given.processes, quietly) as pool:
        for name, count in n_null.items():
            draws = [(name, number, False) for number in range(count)]
            draws += [(name, number, True) for number in range(given.with_effect)]
            missing = [draw for draw in draws if draw not in done]
            for draw, outcomes in pool.imap(partial(_one_study, discoveries), missing):
                done[draw] = outcomes
                if given.keep:
                    with given.keep.open("a") as kept:
                        print(json.dumps([draw, outcomes]), file=kept)
            yield name, pd.DataFrame([done[draw] for draw in draws]).eq(True)


def _one_study(
    discoveries: Callable[[str, int, bool], Outcomes], draw: Draw
) -> tuple[Draw, Outcomes]:
    return draw, {test: bool(own) for test, own in discoveries(*draw).items()}


def _rate(null: pd.Series) -> str:
    """The false positives, with their Clopper-Pearson interval."""
    low, high = binomtest(int(null.sum()), len(null)).proportion_ci()
    return f"{100 * null.mean():.1f} ({100 * low:.1f}–{100 * high:.1f})"


def _power(planted: pd.Series) -> str:
    return f"; {100 * planted.mean():.0f}" if len(planted) else ""


def _rows(case: Row, cells: dict[str, str]) -> list[dict[str, str]]:
    if not case.is_whole_table:
        return [{case.part: case.about} | cells]
    rows: dict[str, dict[str, str]] = {}
    for test, cell in cells.items():
        column, row = test.split(", ")
        rows.setdefault(row, {case.part: row})[column] = cell
    return list(rows.values())
