"""Our own samples: windows of cleaned voxels, as 3D blocks or as axial slices."""

from __future__ import annotations

import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fmridecode._runtime.resources import memory_advice
from fmridecode.errors import FeedError, InputError
from fmridecode.flow.augment import first_volumes
from fmridecode.flow.batch_memory import BatchMemory
from fmridecode.flow.options import FlowOptions
from fmridecode.records import Array, Window
from fmridecode.samples.cleaning import as_float
from fmridecode.spaces.base import Space
from fmridecode.storage.voxels import Voxels, pieces

_VALUES_AT_ONCE, _VALUES_IN_SLAB = 2**22, 2**19


class Reader(ABC):
    """Turns sample numbers into arrays. Sample `i` is of window `i // per_window`."""

    sample_shape: tuple[int, ...]
    per_window = 1
    # How many runs a shuffle may mix, if loading a sample means loading its whole run.
    runs_at_once: int | None = None

    def __init__(self, windows: Sequence[Window], options: FlowOptions) -> None:
        self.windows, self._options = windows, options
        self._firsts = first_volumes(windows, options.augment.jitter_volumes, options.seed)

    @abstractmethod
    def open(self) -> None:
        """Do the slow work, such as cleaning runs, in the caller's thread."""

    @abstractmethod
    def load(self, ids: Array, epoch: int) -> Array: ...

    @abstractmethod
    def close(self) -> None: ...


