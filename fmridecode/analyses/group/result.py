"""A result of `group`: its verdict, its table or maps, its figures and its methods."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd
from pydantic import BaseModel

from fmridecode.analyses.group.questions import AGAINST, QUESTIONS, Question, has_relatives
from fmridecode.analyses.group.scores import REGION, TIME
from fmridecode.errors import InputError, listed
from fmridecode.inference.corrections import ALPHA
from fmridecode.records import WHOLE_MASK
from fmridecode.report import data_methods, statistics_methods
from fmridecode.report.methods_section import Methods
from fmridecode.report.result import ReportedResult
from fmridecode.report.wording import cells, joined, number, plural, sentence_case, span
from fmridecode.results.maps import map_file
from fmridecode.results.records import Metrics

if TYPE_CHECKING:
    from fmridecode.report.exhibit import Exhibit

SUBJECT_SCORES = "subject_scores"
_MOST_PANELS, _MOST_ROWS, _MOST_NAMED = 12, 25, 3


class Source(BaseModel):
    name: str
    command: str


class GroupMetrics(Metrics):
    """metrics.json, which docs/formats.md explains."""

    question: Literal["between", "correlate", "paired"]
    results: list[Source]
    # The subjects' score, its chance level if it has one, and what was subtracted from what.
    tested: str
    score_chance: float | None
    pairs: list[tuple[str, str]]
    column: str | None
    # Of two groups: their sizes, the first one first.
    levels: dict[str, int] = {}
    subjects: list[str]
    left_out: dict[str, str]
    n_families: int
    site: str | None
    covariates: str | None
    variance_factor: float
    permuted: str | None
    n_places: int
    n_significant: int
    alpha: float
    maps: dict[str, str]


class GroupResult(ReportedResult):
    """What `group` returns. A table that its kind of scores does not give raises `InputError`.

    Attributes:
        folder: Where it is saved.
        metrics: Its metrics.json: the question, the subjects, the test and the warnings.
        record: Its data.json: the first result's runs and space, and the software.
    """

    metrics_class = GroupMetrics
    title = "Group test"

    @property
    def table_title(self) -> str:  # type: ignore[override]
        return "Clusters" if self.maps else "Effects"

    @property
    def group(self) -> pd.DataFrame:
        """A row per region: `effect`, its interval as `low` and `high`, `p`, `p_fwe` and `n`."""
        if self.maps:
            raise InputError(f"{self.folder} is of maps, so it has `maps` and `clusters` instead.")
        return self.table("group", [REGION, "effect", "low", "high", "p", self.correction.column])

    @property
    def clusters(self) -> pd.DataFrame:
        """A row per significant cluster of a map, with its peak, its size and its p."""
        if not self.maps:
            raise InputError(f"{self.folder} has no maps, and so no clusters. See its `group`.")
        return self.table("clusters", ["cluster", "effect", self.correction.column])

    @property
    def maps(self) -> dict[str, Path]:
        """The files of any maps: `effect`, `low`, `high`, `p`, and `p_fwe` or `p_fdr`."""
        return {name: self.folder / "maps" / file for name, file in self.metrics["maps"].items()}

    @property
    def study_name(self) -> str:
        return joined(own["name"] for own in self.metrics["results"])

    def verdict(self) -> list[str]:
        metrics, correction = self.metrics, self.correction
        what = self.question.subject_matter(metrics)
        what = f"on simulated data, {what}" if metrics["simulated"] else what
        if not self.maps and len(table := self.group) == 1:
            outcome = "" if metrics["n_significant"] else " That is no clear evidence either way."
            return [f"{sentence_case(what)}, is {self._figures(table.iloc[0])}.{outcome}"]
        level = f"at a {correction.rate} of {metrics['alpha']:g}"
        places = number(metrics["n_places"], self._noun)
        count = f"{metrics['n_significant']:,}" if metrics["n_significant"] else "none"
        sentences = [f"{sentence_case(what)}, differs from 0 in {count} of {places}, {level}."]
        if self.maps and metrics["n_significant"]:
            sentences.append(f"They form {number(len(self.clusters), 'cluster')}.")
        elif metrics["n_significant"]:
            best = self._ranked()[: min(metrics["n_significant"], _MOST_NAMED)]
            sentences += [f"In {r['name']} it is {self._figures(r)}." for _, r in best.iterrows()]
        return sentences

    def test_details(self) -> list[str]:
        metrics, correction = self.metrics, self.correction
        sentences = [
            f"The test is two-sided. Its corrected p is from {self._resampling()}, by "
            f"{correction.summary}."
        ]
        if others := list(filter(None, (metrics["site"], metrics["covariates"]))):
            sentences.append(f"It allows for {joined(others)}.")
        if has_relatives(metrics):
            sentences.append(f"The subjects are of {number(metrics['n_families'], 'group')}.")
        return [*sentences, correction.claim] if correction.claim else sentences

    def score_table(self, most: int | None = None) -> tuple[list[str], list[list[str]]]:
        return cells(
            self.clusters[:most] if self.maps else self._ranked()[:most].drop(columns="name")
        )

    def table_note(self) -> str:
        corrected = f"p ({self.correction.abbreviation})"
        if not self.maps:
            return f"The intervals and p are uncorrected. Report {corrected}."
        if self.clusters.empty:
            return f"No {self._noun} is significant."
        return (
            "Each cluster's peak is where p is lowest. The effect there was selected for being "
            "large, so it overstates the true one."
        )

    def exhibits(self) -> dict[str, Exhibit]:
        from fmridecode.analyses.group.exhibits import effect_maps, effects_forest, subjects_exhibit

        if self.maps:
            effect, p = (
                self.space.load_map(map_file(self.folder, name, self.space))
                for name in ("effect", self.correction.column)
            )
            scores = self._subject_scores()
            peaks = list(scores["name"].unique())
            note = " The scores are at the clusters' peaks, which overstates the effect."
            own = {"subjects": subjects_exhibit(self, scores, peaks, note)} if peaks else {}
            return effect_maps(self, effect, p) | own
        ranked = self._ranked().dropna(subset="p")
        shown = list(ranked["name"][:_MOST_PANELS].sort_index())
        note = f" These are the {len(shown)} with the lowest p." if len(shown) < len(ranked) else ""
        exhibits = {"subjects": subjects_exhibit(self, self._subject_scores(), shown, note)}
        if len(ranked) > 1:
            exhibits["effects"] = effects_forest(self, ranked[:_MOST_ROWS], len(ranked))
        return exhibits

    def methods(self) -> Methods:
        own = {"Scores": self._scores_text(), "Group analysis": self._test_text()}
        return Methods(own | {"Software": data_methods.software_text(self)})

    def __repr__(self) -> str:
        kind = "simulated " if self.metrics["simulated"] else ""
        return f"GroupResult({str(self.folder)!r}: {kind}{self.metrics['question']})"

    @property
    def question(self) -> Question:
        return QUESTIONS[self.metrics["question"]]

    @property
    def _noun(self) -> str:
        if self.maps:
            return str(self.space.feature_noun)
        return REGION if self.group[REGION].is_unique else "test"

    def _ranked(self) -> pd.DataFrame:
        """`group` from the lowest p, with each place's `name`."""
        table = _named(self.group, "effect")
        return table.sort_values([self.correction.column, "p"], kind="stable")

    def _subject_scores(self) -> pd.DataFrame:
        return _named(
            self.table(SUBJECT_SCORES, ["subject", AGAINST, "family", "score"]), "subject"
        )

    def _figures(self, row: pd.Series) -> str:
        interval = (
            f"95% CI {span((row['low'], row['high']), '+')}; " if np.isfinite(row["low"]) else ""
        )
        corrected = f"p ({self.correction.abbreviation}) = {row[self.correction.column]:.3g}"
        return f"{row['effect']:+.3f} ({interval}p = {row['p']:.3g}, {corrected})"

    def _resampling(self) -> str:
        metrics, count = self.metrics, self.settings.permutations
        n_flips = 2 ** metrics["n_families"]
        flips = f"all {n_flips:,}" if n_flips <= count + 1 else f"{count:,}"
        flips += f" sign flips of the {plural('group' if has_relatives(metrics) else 'subject')}"
        if not metrics["permuted"]:
            return f"{flips}' differences"
        permutations = f"{count:,} permutations of {metrics['permuted']}"
        return f"the stricter of {flips}' residuals and {permutations}"

    def _scores_text(self) -> Iterator[str]:
        metrics = self.metrics
        sources = joined(f"'{own['name']}' ({own['command']})" for own in metrics["results"])
        kind = "simulated " if metrics["simulated"] else ""
        yield (
            f"The scores of {number(len(metrics['subjects']), kind + 'subject')} were taken from "
            f"{sources}. [Add the methods that were written with those results.]"
        )
        if left_out := metrics["left_out"]:
            reasons = listed(dict.fromkeys(left_out.values()))
            yield f"The test left out {number(len(left_out), 'subject')} with {reasons}."

    def _test_text(self) -> Iterator[str]:
        metrics, correction = self.metrics, self.correction
        count = metrics["n_places"]
        where = f" in each of {number(count, self._noun)}" if count > 1 else ""
        yield f"The effect{where} was {self.question.subject_matter(metrics)}."
        yield from self.question.methods(metrics)
        if metrics["site"]:
            yield f"Each value of '{metrics['site']}' had its own intercept."
        if metrics["covariates"]:
            yield f"The model also allowed for {metrics['covariates']}."
        yield "Tests were two-sided, and 95% confidence intervals were not corrected."
        cited = "Winkler et al., 2014" + ("; Winkler et al., 2015" if metrics["permuted"] else "")
        yield (
            f"The {correction.rate} was controlled at {ALPHA:g} with "
            f"{correction.method(self.settings)}, using {self._resampling()} ({cited})."
        )
        if correction.statistic:
            in_time = "Successive lags were adjacent."
            yield statistics_methods.adjacency(self.space) if self.maps else in_time


def _named(table: pd.DataFrame, first_other: str) -> pd.DataFrame:
    """With a `name` for each row's place, from the columns before `first_other`."""
    keys = table.iloc[:, : table.columns.get_loc(first_other)]
    if keys.shape[1] > 1 and set(keys[REGION]) == {WHOLE_MASK}:
        keys = keys.drop(columns=REGION)
    parts = (own.map("{:g} s".format) if name == TIME else own for name, own in keys.items())
    return table.assign(name=[", ".join(map(str, row)) for row in zip(*parts, strict=True)])
