"""A decoder for each region of an atlas, and the tables of their scores."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fmridecode.analyses.neighbourhoods.analysis import NeighbourhoodAnalysis
from fmridecode.analyses.neighbourhoods.members import Neighbourhoods
from fmridecode.analyses.neighbourhoods.scores import GroupScores
from fmridecode.analyses.regions import OPTIONS
from fmridecode.analyses.regions.result import RegionsResult
from fmridecode.analyses.regions.subject_regions import SubjectRegions
from fmridecode.config.settings import Settings
from fmridecode.config.values import SUBJECT, is_own
from fmridecode.errors import InputError
from fmridecode.inference.exchangeability import numbered
from fmridecode.inference.group_tests import mean_scores
from fmridecode.records import Array
from fmridecode.runner.analysis import Answer, OwnCode
from fmridecode.runner.tasks import Records
from fmridecode.sources.registration import why_unregistered
from fmridecode.spaces.building import share_an_axis
from fmridecode.study.study import Study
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

    def __init__(self, study: Study, code: OwnCode) -> None:
        self._regions = SubjectRegions(study)
        super().__init__(study, code)

    def other_inputs(self) -> dict[str, object]:
        return {"atlas": self._regions.digests(self.studies)}

    @property
    def sizes(self) -> Array:
        return self._regions.sizes(self.studies)

    def _registration(self, study: Study) -> tuple[list[str], bool]:
        """Subjects who are decoded alone each keep their own grid, mask and coverage."""
        settings, runs = study.settings, [run for run in study.runs if run.image]
        if is_own(settings.atlas):
            if len(study.subjects) > 1 and not settings.within:
                raise InputError(
                    f"With {SUBJECT} in --atlas, a region has other voxels in each subject, so no "
                    "one decoder fits them all. Add --within subject."
                )
        elif settings.within and (cause := why_unregistered(study.runs)):
            raise InputError(
                f"The subjects are not registered to each other: {cause}. So no one atlas fits "
                f"them all. Give each their own, with {SUBJECT} in --atlas; or choose a standard "
                "space with --space."
            )
        elif settings.within and runs and not share_an_axis(runs):
            return [
                "The subjects have different grids. One atlas suits only registered ones."
            ], True
        return [], bool(settings.within)

    def _survey(self, study: Study) -> None:
        self._regions.add(study)

    def _neighbourhoods_of(self, subject: str | None) -> Neighbourhoods:
        return self._regions.of(self.studies[subject], self.neighbourhoods.names)

    def _overview(self) -> Neighbourhoods:
        return self._regions.overview(self.studies)

    def _outputs(self, scores: GroupScores, records: Records, folder: Path) -> Answer:
        names, (p, corrected) = self.neighbourhoods.names, scores.p_values
        measures = [name for name in scores.labels[0].columns if name in MEASURES]
        rows = [
            (region, name, subject.n, *subject.measures[number, : len(measures)].tolist())
            for number, region in enumerate(names)
            for name, subject in scores.subjects.items()
        ]
        group = pd.DataFrame({"region": names, scores.tested: scores.mean(scores.tested)})
        figures = list(self._figures(scores, records))
        key = MEASURES[scores.tested].interval_key
        group[["low", "high"]] = [own[key] or (np.nan, np.nan) for own in figures]
        group = group.assign(p=p, **{self.correction.column: corrected})
        for name in (name for name in _PARTS_OF_R if name in figures[0]):
            group[name] = [own[name] for own in figures]
        if self.settings.both_ways:
            group[["forward", "reverse"]] = self._directions(scores, records)
        if np.isfinite(scores.confounded_up_to):
            group["confounded"] = scores.is_confounded
        table = pd.DataFrame(rows, columns=["region", "subject", "n", *measures])
        is_missing = table[measures].isna().all(axis=1)
        table.loc[is_missing, "n"] = 0
        group["n"] = (~is_missing).to_numpy().reshape(len(names), -1).sum(axis=1)
        unit = scores.labels[0].held_out.intervals.unit if len(scores.labels) == 1 else "subject"
        metrics = {"shown": scores.tested, "maps": {}, "interval_over": unit}
        return Answer(metrics, {"scores": table, "group": group})

    def _figures(self, scores: GroupScores, records: Records) -> Iterator[dict[str, Any]]:
        """Each region's, as `train` gives them: of subjects decoded alone, or by the jackknife."""
        if len(scores.labels) > 1:
            for own, has in zip(scores.of_studies(scores.tested), scores.is_present, strict=True):
                subjects = [{"n": 0, scores.tested: each} for each in own[has].tolist()]
                yield mean_scores(subjects, numbered(scores.families[has]))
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
        is_present = scores.is_present.T[:, :, None]
        return np.asarray(np.where(is_present, each, 0).sum(axis=0) / is_present.sum(axis=0))
