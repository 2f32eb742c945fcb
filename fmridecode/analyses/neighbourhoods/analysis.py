"""A decoder for each neighbourhood, in tasks by subject, block and batch of permutations."""

from __future__ import annotations

import math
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
from fmridecode.analyses.evidence.baselines import chosen
from fmridecode.analyses.evidence.control_scores import (
    ControlScores,
    confounded_up_to,
    group_controls,
    run_controls,
)
from fmridecode.analyses.evidence.controls import CONTROLS
from fmridecode.analyses.evidence.decodability import check_decodable
from fmridecode.analyses.evidence.delay_check import at_default_delay, subjects_at_default_delay
from fmridecode.analyses.neighbourhoods import USUAL_CONTROLS
from fmridecode.analyses.neighbourhoods.engine import BlockDecoder, BlockRecord, EachAlone, Fitter
from fmridecode.analyses.neighbourhoods.labellings import DESIGN_CHANCE, FoldedLabels
from fmridecode.analyses.neighbourhoods.members import Neighbourhoods
from fmridecode.analyses.neighbourhoods.result import LocalResult
from fmridecode.analyses.neighbourhoods.ridge import BatchedRidge
from fmridecode.analyses.neighbourhoods.scores import (
    GroupScores,
    GroupTest,
    n_permutations,
    permutation_test,
    sign_flip_test,
)
from fmridecode.config.models import CLASSICAL, CONNECTIVITY
from fmridecode.config.settings import Settings
from fmridecode.decoders.catalogue import decoder_for
from fmridecode.errors import InputError, counted, listed
from fmridecode.inference.corrections import correction_for
from fmridecode.inference.cross_validation import cross_validate
from fmridecode.inference.folds import Split
from fmridecode.inference.group_tests import mean_scores
from fmridecode.inference.held_out import HeldOut
from fmridecode.inference.metrics import score
from fmridecode.inference.permutations import shortage
from fmridecode.records import Array
from fmridecode.results.records import data_record
from fmridecode.results.tables import splits_table
from fmridecode.runner.analysis import Analysis, Answer, OwnCode
from fmridecode.runner.tasks import Records, Task
from fmridecode.sources.own_files import own_options
from fmridecode.study.study import Study
from fmridecode.study.subjects import folding_of
from fmridecode.targets.base import Target
from fmridecode.transforms.base import behind
from fmridecode.transforms.catalogue import check_transforms, transforms_for

# Each task holds only so many permutations, so memory does not grow with their number.
PERMUTATIONS_PER_TASK = 1024


