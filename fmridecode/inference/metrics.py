"""A decoder's figures, and its paired difference from another's, from tables of predictions."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from fmridecode.inference.intervals import (
    CROSS_VALIDATION_VARIANCE,
    jackknife_variance,
    t_reach,
    wilson,
)
from fmridecode.records import Array
from fmridecode.samples.base import Samples, event_numbers
from fmridecode.targets.base import Target

# Each run's family, if it has one.
Families = Mapping[str, str | None]
SAMPLE_KEY = ["run", "subject", "event", "first_volume"]
# Beyond this, the jackknife over events leaves out several at a time.
_MOST_EVENT_GROUPS = 2000


def prediction_table(fold: int | None, samples: Samples, answers: Array) -> pd.DataFrame:
    target = samples.target
    columns = {
        "fold": [fold] * len(samples),
        **{name: samples.table[name] for name in SAMPLE_KEY},
        "true": target.values(samples.table).tolist(),
        "predicted": target.decode(answers).tolist(),
    }
    return pd.DataFrame(columns | target.answer_columns(answers))


def score(
    predictions: pd.DataFrame, target: Target, families: Families, within: bool = False
) -> dict[str, Any]:
    """The entries of `test` in metrics.json. `within` says that no fold spans two subjects."""
    test = _Test(predictions, target, families, within)
    figures: dict[str, Any] = {"n": len(predictions)}
    for name, estimates in test.estimates(predictions).items():
        measure, interval = target.measures[name], test.interval(*estimates)
        if interval and name in test.trials:
            low, high = wilson(estimates[0], test.trials[name])
            interval = [min(low, interval[0]), max(high, interval[1])]
        figures[name] = estimates[0]
        figures[measure.interval_key] = interval and np.clip(interval, *measure.range).tolist()
    about = {"n_events": test.n_events, "interval_over": test.unit, "n_units": test.n_units}
    return figures | about | target.details(predictions)


def paired_differences(
    ours: pd.DataFrame, theirs: pd.DataFrame, target: Target, families: Families
) -> dict[str, tuple[float, list[float] | None]]:
    """For each measure, ours less theirs on the same samples, and its interval."""
    test, differences = _Test(ours, target, families), {}
    first, second = test.estimates(ours), test.estimates(theirs)
    for name, measure in target.measures.items():
        whole, units, events = (a - b for a, b in zip(first[name], second[name], strict=True))
        # Decoders that happen to agree are no proof of equality: count one more disagreement.
        doubt = test.trials.get(name, np.inf) ** -2
        interval, span = test.interval(whole, units, events, doubt), np.ptp(measure.range)
        differences[name] = whole, interval and np.clip(interval, -span, span).tolist()
    return differences


def outcome(interval: list[float] | None) -> str:
    """Win, loss or tie. Without an interval, nothing shows that a lead is more than noise."""
    low, high = interval or (0, 0)
    return "win" if low > 0 else "loss" if high < 0 else "tie"


def comparison(baselines: Mapping[str, Any], metric: str, target: Target) -> dict[str, Any] | None:
    """The model against whichever baseline did best in the test, which is the hardest to beat."""
    if not baselines:
        return None
    name = max(baselines, key=lambda name: baselines[name][metric])
    key = target.measures[metric].difference_key
    interval = baselines[name][f"{key}_interval"]
    return {
        "metric": metric,
        "best_baseline": name,
        "outcome": outcome(interval),
        "difference": baselines[name][key],
        "interval": interval,
    }


def variance_factor(predictions: pd.DataFrame) -> float:
    return CROSS_VALIDATION_VARIANCE if predictions["fold"].nunique() > 1 else 1.0


class _Test:
    """Samples of one run are not independent, so the units are families, subjects or runs."""

    def __init__(
        self, predictions: pd.DataFrame, target: Target, families: Families, within: bool = False
    ) -> None:
        self._target, self._y = target, target.encode(predictions["true"])
        levels = {"group": predictions["run"].map(families), "subject": predictions["subject"]}
        several = [k for k, units in levels.items() if units.notna().all() and units.nunique() > 1]
        self.unit = (*several, "run")[0]
        self._factor = 1.0 if within and several else variance_factor(predictions)
        self._units = levels.get(self.unit, predictions["run"]).factorize()[0]
        segments = predictions.groupby(["run", "fold"], dropna=False).ngroup().to_numpy()
        if not several and segments.max() > self._units.max():  # runs were split by time
            self.unit, self._units = "time segment", segments
        self.n_units = int(self._units.max()) + 1
        events = event_numbers(predictions)
        self.n_events, self._events = int(events.max()) + 1, events % _MOST_EVENT_GROUPS
        self.trials = target.trials(self._y[np.unique(events, return_index=True)[1]])

    def estimates(self, predictions: pd.DataFrame) -> dict[str, tuple[Any, ...]]:
        """Each measure of all the samples, without each unit, and without each event."""
        target, answers = self._target, self._target.encode(predictions["predicted"])
        tallies = [target.tally(self._y, answers, units) for units in (self._units, self._events)]
        total = tallies[0].sum(axis=0)
        whole, units, events = map(target.measure, (total, *(total - part for part in tallies)))
        return {name: (float(whole[name]), units[name], events[name]) for name in whole}

    def interval(
        self, whole: float, units: Array, events: Array, doubt: float = 0.0
    ) -> list[float] | None:
        """Jackknife t interval. A few units can agree by luck, so the events set a floor."""
        if self.n_units < 2:
            return None
        reach = max(
            t_reach(jackknife_variance(units) * self._factor, self.n_units),
            t_reach(jackknife_variance(events) + doubt, self.n_events),
        )
        return [whole - reach, whole + reach]
