"""A decoder for each region of an atlas, and the tables of their scores."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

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
from fmridecode.inference.group_tests import mean_scores
from fmridecode.records import Array
from fmridecode.runner.analysis import Answer
from fmridecode.runner.tasks import Records
from fmridecode.sources.listing import Findings
from fmridecode.spaces.base import Space
from fmridecode.spaces.parcels import regions_in
from fmridecode.targets.catalogue import MEASURES

_USUAL_PERMUTATIONS = 1000
_PARTS_OF_R = ("within_subject_r", "between_subject_r")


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
        measures = [name for name in scores.labels[0].columns if name in MEASURES]
        rows = [
            (region, name, subject.n, *subject.measures[number, : len(measures)].tolist())
            for number, region in enumerate(names)
            for name, subject in scores.subjects.items()
        ]
        group = pd.DataFrame(
            {"region": names, scores.tested: scores.of_studies(scores.tested).mean(axis=1)}
        )
        figures = list(self._figures(scores, records))
        key = MEASURES[scores.tested].interval_key
        group[["low", "high"]] = [own[key] or (np.nan, np.nan) for own in figures]
        group = group.assign(p=p, p_fwe=p_fwe)
        for name in (name for name in _PARTS_OF_R if name in figures[0]):
            group[name] = [own[name] for own in figures]
        if self.settings.both_ways:
            group[["forward", "reverse"]] = self._directions(scores, records)
        if np.isfinite(scores.confounded_up_to):
            group["confounded"] = scores.is_confounded
        table = pd.DataFrame(rows, columns=["region", "subject", "n", *measures])
        unit = scores.labels[0].held_out.intervals.unit if len(scores.labels) == 1 else "subject"
        metrics = {"shown": scores.tested, "maps": {}, "interval_over": unit}
        return Answer(metrics, {"scores": table, "group": group})

    def _figures(self, scores: GroupScores, records: Records) -> Iterator[dict[str, Any]]:
        """Each region's, as `train` gives them: of subjects decoded alone, or by the jackknife."""
        if len(scores.labels) > 1:
            for own in scores.of_studies(scores.tested).tolist():
                yield mean_scores([{"n": 0, scores.tested: each} for each in own], scores.families)
            return
        labels = scores.labels[0]
        for block in self.blocks_of(self.first, records):
            for own in block.scores:
                yield labels.held_out.intervals.figures(labels.outputs(own[None]), scores.tested)

    def _directions(self, scores: GroupScores, records: Records) -> Array:
        """(regions, directions): the mean of the studies' scores in each direction alone."""
        each = []
        for name, labels in self.labels.items():
            scorer = labels.held_out.scorer
            outputs = (labels.outputs(block.scores) for block in self.blocks_of(name, records))
            each.append(np.vstack([scorer.by_direction(own) for own in outputs]))
        return np.asarray(np.mean(each, axis=0))
