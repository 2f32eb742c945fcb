"""A decoder's figures, and its paired difference from another's, from tables of predictions."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from fmridecode.inference.exchangeability import Exchangeability, first_of_each, numbered, varies
from fmridecode.inference.intervals import (
    CROSS_VALIDATION_VARIANCE,
    jackknife_variance,
    t_reach,
    wilson,
)
from fmridecode.inference.scoring import DIRECTION, Outputs, Scorer
from fmridecode.records import Array
from fmridecode.samples.base import Samples
from fmridecode.targets.catalogue import MEASURES

SAMPLE_KEY = ["run", "subject", "event", "first_volume"]
# Beyond this, the jackknife over events leaves out several at a time.
_MOST_EVENT_GROUPS = 2000


def prediction_table(
    fold: int | None, samples: Samples, answers: Array, decisions: Array
) -> pd.DataFrame:
    target = samples.target
    columns = {
        "fold": [fold] * len(samples),
        **{name: samples.table[name] for name in SAMPLE_KEY},
        "true": target.values(samples.table).tolist(),
        "predicted": target.decode(answers).tolist(),
    }
    return pd.DataFrame(columns | target.columns(answers, decisions))


def score(
    predictions: pd.DataFrame, design: Exchangeability, within: bool = False
) -> dict[str, Any]:
    """The entries of `test` in metrics.json, given the design of the predictions' samples.

    `within` says that no fold spans two subjects.
    """
    test, outputs = Intervals.of_table(predictions, design, within), _outputs(predictions, design)
    figures = {"n": len(predictions), **test.figures(outputs)}
    figures |= {"n_events": test.n_events, "interval_over": test.unit, "n_units": test.n_units}
    scores = test.scorer.by_unit(outputs, design.subjects, test.scorer.ranked)
    sizes = np.bincount(design.subjects)
    figures["per_subject"] = {
        str(subject): {"n": int(sizes[i])}
        | {name: float(own[0, i]) for name, own in scores.items() if np.isfinite(own[0, i])}
        for i, subject in enumerate(design.table["subject"].unique())
    }
    return figures | design.target.details(predictions)


def direction_scores(predictions: pd.DataFrame, design: Exchangeability) -> dict[str, Any]:
    """With `--both-ways`, the entry `directions` of metrics.json; otherwise no entry."""
    if DIRECTION not in predictions:
        return {}
    parts = predictions.groupby(DIRECTION, sort=False).indices.items()
    scores = {way: score(predictions.iloc[rows], design.take(rows)) for way, rows in parts}
    return {"directions": scores}


def paired_differences(
    ours: pd.DataFrame, theirs: pd.DataFrame, design: Exchangeability
) -> dict[str, tuple[float, list[float] | None]]:
    """For each measure, ours less theirs on the same samples, and its interval."""
    test, differences = Intervals.of_table(ours, design), {}
    first, second = (test.estimates(_outputs(table, design)) for table in (ours, theirs))
    for name in first:
        whole, units, events = (a - b for a, b in zip(first[name], second[name], strict=True))
        # Decoders that happen to agree are no proof of equality: count one more disagreement.
        doubt = test.trials.get(name, np.inf) ** -2
        interval, span = test.interval(whole, units, events, doubt), np.ptp(MEASURES[name].range)
        differences[name] = float(whole), interval and np.clip(interval, -span, span).tolist()
    return differences


def _outputs(predictions: pd.DataFrame, design: Exchangeability) -> Outputs:
    return Outputs.of_table(predictions, design.target)


def outcome(interval: list[float] | None) -> str:
    """Win, loss or tie. Without an interval, nothing shows that a lead is more than noise."""
    low, high = interval or (0, 0)
    return "win" if low > 0 else "loss" if high < 0 else "tie"


def comparison(baselines: Mapping[str, Any], metric: str) -> dict[str, Any] | None:
    """The model against whichever baseline did best in the test, which is the hardest to beat."""
    if not baselines:
        return None
    name = max(baselines, key=lambda name: baselines[name][metric])
    key = MEASURES[metric].difference_key
    interval = baselines[name][f"{key}_interval"]
    return {
        "metric": metric,
        "best_baseline": name,
        "outcome": outcome(interval),
        "difference": baselines[name][key],
        "interval": interval,
    }


def variance_factor(folds: Array) -> float:
    """By how much training on each other widens the folds' variance, given each sample's fold."""
    return CROSS_VALIDATION_VARIANCE if len(set(folds[folds >= 0])) > 1 else 1.0


def folds_of(predictions: pd.DataFrame) -> Array:
    """Each sample's fold as a number, which is negative where several folds' models scored it."""
    return np.asarray(predictions["fold"].factorize()[0])


class Intervals:
    """Samples of one run are not independent, so the jackknife is over the design's units."""

    def __init__(self, scorer: Scorer, folds: Array, within: bool = False) -> None:
        self.scorer, design = scorer, scorer.design
        self.unit, self._units = design.independent_units(folds)
        self.n_units, self.n_events = int(self._units.max()) + 1, int(design.events.max()) + 1
        are_apart = within and design.subjects.any() and not design.shares_stimuli
        self._factor = 1.0 if are_apart else variance_factor(folds)
        # People and stimuli are crossed, and the interval must hold for new ones of either.
        floor = (
            design.families if design.shares_stimuli and design.families.any() else design.events
        )
        self._floor, self._n_floor = floor % _MOST_EVENT_GROUPS, int(floor.max()) + 1
        of_events = design.labels[first_of_each(design.events)]
        self.trials = design.target.trials(design.target.of_numbers(of_events))
        if "auc" in scorer.ranked:
            # For a perfect AUC, the jackknife has no spread. The pairs that it counts have some.
            self.trials["auc"] = 2 * self.trials["balanced_accuracy"]
        if "forced_choice" in scorer.ranked:
            has_both = varies(design.labels, numbered(scorer.directions, design.subjects))
            self.trials["forced_choice"] = len(set(design.families[has_both]))

    @classmethod
    def of_table(
        cls, predictions: pd.DataFrame, design: Exchangeability, within: bool = False
    ) -> Intervals:
        return cls(Scorer.of_table(predictions, design), folds_of(predictions), within)

    def estimates(self, outputs: Outputs, needed: str | None = None) -> dict[str, list[Array]]:
        """Each measure of all the samples, without each unit, and without each event.

        If only one is `needed`, the slow ones among the rest are left out.
        """
        ranked = [name for name in self.scorer.ranked if needed in (None, name)]
        return self.scorer.jackknife(outputs, ranked, (self._units, self._floor))

    def figures(self, outputs: Outputs, needed: str | None = None) -> dict[str, Any]:
        """Each measure and its interval, by their keys in metrics.json."""
        figures: dict[str, Any] = {}
        for name, (whole, units, events) in self.estimates(outputs, needed).items():
            measure, interval = MEASURES[name], self.interval(whole, units, events)
            if interval and name in self.trials:
                low, high = wilson(float(whole), self.trials[name])
                interval = [min(low, interval[0]), max(high, interval[1])]
            figures[name] = float(whole)
            figures[measure.interval_key] = interval and np.clip(interval, *measure.range).tolist()
        return figures

    def interval(
        self, whole: Array, units: Array, events: Array, doubt: float = 0.0
    ) -> list[float] | None:
        """Jackknife t interval. A few units can agree by luck, so the events set a floor."""
        if self.n_units < 2:
            return None
        reach = max(
            t_reach(jackknife_variance(units) * self._factor, self.n_units),
            t_reach(jackknife_variance(events) + doubt, self._n_floor),
        )
        return [float(whole - reach), float(whole + reach)]
