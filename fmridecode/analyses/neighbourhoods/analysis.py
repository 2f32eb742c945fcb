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
from fmridecode.analyses.evidence.own_samples import (
    OwnSamplesPlan,
    assembled,
    check_options,
    without_alignment_samples,
)
from fmridecode.analyses.neighbourhoods import USUAL_CONTROLS, can_batch, is_batched_ridge
from fmridecode.analyses.neighbourhoods.engine import BlockDecoder, BlockRecord, EachAlone, Fitter
from fmridecode.analyses.neighbourhoods.labellings import DESIGN_CHANCE, FoldedLabels
from fmridecode.analyses.neighbourhoods.lda import BatchedLda
from fmridecode.analyses.neighbourhoods.permutation_tasks import (
    draws_from,
    mean_null,
    tasks_by_block,
)
from fmridecode.analyses.neighbourhoods.places import Places
from fmridecode.analyses.neighbourhoods.result import LocalResult
from fmridecode.analyses.neighbourhoods.ridge import BatchedRidge
from fmridecode.analyses.neighbourhoods.scores import (
    GroupScores,
    GroupTest,
    n_permutations,
    permutation_test,
    sign_flip_test,
)
from fmridecode.analyses.neighbourhoods.tables import directions, group_table, subjects_table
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
from fmridecode.results.records import data_record
from fmridecode.results.tables import splits_table
from fmridecode.runner.analysis import Analysis, Answer, OwnCode
from fmridecode.runner.tasks import Records, Task
from fmridecode.study.study import Study
from fmridecode.study.subjects import folding_of
from fmridecode.targets.base import Target
from fmridecode.transforms.alignment.shared import SharedSamples
from fmridecode.transforms.catalogue import check_transforms, transforms_for

_USUAL_PERMUTATIONS = 1000


