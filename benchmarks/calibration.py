"""False alarms in simulated HCP studies with no signal: python -m benchmarks.calibration

`tests` counts those of `train`'s tests and controls, and `delay` those of its check of the delay.
"""

from __future__ import annotations

import argparse
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

import fmridecode as fd
from benchmarks.measuring import quietly, table
from fmridecode.analyses.evidence.delay_check import default_delay
from fmridecode.samples.plan import USUAL_DELAY_S

_DESIGN = {"subjects": 8, "resolution": 24, "effect": 0, "order": "random"}
_SETTINGS = {"permutations": 39, "baselines": "none", "alignment": False, "test_share": 0.5}

_DELAY_DESIGNS: dict[str, dict[str, Any]] = {
    "Motor, four subjects, HCP's fixed order": {"subjects": 4},
    "Motor, four subjects, random orders": {"subjects": 4, "order": "random"},
    "Emotion, eight subjects, alternating blocks": {"subjects": 8, "task": "emotion"},
    "Rapid events, four subjects": {"subjects": 4, "timing": "rapid"},
}


def with_lda(data: Path | fd.Study, folds: int | None, **options: Any) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as out:
        fixed = {"model": "lda", "folds": folds, "out": out, "report": False, "quiet": True}
        return fd.train(data, **fixed, **_SETTINGS | options).metrics


def outcomes(metrics: dict[str, Any]) -> dict[str, bool]:
    low, high = metrics["test"]["balanced_interval"]
    return {
        "p ≤ 0.05": metrics["permutation"]["p"] <= 0.05,
        "retrained p ≤ 0.05": metrics["permutation"]["retrained"]["p"] <= 0.05,
        "interval covers chance": low <= metrics["chance"] <= high,
        "any control trips": any(c["above_chance"] for c in metrics["controls"].values()),
    }


def calibrate(n_studies: int, n_with_net: int) -> dict[str, pd.DataFrame]:
    rows_of = defaultdict(list)
    for seed in range(n_studies):
        with tempfile.TemporaryDirectory() as work:
            data = fd.simulate(Path(work, "data"), seed=seed, **_DESIGN)
            shared = {"seed": seed, "cache": Path(work, "cache")}
            study = fd.open_study(data, **shared)
            merged = fd.open_study(data, rename="limb=lh+rh+lf+rf", **shared)
            rows_of["LDA, one split"].append(outcomes(with_lda(study, None)))
            rows_of["LDA, four folds"].append(outcomes(with_lda(study, 4)))
            for count in (2, 3):
                metrics = with_lda(merged, None, test_share=count / 8, controls="time")
                rows_of[f"LDA, {count} test subjects, classes 4:1"].append(outcomes(metrics))
            if seed < n_with_net:
                options = {"out": Path(work, "out"), "epochs": 3, "report": False, "quiet": True}
                result = fd.train(data, **options, **_SETTINGS, **shared)
                rows_of["The default net, one split"].append(outcomes(result.metrics))
    return {name: pd.DataFrame(rows) for name, rows in rows_of.items()}


def delay_objections(n_studies: int) -> Iterator[tuple[str, str]]:
    """How many studies of noise make the check of an unstated delay give up the usual one."""
    for name, design in _DELAY_DESIGNS.items():
        objections = 0
        for seed in range(n_studies):
            with tempfile.TemporaryDirectory() as work:
                data = fd.simulate(Path(work, "data"), seed=seed, resolution=24, effect=0, **design)
                study = fd.open_study(data, cache=Path(work, "cache"))
                try:
                    delay_s = default_delay([(study, study.make_split(study.settings))])
                    objections += delay_s != USUAL_DELAY_S
                except fd.InputError:
                    objections += 1
        yield name, f"{objections} of {n_studies}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=60)
    parser.add_argument("--with-net", type=int, default=20, help="how many also train the net")
    parser.add_argument("--only", choices=("tests", "delay"))
    given = parser.parse_args()
    quietly()
    if given.only != "delay":
        designs = calibrate(given.studies, given.with_net)
        table(
            ["Simulated motor, no signal", "Studies", *designs["LDA, one split"]],
            [(name, len(rows), *rows.sum()) for name, rows in designs.items()],
        )
    if given.only != "tests":
        table(["Simulated, no signal", "Delay objected to"], delay_objections(given.studies))


if __name__ == "__main__":
    main()
