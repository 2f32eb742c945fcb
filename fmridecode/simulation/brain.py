"""A simulated head in a scanner: its signal, noise, drift and motion."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from fmridecode.records import Array, Event
from fmridecode.simulation.anatomy import AIR, anatomy
from fmridecode.simulation.design import RATING, SimulatedStudy
from fmridecode.simulation.noise import Noise
from fmridecode.simulation.signals import SIGNALS, Activity, Person

_VALUES_AT_ONCE = 2**17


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
        self._random = random
        person = Person.of(design, subject)
        activity = Activity(design, head, person, n_volumes, random)
        self.motion = activity.wander(6, 0.97) * ([0.05] * 3 + [0.0006] * 3)
        by_condition = {
            condition: [event for event in events if event.condition == condition]
            for condition in sorted({event.condition for event in events})
        }
        signal, sources = SIGNALS[design.signal], []
        for condition, own in by_condition.items():
            heights = random.normal(1, 0.2, len(own))
            its_signal = signal if condition in design.conditions else SIGNALS["amplitude"]
            sources += its_signal.evoked(activity, condition, own, heights)
            habit = np.random.default_rng([*condition.encode()]).normal(size=6)
            habit *= 0.15 * design.motion_effect * np.array([1] * 3 + [0.012] * 3)
            self.motion += np.outer(activity.convolved(own, heights, 0.0), habit)
        if rated := [event for event in events if RATING in event.columns]:
            heights = np.array([float(event.columns[RATING]) for event in rated]) / 5
            sources += SIGNALS["amplitude"].evoked(activity, RATING, rated, heights)
        maps, courses = zip(*sources, *signal.ongoing(activity, events), strict=True)
        time = np.linspace(-1, 1, n_volumes)
        drift = random.normal(0, 0.005) * time + random.normal(0, 0.001) * time**2
        # Elsewhere there is only air. Without those voxels the maps fit the processor's cache.
        in_head = head.brain | (head.mean > AIR) | head.motion_maps.any(axis=0)
        # The brain's voxels come first.
        self._voxels = np.concatenate(
            list(map(np.flatnonzero, (head.brain, in_head & ~head.brain)))
        )
        self._maps = np.vstack([*maps, head.mean, head.motion_maps]).take(self._voxels, axis=1)
        self._gains = (1 + drift).astype(np.float32)
        self._courses = np.column_stack([*courses, 1 + drift, self.motion]).astype(np.float32)

    def blocks(self) -> Iterator[Array]:
        """The run's int16 volumes, a few at a time, each flat with x fastest."""
        head, noise = self._head, Noise(self._head, self._random)
        step = max(1, _VALUES_AT_ONCE // len(self._voxels))
        for start in range(0, len(self._courses), step):
            courses, gains = self._courses[start : start + step], self._gains[start : start + step]
            values = courses @ self._maps
            noise.add_to(values)
            air = _stored(AIR * gains[:, None] + noise.of_air(len(gains)))
            volumes = np.repeat(air, head.grid.shape[0], axis=1)
            for volume, own in zip(volumes, _stored(values), strict=True):
                volume[self._voxels] = own
            yield volumes


def _stored(values: Array) -> Array:
    return np.rint(values, out=values).clip(0, 32767, out=values).astype("<i2")
