"""A decoder for each region of an atlas, and the tables of their scores."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from fmridecode.analyses.neighbourhoods.analysis import NeighbourhoodAnalysis
from fmridecode.analyses.neighbourhoods.members import Neighbourhoods
from fmridecode.analyses.neighbourhoods.scores import GroupScores
from fmridecode.analyses.regions import OPTIONS
from fmridecode.analyses.regions.result import RegionsResult
from fmridecode.config.settings import Settings
from fmridecode.errors import InputError
from fmridecode.inference.group_tests import mean_interval
from fmridecode.inference.metrics import prediction_table, score
from fmridecode.runner.analysis import Answer
from fmridecode.runner.tasks import Records
from fmridecode.sources.listing import Findings
from fmridecode.spaces.base import Space
from fmridecode.spaces.parcels import regions_in

_USUAL_PERMUTATIONS = 1000


class RegionAnalysis(NeighbourhoodAnalysis):
    command = "rois"
    options = OPTIONS
    result_class = RegionsResult
    keeps_scores = True

    @classmethod
    def with_defaults(cls, settings: Settings) -> Settings:
        """Regions are few enough to permute with ridge."""
        if settings.atlas is None:
            raise InputError("`rois` needs --atlas.")
        settings = super().with_defaults(settings)
        return settings.or_else(
            permutations=_USUAL_PERMUTATIONS if settings.model == "ridge" else 0
        )

    def other_inputs(self) -> dict[str, object]:
        members = self.neighbourhoods.members
        return {"atlas": (self.neighbourhoods.names, members.indptr, members.indices)}

    def _neighbourhoods_in(self, space: Space) -> Neighbourhoods:
        assert self.settings.atlas is not None
        regions = regions_in(space, self.settings.atlas, findings := Findings())
        features = np.concatenate([*regions.values()])
        ends = np.cumsum([0, *map(len, regions.values())])
        shape = (len(regions), space.n_features)
        members = sparse.csr_array((np.ones(len(features), bool), features, ends), shape=shape)
        return Neighbourhoods(space, members, list(regions), findings.warnings)

    def _unregistered(self, cause: str | None) -> tuple[str, bool]:
        if cause:
            raise InputError(
                f"The subjects are not registered to each other: {cause}. So no one atlas fits "
                "them all. Choose a standard space with --space, or take one subject at a time "
                "with --subjects and its own --atlas."
            )
        return "The subjects have different grids. One atlas suits only registered ones.", False

    def _outputs(self, scores: GroupScores, records: Records, folder: Path) -> Answer:
        names, (p, p_fwe) = self.neighbourhoods.names, scores.p_values
        rows = [
            (region, name, subject.n, *subject.measures[number].tolist())
            for number, region in enumerate(names)
            for name, subject in scores.subjects.items()
        ]
        low, high = np.array(
            [own or (np.nan, np.nan) for own in self._intervals(scores, records)]
        ).T
        means = scores.of_studies(scores.tested).mean(axis=1)
        group = {
            "region": names,
            scores.tested: means,
            "low": low,
            "high": high,
            "p": p,
            "p_fwe": p_fwe,
        }
        tables = {
            "scores": pd.DataFrame(
                rows, columns=["region", "subject", "n", *scores.target.measures]
            ),
            "group": pd.DataFrame(group),
        }
        return Answer({"shown": scores.tested, "maps": {}}, tables)

    def _intervals(self, scores: GroupScores, records: Records) -> list[list[float] | None]:
        """As `train` gives them: t over subjects decoded alone, or else the jackknife's."""
        target, (labels, *others) = scores.target, scores.labels
        measure = target.measures[scores.tested]
        if others:
            return [
                mean_interval(own, measure.range)
                for own in scores.of_studies(scores.tested).tolist()
            ]
        test = labels.samples.take(labels.test)
        families = {r.name: r.group for r in self.study.runs}
        tables = (
            prediction_table(None, test, target.answers(own)).assign(fold=labels.fold_of_test)
            for block in self.blocks_of(self.first, records)
            for own in block.scores
        )
        return [score(table, target, families)[measure.interval_key] for table in tables]
