"""RSA in tasks by subject and block of places: the RDMs, their scores, and the group's tests."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from natsort import natsorted

from fmridecode._runtime import resources
from fmridecode._runtime.progress import log, stage
from fmridecode.analyses.evidence.decodability import check_decodable
from fmridecode.analyses.neighbourhoods.held_features import Block, HeldFeatures
from fmridecode.analyses.neighbourhoods.permutation_tasks import (
    draws_from,
    mean_null,
    tasks_by_block,
)
from fmridecode.analyses.neighbourhoods.regions import regions_or_mask
from fmridecode.analyses.neighbourhoods.spheres import Spheres
from fmridecode.analyses.rsa import OPTIONS
from fmridecode.analyses.rsa.distances import DISTANCES, Prepared
from fmridecode.analyses.rsa.group_tests import GroupTests, Tested
from fmridecode.analyses.rsa.mantel import Mantel
from fmridecode.analyses.rsa.maps import SphereOutputs
from fmridecode.analyses.rsa.models import ModelRdm, model_rdms, per_condition
from fmridecode.analyses.rsa.records import RdmRecord
from fmridecode.analyses.rsa.result import RsaResult
from fmridecode.analyses.rsa.scoring import MeanDistance, ModelFits, Scoring
from fmridecode.analyses.rsa.similarities import SIMILARITIES
from fmridecode.analyses.rsa.subjects import RsaSubjects
from fmridecode.analyses.rsa.tables import Gathered, Outputs, RegionOutputs, models_table
from fmridecode.config.settings import Settings
from fmridecode.errors import InputError, condensed, counted, listed
from fmridecode.inference.corrections import ALPHA, correction_for
from fmridecode.inference.exchangeability import numbered
from fmridecode.inference.nulls import ScoreNull
from fmridecode.inference.permutations import shortage
from fmridecode.limits import MAX_CONDITIONS
from fmridecode.records import Array
from fmridecode.results.records import data_record
from fmridecode.runner.analysis import Analysis, Answer, OwnCode
from fmridecode.runner.tasks import Records, Task
from fmridecode.study.study import Study

# A task has at most so many places, and so many distances.
BLOCK, _DISTANCES_IN_BLOCK = 8192, 2**22


class RsaAnalysis(Analysis):
    command = "rsa"
    options = OPTIONS
    result_class = RsaResult

    @classmethod
    def with_defaults(cls, settings: Settings) -> Settings:
        if not DISTANCES[settings.distance].is_cross_validated:
            settings = settings.or_else(noise="none")
        split = "run" if settings.split == "auto" else settings.split
        return settings.replace(within="subject", split=split)

    def __init__(self, study: Study, code: OwnCode) -> None:
        settings = study.settings
        _check(study, code)
        self.places = Spheres(study) if settings.radius else regions_or_mask(study)
        self._subjects = subjects = RsaSubjects.of(study, self.places)
        super().__init__(subjects.whole, code)
        self.studies, self._models = subjects.studies, model_rdms(self.study)
        self.places.settle(self.studies)
        self.warnings = [*self.places.warnings, *subjects.warnings()]
        self._scoring = self._scoring_of_models()
        self._outputs: Outputs = (
            SphereOutputs(self.places, self._scoring)
            if isinstance(self.places, Spheres)
            else RegionOutputs(self.places, self._scoring)
        )
        self._tests = GroupTests(settings, subjects.families, self.places.overview.adjacency)
        self._strata = {name: self._strata_of(name) for name in self.studies}
        self._check_test()
        self._block = max(1, min(BLOCK, _DISTANCES_IN_BLOCK // len(study.classes) ** 2))
        self._features = lru_cache(1)(self._features_of)
        self._prepared: tuple[Array, Prepared] | None = None

    def other_inputs(self) -> dict[str, Any]:
        models = [(model.name, model.mean) for model in self._models]
        return self.places.inputs() | {"model RDMs": models}

    def introduce(self) -> None:
        log.info(
            "Computing the %s between %s in %s.",
            DISTANCES[self.settings.distance].label,
            counted(len(self.study.classes), "condition"),
            counted(len(self.places.overview), self.places.noun),
        )

    def tasks(self) -> list[Task]:
        return [task for name in self.studies for block in self._tasks_of(name) for task in block]

    def run(self, task: Task, records: Records) -> RdmRecord:
        subject, record = str(task.subject), RdmRecord()
        block = self._features(subject).block(task.block or 0, self._block)
        rdms = self._rdms(subject, block)
        if self._permutes:
            draws = draws_from(task.draw, self.settings.permutations)
            record.null = self._null(subject, block, rdms, draws)
        if not task.draw:  # the block's later tasks only permute
            record.rdms = self._outputs.kept(rdms)
            record.scores = self._scoring.scores(subject, rdms)
            if self._compares and isinstance(self._scoring, ModelFits):
                record.differences = self._scoring.differences(subject, rdms, record.scores[0])
        return record

    @stage("Testing the group")
    def gather(self, records: Records, folder: Path) -> Answer:
        def loaded(subject: str) -> Iterator[RdmRecord]:
            return (records.load(tasks[0], RdmRecord) for tasks in self._tasks_of(subject))

        def kept_rdms(subject: str) -> Array:
            """Read when they are needed, as all subjects' may not fit in memory."""
            return np.concatenate([record.rdms for record in loaded(subject)])

        self._prepared, subjects = None, self._subjects
        self._features.cache_clear()
        scores, differences = {}, []
        for name in self.studies:
            blocks = [(record.scores, record.differences) for record in loaded(name)]
            scores[name] = np.hstack([block for block, _ in blocks])
            differences.append(np.concatenate([block for _, block in blocks]))
        fits = comparisons = None
        if self.places.are_common:
            values, chance = np.stack([*scores.values()], axis=1)
            fits = self._fits(values, chance, records, folder)
            if self._compares:
                comparisons = self._tests.comparisons(np.array(differences))
        gathered = Gathered(
            self.study, subjects.families, scores, fits, comparisons, kept_rdms, self._rdms_at
        )
        self.places.save_mask(folder)
        own = self._outputs.write(gathered, folder)
        tables = {"missing": subjects.missing} if len(subjects.missing) else {}
        tables |= {"models": models_table(self._models, self.study.classes)} if self._models else {}
        metrics = {
            "metric": self._scoring.measure,
            "tested": self._scoring.measure,
            "chance": 0.0,
            "models": {model.name: model.origin for model in self._models},
            "order": self._models[0].order if self._models else natsorted(self.study.classes),
            "subjects": {name: len(d.measurements) for name, d in subjects.distances.items()},
            "skipped": subjects.skipped,
            "n_families": subjects.n_families,
            "noise_from": subjects.noise_sources,
            **self.places.described(),
            "test": fits and fits.about and fits.about.model_dump(),
            "comparison": comparisons and comparisons.about and comparisons.about.model_dump(),
        }
        record = data_record([*self.studies.values()], self.study.plan.dropped, self.places.space)
        return Answer(metrics | own.metrics, {**tables, **own.tables}, record)

    def _tasks_of(self, subject: str) -> list[list[Task]]:
        blocks = range(0, self.places.count(subject), self._block)
        count = self.settings.permutations if self._permutes else 0
        return tasks_by_block(Task(subject), blocks, count)

    def _features_of(self, subject: str) -> HeldFeatures:
        measurements = self._subjects.distances[subject].measurements
        return HeldFeatures(measurements, self.places.of(subject).members)

    def _prepared_for(self, subject: str, block: Block) -> Prepared:
        """Successive blocks mostly share their held features."""
        if self._prepared is None or self._prepared[0] is not block.values:
            self._prepared = None  # its memory is needed for the next
            self._prepared = block.values, self._subjects.distances[subject].prepared(block.values)
        return self._prepared[1]

    def _rdms(self, subject: str, block: Block) -> Array:
        threads = self.settings.threads or resources.default_threads()
        prepared = self._prepared_for(subject, block)
        return self._subjects.distances[subject].rdms(block, prepared, threads)

    def _rdms_at(self, subject: str, places: Array) -> Array:
        measurements = self._subjects.distances[subject].measurements
        features = HeldFeatures(measurements, self.places.of(subject).members[places])
        return self._rdms(subject, features.block(0, len(places)))

    def _null(self, subject: str, block: Block, rdms: Array, draws: range) -> Array:
        """NaN for a region that the subject lacks, and for a model that they have no score of."""
        distance, is_present = self._subjects.distances[subject], block.sizes > 0
        noise = distance.noise_covariance(block, self._prepared_for(subject, block))
        null = np.full((len(rdms), len(self._models), 1 + len(draws)), np.nan, np.float16)
        for number, model in enumerate(self._models):
            if test := self._mantel(subject, model):
                null[is_present, number] = test.null(rdms[is_present], draws, noise)
        return null.reshape(-1, null.shape[2])

    def _mantel(self, subject: str, model: ModelRdm) -> Mantel | None:
        scoring, family = self._scoring, self._subjects.family_names[subject]
        if not (isinstance(scoring, ModelFits) and scoring.has_score(model, subject)):
            return None
        rdm, has_pair, strata = (
            model.rdms[subject],
            scoring.has_pair[subject],
            self._strata[subject],
        )
        return Mantel(rdm, has_pair, scoring.similarity, strata, self.settings.seed, family)

    def _fits(self, values: Array, chance: Array, records: Records, folder: Path) -> Tested:
        if self._permutes:
            tasks = [self._tasks_of(name) for name in self.studies]
            null = mean_null(tasks, lambda task: records.load(task, RdmRecord).null, 0.0)
            return self._tests.under(ScoreNull(null, folder), values, "permutations")
        if self._flips_signs:
            return self._tests.sign_flips(values, values - chance)
        return Tested.untested(values)

    @property
    def _permutes(self) -> bool:
        return bool(self.settings.permutations) and self.places.are_common

    @property
    def _flips_signs(self) -> bool:
        """A mean distance is above 0 in any noise, unless it is cross-validated."""
        has_chance = bool(self._models) or DISTANCES[self.settings.distance].is_cross_validated
        return has_chance and self.places.are_common and self._subjects.n_families > 1

    @property
    def _compares(self) -> bool:
        return len(self._models) > 1 and not self._why_not_compared()

    def _why_not_compared(self) -> str | None:
        is_biased = not DISTANCES[self.settings.distance].is_cross_validated
        if is_biased and not self._scoring.similarity.is_centred:
            return (
                "The models are not compared: noise adds to these distances, and the cosine then "
                "favours the flatter model. Use crossnobis, or another --similarity."
            )
        return self._outputs.why_not_compared()

    def _scoring_of_models(self) -> Scoring:
        has_pair = {name: own.has_pair for name, own in self._subjects.distances.items()}
        similarity = SIMILARITIES[self.settings.similarity]
        if not self._models:
            return MeanDistance(similarity, has_pair)
        fits = ModelFits(similarity, has_pair, self._models)
        self.warnings += [warning for model in self._models for warning in model.warnings]
        self.warnings += condensed(fits.check())
        return fits

    def _strata_of(self, subject: str) -> Array:
        """Numbers for the conditions, of which only those with the same one change places."""
        conditions, column = self.study.classes, self.settings.permute_within
        if not column:
            return np.zeros(len(conditions), int)
        values = per_condition(self.studies[subject].samples.table, column, "--permute-within")
        return numbered(values[subject].reindex(conditions).to_numpy(object))

    def _n_relabellings(self, model: ModelRdm) -> int:
        """Of all families together, counted only until there are enough for a test."""
        count, of_family = 1, dict[str, int]()
        for test in filter(None, (self._mantel(name, model) for name in self.studies)):
            of_family[test.family] = max(test.n_distinct(), of_family.get(test.family, 1))
            if (count := math.prod(of_family.values())) >= 1 / ALPHA:
                break
        return count

    def _check_test(self) -> None:
        settings = self.settings
        correction_for(settings, self._tests.adjacency)  # which refuses clusters of regions
        if settings.correction != "max" and not (self._permutes or self._flips_signs):
            raise InputError(
                f"--correction {settings.correction} corrects a test of the group, and none would "
                "be run. That takes several subjects in one space, or --permutations 1000."
            )
        self.warnings += dict.fromkeys(filter(None, self._doubts()))

    def _doubts(self) -> Iterator[str | None]:
        """What the tests cannot show."""
        count, n_flips = self.settings.permutations, 2**self._subjects.n_families
        if self._permutes:
            for model in self._models:
                yield shortage(self._n_relabellings(model), count, f"the model {model.name}")
        elif count:
            yield "--permutations has no effect: it tests the group's map, and there is none."
        elif self._flips_signs and n_flips < 1 / ALPHA:
            advice = " Use --permutations 1000." if self._models else ""
            yield f"With only {n_flips} sign flips, p cannot reach {ALPHA:g}.{advice}"
        if len(self._models) > 1:
            yield self._why_not_compared()


def _check(study: Study, code: OwnCode) -> None:
    settings = study.settings
    barred = {
        "--target": settings.target,
        "--hrf-delay auto": settings.hrf_delay == "auto",
        "--parcellate beside --atlas or --radius": settings.parcellate
        and (settings.atlas or settings.radius),
        f"--split {settings.split}": settings.split in ("subject", "group", "time"),
        "a loader or a model": code.loader or code.model is not None,
    }
    if given := [name for name, is_used in barred.items() if is_used]:
        raise InputError(
            f"`rsa` compares each subject's conditions between their runs, and cannot take "
            f"{listed(given)}. Drop it. A rating can be a model, as --model-rdms column:NAME."
        )
    if settings.permutations and not settings.model_rdms:
        raise InputError("--permutations tests the --model-rdms, and there are none. Give some.")
    if settings.permute_within and not settings.permutations:
        raise InputError("--permute-within needs --permutations. Add that, or drop it.")
    if len(study.classes) > MAX_CONDITIONS:
        raise InputError(
            f"There are {len(study.classes):,} conditions, over the limit of {MAX_CONDITIONS:,} "
            "for an RDM. Choose some with --conditions or --where, or another --label-column."
        )
    check_decodable(study, sees_coupling=False)
