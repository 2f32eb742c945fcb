"""Charts of a value for each two conditions or lags, in a panel for each region or model."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.figure import Figure

from fmridecode.records import Array
from fmridecode.report.style import BLUE, GREY, grid_shape, literal, panels, stand_ins, widest

_MOST_NAMED, _MOST_NUMBERED, _MOST_COLUMNS = 40, 10, 3
_NO_VALUE = "#e8e8e8"
# A fixed aspect would make the automatic layout cut labels off.
_CELLS = {"interpolation": "none", "aspect": "auto"}
# Where a point's name may stand, in steps of its own size.
_AROUND = ((0, 1), (0, -1), (1, 0), (-1, 0), (1, 1), (-1, 1), (1, -1), (-1, -1), (0, 2), (0, -2))
# In inches.
_WIDEST = 13.5


def square_of(pairs: pd.DataFrame, names: Sequence[str]) -> Array:
    """The symmetric matrix of the `value` of each `a` and `b`, with NaN where there is none."""
    a, b = (pd.Index(names).get_indexer(pairs[side]) for side in "ab")
    square = np.full((len(names),) * 2, np.nan)
    square[a, b] = square[b, a] = pairs["value"]
    return square


def pairs_figure(
    table: pd.DataFrame, names: Sequence[str], label: str, limits: tuple[float, float] | None = None
) -> Figure:
    """From `panel`, `a`, `b` and `value`. Without `limits`, each panel has a scale of its own."""
    shown, count = stand_ins(names), len(names)
    labels = [literal(shown.get(name, name), 24) for name in names] if count <= _MOST_NAMED else []
    size, side = 9 if count <= 12 else 6.5, min(1.7 + 0.09 * count, 4.2)
    room = widest(labels, size) if labels else 0.1
    figure, cells = _grid(table, side + room + 0.9, side + room + 0.45)
    for axes, own in cells:
        square, scale = square_of(own, names), limits or (None, None)
        colours = colormaps["viridis"].with_extremes(bad=_NO_VALUE)
        image = axes.imshow(square, colours, vmin=scale[0], vmax=scale[1], **_CELLS)
        axes.set_xticks(range(len(labels)), labels, rotation=90, size=size)
        axes.set_yticks(range(len(labels)), labels, size=size)
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
        _colour_bar(figure, axes, image, label)
        if limits and count <= _MOST_NUMBERED:
            for row, column in np.argwhere(np.isfinite(square)):
                ink = "black" if image.norm(value := square[row, column]) > 0.55 else "white"
                axes.text(column, row, f"{value:.2f}", ha="center", va="center", color=ink, size=7)
    return figure


def mds_figure(table: pd.DataFrame) -> Figure:
    """Multidimensional scaling, from `panel`, `condition`, `x` and `y`, on equal axes."""
    count = table["condition"].nunique()
    side = min(2.8 + 0.08 * count, 5.2)
    figure, cells = _grid(table, side, side + 0.1)
    for axes, own in cells:
        axes.plot(own["x"], own["y"], "o", color=BLUE, ms=5 if count <= _MOST_NAMED else 3, mew=0)
        reach = 1.3 * max(np.ptp(own["x"]), np.ptp(own["y"])) or 1
        x, y = (
            (own[axis].min() + own[axis].max()) / 2 + reach * np.array([-0.5, 0.5]) for axis in "xy"
        )
        axes.set(xlim=x, ylim=y, xticks=[], yticks=[], xlabel="Dimension 1", ylabel="Dimension 2")
        if count <= _MOST_NAMED:
            _name_points(axes, own, 72 * (side - 0.4) / reach, 9 if count <= 12 else 7)
    return figure


def _name_points(axes: Any, points: pd.DataFrame, scale: float, size: float) -> None:
    """Each name goes to the first free place around its point. `scale` converts to pt."""
    centres = scale * points[["x", "y"]].to_numpy(float)
    taken = [(*centre, 3.0, 3.0) for centre in centres]  # each a centre, and half its extent
    for row, centre in zip(points.itertuples(), centres, strict=True):
        name = literal(row.condition, 24)
        half, boxes = np.array([36 * widest([name], size), size / 2]), np.array(taken)
        offsets = (half + 3.5) * np.array(_AROUND)
        gaps = np.abs(centre + offsets[:, None] - boxes[:, :2]) - half - boxes[:, 2:]
        offset = offsets[np.prod(np.maximum(-gaps, 0), axis=2).sum(axis=1).argmin()]
        taken.append((*(centre + offset), *half))
        style = {"textcoords": "offset points", "ha": "center", "va": "center", "size": size}
        axes.annotate(name, (row.x, row.y), tuple(offset), **style).set_in_layout(False)


def lags_figure(table: pd.DataFrame, label: str, chance: float) -> Figure:
    """Temporal generalisation, from `panel`, `train_lag_s`, `test_lag_s` and `value`."""
    figure, cells = _grid(table, 4.4, 3.6)
    reach = max(float((table["value"] - chance).abs().max()), 0.01)  # so that chance is white
    for axes, own in cells:
        square = own.pivot(index="train_lag_s", columns="test_lag_s", values="value")
        lags = square.index.to_numpy(float)
        half = (lags[1] - lags[0]) / 2 if len(lags) > 1 else 0.5
        style = {"origin": "lower", "vmin": chance - reach, "vmax": chance + reach}
        extent = (lags[0] - half, lags[-1] + half) * 2
        image = axes.imshow(square, "RdBu_r", extent=extent, **style, **_CELLS)
        axes.plot(lags[[0, -1]], lags[[0, -1]], color=GREY, linestyle=":", linewidth=1)
        axes.locator_params(steps=[1, 2, 4, 5, 10], nbins=7)
        axes.set(xlabel="Testing lag (s)", ylabel="Training lag (s)")
        bar = _colour_bar(figure, axes, image, label)
        bar.ax.set_ylim(min(table["value"].min(), chance - 0.01), max(table["value"].max(), chance))
    return figure


def _colour_bar(figure: Figure, axes: Any, image: Any, label: str) -> Any:
    bar = figure.colorbar(image, cax=axes.inset_axes((1.04, 0.1, 0.04, 0.8)))
    bar.set_label(literal(label), size=8)
    bar.ax.tick_params(labelsize=8)
    return bar


def _grid(
    table: pd.DataFrame, width: float, height: float
) -> tuple[Figure, Iterator[tuple[Any, pd.DataFrame]]]:
    """Panels of this size in inches, in as many columns as a page has room for."""
    parts = dict(list(table.groupby("panel", sort=False)))
    rows, columns = grid_shape(len(parts), int(np.clip(_WIDEST // width, 1, _MOST_COLUMNS)))
    figure, each = panels(width * columns, height * rows + 0.15, rows, columns)
    for axes in each[len(parts) :]:
        axes.set_axis_off()
    for axes, name in zip(each, parts, strict=False):
        axes.set_title(textwrap.fill(literal(name, 60), 32), size=10)
    return figure, zip(each, parts.values(), strict=False)
