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
from fmridecode.report.anatomy import DARK, Anatomy
from fmridecode.report.style import Scale
from fmridecode.spaces.mesh import Mesh
from fmridecode.spaces.surface import SurfaceSpace
from fmridecode.spaces.volume import VolumeSpace

_AXIAL_SLICES = 6
_SURFACE_PIXELS, _SLICE_PIXELS = 480, 240
_GYRUS, _SULCUS = (0.82, 0.82, 0.82, 1), (0.6, 0.6, 0.6, 1)


@dataclass(frozen=True, eq=False)
class View:
    """An RGBA picture with its first row at the bottom, and the letters at its left and right."""

    picture: Array
    width_mm: float
    height_mm: float
    caption: str
    sides: str = ""


def slices(
    space: VolumeSpace, values: Array, scale: Scale, anatomy: Anatomy | None = None
) -> list[list[View]]:
    """Three orthogonal slices through the peak, and a series of axial ones.

    They follow the data's own axes, and show its voxels as they are. Without an anatomy, the mask
    is grey.
    """
    numbered = space.unmask(np.arange(1, space.n_features + 1, dtype=np.int32))
    image: Any = nib.as_closest_canonical(nib.Nifti1Image(numbered, space.grid.affine))
    numbers, sizes = np.asarray(image.dataobj), nib.affines.voxel_sizes(image.affine)
    colours, with_outside = np.vstack([np.zeros(4), scale(values)]), np.append(np.nan, values)
    heights = np.nan_to_num(np.abs(values) if scale.peaks_either_way else values, nan=-np.inf)
    highest = np.argwhere(np.append(False, heights == heights.max())[numbers])
    # A region or a plateau is cut through its middle.
    peak = highest[np.linalg.norm(highest - highest.mean(axis=0), axis=1).argmin()]
    pixels = _pixels(numbers.shape, image.affine, anatomy)

    def cut(axis: int, index: int) -> View:
        through = np.where(np.arange(3) == axis, index, peak)
        at_mm = round(nib.affines.apply_affine(image.affine, through)[axis])
        lines = [np.array([index]) if each == axis else pixels[each] for each in range(3)]
        points = np.stack(np.meshgrid(*lines, indexing="ij"), -1).squeeze(axis).swapaxes(0, 1)
        voxels = np.clip(np.rint(points).astype(int), -1, numbers.shape) + 1
        features = np.pad(numbers, 1)[tuple(np.moveaxis(voxels, -1, 0))]
        picture = colours[features]
        if anatomy is not None:
            under = _underlay(anatomy.at(nib.affines.apply_affine(image.affine, points)))
            picture = scale(with_outside[features], under)
        spans = [len(own) * np.append(np.diff(own), 1)[0] for own in pixels]
        width, height = np.delete(sizes * spans, axis)
        if not space.grid.oriented:
            return View(picture, width, height, "")
        caption = f"{'xyz'[axis]} = {at_mm}".replace("-", "−")
        return View(picture, width, height, caption, "LR" if axis else "PA")

    planes = [axis for axis in range(3) if 1 not in np.delete(numbers.shape, axis)] or [2]
    rows = [[cut(axis, peak[axis]) for axis in planes]]
    if len(planes) == 3 and numbers.shape[2] > _AXIAL_SLICES + 1:
        levels = np.linspace(0, numbers.shape[2] - 1, _AXIAL_SLICES + 2)[1:-1]
        rows.append([cut(2, round(level)) for level in levels])
    return rows


def _pixels(shape: tuple[int, ...], affine: Array, anatomy: Anatomy | None) -> list[Array]:
    """Along each axis, where the pictures' pixels lie in voxels: over the mask and the anatomy."""
    if anatomy is None:
        return [np.arange(size) for size in shape]
    sizes = nib.affines.voxel_sizes(affine)
    tissue = nib.affines.apply_affine(np.linalg.inv(affine), anatomy.outline_mm)
    margin = 0.02 * np.ptp(tissue, axis=0)
    low = np.minimum(tissue.min(axis=0) - margin, -0.5)
    high = np.maximum(tissue.max(axis=0) + margin, np.array(shape) - 0.5)
    steps = ((high - low) * sizes).max() / _SLICE_PIXELS / sizes
    return [np.arange(a + step / 2, b, step) for a, b, step in zip(low, high, steps, strict=True)]


