"""One decoder for all of a study's samples: a task for each fold, and then the test."""

from __future__ import annotations

from collections import Counter
from dataclasses import asdict
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import pandas as pd

from fmridecode._runtime.progress import log, stage
from fmridecode.analyses.decoding.analysis import DecodingAnalysis
from fmridecode.analyses.decoding.devices import announce_device
from fmridecode.analyses.decoding.fold_models import FoldModels
from fmridecode.analyses.decoding.fold_plan import Cutting, FoldPlan
from fmridecode.analyses.decoding.map_files import write_maps
from fmridecode.analyses.decoding.patterns import MOST_MAPS, held_out_maps
from fmridecode.analyses.decoding.records import DecoderRecord, FoldRecord, StudyRecord, SubjectTest
from fmridecode.analyses.decoding.result import model_folder
from fmridecode.analyses.decoding.training_images import TrainingImages
from fmridecode.analyses.decoding.transfer import namesakes_note, pretraining_runs
from fmridecode.analyses.decoding.tuning import TRIALS, tune
from fmridecode.analyses.decoding.varied import CaseRecord, VariedDecoding
from fmridecode.analyses.evidence.audit import audit
from fmridecode.analyses.evidence.comparisons import Comparisons
from fmridecode.analyses.evidence.delay_check import delay_doubts
from fmridecode.analyses.evidence.hrf_delay import Alignment, align
from fmridecode.config.settings import Settings
from fmridecode.decoders.base import REFIT, Decoder, Training
from fmridecode.errors import InputError, condensed
from fmridecode.inference.corrections import ALPHA
from fmridecode.inference.cross_validation import CrossValidation, cross_validate
from fmridecode.inference.metrics import SAMPLE_KEY
from fmridecode.results.records import data_record
from fmridecode.results.tables import load_table, splits_table
from fmridecode.runner.analysis import Answer, OwnCode
from fmridecode.runner.tasks import Records, Task
from fmridecode.samples.base import HELD_OUT
from fmridecode.study.study import Study

# Of a subject's own test, without --permutations.
SUBJECT_PERMUTATIONS = 999
_HISTORY_COLUMNS = ("fold", "phase", "epoch", "loss", "accuracy", "seconds", "waiting_seconds")


