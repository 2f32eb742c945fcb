"""`LocalResult`: what the results of `rois` and `searchlight` have in common."""

from __future__ import annotations

from pathlib import Path
from typing import ClassVar

import pandas as pd
from pydantic import BaseModel

from fmridecode.errors import InputError
from fmridecode.report.data_methods import run_noun
from fmridecode.report.result import ReportedResult
from fmridecode.report.statistics_methods import scheme
from fmridecode.report.wording import (
    MEASURES,
    chance_of,
    cross_sides,
    family_sentences,
    number,
    plural,
    sentence_case,
)
from fmridecode.results.records import Metrics


class TestRecord(BaseModel):
    name: str
    n: int
    null: str
    # Of a permutation test: the true labels' highest score, and what was permuted.
    highest: float | None = None
    permuted: str | None = None
    n_significant: int
    alpha: float


class LocalMetrics(Metrics):
    """metrics.json, which docs/formats.md explains."""

    model: str
    within: str | None
    split_by: str
    n_folds: int
    subjects: dict[str, int]
    skipped: dict[str, str]
    n_neighbourhoods: int
    sizes: list[int]
    feature: str
    # The measure that is tested, and the one that the maps show.
    tested: str
    shown: str
    test: TestRecord | None
    maps: dict[str, str]


class LocalResult(ReportedResult):
    """What `rois` and `searchlight` return. A table of the other command raises `InputError`.

    Attributes:
        folder: Where it is saved.
        metrics: Its metrics.json: the subjects, chance, the test and the warnings.
        record: Its data.json: the runs, the counts of samples, the space and the software.
    """

    metrics_class = LocalMetrics
    # What each decoder was fitted to.
    noun: ClassVar[str]

    @property
    def scores(self) -> pd.DataFrame:
        """A row per region and subject, from `rois`."""
        rows = self.metrics["n_neighbourhoods"] * len(self.metrics["subjects"])
        return self._own_table("scores", ["region", "subject", self.metrics["tested"]], rows)

    @property
    def group(self) -> pd.DataFrame:
        """A row per region, with its interval and p, from `rois`."""
        columns = ["region", self.metrics["tested"], "low", "high", "p_fwe"]
        return self._own_table("group", columns, self.metrics["n_neighbourhoods"])

    @property
    def clusters(self) -> pd.DataFrame:
        """A row per cluster of the group's map, from `searchlight`."""
        return self._own_table("clusters", ["cluster"], None)

    @property
    def maps(self) -> dict[str, Path]:
        """The files of a searchlight's maps, by names such as `group_accuracy`."""
        return {name: self.folder / "maps" / file for name, file in self.metrics["maps"].items()}

    @property
    def has_group_scores(self) -> bool:
        """Subjects in spaces of their own have none."""
        return True

    def verdict(self) -> list[str]:
        metrics, test, by = self.metrics, self.metrics["test"], self.metrics["split_by"]
        count, subjects = metrics["n_neighbourhoods"], number(len(metrics["subjects"]), "subject")
        if metrics["within"] and len(metrics["subjects"]) > 1:
            subjects = f"each of {subjects}"
        places = f"each of {number(count, self.noun)}" if count > 1 else number(count, self.noun)
        sentences = [
            f"In {subjects}{' (simulated)' if metrics['simulated'] else ''}, a decoder for "
            f"{places} was tested on held-out {plural(run_noun(self) if by == 'run' else by)}; "
            f"chance is {chance_of(metrics)}."
        ]
        if self.settings.is_cross_decoding:
            sentences.append(f"This is cross-decoding, {cross_sides(self.settings)}.")
        sentences += family_sentences(self.record["runs"], by)
        if test is None:
            advice = " For one, add --permutations 1000." if self.has_group_scores else ""
            return [
                *sentences,
                f"No significance test was run, so a high score may be chance.{advice}",
            ]
        return [
            *sentences,
            f"{sentence_case(MEASURES[metrics['tested']].label)} is above chance in "
            f"{test['n_significant']:,} of {count:,}, at a family-wise error (FWE) rate of "
            f"{test['alpha']:g}.",
        ]

    def test_details(self) -> list[str]:
        if (test := self.metrics["test"]) is None:
            return []
        name = test["name"]
        if "permuted" in test:
            name = name.replace(test["permuted"], scheme(self, test["permuted"]))
        return [
            f"The test: {test['n']:,} {name}, corrected by the maximum statistic.",
            f"Its null: {test['null']}",
        ]

    def __repr__(self) -> str:
        kind = "simulated " if self.metrics["simulated"] else ""
        return f"LocalResult({str(self.folder)!r}: {kind}{self.metrics['command']})"

    def _own_table(self, name: str, columns: list[str], rows: int | None) -> pd.DataFrame:
        if not self.has_table(name):
            raise InputError(f"{self.folder}, of `{self.metrics['command']}`, has no {name}.tsv.")
        return self.table(name, columns, rows)
