"""The variations of `rois` and `searchlight`: every neighbourhood again, in each case."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from fmridecode.analyses.neighbourhoods.analysis import NeighbourhoodAnalysis
from fmridecode.analyses.neighbourhoods.engine import BlockDecoder, BlockRecord, Fitter
from fmridecode.analyses.neighbourhoods.labellings import FoldedLabels
from fmridecode.analyses.neighbourhoods.places import Places
from fmridecode.analyses.neighbourhoods.scores import GroupScores
from fmridecode.analyses.variations.base import Case, Variation
from fmridecode.analyses.variations.catalogue import variants_of, variations_for
from fmridecode.analyses.variations.own_baselines import BASELINE
from fmridecode.errors import condensed
from fmridecode.runner.analysis import OwnCode
from fmridecode.runner.tasks import Records, Task
from fmridecode.study.study import Study


@dataclass(frozen=True)
class DecodedCase:
    """`blocks` has each study's records."""

    variation: Variation
    case: Case
    scores: GroupScores
    blocks: list[list[BlockRecord]]


class VariedAnalysis(NeighbourhoodAnalysis):
    """A case has the tasks of the true labels once more, and no permutations."""

    def __init__(self, study: Study, code: OwnCode, places: Places) -> None:
        super().__init__(study, code, places)
        variations = variations_for(self.study)
        self._variants = variants_of(variations)
        self._prepared_case = lru_cache(1)(self._prepare_case)
        self.warnings += condensed(
            dict.fromkeys(
                doubt
                for variation in variations
                for name, own in self.studies.items()
                for doubt in variation.doubts(own, self.splits[name])
            )
        )

    def tasks(self) -> list[Task]:
        tasks = []
        for name in self.studies:
            blocks = self.tasks_of(name)
            tasks += [task for block in blocks for task in block]
            tasks += [
                replace(own[0], variant=variant) for variant in self._variants for own in blocks
            ]
        return tasks

    def run(self, task: Task, records: Records) -> BlockRecord:
        if task.variant is None:
            return super().run(task, records)
        return self.decoded(task, *self._prepared_case(task.subject, task.variant))

    def decoded_cases(self, records: Records) -> Iterator[DecodedCase]:
        firsts = [[block[0] for block in self.tasks_of(name)] for name in self.studies]
        for variant, (variation, case) in self._variants.items():
            blocks = [
                [records.load(replace(task, variant=variant), BlockRecord) for task in own]
                for own in firsts
            ]
            labels = [self._case_labels(name, variant) for name in self.studies]
            measures = [np.concatenate([block.measures for block in own]) for own in blocks]
            yield DecodedCase(
                variation, case, GroupScores(labels, self._families, measures), blocks
            )

    def _case_labels(self, subject: str | None, variant: str) -> FoldedLabels:
        variation, case = self._variants[variant]
        cut, split = variation.varied(self.studies[subject], self.splits[subject], case)
        return self.labels_for(cut, split, is_tested=False)

    def _prepare_case(self, subject: str | None, variant: str) -> tuple[Fitter, BlockDecoder]:
        self._block_decoder.cache_clear()  # its features need the memory no more
        labels = self._case_labels(subject, variant)
        members = self.places.of(subject).members
        fitter = self.fitter_for(labels, subject, self._variants[variant][1].get(BASELINE))
        return fitter, BlockDecoder(labels.samples, members, self.own.shared)
