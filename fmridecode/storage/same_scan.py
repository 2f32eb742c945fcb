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
FEWEST_VOLUMES, FEWEST_FEATURES = 16, 32
_MOST_VOLUMES, _MOST_FEATURES = 64, 2048
_LEAST_CORRELATION = 0.25
# Of the variance that was there before the shared components were taken out.
_LEAST_LEFT = 1e-3


def same_scans(files: Sequence[RunFile], n_features: int) -> Iterator[tuple[int, int]]:
    """The pairs of runs, all of one length, that share their noise."""
    changes = np.stack([_changes(file, n_features) for file in files])
    flat = changes.reshape(len(files), -1)
    correlations = flat @ flat.T
    for a, b in itertools.combinations(range(len(files)), 2):
        if correlations[a, b] > _LEAST_CORRELATION and _share_noise(changes[a], changes[b]):
            yield files[a].run, files[b].run


def _changes(file: RunFile, n_features: int) -> Array:
    """Of a stretch from the middle of the run and of the features, with a norm of 1."""
    first, low = (
        max(0, file.n_volumes - _MOST_VOLUMES) // 2,
        max(0, n_features - _MOST_FEATURES) // 2,
    )
    volumes = range(first, min(file.n_volumes, first + _MOST_VOLUMES))
    rows = read_rows(file, volumes, slice(low, min(n_features, low + _MOST_FEATURES)))
    changes = np.diff(as_float(rows), axis=0)
    changes -= changes.mean(axis=0)
    changes /= np.maximum(np.linalg.norm(changes, axis=0), 1e-12)
    return np.asarray(changes / max(np.linalg.norm(changes), 1e-12))


def _share_noise(first: Array, second: Array) -> bool:
    """Their correlation, without the strongest quarter of the components of their mean."""
    components = np.linalg.svd(first + second, full_matrices=False)[2]
    strongest = components[: len(components) // 4]
    first, second = (each - each @ strongest.T @ strongest for each in (first, second))
    left = np.linalg.norm(first) * np.linalg.norm(second)
    return bool(left > _LEAST_LEFT and np.vdot(first, second) > _LEAST_CORRELATION * left)
