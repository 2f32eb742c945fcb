"""`Variation`: a series of cases, each of which is decoded in the folds of the main analysis."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from fmridecode.config.panels import flag
from fmridecode.config.settings import Settings
from fmridecode.errors import InputError, listed
from fmridecode.inference.folds import Split
from fmridecode.records import WHOLE_MASK, Array
from fmridecode.report.wording import region_label
from fmridecode.results.folder import SavedResult
from fmridecode.study.study import Study

if TYPE_CHECKING:
    from fmridecode.report.exhibit import Exhibit

# The columns that tell one case from the others, with their values.
Case = dict[str, Any]
# A searchlight's score over the centres of its clusters, beside that over all.
IN_CLUSTERS = "in_clusters"
_MOST_PANELS, _EVERYWHERE = 6, "All searchlights"


class Variation(ABC):
    """Constructing it refuses a study to which it cannot apply."""

    # The setting that asks for it, and the name of its table.
    setting: ClassVar[str]
    table: ClassVar[str]
    # The columns by which a sample of any case is known as one of the study's events.
    event_key: ClassVar[tuple[str, ...]] = ("run", "event")

    # Whether `train` gives its baselines each case too.
    has_baselines: ClassVar[bool] = False

    cases: list[Case]

    @abstractmethod
    def __init__(self, study: Study) -> None: ...

    @classmethod
    def is_asked_for(cls, settings: Settings) -> bool:
        return bool(getattr(settings, cls.setting))

    @abstractmethod
    def cut(self, study: Study, case: Case) -> Study:
        """The samples of one case. They are all of events that the study has."""

    @abstractmethod
    def name_of(self, case: Case) -> str:
        """For messages, and for the names of maps."""

    def doubts(self, study: Study, split: Split) -> list[str]:
        """Warnings, before any work. It may refuse instead."""
        return []

    @classmethod
    @abstractmethod
    def sentence(cls, result: SavedResult) -> str:
        """What it has shown, for the verdict."""

    @classmethod
    @abstractmethod
    def exhibit(cls, result: SavedResult) -> Exhibit: ...

    @classmethod
    @abstractmethod
    def methods(cls, result: SavedResult) -> Iterator[str]: ...

    def varied(self, study: Study, split: Split, case: Case) -> tuple[Study, Split]:
        """A case's samples, each in its event's part of each fold that has any of them to test."""
        cut, design = self.cut(study, case), split.design
        samples, rows = cut.samples, self.rows_in(design.table, cut.samples.table)
        labels, folds = samples.target.numbers(samples.y), []
        for fold in split.folds:
            own = fold.with_rows(
                np.flatnonzero(np.isin(rows, part)) for part in fold.parts.values()
            )
            folds += [own] if len(own.test) else []
        design = replace(design.take(rows), table=samples.table, labels=labels, target=cut.target)
        varied = Split(design, folds, [])
        self._check_classes(cut, varied)
        cut.check_volumes_apart(varied)
        return cut, varied

    def rows_in(self, table: pd.DataFrame, other: pd.DataFrame) -> Array:
        """For each row of the other table, a row of this one with its event, or -1."""
        key = list(self.event_key)
        events = table[key].assign(row=np.arange(len(table))).drop_duplicates(key)
        return np.asarray(other[key].merge(events, "left", key)["row"].fillna(-1), int)

    def _check_classes(self, cut: Study, split: Split) -> None:
        if cut.target.kind != "classes":
            return
        conditions = cut.samples.table["condition"].to_numpy(object)
        for fold in split.folds:
            if absent := sorted(set(cut.classes) - set(conditions[fold.train])):
                raise InputError(
                    f"With {flag(self.setting)}, fold {fold.number} has no event of "
                    f"{listed(absent)} left to learn from. Drop the longest windows, if any; or "
                    "leave the class out with --conditions."
                )

    @classmethod
    def panels(cls, result: SavedResult) -> tuple[pd.DataFrame, str]:
        """Its table with a `panel` and the tested `score`, and what a caption must say of those."""
        metric = result.metrics["metric"]
        table = result.table(cls.table, [metric]).rename(columns={metric: "score"})
        if result.settings.radius:
            table = table.assign(panel=_EVERYWHERE, low=np.nan, high=np.nan)
            note = " Scores are means over searchlights, and each one's own are in maps/."
            if table[IN_CLUSTERS].isna().all():
                return table, note
            inside = table.assign(panel="In the clusters", score=table[IN_CLUSTERS])
            note += " The clusters were chosen for their scores, which are too high there."
            return pd.concat([inside, table], ignore_index=True), note
        if "region" not in table:
            return table.assign(panel=region_label(WHOLE_MASK)), ""
        best, note = best_regions(table, table.groupby("region", sort=False)["score"].mean())
        return best.rename(columns={"region": "panel"}), note

    @classmethod
    def best_panel(cls, result: SavedResult) -> tuple[pd.DataFrame, str]:
        """The rows for a verdict, and where they are: not those of clusters, which were chosen."""
        table = cls.panels(result)[0].dropna(subset="score")
        if result.settings.radius:
            return table[table["panel"] == _EVERYWHERE], " (averaged over all searchlights)"
        name = table.groupby("panel", sort=False)["score"].mean().idxmax()
        where = f" (in the best region, {name})" if result.settings.regions_atlas else ""
        return table[table["panel"] == name], where


def best_regions(table: pd.DataFrame, scores: pd.Series) -> tuple[pd.DataFrame, str]:
    """A figure's rows, of the regions with the highest `scores`; and a note if any is left out."""
    best = table[table["region"].isin(scores.nlargest(_MOST_PANELS).index)]
    note = f" These are the best {_MOST_PANELS} of {len(scores):,} regions."
    return best, note if len(scores) > _MOST_PANELS else ""
