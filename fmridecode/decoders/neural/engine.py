"""Where the training step runs. This is one device; `distributed` has the other engines."""

from __future__ import annotations

import json
import math
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from typing import Any, TypeVar

import keras
import numpy as np

from fmridecode._runtime.signals import termination
from fmridecode._runtime.threads import ordered_map
from fmridecode.decoders.neural.backends.base import backend
from fmridecode.decoders.neural.step import Step
from fmridecode.flow.batches import Batch, Flow
from fmridecode.records import Array

T = TypeVar("T")


class Engine:
    """One device. Each of `world` processes has an engine; that of rank 0 is the chief."""

    rank, world = 0, 1

    def __init__(self, strategy: Any = None) -> None:
        self.strategy = strategy
        self.waited_s = 0.0
        self._compiled: tuple[Step, Any] | None = None

    @property
    def is_chief(self) -> bool:
        return self.rank == 0

    @property
    def n_replicas(self) -> int:
        """Among which each batch is shared out."""
        return int(self.strategy.num_replicas_in_sync) if self.strategy else 1

    def has_bfloat16(self) -> bool:
        """Whether every device that computes has it."""
        return not self.total(np.array([0.0 if backend().has_bfloat16() else 1.0]))[0]

    def device(self) -> str:
        """Where the steps run, in words."""
        gpus = backend().gpus()
        return f"GPU ({gpus[0]})" if gpus else "CPU"

    def scope(self) -> AbstractContextManager[Any]:
        """Where the variables that the replicas share are made."""
        return self.strategy.scope() if self.strategy else nullcontext()

    def replicate(self, model: keras.Model) -> keras.Model:
        """The model to train. Call it inside the scope."""
        return model

    def total(self, values: Array) -> Array:
        """All-reduce: the sum over all processes."""
        return values

    def from_chief(self, arrays: Sequence[Array]) -> list[Array]:
        """Broadcast the chief's arrays. The other processes pass arrays of the same shapes."""
        if self.world == 1:
            return list(arrays)
        own = arrays if self.is_chief else map(np.zeros_like, arrays)
        return [self.total(np.asarray(array, float)).astype(array.dtype) for array in own]

    def told_by_chief(self, content: T) -> T:
        """Broadcast the chief's value of anything that JSON can hold."""
        text = np.frombuffer(json.dumps(content).encode(), np.uint8)
        (size,) = self.from_chief([np.array(len(text))])
        told: T = json.loads(self.from_chief([np.resize(text, int(size))])[0].tobytes())
        return told

    def steps(
        self, step: Step, flow: Flow, fold: int, epoch: int, first: int
    ) -> Generator[Array, None, None]:
        """Train from batch `first` on. Yields loss, hits, samples, batches and stop requests."""
        planned, run = list(flow.batch_ids(epoch))[first:], self._compiled_for(step)
        # oneDNN's kernels fail on an empty share, so a batch that is too small for the replicas is
        # repeated. That changes neither its mean gradient nor its batch statistics.
        # PyTorch's batch normalisation likewise refuses a single sample.
        fewest = max(2, self.n_replicas)
        copied = [(key, np.tile(ids, math.ceil(fewest / len(ids)))) for key, ids in planned]
        # Every process knows the whole order, and loads only its share of each batch.
        shares = [(key, ids[self.rank :: self.world]) for key, ids in copied]
        with (
            closing(flow.stream(shares)) as batches,
            # A thread copies the next batch to the device while this one is computed.
            closing(ordered_map(self._stager(), batches, threads=1)) as staged,
        ):
            for (_, ids), (_, whole), (x, y) in zip(
                planned, copied, self._timed(staged), strict=True
            ):
                loss, hits, stop = map(float, run(x, y, len(whole), termination.requested))
                share = len(ids) / len(whole)
                yield np.array([loss * share, hits * share, len(ids), 1, stop])

    def _stager(self) -> Callable[[Batch], tuple[Any, Any]]:
        """What puts a batch where the step reads it."""
        stage = backend().stager()
        return lambda batch: (stage(batch[0]), batch[1])

    def _compiled_for(self, step: Step) -> Any:
        if self._compiled is None or self._compiled[0] is not step:
            self._compiled = step, self._compile(step)
        return self._compiled[1]

    def _timed(self, batches: Iterator[T]) -> Iterator[T]:
        started = time.perf_counter()
        for batch in batches:
            self.waited_s += time.perf_counter() - started
            yield batch
            started = time.perf_counter()

    def _compile(self, step: Step) -> Any:
        update = backend().update(step)
        return lambda x, y, size, stop: [*update(x, y, size), stop]
