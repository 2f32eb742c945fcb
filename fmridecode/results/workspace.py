"""A result in the making. It grows in `unfinished/`, and moves up only when it is whole.

So a job that fails or is killed leaves an earlier result in the same folder as it was.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from fmridecode._runtime.files import PARTIAL_PREFIX, write_text
from fmridecode._runtime.inventory import files_in, free_aside, set_aside
from fmridecode._runtime.privacy import restrict
from fmridecode.config.loading import differences
from fmridecode.errors import InputError
from fmridecode.results import publishing
from fmridecode.results.ownership import LOCK_PREFIX, alone_in
from fmridecode.results.records import FoldRecord, JobRecord
from fmridecode.results.result import METRICS, RECORD, UNFINISHED, model_folder, read_record

BLOCK_PREFIX = "block-"
_JOB, _FITTED, TUNING = "job.json", "fitted.json", "tuning.json"
_SCAFFOLDING = (
    BLOCK_PREFIX,
    _JOB,
    _FITTED,
    TUNING,
    "checkpoint-all",
    "checkpoint-head",
    "checkpoint-fine",
)
_WORK = (*_SCAFFOLDING, "model.", "history.tsv", "events.out.tfevents.")
# The file by which each command knows a result of its own, which it may replace.
_MARKS = {"train": RECORD, "rois": "scores.tsv", "searchlight": "clusters.tsv"}
# A resumed job may find its servers elsewhere.
_MAY_MOVE = ("servers", "keys")


@dataclass(frozen=True)
class Workspace:
    out: Path
    command: str = "train"

    @property
    def folder(self) -> Path:
        return self.out / UNFINISHED

    @property
    def finished(self) -> bool:
        return self._is_ours and (self.out / METRICS).exists() and not self.folder.exists()

    @property
    def _is_ours(self) -> bool:
        return all((self.out / name).exists() for name in (_MARKS[self.command], "config.toml"))

    def job(self) -> JobRecord | None:
        path = self.folder / _JOB
        return read_record(JobRecord, path) if path.exists() else None

    def recover(self) -> None:
        """Complete what a job was killed in, after its result was whole."""
        with alone_in(self.out):
            if publishing.is_publishing(self.out):
                publishing.finish_publishing(self.out)
            elif not self.folder.exists():
                publishing.discard(self.folder)

    def check_free(self, overwrite: bool, resume: bool) -> None:
        hidden = (LOCK_PREFIX, PARTIAL_PREFIX)
        if not self.folder.exists():
            ours = self._is_ours
            used = any(not path.name.startswith(hidden) for path in self.out.iterdir())
            if used and not (ours and overwrite):
                fix = ", or add --overwrite to replace it" if ours else ""
                raise InputError(
                    f"{self.out} already exists and is not empty. Choose another --out{fix}."
                )
        elif any(self.folder.glob("[!.]*")) and self.job() is None:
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
            if (earlier := self.job()) is None:
                write_text(self.folder / _JOB, job.model_dump_json(indent=2))
                restrict(self.folder, sources)
                return
        ours = {name: value for name, value in job.settings.items() if name not in _MAY_MOVE}
        if changed := differences(ours, earlier.settings):
            raise InputError(
                f"The job in {self.out} has other settings: {'; '.join(changed)}. "
                "Give all its folds one command."
            )
        if earlier.digest != job.digest:
            raise InputError(
                f"The data has changed since the job in {self.out} began: its images, windows, "
                "split or code differ. Restore them, or start again in another --out."
            )

    def fold(self, number: int) -> Path:
        return model_folder(self.folder, number)

    def fitted(self, number: int) -> FoldRecord | None:
        """`None` until the fold's model is saved."""
        path = self.fold(number) / _FITTED
        return read_record(FoldRecord, path) if path.exists() else None

    def mark_fitted(self, record: FoldRecord) -> None:
        write_text(self.fold(record.fold) / _FITTED, record.model_dump_json(indent=2))
        for checkpoint in self.fold(record.fold).glob("checkpoint-*"):
            checkpoint.unlink()

    def discard_if_empty(self) -> None:
        """After a failure before the first checkpoint, the same command should work again."""
        work = ("**/fold-*/[!.]*", f"**/{METRICS}", f"*/{BLOCK_PREFIX}*")
        if not any(any(self.folder.glob(pattern)) for pattern in work):
            self._discard()

    def _discard(self) -> None:
        """Give up an unfinished job. Files in its folder that no job writes are kept."""
        others = [path for path in self._files() if not path.name.startswith(_WORK)]
        names = [path.relative_to(self.out).as_posix() for path in others]
        set_aside(self.out, names, free_aside(self.out))
        publishing.discard(self.folder)

    def publish(self, n_folds: int) -> None:
        moves = {}
        for path in self._files():
            if not path.name.startswith(_SCAFFOLDING):
                only_fold = n_folds == 1 and path.is_relative_to(self.fold(1))
                target = path.relative_to(self.fold(1) if only_fold else self.folder)
                moves[path.relative_to(self.folder).as_posix()] = target.as_posix()
        publishing.publish(self.out, moves)

    def _files(self) -> list[Path]:
        """Without what a killed job had only half written."""
        return [self.folder / name for name in files_in(self.folder) if PARTIAL_PREFIX not in name]
