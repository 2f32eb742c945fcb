"""A simulated head in a scanner: anatomy, responses, noise, drift and motion."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from nibabel.affines import apply_affine
from scipy.ndimage import gaussian_filter1d

from fmridecode.config.presets import HCP_TR_S
from fmridecode.records import Array, Event, Grid
from fmridecode.simulation.design import RATING, REGIONS, SimulatedStudy
from fmridecode.spaces.geometry import at_resolution, canonical, voxels_of
from fmridecode.spaces.resampling import Sampler
from fmridecode.spaces.separable import SeparableFilter

HCP_GRID = Grid.of((91, 109, 91), [[-2, 0, 0, 90], [0, 2, 0, -126], [0, 0, 2, -72], [0, 0, 0, 1]])

# Scanner units, in a brain whose brightness is about 1000.
_BRIGHTNESS = 1000.0
_AIR = 20.0
_RESPONSE = 36.0
# Adaptation makes a brief stimulus evoke more, for each second, than a block does.
_BRIEF_GAIN = 2.0
_SPONTANEOUS = 6.0
_TISSUE_NOISE = 10.0
_THERMAL_NOISE = 10.0
_AIR_NOISE = 1.0
_REGION_SIGMA_MM = 7.0
_SUBJECT_SHIFT_MM = 3.0
_NOISE_SIGMA_MM = 3.5
_NOISE_MEMORY = 0.6
_STEPS_PER_VOLUME = 8


@dataclass(frozen=True)
class Anatomy:
    """Flat volumes with x fastest, and the place of each voxel in millimetres."""

    grid: Grid
    places: Array
    brain: Array
    mean: Array
    # The change of each voxel per millimetre of translation and per radian of rotation.
    motion_maps: Array


@cache
def _template() -> tuple[Array, Grid]:
    from nilearn.datasets import load_mni152_template

    image = load_mni152_template()
    data = np.asarray(image.dataobj, np.float32)[::2, ::2, ::2]
    # T2*-weighted images have little contrast inside the brain.
    data = (data > 0.2 * data.max()) * (1.15 - 0.25 * data / data.max())
    return data.ravel(order="F"), Grid.of(data.shape, image.affine @ np.diag([2, 2, 2, 1]))


@cache
def anatomy(resolution_mm: float, orientation: str) -> Anatomy:
    grid = at_resolution(HCP_GRID, resolution_mm)
    grid = canonical(grid) if orientation == "ras" else grid
    points = voxels_of(np.ones(grid.shape, dtype=bool))
    template, source = _template()
    tissue = np.empty(len(points), np.float32)
    Sampler(source, grid, points).sample(template, tissue)
    mean = _AIR + _BRIGHTNESS * tissue
    places = apply_affine(grid.affine, points).astype(np.float32)
    slopes = np.gradient(mean.reshape(grid.shape, order="F"), *np.diag(grid.affine)[:3])
    gradient = np.column_stack([slope.ravel(order="F") for slope in slopes])
    motion_maps = -np.hstack([gradient, np.cross(places, gradient)]).T.astype(np.float32)
    return Anatomy(grid, places, tissue > 0.4, mean, motion_maps)


def blobs(places: Array, condition: str, voxel_mm: float, shift_mm: Array | float) -> Array:
    """Gaussians of height 1, which widen on a coarse grid as partial volumes would make them."""
    variance = _REGION_SIGMA_MM**2 + voxel_mm**2 / 6
    centres = np.array(REGIONS[condition]) + shift_mm
    return np.max([np.exp(-((places - at) ** 2).sum(axis=1) / (2 * variance)) for at in centres], 0)


def response_map(head: Anatomy, condition: str, shift_mm: Array | float = 0.0) -> Array:
    values, voxel_mm = np.zeros(len(head.brain), np.float32), float(head.grid.voxel_mm[0])
    values[head.brain] = blobs(head.places[head.brain], condition, voxel_mm, shift_mm)
    return values


def _noise_filter(head: Anatomy) -> tuple[SeparableFilter, Array]:
    """A Gaussian filter that gives the brain's bounding box alone, and the brain's places in it."""
    brain = head.brain.reshape(head.grid.shape[::-1])
    box = tuple(slice(along.min(), along.max() + 1) for along in np.nonzero(brain))
    sigma = _NOISE_SIGMA_MM / float(head.grid.voxel_mm[0])
    matrices = [
        gaussian_filter1d(np.eye(size), sigma, axis=0, truncate=2.5)[span]
        for size, span in zip(brain.shape, box, strict=True)
    ]
    return SeparableFilter(matrices, np.float64), np.flatnonzero(brain[box])


class Person(NamedTuple):
    """What a subject keeps from run to run: a strength, an HRF, and where each region lies."""

    strength: float
    peak_s: float
    shifts_mm: dict[str, Array]

    @classmethod
    def of(cls, design: SimulatedStudy, subject: int) -> Person:
        random = np.random.default_rng([design.seed, subject])
        strength = _RESPONSE * design.effect * random.lognormal(0, 0.25)
        strength *= _BRIEF_GAIN if design.timing == "rapid" else 1
        peak_s = float(np.clip(random.normal(5.0, 0.5), 3.5, 6.5))
        shifts = random.normal(0, _SUBJECT_SHIFT_MM, (len(REGIONS), 3))
        return cls(strength, peak_s, dict(zip(REGIONS, shifts, strict=True)))


class Scan:
    """One run of one subject."""

    def __init__(
        self,
        design: SimulatedStudy,
        subject: int,
        events: Sequence[Event],
        n_volumes: int,
        random: np.random.Generator,
    ) -> None:
        self._head = head = anatomy(design.resolution, design.orientation)
        self._random, self._n_volumes = random, n_volumes
        strength, peak_s, shifts = Person.of(design, subject)
        self.motion = self._wander(6, 0.97) * ([0.05] * 3 + [0.0006] * 3)
        maps, courses = [], []
        for condition in sorted({event.condition for event in events}):
            own = [event for event in events if event.condition == condition]
            heights = random.normal(1, 0.2, len(own))
            evoked = self._convolved(own, heights, peak_s, design.extra_delay)
            maps.append(response_map(head, condition, shifts[condition]))
            # A region fluctuates at rest too, which is what makes some windows ambiguous.
            courses.append(strength * evoked + _SPONTANEOUS * self._wander(1, 0.85)[:, 0])
            habit = np.random.default_rng([*condition.encode()]).normal(size=6)
            habit *= 0.15 * design.motion_effect * np.array([1] * 3 + [0.012] * 3)
            self.motion += np.outer(self._convolved(own, heights, peak_s, 0.0), habit)
        if rated := [event for event in events if RATING in event.columns]:
            heights = np.array([float(event.columns[RATING]) for event in rated]) / 5
            evoked = self._convolved(rated, heights, peak_s, design.extra_delay)
            maps.append(response_map(head, RATING, shifts[RATING]))
            courses.append(strength * evoked + _SPONTANEOUS * self._wander(1, 0.85)[:, 0])
        time = np.linspace(-1, 1, n_volumes)
        drift = random.normal(0, 0.005) * time + random.normal(0, 0.001) * time**2
        # Elsewhere there is only the mean. Without those voxels the maps fit the processor's cache.
        self._changing = np.flatnonzero(head.brain | head.motion_maps.any(axis=0))
        self._maps = np.vstack([*maps, head.mean, head.motion_maps]).T[self._changing].T
        self._gains = (1 + drift).astype(np.float32)
        self._courses = np.column_stack([*courses, 1 + drift, self.motion]).astype(np.float32)

    def volumes(self) -> Iterator[Array]:
        head, random = self._head, self._random
        inside, (smooth, in_box) = np.flatnonzero(head.brain), _noise_filter(head)
        tissue, volume = np.zeros(len(inside), np.float32), np.empty_like(head.mean)
        noise = np.empty(2 * len(volume) + len(inside), np.float32)
        white, air, thermal = np.split(noise, [len(volume), 2 * len(volume)])
        for index, weights in enumerate(self._courses):
            random.standard_normal(dtype=np.float32, out=noise)
            fresh = smooth(white.reshape(head.grid.shape[::-1])).take(in_box)
            memory = _NOISE_MEMORY if index else 0.0
            tissue = memory * tissue + math.sqrt(1 - memory**2) / fresh.std() * fresh
            np.multiply(head.mean, self._gains[index], out=volume)
            volume[self._changing] = weights @ self._maps
            volume += np.multiply(air, _AIR_NOISE, out=air)
            volume[inside] += _TISSUE_NOISE * tissue + _THERMAL_NOISE * thermal
            yield np.rint(volume, out=volume).clip(0, 32767, out=volume).astype("<i2")

    def _wander(self, count: int, memory: float) -> Array:
        """First-order autoregressive series of unit variance."""
        steps = self._random.normal(size=(self._n_volumes, count))
        steps[1:] *= math.sqrt(1 - memory**2)
        return np.array(list(accumulate(steps, lambda last, step: memory * last + step)))

    def _convolved(
        self, events: Sequence[Event], heights: Array, peak_s: float, delay_s: float
    ) -> Array:
        step_s = HCP_TR_S / _STEPS_PER_VOLUME
        time = np.arange(self._n_volumes * _STEPS_PER_VOLUME) * step_s - delay_s
        activity = np.zeros(len(time))
        for event, height in zip(events, heights, strict=True):
            activity[(time >= event.onset_s) & (time < event.end_s)] += height
        lag = np.arange(0, 32, step_s)
        rise, dip = (lag**at * np.exp(-lag) / math.gamma(at + 1) for at in (peak_s, peak_s + 10))
        hrf = rise - dip / 6
        return np.convolve(activity, hrf / hrf.sum())[: len(time) : _STEPS_PER_VOLUME]
