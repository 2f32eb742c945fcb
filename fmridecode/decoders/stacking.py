"""Stacking (Wolpert, 1992): weighing several decoders by their scores on held-out samples."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fmridecode.records import Array
from fmridecode.samples.base import Samples, event_numbers

# How many held-out events the prior weights count for.
_PRIOR_EVENTS = 4.0


@dataclass(frozen=True)
class Stack:
    """Each decoder's scores of the samples `held_out`, and their labels in the scores' units."""

    scores: Sequence[Array]
    y: Array
    held_out: Samples

    def shares(self, prior: Sequence[float]) -> Array:
        """Non-negative weights that minimise the loss, with a ridge penalty towards `prior`."""
        from scipy.optimize import minimize  # which is slow to import

        target, start = self.held_out.target, np.array(prior, float)
        parts, weights = np.stack(self.scores), target.weights(self.y) / len(self.y)
        firmness = _PRIOR_EVENTS / (event_numbers(self.held_out.table).max() + 1)

        def loss(shares: Array) -> tuple[float, Array]:
            losses, slopes = target.loss(np.tensordot(shares, parts, 1), self.y)
            slope = np.tensordot(parts, slopes * weights[:, None], 2)
            gap = shares - start
            return weights @ losses + firmness * gap @ gap, slope + 2 * firmness * gap

        shares = minimize(loss, start, jac=True, bounds=[(0, 20)] * len(start)).x
        return shares if shares.any() else start

    def shares_if_better(self, prior: Sequence[float]) -> Array:
        """As `shares`; but the prior, unless they beat it by Akaike's criterion.

        Windows of one event share their noise, so the log-likelihood is counted in events.
        """
        target, shares = self.held_out.target, self.shares(prior)
        before, after = (
            target.loss(np.tensordot(each, np.stack(self.scores), 1), self.y)[0]
            for each in (prior, shares)
        )
        n_events = event_numbers(self.held_out.table).max() + 1
        gain = n_events * np.average(before - after, weights=target.weights(self.y))
        n_added = np.count_nonzero(shares[np.equal(prior, 0)])
        return shares if gain > max(n_added, 1) else np.array(prior, float)
