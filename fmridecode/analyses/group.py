"""From each subject's own metrics to the group's, in the same shapes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fmridecode.analyses.controls import ALARM_P, CONTROLS
from fmridecode.inference.group_tests import mean_interval, p_above, prevalence
from fmridecode.inference.metrics import comparison
from fmridecode.targets.base import Target

Figures = Sequence[Mapping[str, Any]]


def group_metrics(
    subjects: Mapping[str, Mapping[str, Any]], p_values: Sequence[float], target: Target
) -> dict[str, Any]:
    """`subjects` holds each one's metrics.json, and `p_values` each one's own test."""
    each, metric = list(subjects.values()), target.metric
    tests = [found["test"] for found in each]
    scores, means = [test[metric] for test in tests], _means(tests, target)

    def shared(key: str) -> dict[str, Figures]:
        names = [name for name in each[0][key] if all(name in found[key] for found in each)]
        return {name: [found[key][name] for found in each] for name in names}

    baselines = {
        name: _means(theirs, target) | paired_means(tests, theirs, target)
        for name, theirs in shared("baselines").items()
    }
    return {
        "group": {
            "n": len(each),
            "metric": metric,
            "mean": means[metric],
            "interval": means[target.measures[metric].interval_key],
            "p": p_above(scores, target.chance),
            "prevalence": prevalence(p_values),
            "means": means,
            "subjects": {
                name: {key: test[key] for key in ("n", *target.measures)} | {"p": p}
                for name, test, p in zip(subjects, tests, p_values, strict=True)
            },
        },
        "paths": {name: _means(figures, target) for name, figures in shared("paths").items()},
        "baselines": baselines,
        "comparison": comparison(baselines, metric, target),
        "controls": {n: _control(n, figures, target) for n, figures in shared("controls").items()},
        "not_run": {name: why for found in each for name, why in found["not_run"].items()},
        "permutation": None,
    }


def paired_means(ours: Figures, theirs: Figures, target: Target) -> dict[str, Any]:
    """Our mean lead over the same subjects, with its paired t interval, in each measure."""
    entries: dict[str, Any] = {}
    for name, measure in target.measures.items():
        leads = [a[name] - b[name] for a, b in zip(ours, theirs, strict=True)]
        key, span = measure.difference_key, float(np.ptp(measure.range))
        entries[key] = float(np.mean(leads))
        entries[f"{key}_interval"] = mean_interval(leads, (-span, span))
    return entries


def _means(figures: Figures, target: Target) -> dict[str, Any]:
    entries: dict[str, Any] = {"n": sum(found["n"] for found in figures)}
    for name, measure in target.measures.items():
        scores = [found[name] for found in figures]
        entries[name] = float(np.mean(scores))
        entries[measure.interval_key] = mean_interval(scores, measure.range)
    return entries


def _control(name: str, figures: Figures, target: Target) -> dict[str, Any]:
    scores = [found[target.metric] for found in figures]
    p = p_above(scores, target.chance) if len(scores) > 1 else figures[0]["p"]
    # A few subjects cannot make a t-test sure, however plain each one's own test is.
    tripped = (p is not None and p <= ALARM_P) or all(found["above_chance"] for found in figures)
    warning = CONTROLS[name].meaning if tripped else None
    return _means(figures, target) | {"p": p, "above_chance": tripped, "warning": warning}
