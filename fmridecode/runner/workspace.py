"""A result in the making. It grows in `unfinished/`, and moves up only when it is whole.

So a job that fails or is killed leaves an earlier result in the same folder as it was.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from fmridecode._runtime.files import PARTIAL_PREFIX, file_name, numbered, write_json
from fmridecode._runtime.inventory import files_in, free_aside, set_aside
from fmridecode._runtime.privacy import restrict
from fmridecode._runtime.text import require_content
from fmridecode.config.loading import require_same
from fmridecode.config.relocation import JOB, ways_from
from fmridecode.config.settings import PATHS, Settings
from fmridecode.errors import InputError, listed
from fmridecode.results.folder import CONFIG, METRICS, UNFINISHED, command_of
from fmridecode.results.records import FORMAT_VERSION, JobRecord, parsed
from fmridecode.runner import publishing
from fmridecode.runner.analysis import Analysis
from fmridecode.runner.locks import LOCK_PREFIX, alone_in
from fmridecode.runner.tasks import RECORD_PREFIX


def usual_out(question: type[Analysis], settings: Settings) -> Path:
    name = settings.task or (settings.data.stem if settings.data else "study")
    return Path("results", file_name(f"{name}-{question.folder_suffix(settings)}")).absolute()


def last_unfinished(question: type[Analysis], settings: Settings) -> Path:
    earlier = itertools.takewhile(Path.exists, numbered(usual_out(question, settings)))
    if not (unfinished := [out for out in earlier if (out / UNFINISHED / JOB).exists()]):
        raise InputError(
            "There is no unfinished job in results/ to resume. Name its folder with --out."
        )
    return unfinished[-1]


@dataclass(frozen=True)
class Workspace:
    out: Path
    question: type[Analysis]

    @property
    def folder(self) -> Path:
        return self.out / UNFINISHED

    @property
    def is_finished(self) -> bool:
        return self._is_ours and (self.out / METRICS).exists() and not self.folder.exists()

    def job(self, finished: bool = False) -> JobRecord | None:
        """The job that is unfinished here, or the finished one, if it can be resumed."""
        path = (self.out if finished else self.folder) / JOB
        if not (finished or path.exists()):
            return None
        job = JobRecord(settings={})
        if path.exists() and require_content(path):
            job = parsed(JobRecord, path.read_bytes(), path)
        if job.format_version != FORMAT_VERSION or not job.fingerprint:
            raise InputError(
                f"The job in {self.out} was begun by another release, so nothing shows that its "
                f"data and folds are this one's. Use that release, or {self._way_to_start_again}."
            )
        if job.command != self.question.command:
            raise InputError(f"{self.out} holds a job of `{job.command}`. Choose another --out.")
        return job

    def recover(self) -> None:
        """Complete what a job was killed in, after its result was whole."""
        with alone_in(self.out):
            if publishing.is_publishing(self.out):
                publishing.finish_publishing(self.out)
            elif not self.folder.exists():
                publishing.discard(self.folder)

    def check_free(self, overwrite: bool, resume: bool) -> None:
        if not self.folder.exists():
            hidden = (LOCK_PREFIX, PARTIAL_PREFIX)
            is_used = any(not path.name.startswith(hidden) for path in self.out.iterdir())
            if is_used and not (self._is_ours and overwrite):
                fix = ", or add --overwrite to replace it" if self._is_ours else ""
                raise InputError(
                    f"{self.out} already exists and is not empty. Choose another --out{fix}."
                )
        elif any(self.folder.glob("[!.]*")) and not (self.folder / JOB).exists():
            raise InputError(f"{self.folder} is not a job of fmridecode's. Choose another --out.")
        elif not (overwrite or resume):
            raise InputError(
                f"{self.out} holds an unfinished job. Continue it with --resume, "
                "start again with --overwrite, or choose another --out."
            )

    def begin(self, job: JobRecord, resume: bool, sources: Collection[Path]) -> None:
        """The job's folder, and so its result, is no more readable than the `sources`."""
        with alone_in(self.out):
            if not resume:
                self._discard()
            job.ways = ways_from(self.out, job.stated) | ways_from(self.out, job.settings)
            if earlier := self.job():
                self.require_same_job(job, earlier)
                job = earlier.model_copy(update={"ways": earlier.ways | job.ways})
            if job != earlier:  # it is new, or its files have moved
                write_json(self.folder / JOB, job.model_dump(mode="json"))
                restrict(self.folder, sources)

    def require_same_job(self, ours: JobRecord, earlier: JobRecord) -> None:
        conflict = f"The job in {self.out} has other settings"
        fix = "Give all its jobs one command."
        require_same(ours.settings, earlier.settings, ours.settings.keys() - PATHS, conflict, fix)
        names = ours.fingerprint | earlier.fingerprint
        if changed := [n for n in names if ours.fingerprint.get(n) != earlier.fingerprint.get(n)]:
            what = "code" if changed == ["code"] else "data"
            raise InputError(
                f"The {what} has changed since the job in {self.out} began: its "
                f"{listed(changed)}. Restore that, or {self._way_to_start_again}."
            )

    def discard_if_empty(self) -> bool:
        """After a failure before any work was saved, the same command should work again."""
        if is_empty := self._files() == [JOB]:
            self._discard()
        return is_empty

    def publish(self) -> None:
        names = [name for name in self._files() if not Path(name).name.startswith(RECORD_PREFIX)]
        publishing.publish(self.out, names)

    @property
    def _way_to_start_again(self) -> str:
        """Jobs of an array always join an unfinished job, even with --overwrite."""
        return f"start again {'with --overwrite or ' if self.is_finished else ''}in another --out"

    @property
    def _is_ours(self) -> bool:
        """Whether it holds a result of this question, even a damaged one."""
        files = (CONFIG, self.question.result_class.record_file)
        if not all((self.out / name).exists() for name in files):
            return False
        try:
            return command_of(self.out) == self.question.command
        except InputError:
            return True

    def _discard(self) -> None:
        """Give up an unfinished job. Files in its folder that no task writes are kept."""
        ours = (JOB, RECORD_PREFIX, *self.question.task_files)
        others = [name for name in self._files() if not Path(name).name.startswith(ours)]
        set_aside(self.out, [f"{UNFINISHED}/{name}" for name in others], free_aside(self.out))
        publishing.discard(self.folder)

    def _files(self) -> list[str]:
        """Without what a killed job had only half written."""
        return [name for name in files_in(self.folder) if PARTIAL_PREFIX not in name]
