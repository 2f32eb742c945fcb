"""Older formats of results, brought up to date as they are opened. No figure is recomputed."""

from __future__ import annotations

from enum import Enum, auto
from typing import Any

from fmridecode.inference.metrics import comparison


class Legacy(Enum):
    """A way in which an older result was made, which its models and its methods must follow."""

    UNTUNED_BASELINES = auto()
    UNTESTED_CONTROLS = auto()
    UNWIDENED_INTERVALS = auto()
    X_FASTEST = auto()
    DECOUPLED_WEIGHT_DECAY = auto()
    UNRECORDED_ORIENTATION = auto()
    UNCHECKED_DELAY = auto()
    TESTED_PRETRAINING_RUNS = auto()
    # One permutation scheme for every design, r with each fold's training mean in it, the mean
    # accuracy of a region's folds, and a decision tree as the control for time.
    GUESSED_DESIGN = auto()


_OF_FORMAT_1_ALONE = {
    Legacy.UNTUNED_BASELINES,
    Legacy.UNTESTED_CONTROLS,
    Legacy.UNWIDENED_INTERVALS,
}


def legacy_of(version: int) -> set[Legacy]:
    return {1: set(Legacy), 2: set(Legacy) - _OF_FORMAT_1_ALONE}.get(version, set())


def migrated_metrics(metrics: dict[str, Any]) -> dict[str, Any]:
    """Before `--metric`, a regression of `train` was tested by R².

    Format 1 knew only classes, and had paired intervals of plain accuracy only.
    """
    usual = "r2" if metrics.get("target") else "balanced_accuracy"
    metrics = metrics | {"metric": metrics.get("metric") or metrics.get("tested", usual)}
    if metrics["format_version"] > 1:
        return metrics
    verdict = comparison(metrics["baselines"], "accuracy")
    return metrics | {"target": None, "paths": {}, "comparison": verdict}
