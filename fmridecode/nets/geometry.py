"""What "nearby" means to the default net: on a grid, on a mesh, or in a long list of features."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from keras import layers

from fmridecode.nets.convolutions import (
    constant,
    mesh_cells,
    mesh_filtered,
    mesh_pooled,
    smoothed,
    stride_for,
)
from fmridecode.nets.power import CellPooling, Patches, Square
from fmridecode.records import Array
from fmridecode.spaces.base import Space

# A grid is subsampled to at most this many places, and a mesh of more is thinned once.
_MOST_PLACES = 12_000
_MOST_CELLS = 1500
# Up to this many features that lie on neither are regions.
_MOST_REGIONS = 2000
# In units of the mesh's spacing, the distance within which vertices or voxels are adjacent.
_ADJACENT = 1.3
_PATCH_VOXELS = 5


class Geometry(ABC):
    """Each method takes (batch, places..., channels), and adds its layers to the net."""

    @abstractmethod
    def smoothed(self, x: Any) -> Any:
        """Smooth, and subsample where there are many places."""

    @abstractmethod
    def cells(self, x: Any) -> Any:
        """The means of at most `_MOST_CELLS` compact groups of places."""

    @abstractmethod
    def local_power(self, x: Any) -> Any:
        """The squared responses of learned filters to one channel, pooled over nearby places."""


def geometry_of(places: Sequence[int], space: Space | None) -> Geometry | None:
    """By the shape of a sample without its time. Regions have none: no two count as near."""
    if len(places) > 1:
        return _Grid()
    if space is not None and space.spacing_mm:
        return _Mesh(space.neighbours(_ADJACENT * space.spacing_mm))  # never across two structures
    return _List() if places[0] > _MOST_REGIONS else None


class _Grid(Geometry):
    def smoothed(self, x: Any) -> Any:
        return smoothed(x, _MOST_PLACES)

    def cells(self, x: Any) -> Any:
        stride = stride_for(x.shape[1:-1], _MOST_CELLS)
        return CellPooling(stride)(x) if stride > 1 else x

    def local_power(self, x: Any) -> Any:
        """The energy model (Adelson and Bergen, 1985): pairs of filters, squared and summed."""
        patches = Patches(_PATCH_VOXELS)(x)
        filters = [
            layers.Dense(bank.shape[1], use_bias=False, kernel_initializer=constant(bank))
            for bank in _fourier_pairs([min(_PATCH_VOXELS, size) for size in x.shape[1:-1]])
        ]
        return CellPooling(2)(layers.Add()([Square()(each(patches)) for each in filters]))


@dataclass(eq=False)
class _Mesh(Geometry):
    """`near` is a sparse matrix that marks each feature's adjacent ones and itself."""

    near: Any

    def smoothed(self, x: Any) -> Any:
        return mesh_filtered(x, self.near, x.shape[1] > _MOST_PLACES)

    def cells(self, x: Any) -> Any:
        return mesh_pooled(x, self._cells)

    def local_power(self, x: Any) -> Any:
        """A mesh has no axes, so its filters are radial. They start as three bands of frequency."""
        once = mesh_filtered(x, self.near, subsample=False, unit_gain=True)
        twice = mesh_filtered(once, self.near, subsample=False, unit_gain=True)
        bands = np.array([[0, 0, 1], [0, 2, -2], [1, -2, 1]]).T
        filters = layers.Dense(3, use_bias=False, kernel_initializer=constant(bands))
        return self.cells(Square()(filters(layers.Concatenate()([x, once, twice]))))

    @cached_property
    def _cells(self) -> Any:
        return mesh_cells(self.near, min(_MOST_CELLS, self.near.shape[0] // 8))


class _List(Geometry):
    """Features without coordinates. Those that are close in the file are taken as neighbours."""

    def smoothed(self, x: Any) -> Any:
        return x

    def cells(self, x: Any) -> Any:
        return layers.AveragePooling1D(math.ceil(x.shape[1] / _MOST_CELLS), padding="same")(x)

    def local_power(self, x: Any) -> Any:
        return self.cells(Square()(x))


def _fourier_pairs(sides: list[int]) -> list[Array]:
    """A cosine and a sine for each wave of two voxels or more. Their energy ignores phase."""
    voxels = np.indices(sides).reshape(len(sides), -1).T
    waves = np.array([wave for wave in voxels if tuple(wave) <= tuple(-wave % sides)]) / sides
    waves = waves[np.linalg.norm(waves - np.round(waves), axis=1) <= 0.5]
    angles = 2 * np.pi * voxels @ waves.T
    return [wave(angles) / math.sqrt(len(voxels)) for wave in (np.cos, np.sin)]
