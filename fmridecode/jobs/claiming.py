"""Taking a result folder for a job, be it new, to be replaced or to be resumed."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from fmridecode._runtime.files import fresh_folder
from fmridecode._runtime.progress import log
from fmridecode.config.settings import FeedSettings, Settings
from fmridecode.jobs.resuming import as_begun, last_unfinished, usual_out
from fmridecode.results.ownership import owning
from fmridecode.results.records import FORMAT_VERSION, JobRecord
from fmridecode.results.workspace import Workspace
from fmridecode.study.study import Study


@dataclass(frozen=True)
class Claim:
    """`settings` are those that the job was begun with. `finished` is its folder, if it is."""

    settings: Settings
    command: str
    finished: Path | None
    _stack: ExitStack

    def begin(self, study: Study, digest: str) -> Workspace:
        """Without `out`, the folder is made only now, so that a refusal leaves none behind."""
        if (out := self.settings.out) is None:
            out = fresh_folder(usual_out(self.settings, self.command))
            self._stack.callback(_remove_if_empty, out)
            self._stack.enter_context(owning(out, None))
        settings = study.settings
        record = JobRecord(
            settings=settings.outcome() | settings.values(FeedSettings),
            digest=digest,
            format_version=FORMAT_VERSION,
        )
        workspace = Workspace(out, self.command)
        resume = self.settings.resume or self.settings.fold is not None
        workspace.begin(record, resume, study.private_files)
        return workspace


@contextmanager
def claiming(settings: Settings, command: str = "train") -> Iterator[Claim]:
    """A job with a `fold` shares the folder with those of the other folds."""
    resume, finished = settings.resume or settings.fold is not None, False
    if resume and settings.out is None:
        settings = settings.replace(out=last_unfinished(settings, command))
    with ExitStack() as stack:
        if settings.out is not None:
            stack.enter_context(owning(settings.out, settings.fold))
            workspace = Workspace(settings.out, command)
            if resume or settings.overwrite:
                workspace.recover()
            finished = resume and workspace.finished and not settings.overwrite
            settings = as_begun(settings, workspace, finished) if resume else settings
            if finished:
                log.info("%s is already finished.", workspace.out)
            else:
                workspace.check_free(settings.overwrite, resume)
        yield Claim(settings, command, settings.out if finished else None, stack)


def _remove_if_empty(folder: Path) -> None:
    if not any(folder.iterdir()):
        folder.rmdir()
