"""Cutting a space into compact pieces of about one size, each of which is aligned alone."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from fmridecode.records import Array
from fmridecode.spaces.base import Space

PIECE_SIZE = 100
# Up to so many features that have no places, such as an atlas's regions, are one piece.
MOST_IN_ONE = 512
_PROFILE_AXES = 8


def pieces_of(space: Space, template: Array) -> Array:
    """(pieces, size) of features, padded with -1. No piece spans two structures.

    Features without coordinates are placed by their responses in the group's `template`.
    """
    pieces: list[Array] = []
    for features, coordinates in space.locations():
        if coordinates is None and space.n_features <= MOST_IN_ONE:
            pieces.append(features)
        else:
            places = _profiles(template[:, features]) if coordinates is None else coordinates
            pieces += [features[rows] for rows in _halved(np.arange(len(features)), places)]
    padded = np.full((len(pieces), max(map(len, pieces))), -1)
    for row, piece in zip(padded, pieces, strict=True):
        row[: len(piece)] = np.sort(piece)
    return padded


def _halved(rows: Array, places: Array) -> Iterator[Array]:
    """The leaves of a k-d tree, which cuts each time across the widest axis."""
    if (count := math.ceil(len(rows) / PIECE_SIZE)) == 1:
        yield rows
        return
    own = places[rows]
    order = rows[np.argsort(own[:, np.ptp(own, axis=0).round(3).argmax()], kind="stable")]
    for half in np.split(order, [len(rows) * (count // 2) // count]):
        yield from _halved(half, places)


def _profiles(template: Array) -> Array:
    """Each feature's loadings on the template's leading principal components."""
    from sklearn.utils.extmath import randomized_svd

    _, sizes, axes = randomized_svd(template, min(_PROFILE_AXES, *template.shape), random_state=0)
    return np.asarray(axes.T * sizes)
