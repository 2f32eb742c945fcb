"""Charts of predictions and of training. Each is drawn from the table that is saved beside it."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from natsort import natsorted

from fmridecode.report.score_charts import MOST_NAMED, MOST_VECTOR_POINTS
from fmridecode.report.style import (
    BLUE,
    GREY,
    ORANGE,
    Scale,
    chart,
    line,
    literal,
    panels,
    stand_ins,
    widest,
)

_LONGEST_NAME = 24
# Up to so many classes, a confusion matrix shows its counts, and is drawn as cells.
_MOST_COUNTED, _MOST_CELLS = 21, 100


def confusion_figure(counts: pd.DataFrame, classes: Sequence[str]) -> Figure:
    """From the `count` and `share` of each pair of `true` and `predicted` that occurs."""
    ordered, shown, named = natsorted(classes), stand_ins(classes), len(classes) <= MOST_NAMED
    rows, columns = (pd.Index(ordered).get_indexer(counts[key]) for key in ("true", "predicted"))
    names = [literal(shown.get(name, name), _LONGEST_NAME) for name in ordered]
    size = 9 if len(classes) <= 12 else 7
    room = widest(names, size) if named else 0.3
    side = min(2.2 + 0.13 * len(classes), 4.8)
    turned = named and len(classes) * (room + 0.05) > side
    left, bottom = room + 0.45, 0.55 + (0.72 * room if turned else 0)
    width = max(left + side + 0.2, 5.2)
    figure, axes = chart(width, bottom + side + 0.6, left, bottom, width - left - side, top=0.6)
    # Among hundreds of classes, one confusion is a small share, and would be too pale to see.
    colour_map = "Blues" if len(classes) <= _MOST_CELLS else "viridis_r"
    scale = Scale("Share of the true class", colour_map, 0, 1)
    scale.draw_bar(figure, left + side / 2 - 0.9, bottom + side + 0.28, 1.8)
    if len(classes) <= _MOST_CELLS:
        shares = np.zeros((len(classes),) * 2)
        shares[rows, columns] = counts["share"]
        axes.imshow(scale(shares), interpolation="none", aspect="auto")
    else:
        colours = scale(counts["share"].to_numpy())
        axes.scatter(columns + 1, rows + 1, 1.5, colours, marker="s", lw=0, rasterized=True)
        axes.set(xlim=(0, len(classes) + 1), ylim=(len(classes) + 1, 0))
    if named:
        turn = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if turned else {}
        axes.set_xticks(range(len(names)), names, size=size, **turn)
        axes.set_yticks(range(len(names)), names, size=size)
    axes.set(xlabel="Predicted class", ylabel="True class")
    if len(classes) <= _MOST_COUNTED:
        for x, y, count, share in zip(columns, rows, counts["count"], counts["share"], strict=True):
            ink, own_size = "white" if share > 0.55 else "black", size - 1 if count > 999 else size
            axes.text(x, y, count, ha="center", va="center", color=ink, size=own_size)
    return figure


def roc_figure(curves: pd.DataFrame, classes: Sequence[str]) -> Figure:
    """From the `false_positive_rate` and the `true_positive_rate` of each `class`."""
    figure, axes = chart(5.2, 3.75, left=0.75, right=1.55, top=0.3)
    axes.plot([0, 1], [0, 1], color=GREY, linestyle="--", linewidth=1, label="Chance")
    shown = stand_ins(classes)
    for index, (name, own) in enumerate(curves.groupby("class", sort=False)):
        rates = own["false_positive_rate"], own["true_positive_rate"]
        axes.plot(*rates, label=literal(shown.get(name, name), 14), clip_on=False, **line(index))
    axes.set(xlim=(0, 1), ylim=(0, 1), xlabel="False positive rate", ylabel="True positive rate")
    labels = [curve.get_label() for curve in axes.lines]  # which may start with an underscore
    axes.legend(
        axes.lines, labels, frameon=False, loc="upper left", bbox_to_anchor=(1, 1), fontsize=9
    )
    return figure


def scatter_figure(predictions: pd.DataFrame, column: str) -> Figure:
    figure, axes = chart(5.2, 4.2, left=0.85, right=0.8, top=0.3)
    opacity = float(np.clip(300 / len(predictions), 0.05, 0.6))
    true, many = predictions["true"], len(predictions) > MOST_VECTOR_POINTS
    axes.plot(
        true, predictions["predicted"], ".", color=BLUE, alpha=opacity, mew=0, rasterized=many
    )
    axes.axline((true.mean(),) * 2, slope=1, color=GREY, linestyle="--", lw=1, label="Identity")
    axes.set(xlabel=f"Observed {literal(column)}", ylabel=f"Predicted {literal(column)}")
    axes.legend(frameon=False, loc="upper left", fontsize=9)
    return figure


def curves_figure(history: pd.DataFrame) -> Figure:
    """Each fold's loss and accuracy by epoch, in training and in validation."""
    names = [name for name in ("loss", "accuracy") if history[name].notna().any()]
    figure, both = panels(5.2, 1 + 1.5 * len(names), rows=len(names), sharex=True)
    for axes, name in zip(both, names, strict=True):
        for _, fold in history.groupby("fold"):
            axes.plot(fold["epoch"], fold[name], ".-", color=BLUE, label="Training")
            if (held_out := fold[f"validation_{name}"]).notna().any():
                axes.plot(fold["epoch"], held_out, ".--", color=ORANGE, label="Validation")
        axes.set(ylabel=name.capitalize(), ylim=(0, 1.03) if name == "accuracy" else None)
    lines = {curve.get_label(): curve for curve in both[0].lines}  # one of each kind
    both[0].legend(handles=lines.values(), frameon=False, fontsize=9)
    both[-1].set_xlabel("Epoch")
    both[-1].locator_params("x", integer=True, min_n_ticks=1)
    return figure


def alignment_figure(curve: pd.DataFrame, used_s: Sequence[float]) -> Figure:
    """The between-run pattern similarity by haemodynamic delay, and the delays used."""
    figure, axes = chart(5.2, 3.15, left=0.85, top=0.3)
    axes.plot(curve["delay_s"], curve["agreement"], ".-", color=BLUE)
    lines = [axes.axvline(delay_s, color=ORANGE, linestyle="--") for delay_s in used_s]
    axes.set(xlabel="Delay from the labels to the signal (s)", ylabel="Between-run similarity")
    axes.locator_params(nbins=6)
    label = f"Delay used, {used_s[0]:g} s" if len(used_s) == 1 else "Delays used"
    figure.legend(lines[:1], [label], frameon=False, loc="upper right", borderaxespad=0, fontsize=9)
    return figure
