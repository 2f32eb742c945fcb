"""What tells simulated conditions apart: the mean response, coupling, or a fine texture."""

from __future__ import annotations

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fmridecode.config.presets import HCP_TR_S
from fmridecode.records import Array, Event
from fmridecode.simulation.anatomy import Head, blobs_at, response_map
from fmridecode.simulation.design import REGIONS, SimulatedStudy
from fmridecode.simulation.noise import THERMAL_NOISE, TISSUE_NOISE

# A map, and its time course. The signal is the sum of their products.
Source = tuple[Array, Array]

# Scanner units, in a brain whose brightness is about 1000.
_RESPONSE = 36.0
_SPONTANEOUS = 6.0
# Adaptation makes a brief stimulus evoke more, for each second, than a block does.
_BRIEF_GAIN = 2.0
_SUBJECT_SHIFT_MM = 3.0
_STEPS_PER_VOLUME = 8


class Person(NamedTuple):
    """What a subject keeps from run to run: a strength, an HRF, and where each region lies."""

    strength: float
    peak_s: float
    shifts_mm: dict[str, Array]
    patch_shift_voxels: Array

    @classmethod
    def of(cls, design: SimulatedStudy, subject: int) -> Person:
        random = np.random.default_rng([design.seed, subject])
        strength = _RESPONSE * design.effect * random.lognormal(0, 0.25)
        strength *= _BRIEF_GAIN if design.timing == "rapid" else 1
        peak_s = float(np.clip(random.normal(5.0, 0.5), 3.5, 6.5))
        shifts = dict(
            zip(REGIONS, random.normal(0, _SUBJECT_SHIFT_MM, (len(REGIONS), 3)), strict=True)
        )
        return cls(strength, peak_s, shifts, random.integers(-2, 3, 3))


@dataclass(frozen=True)
class Activity:
    """What a signal needs to know of one run, and the time courses that it can draw."""

    design: SimulatedStudy
    head: Head
    person: Person
    n_volumes: int
    random: np.random.Generator

    def wander(self, count: int, memory: float) -> Array:
        """First-order autoregressive series of unit variance."""
        steps = self.random.normal(size=(self.n_volumes, count))
        steps[1:] *= math.sqrt(1 - memory**2)
        return np.array(list(itertools.accumulate(steps, lambda last, step: memory * last + step)))

    def convolved(self, events: Sequence[Event], heights: Array, delay_s: float) -> Array:
        """The events' boxcars, convolved with the person's double-gamma HRF."""
        step_s, peak_s = HCP_TR_S / _STEPS_PER_VOLUME, self.person.peak_s
        time = np.arange(self.n_volumes * _STEPS_PER_VOLUME) * step_s - delay_s
        activity = np.zeros(len(time))
        for event, height in zip(events, heights, strict=True):
            activity[(time >= event.onset_s) & (time < event.end_s)] += height
        lag = np.arange(0, 32, step_s)
        rise, dip = (lag**at * np.exp(-lag) / math.gamma(at + 1) for at in (peak_s, peak_s + 10))
        hrf = rise - dip / 6
        return np.convolve(activity, hrf / hrf.sum())[: len(time) : _STEPS_PER_VOLUME]


class Signal(ABC):
    @abstractmethod
    def truth(self, design: SimulatedStudy, head: Head, condition: str) -> Array:
        """The map that a simulated study gives as the condition's true one."""

    def evoked(
        self, run: Activity, condition: str, events: Sequence[Event], heights: Array
    ) -> list[Source]:
        """What one condition's events add to the run."""
        return []

    def ongoing(self, run: Activity, events: Sequence[Event]) -> list[Source]:
        """What goes on throughout the run."""
        return []


class Amplitude(Signal):
    """Each condition raises the signal of its own regions."""

    def truth(self, design: SimulatedStudy, head: Head, condition: str) -> Array:
        return response_map(head, condition)

    def evoked(
        self, run: Activity, condition: str, events: Sequence[Event], heights: Array
    ) -> list[Source]:
        response = run.person.strength * run.convolved(events, heights, run.design.extra_delay)
        # A region fluctuates at rest too, which is what makes some windows ambiguous.
        course = response + _SPONTANEOUS * run.wander(1, 0.85)[:, 0]
        return [(response_map(run.head, condition, run.person.shifts_mm[condition]), course)]


