"""`[tune]`: choosing among lists of settings, by cross-validation inside each fold."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from fmridecode._runtime.files import write_text
from fmridecode._runtime.progress import log
from fmridecode.config.settings import in_words
from fmridecode.decoders.base import fold_label
from fmridecode.errors import InputError
from fmridecode.inference.cross_validation import cross_validate
from fmridecode.inference.folds import Fold
from fmridecode.inference.metrics import score
from fmridecode.jobs.job import Job, rows_like
from fmridecode.results.records import Trial, Tuning
from fmridecode.results.result import read_record
from fmridecode.results.workspace import TUNING, Workspace
from fmridecode.study.variants import variant_of

_INNER_FOLDS = 3


def tuned(job: Job, workspace: Workspace) -> Job:
    """The job with a choice for each fold that this process has to fit."""
    if not job.settings.tune.lists():
        return job
    return replace(job, tunings={fold: _tune(job, fold, workspace) for fold in job.own_folds})


def _tune(job: Job, fold: int, workspace: Workspace) -> Tuning:
    """Each trial is saved as it ends, so a resumed job repeats at most one."""
    path, metric = workspace.fold(fold) / TUNING, job.study.target.metric
    tuning = read_record(Tuning, path) if path.exists() else Tuning(metric=metric)
    candidates = job.settings.tune.candidates()
    for values in candidates[len(tuning.trials) :]:
        found = _inner_score(job, job.plain_folds[fold], values)
        tuning.trials.append(Trial(settings=values, score=found))
        write_text(path, tuning.model_dump_json(indent=2))
        log.info(
            "%s, trial %d/%d: %s scores %.3f in the inner folds.",
            *(fold_label(fold), len(tuning.trials), len(candidates), in_words(values), found),
        )
    log.info("%s chose %s.", fold_label(fold), in_words(tuning.chosen))
    if tuning.chosen.get("smooth", job.settings.smooth) != job.settings.smooth:
        tuning.contents = variant_of(job.study, tuning.chosen).contents()
    return tuning


def _inner_score(job: Job, fold: Fold, values: dict[str, Any]) -> float:
    """Only the fold's known rows are in reach here, and every trial splits them alike."""
    known, by = job.study.take(fold.known), job.split.by
    if (count := known.samples.table[by].nunique()) < 2:
        raise InputError(
            f"[tune] needs two {by}s outside each test, and {fold_label(fold.number).lower()} has "
            "one. Use more --folds, or a smaller --test-share."
        )
    inner = {"split": by, "folds": min(_INNER_FOLDS, count), "train_on": {}, "test_on": {}}
    if not job.decoder.is_iterative:
        inner["validation_share"] = 0
    folds = known.make_split(job.settings.replace(**inner)).folds
    study = variant_of(job.study, values)
    allowed = np.zeros(len(study), bool)
    allowed[job.fold_in(study, fold).known] = True
    folds = [rows_like(each, known.samples.table, study, [allowed] * 3) for each in folds]
    samples = study.samples.through(job.code.loader)
    tested = cross_validate(job.decoder_with(values), samples, folds, "Tuning")
    families = {run.name: run.group for run in study.runs}
    return float(score(tested.predictions, study.target, families)[study.target.metric])
