"""`Flow`: batches of a study, as a tensorpack `DataFlow` and in the forms that Keras takes."""

from __future__ import annotations

import itertools
import math
import weakref
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from functools import lru_cache, partial
from typing import Any, Self

import numpy as np

from fmridecode._runtime import resources
from fmridecode._runtime.keras_import import import_keras
from fmridecode._runtime.threads import ordered_map
from fmridecode.config.settings import Augment
from fmridecode.errors import InputError
from fmridecode.flow.augment import augment_in_place
from fmridecode.flow.dataflow import DataFlow
from fmridecode.flow.feed import Feed
from fmridecode.flow.options import FlowOptions
from fmridecode.flow.readers import Reader
from fmridecode.records import Array, Window

Batch = tuple[Array, Array]
_PREFETCH_SHARE_OF_MEMORY = 0.1
# Keeps the shuffle's random stream apart from those of augmentation.
_ORDER = 10


class Flow(DataFlow):
    """Batches `(x, y)`, as a tensorpack `DataFlow`. Make one with `Study.flow`.

    `x` is float32, (B, X, Y, Z, block) in 3D, and `y` is one-hot. Each `for` loop is one whole
    epoch, of `len(flow)` batches. Close the flow, or use it in a `with` block, to end its threads
    and its process at once. Reading raises `FeedError` or `LoaderError` if a batch cannot be made.
    """

    def __init__(
        self,
        reader: Reader,
        y: Array,
        classes: Sequence[str],
        options: FlowOptions,
        reopen: Callable[..., Flow],
    ) -> None:
        """`y` has a row for each of the reader's windows, and no column if they have no labels.

        `reopen` makes another flow of the same samples, with the options that it is given changed.
        """
        self._reopen = reopen
        # Whether these are the samples of a validation or test part.
        self.is_held_out = False
        # What a fold's transforms do to a batch in place, given its samples' numbers.
        self.adjustments: list[Callable[[Array, Array], None]] = []
        self.classes = list(classes)
        self.batch_size = options.batch_size
        self._reader, self._options, self._y = reader, options, y.astype(np.float32, copy=False)
        labels = y.argmax(axis=1) if y.size else np.zeros(len(y), int)
        runs = np.unique([window.run for window in reader.windows], return_inverse=True)[1]
        labels = np.repeat(labels, reader.per_window)
        runs = np.repeat(runs, reader.per_window)
        self._order = lru_cache(maxsize=4)(
            lambda epoch: _epoch_order(labels, options, epoch, runs, reader.runs_at_once)
        )
        self.n_samples = len(self._order(0))
        self._epochs = itertools.count()
        self._passes: weakref.WeakSet[Generator[Batch, None, None]] = weakref.WeakSet()
        weakref.finalize(self, reader.close)

    @property
    def sample_shape(self) -> tuple[int, ...]:
        """The shape of `x` without its batch axis."""
        return self._reader.sample_shape

    @property
    def windows(self) -> Sequence[Window]:
        """The flow's windows. Sample `i` is of `windows[i // samples_per_window]`."""
        return self._reader.windows

    @property
    def samples_per_window(self) -> int:
        """In 2D, the number of slices; otherwise 1."""
        return self._reader.per_window

    def __len__(self) -> int:
        return math.ceil(self.n_samples / self.batch_size)

    def __iter__(self) -> Iterator[Batch]:
        return self.stream(self.batch_ids(next(self._epochs)))

    def generator(self) -> Feed:
        """Feed `model.fit`, with `steps_per_epoch=len(flow)` or `validation_steps=len(flow)`.

        Returns:
            An iterator of the batches of epoch after epoch, without end. As `validation_data` it
            gives every sample once in each validation, and for a validation or test part it needs
            no number of steps.

        Raises:
            InputError: The flow has no samples.
        """
        if not self.n_samples:
            raise InputError("The flow has no samples, so it cannot feed a model. Check the split.")
        return Feed(self, repeats=True, is_held_out=self.is_held_out)

    def endless(self, depth: int | None = None) -> Iterator[Batch]:
        """The batches of epoch after epoch."""
        return self.stream(itertools.chain.from_iterable(map(self.batch_ids, self._epochs)), depth)

    def keras_dataset(self) -> Any:
        """Feed Keras on any backend, for training or validation.

        Returns:
            A `keras.utils.PyDataset`.
        """
        import_keras()
        import keras

        flow = self

        class FlowDataset(keras.utils.PyDataset):
            epoch = 0

            def __len__(self) -> int:
                return len(flow)

            def __getitem__(self, index: int) -> Batch:
                return flow.batch(index, self.epoch)

            def on_epoch_end(self) -> None:
                self.epoch += 1

        return FlowDataset(workers=self._threads, max_queue_size=self._depth)

    def tf_dataset(self) -> Any:
        """Feed TensorFlow.

        Returns:
            A `tf.data.Dataset` of known length, which gives the next epoch on each pass.
        """
        import_keras()  # which quietens TensorFlow
        import tensorflow as tf

        shapes = (None, *self.sample_shape), (None, len(self.classes))
        signature = tuple(tf.TensorSpec(shape, tf.float32) for shape in shapes)
        dataset = tf.data.Dataset.from_generator(self.__iter__, output_signature=signature)
        return dataset.apply(tf.data.experimental.assert_cardinality(len(self)))

    def torch_dataset(self) -> Any:
        """Feed PyTorch's `DataLoader`, with any number of workers. The runs are cleaned now.

        Returns:
            A map-style dataset of samples `(x, y)`, in which time is the first axis of `x`. Call
            its `set_epoch(epoch)` before each pass, which the order and the augmentation follow.
        """
        from fmridecode.flow.torch_feed import TorchDataset

        return TorchDataset(partial(self._reopen, prefetch=0, threads=1))

    def order(self, epoch: int) -> Array:
        """Tell an epoch's order, without loading anything.

        Args:
            epoch: Its number, from 0.

        Returns:
            The numbers of its samples.
        """
        return self._order(epoch).copy()

    def batch_ids(self, epoch: int) -> Iterator[tuple[int, Array]]:
        """An epoch's batches as `(augmentation's key, sample numbers)`, with nothing loaded."""
        order, size = self._order(epoch), self.batch_size
        starts = range(0, len(order), size)
        return (
            (self.augmentation_key(epoch, start), order[start : start + size]) for start in starts
        )

    def augmentation_key(self, epoch: int, place: int) -> int:
        """For a place in an epoch's order: the epoch or, with `repeat`, the pass of its batch."""
        passes = 1 if self._options.augment == Augment() else self._options.repeat
        start = place - place % self.batch_size
        return epoch * passes + start * passes // self.n_samples

    def batch(self, index: int, epoch: int = 0) -> Batch:
        """Load any one batch.

        Args:
            index: The batch's number, from 0.
            epoch: The epoch's number, from 0.

        Returns:
            `x, y`.

        Raises:
            IndexError: There is no such batch.
        """
        if not 0 <= index < len(self):
            raise IndexError(f"The flow has {len(self)} batches, and none numbered {index}.")
        start = index * self.batch_size
        ids = self._order(epoch)[start : start + self.batch_size]
        (batch,) = self.stream([(self.augmentation_key(epoch, start), ids)])
        return batch

    def stream(
        self, wanted: Iterable[tuple[int, Array]], depth: int | None = None
    ) -> Generator[Batch, None, None]:
        """Load these batches in the loader threads, in order and `depth` ahead of the caller."""
        batches = self._stream(wanted, depth)
        self._passes.add(batches)
        return batches

    def close(self) -> None:
        """End the flow's threads and its prefetch process."""
        for batches in list(self._passes):
            if not batches.gi_running:  # type: ignore[attr-defined]
                batches.close()
        self._reader.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        order = "shuffled" if self._options.shuffle else "in order"
        return (
            f"Flow({self.n_samples} samples in {len(self)} batches of {self.batch_size}, {order})"
        )

    @property
    def _threads(self) -> int:
        return self._options.threads or resources.default_threads()

    @property
    def _depth(self) -> int:
        if self._options.prefetch:
            return self._options.prefetch
        batch_bytes = 4 * self.batch_size * math.prod(self.sample_shape)
        return resources.how_many_fit(batch_bytes, _PREFETCH_SHARE_OF_MEMORY, self._threads + 1)

    def _stream(
        self, wanted: Iterable[tuple[int, Array]], depth: int | None
    ) -> Generator[Batch, None, None]:
        if self.n_samples:
            self._reader.open()
            depth, timeout_s = depth or self._depth, self._options.timeout_s
            yield from ordered_map(self._load, wanted, self._threads, depth, timeout_s)

    def _load(self, planned: tuple[int, Array]) -> Batch:
        epoch, ids = planned
        x = self._reader.load(ids, epoch)
        for adjust in self.adjustments:
            adjust(x, ids)
        augment_in_place(x, ids, self._options.augment, self._options.seed, epoch)
        return x, self._y[ids // self._reader.per_window]


def _epoch_order(
    labels: Array, options: FlowOptions, epoch: int, runs: Array, runs_at_once: int | None
) -> Array:
    """Sample numbers, from each one's class and run: a pure function of the seed and the epoch.

    With `runs_at_once`, samples mix only within pools of that many runs, so that a loader which
    reads whole runs reads each one once.
    """
    passes = []
    for repeat in range(options.repeat):
        random = np.random.default_rng([options.seed, _ORDER, epoch, repeat])
        ids = _balanced(labels, random) if options.balance else np.arange(len(labels))
        if options.shuffle:
            ids = random.permutation(ids)
            if runs_at_once is not None and len(ids):
                names, which = np.unique(runs, return_inverse=True)
                pools = random.permutation(len(names)) // runs_at_once
                ids = ids[np.argsort(pools[which[ids]], kind="stable")]
        passes.append(ids)
    return np.concatenate(passes)


def _balanced(labels: Array, random: np.random.Generator) -> Array:
    """Random oversampling: rarer classes' samples are repeated evenly, up to the commonest."""
    members = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    most = max(map(len, members), default=0)
    repeated = [np.resize(random.permutation(ids), most) for ids in members]
    return np.sort(np.concatenate([np.empty(0, int), *repeated]))
