"""A chart of scores along an axis, such as the lag or the length of a window."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from fmridecode.report.style import GREY, line, literal, panels

# A stretch of the axis: from, to, its name and its colour.
Shade = tuple[float, float, str, str]


def series_figure(
    table: pd.DataFrame, across: str, label: str, chance: float, shades: Sequence[Shade] = ()
) -> Figure:
    """For each `name`, the `score` by `x`, in a band from `low` to `high`.

    A bar below the curves marks the points that are `significant`.
    """
    figure, (axes,) = panels(7.4, 3.7)
    curves = dict(list(table.groupby("name", sort=False)))
    top = max(np.nanmax(table[["score", "high"]].to_numpy(float)), chance)
    bottom = max(min(np.nanmin(table[["score", "low"]].to_numpy(float)), chance), -1)
    step, keys = 0.03 * (top - bottom or 1), {}
    for number, (name, own) in enumerate(curves.items()):
        style, x = line(number), own["x"].to_numpy(float)
        axes.fill_between(x, own["low"], own["high"], color=style["color"], alpha=0.15, lw=0)
        (keys[literal(name, 24)],) = axes.plot(x, own["score"], marker="o", ms=3.5, **style)
        if "significant" in own:
            bar = np.where(own["significant"], bottom - step * (number + 1), np.nan)
            axes.plot(x, bar, "s-", color=style["color"], ms=2.5, lw=3, mew=0.5)
    # The user's names are apart from ours, since a region may be called Chance.
    marks = {"Chance": axes.axhline(chance, color=GREY, linestyle="--", linewidth=1)}
    for start, stop, name, colour in shades:
        marks[name] = axes.axvspan(start, stop, color=colour, lw=0, zorder=0)
    margin = 0.03 * np.ptp(table["x"].to_numpy(float)) or 1
    axes.set_xlim(table["x"].min() - margin, table["x"].max() + margin)
    n_bars = len(curves) if "significant" in table else 0
    axes.set_ylim(bottom - step * (1 + n_bars), top + step)
    axes.set(xlabel=across, ylabel=label)
    axes.locator_params("x", steps=[1, 2, 4, 5, 10], integer=bool((table["x"] % 1 == 0).all()))
    handles, names = [*keys.values(), *marks.values()], [*keys, *marks]
    figure.legend(handles, names, loc="outside right upper", frameon=False, fontsize=9)
    return figure
