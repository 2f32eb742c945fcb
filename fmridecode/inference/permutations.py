"""Permutation tests that move the labels of whole events, within their own runs."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fmridecode._runtime.progress import progress
from fmridecode._runtime.threads import one_blas_thread
from fmridecode.decoders.base import Decoder
from fmridecode.inference.folds import Fold
from fmridecode.inference.metrics import variance_factor
from fmridecode.records import Array
from fmridecode.samples.base import Samples
from fmridecode.targets.base import Target

# Of one output under one permutation. Past this, the folds are gone through again.
_TALLIES_AT_ONCE = 2**17
# What moves as a whole, and the exchangeability block that it stays in, from the finest.
_SCHEMES = {
    "whole events within runs": (["run", "event"], "run"),
    "whole runs within subjects": (["run"], "subject"),
    "whole subjects": (["subject"], None),
}


@dataclass(frozen=True)
class Shuffler:
    """Labels for samples, permuted by the finest scheme under which any label can move."""

    scheme: str
    _labels: Array
    _blocks: Array
    _units: Array

    @classmethod
    def of(cls, table: pd.DataFrame, y: Array, strata: Array | None = None) -> Shuffler | None:
        """No label moves between `strata`, such as the two sides of cross-decoding."""
        strata = np.zeros(len(y), int) if strata is None else strata
        codes = np.unique(y, axis=0, return_inverse=True)[1].ravel()
        for scheme, (unit, block) in _SCHEMES.items():
            keys = [*(table[column] for column in unit), codes, strata]
            units = table.groupby(keys, sort=False).ngroup().to_numpy()
            first = np.unique(units, return_index=True)[1]
            blocks = table[block].factorize()[0][first] if block else np.zeros(len(first), int)
            blocks = blocks * (strata.max() + 1) + strata[first]
            if len(set(zip(blocks, codes[first], strict=True))) > len(set(blocks)):
                return cls(scheme, y[first], blocks, units)
        return None

    def shuffles(self, count: int, seed: int, start: int = 0) -> Iterator[Array]:
        """`count` permutations of the seed's sequence, from number `start` on."""
        random = np.random.default_rng([seed, 20])
        back = np.argsort(np.argsort(self._blocks, kind="stable"))
        random.bit_generator.advance(start * len(back))  # type: ignore[attr-defined]
        for _ in range(count):
            moved = np.lexsort((random.random(len(back)), self._blocks))[back]
            yield self._labels[moved][self._units]


@dataclass(frozen=True)
class PermutationTest:
    """The observed value of the target's metric, and its values under permuted labels."""

    scheme: str
    observed: float
    null: Array
    approximate: bool = False

    @property
    def p(self) -> float:
        return float((1 + (self.null >= self.observed - 1e-12).sum()) / (1 + len(self.null)))


def fixed_test(
    predictions: pd.DataFrame, target: Target, count: int, seed: int
) -> PermutationTest | None:
    """Permutation test with the predictions held fixed. `None` if no label can move."""
    y, answers = (target.encode(predictions[name]) for name in ("true", "predicted"))
    if (shuffler := Shuffler.of(predictions, y)) is None:
        return None
    scores, origin = np.empty(count + 1), target.origin(y)
    with progress("Permutations without retraining", count + 1) as advance:
        for number, labels in enumerate(itertools.chain([y], shuffler.shuffles(count, seed))):
            scores[number] = target.measure(_tally(target, labels, answers, origin))[target.metric]
            advance()
    factor = variance_factor(predictions)
    # Without retraining, this null lacks the spread that folds get from training on each other.
    null = scores[1:].mean() + (scores[1:] - scores[1:].mean()) * np.sqrt(factor)
    return PermutationTest(shuffler.scheme, float(scores[0]), null, approximate=factor > 1)


def retrained_test(
    decoders: Mapping[int, Decoder],
    samples: Samples,
    folds: Sequence[Fold],
    count: int,
    seed: int,
    strata: Array | None = None,
) -> PermutationTest | None:
    """Permutation test with retraining, one labelling for all folds. `None` if impossible."""
    target, scores = samples.target, []
    if (shuffler := Shuffler.of(samples.table, samples.y, strata)) is None:
        return None
    # The tallies of different folds add up only if they have one origin.
    origin = target.origin(samples.y)
    batch = 1 + _TALLIES_AT_ONCE // len(target.outputs)
    steps = (count + len(range(0, count, batch))) * len(folds)
    with one_blas_thread(), progress("Permutations of all folds", steps) as advance:
        for start in range(0, count, batch):
            totals = np.zeros(())
            for fold in folds:
                parts = samples.take(fold.known), samples.take(fold.test)
                if (retrainer := decoders[fold.number].retrainer(*parts)) is None:
                    return None
                train, test = fold.known[retrainer.train], fold.test[retrainer.test]
                shuffles, tallies = shuffler.shuffles(min(batch, count - start), seed, start), []
                for y in itertools.chain([samples.y], shuffles):
                    tallies.append(_tally(target, y[test], retrainer.scores(y[train]), origin))
                    advance()
                totals = totals + np.array(tallies)
            observed, *null = target.measure(totals)[target.metric]
            scores.append(np.array(null))
    return PermutationTest(shuffler.scheme, float(observed), np.concatenate(scores))


def _tally(target: Target, y: Array, answers: Array, origin: float) -> Array:
    return target.tally(y, answers, np.zeros(len(y), int), origin)[0]