class PooledDecoding(DecodingAnalysis):
    """With a `subject`, it is that subject's part of `--within subject`."""

    def __init__(self, study: Study, code: OwnCode, subject: str | None = None) -> None:
        self.folds = self.fold_plan(study, code)
        super().__init__(self.folds.study, code)
        self.models, self.varied = FoldModels(self.folds), VariedDecoding(self.folds, subject)
        self.warnings = self.folds.split.notes
        self.warnings += self.varied.warnings
        if self.folds.decoder.is_iterative:
            self.worker = "fmridecode.analyses.decoding.worker"
        self._subject, self._has_fitted = subject, False
        tested = [fold.number for fold in self.folds.split.folds]
        self._tasks = {
            fold: Task(subject, fold, phase=int(fold == REFIT), folder=model_folder(fold, tested))
            for fold in self.folds.plain
        }

    def fold_plan(self, study: Study, code: OwnCode) -> FoldPlan:
        return FoldPlan.of(study, code)

    @property
    def resolved(self) -> Settings:
        """A server has fixed the split's setting, and a repeat must state it as the server does."""
        settings = self.settings
        return settings if settings.servers else settings.replace(split=self.folds.split.by)

    def other_inputs(self) -> dict[str, object]:
        return super().other_inputs() | self.folds.own.inputs()

    def tasks(self) -> list[Task]:
        return [*self.fold_tasks(), *self.varied.tasks]

    def fold_tasks(self) -> list[Task]:
        """Those whose models are kept."""
        return list(self._tasks.values())

    def introduce(self) -> None:
        folds = self.folds.split.folds
        runs = folds[0].runs(self.study.samples.table)
        uses = {part: part for part in runs} | {"train": "training"}
        sizes = ", ".join(f"{len(names)} {uses[part]}" for part, names in runs.items() if names)
        how = f"into {len(folds)} folds. Runs in the first" if len(folds) > 1 else "once. Runs"
        log.info("Split by %s %s: %s.", self.folds.split.by, how, sizes)

    def run(self, task: Task, records: Records) -> FoldRecord | CaseRecord:
        if task.fold is None:
            # A case waits for the folds only if it needs what they have tuned.
            tuned = (own for own in self.fold_tasks() if own.phase < task.phase)
            folds = (records.load(own, FoldRecord) for own in tuned)
            return self.varied.run(task, {fold.fold: fold.tuning for fold in folds})
        if not self._has_fitted:
            announce_device(self.folds.decoder)
        self._has_fitted, folder = True, records.folder(task)
        tuning = tune(self.folds, task.fold, folder)
        decoder = self.folds.tuned_decoder(tuning)
        if task.fold == REFIT:
            decoder = decoder.for_refit(self.choices(records))
        fitted = self.models.fit(decoder, task.fold, folder, tuning)
        return self.models.save(fitted, task.fold, folder, tuning)

    def choices(self, records: Records) -> list[dict[str, object]]:
        """What the folds chose on their validation runs, which a refit follows."""
        tasks = (task for task in self.fold_tasks() if task.fold != REFIT)
        return [records.load(task, FoldRecord).model_dump() for task in tasks]

    @stage("Testing and writing the result")
    def gather(self, records: Records, folder: Path) -> Answer:
        fitted = {fold: records.load(task, FoldRecord) for fold, task in self._tasks.items()}
        folders = {fold: records.folder(task) for fold, task in self._tasks.items()}
        for own in folders.values():
            (own / TRIALS).unlink(missing_ok=True)  # the fold's record has them
        refit = fitted.pop(REFIT, None)
        cutting = self.folds.cutting({fold: record.tuning for fold, record in fitted.items()})

        def saved(training: Training) -> Decoder:
            return self.models.load(fitted[training.fold], folders[training.fold], training)

        tested = cross_validate(
            SimpleNamespace(fit=saved), cutting.samples, cutting.folds, "Testing"
        )
        record = self._record(cutting, list(fitted.values()), refit)
        held_out, predictions = self.folds.held_out(cutting), tested.predictions
        baselines = self.folds.baselines(tested.decoders, {n: f.tuning for n, f in fitted.items()})
        comparisons = Comparisons(tested, cutting.samples, held_out, self.settings, baselines)
        evidence = comparisons.evidence()
        if held_out.design.is_by_column:
            predictions = predictions.assign(**{HELD_OUT: held_out.scorer.design.held_out})
        history = pd.DataFrame(columns=_HISTORY_COLUMNS)
        if self.folds.decoder.is_iterative:
            history = pd.concat([load_table(folders[fold] / "history.tsv") for fold in fitted])
        tables = {
            "splits": splits_table([self.folds.split]),
            "predictions": predictions,
            "history": history,
            **evidence.tables,
            **self.varied.tables(records),
        }
        if held_out.design.cuts_runs or self.settings.is_cross_decoding or self.settings.calibrate:
            tables["split_samples"] = _split_samples(cutting)
        self.study.space.save_mask(folder)
        self._write_maps(tested, cutting, folder)
        metrics: dict[str, Any] = evidence.metrics | {"data_wait_share": wait_share(history)}
        metrics["warnings"] = self._doubts(record) + _transform_doubts(tested) + evidence.warnings
        if self._subject is not None:
            metrics["own_test"] = _own_test(comparisons, metrics["permutation"]).model_dump()
        return Answer(metrics, tables, record)

    def _write_maps(self, tested: CrossValidation[Decoder], cutting: Cutting, folder: Path) -> None:
        settings, study = self.settings, self.study
        is_usual = settings.report and len(study.target.outputs) <= MOST_MAPS
        if not (is_usual if settings.maps is None else settings.maps):
            return
        pairs = [(tested.decoders[f.number], cutting.samples.take(f.test)) for f in cutting.folds]
        try:
            maps = held_out_maps(pairs)
        except InputError as error:  # the result is whole without them
            (log.warning if settings.maps else log.info)("%s", error)
        except Exception as error:
            # A user's net may have no gradient by its input, which must not cost the training.
            if settings.maps or not self.folds.decoder.is_iterative:
                raise
            log.warning("The net gave no brain maps (%s: %.200s).", type(error).__name__, error)
        else:
            write_maps(folder, maps, study.space, study.target.outputs, study.simulated)

    def _record(
        self, cutting: Cutting, folds: list[FoldRecord], refit: FoldRecord | None
    ) -> StudyRecord:
        study, plan, loader = self.study, self.folds, self.code.loader
        first, table = cutting.first_study, cutting.samples.table
        data = data_record([study], first.plan.dropped, study.space)
        plan.own.add_to(data)
        data.counts = dict(Counter(first.samples.table["condition"]))
        if plan.decoder.kind == "neural":
            backend = import_module("keras").backend.backend()
            data.versions |= {name: import_module(name).__version__ for name in ("keras", backend)}
        alignment = None
        # The curve reads whole runs, which a split that cuts them shares with the test.
        if (
            self.settings.alignment
            and study.plan.rule.has_delay
            and not plan.split.design.cuts_runs
        ):
            alignment = align(first.only(plan.split.folds[0].runs(study.samples.table)["train"]))
        families = {run.name: run.group for run in data.runs}
        return StudyRecord(
            **dict(data),
            decoder=DecoderRecord(
                kind=plan.decoder.kind,
                name=plan.decoder.name,
                loader=getattr(loader, "__name__", type(loader).__name__) if loader else None,
            ),
            split_by=plan.split.by,
            folds=folds,
            refit=refit,
            notes=list(dict.fromkeys(study.warnings + first.warnings)),
            audit=audit(
                cutting.folds, table.assign(group=table["run"].map(families)), study.contents()
            ),
            alignment=asdict(alignment) if alignment else None,
            source_runs=pretraining_runs(self.settings.from_model),
            images=TrainingImages.of(study),
        )

    def _doubts(self, record: StudyRecord) -> list[str]:
        warnings, split, decoder = list(self.warnings), self.folds.split, self.folds.decoder
        if record.alignment and self.settings.hrf_delay != "auto":
            used_s = record.folds[0].hrf_delay or 0
            warnings += delay_doubts(self.study, split, Alignment(**record.alignment), used_s)
        if any(fold.model_file is None for fold in record.folds):
            warnings.append(
                f"This result holds no model, since its {decoder.name} could only have been saved "
                "as a pickle or with its code. So `evaluate`, `predict` and `explain` cannot use "
                "it."
            )
        runs = self.study.samples.table["run"]
        names = {name for fold in split.folds for name in runs.iloc[fold.test].unique()}
        tested = [run for run in record.runs if run.name in names]
        if split.by in ("group", "subject") and len({run.subject for run in tested}) == 1:
            can_fold = not self.settings.is_cross_decoding and self.folds.is_to_be_fitted
            advice = " Use --folds." if can_fold else ""
            warnings.append(
                f"Only one subject was tested, so the result may not generalise to others.{advice}"
            )
        return warnings + namesakes_note(tested, record)


