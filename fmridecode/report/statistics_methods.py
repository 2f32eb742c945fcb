"""Sentences of methods on measures, confidence intervals and permutation schemes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from fmridecode.report.data_methods import run_noun
from fmridecode.report.wording import number, plural
from fmridecode.results.folder import SavedResult


def scheme(result: SavedResult, permuted: str | None) -> str:
    """What was permuted within what. Format 1 had one scheme."""
    permuted = (permuted or "whole events within runs").replace(
        "whole runs", plural(f"whole {run_noun(result)}")
    )
    if result.settings.samples == "maps":
        permuted = permuted.replace("whole events", "maps").replace("whole maps", "maps")
    return permuted


def measures(metrics: Mapping[str, Any], pooled: bool) -> str:
    over = ", computed on the test predictions of all folds together" if pooled else ""
    if not metrics["classes"]:
        return (
            "Performance was measured by Pearson's r between predicted and observed values, the "
            f"coefficient of determination (R²) and the mean absolute error{over}."
        )
    return (
        "Performance was measured by accuracy and by balanced accuracy (the mean of the classes' "
        f"recalls; Brodersen et al., 2010){over}; chance was 1/{1 / metrics['chance']:.0f}."
    )


def intervals(
    metrics: Mapping[str, Any], folded: bool, run: str = "run", widened: bool = True
) -> Iterator[str]:
    test = metrics["test"]
    if test["n_units"] < 2:
        yield "The test set was a single run, so no confidence interval (CI) could be computed."
        return
    units = number(test["n_units"], test["interval_over"].replace("run", run))
    yield jackknife(f"the {units} that were tested", folded)
    if widened:
        yield floor(bool(metrics["classes"]))


def jackknife(units: str, folded: bool) -> str:
    doubled = (
        ", with the variance doubled to allow for the dependence between folds" if folded else ""
    )
    return (
        "The 95% confidence intervals (CIs) were t intervals from a leave-one-out jackknife "
        f"(Efron and Stein, 1981) over {units}{doubled}."
    )


def floor(classes: bool) -> str:
    wilson = " and the Wilson interval for that number of trials (Wilson, 1927)" if classes else ""
    return (
        f"Where necessary, they were widened to cover the jackknife interval over events{wilson}."
    )
