"""A result of `timecourse`: its verdict, its figures and its methods."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from fmridecode.analyses.neighbourhoods.methods import (
    atlas_text,
    intervals_text,
    local_methods,
    sizes_text,
)
from fmridecode.analyses.neighbourhoods.result import LocalMetrics, LocalResult
from fmridecode.analyses.variations.base import best_regions
from fmridecode.report.data_methods import samples_text
from fmridecode.report.methods_section import Methods
from fmridecode.report.wording import cells, extent, joined, number, region_label, score_label
from fmridecode.spaces.base import Space

if TYPE_CHECKING:
    from fmridecode.report.exhibit import Exhibit
    from fmridecode.report.series_charts import Shade

_MOST_NAMED = 3
# By their columns of lags.tsv.
_NEIGHBOURS = {"in_previous": "the previous event", "in_next": "the next event"}


class TimecourseMetrics(LocalMetrics):
    # The events' median duration.
    event_s: float


class TimecourseResult(LocalResult):
    metrics_class = TimecourseMetrics
    title = "Time course"
    table_title = "Time points"
    noun = "time point"

    @property
    def feature_spaces(self) -> list[Space]:
        return [self.space.dense if self.settings.atlas else self.space]

    @property
    def adjacency_text(self) -> str:
        return "Successive lags of one region were adjacent."

    @cached_property
    def _lags(self) -> pd.DataFrame:
        return self.table("lags", ["lag_s", "mean_lag_s", *_NEIGHBOURS])

    def verdict(self) -> list[str]:
        (first, *rest), group, tested = super().verdict(), self.group, self.metrics["tested"]
        best, count = group.iloc[group[tested].argmax()], group["region"].nunique()
        lags = f"{number(len(self._lags), 'lag')} from the onsets, {extent(self._lags['lag_s'])} s"
        lags += f", in each of {number(count, 'region')}" if count > 1 else ""
        peak = f"The highest {score_label(tested, in_prose=True)} is {best[tested]:.3f}"
        peak += f", at {best['lag_s']:g} s{self._in(best['region'])}."
        stretches = [
            f"{extent((row.from_s, row.to_s))} s{self._in(row.region)}"
            for row in self.clusters[:_MOST_NAMED].itertuples()
        ]
        more = ", among others" if len(self.clusters) > _MOST_NAMED else ""
        rest += [f"The significant lags are {joined(stretches)}{more}."] if stretches else []
        return [first, f"The time points are {lags}.", peak, *rest]

    def test_details(self) -> list[str]:
        sentences = super().test_details()
        if not any(self._overlaps()):
            sentences.append(
                "No lag reaches into a neighbouring event, although the response to the previous "
                "one may last 10 s or more beyond its end."
            )
        return sentences

    def cautions(self) -> list[str]:
        cautions = super().cautions()
        if overlaps := list(self._overlaps()):
            cautions.append(
                f"Some lags reach into a neighbouring event: {'; '.join(overlaps)}. If the order "
                "of the labels is not random, a decoder may read that event's label there."
            )
        if (lag_s := self.clusters["from_s"].min()) < 0:
            cautions.append(
                f"The labels can be decoded before the onsets, from {lag_s:g} s. The onsets may be "
                "late or shifted for the haemodynamic delay already, a cue may come before them, "
                "or the previous event may predict the next."
            )
        return cautions

    def score_table(self, most: int | None = None) -> tuple[list[str], list[list[str]]]:
        """If there are too many, the best, in their order."""
        table = self.group
        best = table[self.metrics["tested"]].nlargest(most or len(table)).index
        return cells(table.loc[best].sort_index())

    def table_note(self) -> str:
        return "The confidence intervals and p are uncorrected."

    def exhibits(self) -> dict[str, Exhibit]:
        from fmridecode.analyses.neighbourhoods.exhibits import null_exhibits

        exhibits = {"timecourse": self._curves()}
        if self.settings.generalise:
            exhibits["generalisation"] = self._matrices()
        return exhibits | null_exhibits(self)

    def methods(self) -> Methods:
        lags, where = self._lags, "the whole mask"
        if self.settings.atlas:
            source = atlas_text(self)
            where = f"each of {number(self.group['region'].nunique(), 'region')} of {source}"
        opening = f"At each lag, a separate decoder was fitted to {where} ({sizes_text(self)})."
        if self.settings.generalise:
            opening += (
                " For temporal generalisation (King and Dehaene, 2014), each fold's decoder was "
                "also applied to its test events at every other lag, without a significance test."
            )
        offset_s = round(float((lags["mean_lag_s"] - lags["lag_s"]).mean()), 2) + 0.0
        windows = [
            f"Each event gave one sample at each of {number(len(lags), 'lag')}, "
            f"{extent(lags['lag_s'])} s from the volume nearest to its onset (on average "
            f"{offset_s:+g} s from the onset), with no shift for the haemodynamic delay.",
            "An event was used only if it had a volume at every lag. All lags had the same folds "
            "and permutations, and no volume was in both the training and the test set of a fold.",
        ]
        samples = samples_text(self, windows)
        return local_methods(self, "Time course", opening, intervals_text(self), Samples=samples)

    def _in(self, region: str) -> str:
        return f" in {region}" if self.settings.atlas else ""

    def _overlaps(self) -> Iterator[str]:
        for column, name in _NEIGHBOURS.items():
            if len(own := self._lags[self._lags[column] > 0]):
                shares = extent(np.maximum(100 * own[column], 1).round())
                yield f"at {extent(own['lag_s'])} s into {name}, for {shares}% of the events"

    def _best(self, table: pd.DataFrame) -> tuple[pd.DataFrame, str]:
        """The rows of the regions with the highest peaks, and a note if others are left out."""
        peaks = self.group.groupby("region", sort=False)[self.metrics["tested"]].max()
        best, note = best_regions(table, peaks)
        return best.assign(region=best["region"].map(region_label)), note

    def _curves(self) -> Exhibit:
        from fmridecode.report.exhibit import Exhibit
        from fmridecode.report.series_charts import series_figure

        (group, note), tested = self._best(self.group), self.metrics["tested"]
        table = group.rename(columns={"region": "name", "lag_s": "x", tested: "score"})
        table = table[["name", "x", "score", "low", "high"]]
        caption = "The score at each lag, with its 95% confidence interval."
        if self.metrics["test"]:
            p = group[self.correction.column].to_numpy()
            table = table.assign(significant=self.is_significant(table["score"].to_numpy(), p))
            caption += f" Bars below mark {self.correction.abbreviation}-corrected p ≤ 0.05."
        across, label, shades = "Lag from the onset (s)", score_label(tested), list(self._shades())
        draw = partial(
            series_figure, across=across, label=label, chance=self.metrics["chance"], shades=shades
        )
        return Exhibit("Decoding over time", caption + note, table, draw, is_wide=True)

    def _shades(self) -> Iterator[Shade]:
        lags_s = self._lags["lag_s"]
        half = (lags_s.diff().max() if len(lags_s) > 1 else 1) / 2
        if duration_s := self.metrics["event_s"]:
            yield 0, duration_s, "The event", "#ededed"
        for column in _NEIGHBOURS:
            if len(own := lags_s[self._lags[column] > 0]):
                label = "Some volumes lie in\na neighbouring event"
                yield own.min() - half, own.max() + half, label, "#fdf0d5"

    def _matrices(self) -> Exhibit:
        from fmridecode.report.exhibit import Exhibit
        from fmridecode.report.matrix_charts import lags_figure

        (table, note), tested = self._best(self.generalisation), self.metrics["tested"]
        caption = (
            "Each lag's decoder, tested at every lag. A square shows a pattern that lasts, and a "
            "narrow diagonal one that changes; the slow haemodynamic response widens both. White "
            "is chance. No cell is tested."
        )
        draw = partial(lags_figure, label=score_label(tested), chance=self.metrics["chance"])
        table = table.rename(columns={"region": "panel", tested: "value"})
        is_wide = table["panel"].nunique() > 1
        return Exhibit("Temporal generalisation", caption + note, table, draw, is_wide)
