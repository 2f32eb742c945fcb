"""Causal cleaning: each volume from those before it, for stored runs and live ones alike.

The method is recursive residuals (Brown, Durbin and Evans, 1975) of an exponentially weighted
regression on a constant and the confounds. It has no trend, since one that is fitted up to the
present volume takes much of the response with it.
"""

from __future__ import annotations

import math

import numpy as np

from fmridecode.config.settings import CleaningSettings, time_constant_of
from fmridecode.records import Array, Run
from fmridecode.samples.cleaning import STEP, check_size, kept_volumes, stored_dtype

# Ridge priors, as so many volumes: in which a confound explained nothing, and in which a feature
# had the median feature's variance. Without them, a run's first volumes would be fitted exactly.
_CONFOUND_PRIOR, _VARIANCE_PRIOR = 1, 8
# Confounds are regressed only out of a feature whose F is above this, as by Akaike's criterion.
_LEAST_F = 2
_MOST_SAMPLED = 2048
# A fall of the mean intensity by this share and this t, so early, is the end of the dummy scans.
_MOST_DUMMIES, _DUMMY_FALL, _DUMMY_T = 20, 0.02, 5
# A volume that has lost this share of the intensity is a noise scan.
_NOISE_SCAN_FALL = 0.5
# In intensities, unlike demeaned data, at least this share of the values is not negative.
_LEAST_POSITIVE = 0.95


