"""A separable filter of small volumes, as products of matrices: several times scipy's speed."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from fmridecode.records import Array

# Each band of this many outputs reads only the inputs near it.
_BAND = 16


class SeparableFilter:
    """One (outputs, inputs) matrix for each axis of a C-ordered volume.

    It reuses its buffers, so it belongs to one thread, and each result is overwritten by the next.
    """

    def __init__(self, matrices: Sequence[Array]) -> None:
        self._box = tuple(map(_span, matrices))
        kept = [matrix[:, span] for matrix, span in zip(matrices, self._box, strict=True)]
        shape = [matrix.shape[1] for matrix in kept]
        size = math.prod(max(matrix.shape) for matrix in kept)
        buffers = np.empty((2, size), np.float32)
        self._input = buffers[0, : math.prod(shape)].reshape(shape)
        self._products: list[tuple[Array, Array, Array]] = []
        # Each step filters the first axis and moves it to the end, so that BLAS gets tall matrices.
        for step, matrix in enumerate(kept):
            source = buffers[step % 2, : math.prod(shape)].reshape(shape[0], -1).T
            shape = [*shape[1:], len(matrix)]
            self._result = buffers[1 - step % 2, : math.prod(shape)]
            for start in range(0, len(matrix), _BAND):
                near = _span(band := matrix[start : start + _BAND])
                weights = np.ascontiguousarray(band[:, near].T, np.float32)
                out = self._result.reshape(-1, len(matrix))[:, start : start + _BAND]
                self._products.append((source[:, near], weights, out))

    def __call__(self, volume: Array) -> Array:
        """The filtered volume, flat and in float32."""
        self._input[:] = volume[self._box]
        for source, weights, out in self._products:
            np.matmul(source, weights, out=out)
        return self._result


def _span(matrix: Array) -> slice:
    used = np.flatnonzero(matrix.any(axis=0))
    return slice(used[0], used[-1] + 1)
