"""The sentences of methods on the negative controls."""

from __future__ import annotations

from collections.abc import Iterator

from fmridecode.analyses.evidence.control_scores import LEAD_SD
from fmridecode.analyses.evidence.controls import ALARM_P, CONTROL_PERMUTATIONS
from fmridecode.report.wording import joined
from fmridecode.results.folder import SavedResult
from fmridecode.results.migration import Legacy

_FEATURES = {
    "motion": "the head-motion estimates and their derivatives (with a linear decoder)",
    "outside_brain": "up to 1,000 voxels outside the brain (with a linear decoder)",
    "time": "each sample's time in its run (with a moving average of the training labels)",
}


def controls_text(result: SavedResult, is_of_group: bool) -> Iterator[str]:
    """`is_of_group` says that several subjects were decoded alone."""
    names, is_earlier = result.metrics.get("controls", {}), Legacy.GUESSED_DESIGN in result.legacy
    if not names:
        return
    features = joined(_FEATURES[name] for name in names)
    test = f"{CONTROL_PERMUTATIONS} permutations of the test labels"
    if is_of_group:
        test += " of each subject, whose nulls were averaged by a normal approximation"
    if is_earlier:
        features = features.replace("a moving average of the training labels", "a decision tree")
        alone = "a one-sided t-test over subjects, or if it was so in every subject alone"
        test = alone if is_of_group else test
    yield (
        f"As {'negative controls' if len(names) > 1 else 'a negative control'}, the labels were "
        f"also decoded, in the same folds, from {features}."
    )
    if Legacy.UNTESTED_CONTROLS not in result.legacy:
        yield f"A control was taken to be above chance if p ≤ {ALARM_P:g} in {test}."
    if "time" in names and not is_earlier:
        yield (
            "If time was above chance, a score was called confounded unless it exceeded that of "
            f"time by more than {LEAD_SD} standard deviations of that control's null."
        )