class CausalCleaner:
    """One run. Its memory and its time for a volume do not grow with the run.

    A row holds `n_features` and then any columns outside the brain.
    """

    def __init__(self, n_features: int, tr_s: float, settings: CleaningSettings) -> None:
        self._settings, self._decay = settings, math.exp(-tr_s / time_constant_of(settings))
        self._sampled = slice(0, n_features, 1 + n_features // _MOST_SAMPLED)
        self._n_features, self._n_volumes = n_features, 0
        self._regression: _Regression | None = None
        self._squares, self._n_residuals = np.zeros(0), 0

    def skip(self) -> None:
        """Let a TR pass without a volume."""
        self._n_volumes += 1
        if self._regression is not None:
            self._regression.forget(self._decay)

    def clean(self, raw: Array, confounds: Array) -> Array | None:
        """The next volume as the cache stores it; or `None`, if it holds no data.

        A value that is not finite becomes 0. So does the first volume, which has no baseline.
        """
        self.skip()
        values, settings = raw.astype(float), self._settings
        fall, t = self._fall(values) if settings.non_steady else (0.0, 0.0)
        is_blank = not (np.abs(values[: self._n_features]) > 0).any() and self._n_features > 1
        is_early = self._n_volumes <= _MOST_DUMMIES
        if is_blank or (fall > _NOISE_SCAN_FALL and t > _DUMMY_T and not is_early):
            return None
        if self._regression is None or (is_early and fall > _DUMMY_FALL and t > _DUMMY_T):
            self._regression = _Regression(len(values), len(confounds))
            self._squares, self._n_residuals = np.zeros(len(values)), -1
        residual, explained = self._regression.update(values, confounds)
        if settings.standardize:
            scores = np.clip(np.rint(self._standardized(residual) / STEP), -32767, 32767)
            return scores.astype(stored_dtype(True))
        kept = (
            residual if settings.detrend else np.where(np.isfinite(values), values - explained, 0)
        )
        return np.asarray(kept, stored_dtype(False))

    def _fall(self, values: Array) -> tuple[float, float]:
        """By what share the intensity is below the baseline, and its t over the features."""
        if self._regression is None:
            return 0.0, 0.0
        before, now = self._regression.mean[self._sampled], values[self._sampled]
        known = np.isfinite(before) & np.isfinite(now)
        before, falls = before[known], before[known] - now[known]
        if len(before) < 2 or (before >= 0).mean() < _LEAST_POSITIVE or before.mean() <= 0:
            return 0.0, 0.0
        error = max(falls.std(ddof=1) / math.sqrt(len(falls)), 1e-12 * before.mean())
        return falls.mean() / before.mean(), falls.mean() / error

    def _standardized(self, residual: Array) -> Array:
        """Divide by each feature's root mean square so far."""
        self._squares += np.square(residual)
        self._n_residuals += 1
        sample = self._squares[self._sampled]
        usual = np.median(sample[sample > 0]) / self._n_residuals if sample.any() else 0.0
        count = self._n_residuals + _VARIANCE_PRIOR
        spread = np.sqrt((self._squares + _VARIANCE_PRIOR * usual) / count)
        return np.asarray(np.divide(residual, spread, out=np.zeros_like(spread), where=spread > 0))


class _Regression:
    """Recursive least squares with forgetting, as Welford's weighted means and scatter."""

    def __init__(self, n_columns: int, n_confounds: int) -> None:
        self.mean, self._weight = np.full(n_columns, np.nan), 0.0
        self._confound_mean = np.zeros(n_confounds)
        self._scatter = np.zeros((n_confounds, n_confounds))
        self._cross = np.zeros((n_confounds, n_columns))
        # Each column's weighted sum of squares about its mean, and about the regression.
        self._total, self._unexplained = np.zeros((2, n_columns if n_confounds else 0))

    def forget(self, decay: float) -> None:
        self._weight *= decay
        for sums in (self._scatter, self._cross, self._total, self._unexplained):
            sums *= decay

    def update(self, values: Array, confounds: Array) -> tuple[Array, Array]:
        """Learn from a volume. Returns its recursive residual, and what the confounds explained."""
        with np.errstate(invalid="ignore"):
            change, moved = values - self.mean, confounds - self._confound_mean
        if (missing := ~np.isfinite(change)).any():
            np.copyto(self.mean, values, where=missing & np.isfinite(values))
            change[missing] = 0
        share = self._weight / (self._weight + 1)
        explained = self._explained(change, moved, share) if len(moved) else np.zeros(1)
        self._weight += 1
        self.mean += change / self._weight
        self._confound_mean += moved / self._weight
        return np.where(missing, 0, change - explained) * math.sqrt(share), explained

    def _explained(self, change: Array, moved: Array, share: float) -> Array:
        """The confounds' part of a change from the mean, by earlier volumes. Then they are updated.

        The prediction gets positive-part James-Stein shrinkage, by each column's F so far. Head
        motion is slow, and so would otherwise fit the response by chance.
        """
        scatter = self._scatter + share * np.outer(moved, moved)
        # In units of each confound's deviation, so that millimetres and radians count alike.
        spread = np.sqrt(np.diag(scatter) / (self._weight + 1))
        unit = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 0)
        system = self._scatter * np.outer(unit, unit) + _CONFOUND_PRIOR * np.eye(len(unit))
        gain = unit * np.linalg.solve(system, unit * moved)
        predicted = gain @ self._cross
        by_chance = self._unexplained * (_LEAST_F * len(moved) / max(self._weight - 1, 1e-9))
        fitted = np.maximum(self._total - self._unexplained, 1e-300)
        trust = np.maximum(fitted - by_chance, 0) / fitted
        self._total += share * np.square(change)
        self._unexplained += share / (1 + share * gain @ moved) * np.square(change - predicted)
        self._scatter = scatter
        for row, step in zip(self._cross, share * moved, strict=True):
            row += step * change
        return np.asarray(trust * predicted)


def clean_causally(
    raw: Array, run: Run, settings: CleaningSettings, n_features: int, out: Array
) -> list[int]:
    """Clean (volumes, columns) into `out`, whose rows may be the starts of `raw`'s own.

    Returns the volumes that turn out to hold no data. Like censored ones, they become 0.
    """
    cleaner, unusable = CausalCleaner(n_features, run.tr, settings), []
    confounds = np.empty((len(raw), 0)) if run.confounds.values is None else run.confounds.values
    for volume, is_kept in enumerate(kept_volumes(run)):
        row = None
        if not is_kept:
            cleaner.skip()
        elif (row := cleaner.clean(raw[volume], confounds[volume])) is None:
            unusable.append(volume)
        elif not settings.standardize:
            check_size(row, run)
        out[volume] = 0 if row is None else row
    return unusable
