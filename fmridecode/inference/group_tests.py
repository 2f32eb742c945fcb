"""Tests over subjects who were decoded alone, and whose scores are therefore independent."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy.special import betaincinv, stdtr

from fmridecode.inference.intervals import t_reach
from fmridecode.records import Array

ALPHA = 0.05
_MOST_FLIPS = 1024


def mean_interval(scores: Sequence[float], limits: Sequence[float]) -> list[float] | None:
    """The 95% t interval. Scores that do not vary give none."""
    if not np.ptp(scores) > 1e-12:
        return None
    reach = t_reach(np.var(scores, ddof=1) / len(scores), len(scores))
    mean = float(np.mean(scores))
    return [max(mean - reach, limits[0]), min(mean + reach, limits[1])]


def p_above(scores: Sequence[float], chance: float) -> float | None:
    """Of a one-sided t-test; or, where the scores are all the same, of the sign test."""
    if len(scores) < 2:
        return None
    if not np.ptp(scores) > 1e-12:
        return 0.5 ** len(scores) if scores[0] > chance + 1e-12 else 1.0
    t = (np.mean(scores) - chance) / np.sqrt(np.var(scores, ddof=1) / len(scores))
    return float(stdtr(len(scores) - 1, -t))


def prevalence(p_values: Sequence[float]) -> dict[str, float]:
    """The share of people with an effect, beyond the false alarms of their own tests.

    Those tests miss some effects too, so both figures are on the low side.
    """
    n, k = len(p_values), sum(p <= ALPHA for p in p_values)
    lowest = float(betaincinv(k, n - k + 1, ALPHA)) if k else 0.0  # Clopper and Pearson's
    estimate, bound = (max(0.0, (share - ALPHA) / (1 - ALPHA)) for share in (k / n, lowest))
    return {"n_significant": k, "alpha": ALPHA, "estimate": estimate, "lower_bound": bound}


def sign_flips(n_subjects: int, seed: int) -> Array:
    """(subjects, flips), with no flip first: all there are, or a random choice of them."""
    if 2**n_subjects <= _MOST_FLIPS:
        flipped = np.arange(2**n_subjects) >> np.arange(n_subjects)[:, None] & 1
    else:
        flipped = np.random.default_rng([seed, 21]).integers(2, size=(n_subjects, _MOST_FLIPS))
        flipped[:, 0] = 0
    return np.asarray(1 - 2 * flipped, np.float32)
