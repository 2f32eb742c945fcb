"""The report's charts."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fmridecode.report.style import BLUE, GREY, ORANGE, literal, panels

_MOST_NAMED_SUBJECTS = 30


def confusion_figure(counts: Sequence[Sequence[int]], classes: Sequence[str]) -> Figure:
    matrix = np.array(counts)
    shares = matrix / np.maximum(matrix.sum(axis=1, keepdims=True), 1)
    side = min(3.2 + 0.22 * len(classes), 14)
    figure, (axes,) = panels(side + 1, side)
    image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    names = [literal(name, 24) for name in classes]
    axes.set_xticks(range(len(names)), names, rotation=45, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(names)), names)
    axes.set(xlabel="Predicted", ylabel="True")
    for row, column in np.argwhere(matrix) if len(classes) <= 30 else ():
        ink = "white" if shares[row, column] > 0.55 else "black"
        axes.text(column, row, matrix[row, column], ha="center", va="center", color=ink, size=9)
    figure.colorbar(image, label="Share of the true class", shrink=0.8)
    return figure


def subjects_figure(per_subject: Mapping[str, Mapping[str, Any]], chance: float) -> Figure:
    names = sorted(per_subject, key=lambda name: per_subject[name]["accuracy"])
    figure, (axes,) = panels(5.5, 3)
    axes.plot([per_subject[name]["accuracy"] for name in names], "o", color=BLUE, clip_on=False)
    axes.axhline(chance, color=GREY, linestyle="--", label="Chance")
    if len(names) <= _MOST_NAMED_SUBJECTS:
        axes.set_xticks(
            range(len(names)), [literal(name, 12) for name in names], rotation=90 * (len(names) > 6)
        )
    axes.set(xlim=(-0.5, len(names) - 0.5), ylim=(0, 1), xlabel="Subject", ylabel="Accuracy")
    axes.legend(frameon=False, loc="lower right")
    return figure


def curves_figure(history: pd.DataFrame) -> Figure:
    figure, both = panels(5.5, 4.6, rows=2, sharex=True)
    for axes, name in zip(both, ("loss", "accuracy"), strict=True):
        for _, fold in history.groupby("fold"):
            axes.plot(fold["epoch"], fold[name], ".-", color=BLUE, label="Training")
            if fold[f"validation_{name}"].notna().any():
                axes.plot(
                    fold["epoch"],
                    fold[f"validation_{name}"],
                    ".--",
                    color=ORANGE,
                    label="Validation",
                )
        axes.set(ylabel=name.capitalize(), ylim=(0, 1.03 if name == "accuracy" else None))
    handles = {
        label: handle for handle, label in zip(*both[0].get_legend_handles_labels(), strict=True)
    }
    both[0].legend(handles.values(), handles.keys(), frameon=False)
    both[1].set_xlabel("Epoch")
    both[1].xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return figure


def alignment_figure(alignment: Mapping[str, Sequence[float]], used_s: float) -> Figure:
    figure, (axes,) = panels(5.5, 3)
    axes.plot(alignment["delays_s"], alignment["agreement"], ".-", color=BLUE)
    axes.axvline(used_s, color=ORANGE, linestyle="--", label=f"Delay used, {used_s:g} s")
    axes.set(xlabel="Delay from the labels to the signal (s)", ylabel="Agreement between runs")
    axes.legend(frameon=False)
    return figure
