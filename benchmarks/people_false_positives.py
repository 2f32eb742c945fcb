"""False positives of --calibrate and --hyperalign: python -m benchmarks.people_false_positives

The studies are simulated, with eight subjects in four folds. Without an effect, nothing about the
labels carries over to a person's test samples. It fails if a test is significantly above 5%, after
Holm's correction.
"""

from __future__ import annotations

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import fmridecode as fd
from benchmarks.error_rates import Case, Outcomes, report_error_rates
from benchmarks.false_positives import FIXED, INTERVAL, REGIONS, RETRAINED
from benchmarks.null_studies import Drawn, Random, pattern_of, slow_noise, trials, write
from fmridecode.inference.corrections import ALPHA
from fmridecode.targets.catalogue import MEASURES

_SUBJECTS, _RUN = 8, [0, 1] * 6
_CALIBRATED = {"calibrate": "run=0"}


def noise(random: Random) -> Drawn:
    return Drawn(trials(random, _SUBJECTS, [_RUN] * 2))


def run_patterns(random: Random) -> Drawn:
    rows = trials(random, _SUBJECTS, [[0, 0, 1] * 4] * 2)
    return Drawn(rows, pattern_of(random, rows, "subject", "run", "label"))


def ratings(random: Random) -> Drawn:
    rows = trials(random, _SUBJECTS, [_RUN] * 2)
    rows["label"] = random.normal(size=len(rows)) + random.normal(size=_SUBJECTS)[rows["subject"]]
    return Drawn(rows, pattern_of(random, rows, "subject"))


def one_run(random: Random, block: int = 3) -> Drawn:
    """The first half calibrates or aligns. `block` trials of one class follow each other."""
    pairs = random.permuted(np.tile([0, 1], (_SUBJECTS, 15 // block, 1)), axis=2)
    order = np.repeat(pairs, block, axis=2)
    labels = order.reshape(_SUBJECTS, -1)
    subjects, places = np.indices(labels.shape).reshape(2, -1)
    columns = {"subject": subjects, "run": 0, "label": labels.ravel(), "late": places // 15}
    return Drawn(pd.DataFrame(columns), slow_noise(random), timing=(3, 2))


def conditions(random: Random) -> Drawn:
    """Ten further conditions drive everyone, and each person's classes differ in their own way."""
    rows = trials(random, _SUBJECTS, [[*_RUN, *range(2, 12)]] * 2)
    rows["common"] = (rows["label"] > 1).astype(int)
    shared = pattern_of(random, rows, "label") * rows[["common"]].to_numpy()
    return Drawn(rows, shared + pattern_of(random, rows, "subject", "label") / 2)


def film(random: Random) -> Drawn:
    rows = trials(random, _SUBJECTS, [[0, 1] * 20, _RUN])
    rows.loc[rows["run"] == 0, "label"] = np.tile(random.integers(12, size=40), _SUBJECTS)
    return Drawn(rows, slow_noise(random), timing=(3, 2))


def outcomes(
    draw: Callable[[Random], Drawn],
    effect: float,
    own: dict[str, Any],
    random: Random,
    has_effect: bool,
) -> Outcomes:
    with tempfile.TemporaryDirectory() as scratch:
        folder, drawn = Path(scratch), draw(random)
        data = write(drawn, effect * has_effect, random, folder)
        options = {"model": "ridge", "alpha": 100, "folds": 4, "permutations": 99, "threads": 1}
        options |= {"controls": "none", "alignment": False, "report": False, "quiet": True}
        options |= {"mask": folder / "mask.nii", "cache": folder / "cache"}
        options |= {"hrf_delay": 4} if drawn.timing else {}
        options |= own | {"seed": random.integers(2**31)}
        metrics = fd.train(data, baselines="none", out=folder / "train", **options).metrics
        regions = fd.rois(data, atlas=folder / "atlas.nii", out=folder / "rois", **options).metrics
    test, permutation = metrics["test"], metrics["permutation"]
    low = test[MEASURES[metrics["metric"]].interval_key][0]
    return {
        RETRAINED: permutation["retrained"]["p"] <= ALPHA,
        FIXED: permutation["p"] <= ALPHA,
        INTERVAL: low > max(metrics["chance"], test["design_chance"] or -1),
        REGIONS: regions["test"]["n_significant"] > 0,
    }


def _aligned(method: str, samples: str) -> dict[str, str]:
    return {"hyperalign": method, "hyperalign_on": samples}


_CHOSEN: dict[str, tuple[str, Callable[[Random], Drawn], float, dict[str, Any]]] = {
    "noise": ("Calibrated: noise", noise, 0.15, _CALIBRATED),
    "run_patterns": (
        "Calibrated: uneven classes, with patterns in each run",
        run_patterns,
        0.5,
        _CALIBRATED,
    ),
    "ratings": (
        "Calibrated: ratings whose means differ",
        ratings,
        0.2,
        _CALIBRATED | {"target": "rating"},
    ),
    "one_run": (
        "Calibrated: half of one run of blocks, in slow noise",
        one_run,
        0.7,
        {"calibrate": "late=0"},
    ),
    "conditions": (
        "Procrustes by conditions; each person has patterns",
        conditions,
        0.35,
        _aligned("procrustes", "common=1"),
    ),
    "film": ("SRM by a run of its own, in slow noise", film, 0.7, _aligned("srm", "run=0")),
    "half_a_run": (
        "Procrustes by half of one run, in slow noise",
        partial(one_run, block=1),
        0.7,
        _aligned("procrustes", "late=0"),
    ),
}
CASES = {
    name: Case(about, "Eight subjects", partial(outcomes, *rest))
    for name, (about, *rest) in _CHOSEN.items()
}


def discoveries(name: str, number: int, has_effect: bool = False) -> Outcomes:
    return CASES[name].drawn(name, number, has_effect)


if __name__ == "__main__":
    report_error_rates(CASES, discoveries, __doc__, n_with_effect=30)
