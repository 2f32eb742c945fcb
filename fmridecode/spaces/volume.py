"""`VolumeSpace`: a brain mask on a grid that is cropped to it."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from nibabel import orientations

from fmridecode._runtime.files import atomic
from fmridecode.errors import InputError
from fmridecode.records import Array, Axis, Grid
from fmridecode.sources.images.volumes import read_volume
from fmridecode.spaces import geometry, matching
from fmridecode.spaces.base import InputLayout, MismatchError, Sampling, Space
from fmridecode.spaces.resampling import FWHM_PER_SIGMA, Sampler, nearest_values
from fmridecode.spaces.separable import SeparableFilter

_VALUES_AT_ONCE = 2**20


@dataclass(frozen=True, eq=False)
class VolumeSpace(Space):
    """The features are the mask's voxels, with x fastest. `outside` lists voxels beyond it.

    The grid is RAS. `axes` are those of the user's mask, which every row, batch and image that they
    get follows: with their own mask, nilearn would otherwise mirror a row.
    """

    grid: Grid
    mask: Array = field(repr=False)
    outside: Array = field(default_factory=lambda: np.empty((0, 3), np.int64), repr=False)
    origin: str = "given"
    axes: str = "RAS"

    feature_noun = "voxel"
    map_suffix = ".nii.gz"

    @cached_property
    def n_features(self) -> int:
        return int(self.mask.sum())

    @property
    def n_columns(self) -> int:
        return self.n_features + len(self.outside)

    @property
    def points(self) -> Array:
        """The voxel indices of every column."""
        return _points(self)

    @cached_property
    def digest(self) -> str:
        content = np.ascontiguousarray(self.points, dtype="<i4").tobytes()
        return hashlib.sha256(
            repr((self.grid.shape, self.grid.rows)).encode() + content
        ).hexdigest()

    @cached_property
    def public_order(self) -> Array:
        """nilearn's, which is that of `values[mask]`, with z fastest."""
        return self.turned(self.unmask(np.arange(self.n_features)))[self.turned(self.mask)]

    @property
    def turned_affine(self) -> Array:
        return self.grid.affine @ orientations.inv_ornt_aff(self._turn, self.grid.shape)

    def turned(self, cube: Array) -> Array:
        """An array on the grid, along the user's `axes`."""
        return np.asarray(orientations.apply_orientation(cube, self._turn))

    @property
    def _turn(self) -> Array:
        ras, theirs = map(orientations.axcodes2ornt, ("RAS", self.axes))
        return np.asarray(orientations.ornt_transform(ras, theirs))

    @property
    def spacing_mm(self) -> float:
        return float(self.grid.voxel_mm.min())

    def unmask(self, values: Array) -> Array:
        """Values of shape (voxels, ...) as an array of shape (X, Y, Z, ...)."""
        cube = np.zeros((*self.grid.shape, *values.shape[1:]), values.dtype)
        cube[tuple(self.points[: self.n_features].T)] = values
        return cube

    def sampling(self, axis: Axis, fwhm_mm: float = 0.0) -> Sampling:
        sampler = Sampler(matching.like(self.grid, axis), self.grid, self.points, fwhm_mm)
        if (share := sampler.covered[: self.n_features].mean()) < geometry.LEAST_OVERLAP:
            raise MismatchError(geometry.LITTLE_OVERLAP.format(share))

        def sample(block: Array) -> Array:
            values = np.empty((len(block), self.n_columns), np.float32)
            for volume, row in zip(block, values, strict=True):
                sampler.sample(volume, row)
            return values

        return sample

    def interpolates(self, axis: Axis) -> bool:
        return isinstance(axis, Grid) and not geometry.share_voxels(axis, self.grid)

    def masked(self, keep: Array) -> VolumeSpace:
        return replace(self, mask=self.unmask(keep)).cropped()

    def cropped(self) -> VolumeSpace:
        """A map without an affine overlays the images only on their whole grid, so keeps that."""
        if not self.grid.oriented:
            return self
        voxels, affine = geometry.voxels_of(self.mask), self.grid.affine
        corner, stop = voxels.min(axis=0), voxels.max(axis=0) + 1
        affine[:3, 3] = nib.affines.apply_affine(affine, corner)
        mask = np.ascontiguousarray(self.mask[tuple(map(slice, corner, stop))])
        grid = Grid.of(stop - corner, affine)
        return replace(self, grid=grid, mask=mask, outside=self.outside - corner)

    def nearest(self, values: Array, axis: Axis) -> Array:
        if (grid := matching.like(self.grid, axis)).oriented != self.grid.oriented:
            raise MismatchError(geometry.other_orientation(grid))
        return nearest_values(values, grid, self.grid).T[self.mask.T]

    def to_image(self, values: Array) -> nib.Nifti1Image:
        return self.image_of(self.unmask(np.asarray(values, np.float32)))

    def image_of(self, cube: Array) -> nib.Nifti1Image:
        """An array on the grid. Where left and right are unknown, so they are in its header."""
        if self.grid.oriented:
            return nib.Nifti1Image(self.turned(cube), self.turned_affine)
        header: Any = nib.Nifti1Header()
        header.set_data_shape(cube.shape)
        header.set_data_dtype(cube.dtype)
        header.set_zooms((*self.grid.voxel_mm, *[1] * (cube.ndim - 3)))
        return nib.Nifti1Image(cube, header.get_base_affine(), header)

    def load_map(self, path: Path) -> Array:
        if self.grid.oriented:
            return super().load_map(path)
        return read_volume(path)[0][self.mask.ravel(order="F")]

    def save_map(
        self, values: Array, path: Path, description: str, background: float = 0.0
    ) -> None:
        image: Any = self.to_image(values)
        image.dataobj[~self.turned(self.mask)] = background
        image.header["descrip"] = description
        image.to_filename(path)

    def neighbours(self, radius_mm: float) -> Any:
        """A spherical stencil: the same steps lead from every voxel to its neighbours."""
        from scipy import sparse

        axes, radius_mm = self.grid.affine[:3, :3], radius_mm + 1e-6
        reach = (radius_mm * np.linalg.norm(np.linalg.inv(axes), axis=1)).astype(int)
        reach = np.minimum(reach, np.array(self.grid.shape) - 1)
        steps = geometry.voxels_of(np.ones(2 * reach + 1, bool)) - reach
        steps = steps[np.linalg.norm(steps @ axes.T, axis=1) <= radius_mm]
        numbers = self.unmask(np.arange(1, self.n_features + 1, dtype=np.int32))
        numbers = np.pad(numbers, np.c_[reach, reach]) - 1
        strides = np.cumprod([1, *numbers.shape[:2]])
        flat, centres = numbers.ravel(order="F"), (self.points[: self.n_features] + reach) @ strides
        members, counts = [], [np.zeros(1, int)]
        for part in np.array_split(centres, 1 + len(centres) * len(steps) // _VALUES_AT_ONCE):
            near = flat[part[:, None] + steps @ strides]
            members.append(near[near >= 0])
            counts.append((near >= 0).sum(axis=1))
        indices, ends = np.concatenate(members), np.cumsum(np.concatenate(counts))
        ends = ends.astype(np.int32) if ends[-1] < 2**31 else ends  # or scipy widens the indices
        return sparse.csr_array((np.ones(len(indices), bool), indices, ends))

    def locations(self) -> list[tuple[Array, Array | None]]:
        return [(np.arange(self.n_features), self.points[: self.n_features] * self.grid.voxel_mm)]

    def adjacency(self) -> Any:
        """Voxels that share a face, as in nilearn and MNE."""
        return geometry.sharing_faces(self.points[: self.n_features])

    def smooth(self, rows: Array, fwhm_mm: float) -> Array:
        sigmas = fwhm_mm / FWHM_PER_SIGMA / self.grid.voxel_mm
        gaussian = SeparableFilter(list(map(_gaussian, self.grid.shape, sigmas))[::-1])
        inside, smoothed = np.flatnonzero(self.mask.T), np.empty(rows.shape, rows.dtype)
        cube = np.zeros(self.mask.T.shape, np.float32)
        for row, out in zip(rows, smoothed, strict=True):
            cube.ravel()[inside] = row
            out[:] = gaussian(cube).take(inside, mode="wrap")  # which checks less
        return smoothed

    def peak(self, feature: int, members: Array) -> dict[str, Any]:
        """The peak in millimetres or, without an orientation, as the indices of its voxel."""
        axes, place = ("i", "j", "k"), self.points[feature]
        if self.grid.oriented:
            axes = ("x_mm", "y_mm", "z_mm")
            place = np.round(nib.affines.apply_affine(self.grid.affine, place), 1)
        return {
            **dict(zip(axes, place.tolist(), strict=True)),
            "n_voxels": len(members),
            "volume_mm3": round(len(members) * float(np.prod(self.grid.voxel_mm))),
        }

    def layouts(self, cnn: str) -> list[InputLayout]:
        places = self.unmask(np.arange(1, self.n_features + 1))
        if cnn == "3d":
            return [InputLayout(slice(0, self.n_features), self.turned(places).copy())]
        ends = np.cumsum(self.mask.sum(axis=(0, 1))).tolist()
        upward = next(index for index, code in enumerate(self.axes) if code in "SI")
        planes = [self.turned(places[:, :, [z]]).squeeze(upward) for z in range(len(ends))]
        return [
            InputLayout(slice(low, high), np.ascontiguousarray(np.maximum(planes[z] - low, 0)))
            for z, (low, high) in enumerate(zip([0, *ends], ends, strict=False))
            if high > low
        ]

    @property
    def mask_image(self) -> nib.Nifti1Image:
        return self.image_of(self.mask.astype(np.uint8))

    def save_mask(self, folder: Path) -> None:
        with atomic(folder / "mask.nii.gz") as scratch:
            self.mask_image.to_filename(scratch)

    def pooled(self, cnn: str) -> Space:
        if cnn == "3d":
            return self
        mask = np.asarray(self.mask.any(axis=2, keepdims=True))
        return VolumeSpace(Grid.of(mask.shape, self.grid.affine), mask, axes=self.axes)

    def __str__(self) -> str:
        return f"{self.n_features:,} brain voxels on a grid of {self.grid}"


@lru_cache(maxsize=8)
def _points(space: VolumeSpace) -> Array:
    """Not kept with the space, since each of a thousand subjects may have their own."""
    return np.concatenate([geometry.voxels_of(space.mask), space.outside])


def knows_sides(space: Space) -> bool:
    """Whether left and right are known, of the space or of what its regions are made of."""
    dense = getattr(space, "dense", space)
    return not isinstance(dense, VolumeSpace) or dense.grid.oriented


def as_volume(space: Space, use: str, otherwise: str) -> VolumeSpace:
    if not isinstance(space, VolumeSpace):
        raise InputError(f"{use} needs voxels on a grid, and the study has {space}. {otherwise}")
    return space


def _gaussian(size: int, sigma: float) -> Array:
    """A Gaussian filter's matrix, cut at four sigmas since denormal numbers are slow."""
    steps = np.abs(np.arange(size) - np.arange(size)[:, None]) / max(sigma, 1e-6)
    weights = np.where(steps <= 4, np.exp(-(np.minimum(steps, 4) ** 2) / 2), 0)
    return (weights / weights.sum(axis=1).max()).astype(np.float32)