class NeighbourhoodAnalysis(Analysis):
    """Its `studies` each have their own folds: a subject's with `--within`, or else the whole."""

    # Whether a task keeps each sample's scores and every measure, which would slow a searchlight.
    keeps_scores: ClassVar[bool] = False
    result_class: ClassVar[type[LocalResult]]

    def __init__(self, study: Study, code: OwnCode) -> None:
        settings = study.settings
        self._check_options(settings, code)
        check_decodable(study, sees_coupling=False)
        check_transforms(settings, study.samples)
        self.decoder = decoder_for(settings, study.target, code.model)
        self.splits: dict[Any, Split] = {}
        self.skipped: dict[str, str] = {}
        doubts, self.has_own_spaces = self._registration(study)
        self._families, self._shares_stimuli, can_permute = np.zeros(1, int), False, True
        if settings.within:
            study, subjects = subjects_at_default_delay(study, self.has_own_spaces, self._survey)
            super().__init__(study, code)
            self.studies, self.splits = subjects.studies, subjects.splits
            self.skipped, doubts = subjects.skipped, doubts + subjects.warnings
            self._families, self._shares_stimuli = subjects.families, subjects.design.shares_stimuli
            can_permute = subjects.allow_permutations
        else:
            folding = folding_of(settings)
            study, self.splits[None] = at_default_delay(study, lambda cut: cut.make_split(folding))
            super().__init__(study, code)
            self._survey(study)
        # Only the last of each is kept: a whole brain's take 100 MB, and tasks come in order.
        self.neighbourhoods_of = lru_cache(1)(self._neighbourhoods_of)
        self._block_decoder = lru_cache(1)(self._new_block_decoder)
        self._fitter = lru_cache(1)(self._new_fitter)
        self.first = next(iter(self.studies))
        self.neighbourhoods = self._overview()
        self.correction = correction_for(settings, self.neighbourhoods.adjacency)
        self.transforms = {
            name: transforms_for(settings, own.samples, self.splits[name].folds)
            for name, own in self.studies.items()
        }
        self.labels = {name: self._labels(name) for name in self.studies}
        self.n_permutations = settings.permutations if can_permute else 0
        if self.n_permutations and n_permutations(self.labels.values()) < 2:
            self.n_permutations = 0
        if settings.correction != "max" and not self._is_to_be_tested:
            raise InputError(
                f"--correction {settings.correction} corrects a test of the group's map, and none "
                "would be run. That takes subjects in one space, and --permutations 1000 or "
                "several subjects with --within subject."
            )
        notes = [note for split in self.splits.values() for note in split.notes]
        for labels in self.labels.values():
            notes += labels.held_out.doubts(settings.permutations - self.n_permutations)
        self.warnings = list(dict.fromkeys([*doubts, *self.neighbourhoods.warnings, *notes]))

    @abstractmethod
    def _registration(self, study: Study) -> tuple[list[str], bool]:
        """Warnings about the subjects' spaces, and whether each gets their own."""

    def _survey(self, study: Study) -> None:
        """Look at the whole study, or at each subject's in turn. Refusing one skips the subject."""

    @abstractmethod
    def _neighbourhoods_of(self, subject: str | None) -> Neighbourhoods:
        """Where subjects have the same ones, in the same order. One that is lacking is empty."""

    def _overview(self) -> Neighbourhoods:
        """Those that the result records and draws."""
        return self.neighbourhoods_of(self.first)

    @property
    def has_common_places(self) -> bool:
        """Whether a neighbourhood means the same in every subject, so that there is a group."""
        return True

    def _count(self, subject: str | None) -> int:
        return len(self.neighbourhoods)

    @property
    def sizes(self) -> Array:
        """The neighbourhoods' numbers of features."""
        return self.neighbourhoods.sizes

    @abstractmethod
    def _outputs(self, scores: GroupScores, records: Records, folder: Path) -> Answer:
        """The question's own tables and maps."""

    def further_columns(self, target: Target) -> list[str]:
        """What else the question wants of `FoldedLabels.measured`."""
        return []

    @classmethod
    def with_defaults(cls, settings: Settings) -> Settings:
        settings = settings.or_else(controls=USUAL_CONTROLS)
        return settings.replace(model="ridge") if settings.model == "default" else settings

    def tasks(self) -> list[Task]:
        return [task for name in self.studies for block in self.tasks_of(name) for task in block]

    def tasks_of(self, subject: str | None) -> list[list[Task]]:
        """For each block of neighbourhoods, a task for each batch of permutations."""
        count, fitter = self._count(subject), self._new_fitter(subject, 0)
        draws = range(0, max(self.n_permutations, 1), PERMUTATIONS_PER_TASK)
        blocks = range(0, count, fitter.block)
        return [[Task(subject, block=block, draw=draw) for draw in draws] for block in blocks]

    def introduce(self) -> None:
        regions, split = self.neighbourhoods, self.splits[self.first]
        log.info(
            "Decoding %s of up to %s each, in %s by %s.",
            counted(len(regions), self.result_class.noun),
            counted(self.sizes.max(), regions.space.feature_noun),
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
        families = self._families
        controls = self._controls(families)
        limit = confounded_up_to(controls.entries, study.target.metric)
        scores = GroupScores(list(self.labels.values()), families, measures, limit)
        if self.has_common_places:
            if not set(own_options(self.settings)) - {"mesh"}:
                regions.space.save_mask(folder)
            scores.test = self._test(scores, records, folder)
        own, test = self._outputs(scores, records, folder), scores.test
        tables = {"splits": splits_table(self.splits.values()), **own.tables}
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
            "sizes": np.percentile(self.sizes, [0, 50, 100]).astype(int).tolist(),
            "feature": regions.space.feature_noun,
            "tested": scores.tested,
            "test": test and test.about.model_dump(exclude_none=True),
            "transforms": {own.name: own.description() for own in self.transforms[self.first]},
            "baselines": self._baselines(families),
            "controls": controls.entries,
            "confounded_up_to": limit if np.isfinite(limit) else None,
            "not_run": controls.not_run,
            "has_stand_in": bool(self.n_permutations and self._has_stand_in()),
            "warnings": list(
                dict.fromkeys([*study.warnings, *self.warnings, *self._doubts(scores)])
            ),
        }
        record = data_record(studies, study.plan.dropped, regions.as_space())
        return Answer(metrics | own.metrics, tables, record)

    def _baselines(self, families: Array) -> dict[str, dict[str, Any]]:
        """Those that the transforms bring, which are the same for all neighbourhoods."""
        each: dict[str, list[dict[str, Any]]] = {}
        for subject, labels in self.labels.items():
            samples, held_out = self.studies[subject].samples, labels.held_out
            for transform in self.transforms[subject]:
                for name, decoder in transform.baselines(
                    samples.target, labels.is_balanced
                ).items():
                    tested = cross_validate(decoder, samples, held_out.folds, f"Baseline {name}")
                    each.setdefault(name, []).append(
                        score(tested.predictions, held_out.scorer.design)
                    )
        return {
            name: mean_scores(own, families) if own[1:] else own[0] for name, own in each.items()
        }

    def _controls(self, families: Array) -> ControlScores:
        each = [
            run_controls(self.settings.controls, self.studies[name].samples, labels.held_out)
            for name, labels in self.labels.items()
        ]
        entries = group_controls([own.entries for own in each], families, self.study.samples)
        not_run = {name: why for own in each for name, why in own.not_run.items()}
        return each[0] if len(each) == 1 else ControlScores(entries, not_run)

    def _test(self, scores: GroupScores, records: Records, folder: Path) -> GroupTest | None:
        if self.n_permutations:
            tasks = [self.tasks_of(name) for name in self.studies]
            null = _mean_null(tasks, records, self.study.target.chance)
            return permutation_test(scores, null, self._has_stand_in(), self.correction, folder)
        if self._flips_signs:
            return sign_flip_test(scores, self.correction, self.settings.seed)
        return None

    @property
    def _is_to_be_tested(self) -> bool:
        return self.has_common_places and bool(self.settings.permutations or self._flips_signs)

    @property
    def _flips_signs(self) -> bool:
        return len(self.studies) > 1 and not self.settings.permutations

    def _has_stand_in(self) -> bool:
        """Whether `BatchedRidge` weights the labels in the test, and the samples in the scores."""
        is_uneven = any(labels.class_weights is not None for labels in self.labels.values())
        return is_uneven and self.settings.alpha is not None

    def _doubts(self, scores: GroupScores) -> Iterator[str]:
        if unit := self.settings.standardize_within:
            yield f"Each {unit}'s samples, test included, were z-scored together, without labels."
        if scores.test is None:
            return
        about = scores.test.about
        if about.permuted and (few := shortage(about.n_distinct or 0, about.n, about.permuted)):
            yield few
        elif not about.permuted and about.n < 1 / about.alpha:
            few = counted(about.n, "sign flip")
            yield f"With only {few}, p cannot reach {about.alpha:g}. Use --permutations 1000."
        elif self.settings.correction == "fdr" and self.neighbourhoods.names:
            needed = math.ceil(len(self.neighbourhoods) / (about.alpha * about.n))
            if needed > 1 and not about.n_significant and scores.p_values[0].min() <= 1.5 / about.n:
                yield (
                    f"No p can be below 1/{about.n:,}, so FDR finds nothing unless {needed:,} "
                    f"{self.result_class.noun}s reach that. A smaller effect needs more "
                    "--permutations, or another --correction."
                )

    def _labels(self, subject: str | None) -> FoldedLabels:
        study, split, settings = self.studies[subject], self.splits[subject], self.settings
        # Subjects with one design get different permutations, unless it is stimuli that move.
        own = 0 if self._shares_stimuli else zlib.crc32(study.subjects[0].encode())
        seed = settings.seed ^ own
        held_out = HeldOut(
            split.design, split.folds, settings.permute_within, seed, settings.covariates
        )
        held_out.check()
        ranked = held_out.scorer.ranked
        further = [name for name in ranked if self.keeps_scores or name == study.target.metric]
        further += self.further_columns(study.target)
        further += [DESIGN_CHANCE] if self._flips_signs else []
        return FoldedLabels.of(study.samples, held_out, settings.class_weights, further)

    def _new_fitter(self, subject: str | None, draw: int) -> Fitter:
        draws = range(draw, min(draw + PERMUTATIONS_PER_TASK, self.n_permutations))
        labels = self.labels[subject].permuted(draws)
        if self.settings.model == "ridge":
            return BatchedRidge(labels, self.settings.alpha)
        return EachAlone(labels, behind(self.transforms[subject], self.decoder))

    def _new_block_decoder(self, subject: str | None) -> BlockDecoder:
        members = self.neighbourhoods_of(subject).members
        return BlockDecoder(self.labels[subject].samples, members)

    def _check_options(self, settings: Settings, code: OwnCode) -> None:
        chosen(settings.controls, CONTROLS, "controls")
        if code.is_net(settings):
            raise InputError(
                f"`{self.command}` fits many small decoders, and no net. Choose --model from "
                f"{listed(name for name in CLASSICAL if name != CONNECTIVITY)}, or give "
                "a scikit-learn estimator from Python."
            )
        # Each would give the folds or the neighbourhoods other features than the brain's own.
        barred = {
            "--hrf-delay auto": settings.hrf_delay == "auto",
            "--parcellate": settings.parcellate,
            "a loader": code.loader,
            "--model connectivity": settings.model == CONNECTIVITY,
        }
        if given := [name for name, is_used in barred.items() if is_used]:
            raise InputError(
                f"`{self.command}` cannot take {listed(given)}, which `train` can. Drop it."
            )


def _mean_null(
    subjects: list[list[list[Task]]], records: Records, chance: float
) -> Iterator[Iterator[Any]]:
    """The subjects' mean score under each permutation. One record is in memory at a time.

    The mean of fewer subjects varies more, and would set the maximum for all regions. So its
    distance from chance is scaled by the root of the share who have the region.
    """

    def mean(tasks: tuple[Task, ...]) -> Any:
        total: Any = 0
        count: Any = 0
        for task in tasks:
            null = records.load(task, BlockRecord).null.astype(np.float32)
            is_present = ~np.isnan(null[:, :1])
            total, count = total + np.where(is_present, null, 0), count + is_present
        means = total / count.astype(np.float32)
        if (count < len(tasks)).any():
            means = chance + (means - chance) * np.sqrt(count / len(tasks), dtype=np.float32)
        # Every task begins with the true labels.
        return means[:, 1 if tasks[0].draw else 0 :]

    return (map(mean, zip(*block, strict=True)) for block in zip(*subjects, strict=True))
