"""From each subject's own metrics to the group's, in the same shapes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fmridecode.analyses.decoding.records import SubjectTest
from fmridecode.analyses.decoding.result import Result
from fmridecode.analyses.evidence.control_scores import confounded_up_to, group_controls
from fmridecode.inference.exchangeability import numbered
from fmridecode.inference.group_tests import (
    SubjectScores,
    mean_scores,
    p_above,
    paired_means,
    prevalence,
)
from fmridecode.inference.metrics import comparison
from fmridecode.inference.permutations import PermutationTest
from fmridecode.records import Array
from fmridecode.study.samples import StoredSamples
from fmridecode.targets.catalogue import MEASURES, measures_in


def group_metrics(
    subjects: Mapping[str, Mapping[str, Any]],
    own_tests: Sequence[SubjectTest],
    families: Array,
    samples: StoredSamples,
) -> dict[str, Any]:
    """`subjects` holds each one's metrics.json."""
    each, metric = list(subjects.values()), samples.target.metric
    tests = [own["test"] for own in each]
    means = mean_scores(tests, families)

    def shared(key: str) -> dict[str, SubjectScores]:
        names = [name for name in each[0][key] if all(name in own[key] for own in each)]
        return {name: [own[key][name] for own in each] for name in names}

    def means_of(key: str) -> dict[str, Any]:
        return {name: mean_scores(scores, families) for name, scores in shared(key).items()}

    baselines = {
        name: mean_scores(theirs, families) | paired_means(tests, theirs, families)
        for name, theirs in shared("baselines").items()
    }
    controls = group_controls([own["controls"] for own in each], families, samples)
    p_values = [own.p for own in own_tests if own.p is not None and own.can_reject]
    return {
        "group": {
            "n": len(each),
            "metric": metric,
            "mean": means[metric],
            "interval": means[MEASURES[metric].interval_key],
            **_group_test(tests, families, metric),
            "permuted": "; or of ".join(dict.fromkeys(own.permuted for own in own_tests)),
            "prevalence": prevalence(p_values) if p_values else None,
            "means": means,
            "subjects": {
                name: {key: test[key] for key in ("n", *measures_in(test), "design_chance")}
                | {"p": own.p}
                for name, test, own in zip(subjects, tests, own_tests, strict=True)
            },
        },
        **({"directions": means_of("directions")} if "directions" in each[0] else {}),
        "paths": means_of("paths"),
        "baselines": baselines,
        "comparison": comparison(baselines, metric),
        "controls": controls,
        "confounded": means[metric] <= confounded_up_to(controls, metric),
        "not_run": {name: why for own in each for name, why in own["not_run"].items()},
        "permutation": None,
    }


def joint_permutation_test(subjects: Sequence[Result]) -> dict[str, Any]:
    """The entries of `group` for subjects who all had the same permutations, if they had any."""
    if not all(own.metrics["permutation"] for own in subjects):
        return {}
    tests = [own.metrics["permutation"]["retrained"] for own in subjects]
    observed = np.mean([test[subjects[0].target.metric] for test in tests])
    null = np.mean([own.table("permutations", ["retrained"])["retrained"] for own in subjects], 0)
    test = PermutationTest(float(observed), null, min(test["n_distinct"] for test in tests))
    return {"p": test.p, "test": "permutation test, which relabelled all subjects alike"}


def _group_test(tests: SubjectScores, families: Array, metric: str) -> dict[str, Any]:
    """Each score is set against its own design's chance. A subject without one is left out."""
    gains = np.array([own[metric] for own in tests]) - np.array(
        [own["design_chance"] for own in tests], float
    )
    kept = np.isfinite(gains)
    p, name = (kept.any() and p_above(gains[kept], numbered(families[kept]))) or (None, None)
    return {"p": p, "test": name, "n_tested": int(kept.sum())}
