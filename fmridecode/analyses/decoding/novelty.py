"""Open-set recognition: the probability that a window is of none of a decoder's classes.

A softmax must choose a class, however unlike all of them a window is. Two tests make up for that.
A state that shares little with the classes has scores between theirs. One with a strong pattern of
its own may score anywhere, but makes successive volumes more alike than any training run did.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from fmridecode.decoders.calibration import needed_temperature
from fmridecode.records import Array
from fmridecode.samples.base import event_numbers
from fmridecode.study.samples import StoredSamples
from fmridecode.targets.base import Target

# A class's scores lie along its mean, at this share of it or more. A state that has none lies at 0.
_LEAST_GAIN = 0.75
# The likelihood ratio at which a window is as likely unknown as not. It is raised until at most
# this share of the held-out samples reach it.
_ODDS_OF_KNOWN, _FALSE_ALARMS = 9, 0.05
# In standard deviations of chi-squared: how far from every class a window is unknown anyway.
_FAR = 8
# The prior odds of a class against rest. And a log-likelihood at two standard deviations, which is
# the least that rest has for any scores, and an unknown state anywhere between rest and a class.
_ODDS_OF_TASK, _ANYWHERE = 2, -2.0
_SMALLEST_P = 1e-30
_MOST_PAIRS, _FEWEST_PAIRS, _MARGIN = 200, 10, 0.15


def persistence(before: Array, after: Array) -> Array:
    """The uncentred correlation of cleaned volumes, along their last axis; 0 if one is blank."""
    products = [np.einsum("...v,...v->...", a, b) for a, b in ((before,) * 2, (after,) * 2)]
    lengths = np.sqrt(products[0]) * np.sqrt(products[1])
    return np.asarray(np.einsum("...v,...v->...", before, after) / np.maximum(lengths, 1e-30))


def most_persistence(known: StoredSamples) -> float | None:
    """The 99th percentile of `persistence` between successive training volumes, plus a margin."""
    source = known.voxel_source
    if source.settings.samples != "windows" or known.target.kind != "classes":
        return None
    random, rows, pairs = np.random.default_rng(0), [], []
    for row in np.linspace(0, len(known) - 1, _MOST_PAIRS).astype(int).tolist():
        run = source.as_cleaned(source.index[known.windows[row].run])
        first = int(random.integers(run.n_volumes - 1))
        if run.confounds.censored.isdisjoint((first, first + 1)):
            rows.append(row)
            pairs.append(replace(known.windows[row], first_volume=first, n_volumes=2))
    if len(pairs) < _FEWEST_PAIRS:
        return None
    chunks = replace(known.take(np.array(rows)), windows=pairs, block=2).chunks()
    values = np.concatenate([persistence(chunk[..., 0], chunk[..., 1]) for chunk in chunks])
    return float(np.percentile(values, 99) + _MARGIN)


@dataclass(frozen=True, eq=False)
class HeldOutScores:
    """A Gaussian for each class's held-out log-probabilities, with a pooled covariance.

    `means` are relative to their `centre`, and whitened.
    """

    target: Target
    centre: Array
    whitening: Array
    means: Array
    # The factor that the probabilities still need to be calibrated.
    temperature: float = 1.0
    threshold: float = float(np.log(_ODDS_OF_KNOWN))

    @classmethod
    def of(
        cls, predictions: pd.DataFrame, target: Target, without: Collection[str], balanced: bool
    ) -> Self:
        """The labels of the runs `without` are not read, since those are being decoded.

        If no others were tested, their predicted classes stand in for their true ones.
        """
        others = predictions[~predictions["run"].isin(without)]
        has_labels = others["true"].nunique() == len(target.outputs)
        table = others if has_labels else predictions
        y = target.encode(table["true" if has_labels else "predicted"])
        scores = _log_odds(table[[f"p_{name}" for name in target.outputs]].to_numpy(float))
        size, counts = y.shape[1], y.sum(axis=0)
        means = (y.T @ scores)[counts > 0] / counts[counts > 0, None]
        residuals = scores - y[:, counts > 0] @ means
        # Shrinkage towards a scaled identity, with the weight of one sample for each class.
        spread = max(np.square(residuals).mean(), 1e-4 * np.square(means).mean(), 1e-12)
        covariance = (residuals.T @ residuals + size * spread * np.eye(size)) / (len(y) + size)
        whitening = np.linalg.inv(np.linalg.cholesky(covariance)).T
        centre = means.mean(axis=0) if counts.all() else np.zeros(size)
        model = cls(target, centre, whitening, (means - centre) @ whitening)
        usual = float(np.quantile(model._evidence(scores), 1 - _FALSE_ALARMS))
        events = event_numbers(table)
        factor = needed_temperature(target, scores, y, events, balanced) if has_labels else 1.0
        return replace(model, temperature=factor, threshold=max(model.threshold, usual))

    def states(self, probabilities: Array, background: Array | None) -> Array:
        """For each window, the probabilities of some class, of rest, and of an unknown state.

        `background` has its `Background.log_likelihoods`, if rest is known at all.
        """
        evidence = self._evidence(_log_odds(probabilities))
        at_rest, in_task = (-np.inf, 0.0) if background is None else background.T
        logs = (
            np.zeros(len(evidence)) + in_task,
            np.maximum(evidence, _ANYWHERE) + at_rest - np.log(_ODDS_OF_TASK),
            evidence + np.maximum(in_task, _ANYWHERE) - self.threshold,
        )
        return self.target.answers(np.column_stack(logs))

    def calibrated(self, probabilities: Array) -> Array:
        return self.target.answers(self.temperature * _log_odds(probabilities))

    def _evidence(self, scores: Array) -> Array:
        """The log likelihood ratio of no class to the nearest one."""
        points = (scores - self.centre) @ self.whitening
        lengths = np.maximum(np.square(self.means).sum(axis=1), 1e-12)
        along, to_centre = points @ self.means.T, np.square(points).sum(axis=1)
        gains = np.maximum(along / lengths, _LEAST_GAIN)
        to_class = to_centre - (2 * gains * along - gains**2 * lengths).max(axis=1)
        freedom = scores.shape[1] - 1
        far = freedom + _FAR * np.sqrt(2 * freedom)
        return np.asarray(to_class - np.minimum(to_centre, far)) / 2


def _log_odds(probabilities: Array) -> Array:
    logs = np.log(np.maximum(probabilities, _SMALLEST_P))
    return np.asarray(logs - logs.mean(axis=1, keepdims=True))
