"""Finding one scan that is listed twice, as two echoes or two kinds of preprocessing.

Such runs share their noise, so a decoder that learns one recognises the other. Two scans of one
task share only the response, which has few spatial components. So the test is the correlation of
the changes from volume to volume, once the strongest shared components are taken out.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from fmridecode.records import Array
from fmridecode.samples.cleaning import as_float
from fmridecode.storage.entries import RunFile, read_rows

# Fewer volumes or features than these can correlate so much by chance.
_FEWEST_VOLUMES, _FEWEST_FEATURES = 16, 32
_MOST_VOLUMES, _MOST_FEATURES = 64, 2048
_LEAST_CORRELATION = 0.25
# Of the variance that was there before the shared components were taken out.
_LEAST_LEFT = 1e-3


def same_scans(files: Sequence[RunFile], n_features: int) -> Iterator[tuple[int, int]]:
    """The pairs of runs, all of one length, that share their noise."""
    if files[0].n_volumes < _FEWEST_VOLUMES or n_features < _FEWEST_FEATURES:
        return
    middle = _middle(files[0].n_volumes, n_features)
    changes = np.stack([_changes(read_rows(file, *middle)) for file in files])
    flat = changes.reshape(len(files), -1)
    correlations = flat @ flat.T
    for a, b in itertools.combinations(range(len(files)), 2):
        if correlations[a, b] > _LEAST_CORRELATION and _share_noise(changes[a], changes[b]):
            yield files[a].run, files[b].run


def excerpt(rows: Array) -> Array:
    """What `are_one_scan` needs of a run: its start, which is the same if its end was cut."""
    return rows[:_MOST_VOLUMES, _middle(*rows.shape)[1]].copy()


def are_one_scan(first: Array, second: Array) -> bool:
    count = min(len(first), len(second))
    if count < _FEWEST_VOLUMES or first.shape[1] < _FEWEST_FEATURES:
        return False
    a, b = _changes(first[:count]), _changes(second[:count])
    return bool(np.vdot(a, b) > _LEAST_CORRELATION) and _share_noise(a, b)


def _middle(n_volumes: int, n_features: int) -> tuple[range, slice]:
    """A stretch from the middle of the run, and of the features."""
    first = max(0, n_volumes - _MOST_VOLUMES) // 2
    low = max(0, n_features - _MOST_FEATURES) // 2
    volumes = range(first, min(n_volumes, first + _MOST_VOLUMES))
    return volumes, slice(low, min(n_features, low + _MOST_FEATURES))


def _changes(rows: Array) -> Array:
    """The first differences in time, centred and scaled to a norm of 1."""
    changes = np.diff(as_float(rows), axis=0)
    changes -= changes.mean(axis=0)
    changes /= np.maximum(np.linalg.norm(changes, axis=0), 1e-12)
    return np.asarray(changes / max(np.linalg.norm(changes), 1e-12))


def _share_noise(first: Array, second: Array) -> bool:
    """Correlate two runs, less the strongest quarter of their mean's principal components."""
    components = np.linalg.svd(first + second, full_matrices=False)[2]
    strongest = components[: len(components) // 4]
    first, second = (each - each @ strongest.T @ strongest for each in (first, second))
    left = np.linalg.norm(first) * np.linalg.norm(second)
    return bool(left > _LEAST_LEFT and np.vdot(first, second) > _LEAST_CORRELATION * left)
