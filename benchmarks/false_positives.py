"""Each test's false positives and power in each design: python -m benchmarks.false_positives

Every study is simulated, written to files, and given to the public commands with their defaults,
but for ridge with a fixed penalty and 99 permutations. It fails if a test is significantly above
5%, after Holm's correction for all the designs and tests.
"""

from __future__ import annotations

import argparse
import logging
import multiprocessing
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import binomtest

import fmridecode as fd
from benchmarks.measuring import table
from benchmarks.null_studies import DESIGNS, SHARED_ORDER, write
from fmridecode.inference.corrections import ALPHA
from fmridecode.targets.catalogue import MEASURES

RETRAINED, FIXED, INTERVAL = "`train`, retrained", "`train`, fixed", "`train`, interval"
T_TEST, FLIPS, REGIONS = "`train`, t-test", "`searchlight`, sign flips", "`rois`"
CONTROL = "Control for time"
POOLED, OF_GROUPS = (
    (RETRAINED, FIXED, INTERVAL, REGIONS, CONTROL),
    (T_TEST, FLIPS, REGIONS, CONTROL),
)
_PERMUTATIONS, _FOLDS = 99, 5


def discoveries(name: str, number: int, effect: float = 0.0) -> dict[str, bool]:
    """Whether each test calls one study significant. A group test without a p is absent."""
    design = DESIGNS[name]
    random = np.random.default_rng([zlib.crc32(name.encode()), number, bool(effect)])
    with tempfile.TemporaryDirectory() as scratch:
        folder, drawn = Path(scratch), design.draw(random)
        data = write(drawn, effect, random, folder)
        options: dict[str, Any] = {"model": "ridge", "seed": number, "threads": 1} | design.options
        options |= {"alpha": 100} if options["model"] == "ridge" else {}
        options |= {"hrf_delay": 4} if drawn.timing and "samples" not in options else {}
        options |= {"mask": folder / "mask.nii", "cache": folder / "cache", "alignment": False}
        study = fd.open_study(data, **options)
        tests = _of_group if "within" in options else _pooled
        outcomes = dict(tests(study, folder))
    if name == SHARED_ORDER:  # where an alarm is right
        del outcomes[CONTROL]
    return outcomes


def _ask(command: Any, study: fd.Study, folder: Path, **options: Any) -> Any:
    return command(study, out=folder / command.__name__, report=False, quiet=True, **options)


def _pooled(study: fd.Study, folder: Path) -> Iterator[tuple[str, bool]]:
    """`train` has five folds, and `rois` leaves one unit out at a time."""
    options = {"baselines": "none", "permutations": _PERMUTATIONS}
    options |= {} if "test_share" in study.settings.given() else {"folds": _FOLDS}
    metrics = _ask(fd.train, study, folder, **options).metrics
    test, is_clear = metrics["test"], not metrics["confounded"]
    yield RETRAINED, is_clear and _is_low(metrics["permutation"]["retrained"]["p"])
    yield FIXED, is_clear and _is_low(metrics["permutation"]["p"])
    low = test[MEASURES[metrics["metric"]].interval_key][0]
    yield INTERVAL, is_clear and low > max(metrics["chance"], test["design_chance"] or -1)
    if study.settings.model == "ridge" and "folds" in options:
        yield from _regions(study, folder)


def _of_group(study: fd.Study, folder: Path) -> Iterator[tuple[str, bool]]:
    """`train` has two folds in each subject."""
    metrics = _ask(fd.train, study, folder, baselines="none", folds=2).metrics
    if (p := metrics["group"]["p"]) is not None:
        yield T_TEST, _is_low(p) and not metrics["confounded"]
    if test := _ask(fd.searchlight, study, folder, radius=4.5).metrics["test"]:
        yield FLIPS, test["n_significant"] > 0
    yield from _regions(study, folder)


def _regions(study: fd.Study, folder: Path) -> Iterator[tuple[str, bool]]:
    result = _ask(fd.rois, study, folder, atlas=folder / "atlas.nii", permutations=_PERMUTATIONS)
    yield REGIONS, result.metrics["test"]["n_significant"] > 0
    if time := result.metrics["controls"].get("time"):
        yield CONTROL, time["above_chance"]


def _is_low(p: float | None) -> bool:
    return p is not None and p <= ALPHA


def too_high(counts: dict[Any, int], n_studies: int) -> list[Any]:
    """The tests whose false positives are significantly above 5%, by Holm's step-down method."""
    p = {key: binomtest(k, n_studies, ALPHA, "greater").pvalue for key, k in counts.items()}
    rejected = []
    for rank, key in enumerate(sorted(p, key=p.__getitem__)):
        if p[key] > ALPHA / (len(p) - rank):
            break
        rejected.append(key)
    return rejected


def cell(false: pd.Series, true: pd.Series) -> str:
    low, high = binomtest(int(false.sum()), len(false)).proportion_ci()
    power = f"; {100 * true.mean():.0f}" if len(true) else ""
    return f"{100 * false.mean():.1f} ({100 * low:.1f}–{100 * high:.1f}){power}"


def quietly() -> None:
    logging.disable(logging.WARNING)


def arguments(description: str | None, designs: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--studies", type=int, default=400, help="null studies of each design")
    parser.add_argument("--with-effect", type=int, default=50, help="and those for its power")
    parser.add_argument("--only", nargs="+", choices=designs, default=designs)
    parser.add_argument("--processes", type=int, default=2)
    return parser.parse_args()


def main() -> None:
    given, counts = arguments(__doc__, list(DESIGNS)), {}
    rows: dict[tuple[str, ...], list[list[str]]] = {POOLED: [], OF_GROUPS: []}
    with multiprocessing.get_context("spawn").Pool(given.processes, quietly) as pool:
        for name in given.only:
            jobs = [(name, number, 0.0) for number in range(given.studies)]
            jobs += [(name, number, DESIGNS[name].effect) for number in range(given.with_effect)]
            outcomes = pd.DataFrame(pool.starmap(discoveries, jobs)).eq(True)
            false, true = outcomes[: given.studies], outcomes[given.studies :]
            counts |= {(name, test): int(count) for test, count in false.sum().items()}
            tests = OF_GROUPS if "within" in DESIGNS[name].options else POOLED
            cells = [
                cell(false[test], true[test][: 0 if test == CONTROL else None])
                if test in false
                else ""
                for test in tests
            ]
            rows[tests].append([DESIGNS[name].about, *cells])
            print(name, *cells, sep="  ", flush=True)
    print("\nFalse positives in % (95% interval); power in %.")
    for tests, own in rows.items():
        table(["Simulated design", *tests], own)
    if failed := too_high(counts, given.studies):
        raise SystemExit(f"Significantly above 5%: {failed}")
    print(f"\nNone of {len(counts)} is significantly above 5%, after Holm's correction.")


if __name__ == "__main__":
    main()
