"""How often the statistics cry wolf, and how often intervals cover a known truth. All simulated."""

from __future__ import annotations

import argparse
import itertools
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import fmridecode as fd
from benchmarks.measuring import table
from fmridecode.analyses.evidence.delay_check import default_delay
from fmridecode.inference.exchangeability import Exchangeability
from fmridecode.inference.metrics import paired_differences, score
from fmridecode.samples.plan import USUAL_DELAY_S
from fmridecode.targets.classes import Classes

_DESIGN = {"subjects": 8, "resolution": 24, "effect": 0, "order": "random"}
_SETTINGS = {"permutations": 39, "baselines": "none", "alignment": False, "test_share": 0.5}


_DELAY_DESIGNS: dict[str, dict[str, Any]] = {
    "Motor, four subjects, HCP's fixed order": {"subjects": 4},
    "Motor, four subjects, random orders": {"subjects": 4, "order": "random"},
    "Emotion, eight subjects, alternating blocks": {"subjects": 8, "task": "emotion"},
    "Rapid events, four subjects": {"subjects": 4, "timing": "rapid"},
}
_EVENTS = 40


def with_lda(data: Path | fd.Study, folds: int | None, **options: Any) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as out:
        fixed = {"model": "lda", "folds": folds, "out": out, "report": False, "quiet": True}
        return fd.train(data, **fixed, **_SETTINGS | options).metrics


def coverage(
    n_units: int, rare: float, recalls: tuple[float, float], spread: float, count: int
) -> Any:
    """How often the intervals hold known accuracies, and the zero between two equal decoders.

    Each test subject has 40 events of two windows, and shifts both recalls by their own amount.
    """
    target, random, held = Classes(("a", "b")), np.random.default_rng(n_units), []
    index = np.arange(n_units * _EVENTS * 2)
    units, events = index // (2 * _EVENTS), index // 2
    true = (events % _EVENTS < rare * _EVENTS).astype(int)
    table = pd.DataFrame({"fold": 1, "run": units, "subject": units, "event": events})

    def predictions() -> pd.DataFrame:
        chance = np.array(recalls)[true] + random.uniform(-spread, spread, n_units)[units]
        # The windows of an event share their luck half of the time.
        luck = np.where(
            random.random(len(index)) < 0.5,
            random.random(len(index))[events],
            random.random(len(index)),
        )
        answers = np.eye(2)[np.where(luck < chance, true, 1 - true)]
        names = {"true": target.decode(np.eye(2)[true]), "predicted": target.decode(answers)}
        return table.assign(**names, **target.columns(answers, answers))

    truths = ((1 - rare) * recalls[0] + rare * recalls[1], sum(recalls) / 2, 0)
    for _ in range(count):
        design = Exchangeability.of_predictions(ours := predictions(), target, {}, "subject")
        found = score(ours, design)
        paired = paired_differences(ours, predictions(), design)["balanced_accuracy"][1]
        intervals = (found["interval"], found["balanced_interval"], paired)
        held.append([a <= truth <= b for (a, b), truth in zip(intervals, truths, strict=True)])
    return np.mean(held, axis=0)


def outcomes(metrics: dict[str, Any]) -> dict[str, bool]:
    low, high = metrics["test"]["balanced_interval"]
    return {
        "p ≤ 0.05": metrics["permutation"]["p"] <= 0.05,
        "retrained p ≤ 0.05": metrics["permutation"]["retrained"]["p"] <= 0.05,
        "interval covers chance": low <= metrics["chance"] <= high,
        "any control trips": any(c["above_chance"] for c in metrics["controls"].values()),
    }


def calibrate(n_studies: int, n_with_net: int) -> dict[str, pd.DataFrame]:
    found = defaultdict(list)
    for seed in range(n_studies):
        with tempfile.TemporaryDirectory() as work:
            data = fd.simulate(Path(work, "data"), seed=seed, **_DESIGN)
            shared = {"seed": seed, "cache": Path(work, "cache")}
            study = fd.open_study(data, **shared)
            merged = fd.open_study(data, rename="limb=lh+rh+lf+rf", **shared)
            found["LDA, one split"].append(outcomes(with_lda(study, None)))
            found["LDA, four folds"].append(outcomes(with_lda(study, 4)))
            for count in (2, 3):
                metrics = with_lda(merged, None, test_share=count / 8, controls="time")
                found[f"LDA, {count} test subjects, classes 4:1"].append(outcomes(metrics))
            if seed < n_with_net:
                options = {"out": Path(work, "out"), "epochs": 3, "quiet": True}
                result = fd.train(data, **options, **_SETTINGS, **shared)
                found["default net, one split"].append(outcomes(result.metrics))
    return {name: pd.DataFrame(rows) for name, rows in found.items()}


def delay_objections(n_studies: int) -> list[tuple[str, int, int]]:
    """How many studies of noise make the check of an unstated delay give up the usual one."""
    rows = []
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
        rows.append((name, n_studies, objections))
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=60)
    parser.add_argument("--with-net", type=int, default=0, help="how many also train the net")
    parser.add_argument("--tables", type=int, default=500, help="tables of predictions per row")
    given = parser.parse_args()
    cases = itertools.product((2, 3, 10), ((0.5, (0.5, 0.5)), (0.1, (0.85, 0.4))), (0.0, 0.15))
    table(
        ["Simulated test subjects", "classes", "spread", "accuracy", "balanced", "difference"],
        (
            (
                n,
                f"{1 - rare:.0%}:{rare:.0%}",
                f"±{spread}",
                *coverage(n, rare, recalls, spread, given.tables),
            )
            for n, (rare, recalls), spread in cases
        ),
    )
    table(["Simulated, no signal", "studies", "delay objected to"], delay_objections(given.studies))
    found = calibrate(given.studies, given.with_net)
    table(
        ["Simulated, no signal", "studies", *found["LDA, one split"].columns],
        [(name, len(rows), *rows.mean()) for name, rows in found.items()],
    )


if __name__ == "__main__":
    main()
