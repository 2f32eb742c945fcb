"""Figures of brains: a class's map, a map of scores, and the samples of a batch."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from fmridecode.records import Array
from fmridecode.report.anatomy import Anatomy
from fmridecode.report.brain_views import View, slices, surfaces
from fmridecode.report.style import BLUE, GREY, Scale, chart, literal, panels, place, widest, write
from fmridecode.spaces.base import Space
from fmridecode.spaces.regions import ParcellatedSpace, RegionSpace
from fmridecode.spaces.surface import SurfaceSpace
from fmridecode.spaces.volume import VolumeSpace, knows_sides

SHOWN_PERCENT = 5
# Below this share of the peak, a colour is so pale that it would look like a hole in the brain.
_PALEST = 0.15
_MOST_SAMPLES = 16
_MOST_BARS = 20
# In inches.
_WIDTH, _TALLEST, _HEADING, _CAPTION, _GAP = 5.2, 1.6, 0.66, 0.32, 0.16


def map_figure(
    space: Space, path: Path, title: str, label: str = "", anatomy: Anatomy | None = None
) -> Figure:
    """The map that `space.save_map` wrote to this path."""
    values = np.nan_to_num(space.load_map(path))
    sizes = np.abs(values)
    # Just below, or a plateau that holds all of the top values would be hidden.
    threshold = 0.9999 * np.percentile(sizes, 100 - SHOWN_PERCENT)
    threshold = max(threshold, _PALEST * sizes.max()) if is_thresholded(space) else 0
    scale = Scale(label, "RdBu_r", -float(sizes.max()), float(sizes.max()), float(threshold))
    return _titled(_drawn(space, values, scale, anatomy) if values.any() else _empty(), title)


def effect_figure(
    space: Space, values: Array, title: str, label: str, anatomy: Anatomy | None
) -> Figure:
    """Effects of either sign. NaN is not coloured; and in a map without any, weak ones fade."""
    if not (highest := float(np.abs(np.nan_to_num(values)).max())):
        return _titled(_empty(), title)
    scale = Scale(literal(label, 60), "RdBu_r", -highest, highest, peaks_either_way=True)
    scale = replace(scale, fades=bool(np.isfinite(values).all()) and is_thresholded(space))
    return _titled(_drawn(space, values, scale, anatomy), title)


def placement(space: Space, anatomy: Anatomy | None) -> str:
    """For a caption: what the map is drawn on, and which side is which."""
    sides = "Left is on the left." if knows_sides(space) else "Left and right are unknown."
    return f"Voxels are drawn on {anatomy.name}. {sides}" if anatomy else sides


def is_thresholded(space: Space) -> bool:
    """Regions are few enough to show them all."""
    return not isinstance(space, RegionSpace) and space.spacing_mm is not None


def score_figure(
    space: Space, scores: Array, chance: float, title: str, label: str, anatomy: Anatomy | None
) -> Figure:
    """The scores above chance. Others, and those that are NaN, are not coloured."""
    if not (above := scores > chance + 1e-6).any():
        return _titled(_empty(), title)
    fades = bool(np.isfinite(scores).all()) and is_thresholded(space)
    scale = Scale(label, "plasma", chance, float(scores[above].max()), fades=fades)
    return _titled(_drawn(space, np.where(above, scores, np.nan), scale, anatomy), title)


def _titled(figure: Figure, title: str) -> Figure:
    top = figure.get_figheight() - 0.2
    write(figure, 0.05, top, literal(title), ha="left", size=11, weight="bold")
    return figure


def _drawn(space: Space, values: Array, scale: Scale, anatomy: Anatomy | None) -> Figure:
    match space:
        case VolumeSpace():
            return _laid_out(slices(space, values, scale, anatomy), scale)
        case SurfaceSpace() if space.spacing_mm is not None:
            return _laid_out(surfaces(space, values, scale, anatomy), scale)
        case SurfaceSpace():
            return _points(space, values, scale)
        case ParcellatedSpace() if space.dense.spacing_mm is not None:
            dense = np.full(space.dense.n_features, np.nan)
            for region in np.argsort(np.nan_to_num(np.abs(values))):  # the stronger is on top
                dense[space.members[region]] = values[region]
            return _drawn(space.dense, dense, scale, anatomy)
        case RegionSpace():
            return _bars(space, values, scale)
    return _empty()


def _empty() -> Figure:
    figure = Figure(figsize=(_WIDTH, 1), dpi=130)
    figure.text(0.5, 0.3, "No value to show", ha="center")
    return figure


def _points(space: SurfaceSpace, values: Array, scale: Scale) -> Figure:
    """Without a mesh, each structure is a row of points."""
    parts = list(space.axis.parts())
    figure, axes = _rows([s.name.lower().replace("_", " ") for s, _ in parts], scale.label)
    for row, (_, columns) in enumerate(parts):
        spread = np.linspace(-0.35, 0.35, columns.stop - columns.start)
        axes.plot(values[columns], row + spread, ".", markersize=1.5, color=BLUE, rasterized=True)
    return figure


def _bars(space: RegionSpace, values: Array, scale: Scale) -> Figure:
    strongest = np.argsort(-np.abs(values))[: min(_MOST_BARS, np.isfinite(values).sum())]
    strongest = strongest[np.argsort(-values[strongest])]
    label = scale.label
    if len(strongest) < len(values):
        label += f", in the strongest {len(strongest)} of {len(values):,}"
    figure, axes = _rows([space.names[index] for index in strongest], label)
    bars = values[strongest]
    axes.barh(range(len(bars)), bars, color=np.where(bars > 0, "#c43c39", "#3480b9"))
    return figure


def _laid_out(rows: Sequence[Sequence[View]], scale: Scale) -> Figure:
    """Each row is as large as fits, and no larger than the one above it."""
    zooms: list[float] = []
    for row in rows:
        across = (_WIDTH - _GAP * (len(row) + 1)) / sum(view.width_mm for view in row)
        zooms.append(min(across, _TALLEST / max(view.height_mm for view in row), *zooms))
    heights = [
        zoom * max(view.height_mm for view in row) for zoom, row in zip(zooms, rows, strict=True)
    ]
    top = sum(heights) + _CAPTION * len(rows) + 0.1
    figure = Figure(figsize=(_WIDTH, top + _HEADING), dpi=130)
    scale.draw_bar(figure, _WIDTH - 2.15, top + 0.35, 1.8)
    for row, zoom, height in zip(rows, zooms, heights, strict=True):
        x = _GAP
        for view in row:
            width, own = zoom * view.width_mm, zoom * view.height_mm
            place(figure, view.picture, x, top - (height + own) / 2, width, own)
            below = top - height - 0.1
            write(figure, x + width / 2, below, view.caption, size=8, color=GREY)
            if len(row) <= 3 or view is row[0]:  # in a series, the first speaks for all
                for letter, at in zip(view.sides, (x + 0.06, x + width - 0.06), strict=False):
                    write(figure, at, top + 0.04, letter, size=8, weight="bold")
            x += width + _GAP
        top -= height + _CAPTION
    return figure


def _rows(names: Sequence[str], label: str) -> tuple[Figure, Any]:
    names = [literal(name, 32) for name in names]
    figure, axes = chart(_WIDTH, 1.05 + 0.17 * len(names), widest(names, 8) + 0.2, 0.65, top=0.4)
    axes.set_yticks(range(len(names)), names, size=8)
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.set_xlabel(label, size=9)
    axes.locator_params("x", nbins=5)
    axes.axvline(0, color=GREY, linewidth=0.8)
    return figure, axes


def batch_figure(x: Array, y: Array, classes: Sequence[str], simulated: bool) -> Figure:
    """Each sample's mean over time; in 3D, its highest value along z. Without a grid, a carpet."""
    count = min(len(x), _MOST_SAMPLES)
    rows = math.ceil(count / 4)
    figure, cells = panels(8, 0.4 + 2.3 * rows, rows, columns=4)
    carpet = x.ndim == 3
    pictures = x[:count].transpose(0, 2, 1) if carpet else x[:count].mean(axis=-1)
    pictures = pictures.max(axis=3) if pictures.ndim == 4 else pictures
    for axes, picture, target in zip(cells, pictures, y, strict=False):
        axes.imshow(
            picture.T,
            origin="lower",
            cmap="cividis",
            vmin=pictures.min(),
            vmax=pictures.max(),
            aspect="auto" if carpet else "equal",
        )
        axes.set_title(literal(classes[target.argmax()], 24))
    for axes in cells:
        axes.set_axis_off()
    view = "as features by time" if carpet else "from above; left is left"
    figure.suptitle(f"{'Simulated samples' if simulated else 'Samples'} {view}")
    return figure
