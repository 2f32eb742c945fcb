"""Principal components, in which every linear decoder is small and well conditioned."""

from __future__ import annotations

import numpy as np

from fmridecode.records import Array

# Up to this many values, double precision costs nothing that a user would notice.
_MOST_IN_DOUBLE = 2**22


class Components:
    """PCA of weighted, centred rows, from the Gram matrix of whichever side is smaller.

    `scores.T @ diag(weights) @ scores` is `diag(strengths)`. A ridge penalty does not change under
    this rotation, so a decoder that is fitted to the scores is exactly the one of the rows.
    """

    def __init__(self, rows: Array, weights: Array) -> None:
        kind = float if rows.size <= _MOST_IN_DOUBLE else np.float32
        self.weights, root = weights, np.sqrt(weights)[:, None]
        self.centre = (weights / weights.sum()).astype(kind) @ rows
        centred = np.subtract(rows, self.centre, dtype=kind)
        centred *= root.astype(kind)
        wide = rows.shape[1] > len(rows)
        gram = centred @ centred.T if wide else centred.T @ centred
        strengths, axes = np.linalg.eigh(gram.astype(float))
        real = strengths > 10 * np.finfo(kind).eps * strengths[-1]
        self.strengths, axes = strengths[real], axes[:, real]
        self.scores = (axes * np.sqrt(self.strengths) if wide else centred @ axes) / root
        self._axes = axes / np.sqrt(self.strengths) if wide else axes
        self._rows = centred if wide else None

    @property
    def energy(self) -> float:
        """A row's mean squared length, which is the natural unit of a penalty."""
        return max(float(self.strengths.sum() / self.weights.sum()), 1e-30)

    def in_features(self, coefficients: Array) -> Array:
        """Columns of coefficients on the components, as weights on the features."""
        turned = self._axes @ coefficients
        return turned if self._rows is None else self._rows.T @ turned.astype(self._rows.dtype)


def compact(rows: Array) -> Array:
    """Rows at the same distances from each other, in no more columns than there are rows."""
    if rows.shape[1] <= len(rows):
        return rows
    return Components(rows, np.ones(len(rows))).scores
