"""Decoding every neighbourhood, a block at a time and in bounded memory."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from fmridecode._runtime.threads import ordered_map
from fmridecode.analyses.local.design import Design
from fmridecode.decoders.base import Decoder
from fmridecode.decoders.linear.features import BUDGET_BYTES
from fmridecode.inference.cross_validation import training_of
from fmridecode.records import Array
from fmridecode.samples.base import ArraySamples
from fmridecode.spaces.regions import flat_space


class Fitter(Protocol):
    @property
    def design(self) -> Design: ...

    @property
    def block(self) -> int:
        """How many neighbourhoods are saved together."""

    def batch(self, width: int) -> int: ...

    def __call__(self, rows: Array) -> tuple[Array, list[Array]]: ...


@dataclass(frozen=True, eq=False)
class EachAlone:
    """The general path: any decoder, fitted to one neighbourhood and one fold at a time."""

    design: Design
    decoder: Decoder

    block = 16

    def batch(self, width: int) -> int:
        return 1

    def __call__(self, rows: Array) -> tuple[Array, list[Array]]:
        design, target = self.design, self.design.samples.target
        values = np.ascontiguousarray(rows[0].T)[:, :, None]
        samples = ArraySamples(values, design.samples.table, flat_space(rows.shape[1]), target)
        scores, permuted = [], [np.zeros_like(chunk.tested) for chunk in design.shuffled]
        for number, fold in enumerate(design.folds):
            training, test = training_of(fold, samples), samples.take(fold.test)
            fitted = self.decoder.fit(training)
            scores.append(fitted.predict(test))
            if permuted and (again := fitted.retrainer(training.known, test)):
                places = np.flatnonzero(design.fold_of_test == number)[again.test]
                for found, chunk in zip(permuted, design.shuffled, strict=True):
                    each = np.moveaxis(chunk.y[fold.train[again.train]], 2, 0)
                    found[places] = np.stack([again.scores(y) for y in each], -1)
        null = [
            c.statistic(s[None], target) for c, s in zip(design.shuffled, permuted, strict=True)
        ]
        return np.concatenate(scores)[None], null


@dataclass(frozen=True)
class Block:
    """For each neighbourhood: `Design.measured`, the null with the truth first, and any scores."""

    measures: Array
    null: Array
    scores: Array


def decode_blocks(
    fitter: Fitter, members: Any, starts: Sequence[int], threads: int, keep_scores: bool = False
) -> Iterator[Block]:
    """`members` is a sparse matrix with a row per neighbourhood. Blocks begin at `starts`."""
    design = fitter.design
    # Once glibc has freed this much at once, it keeps the batches' memory instead of handing it
    # back to the system each time, which took as long as the arithmetic.
    np.empty(30 * 2**20, np.uint8)
    design.measured(design.truth.tested.transpose(2, 0, 1))  # its caches fill before the threads
    for stage, columns in _stages(members, starts, fitter.block, len(design.samples)):
        values = np.zeros(
            (len(columns) + 1, len(design.samples)), np.float32
        )  # the last is padding
        done, place = 0, np.zeros(members.shape[1], np.int32)
        place[columns] = np.arange(len(columns))
        for chunk in design.samples.means():
            values[:-1, done : done + len(chunk)] = chunk[:, columns].T
            done += len(chunk)
        for start in stage:
            own = members[start : start + fitter.block]
            yield _block(fitter, values, own.indptr, place[own.indices], threads, keep_scores)


def _stages(
    members: Any, starts: Sequence[int], block: int, n_samples: int
) -> Iterator[tuple[list[int], Array]]:
    """Blocks whose features fit in memory together, and those features."""
    stage, used = [], np.zeros(members.shape[1], bool)
    for start in starts:
        stage.append(start)
        used[members[start : start + block].indices] = True
        if start == starts[-1] or 4 * n_samples * np.count_nonzero(used) > BUDGET_BYTES:
            yield stage, np.flatnonzero(used)
            stage, used = [], np.zeros_like(used)


def _block(
    fitter: Fitter, values: Array, ends: Array, features: Array, threads: int, keep_scores: bool
) -> Block:
    sizes, batches, done = np.diff(ends), [], 0
    order = np.argsort(-sizes, kind="stable")  # those of like size need little padding
    while done < len(order):
        batches.append(order[done : done + fitter.batch(sizes[order[done]])])
        done += len(batches[-1])

    def decode(batch: Array) -> tuple[Array, Array, Array]:
        steps = np.arange(sizes[batch[0]])
        own = features.take(ends[batch, None] + steps, mode="clip")
        scores, null = fitter(values.take(np.where(steps < sizes[batch, None], own, -1), axis=0))
        return (
            fitter.design.measured(scores).astype(np.float32),
            np.hstack([np.empty((len(batch), 0)), *null], dtype=np.float16),
            scores if keep_scores else scores[:, :0].copy(),
        )

    found = zip(*ordered_map(decode, batches, threads, 4 * threads), strict=True)
    return Block(*(np.concatenate(parts)[np.argsort(order)] for parts in found))