class Texture(Signal):
    """Each condition has a grating of its own orientation, in one patch that all of them share.

    Every event draws the phase anew, so no voxel's mean tells the conditions apart. The first three
    conditions' gratings run along x, y and z, and those of the others along diagonals.
    """

    _CENTRE_MM, _RADIUS_VOXELS, _WAVELENGTHS_VOXELS = (0, -20, 20), 7, (4, 3)
    _SHARE_OF_NOISE = 0.7
    _DIRECTIONS = sorted(
        (step for step in itertools.product((1, 0, -1), repeat=3) if step > (0, 0, 0)),
        key=np.count_nonzero,
    )

    def truth(self, design: SimulatedStudy, head: Head, condition: str) -> Array:
        return self._gratings(design, head, condition, np.zeros(3))[0]

    def evoked(
        self, run: Activity, condition: str, events: Sequence[Event], heights: Array
    ) -> list[Source]:
        gratings = self._gratings(run.design, run.head, condition, run.person.patch_shift_voxels)
        noise = math.hypot(TISSUE_NOISE, THERMAL_NOISE)
        heights = heights * self._SHARE_OF_NOISE * noise * run.person.strength / _RESPONSE
        phases = run.random.uniform(0, 2 * np.pi, len(events))
        return [
            (grating, run.convolved(events, heights * wave(phases), run.design.extra_delay))
            for grating, wave in zip(gratings, (np.cos, np.sin), strict=True)
        ]

    def _gratings(
        self, design: SimulatedStudy, head: Head, condition: str, shift: Array
    ) -> list[Array]:
        """A cosine and a sine, of which a sum has any phase."""
        turn, index = divmod(design.conditions.index(condition), len(self._DIRECTIONS))
        direction = np.divide(self._DIRECTIONS[index], np.linalg.norm(self._DIRECTIONS[index]))
        voxels = (head.places - self._CENTRE_MM) / float(head.grid.voxel_mm[0]) - shift
        patch = head.brain & (np.linalg.norm(voxels, axis=1) <= self._RADIUS_VOXELS)
        angles = 2 * np.pi * voxels @ direction / self._WAVELENGTHS_VOXELS[turn]
        return [(patch * wave(angles)).astype(np.float32) for wave in (np.cos, np.sin)]


class Coupling(Signal):
    """Eight regions fluctuate throughout, and each condition correlates them in its own four pairs.

    No region's mean or variance changes. The pairings are the rounds of a round-robin tournament.
    After its seven rounds they repeat, with some of the pairs anticorrelated.
    """

    # Each has a region in either hemisphere.
    _REGIONS = ("t", "math", "relation", "0bk_body")
    _FLUCTUATION, _MEMORY, _CORRELATION = 25.0, 0.5, 0.6

    def truth(self, design: SimulatedStudy, head: Head, condition: str) -> Array:
        """Each region's height is the number of its pair, from 1 to 4."""
        hubs, pairs = (
            self._hubs(head, dict.fromkeys(self._REGIONS, 0)),
            self._pairs(design, condition),
        )
        numbered = [n * np.maximum(hubs[a], hubs[b]) for n, (a, b, _) in enumerate(pairs, 1)]
        return np.max(numbered, axis=0)

    def ongoing(self, run: Activity, events: Sequence[Event]) -> list[Source]:
        design, hubs = run.design, self._hubs(run.head, run.person.shifts_mm)
        courses, own = run.wander(len(hubs), self._MEMORY), run.wander(len(hubs), self._MEMORY)
        time = np.arange(run.n_volumes) * HCP_TR_S - run.person.peak_s - design.extra_delay
        r = min(0.99, self._CORRELATION * design.effect)
        for event in (event for event in events if event.condition in design.conditions):
            during = (time >= event.onset_s) & (time < event.end_s)
            for a, b, sign in self._pairs(design, event.condition):
                courses[during, a] = own[during, a]
                courses[during, b] = (
                    sign * r * own[during, a] + math.sqrt(1 - r**2) * own[during, b]
                )
        return list(zip(hubs, self._FLUCTUATION * courses.T, strict=True))

    def _hubs(self, head: Head, shifts_mm: dict[str, Array] | dict[str, int]) -> list[Array]:
        centres = [
            np.add(place, shifts_mm[name]) for name in self._REGIONS for place in REGIONS[name]
        ]
        voxel_mm = float(head.grid.voxel_mm[0])
        return [
            (head.brain * blobs_at(head.places, at[None], voxel_mm)).astype("f") for at in centres
        ]

    def _pairs(self, design: SimulatedStudy, condition: str) -> list[tuple[int, int, int]]:
        """Two regions, and the sign of their correlation."""
        turn, first = divmod(design.conditions.index(condition), 7)
        pairs = [(first, 7), *(((first + step) % 7, (first - step) % 7) for step in (1, 2, 3))]
        signs = [(1, 1, 1, 1), (1, 1, -1, -1), (-1, -1, 1, 1), (-1, -1, -1, -1)][turn]
        return [(a, b, sign) for (a, b), sign in zip(pairs, signs, strict=True)]


SIGNALS: dict[str, Signal] = {
    "amplitude": Amplitude(),
    "coupling": Coupling(),
    "texture": Texture(),
}