def _underlay(brightness: Array) -> Array:
    """In grey, with the dark around the tissue left clear for a white page."""
    from scipy.ndimage import binary_fill_holes

    is_tissue = binary_fill_holes(brightness > DARK)
    grey = np.where(is_tissue, 0.15 + 0.75 * brightness**1.5, 1)
    return np.stack([grey, grey, grey, is_tissue], axis=-1)


def surfaces(
    space: SurfaceSpace, values: Array, scale: Scale, anatomy: Anatomy | None = None
) -> list[list[View]]:
    """Each inflated hemisphere from outside and inside, and slices of the subcortex."""
    rows: list[list[View]] = [[], []]
    for structure, columns in space.axis.parts():
        if mesh := space.meshes.get(structure.name):
            whole = np.full(structure.n_vertices, np.nan)
            whole[structure.numbers] = values[columns]
            corners = whole[mesh.triangles]
            strongest = np.nan_to_num(np.abs(corners)).argmax(axis=1)
            shown = corners[np.arange(len(corners)), strongest]
            colours = scale(shown, np.where(_is_in_sulcus(mesh)[:, None], _SULCUS, _GYRUS))
            name = structure.name.rpartition("_")[2].capitalize()
            outward = 1 if name == "Right" else -1
            for row, side, aspect in zip(
                rows, (outward, -outward), ("lateral", "medial"), strict=True
            ):
                triangles, light, size_mm = _seen_from(side, mesh)
                picture = np.vstack([np.zeros(4), colours * light])[triangles]
                row.append(View(picture, *size_mm, f"{name}, {aspect}"))
    subcortex = _subcortex(space, values, scale, anatomy)
    return [*rows, *subcortex[:1]] if rows[0] else subcortex


def _subcortex(
    space: SurfaceSpace, values: Array, scale: Scale, anatomy: Anatomy | None
) -> list[list[View]]:
    nuclei = [(s.numbers, values[at]) for s, at in space.axis.parts() if not s.n_vertices]
    if not nuclei or (grid := space.axis.grid) is None:
        return []
    numbers, inside = map(np.concatenate, zip(*nuclei, strict=True))
    numbers, first = np.unique(numbers, return_index=True)
    mask = np.isin(np.arange(np.prod(grid.shape)), numbers).reshape(grid.shape, order="F")
    return slices(VolumeSpace(grid, mask).cropped(), inside[first], scale, anatomy)


@lru_cache(2)
def _is_in_sulcus(mesh: Mesh) -> Array:
    """Sulcal depth, binarised: whether inflation moved a triangle outwards more than the median."""
    folded, inflated = (points[mesh.triangles] for points in (mesh.vertices, mesh.inflated))
    normals = np.cross(inflated[:, 1] - inflated[:, 0], inflated[:, 2] - inflated[:, 0])
    # Files differ in the order of a triangle's corners, which the enclosed volume tells.
    normals *= np.sign((normals * (inflated[:, 0] - mesh.inflated.mean(axis=0))).sum()) or 1
    normals /= np.linalg.norm(normals, axis=1, keepdims=True) + 1e-12
    moved = ((inflated - folded).mean(axis=1) * normals).sum(axis=1)
    return np.asarray(moved > np.median(moved) + 0.05)


@lru_cache(4)
def _seen_from(side: int, mesh: Mesh) -> tuple[Array, Array, tuple[float, float]]:
    """From the left (-1) or the right (1): each pixel's triangle, each triangle's light, the size.

    The mesh is rendered once into an ID buffer of triangle numbers, from 1, by the painter's
    algorithm. Every map is then a look-up.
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
