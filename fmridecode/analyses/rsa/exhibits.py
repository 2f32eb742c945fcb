"""The figures of an RSA: the models against the noise ceiling, the RDMs, their MDS, and maps."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from fmridecode.analyses.rsa.distances import DISTANCES
from fmridecode.analyses.rsa.maps import difference_name
from fmridecode.analyses.rsa.result import RsaResult
from fmridecode.analyses.rsa.scoring import model_pairs
from fmridecode.inference.corrections import ALPHA
from fmridecode.records import Array
from fmridecode.report import brains
from fmridecode.report.exhibit import Exhibit
from fmridecode.report.matrix_charts import mds_figure, pairs_figure, square_of
from fmridecode.report.score_charts import WHOLE, forest_figure
from fmridecode.report.wording import region_label, sentence_case
from fmridecode.results.maps import map_file

_MOST_PANELS, _MOST_ROWS = 6, 24
_PEAKS = " A peak was chosen for its score, which is therefore too high there."


def exhibits_of(result: RsaResult) -> dict[str, Exhibit]:
    order, exhibits = result.metrics["order"], {}
    if result.has_group:
        exhibits = {"scores": _scores(result)} | dict(_maps(result)) | _geometry(result)
    if result.metrics["models"]:
        table = _as_panels(result.table("models", ["model", "a", "b", "distance"]), "model")
        table = table[table["panel"].isin(table["panel"].unique()[: 2 * _MOST_PANELS])]
        draw = partial(pairs_figure, names=order, label="Predicted dissimilarity")
        caption = "The model RDMs. A grey pair is not compared."
        exhibits["models"] = Exhibit("Models", caption, table, draw, table["panel"].nunique() > 1)
    return exhibits


def classical_mds(squared: Array) -> tuple[Array, float]:
    """Torgerson's scaling of squared distances: (conditions, 2), and their share of the variance.

    A pair without a distance is given the mean of the others.
    """
    squared = np.where(np.isnan(squared), np.nanmean(squared), squared) * (1 - np.eye(len(squared)))
    centred = squared - squared.mean(axis=0)
    variances, axes = np.linalg.eigh(-(centred - centred.mean(axis=1, keepdims=True)) / 2)
    variances, axes = np.maximum(variances[::-1], 0), axes[:, ::-1][:, :2]
    # An eigenvector's sign is arbitrary, and would differ between machines.
    axes = axes * np.sign(axes[np.abs(axes).round(6).argmax(axis=0), [0, 1]])
    return axes * np.sqrt(variances[:2]), float(variances[:2].sum() / (variances.sum() or 1))


def _as_panels(table: pd.DataFrame, key: str) -> pd.DataFrame:
    return table.rename(columns={key: "panel", "distance": "value"})


def _geometry(result: RsaResult) -> dict[str, Exhibit]:
    regions = result.summary["region"].unique()
    means = _as_panels(result.table("mean_rdms", ["region", "a", "b", "distance"]), "region")
    table = pd.concat([means[means["panel"] == name] for name in regions[:_MOST_PANELS]])
    table = table.assign(panel=table["panel"].map(region_label)).dropna()
    order = [name for name in result.metrics["order"] if name in {*table["a"], *table["b"]}]
    is_group = len(result.metrics["subjects"]) > 1
    caption = "The distances, averaged over subjects." if is_group else "The distances."
    if len(regions) > _MOST_PANELS:
        caption += f" These are the {_MOST_PANELS} of {len(regions):,} with the highest scores."
    label = sentence_case(DISTANCES[result.settings.distance].label)
    draw = partial(pairs_figure, names=order, label=label)
    points = pd.concat(_scaled(table, order))
    scaling = (
        "Classical multidimensional scaling of those RDMs: conditions that lie near each other "
        "have similar patterns. In brackets is the share of the variance that two dimensions keep."
    )
    return {
        "rdms": Exhibit("RDMs", caption, table, draw, len(regions) > 1),
        "mds": Exhibit("Multidimensional scaling", scaling, points, mds_figure, len(regions) > 1),
    }


def _scaled(table: pd.DataFrame, order: Sequence[str]) -> Iterator[pd.DataFrame]:
    for panel, own in table.groupby("panel", sort=False):
        points, share = classical_mds(square_of(own, order))
        about = {"panel": f"{panel} ({share:.0%})", "condition": order}
        yield pd.DataFrame(about | {"x": points[:, 0], "y": points[:, 1]})


def _scores(result: RsaResult) -> Exhibit:
    metrics, measure, column = result.metrics, result.metrics["tested"], result.correction.column
    table, has_models = result.summary.dropna(subset=measure), bool(metrics["models"])
    regions = table["region"].unique()[: max(1, _MOST_ROWS // max(len(metrics["models"]), 1))]
    table = pd.concat([table[table["region"] == name][:_MOST_ROWS] for name in regions])

    def named(rows: pd.DataFrame) -> pd.Series:
        places = rows["region"].map(region_label)
        if not has_models:
            return places
        is_placed = result.settings.atlas or result.settings.radius
        return places + ": " + rows["model"] if is_placed else rows["model"]

    role = np.where(table[column] <= ALPHA, "significant", "not significant")
    rows = table.assign(name=named(table), role=role, over=WHOLE, unit=None, score=table[measure])
    caption = "Diamonds and bars are the mean and its 95% confidence interval."
    if len(metrics["subjects"]) == 1:
        caption = "Diamonds are the subject's scores."
    elif not result.settings.radius:
        own = result.scores.dropna(subset=measure)
        own = own.assign(name=named(own), over="subject", unit=own["subject"], score=own[measure])
        rows = pd.concat([rows, own[own["name"].isin(rows["name"])]])
        caption += f" Dots are the {len(metrics['subjects']):,} subjects."
    if metrics["test"]:
        caption += f" Blue is above chance at {result.correction.abbreviation} p ≤ {ALPHA:g}."
    bands = ["ceiling_low", "ceiling_high"] if has_models else []
    if bands and table["ceiling_low"].notna().any():
        caption += " The grey band is the noise ceiling, where the true model would be."
    if "chance" in table:
        caption += (
            " Even an unrelated model has a cosine above 0; the table gives its chance level."
        )
    if len(table) < len(result.summary):
        caption += (
            f" These are {len(table)} of {len(result.summary):,} rows, from the best regions."
        )
    caption += _PEAKS if result.settings.radius else ""
    rows = rows[["name", "role", "over", "unit", "score", "low", "high", *bands]]
    chance = 0.0 if has_models and "chance" not in table else None
    draw = partial(forest_figure, label=sentence_case(result.score_label), chance=chance)
    title = "Models and the noise ceiling" if has_models else "Mean distances"
    return Exhibit(title, caption, rows, draw, is_wide=True)


def _maps(result: RsaResult) -> Iterator[tuple[str, Exhibit]]:
    """Of each model and each difference: what is significant or, if nothing is, everything."""
    if not result.settings.radius:
        return
    models, space, clusters = list(result.metrics["models"]), result.space, result.clusters
    titles = {name: name for name in models or ["distance"]}
    if result.metrics["comparison"]:
        titles |= {difference_name(a, b): f"{a} − {b}" for a, b in model_pairs(models)}
    level = f"{result.correction.abbreviation} p ≤ {ALPHA:g}"
    label = sentence_case(result.score_label)

    def draw(name: str, own: pd.DataFrame) -> Figure:
        values = space.load_map(map_file(result.folder, f"group_{name}", space))
        if len(own):
            p_name = f"group_{name}_{result.correction.column}"
            p = space.load_map(map_file(result.folder, p_name, space))
            values = np.where(p <= ALPHA + 1e-7, values, np.nan)
        title = level if len(own) else "Unthresholded"
        return brains.effect_figure(space, values, title, label, result.anatomy)

    for name, title in list(titles.items())[: 2 * _MOST_PANELS]:
        own = clusters[clusters["map"] == name]
        if not result.metrics["test"]:
            caption = "All searchlights, without any test."
        elif own.empty:
            caption = "All searchlights, of which none is significant."
        else:
            caption = f"The searchlights that pass the correction by {result.correction.summary}."
        caption += f" {brains.placement(space, result.anatomy)}"
        yield f"map-{name}", Exhibit(f"Map of {title}", caption, own, partial(draw, name))
