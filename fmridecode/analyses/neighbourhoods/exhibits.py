"""The figures that `rois` and `searchlight` both have: maps of scores, and the null."""

from __future__ import annotations

from functools import partial

import numpy as np
import pandas as pd

from fmridecode.analyses.neighbourhoods.result import LocalResult
from fmridecode.inference.corrections import ALPHA, ROUNDING
from fmridecode.records import Array
from fmridecode.report.brains import placement, score_figure
from fmridecode.report.exhibit import Exhibit
from fmridecode.report.score_charts import null_figure
from fmridecode.report.wording import score_label
from fmridecode.targets.catalogue import MEASURES


def null_exhibits(result: LocalResult, note: str = "") -> dict[str, Exhibit]:
    test, correction = result.metrics["test"] or {}, result.correction
    if "permuted" not in test or correction.column != "p_fwe":
        return {}
    maxima, highest = result.table("permutations", ["maximum"], test["n"]), test["highest"]
    p = (1 + (maxima["maximum"] >= highest - ROUNDING).sum()) / (1 + len(maxima))
    p = max(p, 1 / test.get("n_distinct", np.inf))
    label = f"Highest {correction.statistic or MEASURES[result.metrics['tested']].label}"
    caption = (
        f"The highest {correction.statistic or 'score'} of any {result.noun} under each of "
        f"{len(maxima):,} permutations, and with the true labels. Corrected p values come from "
        "this distribution."
    )
    draw = partial(null_figure, label=label, observed=highest, p=p)
    return {"permutations": Exhibit("Permutation test", caption + note, maxima, draw)}


def map_exhibits(
    result: LocalResult, table: pd.DataFrame, scores: Array, p: Array | None, note: str = ""
) -> dict[str, Exhibit]:
    """Of everything above chance and, unless that is the same, of what is significant."""
    metrics, space = result.metrics, result.space
    label, chance = score_label(metrics["shown"]), metrics["chance"]

    def exhibit(heading: str, title: str, caption: str, values: Array) -> Exhibit:
        return Exhibit(
            heading,
            f"{caption} {placement(space, result.anatomy)}{note}",
            table,
            lambda _: score_figure(space, values, chance, title, label, result.anatomy),
        )

    caption = f"Every {result.noun} that scores above chance, whether or not it is significant."
    exhibits = {"map-group": exhibit("Map of scores", "Unthresholded", caption, scores)}
    significant = np.zeros(len(scores), bool) if p is None else result.is_significant(scores, p)
    if significant.any() and (scores[~significant] > chance + 1e-6).any():
        caption = (
            f"The {result.noun}s above chance after correction by {result.correction.summary}."
        )
        values = np.where(significant, scores, np.nan)
        exhibits["map-significant"] = exhibit(
            "Significant scores", f"{result.correction.abbreviation} p ≤ {ALPHA:g}", caption, values
        )
    return exhibits
