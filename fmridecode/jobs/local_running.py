"""Running `rois` or `searchlight`: whole, as one shard of an array, or on Spark."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Any

from fmridecode._runtime.progress import log, stage
from fmridecode._runtime.threads import one_blas_thread
from fmridecode.config.loading import validated
from fmridecode.config.settings import Settings
from fmridecode.errors import InputError, counted
from fmridecode.jobs import on_spark
from fmridecode.jobs.claiming import claiming
from fmridecode.jobs.job import OwnCode
from fmridecode.jobs.local_job import LocalJob, with_defaults
from fmridecode.jobs.local_result import Gathering
from fmridecode.results.local import LocalResult, open_local
from fmridecode.study.opening import study_of
from fmridecode.study.study import Study


@one_blas_thread()
def run_local(
    command: str, settings: Settings, study: Study | None, code: OwnCode, spark: Any = None
) -> LocalResult:
    with claiming(settings, command) as claim:
        if claim.finished:
            return open_local(claim.finished)
        job = _planned(command, claim.settings, study, code)
        workspace = claim.begin(job.study, f"{command} {code}")
        try:
            with on_spark.session(job.settings, spark) as session:
                if session is not None:
                    count = max(len(job.parts), session.sparkContext.defaultParallelism)
                    shipped = on_spark.shipped(job.settings.replace(threads=settings.threads or 1))
                    task = partial(_shares, command, shipped, str(workspace.folder), count)
                    on_spark.spread(session, task, range(1, count + 1))
            job.decode(workspace.folder)
        except BaseException:
            workspace.discard_if_empty()
            raise
        result = Gathering(job, workspace.folder).write()
        if job.settings.report:
            from fmridecode.report.page import write_local_report

            write_local_report(result)
        workspace.publish(0)
    return open_local(workspace.out)


@one_blas_thread()
def run_shard(
    command: str, settings: Settings, study: Study | None, code: OwnCode, index: int, count: int
) -> Path:
    """Decode one share, and return the folder that the shards have in common."""
    if settings.out is None:
        raise InputError("--shard needs the --out that all the shards share.")
    with claiming(settings.replace(fold=index), command) as claim:
        if not claim.finished:
            job = _planned(command, claim.settings, study, code)
            job.decode(claim.begin(job.study, f"{command} {code}").folder, index, count)
    return settings.out


@stage("Finding the neighbourhoods")
def _planned(command: str, settings: Settings, study: Study | None, code: OwnCode) -> LocalJob:
    settings = with_defaults(settings, command)
    job = LocalJob.of(command, study.under(settings) if study else study_of(settings), code)
    log.info("%s", repr(job.study).removeprefix("Study(")[:-1].strip())
    found, split = job.parts[0].neighbourhoods, job.parts[0].split
    log.info(
        "Decoding %s of up to %s each, split by %s.",
        counted(len(found), "region" if found.names else "searchlight"),
        *(counted(found.sizes.max(), found.space.feature_noun), split.by),
    )
    if command == "searchlight" and settings.model != "ridge":
        log.warning(
            "%s is fitted to one searchlight at a time, which will take about %s (h:mm:ss). "
            "--model ridge is hundreds of times as fast.",
            *(job.decoder.name, job.estimate()),
        )
    return job


def _shares(
    command: str, settings: dict[str, Any], folder: str, count: int, indices: list[int]
) -> list[None]:
    job = LocalJob.of(command, study_of(validated(settings)), OwnCode())
    for index in indices:
        job.decode(Path(folder), index, count)
    return []
