"""A result of `rois`: its table, its figures and its methods."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from fmridecode.analyses.neighbourhoods.methods import (
    atlas_text,
    intervals_text,
    local_methods,
    sizes_text,
)
from fmridecode.analyses.neighbourhoods.result import LocalResult
from fmridecode.inference.corrections import ALPHA
from fmridecode.report.methods_section import Methods
from fmridecode.report.wording import cells, extent, number, sentence_case
from fmridecode.sources.own_files import own_options
from fmridecode.spaces.base import Space
from fmridecode.targets.catalogue import MEASURES

if TYPE_CHECKING:
    from fmridecode.report.exhibit import Exhibit

_MOST_DRAWN = 25


class RegionsResult(LocalResult):
    title = "ROI decoding"
    table_title = "Regions"
    noun = "region"

    @property
    def feature_spaces(self) -> list[Space]:
        return [self.space.dense]

    def score_table(self, most: int | None = None) -> tuple[list[str], list[list[str]]]:
        return cells(self._best(most))

    def table_note(self) -> str:
        if self.metrics["test"] is None:
            return "The confidence intervals are uncorrected."
        corrected = f"p ({self.correction.abbreviation})"
        return (
            f"The confidence intervals and p are uncorrected; {corrected} allows for all regions."
        )

    def exhibits(self) -> dict[str, Exhibit]:
        from fmridecode.analyses.neighbourhoods.exhibits import map_exhibits, null_exhibits

        table = self.group
        drawn = table.set_index("region").loc[list(self.space.names)]
        scores, p = drawn[[self.metrics["shown"], self.correction.column]].to_numpy().T
        scaled = " The score of a region that some subjects lack is scaled towards chance."
        note = " The regions are drawn as they lie in one subject." if self._are_own else ""
        return (
            {"regions": self._forest()}
            | self.varied_exhibits()
            | map_exhibits(self, table, scores, p, note)
            | null_exhibits(self, scaled if any(self._missing()) else "")
        )

    def methods(self) -> Methods:
        regions = number(self.metrics["n_neighbourhoods"], "region")
        source = atlas_text(self)
        opening = (
            f"A separate decoder was fitted to each of {regions} of interest (ROIs) from {source} "
            f"({sizes_text(self)})."
        )
        on_group = [*intervals_text(self, self._earlier_unit()), *self._missing()]
        return local_methods(self, "Regions", opening, on_group)

    @property
    def _are_own(self) -> bool:
        return bool(own_options(self.settings)) and len(self.metrics["subjects"]) > 1

    def _missing(self) -> Iterator[str]:
        counts = self.group.get("n")
        if counts is None or counts.min() == len(self.metrics["subjects"]):
            return
        yield f"A region's figures are of the subjects who had it (n = {extent(counts)})."
        if "permuted" in (self.metrics["test"] or {}):
            yield (
                "For the maximum statistic, its mean's distance from chance was scaled by the "
                "square root of their share."
            )

    def _earlier_unit(self) -> str:
        """What the intervals were over, which format 2 does not record."""
        families = {run["group"] for run in self.record["runs"]}
        if len(self.metrics["subjects"]) > 1:
            return "group" if None not in families and len(families) > 1 else "subject"
        return "time segment" if self.metrics["split_by"] == "time" else "run"

    def _best(self, most: int | None) -> pd.DataFrame:
        return self.group.sort_values(self.metrics["tested"], ascending=False, kind="stable")[:most]

    def _forest(self) -> Exhibit:
        from fmridecode.report.exhibit import Exhibit
        from fmridecode.report.score_charts import TIES, WHOLE, forest_figure

        metrics, tested, best = self.metrics, self.metrics["tested"], self._best(_MOST_DRAWN)
        scores, several = self.scores.groupby("region"), len(metrics["subjects"]) > 1
        rows: list[tuple[Any, ...]] = []
        for region in best.to_dict("records"):
            name, role = region["region"], "not significant"
            if region[self.correction.column] <= ALPHA:
                role = "confounded" if region.get("confounded") else "significant"
            rows.append((name, role, WHOLE, None, region[tested], region["low"], region["high"]))
            own = scores.get_group(name)[["subject", tested]].dropna().to_numpy() if several else ()
            rows += [(name, role, "subject", *pair, np.nan, np.nan) for pair in own]
        caption = "Diamonds and bars are each region's score and its 95% confidence interval."
        if several:
            caption += f" Dots are the {len(metrics['subjects']):,} subjects. {TIES}"
        if metrics["test"]:
            level = f"{self.correction.abbreviation}-corrected p ≤ {ALPHA:g}"
            caption += f" Blue regions are above chance at {level}."
        if (metrics["test"] or {}).get("n_confounded"):
            caption += " Orange ones would be, but are confounded with time in the run."
        if len(best) < metrics["n_neighbourhoods"]:
            caption += (
                f" These are the best {len(best)} of {metrics['n_neighbourhoods']:,} regions."
            )
        table = pd.DataFrame(rows, columns=["name", "role", "over", "unit", "score", "low", "high"])
        label = sentence_case(MEASURES[tested].label)
        draw = partial(forest_figure, label=label, chance=metrics["chance"])
        return Exhibit("Decoding performance by region", caption, table, draw, is_wide=True)
