"""From fitted folds to a whole result: the test, the comparisons, the maps and the report."""

from __future__ import annotations

from collections import Counter
from dataclasses import asdict
from importlib import import_module

import pandas as pd

from fmridecode._runtime.files import write_json, write_text, write_tsv
from fmridecode._runtime.progress import log, stage
from fmridecode.analyses.audit import audit
from fmridecode.analyses.comparisons import Comparisons
from fmridecode.analyses.delay_check import delay_doubts
from fmridecode.analyses.hrf_delay import Alignment, align
from fmridecode.analyses.maps import MOST_MAPS, held_out_maps
from fmridecode.config.loading import to_toml
from fmridecode.decoders.base import REFIT
from fmridecode.errors import InputError
from fmridecode.inference.cross_validation import cross_validate
from fmridecode.inference.metrics import SAMPLE_KEY
from fmridecode.jobs.fitted_folds import FittedFolds
from fmridecode.jobs.job import Job
from fmridecode.jobs.pretrained import namesakes_note, pretraining_runs
from fmridecode.results.maps import write_maps
from fmridecode.results.records import (
    FORMAT_VERSION,
    DecoderRecord,
    StudyRecord,
    run_records,
    software_versions,
)
from fmridecode.results.result import METRICS, RECORD, SPLIT_SAMPLES, Result, open_result
from fmridecode.results.tables import PERMUTATIONS, UNIT_SCORES, load_table, save_table
from fmridecode.results.workspace import Workspace
from fmridecode.storage.space_record import space_json

_HISTORY_COLUMNS = ("fold", "phase", "epoch", "loss", "accuracy", "seconds", "waiting_seconds")


@stage("Testing and writing the result")
def write_result(fitted: FittedFolds) -> Result:
    job, workspace = fitted.job, fitted.workspace
    study, folder, settings = job.study, workspace.folder, job.settings
    samples, folds = job.cutting.samples, job.test_folds
    tested = cross_validate(fitted, samples, folds, "Testing")
    history, record = _history(job, workspace), _record(job, workspace)
    waited = history["waiting_seconds"].sum() / history["seconds"].sum() if len(history) else None
    evidence = Comparisons(tested, samples, folds, settings).evidence()
    metrics = {
        "format_version": FORMAT_VERSION,
        "simulated": study.simulated,
        "classes": [] if settings.target else study.classes,
        "target": settings.target,
        "chance": study.target.chance,
        **evidence.metrics,
        "data_wait_share": waited,
        "warnings": _warnings(job, record),
    }
    subject = {run.name: run.subject for run in study.runs}
    rows = (
        (fold.number, run, subject[run], part)
        for fold in job.split.folds
        for part, runs in fold.runs(study.samples.table).items()
        for run in runs
    )
    write_tsv(folder / "splits.tsv", ("fold", "run", "subject", "part"), rows)
    if job.split.by == "time" or settings.is_cross_decoding:  # a run is then not all in one part
        parts = (
            samples.table.iloc[rows].assign(fold=fold.number, part=part)
            for fold in folds
            for part, rows in fold.parts.items()
        )
        save_table(folder / SPLIT_SAMPLES, pd.concat(parts)[["fold", *SAMPLE_KEY, "part"]])
    save_table(folder / "predictions.tsv", tested.predictions)
    save_table(folder / UNIT_SCORES, evidence.unit_scores)
    if evidence.permutations is not None:
        save_table(folder / PERMUTATIONS, evidence.permutations)
    save_table(folder / "history.tsv", history)
    # A server has fixed the split's setting, and a repeat must state it as the server does.
    resolved = settings if settings.servers else settings.replace(split=job.split.by)
    write_text(folder / "config.toml", to_toml(resolved))
    study.space.save_mask(folder)
    write_json(folder / RECORD, record.model_dump(mode="json"))
    write_json(folder / METRICS, metrics)
    cheap = not job.decoder.is_iterative and len(study.target.outputs) <= MOST_MAPS
    if settings.maps or (settings.maps is None and settings.report and cheap):
        try:
            pairs = [(tested.decoders[fold.number], samples.take(fold.test)) for fold in folds]
            maps = held_out_maps(pairs)
        except InputError as error:  # the result is whole without them
            (log.warning if settings.maps else log.info)("%s", error)
        else:
            write_maps(open_result(folder), maps)
    if settings.report:
        from fmridecode.report.page import write_report

        write_report(open_result(folder))
    workspace.publish(len(folds))
    return open_result(workspace.out)


def _history(job: Job, workspace: Workspace) -> pd.DataFrame:
    if not job.decoder.is_iterative:
        return pd.DataFrame(columns=_HISTORY_COLUMNS)
    return pd.concat([load_table(workspace.fold(f.number) / "history.tsv") for f in job.test_folds])


def _record(job: Job, workspace: Workspace) -> StudyRecord:
    study, first, loader = job.study, job.cutting.studies[1], job.code.loader
    contents, table = study.contents(), study.samples.table
    train = first.only(job.split.folds[0].runs(table)["train"])
    wanted = job.settings.alignment and job.split.by != "time"  # it reads whole runs
    alignment = align(train) if wanted and study.plan.rule.has_delay else None
    runs, audited = run_records(study.runs, contents), job.cutting.samples.table
    audited = audited.assign(group=audited["run"].map({run.name: run.group for run in runs}))
    return StudyRecord(
        versions=software_versions() | (_keras_versions() if job.decoder.is_iterative else {}),
        decoder=DecoderRecord(
            kind=job.decoder.kind,
            name=job.decoder.name,
            loader=getattr(loader, "__name__", type(loader).__name__) if loader else None,
        ),
        split_by=job.split.by,
        folds=[record for fold in job.test_folds if (record := workspace.fitted(fold.number))],
        refit=workspace.fitted(REFIT),
        runs=runs,
        counts=Counter(first.samples.table["condition"]),
        dropped=first.plan.dropped,
        notes=list(dict.fromkeys(study.warnings + first.warnings)),
        audit=audit(job.test_folds, audited, contents),
        alignment=asdict(alignment) if alignment else None,
        source_runs=pretraining_runs(job.pretrained) if job.pretrained else [],
        space=space_json(study.space),
    )


def _keras_versions() -> dict[str, str]:
    """Keras's and its backend's, which testing the net has imported."""
    backend = import_module("keras").backend.backend()
    return {name: str(import_module(name).__version__) for name in ("keras", backend)}


def _warnings(job: Job, record: StudyRecord) -> list[str]:
    warnings, folds = list(job.split.notes), job.split.folds
    if job.decoder.is_iterative and not all(len(fold.validation) for fold in folds):
        warnings.append("No run was left for validation, so training followed a fixed schedule.")
    if record.alignment and job.settings.hrf_delay != "auto":
        warnings += delay_doubts(
            job.study, job.split, Alignment(**record.alignment), record.folds[0].hrf_delay or 0
        )
    if any(fold.model_file is None for fold in record.folds):
        warnings.append(
            f"This result holds no model, since its {job.decoder.name} could only have been saved "
            "as a pickle. So `evaluate`, `predict` and `explain` cannot use it."
        )
    names = {name for fold in folds for name in fold.runs(job.study.samples.table)["test"]}
    tested = [run for run in record.runs if run.name in names]
    if job.split.by in ("group", "subject") and len({run.subject for run in tested}) == 1:
        warnings.append(
            "Only one subject was tested, so the result may not generalise to others."
            + " Use --folds." * (not job.settings.is_cross_decoding)
        )
    return warnings + namesakes_note(tested, record)
