"""Permutation tests of one decoder: with its predictions held fixed, and with retraining."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fmridecode._runtime.progress import progress
from fmridecode._runtime.threads import one_blas_thread
from fmridecode.decoders.base import Decoder, Retrainer
from fmridecode.errors import counted
from fmridecode.inference.corrections import ALPHA, ROUNDING
from fmridecode.inference.exchangeability import Exchangeability
from fmridecode.inference.folds import Fold, directions_of
from fmridecode.inference.schemes import Labellings, Scheme
from fmridecode.inference.scoring import Outputs, Scorer
from fmridecode.inference.statistics import STATISTICS, statistic_of
from fmridecode.records import Array
from fmridecode.samples.base import Samples
from fmridecode.targets.base import Target

_SCORES_AT_ONCE = 2**20
# Of all test samples under a batch of permutations. Past this, the folds are gone through again.
_SCORES_KEPT = 2**24


@dataclass(frozen=True)
class PermutationTest:
    """The observed value of the target's metric, and its values under permuted labels."""

    observed: float
    null: Array
    # How many distinct permutations the design allows.
    n_distinct: int
    approximate: bool = False

    @property
    def p(self) -> float:
        """Phipson and Smyth's (b + 1)/(m + 1), and no less than all permutations would give."""
        reached = np.count_nonzero(self.null >= self.observed - ROUNDING)
        return float(max((1 + reached) / (1 + len(self.null)), 1 / self.n_distinct))


def fixed_null(scorer: Scorer, outputs: Outputs, scheme: Scheme, count: int, seed: int) -> Array:
    """(decoders, 1 + count): the metric with the true labels, and then with permuted ones."""
    kind = STATISTICS[scorer.target.metric]
    scores = kind.compact(outputs.decisions if kind.takes_decisions else outputs.answers)[..., None]
    batches = scheme.batches(range(count), seed, _SCORES_AT_ONCE // scores.size)
    return np.hstack([statistic_of(scorer, batch)(scores) for batch in batches])


def fixed_test(
    scorer: Scorer, outputs: Outputs, scheme: Scheme, count: int, seed: int, variance: float
) -> PermutationTest:
    """Permutation test with the predictions held fixed. `scheme` is of the test samples.

    Without retraining, the null lacks the spread that folds get from training on each other, so
    its variance is multiplied by `variance`.
    """
    n_distinct = scheme.count(retrained=False)
    scores = fixed_null(scorer, outputs, scheme, count, seed)[0].astype(float)
    observed, null = scores[0], np.nan_to_num(scores[1:], nan=scorer.target.chance)
    widened = null.mean() + (null - null.mean()) * np.sqrt(variance)
    return PermutationTest(float(observed), widened, n_distinct, approximate=variance > 1)


def retrained_test(
    decoders: Mapping[int, Decoder],
    samples: Samples,
    folds: Sequence[Fold],
    design: Exchangeability,
    scheme: Scheme,
    count: int,
    seed: int,
) -> PermutationTest | None:
    """Permutation test with retraining, one labelling for all folds.

    `None` if the decoders cannot be retrained.
    """
    target, measures = samples.target, []
    width = STATISTICS[target.metric].compact(samples.y[:1]).size
    size = _SCORES_KEPT // (width * sum(len(fold.test) for fold in folds))
    with one_blas_thread(), progress("Permutations of all folds", (count + 1) * len(folds)) as step:
        for labellings in scheme.batches(range(count), seed, size):
            tested, scores = [], []
            for fold in folds:
                parts = samples.take(fold.known), samples.take(fold.test)
                if (retrainer := decoders[fold.number].retrainer(*parts)) is None:
                    return None
                tested.append(replace(fold, test=fold.test[retrainer.test]))
                known = labellings.take(fold.known[retrainer.train])
                scores.append(retrained_scores(retrainer, known, target, step))
            rows = np.concatenate([fold.test for fold in tested])
            scorer = Scorer(design.take(rows), directions_of(tested))
            measures.append(statistic_of(scorer, labellings.take(rows))(np.vstack(scores)[None])[0])
    observed, *null = np.nan_to_num(np.concatenate(measures).astype(float), nan=target.chance)
    return PermutationTest(float(observed), np.array(null), scheme.count(retrained=True))


def retrained_scores(
    retrainer: Retrainer, known: Labellings, target: Target, step: Callable[[], None] = lambda: None
) -> Array:
    """(test samples, ..., labellings): what the metric's `Statistic` needs of each refit."""
    kind, each = STATISTICS[target.metric], []
    for values, weighted_as in zip(known.values.T, known.weighted_as.T, strict=True):
        y = target.of_numbers(values)
        scores = retrainer.scores(y, target.strata(target.of_numbers(weighted_as)))
        if kind.takes_decisions:
            scores = target.decisions(scores, y.mean(axis=0)).astype(np.float32)
        each.append(kind.compact(scores))
        step()
    return np.stack(each, axis=-1)


def shortage(n_distinct: int, n_drawn: int, scheme: str) -> str | None:
    """The warning for a test whose p cannot reach the usual level, if this is one."""
    if n_distinct < 1 / ALPHA:
        return (
            f"The design allows only {n_distinct} distinct permutations of {scheme}. That is too "
            f"few: p cannot reach {ALPHA:g}, however strong the effect."
        )
    if n_drawn + 1 < 1 / ALPHA:
        few = counted(n_drawn, "permutation")
        return f"With only {few}, p cannot reach {ALPHA:g}. Use --permutations 1000."
    return None
