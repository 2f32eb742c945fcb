"""`RegionSpace`: named regions, as a file gives them or as means over an atlas."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from fmridecode._runtime.files import write_tsv
from fmridecode.errors import InputError
from fmridecode.records import Array, Axis, Regions
from fmridecode.sources.tables import read_table
from fmridecode.spaces import matching
from fmridecode.spaces.base import MismatchError, Sampling, Space

_ROWS_AT_ONCE = 16


@dataclass(frozen=True, eq=False)
class RegionSpace(Space):
    """One feature per region. Regions have no distances between them."""

    names: tuple[str, ...] = field(repr=False)
    # How many columns the files have, if those have no names and some were left out.
    n_unnamed: int | None = field(default=None, kw_only=True, repr=False)

    feature_noun = "region"
    map_suffix = ".regions.tsv"

    @property
    def n_features(self) -> int:
        return len(self.names)

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(repr(self.names).encode()).hexdigest()

    @property
    def spacing_mm(self) -> None:
        return None

    def sampling(self, axis: Axis, fwhm_mm: float = 0.0) -> Sampling:
        _refuse_distance(fwhm_mm)
        if self.n_unnamed is None:
            columns = matching.region_columns(Regions(self.names), axis)
        else:
            every = matching.region_columns(Regions.numbered(self.n_unnamed), axis)
            columns = every[[int(name) - 1 for name in self.names]]
        return lambda block: matching.taken(block, columns)

    def masked(self, keep: Array) -> RegionSpace:
        is_unnamed = Regions(self.names) == Regions.numbered(self.n_features)
        count = self.n_features if is_unnamed else self.n_unnamed
        return RegionSpace(tuple(compress(self.names, keep)), n_unnamed=count)

    def nearest(self, values: Array, axis: Axis) -> Array:
        raise MismatchError(f"picks voxels or vertices, but the study has {self}. Leave it out.")

    def to_image(self, values: Array) -> Any:
        import pandas as pd

        return pd.DataFrame({"region": self.names, "value": np.asarray(values, np.float32)})

    def save_map(
        self, values: Array, path: Path, description: str, background: float = 0.0
    ) -> None:
        write_tsv(path, ("region", "value"), zip(self.names, values.tolist(), strict=True))

    def save_maps(self, rows: Array, stem: Path, description: str) -> list[tuple[str, int | None]]:
        if Regions(self.names) == Regions.numbered(self.n_features):
            np.save(path := stem.with_suffix(".npy"), rows)
        else:
            write_tsv(path := stem.with_suffix(".tsv"), self.names, rows.astype(str).tolist())
        return [(path.name, index) for index in range(len(rows))]

    def load_map(self, path: Path) -> Array:
        return read_table(path, "region", "value").numbers("value").astype(np.float32)

    def neighbours(self, radius_mm: float) -> Any:
        from scipy import sparse

        _refuse_distance(radius_mm)
        return sparse.eye_array(self.n_features, dtype=bool, format="csr")

    def smooth(self, rows: Array, fwhm_mm: float) -> Array:
        _refuse_distance(fwhm_mm)
        return rows.copy()

    def peak(self, feature: int, members: Array) -> dict[str, Any]:
        return {"region": self.names[feature]}


@lru_cache(4)
def flat_space(size: int) -> RegionSpace:
    """Features that have only a number, such as a loader's or a control's."""
    return RegionSpace(tuple(map(str, range(size))))


@dataclass(frozen=True, eq=False)
class ParcellatedSpace(RegionSpace):
    """Each region is the mean of its `members`, which are features of the `dense` space.

    The dense space's columns outside the brain are kept, for the negative control.
    """

    dense: Space
    members: tuple[Array, ...] = field(repr=False)

    @property
    def n_columns(self) -> int:
        return self.n_features + self.dense.n_columns - self.dense.n_features

    @cached_property
    def digest(self) -> str:
        content = b"|".join(members.astype("<i4").tobytes() for members in self.members)
        return hashlib.sha256(repr((self.names, self.dense.digest)).encode() + content).hexdigest()

    @property
    def distances_digest(self) -> str:
        return self.dense.distances_digest

    def sampling(self, axis: Axis, fwhm_mm: float = 0.0) -> Sampling:
        dense = self.dense.sampling(axis, fwhm_mm)

        def sample(block: Array) -> Array:
            values = dense(block)
            starts = range(0, len(values), _ROWS_AT_ONCE)
            means = np.vstack([self._means(values[i : i + _ROWS_AT_ONCE]) for i in starts])
            return np.hstack([means, values[:, self.dense.n_features :]], dtype=np.float32)

        return sample

    def interpolates(self, axis: Axis) -> bool:
        return self.dense.interpolates(axis)

    def __str__(self) -> str:
        return f"{self.n_features:,} regions' means over {self.dense}"

    @cached_property
    def _sums(self) -> Any:
        from scipy import sparse

        members, ends = np.concatenate(self.members), np.cumsum([0, *map(len, self.members)])
        shape = (self.n_features, self.dense.n_columns)
        return sparse.csr_array((np.ones(len(members)), members, ends), shape=shape)

    def _means(self, values: Array) -> Array:
        """Each region's mean of its finite members, so that one NaN does not cost a region."""
        finite = np.isfinite(values)
        if finite.all():
            return (self._sums @ values.T).T / np.diff(self._sums.indptr)
        with np.errstate(invalid="ignore"):
            return ((self._sums @ np.where(finite, values, 0).T) / (self._sums @ finite.T)).T


def _refuse_distance(mm: float) -> None:
    if mm:
        raise InputError(
            "Regions have no distances between them, so --smooth and --radius do not apply. "
            "Drop the option, or give voxels or vertices."
        )
