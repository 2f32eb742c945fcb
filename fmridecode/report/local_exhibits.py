"""The figures of `rois` and `searchlight`."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from fmridecode.inference.group_tests import ALPHA
from fmridecode.records import Array
from fmridecode.report.brains import score_figure
from fmridecode.report.exhibit import Exhibit
from fmridecode.report.score_charts import TIES, WHOLE, forest_figure, null_figure
from fmridecode.report.wording import MEASURES, sentence_case
from fmridecode.results.local import LocalResult
from fmridecode.results.tables import PERMUTATIONS, load_table
from fmridecode.spaces.volume import knows_sides

_MOST_REGIONS = 25


def local_exhibits(result: LocalResult) -> dict[str, Exhibit]:
    metrics, found = result.metrics, {}
    if metrics["command"] == "rois":
        table = result.group
        found["regions"] = _regions(result)
        found |= _maps(result, table, table[metrics["shown"]].to_numpy(), table["p_fwe"].to_numpy())
    elif (scores := _group_map(result, metrics["shown"])) is not None:
        found |= _maps(result, result.clusters, scores, _group_map(result, "p_fwe"))
    if (result.folder / PERMUTATIONS).exists():
        maxima, highest = load_table(result.folder / PERMUTATIONS), metrics["test"]["highest"]
        p = (1 + (maxima["maximum"] >= highest - 1e-6).sum()) / (1 + len(maxima))
        label = f"Highest {MEASURES[metrics['tested']].label}"
        found["permutations"] = Exhibit(
            "Permutation test",
            f"The highest score of any {result.noun} under each of {len(maxima):,} permutations, "
            "and with the true labels. Corrected p values come from this distribution.",
            maxima,
            partial(null_figure, label=label, observed=highest, p=p),
        )
    return found


def _group_map(result: LocalResult, name: str) -> Array | None:
    path = result.folder / "maps" / f"group_{name}{result.space.map_suffix}"
    return result.space.load_map(path) if result.space.map_files(path)[0].exists() else None


def _regions(result: LocalResult) -> Exhibit:
    metrics, tested, rows = result.metrics, result.metrics["tested"], list[tuple[Any, ...]]()
    group = result.group.sort_values(tested, ascending=False, kind="stable").head(_MOST_REGIONS)
    scores, several = result.scores.groupby("region"), len(metrics["subjects"]) > 1
    for region in group.to_dict("records"):
        name, role = region["region"], "not " * (not region["p_fwe"] <= ALPHA) + "significant"
        rows.append((name, role, WHOLE, None, region[tested], region["low"], region["high"]))
        own = scores.get_group(name)[["subject", tested]].to_numpy() if several else ()
        rows += [(name, role, "subject", *pair, np.nan, np.nan) for pair in own]
    caption = "Diamonds and bars are each region's score and its 95% confidence interval."
    caption += f" Dots are the {len(metrics['subjects']):,} subjects. {TIES}" * several
    caption += f" Blue regions are above chance at FWE-corrected p ≤ {ALPHA:g}." * bool(
        metrics["test"]
    )
    if len(group) < metrics["n_neighbourhoods"]:
        caption += f" These are the best {len(group)} of {metrics['n_neighbourhoods']:,} regions."
    table = pd.DataFrame(rows, columns=["name", "role", "over", "unit", "score", "low", "high"])
    label = sentence_case(MEASURES[tested].label)
    draw = partial(forest_figure, label=label, chance=metrics["chance"])
    return Exhibit("Decoding performance by region", caption, table, draw)


def _maps(
    result: LocalResult, table: pd.DataFrame, scores: Array, p_fwe: Array | None
) -> dict[str, Exhibit]:
    """Of everything above chance and, unless that is the same, of what is significant."""
    metrics, space = result.metrics, result.space
    label, chance = sentence_case(MEASURES[metrics["shown"]].label), metrics["chance"]
    note = " Left is on the left." if knows_sides(space) else " Left and right are unknown."
    if result.noun == "searchlight":
        note += " A score is of the whole searchlight, and is drawn at its centre."

    def exhibit(heading: str, title: str, caption: str, values: Array) -> Exhibit:
        return Exhibit(
            heading,
            caption + note,
            table,
            lambda _: score_figure(space, values, chance, title, label),
        )

    caption = f"Every {result.noun} that scores above chance, whether or not it is significant."
    found = {"map-group": exhibit("Map of scores", "Unthresholded", caption, scores)}
    significant = np.zeros(len(scores), bool) if p_fwe is None else p_fwe <= ALPHA + 1e-7
    if significant.any() and (scores[~significant] > chance + 1e-6).any():
        caption = f"The {result.noun}s that are above chance after family-wise error correction."
        values = np.where(significant, scores, np.nan)
        found["map-significant"] = exhibit(
            "Significant scores", f"FWE p ≤ {ALPHA:g}", caption, values
        )
    return found
