"""Samples from a user's own loader.

It runs in threads of the calling process, so that any callable works and nothing is pickled.
"""

from __future__ import annotations

import threading
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from fmridecode._runtime.threads import ordered_map
from fmridecode.errors import InputError, LoaderError
from fmridecode.flow.options import FlowOptions
from fmridecode.flow.readers import Reader
from fmridecode.records import Array, Run, Window

_RUNS_AT_ONCE = 8


class CustomReader(Reader):
    """Calls the loader once per run and epoch, and holds only the last few runs' samples."""

    def __init__(
        self,
        windows: Sequence[Window],
        runs: Mapping[str, Run],
        loader: Callable[..., Any],
        options: FlowOptions,
    ) -> None:
        super().__init__(windows, options)
        self._runs, self._loader = runs, loader
        self.runs_at_once = None if options.cache else _RUNS_AT_ONCE
        self._members: dict[str, list[int]] = defaultdict(list)
        self._position = []
        for index, window in enumerate(windows):
            self._position.append(len(self._members[window.run]))
            self._members[window.run].append(index)
        self._held: OrderedDict[tuple[str, int], Future[Array]] = OrderedDict()
        self._lock = threading.Lock()
        if options.cache and options.augment.jitter_volumes:
            raise InputError(
                "A cached loader is called once, so it cannot jitter. Drop one of them."
            )

    @cached_property
    def sample_shape(self) -> tuple[int, ...]:  # type: ignore[override]
        if not self.windows:
            raise InputError("The flow has no windows, so the loader's sample shape is unknown.")
        first, timeout_s = self.windows[0].run, self._options.timeout_s
        (samples,) = ordered_map(lambda run: self._claim(run, 0).result(), [first], 1, 1, timeout_s)
        return samples.shape[1:]

    def open(self) -> None:
        self.sample_shape  # noqa: B018

    def load(self, ids: Array, epoch: int) -> Array:
        names = [self.windows[index].run for index in ids]
        # Claim every run before waiting for any, so that threads share the loading out.
        futures = {name: self._claim(name, epoch) for name in dict.fromkeys(names)}
        x = np.empty((len(ids), *self.sample_shape), np.float32)
        for row, (index, name) in enumerate(zip(ids, names, strict=True)):
            samples = futures[name].result()
            if samples.shape[1:] != self.sample_shape:
                raise LoaderError(
                    f"The loader gave samples of shape {samples.shape[1:]} for run {name}, but "
                    f"{self.sample_shape} for {self.windows[0].run}. Give all runs one shape."
                )
            x[row] = samples[self._position[index]]
        return x

    def close(self) -> None:
        with self._lock:
            self._held.clear()

    def _claim(self, name: str, epoch: int) -> Future[Array]:
        """Load the run, unless another thread has done so or is at it."""
        key = (name, 0 if self._options.cache else epoch)
        with self._lock:
            if key in self._held:
                self._held.move_to_end(key)
                return self._held[key]
            future = self._held[key] = Future()
            room = 2 * _RUNS_AT_ONCE + (self._options.threads or 0)
            if not self._options.cache and len(self._held) > room:
                self._held.popitem(last=False)
        try:
            future.set_result(self._call(name, epoch))
        except BaseException as error:
            future.set_exception(error)
            with self._lock:
                self._held.pop(key, None)
        return future

    def _call(self, name: str, epoch: int) -> Array:
        firsts = self._firsts(epoch)
        windows = [
            replace(self.windows[i], first_volume=int(firsts[i])) for i in self._members[name]
        ]
        count = len(windows)
        try:
            returned = self._loader(self._runs[name], windows)
        except (Exception, SystemExit) as error:
            raise _with_run(error, name) from error
        try:
            samples = np.array(returned, np.float32)  # a copy: the loader may reuse its buffer
        except (TypeError, ValueError) as error:
            raise LoaderError(
                f"The loader's result for run {name} is not an array of numbers of one shape: "
                f"{error}"
            ) from None
        if samples.shape[:1] != (count,):
            got = "None" if returned is None else f"the shape {samples.shape}"
            raise LoaderError(
                f"The loader returned {got} for the {count} windows of run {name}. "
                "It must return one entry per window on axis 0."
            )
        if not np.isfinite(samples).all():
            raise LoaderError(f"The loader returned NaN or infinity for run {name}. Replace them.")
        return samples


def _with_run(error: BaseException, name: str) -> LoaderError:
    """An error that names the run, and that `except` still catches by the loader's own type."""
    message = f"The loader failed on run {name}: {type(error).__name__}: {error}"
    # These two would end the caller's loop or program without a word.
    if not isinstance(error, StopIteration | SystemExit):
        try:
            members = {"__init__": Exception.__init__, "__str__": lambda _: message}
            both: type[LoaderError] = type(
                type(error).__name__, (LoaderError, type(error)), members
            )
            named = both(message)
            named.__dict__.update(error.__dict__)
            return named
        except TypeError:
            pass
    return LoaderError(message)
