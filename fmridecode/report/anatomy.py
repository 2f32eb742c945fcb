"""`Anatomy`: the image under a map. It is the user's, or else what the result recorded."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path

import nibabel as nib
import numpy as np

from fmridecode._runtime.progress import log
from fmridecode.errors import InputError
from fmridecode.records import Array, Grid
from fmridecode.results.anatomy import MEAN_IMAGE, fills_mni_brain, is_named_mni
from fmridecode.results.folder import SavedResult
from fmridecode.sources.images.volumes import read_volume
from fmridecode.spaces.base import Space
from fmridecode.spaces.geometry import voxels_of
from fmridecode.spaces.surface import SurfaceSpace
from fmridecode.spaces.volume import VolumeSpace

# Of the brightest tissue. What is darker is taken for the background.
DARK = 0.1
# The grid of the subcortex in HCP's grayordinates, which are in MNI space.
_GRAYORDINATE_GRID = (91, 109, 91)


@dataclass(frozen=True, eq=False)
class Anatomy:
    """`values` run from 0 for black to 1 for white. `name` is for a caption."""

    values: Array = field(repr=False)
    affine: Array
    name: str

    @classmethod
    def read(cls, path: Path, name: str) -> Anatomy:
        values, grid = read_volume(path)
        values = np.nan_to_num(values, posinf=0, neginf=0).astype(np.float32)
        if not (grid.oriented and (values > 0).any()):
            cause = "no value above 0" if grid.oriented else "no orientation"
            raise InputError(f"The anatomy {path} has {cause}. Give a T1 image in the maps' space.")
        return cls.scaled(values.reshape(grid.shape, order="F"), grid.affine, name)

    @classmethod
    def scaled(cls, values: Array, affine: Array, name: str) -> Anatomy:
        """White is the 99th percentile of the positive values."""
        return cls(values / np.percentile(values[values > 0], 99), affine, name)

    @cached_property
    def outline_mm(self) -> Array:
        """Some points of the tissue, which a figure makes room for."""
        step = max(1, max(self.values.shape) // 64)
        voxels = voxels_of(self.values[::step, ::step, ::step] > DARK)
        return nib.affines.apply_affine(self.affine, step * voxels)

    def at(self, places_mm: Array) -> Array:
        """The brightness at (..., 3), by linear interpolation."""
        from scipy.ndimage import map_coordinates

        voxels = nib.affines.apply_affine(np.linalg.inv(self.affine), places_mm)
        is_inside = np.abs(voxels + 0.5 - np.divide(self.values.shape, 2)) * 2 <= self.values.shape
        values = map_coordinates(self.values, np.moveaxis(voxels, -1, 0), order=1, mode="nearest")
        return np.asarray(np.clip(values, 0, 1) * is_inside.all(axis=-1))


@cache
def template() -> Anatomy:
    from nilearn.datasets import load_mni152_template

    image = load_mni152_template()
    values = np.asarray(image.dataobj, np.float32)
    return Anatomy.scaled(values, image.affine, "the MNI152 template")


def given_anatomy(path: Path, space: Space) -> Anatomy:
    """Refuses an image that does not lie where the maps do."""
    anatomy, dense = Anatomy.read(path, path.name), getattr(space, "dense", space)
    if _grid_of(dense) is None:
        raise InputError(f"--anatomy is drawn under voxels, and the study has {space}. Drop it.")
    if isinstance(dense, VolumeSpace):
        places = nib.affines.apply_affine(dense.grid.affine, dense.points[: dense.n_features])
        if not dense.grid.oriented or (anatomy.at(places) > DARK).mean() < 0.5:
            raise InputError(
                f"Most of the study's voxels lie outside the anatomy {path}. Give an image that "
                "is registered to the data."
            )
    return anatomy


def anatomy_of(result: SavedResult) -> Anatomy | None:
    """The underlay, or `None` for the bare mask. A result never copies a T1, which has a face."""
    dense, recorded = getattr(result.space, "dense", result.space), result.record["underlay"]
    if (grid := _grid_of(dense)) is None:
        return None
    if (path := result.settings.anatomy) is not None:
        if path.exists():
            return given_anatomy(path, dense)
        log.warning("The anatomy %s is gone. Give it to `report` as --anatomy.", path)
    if recorded == "mean" and (result.folder / MEAN_IMAGE).exists():
        return Anatomy.read(result.folder / MEAN_IMAGE, "the first run's mean image")
    # Results from a store, and those of formats 1 and 2, record no underlay.
    is_mni = recorded == "template" or is_named_mni(run["name"] for run in result.record["runs"])
    if isinstance(dense, SurfaceSpace):
        is_mni = is_mni or grid.shape == _GRAYORDINATE_GRID
    elif is_mni is None:
        is_mni = fills_mni_brain(dense.mask, grid)
    return template() if is_mni and grid.oriented else None


def _grid_of(space: Space) -> Grid | None:
    if isinstance(space, SurfaceSpace):
        return space.axis.grid
    return space.grid if isinstance(space, VolumeSpace) else None
