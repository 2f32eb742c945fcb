"""The figures of a result of `train`."""

from __future__ import annotations

from functools import partial
from typing import Any

import pandas as pd
from matplotlib.figure import Figure
from natsort import natsorted

from fmridecode.analyses.decoding.map_files import MapsRecord, about_maps, map_path
from fmridecode.analyses.decoding.patterns import MOST_MAPS
from fmridecode.analyses.decoding.prediction_exhibits import comparison_exhibit, prediction_exhibits
from fmridecode.analyses.decoding.result import Result
from fmridecode.analyses.decoding.verdict import compared, decoders_of
from fmridecode.analyses.evidence.unit_scores import unit_scores
from fmridecode.report import brains, charts
from fmridecode.report.exhibit import Exhibit
from fmridecode.report.score_charts import null_figure
from fmridecode.report.style import stand_ins
from fmridecode.report.wording import MEASURES, NAMES, cells, sentence_case
from fmridecode.spaces.volume import knows_sides

MAP_PREFIX = "map-"
_CLUSTERS_PER_MAP = 2
_MAP_LABELS = {"integrated gradients": "Attribution (a.u.)"}


def exhibits_of(result: Result) -> dict[str, Exhibit]:
    metrics, metric = result.metrics, compared(result)
    if result.has_table("unit_scores"):
        units = result.table("unit_scores", ("role", "decoder", metric))
    else:  # format 1 keeps only the model's predictions
        tested = {("model", result.record["decoder"]["name"]): result.predictions}
        units = unit_scores(tested, result.target)
    nulls = None
    if result.has_table("permutations"):
        nulls = result.table("permutations", ["retrained"], metrics["permutation"]["n"])
    null = None
    if nulls is not None:
        model = metrics["permutation"]["retrained"]["model"]
        stand_in = f" ({model})" if model != result.record["decoder"]["name"] else ""
        null = nulls["retrained"].rename(f"Permuted labels{stand_in}")
    exhibits = {
        "comparison": comparison_exhibit(
            decoders_of(result), units, metric, metrics["chance"], null
        ),
        **prediction_exhibits(result.predictions, metrics, result.target),
    }
    if nulls is not None:
        exhibits["permutations"] = _permutations(result, nulls)
    if len(result.history):
        exhibits["curves"] = _curves(result)
    if alignment := result.record["alignment"]:
        used_s = sorted({fold["hrf_delay"] for fold in result.record["folds"]})
        exhibits["alignment"] = Exhibit(
            "Do the labels line up with the signal?",
            "How similar a condition's mean pattern is in different training runs of the first "
            f"fold, at each delay{', averaged over subjects' if len(result.subjects) > 1 else ''}. "
            "The peak should be near the delay that was used.",
            pd.DataFrame({"delay_s": alignment["delays_s"], "agreement": alignment["agreement"]}),
            partial(charts.alignment_figure, used_s=used_s),
        )
    return exhibits | (_maps(result, about) if (about := about_maps(result.folder)) else {})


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
            f"{', before its last layer was refitted' if 'head' in folds else ''}. The final "
            f"scores weigh it by {folds['convolutional_share'].mean():.2f} and the linear path by "
            f"{folds['linear_share'].mean():.2f}{', on average' if len(folds) > 1 else ''}."
        )
    return Exhibit("Learning curves", caption, result.history, charts.curves_figure)


def maps_section(result: Result, exhibits: dict[str, Exhibit]) -> dict[str, Any] | None:
    """What the page says of the maps, if there are any."""
    if (about := about_maps(result.folder)) is None:
        return None
    names = [name for name in exhibits if name.startswith(MAP_PREFIX)]
    clusters = pd.concat([exhibits[name].table for name in names])
    highest = clusters[clusters["cluster"] <= _CLUSTERS_PER_MAP]
    return about.model_dump() | {
        "is_signed": about.is_signed,
        "figures": names,
        "clusters": cells(highest.drop(columns=["cluster", "peak"], errors="ignore")),
        "knows_sides": knows_sides(result.space),
        "percent": brains.SHOWN_PERCENT if brains.is_thresholded(result.space) else 0,
    }


def _maps(result: Result, about: MapsRecord) -> dict[str, Exhibit]:
    """Each one's table has its clusters; its values are in maps/."""
    label = _MAP_LABELS.get(about.method, "Activation pattern (a.u.)")
    clusters = result.table("maps/clusters", ("class", "cluster"))
    shown, space = stand_ins(result.target.outputs), result.space

    def draw(name: str, _: pd.DataFrame) -> Figure:
        path = map_path(result.folder / "maps", name, space)
        return brains.map_figure(space, path, shown.get(name, name), label)

    return {
        MAP_PREFIX + name: Exhibit(
            f"The map of {name}",
            "",
            clusters[clusters["class"] == name],
            partial(draw, name),
        )
        for name in natsorted(result.target.outputs)[:MOST_MAPS]
    }
