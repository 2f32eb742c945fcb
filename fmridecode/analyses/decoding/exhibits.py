"""The figures of a result of `train`. Those of its predictions serve `evaluate` too."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from natsort import natsorted

from fmridecode.analyses.decoding.map_files import BootstrapRecord, MapsRecord, about_maps, map_path
from fmridecode.analyses.decoding.patterns import MOST_MAPS
from fmridecode.analyses.decoding.randomisation import randomisation_sentence
from fmridecode.analyses.decoding.result import Result
from fmridecode.analyses.decoding.verdict import Decoded, compared, decoders_of
from fmridecode.analyses.evidence.unit_scores import FEWEST_SAMPLES, unit_scores
from fmridecode.inference.corrections import ALPHA
from fmridecode.inference.exchangeability import Exchangeability, numbered
from fmridecode.inference.ranking import mean_roc
from fmridecode.inference.scoring import Scorer
from fmridecode.report import brains, charts
from fmridecode.report.exhibit import Exhibit
from fmridecode.report.score_charts import (
    MOST_NAMED,
    TIES,
    WHOLE,
    forest_figure,
    null_figure,
    ranked_figure,
)
from fmridecode.report.style import stand_ins
from fmridecode.report.wording import NAMES, cells, chance_level, sentence_case
from fmridecode.targets.catalogue import MEASURES

MAP_PREFIX, _STABLE_PREFIX = "map-", "weights-"
_CLUSTERS_PER_MAP = 2
_MOST_CURVES = 12
# A subject's own ROC curve has a step for each sample of a class.
_FEWEST_PER_CLASS = 4


def exhibits_of(result: Result) -> dict[str, Exhibit]:
    metrics, metric = result.metrics, compared(result)
    design = result.exchangeability(result.predictions)
    if result.has_table("unit_scores"):
        units = result.table("unit_scores", ("role", "decoder", metric))
    else:  # format 1 keeps only the model's predictions
        units = unit_scores("model", result.record["decoder"]["name"], result.predictions, design)
    null, null_exhibits = None, {}
    if result.has_table("permutations"):
        nulls = result.table("permutations", ["retrained"], metrics["permutation"]["n"])
        model = metrics["permutation"]["retrained"]["model"]
        stand_in = f" ({model})" if model != result.record["decoder"]["name"] else ""
        null = nulls["retrained"].rename(f"Permuted labels{stand_in}")
        null_exhibits["permutations"] = _permutations(result, nulls)
    comparison = comparison_exhibit(decoders_of(result), units, metric, metrics["chance"], null)
    exhibits = {
        "comparison": comparison,
        **prediction_exhibits(result.predictions, metrics, design),
        **null_exhibits,
    }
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


def comparison_exhibit(
    decoders: Sequence[Decoded], units: pd.DataFrame, metric: str, chance: float, null: Any = None
) -> Exhibit:
    """`units` is unit_scores.tsv, and `null` a named series of scores under permuted labels."""
    unit, rows = units.columns[2], []
    units = units[units[metric].notna()]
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
    predictions: pd.DataFrame, metrics: Mapping[str, Any], design: Exchangeability
) -> dict[str, Exhibit]:
    name, measure = next(iter(design.target.measures.items()))
    test, chance, exhibits = metrics["test"], chance_level(metrics, name), {}
    if classes := metrics["classes"]:
        counts = predictions.groupby(["true", "predicted"]).size().rename("count").reset_index()
        counts["share"] = counts["count"] / counts.groupby("true")["count"].transform("sum")
        caption = "Test samples by their true and predicted class."
        if len(classes) > MOST_NAMED:
            caption += f" The {len(classes):,} classes are numbered in the order of their names."
        draw = partial(charts.confusion_figure, classes=classes)
        exhibits["confusion"] = Exhibit("Confusion matrix", caption, counts, draw)
        if "auc" in test:
            exhibits["roc"] = _roc(predictions, design)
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


def _roc(predictions: pd.DataFrame, design: Exchangeability) -> Exhibit:
    """One-against-rest ROC curves. Two classes' curves mirror each other, so one is drawn."""
    scorer, names = Scorer.of_table(predictions, design), design.target.outputs
    groups = numbered(scorer.directions, scorer.ranking_groups)
    decisions = design.target.stored_decisions(predictions)
    how = " The curves of single subjects were averaged vertically." if groups.any() else ""
    if groups.any() and np.median(np.bincount(groups)) < _FEWEST_PER_CLASS * len(names):
        decisions = decisions - pd.DataFrame(decisions).groupby(groups).transform("mean").to_numpy()
        groups = np.zeros_like(groups)
        how = (
            " Each subject has too few samples for a curve, so all were pooled, less their own "
            "subject's mean. The area therefore differs from the mean AUC."
        )
    shown = natsorted(names)[:_MOST_CURVES] if len(names) > 2 else names[1:]
    curves = [
        mean_roc(decisions[:, number], design.labels == number, groups).assign(**{"class": name})
        for name, number in zip(shown, map(names.index, shown), strict=True)
    ]
    caption = "Each class against the rest" if len(names) > 2 else "One class against the other"
    caption += f", from the decision values.{how}"
    if 2 < len(names) > len(shown):
        caption += f" These are the first {len(shown)} of {len(names):,} classes."
    draw = partial(charts.roc_figure, classes=names)
    return Exhibit("ROC curves", caption, pd.concat(curves).dropna(), draw)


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
    check = about.randomisation or {}
    clusters = pd.concat([exhibits[name].table for name in names])
    highest = clusters[clusters["cluster"] <= _CLUSTERS_PER_MAP]
    return about.model_dump() | {
        "is_signed": about.is_signed,
        "figures": names,
        "stable_figures": [name for name in exhibits if name.startswith(_STABLE_PREFIX)],
        "stable": about.bootstrap and about.bootstrap.summary(),
        "clusters": cells(highest.drop(columns=["cluster", "peak"], errors="ignore")),
        "placement": brains.placement(result.space, result.anatomy),
        "check": randomisation_sentence(check) if check else "",
        "fails": "trained" in check and not check["passed"],
        "percent": brains.SHOWN_PERCENT if brains.is_thresholded(result.space) else 0,
    }


