"""Tests over subjects who were decoded alone. Their families are the independent units.

`families` numbers each subject's family from 0, as `Exchangeability.families` does.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.special import bdtrc, betaincinv, stdtr

from fmridecode.inference.corrections import ALPHA, ROUNDING
from fmridecode.inference.intervals import jackknife_variance, t_reach
from fmridecode.inference.nulls import HIGHEST_T, TNull, maps_at_once
from fmridecode.records import Array
from fmridecode.targets.catalogue import MEASURES, measures_in

# Each subject's entry of metrics.json for one decoder.
SubjectScores = Sequence[Mapping[str, Any]]
_MOST_FLIPS = 1024


def mean_interval(
    scores: Sequence[float], families: Array, limits: Sequence[float]
) -> list[float] | None:
    """The 95% t interval of the mean. Scores that do not vary give none."""
    if not (variance := _variance_of_mean(np.array(scores), families)):
        return None
    mean, reach = float(np.mean(scores)), t_reach(variance, families.max() + 1)
    return [max(mean - reach, limits[0]), min(mean + reach, limits[1])]


def mean_scores(subjects: SubjectScores, families: Array) -> dict[str, Any]:
    """The mean of each measure over the subjects, with its t interval."""
    entries: dict[str, Any] = {"n": sum(own["n"] for own in subjects)}
    for name in measures_in(*subjects):
        scores, measure = [own[name] for own in subjects], MEASURES[name]
        entries[name] = float(np.mean(scores))
        entries[measure.interval_key] = mean_interval(scores, families, measure.range)
    return entries


def paired_means(ours: SubjectScores, theirs: SubjectScores, families: Array) -> dict[str, Any]:
    """Our mean lead over the same subjects, with its paired t interval, in each measure."""
    entries: dict[str, Any] = {}
    for name in measures_in(*ours, *theirs):
        leads = [a[name] - b[name] for a, b in zip(ours, theirs, strict=True)]
        key, span = MEASURES[name].difference_key, float(np.ptp(MEASURES[name].range))
        entries[key] = float(np.mean(leads))
        entries[f"{key}_interval"] = mean_interval(leads, families, (-span, span))
    return entries


def p_above(gains: Array, families: Array) -> tuple[float, str] | None:
    """The p of the subjects' scores less chance, and the name of its one-sided test.

    Gains that differ only in their signs, as forced choices do, get the exact sign test.
    """
    if not families.any():
        return None
    sums = np.bincount(families, gains)
    variance, sizes = _variance_of_mean(gains, families), np.abs(gains[np.abs(gains) > ROUNDING])
    if not variance or np.ptp(sizes) < ROUNDING:
        n_above, n_below = (int((sign * sums > ROUNDING).sum()) for sign in (1, -1))
        return float(bdtrc(n_above - 1, n_above + n_below, 0.5)) if n_above else 1.0, "sign test"
    return float(stdtr(len(sums) - 1, -gains.mean() / np.sqrt(variance))), "t-test"


def _variance_of_mean(scores: Array, families: Array) -> float:
    """By the jackknife over families. For unrelated subjects it is the usual s²/n."""
    if not families.any() or not np.ptp(scores) > 1e-12:
        return 0.0
    rest = (scores.sum() - np.bincount(families, scores)) / (len(scores) - np.bincount(families))
    return jackknife_variance(rest) if np.ptp(rest) > 1e-12 else 0.0


def prevalence(p_values: Sequence[float]) -> dict[str, float]:
    """The share of people with an effect, less the false alarms of their own tests.

    The bound is Clopper and Pearson's. Those tests miss some effects too, so both figures are low.
    """
    n, k = len(p_values), sum(p <= ALPHA for p in p_values)
    lowest = float(betaincinv(k, n - k + 1, ALPHA)) if k else 0.0
    estimate, bound = (max(0.0, (share - ALPHA) / (1 - ALPHA)) for share in (k / n, lowest))
    return {"n": n, "n_significant": k, "alpha": ALPHA, "estimate": estimate, "lower_bound": bound}


def sign_flips(n_families: int, count: int, seed: int) -> Array:
    """(families, flips) of ±1: all there are, or `count` at random. The first flips nobody."""
    if 2**n_families <= count:
        is_flipped = np.arange(2**n_families) >> np.arange(n_families)[:, None] & 1
    else:
        is_flipped = np.random.default_rng([seed, 21]).integers(2, size=(n_families, count))
        is_flipped[:, 0] = 0
    return np.asarray(1.0 - 2 * is_flipped)


def sign_flip_null(gains: Array, families: Array, seed: int) -> TNull:
    """Sign-flip test of (places, subjects) scores less chance, by the t of the families' sums.

    A family is flipped as one. Flips keep the sum of squares, so t follows from the normalised sum.
    """
    n_families = int(families.max()) + 1  # numpy's power of 2 would overflow at 63
    gains = gains @ np.eye(n_families)[families]
    gains = np.where(np.abs(gains) > ROUNDING, gains, 0)
    units = gains / np.maximum(np.linalg.norm(gains, axis=1, keepdims=True), ROUNDING)
    signs, step = sign_flips(n_families, _MOST_FLIPS, seed), maps_at_once(len(gains))

    def t_maps(first: int) -> Array:
        sums = units @ signs[:, first : first + step]
        t = sums * np.sqrt((n_families - 1) / np.maximum(n_families - sums**2, 1e-12))
        return np.asarray(np.clip(t, -HIGHEST_T, HIGHEST_T))

    return TNull(map(t_maps, range(0, signs.shape[1], step)), n_families - 1)