class NeighbourhoodAnalysis(Analysis):
    """Its `studies` each have their own folds: a subject's with `--within`, or else the whole."""

    # Whether a task keeps each sample's scores and every measure, which would slow a searchlight.
    keeps_scores: ClassVar[bool] = False
    result_class: ClassVar[type[LocalResult]]

    def __init__(self, study: Study, code: OwnCode, places: Places) -> None:
        settings, self.places = study.settings, places
        self._check_options(settings, code)
        check_options(settings, code)
        check_decodable(study, sees_coupling=False)
        check_transforms(settings, study.samples)
        self.decoder = decoder_for(settings, study.target, code.model)
        self.splits: dict[Any, Split] = {}
        self.skipped: dict[str, str] = {}
        doubts: list[str] = []
        self._families, self._shares_stimuli, can_permute = np.zeros(1, int), False, True
        if settings.within:
            study, subjects = subjects_at_default_delay(study, places.has_own_spaces, places.survey)
            super().__init__(study, code)
            self.studies, self.splits = subjects.studies, subjects.splits
            self.skipped, doubts = subjects.skipped, subjects.warnings
            self._families, self._shares_stimuli = subjects.families, subjects.design.shares_stimuli
            can_permute = subjects.allow_permutations
        else:
            folding = folding_of(settings)
            study, self.splits[None] = at_default_delay(study, lambda cut: cut.make_split(folding))
            super().__init__(study, code)
            places.survey(study)
        places.settle(self.studies)
        # Only the last of each is kept, since tasks come in order.
        self._block_decoder = lru_cache(1)(self._new_block_decoder)
        self._fitter = lru_cache(1)(self._new_fitter)
        self.first = next(iter(self.studies))
        self.own = OwnSamplesPlan.of(self.studies[self.first], self.splits[self.first])
        self.correction = correction_for(settings, self._adjacency())
        self.transforms = {
            name: transforms_for(settings, own.samples, self.splits[name].folds)
            for name, own in self.studies.items()
        }
        self.labels = {
            name: self.labels_for(own, self.splits[name]) for name, own in self.studies.items()
        }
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
        self.warnings = list(dict.fromkeys([*places.warnings, *doubts, *notes]))

    def _adjacency(self) -> Any:
        """Which of the tested places are neighbours, for clusters."""
        return self.places.overview.adjacency

    def other_inputs(self) -> dict[str, Any]:
        return self.places.inputs() | self.own.inputs()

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

    @classmethod
    def plan(cls, study: Study, code: OwnCode) -> Analysis:
        return super().plan(without_alignment_samples(study), code)

    def tasks(self) -> list[Task]:
        return [task for name in self.studies for block in self.tasks_of(name) for task in block]

    def tasks_of(self, subject: str | None) -> list[list[Task]]:
        """For each block of neighbourhoods, a task for each batch of permutations."""
        size = self._block_size(self.fitter_for(self.labels[subject], subject))
        blocks = range(0, self.places.count(subject), size)
        return tasks_by_block(Task(subject), blocks, self.n_permutations)

    def _block_size(self, fitter: Fitter) -> int:
        return min(fitter.block, fitter.permuted_block) if self.n_permutations else fitter.block

    def introduce(self) -> None:
        overview, split = self.places.overview, self.splits[self.first]
        log.info(
            "Decoding %s of up to %s each, in %s by %s.",
            counted(len(overview), self.places.noun),
            counted(self.places.sizes.max(), overview.space.feature_noun),
            counted(len(split.folds), "fold"),
            split.by,
        )

    def run(self, task: Task, records: Records) -> BlockRecord:
        decoder = self._block_decoder(task.subject, task.variant)
        return self.decoded(task, self._fitter(task.subject, task.draw), decoder)

    def decoded(self, task: Task, fitter: Fitter, decoder: BlockDecoder) -> BlockRecord:
        keeps_scores = self.keeps_scores and not task.draw
        start, size = task.block or 0, self._block_size(fitter)
        return decoder.decode(fitter, start, size, self.threads_for(fitter), keeps_scores)

    def threads_for(self, fitter: Fitter) -> int:
        if isinstance(fitter, EachAlone):  # whose decoders have threads of their own
            return 1
        return self.settings.threads or resources.default_threads()

    def blocks_of(self, subject: str | None, records: Records) -> Iterator[BlockRecord]:
        """Each block's record of the true labels."""
        return (records.load(tasks[0], BlockRecord) for tasks in self.tasks_of(subject))

    @stage("Testing the group")
    def gather(self, records: Records, folder: Path) -> Answer:
        study, studies = self.study, list(self.studies.values())
        measures = [
            np.concatenate([block.measures for block in self.blocks_of(name, records)])
            for name in self.studies
        ]
        controls = self._controls()
        limit = confounded_up_to(controls.entries, study.target.metric)
        scores = GroupScores(list(self.labels.values()), self._families, measures, limit)
        self.places.save_mask(folder)
        if self.places.are_common:
            scores.test = self._test(scores, records, folder)
        outputs, test = self._outputs(scores, records, folder), scores.test
        tables = {"splits": splits_table(self.splits.values()), **outputs.tables}
        if test and test.about.permuted:
            tables["permutations"] = pd.DataFrame({"maximum": test.corrected.maxima[1:]})
        metrics = {
            "model": self.decoder.name,
            "within": self.settings.within,
            "split_by": self.splits[self.first].by,
            "n_folds": sum(len(split.folds) for split in self.splits.values()),
            "subjects": {name: subject.n for name, subject in scores.subjects.items()},
            "skipped": self.skipped,
            **self.places.described(),
            "tested": scores.tested,
            "test": test and test.about.model_dump(exclude_none=True),
            "transforms": {own.name: own.description() for own in self.transforms[self.first]},
            "baselines": self._baselines(),
            "controls": controls.entries,
            "confounded_up_to": limit if np.isfinite(limit) else None,
            "not_run": controls.not_run,
            "has_stand_in": bool(self.n_permutations and self._has_stand_in()),
            "warnings": list(
                dict.fromkeys([*study.warnings, *self.warnings, *self._doubts(scores)])
            ),
        }
        record = data_record(studies, study.plan.dropped, self.places.space)
        self.own.add_to(record)
        return Answer(metrics | outputs.metrics, tables, record)

    @property
    def place_names(self) -> pd.DataFrame:
        return pd.DataFrame({"region": self.places.overview.names})

    def tabulated(self, places: pd.DataFrame, scores: GroupScores, records: Records) -> Answer:
        """scores.tsv and group.tsv, for a question that `keeps_scores`."""

        def blocks() -> list[Iterator[BlockRecord]]:
            return [self.blocks_of(name, records) for name in self.studies]

        p_values = dict(zip(("p", self.correction.column), scores.p_values, strict=True))
        table = subjects_table(places, scores)
        group = group_table(places, scores, blocks(), p_values)
        if self.settings.both_ways:
            group[["forward", "reverse"]] = directions(scores, blocks())
        if np.isfinite(scores.confounded_up_to):
            group["confounded"] = scores.is_confounded
        group["n"] = np.count_nonzero(table["n"].to_numpy().reshape(len(places), -1), axis=1)
        unit = scores.labels[0].held_out.intervals.unit if len(scores.labels) == 1 else "subject"
        metrics = {"shown": scores.tested, "maps": {}, "interval_over": unit}
        return Answer(metrics, {"scores": table, "group": group})

    def _baselines(self) -> dict[str, dict[str, Any]]:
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
            name: mean_scores(own, self._families) if own[1:] else own[0]
            for name, own in each.items()
        }

    def _controls(self) -> ControlScores:
        each = [
            run_controls(self.settings.controls, self.studies[name].samples, labels.held_out)
            for name, labels in self.labels.items()
        ]
        entries = group_controls([own.entries for own in each], self._families, self.study.samples)
        not_run = {name: why for own in each for name, why in own.not_run.items()}
        return each[0] if len(each) == 1 else ControlScores(entries, not_run)

    def _test(self, scores: GroupScores, records: Records, folder: Path) -> GroupTest | None:
        if self.n_permutations:
            tasks = [self.tasks_of(name) for name in self.studies]
            chance = self.study.target.chance
            null = mean_null(tasks, lambda task: records.load(task, BlockRecord).null, chance)
            return permutation_test(scores, null, self._has_stand_in(), self.correction, folder)
        if self._flips_signs:
            return sign_flip_test(scores, self.correction, self.settings.seed)
        return None

    @property
    def _is_to_be_tested(self) -> bool:
        return self.places.are_common and bool(self.settings.permutations or self._flips_signs)

    @property
    def _flips_signs(self) -> bool:
        return len(self.studies) > 1 and not self.settings.permutations

    def _has_stand_in(self) -> bool:
        """Whether `BatchedRidge` weights the labels in the test, and the samples in the scores."""
        is_uneven = any(labels.class_weights is not None for labels in self.labels.values())
        return is_uneven and self.settings.alpha is not None and is_batched_ridge(self.settings)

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
        elif self.settings.correction == "fdr" and self.correction.adjacency is None:
            needed = math.ceil(len(scores.p_values[0]) / (about.alpha * about.n))
            if needed > 1 and not about.n_significant and scores.p_values[0].min() <= 1.5 / about.n:
                yield (
                    f"No p can be below 1/{about.n:,}, so FDR finds nothing unless {needed:,} "
                    f"{self.result_class.noun}s reach that. A smaller effect needs more "
                    "--permutations, or another --correction."
                )

    def labels_for(self, study: Study, split: Split, is_tested: bool = True) -> FoldedLabels:
        settings = self.settings
        # Subjects with one design get different permutations, unless it is stimuli that move.
        subject_key = 0 if self._shares_stimuli else zlib.crc32(study.subjects[0].encode())
        seed = settings.seed ^ subject_key
        held_out = HeldOut(
            split.design, split.folds, settings.permute_within, seed, settings.covariates
        )
        held_out.check()
        ranked = held_out.scorer.ranked
        further = [name for name in ranked if self.keeps_scores or name == study.target.metric]
        further += self.further_columns(study.target)
        further += [DESIGN_CHANCE] if is_tested and self._flips_signs else []
        return FoldedLabels.of(study.samples, held_out, settings.class_weights, further)

    def fitter_for(
        self, labels: FoldedLabels, subject: str | None, baseline: str | None = None
    ) -> Fitter:
        if is_batched_ridge(self.settings):
            return BatchedRidge(labels, self.settings.alpha)
        if (shrinkage := self.settings.untuned_shrinkage) is not None and can_batch(self.settings):
            return BatchedLda(labels, shrinkage)

        def behind_transforms(shared: SharedSamples | None) -> Any:
            transforms = [transform.given(shared) for transform in self.transforms[subject]]
            return assembled(self.decoder, transforms, self.settings, baseline)

        return EachAlone(labels, behind_transforms)

    def _new_fitter(self, subject: str | None, draw: int) -> Fitter:
        labels = self.labels[subject].permuted(draws_from(draw, self.n_permutations))
        return self.fitter_for(labels, subject)

    def _new_block_decoder(self, subject: str | None, variant: str | None) -> BlockDecoder:
        return BlockDecoder(
            self.labels[subject].samples, self.places.of(subject).members, self.own.shared
        )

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
            "--parcellate": settings.parcellate and (settings.atlas or settings.radius),
            "a loader": code.loader,
            "--model connectivity": settings.model == CONNECTIVITY,
        }
        if given := [name for name, is_used in barred.items() if is_used]:
            raise InputError(
                f"`{self.command}` cannot take {listed(given)}, which `train` can. Drop it."
            )


def permuted_with_ridge(settings: Settings) -> Settings:
    """The default permutations where places are few, as regions are: only ridge's are cheap."""
    usual = _USUAL_PERMUTATIONS if is_batched_ridge(settings) else 0
    return settings.or_else(permutations=usual)
