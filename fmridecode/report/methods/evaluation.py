"""The methods of `evaluate`, which add to those of its model."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import pandas as pd

from fmridecode.report.methods import statistics
from fmridecode.report.methods.section import Methods
from fmridecode.results.result import Result


def evaluation_methods(
    metrics: Mapping[str, Any], predictions: pd.DataFrame, model: Result, extent: str
) -> Methods:
    sentences = [
        f"The trained decoder was applied, without retraining, to {extent}"
        f"{' (simulated)' * metrics['simulated']}. No run was scored by a model that had been "
        "trained on it."
    ]
    if len(model.folds) > 1 and predictions["fold"].isna().any():
        sentences.append(
            "For new runs, the predictions of the folds' models were averaged, leaving out any "
            "that had been trained on the same subject unless all had."
        )
    if metrics["tested_on_seen_subjects"]:
        sentences.append("The decoder had been trained on other runs of the same subjects.")
    if metrics["seen_subjects"]:
        sentences.append("Subjects on whom the decoder had been trained were not included.")
    folded = predictions["fold"].nunique() > 1
    measured = [statistics.measures(metrics, pooled=False), *statistics.intervals(metrics, folded)]
    return Methods({"Evaluation": sentences, "Statistics": measured})
