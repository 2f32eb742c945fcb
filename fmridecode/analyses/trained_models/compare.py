"""`compare`: paired differences between results that were tested on the same samples."""

from __future__ import annotations

import itertools

import pandas as pd

from fmridecode.analyses.decoding.result import Result
from fmridecode.errors import InputError
from fmridecode.inference.exchangeability import Exchangeability
from fmridecode.inference.group_tests import paired_means
from fmridecode.inference.metrics import outcome, paired_differences
from fmridecode.study.opening import PathLike
from fmridecode.targets.catalogue import MEASURES

_IDENTITY = ["image", "place", "subject", "true"]


def compare(*results: PathLike | Result) -> pd.DataFrame:
    """Compare results that were tested on the same samples, pair by pair.

    The metric is the first one's. No interval is corrected for the number of pairs.

    Args:
        *results: Two or more `Result` objects, or their folders.

    Returns:
        A row for each pair, with `first`, `second`, `metric`, `first_score`, `second_score`, the
        first's lead as `difference`, its 95% interval as `low` and `high`, `simulated`, and
        `outcome`: the first's `win` or `loss`, or a `tie` where the interval holds zero.

    Raises:
        InputError: There are fewer than two results, or their test samples differ.

    Example:
        >>> fd.compare("lda", fd.train("study", model="ridge"))[["difference", "outcome"]]
    """
    if len(results) < 2:
        raise InputError("A comparison needs two results or more.")
    rows = []
    for first, second in itertools.combinations(map(Result.of, results), 2):
        ours, theirs = _paired(first, second)
        metric = first.target.metric
        if metric not in second.metrics["test"]:  # as in a result of format 1 or 2
            metric = second.target.metric
        families = dict(zip(ours["run"], ours["family"].fillna(theirs["family"]), strict=True))
        by = first.record["split_by"]
        design = Exchangeability.of_predictions(ours, first.target, families, by)
        difference, interval = paired_differences(ours, theirs, design)[metric]
        scores = [result.metrics["test"][metric] for result in (first, second)]
        if first.subjects and second.subjects:  # independent people, each of whom counts once
            groups, names = [r.metrics["group"] for r in (first, second)], ours["subject"].unique()
            of_first, of_second = ([group["subjects"][name] for name in names] for group in groups)
            leads = paired_means(of_first, of_second, design.families_of_subjects)
            key, scores = MEASURES[metric].difference_key, [g["means"][metric] for g in groups]
            difference, interval = leads[key], leads[f"{key}_interval"]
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
    """Both results' predictions, row for row. A sample is known by its voxels, or its name."""
    ours, theirs = (_sorted(result, by_content=True) for result in (first, second))
    is_same_data = ours[_IDENTITY].equals(theirs[_IDENTITY])
    if not is_same_data:
        ours, theirs = (_sorted(result, by_content=False) for result in (first, second))
    if first.target != second.target:
        cause = "they decode different classes or targets"
    elif not ours[_IDENTITY].equals(theirs[_IDENTITY]):
        shared = len(ours[_IDENTITY].drop_duplicates().merge(theirs[_IDENTITY].drop_duplicates()))
        cause = f"of {len(ours)} and {len(theirs)} test samples, they share {shared}"
    elif first.settings.block != second.settings.block:
        cause = "their windows differ in length"
    elif not is_same_data and _have_the_same_features(first, second):
        cause = "their runs have the same names, but other voxels"
    else:
        return ours, theirs
    raise InputError(
        f"{first.folder} and {second.folder} were not tested on the same samples: {cause}. "
        "Train both with the same data, classes, windows, split and --seed."
    )


def _sorted(result: Result, by_content: bool) -> pd.DataFrame:
    """With each sample's `image`, its `place` in that, and its `family`, if that is known."""
    table, runs = result.predictions, {run["name"]: run for run in result.record["runs"]}
    image, place = table["run"], table["first_volume"]
    if by_content and result.settings.samples == "maps":  # a run's digest joins those of its maps
        maps = {name: run["content"].split("+") for name, run in runs.items()}
        image, place = [maps[name][row] for name, row in zip(image, place, strict=True)], 0
    elif by_content:
        image = image.map({name: run["content"] for name, run in runs.items()})
    family = table["run"].map({name: run["group"] for name, run in runs.items()})
    table = table.assign(image=image, place=place, family=family)
    return table.sort_values([*_IDENTITY, "event"], ignore_index=True)


def _have_the_same_features(first: Result, second: Result) -> bool:
    """Digests can be compared only where they are of the same voxels, smoothed alike."""
    ours, theirs = ({space.digest for space in own.feature_spaces} for own in (first, second))
    return ours == theirs and first.settings.smooth == second.settings.smooth
