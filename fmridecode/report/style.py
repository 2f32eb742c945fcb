"""What all figures share."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps, font_manager
from matplotlib.figure import Figure
from matplotlib.image import BboxImage
from matplotlib.transforms import Bbox, TransformedBbox
from natsort import index_natsorted, natsorted

from fmridecode._runtime.progress import printable
from fmridecode.errors import InputError
from fmridecode.records import Array

# Okabe and Ito's palette, which readers with any common colour blindness can tell apart.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#000000", "#F0E442")
BLUE, ORANGE, GREY = COLOURS[0], COLOURS[1], "#666666"
_NO_VALUE = (0.82, 0.82, 0.82, 1.0)
_LONGEST_LABEL = 24
_DASHES = ("-", "--", ":", "-.")
_HATCHES = ("", "////", "....", "xxxx")


def line(index: int) -> dict[str, Any]:
    """The style of a class's curve. Past eight, colours come round again with another dash."""
    lap, hue = divmod(index, len(COLOURS))
    return {"color": COLOURS[hue], "linestyle": _DASHES[lap % len(_DASHES)]}


def patch(index: int) -> dict[str, Any]:
    lap, hue = divmod(index, len(COLOURS))
    hatch = _HATCHES[lap % len(_HATCHES)]
    return {"facecolor": COLOURS[hue], "hatch": hatch, "edgecolor": "white", "linewidth": 0.5}


def literal(text: object, most: int = 40) -> str:
    """The last `most` characters of a user's text, escaped so that it is not read as mathtext."""
    shown = printable(str(text))
    return (shown if len(shown) <= most else "…" + shown[1 - most :]).replace("$", r"\$")


def stand_ins(names: Sequence[str]) -> dict[str, str]:
    """Numbers for the labels that a figure could not show legibly. The page gives the key."""
    glyphs = font_manager.get_font(font_manager.findfont("DejaVu Sans")).get_charmap()
    return {
        name: f"Class {number}"
        for number, name in enumerate(natsorted(names), 1)
        if len(name) > _LONGEST_LABEL or any(ord(letter) not in glyphs for letter in name)
    }


def class_legend(figure: Figure, handles: Sequence[Any], classes: Sequence[str]) -> None:
    """A legend in natural order, which is also the order of any stand-in numbers."""
    order, shown = index_natsorted(classes), stand_ins(classes)
    labels = [literal(shown.get(classes[k], classes[k])) for k in order]
    figure.legend([handles[k] for k in order], labels, loc="outside right upper", frameon=False)


def panels(
    width: float, height: float, rows: int = 1, columns: int = 1, **keywords: Any
) -> tuple[Figure, Any]:
    figure = Figure(figsize=(width, height), dpi=130, layout="constrained")
    axes = figure.subplots(rows, columns, squeeze=False, **keywords).ravel()
    for one in axes:
        one.spines[["top", "right"]].set_visible(False)
    return figure, axes


def grid_shape(n_panels: int, most_columns: int) -> tuple[int, int]:
    """The fewest rows that hold the panels, and the fewest columns that then do."""
    rows = math.ceil(n_panels / most_columns)
    return rows, math.ceil(n_panels / rows)


def check_picture(path: Path) -> None:
    if path.suffix.lower() not in (".png", ".pdf", ".svg", ".jpg", ".jpeg"):
        raise InputError(f"Cannot draw to {path}. End the name with .png, .pdf or .svg.")


def chart(
    width: float,
    height: float,
    left: float = 0.7,
    bottom: float = 0.55,
    right: float = 0.15,
    top: float = 0.15,
) -> tuple[Figure, Any]:
    """One panel within margins, all in inches. An automatic layout would double its cost."""
    figure = Figure(figsize=(width, height), dpi=130)
    axes = figure.add_axes(box(figure, left, bottom, width - left - right, height - bottom - top))
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def box(
    figure: Figure, x: float, y: float, width: float, height: float
) -> tuple[float, float, float, float]:
    """From inches to shares of the figure."""
    across, up = figure.get_size_inches()
    return x / across, y / up, width / across, height / up


def widest(labels: Iterable[str], size: float = 10) -> float:
    """The width of the widest label, in inches."""
    font = font_manager.get_font(font_manager.findfont("DejaVu Sans"))
    font.set_size(size, 72)
    # A letter that the font lacks is drawn by the browser, and is about as wide as W.
    known, labels = font.get_charmap(), list(labels)
    letters = {c: c if ord(c) in known else "W" for c in set().union(*labels)}
    points = {c: font.load_char(ord(like)).linearHoriAdvance / 65536 for c, like in letters.items()}
    return max(sum(map(points.__getitem__, label)) for label in labels) / 72


def place(figure: Figure, picture: Array, x: float, y: float, width: float, height: float) -> None:
    """Put an RGBA picture, with its first row at the bottom, at a place in inches."""
    where = TransformedBbox(Bbox.from_bounds(*box(figure, x, y, width, height)), figure.transFigure)
    image = BboxImage(where, interpolation="nearest", origin="lower")
    image.set_data(picture)
    figure.add_artist(image)


def write(figure: Figure, x: float, y: float, text: str, **style: Any) -> None:
    """Put text at a place in inches."""
    across, up, _, _ = box(figure, x, y, 0, 0)
    figure.text(across, up, text, {"size": 9, "ha": "center", "va": "center"}, **style)


@dataclass(frozen=True)
class Scale:
    """Colours for values. Those that are NaN, or within `threshold` of zero, are grey."""

    label: str
    colours: str
    low: float
    high: float
    threshold: float = 0.0
    # Whether slices go through the lowest value, if that is further from zero than the highest.
    peaks_either_way: bool = False
    # Whether weak values fade into what is behind them, so that a whole map leaves anatomy to see.
    fades: bool = False

    def __call__(self, values: Array, behind: Any = _NO_VALUE) -> Array:
        values = np.asarray(values)
        shares = (np.nan_to_num(values) - self.low) / (self.high - self.low)
        opacity = (np.abs(values) >= self.threshold)[..., None].astype(float)
        if self.fades:
            strength = np.abs(2 * shares - 1) if self.peaks_either_way else shares
            opacity *= np.clip(1.5 * strength, 0, 1)[..., None] ** 2
        return np.asarray(opacity * colormaps[self.colours](shares) + (1 - opacity) * behind)

    def draw_bar(self, figure: Figure, x: float, y: float, width: float) -> None:
        """Its label is above `y`, and its numbers are below."""
        place(figure, self(np.linspace(self.low, self.high, 128)[None]), x, y, width, 0.1)
        middle = x + width - max(width, widest([self.label], 9) - 0.5) / 2  # within the figure
        write(figure, middle, y + 0.2, self.label)
        for share in (0, 0.5, 1):
            value = self.low + share * (self.high - self.low)
            digits = ".3g" if self.low >= 0 else ".2g"
            write(figure, x + share * width, y - 0.1, f"{value:{digits}}".replace("-", "−"), size=8)
