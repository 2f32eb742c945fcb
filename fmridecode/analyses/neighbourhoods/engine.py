"""Decoding every neighbourhood, a block at a time and in bounded memory."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from pydantic import BaseModel, ConfigDict

from fmridecode._runtime.threads import ordered_map
from fmridecode.analyses.neighbourhoods.labellings import FoldedLabels
from fmridecode.decoders.base import Decoder
from fmridecode.decoders.linear.features import BUDGET_BYTES
from fmridecode.inference.cross_validation import training_of
from fmridecode.inference.permutations import retrained_scores
from fmridecode.records import Array
from fmridecode.samples.base import ArraySamples, Samples
from fmridecode.spaces.regions import flat_space


class Fitter(Protocol):
    @property
    def labels(self) -> FoldedLabels: ...

    @property
    def block(self) -> int:
        """How many neighbourhoods are saved together."""

    def batch(self, width: int) -> int: ...

    def __call__(self, rows: Array) -> tuple[Array, list[Array]]: ...


@dataclass(frozen=True, eq=False)
class EachAlone:
    """The general path: any decoder, fitted to one neighbourhood and one fold at a time."""

    labels: FoldedLabels
    decoder: Decoder

    block = 16

    def batch(self, width: int) -> int:
        return 1

    def __call__(self, rows: Array) -> tuple[Array, list[Array]]:
        labels, target = self.labels, self.labels.samples.target
        values = np.ascontiguousarray(rows[0].T)[:, :, None]
        samples = ArraySamples(values, labels.samples.table, flat_space(rows.shape[1]), target)
        scores, retrainers = [], []
        for fold in labels.folds:
            training, test = training_of(fold, samples), samples.take(fold.test)
            fitted = self.decoder.fit(training)
            scores.append(fitted.predict(test) / fitted.temperature)
            retrainers.append(fitted.retrainer(training.known, test) if labels.draws else None)
        null = []
        for permuted in labels.shuffled():
            each = []
            for fold, again in zip(labels.folds, retrainers, strict=True):
                assert again is not None  # only a net cannot be retrained
                known = permuted.labellings.take(fold.train[again.train])
                own = retrained_scores(again, known, target)
                each.append(np.zeros_like(own, shape=(len(fold.test), *own.shape[1:])))
                each[-1][again.test] = own
            null.append(permuted.statistic(np.concatenate(each)[None]))
        return np.concatenate(scores)[None], null


class BlockRecord(BaseModel):
    """For each neighbourhood: its measures, its null with the truth first, and any scores."""

    model_config = ConfigDict(arbitrary_types_allowed=True)

    measures: np.ndarray[Any, Any]
    null: np.ndarray[Any, Any]
    scores: np.ndarray[Any, Any]


class BlockDecoder:
    """Decodes blocks of neighbourhoods, and holds the features of as many as fit in memory.

    `members` is a sparse matrix with a row per neighbourhood.
    """

    def __init__(self, samples: Samples, members: Any) -> None:
        self._samples, self._members, self._held = samples, members, range(0)

    def decode(self, fitter: Fitter, start: int, threads: int, keep_scores: bool) -> BlockRecord:
        if start not in self._held:
            self._read_from(start, fitter.block)
        labels, own = fitter.labels, self._members[start : start + fitter.block]
        # Their caches fill before the threads.
        labels.measured(labels.samples.y[None, labels.test])
        next(iter(labels.shuffled()), None)
        return _block(
            fitter, self._values, own.indptr, self._place[own.indices], threads, keep_scores
        )

    def _read_from(self, start: int, block: int) -> None:
        (count, width), n_samples = self._members.shape, len(self._samples)
        is_used, stop = np.zeros(width, bool), start
        while stop < count and 4 * n_samples * np.count_nonzero(is_used) <= BUDGET_BYTES:
            is_used[self._members[stop : stop + block].indices] = True
            stop += block
        # Once glibc has freed this much at once, it keeps the batches' memory instead of handing
        # it back to the system each time, which took as long as the arithmetic.
        np.empty(30 * 2**20, np.uint8)
        columns, done = np.flatnonzero(is_used), 0
        self._held, self._place = range(start, stop), np.cumsum(is_used, dtype=np.int32) - 1
        self._values = np.zeros((len(columns) + 1, n_samples), np.float32)  # the last is padding
        for chunk in self._samples.means():
            self._values[:-1, done : done + len(chunk)] = chunk[:, columns].T
            done += len(chunk)


def _block(
    fitter: Fitter, values: Array, ends: Array, features: Array, threads: int, keep_scores: bool
) -> BlockRecord:
    sizes, batches, done = np.diff(ends), [], 0
    order = np.argsort(-sizes, kind="stable")  # those of like size need little padding
    n_present = np.count_nonzero(sizes)  # a region that the subject lacks has no features
    while done < n_present:
        batches.append(order[done : min(n_present, done + fitter.batch(sizes[order[done]]))])
        done += len(batches[-1])

    if done < len(order):
        batches.append(order[done:])

    def decode(batch: Array) -> tuple[Array, Array, Array]:
        if not sizes[batch[0]]:
            return _missing(fitter.labels, len(batch), keep_scores)
        steps = np.arange(sizes[batch[0]])
        own = features.take(ends[batch, None] + steps, mode="clip")
        scores, null = fitter(values.take(np.where(steps < sizes[batch, None], own, -1), axis=0))
        return (
            fitter.labels.measured(scores).astype(np.float32),
            np.hstack([np.empty((len(batch), 0)), *null], dtype=np.float16),
            scores if keep_scores else scores[:, :0].copy(),
        )

    batched = zip(*ordered_map(decode, batches, threads, 4 * threads), strict=True)
    measures, null, scores = (np.concatenate(parts)[np.argsort(order)] for parts in batched)
    return BlockRecord(measures=measures, null=null, scores=scores)


def _missing(labels: FoldedLabels, count: int, keep_scores: bool) -> tuple[Array, Array, Array]:
    """NaN, in the shapes of the measures, the null and the scores."""
    truth = labels.samples.y[None, labels.test]
    n_null = len(labels.draws) + 1 if labels.draws else 0
    return (
        np.full((count, *labels.measured(truth).shape[1:]), np.nan, np.float32),
        np.full((count, n_null), np.nan, np.float16),
        np.full((count, len(labels.test) if keep_scores else 0, truth.shape[2]), np.nan),
    )
