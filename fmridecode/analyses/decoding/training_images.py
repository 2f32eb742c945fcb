"""What a result remembers of the images that it was trained on, to compare new ones with."""

from __future__ import annotations

import hashlib
from typing import Any, Self

import numpy as np
from pydantic import BaseModel

from fmridecode.records import Array, Axis, Grayordinates, Grid, Regions
from fmridecode.samples.cleaning import kept_volumes
from fmridecode.sources.images import series
from fmridecode.sources.registration import file_names, spaces_named
from fmridecode.spaces.regions import RegionSpace
from fmridecode.spaces.surface import SurfaceSpace
from fmridecode.storage.space_record import space_from, space_json
from fmridecode.study.study import Study


class TrainingImages(BaseModel):
    """It is empty in formats 1 and 2, and after training on a store or a server."""

    # As the files' names give them.
    spaces: list[str] = []
    grids: list[Grid] = []
    # With `--causal`: the files' vertices or regions, as the record of a space, if all have the
    # same; and the runs by the digests of their first volumes, for a stream that replays one.
    columns: dict[str, Any] | None = None
    first_volumes: dict[str, str] = {}

    @classmethod
    def of(cls, study: Study) -> Self:
        runs = [run for run in study.runs if run.image]
        axes = list(dict.fromkeys(image.axis for run in runs for image in run.images))
        images = cls(
            spaces=sorted(spaces_named(file_names(runs))),
            grids=[axis for axis in axes if isinstance(axis, Grid)],
        )
        if not study.settings.causal:
            return images
        match axes:
            case [Grayordinates() as axis]:
                images.columns = space_json(SurfaceSpace.of(axis, {}))
            case [Regions() as axis]:
                images.columns = space_json(RegionSpace(axis.names))
        for run in runs if study.voxel_source.space.n_features > 1 else ():
            for volume in {0, int(kept_volumes(run).argmax())}:
                first = series.first_row(series.rows(run.series, volume))
                if (np.abs(first) > 0).any():
                    images.first_volumes[volume_digest(first)] = run.name
        return images

    @property
    def axes(self) -> list[Axis]:
        if self.columns is None:
            return list(self.grids)
        space: Any = space_from(self.columns)
        return [Regions(space.names) if isinstance(space, RegionSpace) else space.axis]


def volume_digest(values: Array) -> str:
    """Of the values alone, whatever the order of the file's axes."""
    return hashlib.sha256(np.sort(values.astype("<f4"), axis=None).tobytes()).hexdigest()[:20]
