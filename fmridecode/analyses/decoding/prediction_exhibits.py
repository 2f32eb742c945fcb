"""The figures that any table of predictions has, be it of `train` or of `evaluate`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from fmridecode.analyses.decoding.verdict import Decoded
from fmridecode.analyses.evidence.unit_scores import FEWEST_SAMPLES
from fmridecode.report import charts
from fmridecode.report.exhibit import Exhibit
from fmridecode.report.score_charts import MOST_NAMED, TIES, WHOLE, forest_figure, ranked_figure
from fmridecode.report.wording import MEASURES, sentence_case
from fmridecode.targets.base import Target


def comparison_exhibit(
    decoders: Sequence[Decoded], units: pd.DataFrame, metric: str, chance: float, null: Any = None
) -> Exhibit:
    """`units` is unit_scores.tsv, and `null` a named series of scores under permuted labels."""
    unit, rows = units.columns[2], []
    units = units if units[unit].nunique() > 1 else units[:0]
    for each in decoders:
        interval = each.figures[MEASURES[metric].interval_key] or (np.nan, np.nan)
        rows.append((each.label, each.role, WHOLE, None, each.figures[metric], *interval))
        own = units[(units["role"] == each.role) & (units["decoder"] == each.name)]
        rows += [
            (each.label, each.role, unit, *pair, np.nan, np.nan)
            for pair in zip(own[unit].astype(str), own[metric], strict=True)
        ]
    caption = "Diamonds are the decoders' test scores"
    bounded = decoders[0].figures[MEASURES[metric].interval_key]
    caption += ", and bars their 95% confidence intervals." if bounded else "."
    if len(units):
        caption += f" Dots are the {units[unit].nunique():,} test {unit}s"
        caption += "; those below −1 are at the edge" if units[metric].min() < -1 else ""
        caption += f". {TIES}"
    if null is not None:
        rows.append((null.name, "null", WHOLE, None, *np.percentile(null, [50, 2.5, 97.5])))
        caption += " The last row is the median and central 95% of the permutation null."
    table = pd.DataFrame(rows, columns=["name", "role", "over", "unit", "score", "low", "high"])
    draw = partial(forest_figure, label=sentence_case(MEASURES[metric].label), chance=chance)
    return Exhibit("Decoding performance", caption, table, draw)


def prediction_exhibits(
    predictions: pd.DataFrame, metrics: Mapping[str, Any], target: Target
) -> dict[str, Exhibit]:
    test, chance, exhibits = metrics["test"], metrics["chance"], {}
    if classes := metrics["classes"]:
        counts = predictions.groupby(["true", "predicted"]).size().rename("count").reset_index()
        counts["share"] = counts["count"] / counts.groupby("true")["count"].transform("sum")
        caption = "Test samples by their true and predicted class."
        if len(classes) > MOST_NAMED:
            caption += f" The {len(classes):,} classes are numbered in the order of their names."
        draw = partial(charts.confusion_figure, classes=classes)
        exhibits["confusion"] = Exhibit("Confusion matrix", caption, counts, draw)
    else:
        exhibits["scatter"] = Exhibit(
            "Predicted against observed values",
            "Each dot is a test sample.",
            predictions[["run", "subject", "event", "true", "predicted"]],
            partial(charts.scatter_figure, column=metrics["target"]),
        )
    if len(classes) > MOST_NAMED:
        exhibits["classes"] = Exhibit(
            "Accuracy by class",
            "Each dot is the share of one class's test samples that were classified correctly.",
            pd.DataFrame(test["per_class"].items(), columns=["class", "score"]),
            partial(ranked_figure, label="Accuracy (recall)", chance=chance, plural="Classes"),
        )
    name, measure = next(iter(target.measures.items()))
    rows = [(subject, own["n"], own[name]) for subject, own in test["per_subject"].items()]
    table = pd.DataFrame(rows, columns=["subject", "n", "score"])
    if len(table) > 1 and table["n"].median() >= FEWEST_SAMPLES and table["score"].any():
        label = sentence_case(measure.label)
        exhibits["subjects"] = Exhibit(
            f"{'Accuracy' if classes else 'Correlation'} by subject",
            f"Each dot is one of the {len(table):,} test subjects.",
            table,
            partial(ranked_figure, label=label, chance=chance, plural="Subjects"),
        )
    return exhibits
