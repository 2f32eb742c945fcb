"""The warnings of a group test: what its design or its scores cannot show."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from fmridecode.analyses.group.design import Design
from fmridecode.config.settings import Settings
from fmridecode.inference.group_effects import GroupTest, Mean
from fmridecode.inference.permutations import shortage
from fmridecode.report.result import ReportedResult
from fmridecode.sources.families import is_hcp

# It is tried on every study, so its threshold is strict.
_ALARM_P = 0.01


def doubts(results: Sequence[ReportedResult], design: Design, settings: Settings) -> Iterator[str]:
    # A flip of everyone, or a swap of two equal groups, gives the same size of effect.
    counts = {"signs": 2 ** (design.effect.n_families - 1)}
    counts |= {design.scheme.name: design.scheme.count(retrained=True)} if design.scheme else {}
    scarcest = min(counts, key=counts.__getitem__)
    if few := shortage(counts[scarcest], settings.permutations, scarcest):
        yield few.replace(" p cannot", " the corrected p cannot")
    runs = results[0].record["runs"]
    is_real_hcp = is_hcp(run["name"] for run in runs) and not results[0].metrics["simulated"]
    if is_real_hcp and not (settings.groups or any(run["group"] for run in runs)):
        yield "Many HCP subjects are twins or siblings. Give their families as --groups."
    if results[0].settings.within and not isinstance(design.effect, Mean):
        yield from _amounts_of_data(results[0], design)
    for result in results:
        if result.metrics.get("confounded") or result.metrics.get("confounded_up_to") is not None:
            yield (
                f"In {result.folder.name}, time in the run decodes the labels, so these scores "
                "may measure drift and not the task. See its report."
            )


def _amounts_of_data(result: ReportedResult, design: Design) -> Iterator[str]:
    """A decoder of one subject scores higher with more samples, whatever the brain."""
    counts = result.metrics.get("subjects", {})
    if of_train := (result.metrics.get("group") or {}).get("subjects"):
        counts = {name: own["n"] for name, own in of_train.items()}
    sizes = pd.Series(counts, dtype=float).reindex(design.values.index).to_numpy()
    if np.ptp(sizes) > 0 and GroupTest(design.effect, sizes[:, None]).estimates.p[0] <= _ALARM_P:
        yield (
            f"The subjects' numbers of samples ({sizes.min():.0f} to {sizes.max():.0f}) follow "
            f"'{design.values.name}', and a decoder with more data scores higher. Decode the "
            "same number in everyone, as with --runs."
        )
