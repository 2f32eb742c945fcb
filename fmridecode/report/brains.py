"""Pictures of brains: a class's map, and the samples of a batch."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from matplotlib.figure import Figure

from fmridecode.records import Array
from fmridecode.report.style import literal, panels

_MOST_SAMPLES = 16
_SHOWN_PERCENTILE = 95


def map_figure(path: Path, title: str) -> Figure:
    """Cuts through the map's peak, on the mask itself, since the data need not be in MNI space."""
    from nilearn import plotting

    image: Any = nib.load(path)
    values = image.get_fdata()
    brain = nib.Nifti1Image((values != 0).astype(np.float32), image.affine)
    peak = nib.affines.apply_affine(image.affine, np.unravel_index(values.argmax(), values.shape))
    flat = values.shape[2] == 1
    figure = Figure(figsize=(3.6, 2.8) if flat else (6.4, 2.4), dpi=120)
    threshold = (
        float(np.percentile(np.abs(values[values != 0]), _SHOWN_PERCENTILE)) if values.any() else 0
    )
    if not values.any() or 1 in values.shape[:2]:
        figure.text(0.5, 0.5, f"{literal(title)}: nothing to draw", ha="center")
        return figure
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        display = plotting.plot_img(
            brain,
            cmap="Greys",
            vmin=0,
            vmax=4,
            colorbar=False,
            display_mode="z" if flat else "ortho",
            cut_coords=[peak[2]] if flat else peak,
            draw_cross=False,
            resampling_interpolation="nearest",
            figure=figure,
            axes=(0, 0.04, 1, 0.8),
        )
        top = float(np.abs(values).max())
        display.add_overlay(image, threshold=threshold, cmap="RdBu_r", vmin=-top, vmax=top)
    figure.text(0.01, 0.89, literal(title), weight="bold", size=13)
    return figure


def batch_figure(x: Array, y: Array, classes: Sequence[str], simulated: bool) -> Figure:
    """Each sample's mean over time; in 3D, its highest value along z."""
    count = min(len(x), _MOST_SAMPLES)
    figure, cells = panels(8, 0.4 + 2.3 * -(-count // 4), rows=-(-count // 4), columns=4)
    pictures = x[:count].mean(axis=-1)
    pictures = pictures.max(axis=3) if pictures.ndim == 4 else pictures
    for axes, picture, target in zip(cells, pictures, y, strict=False):
        axes.imshow(
            picture.T, origin="lower", cmap="cividis", vmin=pictures.min(), vmax=pictures.max()
        )
        axes.set_title(literal(classes[target.argmax()], 24))
    for axes in cells:
        axes.set_axis_off()
    figure.suptitle(f"{'Simulated samples' if simulated else 'Samples'} from above; left is left")
    return figure