def _maps(result: Result, about: MapsRecord) -> dict[str, Exhibit]:
    """A figure for each class, with its clusters as the table. The values are in maps/."""
    label = f"Pattern ({_signal_unit(result)} per SD of the score)"
    if about.method == "integrated gradients":
        label = f"Attribution (logits per {result.space.feature_noun})"
    clusters = result.table("maps/clusters", ("class", "cluster"))
    shown, space = stand_ins(result.target.outputs), result.space

    def draw(name: str, _: pd.DataFrame) -> Figure:
        path = map_path(result.folder / "maps", name, space)
        return brains.map_figure(space, path, shown.get(name, name), label, result.anatomy)

    exhibits = {}
    for name in natsorted(result.target.outputs)[:MOST_MAPS]:
        own = clusters[clusters["class"] == name]
        exhibits[MAP_PREFIX + name] = Exhibit(f"The map of {name}", "", own, partial(draw, name))
    return exhibits | (_stable_weights(result, about.bootstrap) if about.bootstrap else {})


def _stable_weights(result: Result, about: BootstrapRecord) -> dict[str, Exhibit]:
    """The z of the weights that pass the FDR, with their number as the table."""
    shown, space = stand_ins(result.target.outputs), result.space

    def draw(name: str, _: pd.DataFrame) -> Figure:
        z, p = (
            space.load_map(map_path(result.folder / "maps", f"{name}_{kind}", space))
            for kind in ("z", "p_fdr")
        )
        values, label = np.where(p <= ALPHA, z, np.nan), f"Bootstrap z (FDR p ≤ {ALPHA:g})"
        return brains.effect_figure(space, values, shown.get(name, name), label, result.anatomy)

    return {
        _STABLE_PREFIX + name: Exhibit(
            f"The stable weights of {name}",
            "",
            pd.DataFrame({"class": [name], "n_significant": count}),
            partial(draw, name),
        )
        for name, count in natsorted(about.n_significant.items())[:MOST_MAPS]
        if count
    }


def _signal_unit(result: Result) -> str:
    settings = result.settings
    if settings.standardize_within or (settings.samples != "maps" and settings.standardize):
        return "z"
    return "map units" if settings.samples == "maps" else "image units"
