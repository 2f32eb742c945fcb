"""One volume, from a file or from memory."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np

from fmridecode._runtime.text import reading
from fmridecode.errors import InputError, listed
from fmridecode.records import Array, Axis, Grid, Image, Regions
from fmridecode.sources.images import series
from fmridecode.sources.images.volumes import grid_of

IN_MEMORY = Path("The volume")


@dataclass(frozen=True, eq=False)
class Volume:
    """`values` has one for each column of the image's axis; on a grid, with x fastest."""

    image: Image
    values: Array


def as_volume(source: Any, usual: Sequence[Axis]) -> Volume:
    """A path, a nibabel image, or an array on the one of the `usual` axes that has its shape."""
    if isinstance(source, Volume):
        return source
    if isinstance(source, str | os.PathLike):
        return read_one(Path(source).expanduser())
    if isinstance(source, nib.spatialimages.SpatialImage):
        if source.affine is None or len(source.shape) < 3:
            raise InputError("The volume has no affine, or no three axes. Give a 3D image.")
        _require_one(IN_MEMORY, math.prod(source.shape[3:]))
        axis: Axis = grid_of(source, IN_MEMORY)[0]
        values = np.asanyarray(source.dataobj)
    elif (names := _region_names(source)) is not None:
        axis, values = Regions(names), np.asarray(source)
        _require_one(IN_MEMORY, values.size // len(names))
    else:
        values = np.asarray(source.dataobj if isinstance(source, nib.Cifti2Image) else source)
        axis = _axis_of(values, usual)
    if values.dtype.kind not in "iuf":
        raise InputError(f"A volume holds real numbers, and this one has {values.dtype}.")
    return Volume(Image((IN_MEMORY,), axis, 1, stamps=()), values.ravel(order="F"))


@reading()
def read_one(path: Path) -> Volume:
    image = series.describe((path,))[0]
    _require_one(path, image.n_volumes)
    return Volume(image, series.first_row(image))


def _region_names(source: Any) -> tuple[str, ...] | None:
    """The labels of a pandas Series, or of a DataFrame's columns, unless they only count."""
    labels = source.axes[-1] if hasattr(source, "axes") else []
    return tuple(labels) if len(labels) and all(isinstance(n, str) for n in labels) else None


def _require_one(source: Path, count: int) -> None:
    if count != 1:
        raise InputError(f"{source} holds {count} volumes. Give one at a time.")


def _axis_of(values: Array, usual: Sequence[Axis]) -> Axis:
    """An array has no affine, so only a shape that one grid alone has can place it."""
    shapes = [axis.shape if isinstance(axis, Grid) else (len(axis),) for axis in usual]
    is_row = values.ndim == 2 and len(values) == 1
    shape = values.shape[1:] if is_row else values.shape
    if shapes.count(shape) == 1:
        return usual[shapes.index(shape)]
    cause = f"the training images have {listed(map(str, shapes), 3)}"
    if shape in shapes or not shapes:
        cause = "the training images have several grids, or came from a store or a server"
    raise InputError(
        f"The volume is an array of shape {shape}, and {cause}. Give an image or its path."
    )
