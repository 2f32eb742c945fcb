"""Decoding every neighbourhood, a block at a time and in bounded memory."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Protocol

import numpy as np
from pydantic import BaseModel, ConfigDict

from fmridecode.analyses.neighbourhoods.held_features import HeldFeatures
from fmridecode.analyses.neighbourhoods.labellings import FoldedLabels
from fmridecode.decoders.base import Decoder
from fmridecode.inference.cross_validation import training_of
from fmridecode.inference.permutations import retrained_scores
from fmridecode.records import Array
from fmridecode.samples.base import ArraySamples, Samples
from fmridecode.spaces.regions import flat_space
from fmridecode.transforms.alignment.shared import SharedSamples


class Fitter(Protocol):
    """Cross-validates a decoder in a batch of neighbourhoods."""

    # The most neighbourhoods in a task, and the most in a job that permutes the labels.
    block: ClassVar[int]
    permuted_block: ClassVar[int]

    @property
    def labels(self) -> FoldedLabels: ...

    def batch(self, width: int) -> int:
        """How many neighbourhoods of this many features to take at once."""

    def __call__(self, rows: Array, sizes: Array) -> tuple[Array, list[Array]]:
        """The held-out scores, and the metric under each batch of `labels.shuffled`.

        `rows` is (neighbourhoods, features, samples), with zeros after each one's `sizes` features.
        """


@dataclass(frozen=True, eq=False)
class EachAlone:
    """The general path: any decoder, fitted to one neighbourhood and one fold at a time."""

    labels: FoldedLabels
    # Makes the decoder, from any alignment samples of the neighbourhood.
    decoder_for: Callable[[SharedSamples | None], Decoder]
    shared: SharedSamples | None = None

    block: ClassVar[int] = 16
    permuted_block: ClassVar[int] = 16

    def batch(self, width: int) -> int:
        return 1

    def __call__(self, rows: Array, sizes: Array) -> tuple[Array, list[Array]]:
        labels, target = self.labels, self.labels.samples.target
        samples, decoder = _with_values(labels.samples, rows[0]), self.decoder_for(self.shared)
        scores, retrainers = [], []
        for fold in labels.folds:
            training, test = training_of(fold, samples), samples.take(fold.test)
            fitted = decoder.fit(training)
            scores.append(fitted.predict(test) / fitted.temperature)
            retrainers.append(fitted.retrainer(training.known, test) if labels.draws else None)
        null = []
        for permuted in labels.shuffled():
            each = []
            for fold, retrainer in zip(labels.folds, retrainers, strict=True):
                assert retrainer is not None  # only a net cannot be retrained
                known = permuted.labellings.take(fold.train[retrainer.train])
                refitted = retrained_scores(retrainer, known, target)
                each.append(np.zeros_like(refitted, shape=(len(fold.test), *refitted.shape[1:])))
                each[-1][retrainer.test] = refitted
            null.append(permuted.statistic(np.concatenate(each)[None]))
        return np.concatenate(scores)[None], null


def _with_values(samples: Samples, values: Array) -> Samples:
    """The same samples with only these (features, samples)."""
    values = np.ascontiguousarray(values.T)[:, :, None]
    return ArraySamples(values, samples.table, flat_space(values.shape[1]), samples.target)


class BlockRecord(BaseModel):
    """For each neighbourhood: its measures, its null with the truth first, and any scores."""

    model_config = ConfigDict(arbitrary_types_allowed=True)

    measures: np.ndarray[Any, Any]
    null: np.ndarray[Any, Any]
    scores: np.ndarray[Any, Any]


class BlockDecoder:
    """Decodes blocks of neighbourhoods. `members` is a sparse matrix with a row for each.

    With `shared` samples, each is aligned by its own features, so that no signal crosses its edge.
    """

    def __init__(self, samples: Samples, members: Any, shared: SharedSamples | None = None) -> None:
        self._features, self._shared = HeldFeatures(samples, members), shared
        self._shared_features = HeldFeatures(shared.samples, members) if shared else None

    def decode(
        self, fitter: Fitter, start: int, size: int, threads: int = 1, keep_scores: bool = False
    ) -> BlockRecord:
        block, labels = self._features.block(start, size), fitter.labels
        aligning = self._shared_features.block(start, size) if self._shared_features else None
        # Fill the labels' cached properties before the threads share them.
        labels.measured(labels.samples.y[None, labels.test])
        next(iter(labels.shuffled()), None)

        def decode(batch: Array) -> tuple[Array, Array, Array]:
            if not block.sizes[batch[0]]:
                return _missing(labels, len(batch), keep_scores)
            own = fitter
            if aligning and self._shared and isinstance(fitter, EachAlone):
                values = aligning.values.take(aligning.members(batch)[0], axis=0)
                samples = _with_values(self._shared.samples, values)
                own = replace(fitter, shared=self._shared.of(samples))
            scores, null = own(block.values.take(block.members(batch), axis=0), block.sizes[batch])
            return (
                labels.measured(scores).astype(np.float32),
                np.hstack([np.empty((len(batch), 0)), *null], dtype=np.float16),
                scores if keep_scores else scores[:, :0].copy(),
            )

        measures, null, scores = block.mapped(decode, fitter.batch, threads)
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
