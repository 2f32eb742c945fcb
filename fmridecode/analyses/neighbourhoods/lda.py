"""Cross-validated shrinkage LDA for many neighbourhoods at once.

Unlike ridge's, its matrices depend on the labels. So each fold and each permutation is a fit of its
own, and only the neighbourhoods share the calls.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from fmridecode.analyses.neighbourhoods.labellings import FoldedLabels
from fmridecode.config.values import Shrinkage
from fmridecode.decoders.base import Retrainer
from fmridecode.decoders.shrinkage import check_memory, shrinkage_lda
from fmridecode.inference.folds import Fold
from fmridecode.inference.permutations import retrained_scores
from fmridecode.records import Array
from fmridecode.samples.nuisance import regressed
from fmridecode.targets.base import weights_of

_VALUES_AT_ONCE = 2**19


@dataclass(frozen=True, eq=False)
class BatchedLda:
    """The `Fitter` of LDA with a stated shrinkage. Balanced classes have equal priors."""

    labels: FoldedLabels
    shrinkage: Shrinkage

    block: ClassVar[int] = 2048
    permuted_block: ClassVar[int] = 256

    def batch(self, width: int) -> int:
        count, n_classes = self.labels.samples.y.shape
        check_memory(count, int(width))
        # Every sample's scores under a batch of permutations take as much room as more features.
        scores = 8 * n_classes if self.labels.draws else n_classes
        return max(1, _VALUES_AT_ONCE // (count * (width + scores)))

    def __call__(self, rows: Array, sizes: Array) -> tuple[Array, list[Array]]:
        labels, target = self.labels, self.labels.samples.target
        rows, y = np.ascontiguousarray(rows.mT), labels.samples.y

        def by_neighbourhood(scores: Array) -> Array:
            return scores.reshape(len(rows), -1, *scores.shape[1:])

        scores = []
        for fold in labels.folds:
            fit = self._retrainer(rows, sizes, fold)
            scores.append(by_neighbourhood(fit.scores(y[fold.train], target.strata(y[fold.train]))))
        null = []
        for permuted in labels.shuffled():
            each = []
            for fold in labels.folds:
                fit = self._retrainer(rows, sizes, fold)
                known = permuted.labellings.take(fold.train)
                each.append(by_neighbourhood(retrained_scores(fit, known, target)))
            null.append(permuted.statistic(np.concatenate(each, axis=1)))
        return np.concatenate(scores, axis=1), null

    def _retrainer(self, rows: Array, sizes: Array, fold: Fold) -> Retrainer:
        """Its scores are those of the fold's test rows, for one neighbourhood after another."""
        labels = self.labels
        if labels.covariates.size:
            columns = rows.swapaxes(0, 1).reshape(rows.shape[1], -1)
            residuals = regressed(columns, labels.covariates, fold.train)
            rows = residuals.reshape(rows.shape[1], len(rows), -1).swapaxes(0, 1)
        train, test = rows.take(fold.train, axis=1), rows.take(fold.test, axis=1)

        def scores(y: Array, strata: Array) -> Array:
            weights = weights_of(strata, labels.is_balanced)
            fitted = shrinkage_lda(train, y, weights, self.shrinkage, sizes)
            return fitted(test).reshape(-1, y.shape[1])

        return Retrainer(fold.train, fold.test, scores)
