"""`Scores`: a score for each subject and place, read from the result of any question.

A question takes part by its files alone: a `scores.tsv` with a `subject` column, or `maps` named
`sub-<subject>_<score>`, or `per_subject` in its metrics.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from fmridecode._runtime.progress import progress
from fmridecode.config.values import split_names
from fmridecode.errors import InputError, did_you_mean, listed
from fmridecode.inference.clusters import chain
from fmridecode.inference.exchangeability import numbered
from fmridecode.records import WHOLE_MASK, Array
from fmridecode.report.result import ReportedResult
from fmridecode.results.maps import map_file, subject_map_name
from fmridecode.spaces.base import Space
from fmridecode.targets.catalogue import MEASURES

REGION = "region"
# A column of numbers that places a score, and along which places are neighbours.
TIME = "lag_s"


@dataclass(frozen=True, eq=False)
class Scores(ABC):
    """`values` is (subjects, places), with NaN where a subject lacks a place."""

    measure: str
    subjects: list[str]
    values: Array

    @abstractmethod
    def adjacency(self) -> Any:
        """Of the places, or `None` if they have no neighbours."""

    @abstractmethod
    def less(self, other: Scores) -> Self:
        """The paired differences. Both have the same subjects, in one order."""

    def between_regions(self, given: Sequence[str]) -> tuple[tuple[str, str], Self]:
        """The two regions that --regions names, and the first one's scores less the second's."""
        raise InputError("--regions compares two regions of `rois`, and these scores are maps.")

    def of(self, subjects: Sequence[str]) -> Self:
        rows = pd.Index(self.subjects).get_indexer(list(subjects))
        return replace(self, subjects=list(subjects), values=self.values[rows])


@dataclass(frozen=True, eq=False)
class TableScores(Scores):
    """`places` has a row for each place: its `region`, and any lag, model or pair."""

    places: pd.DataFrame

    def adjacency(self) -> Any:
        if TIME not in self.places:
            return None
        others = self.places.drop(columns=TIME)
        series = numbered(*(column.to_numpy() for _, column in others.items()))
        return chain(series, self.places[TIME].to_numpy(float))

    def less(self, other: Scores) -> Self:
        """Places are matched by their names. A single one, as `train` has, is set against all."""
        if not isinstance(other, TableScores):
            raise InputError(_MAPS_AND_TABLES)
        if other._is_whole or self._is_whole:
            places = self.places if other._is_whole else other.places
            return replace(self, values=self.values - other.values, places=places)
        if len(self.places) == len(other.places) == 1:
            names = dict.fromkeys(own.places[REGION][0] for own in (self, other))
            places = self.places.assign(**{REGION: " - ".join(names)})
            return replace(self, values=self.values - other.values, places=places)
        ours, theirs = (pd.MultiIndex.from_frame(own.places) for own in (self, other))
        if ours.names != theirs.names or not (is_shared := ours.isin(theirs)).any():
            raise InputError(
                f"The two results have no region in common: {listed(self.places[REGION], 3)} "
                f"against {listed(other.places[REGION], 3)}. Run both with the same --atlas."
            )
        values = self.values[:, is_shared] - other.values[:, theirs.get_indexer(ours[is_shared])]
        return replace(self, values=values, places=self.places[is_shared].reset_index(drop=True))

    def between_regions(self, given: Sequence[str]) -> tuple[tuple[str, str], Self]:
        pair = self._region_pair(given)
        first, second = (self._in_region(name, " - ".join(pair)) for name in pair)
        return pair, first.less(second)

    def _region_pair(self, given: Sequence[str]) -> tuple[str, str]:
        """A name may hold commas, as those of Harvard-Oxford do, at which --regions was split."""
        known = {",".join(split_names(name)): name for name in self.places[REGION]}
        parts = split_names(",".join(given))
        for cut in range(1, len(parts)):
            first, second = (known.get(",".join(own)) for own in (parts[:cut], parts[cut:]))
            if first and second and first != second:
                return first, second
        hints = "".join(did_you_mean(name, known.values()) for name in given if name not in known)
        raise InputError(
            f"--regions takes two different regions, and not '{','.join(given)}'.{hints} Choose "
            f"from: {listed(known.values(), 20)}."
        )

    def _in_region(self, name: str, shown: str) -> Self:
        is_own = (self.places[REGION] == name).to_numpy()
        places = self.places[is_own].assign(**{REGION: shown}).reset_index(drop=True)
        return replace(self, values=self.values[:, is_own], places=places)

    @property
    def _is_whole(self) -> bool:
        return list(self.places[REGION]) == [WHOLE_MASK]


@dataclass(frozen=True, eq=False)
class MapScores(Scores):
    space: Space

    def adjacency(self) -> Any:
        return self.space.adjacency()

    def less(self, other: Scores) -> Self:
        if not isinstance(other, MapScores):
            raise InputError(_MAPS_AND_TABLES)
        if other.space.digest != self.space.digest:
            raise InputError(
                f"The two results' maps are in different masks: {self.space}, and {other.space}. "
                "Run both with the same --mask and --resolution."
            )
        return replace(self, values=self.values - other.values)


_MAPS_AND_TABLES = (
    "One result has maps and the other a table of scores, so they cannot be paired. Give two "
    "searchlights, or two results of `rois` or `train`."
)


def scores_of(result: ReportedResult, measure: str | None) -> Scores:
    """`measure` is by default the one that the result tested."""
    if result.has_table("scores"):
        table = result.table("scores", ["subject"])
    elif any(name.startswith("sub-") for name in result.metrics.get("maps", {})):
        return _from_maps(result, measure)
    else:
        table = _per_subject(result)
    return _from_table(result, table, measure)


def _per_subject(result: ReportedResult) -> pd.DataFrame:
    group, test = (result.metrics.get(key) or {} for key in ("group", "test"))
    if not (each := group.get("subjects") or test.get("per_subject")):
        raise InputError(
            f"{result.folder} has no score for each subject. Give a result of `train` or of "
            "another question."
        )
    table = pd.DataFrame.from_dict(each, orient="index").filter(list(MEASURES))
    return table.astype(float).rename_axis("subject").reset_index()


def _from_table(result: ReportedResult, table: pd.DataFrame, measure: str | None) -> TableScores:
    is_number = pd.api.types.is_numeric_dtype
    keys = [n for n, own in table.items() if n == TIME or not (is_number(own) or n == "subject")]
    measures = [name for name in table.columns if name not in (*keys, "subject", "n")]
    measure = _chosen(result, measure, measures)
    if REGION not in keys:
        table, keys = table.assign(**{REGION: WHOLE_MASK}), [REGION, *keys]
    places = numbered(*(table[key].to_numpy() for key in keys))
    rows, subjects = table["subject"].factorize()
    if table.duplicated(["subject", *keys]).any():
        raise InputError(
            f"{result.folder / 'scores.tsv'} has several rows for one subject and "
            f"{listed(keys)}. Restore the file."
        )
    values = np.full((len(subjects), places.max() + 1), np.nan)
    values[rows, places] = table[measure]
    names = table[keys].drop_duplicates(ignore_index=True)
    return TableScores(measure, list(subjects), values, names)


def _from_maps(result: ReportedResult, measure: str | None) -> MapScores:
    names, space = result.metrics["maps"], result.space
    if not any(name.startswith("group_") for name in names):
        raise InputError(
            f"The subjects' maps in {result.folder} are in spaces of their own, so no voxel can be "
            "compared. Register them to one grid, or use `rois` with each one's own regions."
        )
    everyone = dict.fromkeys(run["subject"] for run in result.record["runs"])
    kinds = {name.partition("_hemi-")[0] for name in names}
    endings = {name.removeprefix("group_") for name in kinds if name.startswith("group_")}
    measures = [
        ending
        for ending in sorted(endings)
        if any(subject_map_name(subject, ending) in kinds for subject in everyone)
    ]
    measure = _chosen(result, measure, measures)
    subjects = [name for name in everyone if subject_map_name(name, measure) in kinds]
    values = np.empty((len(subjects), space.n_features), np.float32)
    with progress("Reading the subjects' maps", len(subjects)) as advance:
        for row, subject in zip(values, subjects, strict=True):
            path = map_file(result.folder, subject_map_name(subject, measure), space)
            row[:] = space.load_map(path)
            advance()
    # A subject who has no score, for lack of a class, is stored as chance throughout.
    values[(values == np.float32(result.metrics["chance"])).all(axis=1)] = np.nan
    return MapScores(measure, subjects, values, space)


def _chosen(result: ReportedResult, given: str | None, measures: Collection[str]) -> str:
    """Where a subject's accuracy and balanced accuracy are the same, only the first is mapped."""
    usual = result.metrics.get("tested") or result.metrics["metric"]
    is_same = "accuracy" in measures and usual == "balanced_accuracy"
    if match := [name for name in measures if name.lower() == (given or usual).lower()]:
        return match[0]
    if is_same and given in (None, usual):
        return "accuracy"
    if given is None and len(measures) == 1:
        return next(iter(measures))
    raise InputError(
        f"{result.folder} has no {given or usual} for each subject. Choose --metric from: "
        f"{listed(measures)}."
    )
