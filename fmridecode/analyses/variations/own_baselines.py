"""The baselines of `--calibrate` and `--hyperalign`, in each region or searchlight."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from fmridecode.analyses.evidence import own_samples_methods as text
from fmridecode.analyses.evidence.own_samples import baselines_for
from fmridecode.analyses.variations.base import Case, Variation
from fmridecode.config.settings import Settings
from fmridecode.inference.folds import Split
from fmridecode.report.wording import NAMES, joined, score_label, sentence_case
from fmridecode.results.folder import SavedResult
from fmridecode.study.study import Study

if TYPE_CHECKING:
    from fmridecode.report.exhibit import Exhibit

# The column that names each.
BASELINE = "decoder"


class OwnBaselines(Variation):
    """Its cases have the study's own samples, and differ in their decoder."""

    setting, table = "calibrate", "baselines"

    def __init__(self, study: Study) -> None:
        self.cases = [{BASELINE: name} for name in baselines_for(study.settings)]

    @classmethod
    def is_asked_for(cls, settings: Settings) -> bool:
        """`train` has them among its other baselines."""
        return bool(baselines_for(settings) and (settings.atlas or settings.radius))

    def cut(self, study: Study, case: Case) -> Study:
        return study

    def varied(self, study: Study, split: Split, case: Case) -> tuple[Study, Split]:
        return study, split

    def name_of(self, case: Case) -> str:
        return str(case[BASELINE])

    @classmethod
    def sentence(cls, result: SavedResult) -> str:
        metric = result.metrics["metric"]
        means = result.table(cls.table, [metric]).groupby(BASELINE, sort=False)[metric].mean()
        others = joined(f"{score:.3f} for {NAMES[name]}" for name, score in means.items())
        places = "searchlights" if result.settings.radius else "regions"
        return (
            f"Averaged over the {places}, {score_label(metric, True)} is "
            f"{cls._own_mean(result):.3f}, against {others}."
        )

    @classmethod
    def _own_mean(cls, result: SavedResult) -> float:
        metric = result.metrics["metric"]
        if not result.settings.radius:
            return float(result.table("group", [metric])[metric].mean())
        return float(result.metrics["mean"])

    @classmethod
    def exhibit(cls, result: SavedResult) -> Exhibit:
        from fmridecode.report.exhibit import Exhibit
        from fmridecode.report.score_charts import WHOLE, forest_figure

        metric = result.metrics["metric"]
        table = result.table(cls.table, [metric]).rename(columns={metric: "score"})
        table = table.assign(role="baseline", name=table[BASELINE].map(NAMES).map(sentence_case))
        own = pd.DataFrame({"score": [cls._own_mean(result)]})
        caption = "Each decoder's mean over the searchlights. The baselines' maps are in maps/."
        if not result.settings.radius:
            own = result.table("group", [metric]).rename(columns={metric: "score"})
            caption = "Dots are the regions, and diamonds their means. See baselines.tsv for each."
        each = pd.concat([own.assign(role="model", name="The decoder"), table])
        each = each.filter(["name", "role", "region", "score"]).dropna(subset="score")
        means = each.groupby(["name", "role"], sort=False, as_index=False)["score"].mean()
        points = [] if result.settings.radius else [each.assign(over="region")]
        rows = pd.concat([means.assign(over=WHOLE), *points]).assign(low=np.nan, high=np.nan)
        draw = partial(forest_figure, label=score_label(metric), chance=result.metrics["chance"])
        return Exhibit("What each person's own samples add", caption, rows, draw, is_wide=True)

    @classmethod
    def methods(cls, result: SavedResult) -> Iterator[str]:
        place = "searchlight" if result.settings.radius else "region"
        yield from text.alignment_methods(result)
        yield from text.calibration_methods(result, is_net=False)
        yield f"All of this was done in each {place} alone."
