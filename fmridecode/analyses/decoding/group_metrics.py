"""From each subject's own metrics to the group's, in the same shapes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from fmridecode.analyses.evidence.controls import ALARM_P, CONTROLS
from fmridecode.inference.group_tests import (
    SubjectScores,
    mean_scores,
    p_above,
    paired_means,
    prevalence,
)
from fmridecode.inference.metrics import comparison
from fmridecode.samples.base import Samples


def group_metrics(
    subjects: Mapping[str, Mapping[str, Any]], p_values: Sequence[float], samples: Samples
) -> dict[str, Any]:
    """`subjects` holds each one's metrics.json, and `p_values` each one's own test."""
    each, target, metric = list(subjects.values()), samples.target, samples.target.metric
    tests = [own["test"] for own in each]
    means = mean_scores(tests, target)

    def shared(key: str) -> dict[str, SubjectScores]:
        names = [name for name in each[0][key] if all(name in own[key] for own in each)]
        return {name: [own[key][name] for own in each] for name in names}

    baselines = {
        name: mean_scores(theirs, target) | paired_means(tests, theirs, target)
        for name, theirs in shared("baselines").items()
    }
    return {
        "group": {
            "n": len(each),
            "metric": metric,
            "mean": means[metric],
            "interval": means[target.measures[metric].interval_key],
            "p": p_above([test[metric] for test in tests], target.chance),
            "prevalence": prevalence(p_values),
            "means": means,
            "subjects": {
                name: {key: test[key] for key in ("n", *target.measures)} | {"p": p}
                for name, test, p in zip(subjects, tests, p_values, strict=True)
            },
        },
        "paths": {name: mean_scores(scores, target) for name, scores in shared("paths").items()},
        "baselines": baselines,
        "comparison": comparison(baselines, metric, target),
        "controls": {
            name: _control(name, scores, samples) for name, scores in shared("controls").items()
        },
        "not_run": {name: why for own in each for name, why in own["not_run"].items()},
        "permutation": None,
    }


def _control(name: str, subjects: SubjectScores, samples: Samples) -> dict[str, Any]:
    target = samples.target
    scores = [own[target.metric] for own in subjects]
    p = p_above(scores, target.chance) if len(scores) > 1 else subjects[0]["p"]
    # A few subjects cannot make a t-test sure, however plain each one's own test is.
    tripped = (p is not None and p <= ALARM_P) or all(own["above_chance"] for own in subjects)
    warning = CONTROLS[name].meaning(samples.table) if tripped else None
    return mean_scores(subjects, target) | {"p": p, "above_chance": tripped, "warning": warning}
