"""Pictures of a map from several sides: slices of a volume, or hemispheres and the subcortex."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import nibabel as nib
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure

from fmridecode.records import Array
from fmridecode.report.style import Scale
from fmridecode.spaces.mesh import Mesh
from fmridecode.spaces.surface import SurfaceSpace
from fmridecode.spaces.volume import VolumeSpace

_AXIAL_SLICES = 6
_SURFACE_PIXELS = 480


@dataclass(frozen=True, eq=False)
class View:
    """An RGBA picture with its first row at the bottom, and the letters at its left and right."""

    picture: Array
    width_mm: float
    height_mm: float
    caption: str
    sides: str = ""


def slices(space: VolumeSpace, values: Array, scale: Scale) -> list[list[View]]:
    """Three orthogonal slices through the peak, and a series of axial ones.

    They are drawn on the mask itself, since the data need not be in MNI space.
    """
    numbered = space.unmask(np.arange(1, space.n_features + 1, dtype=np.int32))
    image: Any = nib.as_closest_canonical(nib.Nifti1Image(numbered, space.grid.affine))
    numbers, sizes = np.asarray(image.dataobj), nib.affines.voxel_sizes(image.affine)
    colours = np.vstack([np.zeros(4), scale(values)])
    highest = np.argwhere(np.append(False, values == np.nanmax(values))[numbers])
    # A region or a plateau is cut through its middle.
    peak = highest[np.linalg.norm(highest - highest.mean(axis=0), axis=1).argmin()]

    def cut(axis: int, index: int) -> View:
        through = np.where(np.arange(3) == axis, index, peak)
        at_mm = round(nib.affines.apply_affine(image.affine, through)[axis])
        width, height = np.delete(sizes * numbers.shape, axis)
        picture, caption = colours[numbers.take(index, axis).T], f"{'xyz'[axis]} = {at_mm}"
        if not space.grid.oriented:
            return View(picture, width, height, "")
        return View(picture, width, height, caption.replace("-", "−"), "LR" if axis else "PA")

    planes = [axis for axis in range(3) if 1 not in np.delete(numbers.shape, axis)] or [2]
    rows = [[cut(axis, peak[axis]) for axis in planes]]
    if len(planes) == 3 and numbers.shape[2] > _AXIAL_SLICES + 1:
        levels = np.linspace(0, numbers.shape[2] - 1, _AXIAL_SLICES + 2)[1:-1]
        rows.append([cut(2, round(level)) for level in levels])
    return rows


def surfaces(space: SurfaceSpace, values: Array, scale: Scale) -> list[list[View]]:
    """Each inflated hemisphere from outside and inside, and the subcortex from above."""
    rows: list[list[View]] = [[], []]
    for structure, columns in space.axis.parts():
        if mesh := space.meshes.get(structure.name):
            whole = np.full(structure.n_vertices, np.nan)
            whole[structure.numbers] = values[columns]
            corners = whole[mesh.triangles]
            strongest = np.nan_to_num(np.abs(corners)).argmax(axis=1)
            colours = scale(corners[np.arange(len(corners)), strongest])
            name = structure.name.rpartition("_")[2].capitalize()
            outward = 1 if name == "Right" else -1
            for row, side, aspect in zip(
                rows, (outward, -outward), ("lateral", "medial"), strict=True
            ):
                triangles, light, size_mm = _seen_from(side, mesh)
                picture = np.vstack([np.zeros(4), colours * light])[triangles]
                row.append(View(picture, *size_mm, f"{name}, {aspect}"))
    nuclei = [(space.places(s), values[at]) for s, at in space.axis.parts() if not s.n_vertices]
    if nuclei and space.axis.grid:
        places, inside = map(np.concatenate, zip(*nuclei, strict=True))
        step = space.axis.grid.voxel_mm.max()
        x, y = np.rint((places - places.min(axis=0)) / step).astype(int).T[:2]
        picture = np.zeros((y.max() + 1, x.max() + 1, 4))
        order = np.argsort(np.nan_to_num(np.abs(inside)))
        picture[y[order], x[order]] = scale(inside[order])
        height, width = step * np.array(picture.shape[:2])
        rows[0].append(View(picture, width, height, "Subcortex", "LR"))
    return [row for row in rows if row]


@lru_cache(4)
def _seen_from(side: int, mesh: Mesh) -> tuple[Array, Array, tuple[float, float]]:
    """From the left (-1) or the right (1): each pixel's triangle, each triangle's light, the size.

    The mesh is painted once with its triangles' numbers, from 1, and every map is then a look-up.
    """
    corners = mesh.inflated[mesh.triangles]
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    light = np.ones((len(corners), 4))
    light[:, :3] = (
        0.55 + 0.45 * np.abs(normals[:, 0]) / (np.linalg.norm(normals, axis=1) + 1e-12)
    )[:, None]
    order = np.argsort(side * corners[..., 0].mean(axis=1))
    flat = corners[order, :, 1:] * [side, 1]
    size = np.maximum(np.ptp(flat, axis=(0, 1)), 1e-3)
    outlines: Any = (flat - flat.min(axis=(0, 1))) / size
    figure, digits = Figure((1, 1), _SURFACE_PIXELS, facecolor="black"), 256 ** np.arange(3)
    codes = (order[:, None] + 1) // digits % 256 / 255
    figure.add_artist(
        PolyCollection(outlines, fc=codes, lw=0, antialiased=False, transform=figure.transFigure)
    )
    (canvas := FigureCanvasAgg(figure)).draw()
    return np.asarray(canvas.buffer_rgba())[::-1, :, :3] @ digits, light, (size[0], size[1])
