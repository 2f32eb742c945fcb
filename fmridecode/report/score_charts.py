"""Charts of scores against chance: decoders or regions, subjects or classes, and the null."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from fmridecode.records import Array
from fmridecode.report.style import BLUE, GREY, ORANGE, chart, literal, widest

# The value of `over` in the row that is of all units together.
WHOLE = "all"
TIES = "A larger dot is several with the same score."
MOST_NAMED = 30
_COLOURS = {"model": BLUE, "path": "#56B4E9", "baseline": "#009E73", "control": "#D55E00"}
_COLOURS |= {"null": GREY, "significant": BLUE, "not significant": GREY, "confounded": ORANGE}
# R² has no lower bound, and one bad subject must not squeeze the rest.
_LOWEST = -1.0
MOST_VECTOR_POINTS = 2000
_GOLDEN = (5**0.5 - 1) / 2


def offsets(ranks: Array) -> Array:
    """Jitter from -0.5 to 0.5, by the golden-ratio sequence, so that similar scores lie apart."""
    return np.asarray((0.5 + _GOLDEN * ranks) % 1 - 0.5)


def forest_figure(table: pd.DataFrame, label: str, chance: float | None) -> Figure:
    """A row for each `name`, with its `score` from `low` to `high` over the points of its units.

    Without a `chance`, the scores are effects, and are set against 0. A row that has a
    `ceiling_low` and a `ceiling_high` gets them as a band.
    """
    is_whole = table["over"] == WHOLE
    whole, points = table[is_whole], dict(list(table[~is_whole].groupby("name")["score"]))
    names = [literal(name, 40) for name in whole["name"]]
    step, left = 0.46 if len(names) <= 12 else 0.27, widest(names) + 0.25
    figure, axes = chart(left + 6, 0.9 + step * len(names), left, right=1.75, top=0.35)
    values = table.filter(["score", "low", "high", "ceiling_low", "ceiling_high"]).to_numpy(float)
    reach = 1.05 * np.nanmax(np.abs(values)) or 0.05
    low, high = (-reach, reach) if chance is None else _limits(values, chance)
    many, digits = len(table) > MOST_VECTOR_POINTS, ".3f" if 0.01 < reach < 10 else ".2g"
    for height, row in enumerate(whole.itertuples()):
        colour = _COLOURS[row.role]
        if np.isfinite(getattr(row, "ceiling_low", np.nan)):
            band = {"color": "#d0d0d0", "ec": "#b0b0b0", "lw": 0.8, "zorder": 0}
            axes.barh(
                height - 0.15, row.ceiling_high - row.ceiling_low, 0.85, row.ceiling_low, **band
            )
        if row.name in points:
            _dots(axes, points[row.name].to_numpy(float), height, low, colour, many)
        axes.plot([row.low, row.high], [height] * 2, color="black", lw=1.5, solid_capstyle="butt")
        marker = "D" if row.score >= low else "<"
        axes.plot(max(row.score, low), height, marker, ms=6, mfc=colour, mec="black", clip_on=False)
        spread = f" [{row.low:{digits}}, {row.high:{digits}}]" if np.isfinite(row.low) else ""
        text = f"{row.score:{digits}}{spread}".replace("-", "−")
        axes.text(1.03, height, text, transform=axes.get_yaxis_transform(), va="center", size=9)
    at, name = (0.0, "No effect") if chance is None else (chance, "Chance")
    axes.axvline(at, color=GREY, linestyle="--", linewidth=1)
    top = axes.get_xaxis_transform()
    axes.text(at, 1.01, name, transform=top, ha="center", va="bottom", color=GREY, size=9)
    axes.set_yticks(range(len(names)), names)
    axes.tick_params("y", length=0, pad=8)
    axes.spines["left"].set_visible(False)
    axes.set(xlim=(low, high), ylim=(len(names) - 0.6, -0.7), xlabel=literal(label, 80))
    return figure


def _dots(axes: Any, scores: Array, height: int, low: float, colour: str, many: bool) -> None:
    """Draw scores above the interval, which would hide them. Equal ones share a larger dot."""
    values, counts = np.unique(np.maximum(scores, low).round(6), return_counts=True)
    area = min(20, 700 / len(scores), 130 / counts.max())
    jitter = 0.3 if counts.max() < 5 else 0
    spread = jitter * offsets(np.arange(len(values)))
    style = {"color": colour, "alpha": 0.5, "lw": 0, "clip_on": False, "rasterized": many}
    axes.scatter(values, height - 0.36 + spread, np.maximum(area * counts, 2), **style)


def ranked_figure(table: pd.DataFrame, label: str, chance: float, plural: str) -> Figure:
    """The `score` of each name in the first column, from the lowest."""
    table, named = table.sort_values("score", kind="stable"), len(table) <= MOST_NAMED
    names = [literal(name, 12) for name in table.iloc[:, 0]]
    turned = named and len(names) * (widest(names, 9) + 0.05) > 4.2
    bottom = 0.45 + (widest(names, 9) if turned else 0.15)
    figure, axes = chart(5.2, 2.6 + bottom, bottom=bottom, top=0.3)
    ranks = np.arange(1, len(table) + 1)
    axes.plot(ranks, table["score"], "o", ms=6 if named else 3, color=BLUE, mew=0, clip_on=False)
    axes.axhline(chance, color=GREY, linestyle="--", linewidth=1, label="Chance")
    if named:
        axes.set_xticks(ranks, names, rotation=90 if turned else 0, size=9)
    limits = _limits(table["score"].to_numpy(float), chance)
    axes.set(xlim=(0.5 - 0.01 * len(ranks), 1.01 * len(ranks) + 0.5), ylim=limits, ylabel=label)
    axes.set_xlabel(plural if named else f"{plural}, ranked by score")
    figure.legend(frameon=False, loc="upper right", borderaxespad=0, fontsize=9)
    return figure


def null_figure(table: pd.DataFrame, label: str, observed: float, p: float) -> Figure:
    """A histogram of the permutation null in the first column, and the observed score."""
    null = table.iloc[:, 0].to_numpy(float)
    figure, axes = chart(5.2, 3.15, top=0.3)
    # Accuracies take few values, and bins that split those unevenly would look like a comb.
    gaps = np.diff(np.unique(null.round(9)))
    gap = max(float(np.median(gaps)) if len(gaps) else 0.01, 1e-9)
    width = gap * np.ceil(max(np.ptp(null) / 20, abs(observed - null.mean()) / 120, gap) / gap)
    counts, edges = np.histogram(null, np.arange(null.min() - gap / 2, null.max() + width, width))
    axes.stairs(counts, edges, fill=True, color="#aaaaaa", label="Permuted labels")
    axes.axvline(observed, color=ORANGE, linewidth=2, label=f"True labels, p = {p:.3g}")
    axes.set(xlabel=label, ylabel="Permutations")
    axes.locator_params("y", integer=True)
    figure.legend(frameon=False, loc="upper right", borderaxespad=0, fontsize=9, ncols=2)
    return figure


def _limits(values: Array, chance: float) -> tuple[float, float]:
    """An accuracy is shown from 0 to 1, unless all would then crowd at one end."""
    low, high = min(np.nanmin(values), 0), max(np.nanmax(values), chance)
    margin = 0.05 * (high - max(low, _LOWEST)) or 0.05
    return max(low if chance else low - margin, _LOWEST), 1.0 if high > 0.5 else high + margin
