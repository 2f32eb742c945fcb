"""A scan's noise: physiological noise that is smooth in space and time, and thermal noise.

A study takes a billion random values, so they are made from raw bits. That is several times faster
than NumPy's normal numbers.
"""

from __future__ import annotations

import math
from functools import cache

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.special import ndtri

from fmridecode.records import Array
from fmridecode.simulation.anatomy import Head
from fmridecode.spaces.separable import SeparableFilter

# Standard deviations in scanner units, in a brain whose brightness is about 1000.
TISSUE_NOISE = 10.0
THERMAL_NOISE = 10.0
_AIR_NOISE = 1.0
_SIGMA_MM = 3.5
# The AR(1) coefficient of the physiological noise.
_MEMORY = 0.6


class Noise:
    """The noise of one run, volume after volume."""

    def __init__(self, head: Head, random: np.random.Generator) -> None:
        self._bits = np.random.SFC64(random.integers(2**63))
        brain = head.brain.reshape(head.grid.shape[::-1])
        box = tuple(slice(along.min(), along.max() + 1) for along in np.nonzero(brain))
        sigma = _SIGMA_MM / float(head.grid.voxel_mm[0])
        matrices = [
            gaussian_filter1d(np.eye(size), sigma, axis=0, truncate=2.5)[span]
            for size, span in zip(brain.shape, box, strict=True)
        ]
        self._smooth, self._in_box = SeparableFilter(matrices), np.flatnonzero(brain[box])
        self._shape = brain.shape
        self._tissue: Array | None = None

    def add_to(self, volumes: Array) -> None:
        """Add to the next (volumes, voxels) of the head, of which the brain's come first."""
        n_brain = len(self._in_box)
        thermal = self._normal(volumes.shape)
        thermal[:, :n_brain] *= THERMAL_NOISE
        thermal[:, n_brain:] *= _AIR_NOISE
        volumes += thermal
        for volume in volumes:
            volume[:n_brain] += self._next_tissue()

    def of_air(self, n_volumes: int) -> Array:
        """One value for each line along x. Gzip then stores the air in next to no room."""
        return _AIR_NOISE * self._normal((n_volumes, math.prod(self._shape[:2])))

    def _next_tissue(self) -> Array:
        """AR(1), whose innovations are uniform white noise under a Gaussian filter."""
        white = self._integers(self._shape, "<i1")
        fresh = self._smooth(white).take(self._in_box, mode="wrap")
        fresh += 0.5  # the mean of a signed byte is -0.5
        fresh *= TISSUE_NOISE / math.sqrt(fresh @ fresh / len(fresh))
        if self._tissue is not None:
            fresh *= math.sqrt(1 - _MEMORY**2)
            fresh += _MEMORY * self._tissue
        self._tissue = fresh
        return fresh

    def _normal(self, shape: tuple[int, ...]) -> Array:
        """Inverse transform sampling, from 16 bits each."""
        return _normal_quantiles().take(self._integers(shape, "<u2"), mode="wrap")

    def _integers(self, shape: tuple[int, ...], dtype: str) -> Array:
        count = math.prod(shape)
        words = self._bits.random_raw(math.ceil(count * np.dtype(dtype).itemsize / 8))
        return np.asarray(words, "<u8").view(dtype)[:count].reshape(shape)


@cache
def _normal_quantiles() -> Array:
    return ndtri((np.arange(2**16) + 0.5) / 2**16).astype(np.float32)
