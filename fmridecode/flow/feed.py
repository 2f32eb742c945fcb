"""A flow's batches as one object that Python, Keras and tensorpack can each read in their way."""

from __future__ import annotations

import itertools
import sys
import threading
from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING, Any, Self

from fmridecode.flow.dataflow import DataFlow

if TYPE_CHECKING:
    from fmridecode.flow.batches import Batch, Flow

# Each pass that Keras begins has epochs of its own, however far ahead it had read in the last.
_EPOCHS_PER_PASS = 2**20


class Feed(DataFlow):
    """Batches `(x, y)`: an iterator, a tensorpack `DataFlow` and a Keras `PyDataset` at once.

    Keras restarts a plain generator with the two batches that it first saw, and drops those that
    it read ahead. A `PyDataset` is asked for batches by number, so each validation is whole.

    Args:
        flow: The flow to read.
        repeats: Whether iterating goes on from epoch to epoch, or ends after one.
        is_held_out: Whether Keras takes one epoch for all of it, and needs no number of steps.
        depth: The batches that are made ahead. By default, the flow's.
    """

    # What Keras asks of a `PyDataset`. The flow has threads of its own.
    workers, use_multiprocessing, max_queue_size = 1, False, 1

    def __init__(
        self, flow: Flow, repeats: bool, is_held_out: bool, depth: int | None = None
    ) -> None:
        self.classes, self._flow, self._depth = flow.classes, flow, depth
        self._repeats, self._is_held_out = repeats, is_held_out
        self._lock, self._passes = threading.Lock(), itertools.count()
        self._first_epoch = 0
        self.reset_state()

    def reset_state(self) -> None:
        """Start afresh. tensorpack calls this before the first pass, and after a fork."""
        self._iterated: Iterator[Batch] | None = None
        self._numbered: Iterator[Batch] | None = None
        self._next_number = -1

    def __len__(self) -> int:
        """The batches of one epoch."""
        return len(self._flow)

    def __iter__(self) -> Iterator[Batch]:
        return self if self._repeats else self._flow.stream(self._flow.batch_ids(0), self._depth)

    def __next__(self) -> Batch:
        with self._lock:
            if self._iterated is None:
                self._iterated = self._flow.endless(self._depth) if self._repeats else iter(self)
            return next(self._iterated)

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """Passes Keras's `isinstance`. To inherit would import Keras for those who never use it."""
        keras = sys.modules.get("keras")
        return keras.utils.PyDataset if keras else type(self)

    def on_epoch_begin(self) -> None:
        """Keras calls this. The batches' numbers already tell the epoch."""

    def on_epoch_end(self) -> None:
        """Keras calls this, and nothing is left to do."""

    @property
    def num_batches(self) -> int | None:
        return len(self) if self._is_held_out else None

    def __getitem__(self, number: int) -> Batch:
        """Batches are numbered through the epochs. Those that follow this one are made ahead."""
        with self._lock:
            if number == 0:
                self._first_epoch = _EPOCHS_PER_PASS * next(self._passes)
            if self._numbered is None or number != self._next_number:
                self._numbered = self._from(number)
            self._next_number = -1  # a stream that has raised is not read again
            batch = next(self._numbered)
            self._next_number = number + 1
            return batch

    def close(self) -> None:
        """End the flow's threads and its prefetch process."""
        self._flow.close()
        self.reset_state()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        self.close()

    def _from(self, number: int) -> Generator[Batch, None, None]:
        epoch, skipped = divmod(number, len(self))
        epochs = map(self._flow.batch_ids, itertools.count(self._first_epoch + epoch))
        wanted = itertools.islice(itertools.chain.from_iterable(epochs), skipped, None)
        return self._flow.stream(wanted, self._depth)
