"""Running the negative controls on a question's folds, and what follows from their scores."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr

from fmridecode.analyses.evidence.baselines import chosen
from fmridecode.analyses.evidence.controls import ALARM_P, CONTROL_PERMUTATIONS, CONTROLS, Control
from fmridecode.inference.cross_validation import cross_validate
from fmridecode.inference.group_tests import mean_scores
from fmridecode.inference.held_out import HeldOut
from fmridecode.inference.metrics import score
from fmridecode.inference.scoring import Outputs
from fmridecode.records import Array
from fmridecode.samples.variants import Variants
from fmridecode.study.samples import StoredSamples

# The brain must lead time by this many standard deviations of the control's null: its 95% point.
LEAD_SD = 1.645


@dataclass
class ControlScores:
    """The entries `controls` and `not_run` of metrics.json, and each control's predictions."""

    entries: dict[str, dict[str, Any]] = field(default_factory=dict)
    not_run: dict[str, str] = field(default_factory=dict)
    predictions: dict[str, pd.DataFrame] = field(default_factory=dict)


def run_controls(names: list[str], samples: StoredSamples, held_out: HeldOut) -> ControlScores:
    scores, target, reordered = ControlScores(), samples.target, held_out.reordered()
    for name in chosen(names, CONTROLS, "controls"):
        control = CONTROLS[name]
        features = [control.samples(variant.brain) for variant in samples.variants]
        if None in features:
            scores.not_run[name] = f"It needs {control.needs}."
            continue
        own = Variants.of([each for each in features if each is not None])
        tables = [
            cross_validate(decoder, own, held_out.folds, f"Control {name}").predictions
            for decoder in control.decoders(held_out.design)
        ]
        each = [score(table, held_out.scorer.design) for table in tables]
        best = int(np.argmax([figures[target.metric] for figures in each]))
        outputs = Outputs.of_table(tables[best], target)
        test = _sensitive(held_out, reordered, control).fixed_test(outputs, CONTROL_PERMUTATIONS)
        p = None if test is None else min(1.0, test.p * len(tables))  # Bonferroni's correction
        tripped = p is not None and p <= ALARM_P
        scores.predictions[name] = tables[best]
        scores.entries[name] = each[best] | {
            "p": p,
            "null_mean": test and float(test.null.mean()),
            "null_sd": test and float(test.null.std()),
            "above_chance": tripped,
            "warning": control.meaning(samples.table) if tripped else None,
        }
    return scores


def group_controls(
    subjects: Sequence[Mapping[str, Mapping[str, Any]]], families: Array, samples: StoredSamples
) -> dict[str, dict[str, Any]]:
    """The controls that all subjects had, when each was decoded alone.

    The mean score is tested against the normal approximation of the mean of their nulls. So a few
    subjects with a shared order trip it, although none of them would alone.
    """
    entries, metric = {}, samples.target.metric
    shared = [name for name in subjects[0] if all(name in own for own in subjects)]
    for name in shared:
        each = [own[name] for own in subjects]
        tested = [(own[metric], own["null_mean"], own["null_sd"]) for own in each if own["p"]]
        observed, mean, sd = np.reshape(tested, (-1, 3)).T
        spread = float(np.linalg.norm(sd))
        p = float(ndtr((mean - observed).sum() / spread)) if spread > 1e-9 else None
        p = each[0]["p"] if len(each) == 1 else p
        tripped = p is not None and p <= ALARM_P
        entries[name] = mean_scores(each, families) | {
            "p": p,
            "null_mean": float(mean.mean()) if tested else None,
            "null_sd": spread / len(tested) if tested else None,
            "above_chance": tripped,
            "warning": CONTROLS[name].meaning(samples.table) if tripped else None,
        }
    return entries


def confounded_up_to(controls: Mapping[str, Mapping[str, Any]], metric: str) -> float:
    """The highest score that time in the run could account for, or -inf if it predicts nothing."""
    time = controls.get("time", {})
    if not time.get("above_chance") or "null_sd" not in time:  # which 1.x did not record
        return -np.inf
    return float(time[metric] + LEAD_SD * time["null_sd"])


def _sensitive(held_out: HeldOut, reordered: HeldOut, control: Control) -> HeldOut:
    """The model's scheme, unless it has too few permutations for an alarm, or keeps the order."""

    def count(own: HeldOut) -> int:
        return own.test_scheme.count(retrained=False) if own.allows_fixed_test else 0

    if control.is_of_order:
        return reordered if count(reordered) else held_out
    if count(held_out) > CONTROL_PERMUTATIONS:
        return held_out
    return max(held_out, reordered, key=count)
