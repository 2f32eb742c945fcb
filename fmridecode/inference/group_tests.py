"""Tests over subjects who were decoded alone, and whose scores are therefore independent."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from scipy.special import betaincinv, stdtr

from fmridecode.inference.corrections import ALPHA, ROUNDING
from fmridecode.inference.intervals import t_reach
from fmridecode.records import Array
from fmridecode.targets.base import Target

# Each subject's entry of metrics.json for one decoder.
SubjectScores = Sequence[Mapping[str, Any]]
_MOST_FLIPS = 1024
_PLACES_AT_ONCE = 4096


def mean_interval(scores: Sequence[float], limits: Sequence[float]) -> list[float] | None:
    """The 95% t interval of the mean. Scores that do not vary give none."""
    if not np.ptp(scores) > 1e-12:
        return None
    reach = t_reach(np.var(scores, ddof=1) / len(scores), len(scores))
    mean = float(np.mean(scores))
    return [max(mean - reach, limits[0]), min(mean + reach, limits[1])]


def mean_scores(subjects: SubjectScores, target: Target) -> dict[str, Any]:
    """The mean of each measure over the subjects, with its t interval."""
    entries: dict[str, Any] = {"n": sum(own["n"] for own in subjects)}
    for name, measure in target.measures.items():
        scores = [own[name] for own in subjects]
        entries[name] = float(np.mean(scores))
        entries[measure.interval_key] = mean_interval(scores, measure.range)
    return entries


def paired_means(ours: SubjectScores, theirs: SubjectScores, target: Target) -> dict[str, Any]:
    """Our mean lead over the same subjects, with its paired t interval, in each measure."""
    entries: dict[str, Any] = {}
    for name, measure in target.measures.items():
        leads = [a[name] - b[name] for a, b in zip(ours, theirs, strict=True)]
        key, span = measure.difference_key, float(np.ptp(measure.range))
        entries[key] = float(np.mean(leads))
        entries[f"{key}_interval"] = mean_interval(leads, (-span, span))
    return entries


def p_above(scores: Sequence[float], chance: float) -> float | None:
    """One-sided t-test against chance; or, where the scores are all the same, the sign test."""
    if len(scores) < 2:
        return None
    if not np.ptp(scores) > 1e-12:
        return 0.5 ** len(scores) if scores[0] > chance + 1e-12 else 1.0
    t = (np.mean(scores) - chance) / np.sqrt(np.var(scores, ddof=1) / len(scores))
    return float(stdtr(len(scores) - 1, -t))


def prevalence(p_values: Sequence[float]) -> dict[str, float]:
    """The share of people with an effect, less the false alarms of their own tests.

    The bound is Clopper and Pearson's. Those tests miss some effects too, so both figures are low.
    """
    n, k = len(p_values), sum(p <= ALPHA for p in p_values)
    lowest = float(betaincinv(k, n - k + 1, ALPHA)) if k else 0.0
    estimate, bound = (max(0.0, (share - ALPHA) / (1 - ALPHA)) for share in (k / n, lowest))
    return {"n_significant": k, "alpha": ALPHA, "estimate": estimate, "lower_bound": bound}


def sign_flip_null(gains: Array, seed: int) -> Iterator[list[Array]]:
    """Sign-flip test of (places, subjects) scores less chance, as a null for `corrections`.

    Flips keep the sum of squares, so the normalised sum is monotonic in t. They are all there are
    or a random choice, and the first flips nobody.
    """
    n_subjects = gains.shape[1]
    if 2**n_subjects <= _MOST_FLIPS:
        is_flipped = np.arange(2**n_subjects) >> np.arange(n_subjects)[:, None] & 1
    else:
        is_flipped = np.random.default_rng([seed, 21]).integers(2, size=(n_subjects, _MOST_FLIPS))
        is_flipped[:, 0] = 0
    signs = np.asarray(1 - 2 * is_flipped, np.float32)
    gains = np.where(np.abs(gains) > ROUNDING, gains, 0)
    units = gains / np.maximum(np.linalg.norm(gains, axis=1, keepdims=True), ROUNDING)
    return ([part @ signs] for part in np.array_split(units, 1 + len(units) // _PLACES_AT_ONCE))
