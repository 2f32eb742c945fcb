"""Which figures a saved result has."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd
from matplotlib.figure import Figure
from natsort import natsorted

from fmridecode.analyses.maps import MOST_MAPS
from fmridecode.analyses.unit_scores import unit_scores
from fmridecode.report import brains, charts
from fmridecode.report.exhibit import Exhibit
from fmridecode.report.local_exhibits import local_exhibits
from fmridecode.report.prediction_exhibits import comparison_exhibit, prediction_exhibits
from fmridecode.report.score_charts import null_figure
from fmridecode.report.style import stand_ins
from fmridecode.report.verdict import compared, decoders_of
from fmridecode.report.wording import MEASURES, NAMES, sentence_case
from fmridecode.results.local import LocalResult
from fmridecode.results.maps import about_maps, map_path
from fmridecode.results.result import Result
from fmridecode.results.tables import PERMUTATIONS, UNIT_SCORES, load_table

MAP_PREFIX = "map-"
_MAP_LABELS = {"integrated gradients": "Attribution (a.u.)"}


def figures_of(result: Result | LocalResult) -> dict[str, Callable[[], Figure]]:
    """A function that draws each figure, by its name in figures/, in the order of the report."""
    return {name: exhibit.figure for name, exhibit in exhibits_of(result).items()}


def exhibits_of(result: Result | LocalResult) -> dict[str, Exhibit]:
    found = local_exhibits(result) if isinstance(result, LocalResult) else _of_training(result)
    return {name: replace(e, simulated=result.metrics["simulated"]) for name, e in found.items()}


def _of_training(result: Result) -> dict[str, Exhibit]:
    metrics, folder, metric = result.metrics, result.folder, compared(result)
    if (folder / UNIT_SCORES).exists():
        units = load_table(folder / UNIT_SCORES)
    else:  # format 1 keeps only the model's predictions
        tested = {("model", result.record["decoder"]["name"]): result.predictions}
        units = unit_scores(tested, result.target)
    nulls = load_table(folder / PERMUTATIONS) if (folder / PERMUTATIONS).exists() else None
    null = None
    if nulls is not None:
        model = metrics["permutation"]["retrained"]["model"]
        stand_in = f" ({model})" * (model != result.record["decoder"]["name"])
        null = nulls["retrained"].rename(f"Permuted labels{stand_in}")
    found = {
        "comparison": comparison_exhibit(
            decoders_of(result), units, metric, metrics["chance"], null
        ),
        **prediction_exhibits(result.predictions, metrics, result.target),
    }
    if nulls is not None:
        found["permutations"] = _permutations(result, nulls)
    if len(result.history):
        found["curves"] = _curves(result)
    if alignment := result.record["alignment"]:
        used_s = sorted({fold["hrf_delay"] for fold in result.record["folds"]})
        found["alignment"] = Exhibit(
            "Do the labels line up with the signal?",
            "How similar a condition's mean pattern is in different training runs of the first "
            f"fold, at each delay{', averaged over subjects' * (len(result.subjects) > 1)}. "
            "The peak should be near the delay that was used.",
            pd.DataFrame({"delay_s": alignment["delays_s"], "agreement": alignment["agreement"]}),
            partial(charts.alignment_figure, used_s=used_s),
        )
    return found | (_maps(result, about) if (about := about_maps(result)) else {})


def _permutations(result: Result, nulls: pd.DataFrame) -> Exhibit:
    test, metric = result.metrics["permutation"]["retrained"], result.target.metric
    label = sentence_case(MEASURES[metric].label)
    return Exhibit(
        "Permutation test",
        f"The scores of {NAMES.get(test['model'], test['model'])} after retraining on each of "
        f"{len(nulls):,} permutations of the labels, and with the true labels.",
        nulls,
        partial(null_figure, label=label, observed=test[metric], p=test["p"]),
    )


def _curves(result: Result) -> Exhibit:
    folds = pd.DataFrame(result.record["folds"])
    caption = "Each line is one fold." if len(folds) > 1 else "The net after each epoch."
    if "linear_share" in folds:
        caption += (
            " The curves are of the CNN path alone"
            f"{', before its last layer was refitted' * ('head' in folds)}. The final scores weigh "
            f"it by {folds['convolutional_share'].mean():.2f} and the linear path by "
            f"{folds['linear_share'].mean():.2f}{', on average' * (len(folds) > 1)}."
        )
    return Exhibit("Learning curves", caption, result.history, charts.curves_figure)


def _maps(result: Result, about: dict[str, Any]) -> dict[str, Exhibit]:
    """Each one's table has its clusters; its values are in maps/."""
    label = _MAP_LABELS.get(about["method"], "Activation pattern (a.u.)")
    clusters, shown = (
        load_table(result.folder / "maps/clusters.tsv"),
        stand_ins(result.target.outputs),
    )

    def draw(name: str, _: pd.DataFrame) -> Figure:
        return brains.map_figure(result.space, map_path(result, name), shown.get(name, name), label)

    return {
        MAP_PREFIX + name: Exhibit(
            f"The map of {name}",
            "",
            clusters[clusters["class"] == name],
            partial(draw, name),
        )
        for name in natsorted(result.target.outputs)[:MOST_MAPS]
    }
