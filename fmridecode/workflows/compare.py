"""`compare`: paired differences between results that were tested on the same samples."""

from __future__ import annotations

import itertools

import pandas as pd

from fmridecode.analyses.group import paired_means
from fmridecode.errors import InputError
from fmridecode.inference.metrics import outcome, paired_differences
from fmridecode.results.result import Result, open_result
from fmridecode.study.opening import PathLike

_IDENTITY = ["run", "subject", "first_volume", "true"]


def compare(*results: PathLike | Result) -> pd.DataFrame:
    """Compare results that were tested on the same samples, pair by pair.

    The metric is balanced accuracy, or R². No interval is corrected for the number of pairs.

    Args:
        *results: Two or more `Result` objects, or their folders.

    Returns:
        A row for each pair, with `first`, `second`, `metric`, `first_score`, `second_score`, the
        first's lead as `difference`, its 95% interval as `low` and `high`, `simulated`, and
        `outcome`: the first's `win` or `loss`, or a `tie` where the interval holds zero.

    Raises:
        InputError: There are fewer than two results, or their test samples differ.
    """
    if len(results) < 2:
        raise InputError("A comparison needs two results or more.")
    rows = []
    for first, second in itertools.combinations(map(open_result, results), 2):
        ours, theirs = _paired(first, second)
        metric = first.target.metric
        families = {r["name"]: r["group"] for r in second.record["runs"] + first.record["runs"]}
        difference, interval = paired_differences(ours, theirs, first.target, families)[metric]
        scores = [result.metrics["test"][metric] for result in (first, second)]
        if first.subjects and second.subjects:  # independent people, each of whom counts once
            groups = [result.metrics["group"] for result in (first, second)]
            each = ([group["subjects"][name] for name in first.subjects] for group in groups)
            found = paired_means(next(each), next(each), first.target)
            key, scores = first.target.measures[metric].difference_key, [g["mean"] for g in groups]
            difference, interval = found[key], found[f"{key}_interval"]
        low, high = interval or (None, None)
        rows.append(
            {
                "first": str(first.folder),
                "second": str(second.folder),
                "metric": metric,
                "first_score": scores[0],
                "second_score": scores[1],
                "difference": difference,
                "low": low,
                "high": high,
                "outcome": outcome(interval),
                "simulated": first.metrics["simulated"] or second.metrics["simulated"],
            }
        )
    return pd.DataFrame(rows)


def _paired(first: Result, second: Result) -> tuple[pd.DataFrame, pd.DataFrame]:
    ours, theirs = (
        result.predictions.sort_values([*_IDENTITY, "event"], ignore_index=True)
        for result in (first, second)
    )
    if first.target != second.target:
        cause = "they decode different classes or targets"
    elif not ours[_IDENTITY].equals(theirs[_IDENTITY]):
        shared = len(ours[_IDENTITY].drop_duplicates().merge(theirs[_IDENTITY].drop_duplicates()))
        cause = f"of {len(ours)} and {len(theirs)} test samples, they share {shared}"
    elif first.settings.block != second.settings.block:
        cause = "their windows differ in length"
    elif _other_images(first, second, set(ours["run"])):
        cause = "their runs have the same names, but other voxels"
    else:
        return ours, theirs
    raise InputError(
        f"{first.folder} and {second.folder} were not tested on the same samples: {cause}. "
        "Train both with the same data, classes, windows, split and --seed."
    )


def _other_images(first: Result, second: Result, tested: set[str]) -> bool:
    """Digests can be compared only where they are of the same voxels, smoothed alike."""
    if first.subjects or second.subjects:
        shared = first.subjects.keys() & second.subjects.keys()
        return any(_other_images(first.subjects[n], second.subjects[n], tested) for n in shared)
    if first.space.digest != second.space.digest or first.settings.smooth != second.settings.smooth:
        return False
    ours, theirs = (
        {run["name"]: run["content"] for run in result.record["runs"] if run["name"] in tested}
        for result in (first, second)
    )
    return ours != theirs
