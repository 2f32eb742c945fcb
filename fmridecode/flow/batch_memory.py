"""Memory for batches, used again once nothing refers to it."""

from __future__ import annotations

import math
import weakref
from collections import deque
from contextlib import suppress

import numpy as np

from fmridecode.records import Array

_ALIGNMENT = 64
_MOST_SPARES = 2


class BatchMemory:
    """A pool of buffers. The system clears each fresh page, which takes as long as filling it."""

    def __init__(self) -> None:
        self._spares: deque[Array] = deque(maxlen=_MOST_SPARES)

    def empty(self, shape: tuple[int, ...]) -> Array:
        """A float32 array on a 64-byte boundary, which TensorFlow can use without a copy."""
        size, room = math.prod(shape), None
        with suppress(IndexError):
            room = self._spares.pop()
        if room is None or len(room) < 4 * size + _ALIGNMENT:
            room = np.empty(4 * size + _ALIGNMENT, np.uint8)
        # Made from a buffer, this array is the `base` of all its views, so it outlives them.
        flat = np.frombuffer(room.data, np.float32, size, -room.ctypes.data % _ALIGNMENT)
        weakref.finalize(flat, self._spares.append, room).atexit = False
        return flat.reshape(shape)

    def close(self) -> None:
        """Batches that are still held are then freed as any array is."""
        spares, self._spares = self._spares, deque(maxlen=_MOST_SPARES)
        spares.clear()
