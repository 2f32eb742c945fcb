"""The default net's convolutions. Saved models store their names, which must never change."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops
from scipy import sparse

from fmridecode.nets.layers import Shape, register
from fmridecode.records import Array


@register
class SeparableFilter(keras.layers.Layer):
    """A strided convolution along each axis in turn, which starts as a Gaussian.

    Each is one product with a banded matrix. On a CPU that is many times faster than a 3D
    convolution of few channels. The channels share the filters.
    """

    def __init__(self, sigma: float, stride: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.sigma, self.stride = sigma, stride

    def build(self, shape: Shape) -> None:
        reach = math.ceil(2.5 * self.sigma)
        bell = np.exp(-((np.arange(-reach, reach + 1) / self.sigma) ** 2) / 2)
        start = keras.initializers.Constant((bell / np.linalg.norm(bell)).tolist())
        self.taps = self.add_weight((len(shape) - 2, len(bell)), start)
        self._bands = []
        for size in shape[1:-1]:
            centres = np.arange((size - 1) % self.stride // 2, size, self.stride)
            offsets = np.arange(size)[:, None] - centres
            self._bands.append((offsets[..., None] == np.arange(-reach, reach + 1)).astype("f"))

    def call(self, x: Any) -> Any:
        _, *sizes, channels = self.compute_output_shape(x.shape)
        values = math.prod(x.shape[1:])
        for axis, band in enumerate(self._bands):
            matrix = ops.sum(ops.convert_to_tensor(band, x.dtype) * self.taps[axis], axis=-1)
            values //= len(band)
            # The first axis goes, and comes back as the last.
            x = ops.matmul(ops.swapaxes(ops.reshape(x, (-1, len(band), values)), 1, 2), matrix)
            values *= band.shape[1]
        x = ops.swapaxes(ops.reshape(x, (-1, channels, math.prod(sizes))), 1, 2)
        return ops.reshape(x, (-1, *sizes, channels))

    def compute_output_shape(self, shape: Shape) -> Shape:
        return (shape[0], *(math.ceil(size / self.stride) for size in shape[1:-1]), shape[-1])


@register
class MeshFilter(keras.layers.Layer):
    """For each of `centres` places, a weighted sum over its `members` neighbours on a mesh.

    The neighbours and their weights are set from the space, and are not trained.
    """

    def __init__(self, centres: int, members: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.centres, self.members = centres, members

    def build(self, _: Shape) -> None:
        size = (self.centres, self.members)
        # As floats, which every strategy can mirror. They are exact up to 2²⁴.
        self.places = self.add_weight(size, "zeros", trainable=False, autocast=False)
        self.shares = self.add_weight((*size, 1), "zeros", trainable=False)

    def call(self, x: Any) -> Any:
        _, size, channels = x.shape
        rows = ops.reshape(ops.swapaxes(x, 0, 1), (size, -1))
        pooled = ops.sum(ops.take(rows, ops.cast(self.places, "int32"), 0) * self.shares, axis=1)
        return ops.swapaxes(ops.reshape(pooled, (self.centres, -1, channels)), 0, 1)

    def compute_output_shape(self, shape: Shape) -> Shape:
        return (shape[0], self.centres, shape[-1])


def constant(values: Array) -> Any:
    """An initializer. Its values are part of a saved model's JSON, and so are kept short."""
    return keras.initializers.Constant(np.round(values.astype(float), 6).tolist())


def stride_for(sizes: Sequence[int], most_places: int) -> int:
    """The smallest stride that leaves at most `most_places` of a grid."""
    stride = 1
    while math.prod(math.ceil(size / stride) for size in sizes) > most_places:
        stride += 1
    return stride


def smoothed(x: Any, most_places: int) -> Any:
    """Smooth a grid, and subsample it no more than it takes."""
    stride = stride_for(x.shape[1:-1], most_places)
    return SeparableFilter(max(0.6, 0.45 * stride), stride)(x)


def mesh_filtered(x: Any, near: Any, subsample: bool, unit_gain: bool = False) -> Any:
    """Pool over `near`, a sparse matrix that marks each feature's adjacent ones and itself.

    A neighbour's weight is the number of two-step paths to it, which falls off like a Gaussian.
    A coarse mesh is not subsampled, and there one step is enough. The variance of white noise is
    kept; or, with `unit_gain`, the value of a constant.
    """
    near, itself = near.astype(np.float32), sparse.eye_array(near.shape[0])
    paths = near[_spread_out(near)] @ near if subsample else near + 3 * itself
    return mesh_pooled(x, paths, 1 if unit_gain else 2)


def mesh_pooled(x: Any, weights: Any, norm: int = 1) -> Any:
    """Apply sparse rows of weights, each scaled to a `norm` of 1. The longest are cut short."""
    weights = weights.tocoo()
    order = np.lexsort((-weights.data, weights.row))
    row, column, weight = weights.row[order], weights.col[order], weights.data[order]
    rank = np.arange(len(row)) - np.searchsorted(row, row)
    members = int(np.quantile(np.bincount(row), 0.9))
    places, shares = np.zeros((2, weights.shape[0], members), np.float32)
    kept = rank < members
    places[row[kept], rank[kept]], shares[row[kept], rank[kept]] = column[kept], weight[kept]
    layer = MeshFilter(weights.shape[0], members)
    x = layer(x)
    layer.set_weights([places, (shares / np.linalg.norm(shares, norm, 1, True))[..., None]])
    return x


def mesh_cells(near: Any, most: int) -> Any:
    """Each cell's members, as a sparse row. Adjacent cells merge while there are over `most`."""
    near = sparse.csr_array(near, dtype=np.float32)
    cells = sparse.eye_array(near.shape[0], dtype=np.float32, format="csr")
    while near.shape[0] > most and len(centres := _spread_out(near)) < near.shape[0]:
        owners, count = near[:, centres].argmax(axis=1).ravel(), near.shape[0]
        merge = sparse.csr_array((np.ones(count, np.float32), (owners, np.arange(count))))
        cells, near = merge @ cells, sparse.csr_array(merge @ near @ merge.T)
    return cells


def _spread_out(near: Any) -> list[int]:
    """A maximal independent set of the adjacency graph, chosen greedily."""
    free, centres = np.ones(near.shape[0], bool), []
    for feature in range(len(free)):
        if free[feature]:
            centres.append(feature)
            free[near.indices[near.indptr[feature] : near.indptr[feature + 1]]] = False
    return centres
