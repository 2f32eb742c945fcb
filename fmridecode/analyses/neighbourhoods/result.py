"""`LocalResult`: what the results of `rois`, `searchlight` and `timecourse` have in common."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd
from pydantic import BaseModel

from fmridecode.analyses.evidence.own_samples_methods import audit_tables
from fmridecode.analyses.variations.catalogue import VariedResult
from fmridecode.errors import InputError
from fmridecode.inference.corrections import ALPHA
from fmridecode.records import Array
from fmridecode.report.data_methods import run_noun
from fmridecode.report.statistics_methods import legacy_scheme, scheme
from fmridecode.report.wording import (
    NAMES,
    chance_of,
    confounded_sentence,
    control_warnings,
    covariate_sentences,
    cross_sides,
    family_sentences,
    number,
    plural,
    sentence_case,
)
from fmridecode.results.records import Metrics
from fmridecode.targets.catalogue import MEASURES

if TYPE_CHECKING:
    from fmridecode.report.exhibit import Exhibit


class TestRecord(BaseModel):
    name: str
    n: int
    # How many the design allows, up to a billion.
    n_distinct: int | None = None
    null: str
    # Of a permutation test: the true labels' highest score, mass or TFCE, and what was permuted.
    highest: float | None = None
    permuted: str | None = None
    # Of those with a corrected p up to `alpha`: those that time cannot account for, and the rest.
    n_significant: int
    n_confounded: int = 0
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
    # Of a searchlight: that of the group's map.
    mean: float | None = None
    # What each transform is made of, and the baselines that it brings.
    transforms: dict[str, str] = {}
    baselines: dict[str, dict[str, Any]] = {}
    controls: dict[str, dict[str, Any]] = {}
    # The highest score that time in the run could account for, if it decodes the labels.
    confounded_up_to: float | None = None
    not_run: dict[str, str] = {}
    # Whether ridge weighted the labels in the test, and the samples in the scores.
    has_stand_in: bool = False


class LocalResult(VariedResult):
    """What `rois`, `searchlight` and `timecourse` return. A table that it lacks is an `InputError`.

    Attributes:
        folder: Where it is saved.
        metrics: Its metrics.json: the subjects, chance, the test and the warnings.
        record: Its data.json: the runs, the counts of samples, the space and the software.
    """

    metrics_class: ClassVar[type[Metrics]] = LocalMetrics
    # What each decoder was fitted to.
    noun: ClassVar[str]

    @property
    def scores(self) -> pd.DataFrame:
        """A row per region and subject, from `rois`; from `timecourse`, for each `lag_s`."""
        rows = self.metrics["n_neighbourhoods"] * len(self.metrics["subjects"])
        return self._own_table("scores", ["region", "subject", self.metrics["tested"]], rows)

    @property
    def group(self) -> pd.DataFrame:
        """A row per region, with its interval and p; from `timecourse`, for each `lag_s`."""
        columns = ["region", self.metrics["tested"], "low", "high", self.correction.column]
        return self._own_table("group", columns, self.metrics["n_neighbourhoods"])

    @property
    def clusters(self) -> pd.DataFrame:
        """A row per cluster of a searchlight's map, or of a time course's significant lags."""
        return self._own_table("clusters", ["cluster"], None)

    @property
    def generalisation(self) -> pd.DataFrame:
        """A row per region, `train_lag_s` and `test_lag_s`, from `timecourse` with `generalise`."""
        return self._own_table("generalisation", ["train_lag_s", "test_lag_s"], None)

    @property
    def maps(self) -> dict[str, Path]:
        """The files of a searchlight's maps, by names such as `group_accuracy`."""
        return {name: self.folder / "maps" / file for name, file in self.metrics["maps"].items()}

    @property
    def has_group_scores(self) -> bool:
        """Subjects in spaces of their own have none."""
        return True

    @property
    def adjacency_text(self) -> str | None:
        """For the methods: which places are neighbours, if any are."""
        return None

    def verdict(self) -> list[str]:
        metrics, test, by = self.metrics, self.metrics["test"], self.metrics["split_by"]
        count, subjects = metrics["n_neighbourhoods"], number(len(metrics["subjects"]), "subject")
        if self.is_of_group:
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
        sentences += covariate_sentences(self.settings.covariates, metrics)
        if test is None:
            return [*sentences, *self._untested(), *self.varied_sentences()]
        label = sentence_case(MEASURES[metrics["tested"]].label)
        level = f"at a {self.correction.rate} of {test['alpha']:g}"
        n_confounded = test.get("n_confounded", 0)
        if test["n_significant"] or not n_confounded:
            sentences.append(
                f"{label} is above chance in {test['n_significant']:,} of {count:,}, {level}."
            )
        if n_confounded:
            more = "further " if test["n_significant"] else ""
            which = f"the {number(n_confounded, more + self.noun)} that would pass {level}"
            sentences.append(confounded_sentence(metrics, which))
        return sentences + self.varied_sentences()

    def page_values(self, exhibits: dict[str, Exhibit]) -> dict[str, Any]:
        return {"own_samples": audit_tables(self)}

    def test_details(self) -> list[str]:
        sentences, metrics = [], self.metrics
        if test := metrics["test"]:
            name = test["name"]
            if "permuted" in test:
                name = name.replace(test["permuted"], scheme(self, test["permuted"]))
            correction = self.correction
            sentences.append(f"The test: {test['n']:,} {name}, corrected by {correction.summary}.")
            sentences += [correction.claim] if correction.claim else []
            sentences.append(f"Its null: {test['null']}")
        if test and metrics.get("has_stand_in"):
            highest = f" Its highest score is {test['highest']:.3f}."
            sentences.append(
                "The classes are uneven, so for speed the test weights the labels in place of the "
                f"samples.{highest if self.settings.correction == 'max' else ''}"
            )
        for name, control in metrics.get("controls", {}).items():
            outcome = "above chance" if control["above_chance"] else "not above chance"
            score = f"{control[metrics['metric']]:.3f}"
            sentences.append(f"Control: {NAMES[name]} alone scores {score}, which is {outcome}.")
        for name, reason in metrics.get("not_run", {}).items():
            sentences.append(f"The control for {NAMES[name]} was not run. {reason}")
        return sentences

    def cautions(self) -> list[str]:
        cautions, test = super().cautions() + control_warnings(self.metrics), self.metrics["test"]
        if test and "permuted" in test:
            cautions += legacy_scheme(self, test["permuted"])
        return cautions

    def is_significant(self, scores: Array, corrected: Array) -> Array:
        limit = self.metrics.get("confounded_up_to")
        return (corrected <= ALPHA + 1e-7) & (scores > (-np.inf if limit is None else limit))

    def _untested(self) -> Iterator[str]:
        if not self.has_group_scores or not (self.settings.permutations or self.is_of_group):
            advice = " For one, add --permutations 1000." if self.has_group_scores else ""
            yield f"No significance test was run, so a high score may be chance.{advice}"
        else:
            yield "The design allows no valid test, so there is no p."
        if (limit := self.metrics.get("confounded_up_to")) is not None:
            yield confounded_sentence(self.metrics, f"any {self.noun} up to {min(limit, 1):.3f}")

    @property
    def is_of_group(self) -> bool:
        """Whether several subjects were each decoded alone."""
        return bool(self.metrics["within"]) and len(self.metrics["subjects"]) > 1

    def __repr__(self) -> str:
        kind = "simulated " if self.metrics["simulated"] else ""
        return f"LocalResult({str(self.folder)!r}: {kind}{self.metrics['command']})"

    def _own_table(self, name: str, columns: list[str], rows: int | None) -> pd.DataFrame:
        if not self.has_table(name):
            raise InputError(f"{self.folder}, of `{self.metrics['command']}`, has no {name}.tsv.")
        return self.table(name, columns, rows)
