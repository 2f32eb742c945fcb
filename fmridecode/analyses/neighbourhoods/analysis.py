"""A decoder for each neighbourhood, in tasks by subject, block and batch of permutations."""

from __future__ import annotations

import zlib
from abc import abstractmethod
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from fmridecode._runtime import resources
from fmridecode._runtime.progress import log, stage
from fmridecode.analyses.evidence.decodability import check_decodable
from fmridecode.analyses.evidence.delay_check import at_default_delay, subjects_at_default_delay
from fmridecode.analyses.neighbourhoods.engine import BlockDecoder, BlockRecord, EachAlone, Fitter
from fmridecode.analyses.neighbourhoods.labellings import FoldedLabels
from fmridecode.analyses.neighbourhoods.members import Neighbourhoods
from fmridecode.analyses.neighbourhoods.result import LocalResult
from fmridecode.analyses.neighbourhoods.ridge import BatchedRidge
from fmridecode.analyses.neighbourhoods.scores import GroupScores, group_test
from fmridecode.config.models import CLASSICAL
from fmridecode.config.settings import Settings
from fmridecode.decoders.catalogue import decoder_for
from fmridecode.errors import InputError, counted, listed
from fmridecode.inference.folds import Split
from fmridecode.results.records import data_record
from fmridecode.results.tables import splits_table
from fmridecode.runner.analysis import Analysis, Answer, OwnCode
from fmridecode.runner.tasks import Records, Task
from fmridecode.sources.registration import why_unregistered
from fmridecode.spaces.base import Space
from fmridecode.spaces.building import share_an_axis
from fmridecode.study.study import Study
from fmridecode.study.subjects import folding_of

# Each task holds only so many permutations, so memory does not grow with their number.
PERMUTATIONS_PER_TASK = 1024


