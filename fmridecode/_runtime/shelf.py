"""`Shelf`: arrays that cost much to compute, kept within a budget of memory."""

from __future__ import annotations

import os
import tempfile
import threading
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import numpy as np

from fmridecode.errors import InputError

Array = np.ndarray[Any, Any]
Fetch = Callable[[], Array]


class Shelf:
    """The first arrays stay in memory. The rest go to a nameless file in `folder`."""

    def __init__(self, budget_bytes: int, folder: Path | None = None) -> None:
        self._budget_bytes, self._folder, self.n_bytes = budget_bytes, folder, 0
        self._file: IO[bytes] | None = None
        self._lock = threading.Lock()

    def put(self, array: Array) -> Fetch:
        """Keep an array, and return the function that gives it back. Nobody may change it."""
        with self._lock:
            self.n_bytes += array.nbytes
            if self.n_bytes <= self._budget_bytes:
                return lambda: array
            start, shape, dtype = self._write(array), array.shape, array.dtype
        return lambda: self._read(start, np.empty(shape, dtype))

    def _write(self, array: Array) -> int:
        try:
            if self._file is None:
                self._file = tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            start = self._file.seek(0, os.SEEK_END)
            self._file.write(np.ascontiguousarray(array).data)
            self._file.flush()
        except OSError as error:
            raise InputError(
                f"{self._folder or tempfile.gettempdir()} has no room for a temporary file of "
                f"{self.n_bytes / 1e9:.2g} GB ({error.strerror}). Choose another --cache."
            ) from None
        return start

    def _read(self, start: int, out: Array) -> Array:
        with self._lock:
            self._file.seek(start)  # type: ignore[union-attr]
            self._file.readinto(out.data)  # type: ignore[union-attr]
        return out
