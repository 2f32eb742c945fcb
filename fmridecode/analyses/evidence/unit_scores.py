"""Each decoder's score in each test subject, run or fold: the points of the report's figure."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from fmridecode.inference.exchangeability import Exchangeability
from fmridecode.inference.scoring import Outputs, Scorer
from fmridecode.targets.catalogue import measures_in

# The score of fewer samples takes so few values that it says nothing.
FEWEST_SAMPLES = 3
# A decoder's role, by the entry of metrics.json that holds it.
ROLES = {"paths": "path", "baselines": "baseline", "controls": "control"}


def unit_scores(
    role: str, name: str, predictions: pd.DataFrame, design: Exchangeability
) -> pd.DataFrame:
    """One decoder's rows of unit_scores.tsv. There are none if no unit has a score."""
    scorer = Scorer.of_table(predictions, design)
    if (unit := _unit(predictions)) is None:
        measures = (*design.target.measures, *scorer.ranked)
        return pd.DataFrame(columns=["role", "decoder", "subject", "n", *measures])
    numbers, units = predictions[unit].factorize()
    scores = scorer.by_unit(Outputs.of_table(predictions, design.target), numbers, scorer.ranked)
    about = {"role": role, "decoder": name, unit: units, "n": np.bincount(numbers)}
    return pd.DataFrame(about | {measure: own[0] for measure, own in scores.items()})


def subject_scores(subjects: Mapping[str, Any], model: str) -> pd.DataFrame:
    """The same table, from the metrics of subjects who were decoded alone."""
    rows = []
    for subject, metrics in subjects.items():
        decoders = [("model", model, metrics["test"])]
        decoders += [(role, n, f) for key, role in ROLES.items() for n, f in metrics[key].items()]
        for role, name, scores in decoders:
            figures = {key: scores[key] for key in ("n", *measures_in(scores))}
            rows.append({"role": role, "decoder": name, "subject": subject} | figures)
    return pd.DataFrame(rows)


def _unit(predictions: pd.DataFrame) -> str | None:
    """The first kind of which there are several, with enough samples and a label that varies."""
    for unit in ("subject", "run", "fold"):
        true = predictions.groupby(unit, dropna=False)["true"]
        varied = true.size().median() >= FEWEST_SAMPLES and true.nunique().median() > 1
        if true.ngroups > 1 and varied and predictions[unit].notna().all():
            return unit
    return None
