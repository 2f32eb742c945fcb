"""The run that a custom loader is given."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field, fields, replace
from functools import wraps
from typing import Any, Literal, get_args

import nibabel as nib
import numpy as np

from fmridecode.errors import InputError
from fmridecode.records import Array, Run
from fmridecode.samples.base import stacked
from fmridecode.samples.cleaning import as_float
from fmridecode.spaces.base import Space
from fmridecode.spaces.volume import VolumeSpace, as_volume
from fmridecode.storage.voxels import pieces
from fmridecode.study.voxel_source import VoxelSource

_VOLUMES_AT_ONCE, _LONG_ROW = 16, 8192

Order = Literal["C", "F"]


def feature_order(space: Space, order: Order) -> Array | slice:
    """The stored features, which have x fastest, in the order that a user asks for."""
    if order not in get_args(Order):
        raise InputError(f"order is 'C' (nilearn's) or 'F' (x fastest), not {order!r}.")
    return space.public_order if order == "C" else slice(0, space.n_features)


def stored_rows(voxel_source: VoxelSource, index: int) -> Array:
    """A whole run as it is stored, of shape (volumes, columns)."""
    voxel_source.contents([index])
    total, width = voxel_source.n_rows(index), voxel_source.space.n_columns
    # A span comes as (columns, volumes), so those of one long row each need no transposing.
    count = 1 if width >= _LONG_ROW else _VOLUMES_AT_ONCE
    spans = np.array(
        [(index, at, min(count, total - at), 0, width) for at in range(0, total, count)]
    )
    with closing(voxel_source.connect()) as voxels:
        requests = np.array_split(spans, -(-total // _VOLUMES_AT_ONCE))
        return stacked((rows.T for r in requests for rows in pieces(r, voxels.read(r))), total)


@dataclass(frozen=True, eq=False, repr=False)
class LoadedRun(Run):
    """The run that a custom loader is given, with its cleaned data.

    Attributes:
        name: What results call the run: usually its path within the data folder.
        subject: Who was scanned.
        timing: Its `tr_s`, `n_volumes` and `start_s`, the time of the first volume.
        events: Each `Event` of the study's classes.
        image: The `files` and the header's facts; `None` in a store or from a server.
        confounds: The chosen `columns`, their `values`, and the `censored` volumes.
        other_events: Events that are of no class, and are not rest either.
        events_path: The file of the events.
        mask: The file of the run's own mask, if it has one.
        group: The subject's family, if known.
        task: The task, if known.
        session: The session, if known.
        run_label: The run's number, or its direction such as `LR`, if known.
        meshes: The subject's midthickness surfaces, where the folder has them.
        columns: Its further cells of a manifest and of `participants.tsv`, as text.
    """

    voxel_source: VoxelSource = field(kw_only=True)
    _usual_order: Order | None = field(default="C", kw_only=True)

    @classmethod
    def of(cls, run: Run, voxel_source: VoxelSource) -> LoadedRun:
        return cls(**{f.name: getattr(run, f.name) for f in fields(Run)}, voxel_source=voxel_source)

    @property
    def _volume(self) -> VolumeSpace:
        return as_volume(self.voxel_source.space, "A cleaned image", "Use cleaned_voxels().")

    @property
    def affine(self) -> Array:
        """From the voxel indices of the cleaned data to millimetres."""
        return self._volume.turned_affine

    def cleaned_voxels(self, order: Order | None = None) -> Array:
        """Read the cleaned voxels, grayordinates or regions.

        Args:
            order: That of `Study.arrays`: `"C"` is nilearn's, and `"F"` has x fastest. By default
                it is `"C"`; or `"F"` when a model of 1.x is applied, which was trained on that.

        Returns:
            float32, of shape (volumes, features).

        Raises:
            InputError: `order` is unknown, or is not given in a transfer from a model of 1.x.
        """
        if (order := order or self._usual_order) is None:
            raise InputError(
                "The model of from_model was trained when cleaned_voxels() had x fastest. Call it "
                "with order='F', now and whenever you use the new model."
            )
        rows = stored_rows(self.voxel_source, self.voxel_source.index[self.name])
        return as_float(rows[:, feature_order(self.voxel_source.space, order)])

    def cleaned(self) -> Array:
        """Read the cleaned run on the grid of the study's `mask_image`.

        Returns:
            float32, of shape (X, Y, Z, volumes).

        Raises:
            InputError: The study is of surfaces or regions.
        """
        return self._volume.turned(self._cube())

    def cleaned_image(self) -> nib.Nifti1Image:
        """Read the cleaned run as an image, for nilearn.

        Returns:
            `cleaned()` with its `affine` and TR.

        Raises:
            InputError: The study is of surfaces or regions.
        """
        image = self._volume.image_of(self._cube())
        image.header.set_zooms((*image.header.get_zooms()[:3], self.tr))
        image.header.set_xyzt_units("mm", "sec")
        return image

    def _cube(self) -> Array:
        return self._volume.unmask(self.cleaned_voxels("F").T)


def with_usual_order(loader: Callable[..., Any], order: Order | None) -> Callable[..., Any]:
    """The loader, given runs whose `cleaned_voxels` has this default, or none at all."""

    @wraps(loader)
    def load(run: LoadedRun, windows: Any) -> Any:
        return loader(replace(run, _usual_order=order), windows)

    return load