class BlockReader(Reader):
    """Only brain voxels travel, as int16. They are put in their places here, at the last moment."""

    def __init__(
        self,
        windows: Sequence[Window],
        run_index: Mapping[str, int],
        space: Space,
        block: int,
        connect: Callable[[], Voxels],
        options: FlowOptions,
    ) -> None:
        super().__init__(windows, options)
        self._run_index, self._block, self._connect = run_index, block, connect
        self._voxels: Voxels | None = None
        self._memory = BatchMemory()
        self._seen: dict[tuple[int, ...], Array] = {}
        self._lock, self._owner = threading.Lock(), os.getpid()
        self._layouts = layouts = space.layouts(options.cnn)
        if options.augment.shift_voxels and layouts[0].places.ndim == 1:
            raise InputError(f"shift_voxels needs a grid, and the study has {space}. Drop it.")
        self.sample_shape, self.per_window = (*layouts[0].places.shape, block), len(layouts)
        self._scatters = [Scatter(layout.places, block) for layout in layouts]
        self._step = max(1, _VALUES_AT_ONCE * self.per_window // (space.n_features * block))

    def open(self) -> None:
        with self._lock:
            # A fork, as tensorpack's process stages make, cannot use its parent's sockets.
            if self._voxels is None or self._owner != os.getpid():
                self._voxels, self._owner = self._connect(), os.getpid()

    @memory_advice("A batch does not fit. Lower --batch-size or --threads.")
    def load(self, ids: Array, epoch: int) -> Array:
        if (voxels := self._voxels) is None:
            raise FeedError("The flow was closed while it was being read.")
        x = self._memory.empty((len(ids), *self.sample_shape))
        for start in range(0, len(ids), self._step):
            chosen = ids[start : start + self._step].tolist()
            stored = self._read(voxels, [self._span(sample, epoch) for sample in chosen])
            for out, sample, piece in zip(x[start:], chosen, stored, strict=False):
                self._scatters[sample % self.per_window](piece, out)
        return x

    def close(self) -> None:
        self._memory.close()
        with self._lock:
            voxels, self._voxels, self._seen = self._voxels, None, {}
        if voxels is not None and self._owner == os.getpid():
            voxels.close()

    def _read(self, voxels: Voxels, spans: list[tuple[int, ...]]) -> list[Array]:
        """With the option `cache`, each span stays in memory once it has been read."""
        seen = self._seen if self._options.cache else {}
        if new := [span for span in dict.fromkeys(spans) if span not in seen]:
            asked = np.array(new)
            seen.update(zip(new, pieces(asked, voxels.read(asked)), strict=True))
        return [seen[span] for span in spans]

    def _span(self, sample: int, epoch: int) -> tuple[int, ...]:
        index, part = divmod(sample, self.per_window)
        window, first = self.windows[index], int(self._firsts(epoch)[index])
        columns = self._layouts[part].columns
        return self._run_index[window.run], first, window.n_volumes, columns.start, columns.stop


class HeldReader(BlockReader):
    """For small samples: the runs are held in memory, and a batch is one indexing of one array."""

    _held: tuple[Array, Array] | None = None

    def open(self) -> None:
        if self._held is not None:
            return
        ends: dict[str, int] = {}
        for window in self.windows:
            last = max(window.first_volume, window.leeway.stop - 1)
            ends[window.run] = max(ends.get(window.run, 0), last + self._block)
        starts = dict(zip(ends, np.cumsum([0, *ends.values()]).tolist(), strict=False))
        (layout,) = self._layouts
        columns = layout.columns
        values = np.zeros((1 + columns.stop - columns.start, sum(ends.values())), np.float32)
        with closing(self._connect()) as voxels:
            for run, count in ends.items():
                span = (self._run_index[run], 0, count, columns.start, columns.stop)
                stored = voxels.read(np.array([span])).reshape(-1, count)
                as_float(stored, out=values[1:, starts[run] : starts[run] + count])
        blocks = sliding_window_view(values[layout.places], self._block, axis=-1)
        self._held = np.moveaxis(blocks, -2, 0), np.array([starts[w.run] for w in self.windows])

    def load(self, ids: Array, epoch: int) -> Array:
        assert self._held is not None
        blocks, starts = self._held
        return np.ascontiguousarray(blocks[starts[ids] + self._firsts(epoch)[ids]])


class ArrayReader(Reader):
    """Samples that are in memory already, as (samples, features, time)."""

    def __init__(
        self, values: Array, windows: Sequence[Window], space: Space, options: FlowOptions
    ) -> None:
        super().__init__(windows, options)
        self._values, self._layouts = values, space.layouts(options.cnn)
        self.sample_shape = (*self._layouts[0].places.shape, values.shape[2])
        self.per_window = len(self._layouts)

    def open(self) -> None:
        """There is nothing to prepare."""

    def load(self, ids: Array, epoch: int) -> Array:
        x = np.zeros((len(ids), *self.sample_shape), np.float32)
        for out, sample in zip(x, ids.tolist(), strict=True):
            row, part = divmod(sample, self.per_window)
            layout = self._layouts[part]
            inside = layout.places > 0
            out[inside] = self._values[row, layout.columns][layout.places[inside] - 1]
        return x

    def close(self) -> None:
        """There is nothing to release."""


class Scatter:
    """Puts a sample's stored features in the `places` of an `InputLayout`.

    Features are stored with x fastest and placed with z fastest. So they are reordered while they
    are still int16, a slab at a time, and the large float32 output is written from start to end.
    """

    def __init__(self, places: Array, n_times: int) -> None:
        flat, step = places.ravel(), max(1, _VALUES_IN_SLAB // n_times)
        self._as_stored = np.array_equal(flat, np.arange(1, len(flat) + 1))
        self._slabs = []
        for start in range(0, len(flat), step):
            inside = (slab := flat[start : start + step]) > 0
            ranks = np.cumsum(inside) * inside
            self._slabs.append((slice(start, start + step), slab[inside] - 1, ranks))

    def __call__(self, stored: Array, out: Array) -> None:
        """From (features, time) into a contiguous (..., time), with 0 as the background."""
        out = out.reshape(-1, out.shape[-1])
        if self._as_stored:
            as_float(stored, out)
            return
        for slab, features, ranks in self._slabs:
            padded = np.empty((1 + len(features), out.shape[1]), np.float32)
            padded[0] = 0
            # Any mode but "raise" spares numpy a check and a buffer.
            as_float(stored.take(features, axis=0, mode="wrap"), padded[1:])
            padded.take(ranks, axis=0, out=out[slab], mode="wrap")
