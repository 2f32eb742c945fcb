"""Each decoder's score in each test subject, run or fold: the points of the report's figure."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from fmridecode.targets.base import Target

# The score of fewer samples takes so few values that it says nothing.
FEWEST_SAMPLES = 3
# A decoder's role, by the entry of metrics.json that holds it.
ROLES = {"paths": "path", "baselines": "baseline", "controls": "control"}


def unit_scores(tested: Mapping[tuple[str, str], pd.DataFrame], target: Target) -> pd.DataFrame:
    """unit_scores.tsv, from predictions by role and name. It is empty if no unit has a score."""
    unit, tables = _unit(next(iter(tested.values()))), []
    for (role, name), predictions in tested.items() if unit else ():
        numbers, units = predictions[unit].factorize()
        true, predicted = (target.encode(predictions[key]) for key in ("true", "predicted"))
        about = {"role": role, "decoder": name, unit: units, "n": np.bincount(numbers)}
        tables.append(pd.DataFrame(about | target.measure(target.tally(true, predicted, numbers))))
    columns = ["role", "decoder", "subject", "n", *target.measures]
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=columns)


def subject_scores(subjects: Mapping[str, Any], model: str, target: Target) -> pd.DataFrame:
    """The same table, from the metrics of subjects who were decoded alone."""
    rows = []
    for subject, metrics in subjects.items():
        decoders = [("model", model, metrics["test"])]
        decoders += [(role, n, f) for key, role in ROLES.items() for n, f in metrics[key].items()]
        for role, name, scores in decoders:
            rows.append((role, name, subject, *(scores[key] for key in ("n", *target.measures))))
    return pd.DataFrame(rows, columns=["role", "decoder", "subject", "n", *target.measures])


def _unit(predictions: pd.DataFrame) -> str | None:
    """The first kind of which there are several, with enough samples and a label that varies."""
    for unit in ("subject", "run", "fold"):
        true = predictions.groupby(unit, dropna=False)["true"]
        varied = true.size().median() >= FEWEST_SAMPLES and true.nunique().median() > 1
        if true.ngroups > 1 and varied and predictions[unit].notna().all():
            return unit
    return None
