"""A flow as a map-style dataset for PyTorch's `DataLoader`, which needs no import of torch."""

from __future__ import annotations

import functools
import io
import multiprocessing
import os
import pickle
import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import cloudpickle
import numpy as np

from fmridecode.errors import InputError
from fmridecode.records import Array

if TYPE_CHECKING:
    from fmridecode.flow.batches import Flow


class TorchDataset:
    """Item `i` is sample `flow.order(epoch)[i]`, with time as its first axis, and its `y`.

    Each process reads through a flow of its own, since locks and sockets cannot be shared.
    """

    def __init__(self, open_flow: Callable[[], Flow]) -> None:
        self._open_flow = open_flow
        self._flows: dict[int, Flow] = {}
        # In shared memory, so that it reaches workers that outlive an epoch.
        self._epoch = multiprocessing.RawValue("q", 0)
        self._length = self._flow.n_samples
        if self._length:
            self[0]  # cleans the runs here, once, rather than in every worker

    def set_epoch(self, epoch: int) -> None:
        """Call before each pass. The flow's order and its augmentation follow the epoch."""
        if epoch < 0:
            raise InputError(f"set_epoch was given {epoch}. Count epochs from 0.")
        self._epoch.value = epoch

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: int) -> tuple[Array, Array]:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[tuple[Array, Array]]:
        """`DataLoader` asks for a whole batch through this."""
        flow, epoch = self._flow, self._epoch.value
        places = np.arange(self._length)[list(map(int, indices))]
        ids = flow.order(epoch)[places]
        items: dict[int, tuple[Array, Array]] = {}
        # Each pass of `repeat` has an augmentation of its own.
        keys = np.array([flow.augmentation_key(epoch, place) for place in places.tolist()])
        for key in np.unique(keys).tolist():
            ((x, y),) = flow.stream([(key, ids[keys == key])])
            x = np.moveaxis(x, -1, 1) if x.ndim > 1 else x[:, None]
            items.update(zip(places[keys == key], zip(x, y, strict=True), strict=True))
        return [items[place] for place in places]

    def __getstate__(self) -> dict[str, Any]:
        """For a worker that is spawned rather than forked."""
        stream = io.BytesIO()
        try:
            _Pickler(stream).dump(self._open_flow)
        except (TypeError, pickle.PicklingError) as error:
            raise InputError(
                f"The flow cannot be sent to a worker process: {error}. Let its loader open such "
                "things itself, or give DataLoader num_workers=0."
            ) from None
        return vars(self) | {"_open_flow": stream.getvalue(), "_flows": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _open_flow=pickle.loads(state["_open_flow"]))

    @property
    def _flow(self) -> Flow:
        if os.getpid() not in self._flows:
            self._flows[os.getpid()] = self._open_flow()
        return self._flows[os.getpid()]


def _new_cache(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


class _Pickler(cloudpickle.Pickler):
    """Sends a study and any loader, even a lambda. Locks, memos and scratch start afresh."""

    _LOCKS = {type(threading.Lock()): threading.Lock, type(threading.RLock()): threading.RLock}
    _CACHE = type(functools.cache(len))

    def reducer_override(self, value: Any) -> Any:
        if type(value) in self._LOCKS:
            return self._LOCKS[type(value)], ()
        if isinstance(value, threading.local):
            return type(value), ()
        if type(value) is self._CACHE:
            return _new_cache, (value.__wrapped__, value.cache_parameters())
        return super().reducer_override(value)
