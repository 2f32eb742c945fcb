"""The figures of a result of `group`."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from fmridecode.analyses.group.questions import AGAINST, adjusts
from fmridecode.inference.corrections import ALPHA
from fmridecode.records import Array
from fmridecode.report.brains import effect_figure, placement
from fmridecode.report.exhibit import Exhibit
from fmridecode.report.score_charts import WHOLE, forest_figure

if TYPE_CHECKING:
    from fmridecode.analyses.group.result import GroupResult


def subjects_exhibit(
    result: GroupResult, scores: pd.DataFrame, names: Sequence[str], note: str
) -> Exhibit:
    """Each subject as a point, in a panel for each of these places."""
    metrics, question = result.metrics, result.question
    table = scores.loc[scores["name"].isin(names), ["name", "subject", "family", AGAINST, "score"]]
    if adjusts(metrics):
        note += " The scores are drawn as they are, and the test is of the adjusted effect."
    draw = partial(question.figure, metrics=metrics)
    return Exhibit("The subjects' scores", question.caption + note, table, draw, len(names) > 2)


def effects_forest(result: GroupResult, ranked: pd.DataFrame, n_places: int) -> Exhibit:
    correction = result.correction
    role = np.where(ranked[correction.column] <= ALPHA, "significant", "not significant")
    table = ranked.assign(role=role, over=WHOLE, score=ranked["effect"])
    caption = (
        "Diamonds and bars are the effects and their uncorrected 95% confidence intervals. Blue "
        f"ones have {correction.abbreviation}-corrected p ≤ {ALPHA:g}."
    )
    if len(ranked) < n_places:
        caption += f" These are the {len(ranked)} of {n_places:,} with the lowest p."
    label = result.question.effect_label(result.metrics)
    draw = partial(forest_figure, label=label, chance=None)
    columns = ["name", "role", "over", "score", "low", "high"]
    return Exhibit("Effects", caption, table[columns], draw, is_wide=True)


def effect_maps(result: GroupResult, effect: Array, p: Array) -> dict[str, Exhibit]:
    """Of what is significant, if anything is, and of the whole map."""
    space, label = result.space, result.question.effect_label(result.metrics)

    def exhibit(heading: str, title: str, caption: str, values: Array) -> Exhibit:
        return Exhibit(
            heading,
            f"{caption} {placement(space, result.anatomy)}",
            result.clusters,
            lambda _: effect_figure(space, values, title, label, result.anatomy),
        )

    exhibits = {}
    if (p <= ALPHA).any():
        title = f"{result.correction.abbreviation} p ≤ {ALPHA:g}"
        caption = f"The effect where it is significant by {result.correction.summary}."
        shown = np.where(p <= ALPHA, effect, np.nan)
        exhibits["map-significant"] = exhibit("Significant effects", title, caption, shown)
    caption = "The effect everywhere, whether or not it is significant."
    return exhibits | {"map-effect": exhibit("Map of effects", "Unthresholded", caption, effect)}
