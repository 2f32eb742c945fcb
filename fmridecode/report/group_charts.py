"""Charts with a point for each subject, in a panel for each place.

Their tables have the columns `name`, `family`, `against` and `score`.
"""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from fmridecode.inference.group_tests import mean_interval
from fmridecode.report.score_charts import MOST_VECTOR_POINTS, offsets
from fmridecode.report.style import BLUE, COLOURS, GREY, grid_shape, literal, panels, widest


def means_figure(
    table: pd.DataFrame, label: str, reference: tuple[float, str] | None, groups: Sequence[str]
) -> Figure:
    """Each group's subjects, beside its mean with a 95% confidence interval."""
    names = [literal(name, 20) for name in groups]
    figure, cells = _panels(table, max(1.5, len(groups) * (widest(names, 9) + 0.25)), 6, label)
    for axes, own in cells:
        for place, (name, colour) in enumerate(zip(groups, COLOURS, strict=False)):
            if (members := own[own["against"] == name]).empty:
                continue
            scores = members["score"].to_numpy(float)
            spread = 0.3 * offsets(scores.argsort().argsort())
            _dots(axes, place - 0.14 + spread, scores, colour, len(table))
            families = members["family"].factorize()[0]
            if interval := mean_interval(scores.tolist(), families, (-np.inf, np.inf)):
                axes.plot([place + 0.2] * 2, interval, color="black", lw=1.5, solid_capstyle="butt")
            axes.plot(place + 0.2, scores.mean(), "D", ms=6, mfc=colour, mec="black")
        axes.set_xticks(range(len(names)), names, size=9)
        axes.tick_params("x", length=0)
        axes.set_xlim(-0.55, len(names) - 0.45)
        if reference:
            line = axes.axhline(reference[0], color=GREY, linestyle="--", linewidth=1, zorder=0)
    if reference:
        figure.legend([line], [reference[1]], frameon=False, loc="outside upper right", fontsize=9)
    return figure


def correlations_figure(table: pd.DataFrame, label: str, column: str) -> Figure:
    """Scores against a column of the subjects, with the least-squares line."""
    figure, cells = _panels(table, 2.2, 4, label)
    for axes, own in cells:
        x, y = own["against"].to_numpy(float), own["score"].to_numpy(float)
        _dots(axes, x, y, BLUE, len(table))
        ends = np.array([x.min(), x.max()])
        slope = (x - x.mean()) @ y / (((x - x.mean()) ** 2).sum() or 1)
        axes.plot(ends, y.mean() + slope * (ends - x.mean()), color="black", lw=1.5)
        axes.locator_params("x", nbins=4)
    figure.supxlabel(literal(column), size=10)
    return figure


def _panels(
    table: pd.DataFrame, width: float, most_columns: int, label: str
) -> tuple[Figure, Iterator[tuple[Any, pd.DataFrame]]]:
    places = dict(list(table.groupby("name", sort=False)))
    rows, columns = grid_shape(len(places), most_columns)
    size = max(3.2, 0.8 + width * columns), 0.9 + 2.3 * rows
    figure, each = panels(*size, rows, columns, sharey=True)
    figure.set_layout_engine("constrained", rect=(0, 0.15 / size[1], 1, 1 - 0.2 / size[1]))
    figure.supylabel(literal(label, 80), size=10)
    for axes in each[len(places) :]:
        axes.set_axis_off()
    for axes, name in zip(each, places, strict=False):
        if name != "all":
            axes.set_title(textwrap.fill(literal(name, 60), int(12 * width)), size=10)
    return figure, zip(each, places.values(), strict=False)


def _dots(axes: Any, x: Any, y: Any, colour: str, n_in_figure: int) -> None:
    area = float(np.clip(900 / len(y), 3, 20))
    many = n_in_figure > MOST_VECTOR_POINTS
    axes.scatter(x, y, area, color=colour, alpha=0.6, lw=0, rasterized=many)
