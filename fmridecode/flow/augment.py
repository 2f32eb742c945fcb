"""Random changes to training samples, keyed by seed, epoch and sample and never by timing."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np

from fmridecode.config.settings import Augment
from fmridecode.records import Array, Window

# Keys that keep the random streams of one seed apart.
_JITTER, _VALUES = 11, 12


def first_volumes(
    windows: Sequence[Window], most_volumes: int, seed: int
) -> Callable[[int], Array]:
    """Jitter: for an epoch, each window's first volume, within the clean volumes of its event."""
    rows = [(w.first_volume, w.leeway.start, w.leeway.stop) for w in windows]
    own, start, stop = np.array(rows, int).reshape(-1, 3).T
    free = stop - start > 1
    low = np.where(free, np.maximum(start, own - most_volumes), own)
    high = np.where(free, np.minimum(stop, own + most_volumes + 1), own + 1)
    return lru_cache(4)(
        lambda epoch: np.random.default_rng([seed, _JITTER, epoch]).integers(low, high)
    )


def augment_in_place(x: Array, ids: Array, augment: Augment, seed: int, epoch: int) -> None:
    """The last axis of a sample is time, and the others are space."""
    if not (augment.noise or augment.scale or augment.shift_voxels):
        return
    for sample, index in zip(x.reshape(len(x), *x.shape[1:] or (1,)), ids.tolist(), strict=True):
        random = np.random.default_rng([seed, _VALUES, epoch, index])
        if augment.scale:
            sample *= 1 + random.uniform(-augment.scale, augment.scale)
        if augment.noise:  # the background stays zero, as it is in test samples
            brain = sample != 0
            sample[brain] += augment.noise * random.standard_normal(brain.sum(), np.float32)
        if augment.shift_voxels:
            for axis in range(sample.ndim - 1):
                most = min(augment.shift_voxels, sample.shape[axis] - 1)
                _shift(np.moveaxis(sample, axis, 0), int(random.integers(-most, most + 1)))


def _shift(rows: Array, step: int) -> None:
    """Move along the first axis. Nothing wraps around to the other side of the head."""
    if step < 0:
        rows, step = rows[::-1], -step
    if step:
        rows[step:] = rows[:-step].copy()
        rows[:step] = 0