class NeighbourhoodAnalysis(Analysis):
    """Its `studies` each have their own folds: a subject's with `--within`, or else the whole."""

    # Whether a task keeps each sample's scores, which a searchlight has too many of.
    keeps_scores: ClassVar[bool] = False
    result_class: ClassVar[type[LocalResult]]

    def __init__(self, study: Study, code: OwnCode) -> None:
        settings = study.settings
        self._check_options(settings, code)
        check_decodable(study, sees_coupling=False)
        self.decoder = decoder_for(settings, study.target, code.model)
        self.splits: dict[Any, Split] = {}
        self.skipped: dict[str, str] = {}
        doubts, self.has_own_spaces = self._registration(study)
        if settings.within:
            study, subjects = subjects_at_default_delay(study, self.has_own_spaces)
            super().__init__(study, code)
            self.studies, self.splits = subjects.studies, subjects.splits
            self.skipped, doubts = subjects.skipped, doubts + subjects.warnings
        else:
            folding = folding_of(settings)
            study, self.splits[None] = at_default_delay(study, lambda cut: cut.make_split(folding))
            super().__init__(study, code)
        # Only the last of each is kept: a whole brain's take 100 MB, and tasks come in order.
        self.neighbourhoods_in = lru_cache(1)(self._neighbourhoods_in)
        self._block_decoder = lru_cache(1)(self._new_block_decoder)
        self._fitter = lru_cache(1)(self._new_fitter)
        self.first = next(iter(self.studies))
        self.neighbourhoods = self.neighbourhoods_in(self.studies[self.first].space)
        self.labels = {name: self._labels(name) for name in self.studies}
        notes = (note for split in self.splits.values() for note in split.notes)
        self.warnings = list(dict.fromkeys([*doubts, *self.neighbourhoods.warnings, *notes]))

    @abstractmethod
    def _neighbourhoods_in(self, space: Space) -> Neighbourhoods: ...

    @abstractmethod
    def _unregistered(self, cause: str | None) -> tuple[str, bool]:
        """The warning for subjects who do not share a space, and whether each gets their own."""

    @abstractmethod
    def _outputs(self, scores: GroupScores, records: Records, folder: Path) -> Answer:
        """The question's own tables and maps."""

    @classmethod
    def with_defaults(cls, settings: Settings) -> Settings:
        return settings.replace(model="ridge") if settings.model == "default" else settings

    def tasks(self) -> list[Task]:
        return [task for name in self.studies for block in self.tasks_of(name) for task in block]

    def tasks_of(self, subject: str | None) -> list[list[Task]]:
        """For each block of neighbourhoods, a task for each batch of permutations."""
        space, fitter = self.studies[subject].space, self._new_fitter(subject, 0)
        count = space.n_features if self.has_own_spaces else len(self.neighbourhoods)
        permutations = self.settings.permutations if fitter.labels.shuffler else 0
        draws = range(0, max(permutations, 1), PERMUTATIONS_PER_TASK)
        blocks = range(0, count, fitter.block)
        return [[Task(subject, block=block, draw=draw) for draw in draws] for block in blocks]

    def introduce(self) -> None:
        regions, split = self.neighbourhoods, self.splits[self.first]
        log.info(
            "Decoding %s of up to %s each, in %s by %s.",
            counted(len(regions), self.result_class.noun),
            counted(regions.sizes.max(), regions.space.feature_noun),
            *(counted(len(split.folds), "fold"), split.by),
        )

    def run(self, task: Task, records: Records) -> BlockRecord:
        fitter = self._fitter(task.subject, task.draw)
        keeps_scores = self.keeps_scores and not task.draw
        # Other decoders have threads of their own.
        is_batched = isinstance(fitter, BatchedRidge)
        threads = (self.settings.threads or resources.default_threads()) if is_batched else 1
        return self._block_decoder(task.subject).decode(
            fitter, task.block or 0, threads, keeps_scores
        )

    def blocks_of(self, subject: str | None, records: Records) -> Iterator[BlockRecord]:
        """Each block's record of the true labels."""
        return (records.load(tasks[0], BlockRecord) for tasks in self.tasks_of(subject))

    @stage("Testing the group")
    def gather(self, records: Records, folder: Path) -> Answer:
        study, studies, regions = self.study, list(self.studies.values()), self.neighbourhoods
        measures = [
            np.concatenate([block.measures for block in self.blocks_of(name, records)])
            for name in self.studies
        ]
        scores = GroupScores(list(self.labels.values()), measures)
        if not self.has_own_spaces:
            study.space.save_mask(folder)
            tasks = [self.tasks_of(name) for name in self.studies]
            scores.test = group_test(scores, _mean_null(tasks, records), self.settings.seed)
        own, test = self._outputs(scores, records, folder), scores.test
        parts = [(self.studies[name].samples.table, s.folds) for name, s in self.splits.items()]
        tables = {"splits": splits_table(parts), **own.tables}
        if test and test.about.permuted:
            tables["permutations"] = pd.DataFrame({"maximum": test.corrected.maxima[1:]})
        metrics = {
            "model": self.decoder.name,
            "within": self.settings.within,
            "split_by": self.splits[self.first].by,
            "n_folds": sum(len(split.folds) for split in self.splits.values()),
            "subjects": {name: subject.n for name, subject in scores.subjects.items()},
            "skipped": self.skipped,
            "n_neighbourhoods": len(regions),
            "sizes": np.percentile(regions.sizes, [0, 50, 100]).astype(int).tolist(),
            "feature": regions.space.feature_noun,
            "tested": scores.tested,
            "test": test and test.about.model_dump(exclude_none=True),
            "warnings": list(
                dict.fromkeys([*study.warnings, *self.warnings, *self._doubts(scores)])
            ),
        }
        record = data_record(studies, study.plan.dropped, regions.as_space())
        return Answer(metrics | own.metrics, tables, record)

    def _doubts(self, scores: GroupScores) -> Iterator[str]:
        if unit := self.settings.standardize_within:
            yield f"Each {unit}'s samples, test included, were z-scored together, without labels."
        if (
            scores.test
            and 1 / len(scores.test.corrected.maxima) > (about := scores.test.about).alpha
        ):
            few = counted(about.n, "permutation" if about.permuted else "sign flip")
            yield f"With only {few}, p cannot reach {about.alpha:g}. Use --permutations 1000."
        if self.settings.permutations and not all(own.shuffler for own in scores.labels):
            yield "No label can be permuted, so there is no permutation test."

    def _labels(self, subject: str | None) -> FoldedLabels:
        study = self.studies[subject]
        # Subjects with one design must not all get the same permutations.
        seed = self.settings.seed ^ zlib.crc32(study.subjects[0].encode())
        strata = study.sides(self.settings).strata if self.settings.permutations else None
        return FoldedLabels.of(study.samples, self.splits[subject].folds, strata, seed)

    def _new_fitter(self, subject: str | None, draw: int) -> Fitter:
        settings = self.settings
        draws = range(draw, min(draw + PERMUTATIONS_PER_TASK, settings.permutations))
        labels = self.labels[subject].permuted(draws)
        if settings.model == "ridge":
            return BatchedRidge(labels, settings.alpha, settings.class_weights)
        return EachAlone(labels, self.decoder)

    def _new_block_decoder(self, subject: str | None) -> BlockDecoder:
        members = self.neighbourhoods_in(self.studies[subject].space).members
        return BlockDecoder(self.labels[subject].samples, members)

    def _registration(self, study: Study) -> tuple[list[str], bool]:
        runs, cause = [run for run in study.runs if run.image], why_unregistered(study.runs)
        if not study.settings.within or not (cause or (runs and not share_an_axis(runs))):
            return [], False
        warning, has_own_spaces = self._unregistered(cause)
        return [warning], has_own_spaces

    def _check_options(self, settings: Settings, code: OwnCode) -> None:
        if code.is_net(settings):
            raise InputError(
                f"`{self.command}` fits many small decoders, and no net. Choose --model from "
                f"{listed(CLASSICAL)}, or give a scikit-learn estimator from Python."
            )
        # Each would give the folds or the neighbourhoods other features than the brain's own.
        barred = {
            "--hrf-delay auto": settings.hrf_delay == "auto",
            "--parcellate": settings.parcellate,
            "a loader": code.loader,
        }
        if given := [name for name, is_used in barred.items() if is_used]:
            raise InputError(
                f"`{self.command}` cannot take {listed(given)}, which `train` can. Drop it."
            )


def _mean_null(subjects: list[list[list[Task]]], records: Records) -> Iterator[Iterator[Any]]:
    """The subjects' mean score under each permutation. One record is in memory at a time."""

    def mean(tasks: tuple[Task, ...]) -> Any:
        total = sum(records.load(task, BlockRecord).null.astype(np.float32) for task in tasks)
        # Every task begins with the true labels.
        return total[:, 1 if tasks[0].draw else 0 :] / len(tasks)  # type: ignore[index]

    return (map(mean, zip(*block, strict=True)) for block in zip(*subjects, strict=True))
