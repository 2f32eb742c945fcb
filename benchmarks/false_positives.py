"""Each test's false positives and power in each design: python -m benchmarks.false_positives

Every study is simulated, written to files, and given to the public commands with their defaults,
but for ridge with a fixed penalty and 99 permutations. It fails if a test is significantly above
5%, after Holm's correction for all the designs and tests.
"""

from __future__ import annotations

import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import fmridecode as fd
from benchmarks.error_rates import Outcomes, Row, report_error_rates
from benchmarks.null_studies import DESIGNS, SHARED_ORDER, Design, write
from fmridecode.inference.corrections import ALPHA
from fmridecode.targets.catalogue import MEASURES

RETRAINED, FIXED, INTERVAL = "`train`, retrained", "`train`, fixed", "`train`, interval"
T_TEST, FLIPS, REGIONS = "`train`, t-test", "`searchlight`, sign flips", "`rois`"
CONTROL = "Control for time"
# One design again, as a row of its own: shrinkage LDA is refitted for each permutation.
_LDA_SEARCHLIGHT, _LDA_DESIGN = "lda_searchlight", "streaks"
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


def _with_own_effect(name: str, number: int, has_effect: bool) -> Outcomes:
    if name == _LDA_SEARCHLIGHT:
        return _lda_searchlight(number, has_effect)
    return discoveries(name, number, DESIGNS[name].effect * has_effect)


def _lda_searchlight(number: int, has_effect: bool) -> Outcomes:
    design = DESIGNS[_LDA_DESIGN]
    random = np.random.default_rng([zlib.crc32(_LDA_SEARCHLIGHT.encode()), number, has_effect])
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        data = write(design.draw(random), design.effect * has_effect, random, folder)
        options = {"model": "lda", "hrf_delay": 4, "seed": number, "threads": 1, "alignment": False}
        study = fd.open_study(data, mask=folder / "mask.nii", cache=folder / "cache", **options)
        result = _ask(fd.searchlight, study, folder, radius=4.5, permutations=_PERMUTATIONS)
    return {"`searchlight`, permutations": result.metrics["test"]["n_significant"] > 0}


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


def _table_of(design: Design) -> str:
    if "within" in design.options:
        return "`--within subject`"
    if "covariates" in design.options:
        return "`--covariates`"
    subjects = design.draw(np.random.default_rng(0)).rows["subject"]
    return "One subject" if subjects.nunique() == 1 else "Tested on new people"


def _row_of(design: Design) -> Row:
    n_null = 200 if "covariates" in design.options else 400
    return Row(design.about, _table_of(design), n_null=n_null)


if __name__ == "__main__":
    cases = {name: _row_of(design) for name, design in DESIGNS.items()}
    cases[_LDA_SEARCHLIGHT] = Row(DESIGNS[_LDA_DESIGN].about, "One subject, with shrinkage LDA")
    report_error_rates(cases, _with_own_effect, __doc__, n_with_effect=50, alarms=[CONTROL])
