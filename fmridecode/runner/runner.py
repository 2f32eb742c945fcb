"""`Runner`: the one lifecycle of a job, from its settings to its published result."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from fmridecode._runtime.files import fresh_folder
from fmridecode._runtime.progress import announced, log, progress
from fmridecode._runtime.text import reading
from fmridecode._runtime.threads import one_blas_thread
from fmridecode.config.loading import validated
from fmridecode.config.settings import FeedSettings, Settings, names_of
from fmridecode.errors import InputError
from fmridecode.results.records import FORMAT_VERSION, JobRecord
from fmridecode.runner import collective, spark
from fmridecode.runner.analysis import Analysis, OwnCode
from fmridecode.runner.distributed import gpus
from fmridecode.runner.fingerprint import fingerprint, side_effects_excused
from fmridecode.runner.locks import owning
from fmridecode.runner.resolution import as_begun, planned, stated_in_call
from fmridecode.runner.tasks import Records, Task, own_tasks
from fmridecode.runner.workspace import Workspace, last_unfinished, usual_out
from fmridecode.study import screening
from fmridecode.study.opening import Data
from fmridecode.study.study import Study


def answer(question: Any, data: Data = None, quiet: bool = False, **options: Any) -> Any:
    """Run a subclass of `Analysis` as its public function does, with the settings as keywords.

    Returns the result; or the shared folder, for one job of an array; or `None`, for a worker
    of a cluster, whose chief writes the result.
    """
    with announced(quiet), one_blas_thread(), reading(), ExitStack() as stack:
        return Runner(question, data, options, stack).run()


class Runner:
    """Its locks, its GPU and its Spark session last until `stack` is closed."""

    def __init__(
        self, question: type[Analysis], data: Data, options: dict[str, Any], stack: ExitStack
    ) -> None:
        self._question, self._stack, self._spark = question, stack, options.pop("spark", None)
        if self._spark is not None:
            options.setdefault("strategy", "spark")
        self._study = data if isinstance(data, Study) else None
        self._stated, self._code = stated_in_call(data, options)
        self._member = collective.cluster_member(self._stated)
        self._resumes = self._stated.resume or self._stated.is_part_of_an_array
        self._out = self._stated.out
        if self._resumes and self._out is None:
            self._out = last_unfinished(question, self._stated)
        self._said: set[str] = set()

    def run(self) -> Any:
        if self._member is not None and not self._member.is_chief:
            return self._work_for_the_chief()
        settings, workspace = self._stated, self._claim()
        finished = self._resume(workspace) if workspace else None
        if settings.is_part_of_an_array and settings.strategy == "single":
            self._stack.enter_context(gpus.least_used())
        self._stack.enter_context(side_effects_excused(self._code))
        analysis, unused = self._plan()
        tasks = own_tasks(analysis.tasks(), settings)
        session = self._stack.enter_context(spark.session(settings, self._spark))
        self._clean(analysis, tasks, session)
        analysis.check_anatomy()
        stated = self._stated
        if volumes := screening.unusable_in(analysis.studies.values()):
            self._stated = screening.censoring(self._stated, volumes)
            self._study = None if self._study is None else screening.without(self._study, volumes)
            analysis, unused = self._plan()
            self._clean(analysis, tasks := own_tasks(analysis.tasks(), settings), session)
        job = self._job_record(analysis, stated)
        if workspace and finished:
            workspace.require_same_job(job, finished)
            log.info("%s is already finished.", workspace.out)
        else:
            workspace = workspace or self._claim_a_new_folder()
            workspace.begin(job, self._resumes, analysis.study.private_files)
            self._work(analysis, tasks, workspace, session, unused)
        if settings.is_part_of_an_array:
            return workspace.out
        result = analysis.result_class.read(workspace.out)
        self._said.update(analysis.read_warnings)
        self._warn(result.cautions())
        return result

    def _claim(self) -> Workspace | None:
        """Lock the folder, and check that we may write there. A default one is made later."""
        if self._out is None:
            return None
        self._stack.enter_context(owning(self._out, self._stated))
        workspace, overwrite = Workspace(self._out, self._question), self._stated.overwrite
        if self._resumes or overwrite:
            workspace.recover()
        if overwrite or not (self._resumes and workspace.is_finished):
            workspace.check_free(overwrite, self._resumes)
        return workspace

    def _claim_a_new_folder(self) -> Workspace:
        out = fresh_folder(usual_out(self._question, self._stated))
        self._stack.enter_context(owning(out, self._stated, is_new=True))
        return Workspace(out, self._question)

    def _resume(self, workspace: Workspace) -> JobRecord | None:
        """Take on the settings of the job in the folder, and return that job if it is finished."""
        settings = self._stated
        is_finished = workspace.is_finished and not settings.overwrite
        job = workspace.job(is_finished) if self._resumes else None
        if job is not None:
            self._stated = as_begun(settings, job, workspace.out)
        elif settings.resume and not (settings.data or settings.servers or settings.task):
            raise InputError(f"{workspace.out} holds no job to resume. Check --out.")
        return job if is_finished else None

    def _plan(self) -> tuple[Analysis, list[str]]:
        analysis, unused = planned(self._question, self._stated, self._code, self._study)
        collective.check_strategy(analysis)
        log.info("%s", repr(analysis.study).removeprefix("Study(")[:-1].strip())
        self._said.update(analysis.read_warnings, analysis.study.voxel_source.warnings)
        self._warn([*unused, *analysis.study.warnings, *analysis.warnings])
        analysis.introduce()
        return analysis, unused

    def _work_for_the_chief(self) -> None:
        """The chief alone owns the folder, which this machine may not even see."""
        if not (self._out and self._resume(Workspace(self._out, self._question))):
            collective.train_together(self._plan()[0], Path(), self._member)

    def _clean(self, analysis: Analysis, tasks: Sequence[Task], session: Any) -> None:
        """The fingerprint needs every run. Jobs of an array begin with their own subjects'."""
        if session is not None:
            reopen = partial(_studies, self._question, spark.shipped(self._stated))
            spark.prepare(session, list(analysis.studies.values()), reopen)
        for subject in dict.fromkeys(task.subject for task in tasks):
            if subject in analysis.studies:
                analysis.studies[subject].prepare()

    def _job_record(self, analysis: Analysis, stated: Settings) -> JobRecord:
        resolved = analysis.resolved.outcome()
        kept = resolved.keys() | names_of(FeedSettings)
        return JobRecord(
            format_version=FORMAT_VERSION,
            command=analysis.command,
            stated={name: value for name, value in stated.given().items() if name in kept},
            settings=resolved,
            fingerprint=fingerprint(analysis),
        )

    def _work(
        self,
        analysis: Analysis,
        tasks: Sequence[Task],
        workspace: Workspace,
        session: Any,
        warnings: list[str],
    ) -> None:
        """Do the tasks that have no record yet and, in a whole job, publish the result."""
        records, is_whole = Records(workspace.folder), not self._stated.is_part_of_an_array
        try:
            if waiting := [task for task in tasks if task not in records]:
                self._spread(analysis, waiting, records, session)
            run_tasks(analysis, tasks, records)
            if is_whole:
                analysis.write_result(records, workspace.folder, warnings)
        except BaseException as error:
            # Other jobs of an array may be using the folder.
            is_discarded = is_whole and workspace.discard_if_empty()
            if not (is_discarded or isinstance(error, Exception)):
                log.warning("The work so far is kept in %s. Continue with --resume.", workspace.out)
            raise
        if is_whole:
            workspace.publish()

    def _spread(
        self, analysis: Analysis, tasks: list[Task], records: Records, session: Any
    ) -> None:
        """Hand the tasks to other processes, if a strategy says so. What they leave is ours."""
        if analysis.worker is not None and analysis.settings.strategy != "single":
            collective.train_together(analysis, records.root, self._member, session)
        elif session is not None:
            # A subject's phases stay together, in their order.
            shares: dict[object, list[Task]] = {}
            in_phases = any(task.phase for task in tasks if task.subject is not None)
            for task in tasks:
                if task.subject is not None or task.phase == 0:
                    shares.setdefault(task.subject if in_phases else task, []).append(task)
            run = partial(_run_on_executor, self._question, spark.shipped(self._stated), records)
            spark.spread(session, run, list(shares.values()))

    def _warn(self, warnings: Sequence[str]) -> None:
        for warning in warnings:
            if warning not in self._said:
                self._said.add(warning)
                log.warning("%s", warning)


def run_tasks(analysis: Analysis, tasks: Sequence[Task], records: Records) -> None:
    waiting = [task for task in tasks if task not in records]
    subjects = {name: n for n, name in enumerate(dict.fromkeys(task.subject for task in tasks), 1)}
    subject = None
    with progress("Tasks", len(waiting)) as advance:
        for task in waiting:
            if task.subject not in (subject, None):
                subject = task.subject
                log.info("Subject %s, %d of %d.", subject, subjects[subject], len(subjects))
            records.save(task, analysis.run(task, records))
            advance()


def _planned_anew(question: type[Analysis], settings: dict[str, Any]) -> Analysis:
    return planned(question, validated(settings), OwnCode())[0]


def _studies(question: type[Analysis], settings: dict[str, Any]) -> list[Study]:
    return list(_planned_anew(question, settings).studies.values())


@one_blas_thread()
def _run_on_executor(
    question: type[Analysis], settings: dict[str, Any], records: Records, shares: list[list[Task]]
) -> list[None]:
    run_tasks(_planned_anew(question, settings), [t for share in shares for t in share], records)
    return []