def _transform_doubts(tested: CrossValidation[Decoder]) -> list[str]:
    subjects = tested.predictions.groupby("fold")["subject"].unique()
    doubts = (
        doubt
        for fold, decoder in tested.decoders.items()
        for step in decoder.steps
        for doubt in step.doubts(list(subjects[fold]))
    )
    return condensed(dict.fromkeys(doubts))


def _own_test(comparisons: Comparisons, permutation: dict[str, Any] | None) -> SubjectTest:
    held_out = comparisons.held_out
    if permutation:
        test = permutation["retrained"]
        p, count = test["p"], min(test["n_distinct"], permutation["n"] + 1)
    else:
        fixed = comparisons.fixed_test(SUBJECT_PERMUTATIONS)
        p, count = (fixed.p, fixed.n_distinct) if fixed else (None, 1)
    # One subject's forced choice is right by chance half of the time.
    can_reject = count >= 1 / ALPHA and held_out.design.target.metric != "forced_choice"
    return SubjectTest(p=p, permuted=held_out.scheme.name, can_reject=can_reject)


def wait_share(history: pd.DataFrame) -> float | None:
    """The share of the training time that was spent waiting for batches."""
    return history["waiting_seconds"].sum() / history["seconds"].sum() if len(history) else None


def _split_samples(cutting: Cutting) -> pd.DataFrame:
    """Each sample's part in each fold, for a split that does not keep runs whole."""
    parts = (
        cutting.samples.table.iloc[rows].assign(fold=fold.number, part=part)
        for fold in cutting.folds
        for part, rows in fold.parts.items()
    )
    return pd.concat(parts)[["fold", *SAMPLE_KEY, "part"]]
