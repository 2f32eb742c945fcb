"""Running a training job: whole, as one fold of an array, or as a worker of a cluster."""

from __future__ import annotations

import os
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from fmridecode._runtime.progress import log
from fmridecode._runtime.threads import one_blas_thread
from fmridecode.config.settings import Settings
from fmridecode.errors import InputError
from fmridecode.jobs import on_spark
from fmridecode.jobs.claiming import Claim, claiming
from fmridecode.jobs.devices import announce_device
from fmridecode.jobs.fitted_folds import FittedFolds
from fmridecode.jobs.job import Job, OwnCode
from fmridecode.jobs.pretrained import open_for_training
from fmridecode.jobs.resuming import as_begun, last_unfinished
from fmridecode.jobs.tuning import tuned
from fmridecode.jobs.within import run_within
from fmridecode.jobs.write_result import write_result
from fmridecode.results.result import Result, open_result
from fmridecode.results.workspace import Workspace
from fmridecode.runner.distributed import cluster, gpus, launching
from fmridecode.study.opening import announce_warnings
from fmridecode.study.study import Study


@one_blas_thread()
def run_job(
    settings: Settings, study: Study | None = None, code: OwnCode | None = None, spark: Any = None
) -> Result:
    with claiming(settings) as claim:
        if claim.finished:
            return open_result(claim.finished)
        if claim.settings.within:
            return run_within(claim, study, code, run_job)
        return write_result(_fitted(claim, study, code, spark))


@one_blas_thread()
def run_fold(settings: Settings) -> Path:
    """Fit the model of `settings.fold`, and return the folder that the folds share."""
    if settings.out is None:
        raise InputError("--fold needs the --out that all the folds share.")
    with (
        claiming(settings) as claim,
        gpus.least_used() if claim.settings.strategy == "single" else nullcontext(),
    ):
        return claim.finished or _fitted(claim, None, None, None).workspace.out


def follows_a_chief(settings: Settings) -> bool:
    member = _member(settings)
    return member is not None and not member.is_chief


def run_worker(settings: Settings) -> None:
    """Work for a chief, who alone owns the folder and writes the result."""
    if settings.resume or settings.fold is not None:
        workspace = Workspace(settings.out or last_unfinished(settings))
        finished = workspace.finished and not settings.overwrite
        settings = as_begun(settings, workspace, finished)
        if finished:
            return
    job = Job.of(open_for_training(settings))
    launching.supervise(job.settings, settings.out or Path(), [_member(settings)])


def _fitted(claim: Claim, study: Study | None, code: OwnCode | None, spark: Any) -> FittedFolds:
    member = _member(claim.settings)
    job = Job.of(study or open_for_training(claim.settings), code)
    _introduce(job)
    with on_spark.session(job.settings, spark) as session:
        if session is not None:
            on_spark.prepare(session, job.study)
        fitted = FittedFolds(job, claim.begin(job.study, job.digest()))
        try:
            if job.settings.strategy == "single" and fitted.missing():
                announce_device(job.decoder)
            fitted = replace(fitted, job=tuned(job, fitted.workspace))
            _fit(fitted, member, session)
        except BaseException:
            if claim.settings.fold is None:  # other folds' jobs may be using the folder
                fitted.workspace.discard_if_empty()
            raise
    return fitted


def _fit(fitted: FittedFolds, member: cluster.Member | None, session: Any) -> None:
    settings, out = fitted.job.settings, fitted.workspace.out
    if member is not None:
        launching.supervise(settings, out, [member])
    elif settings.strategy == "single" or not fitted.missing():
        fitted.fit_missing()
    elif session is not None:
        on_spark.fit(session, settings, out)
    elif settings.strategy == "mirrored":
        launching.supervise(settings, out, [None])
    else:
        members = cluster.local_members(settings.workers or 2, settings.strategy)
        launching.supervise(settings, out, members)


def _member(settings: Settings) -> cluster.Member | None:
    if settings.strategy == "single" and (settings.workers or 1) > 1:
        raise InputError("--workers needs a --strategy, such as mirrored or multi-worker.")
    if settings.strategy not in ("multi-worker", "parameter-server"):
        return None
    if (member := cluster.from_environment(os.environ, settings.strategy)) is not None:
        cluster.require_consent(settings)
        cluster.check_port(member)
    return member


def _introduce(job: Job) -> None:
    log.info("%s", repr(job.study).removeprefix("Study(")[:-1].strip())
    announce_warnings(job.study)
    for note in job.split.notes:
        log.warning("%s", note)
    folds = job.split.folds
    runs = folds[0].runs(job.study.samples.table)
    uses = {"train": "training", "validation": "validation", "test": "test"}
    sizes = ", ".join(f"{len(names)} {uses[part]}" for part, names in runs.items() if names)
    how = f"into {len(folds)} folds. Runs in the first" if len(folds) > 1 else "once. Runs"
    log.info("Split by %s %s: %s.", job.split.by, how, sizes)
    if job.decoder.is_iterative and not all(len(fold.validation) for fold in folds):
        log.warning(
            "No run is left for validation, so training follows a fixed schedule, with no "
            "early stopping."
        )
