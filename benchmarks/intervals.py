"""How often the 95% intervals cover a known truth: python -m benchmarks.intervals

The tables of predictions are simulated. A cell is the lower of two coverages: where all subjects
have the same recalls, and where each one's are shifted by up to 0.15.
"""

from __future__ import annotations

import argparse
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.measuring import table
from fmridecode.inference.exchangeability import Exchangeability
from fmridecode.inference.metrics import paired_differences, score
from fmridecode.targets.classes import Classes

_EVENTS = 40
# The rarer class's share, and the recalls of the two classes.
_CLASSES = {"Even": (0.5, (0.5, 0.5)), "9:1": (0.1, (0.85, 0.4))}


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
    samples = pd.DataFrame({"fold": 1, "run": units, "subject": units, "event": events})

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
        return samples.assign(**names, **target.columns(answers, answers))

    truths = ((1 - rare) * recalls[0] + rare * recalls[1], sum(recalls) / 2, 0)
    for _ in range(count):
        design = Exchangeability.of_predictions(ours := predictions(), target, {}, "subject")
        scores = score(ours, design)
        paired = paired_differences(ours, predictions(), design)["balanced_accuracy"][1]
        intervals = (scores["interval"], scores["balanced_interval"], paired)
        held.append([a <= truth <= b for (a, b), truth in zip(intervals, truths, strict=True)])
    return np.mean(held, axis=0)


def row(n_subjects: int, classes: str, count: int) -> list[object]:
    coverages = [coverage(n_subjects, *_CLASSES[classes], spread, count) for spread in (0.0, 0.15)]
    return [n_subjects, classes, *(f"{share:.1%}" for share in np.min(coverages, axis=0))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=int, default=500, help="tables of predictions per case")
    count = parser.parse_args().tables
    table(
        ["Test subjects", "Classes", "Accuracy", "Balanced accuracy", "Paired difference"],
        (row(n_subjects, classes, count) for n_subjects in (2, 3, 10) for classes in _CLASSES),
    )


if __name__ == "__main__":
    main()
