"""A result in the making. It grows in `unfinished/`, and moves up only when it is whole.

So a job that fails or is killed leaves an earlier result in the same folder as it was.
"""

from __future__ import annotations

import os
import re
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fmridecode.errors import InputError
from fmridecode.files import PARTIAL_PREFIX, require_free, write_json, writing
from fmridecode.results.result import METRICS, RECORD, UNFINISHED
from fmridecode.text import read_json

_JOB, _FITTED = "job.json", "fitted.json"
# What `--overwrite` removes. Any other file in the folder is the user's, and stays.
_OURS = re.compile(r"fold-\d+|figures|maps|tensorboard|model\.keras")


@dataclass(frozen=True)
class Workspace:
    out: Path

    @property
    def folder(self) -> Path:
        return self.out / UNFINISHED

    @property
    def finished(self) -> bool:
        return (self.out / METRICS).exists() and not self.folder.exists()

    def job(self) -> dict[str, Any] | None:
        """What the unfinished job in this folder was started with."""
        return read_json(self.folder / _JOB) if (self.folder / _JOB).exists() else None

    def check_free(self, overwrite: bool, resume: bool) -> None:
        if not self.folder.exists():
            require_free(self.out, RECORD, overwrite)
        elif not (overwrite or resume):
            raise InputError(
                f"{self.out} holds an unfinished job. Continue it with --resume, "
                "start again with --overwrite, or choose another --out."
            )

    def begin(self, job: dict[str, Any], resume: bool) -> None:
        if resume and (earlier := self.job()) is not None:
            if earlier["digest"] != job["digest"]:
                raise InputError(
                    f"The data has changed since the job in {self.out} began: its images, windows "
                    "or split differ. Restore the data, or start again with --overwrite."
                )
            return
        if not resume:
            shutil.rmtree(self.folder, ignore_errors=True)
        write_json(self.folder / _JOB, job)

    def fold(self, number: int) -> Path:
        return self.folder / f"fold-{number}"

    def fitted(self, number: int) -> dict[str, Any] | None:
        """What training a fold reported, or `None` until its model is saved."""
        path = self.fold(number) / _FITTED
        return read_json(path) if path.exists() else None

    def mark_fitted(self, number: int, fitted: dict[str, Any]) -> None:
        write_json(self.fold(number) / _FITTED, fitted)
        for checkpoint in self.fold(number).glob("checkpoint-*"):
            checkpoint.unlink()

    def discard_if_empty(self) -> None:
        """After a failure before the first checkpoint, the same command should simply work again."""
        if not any(self.folder.glob("fold-*/[!.]*")):
            shutil.rmtree(self.folder, ignore_errors=True)
            with suppress(OSError):
                self.out.rmdir()

    def publish(self, n_folds: int) -> None:
        made = [path for path in self.folder.iterdir() if path.name != _JOB]
        if n_folds == 1:
            made = [*(path for path in made if path != self.fold(1)), *self.fold(1).iterdir()]
        with writing(self.out):
            for path in [
                *self.folder.rglob(f"{PARTIAL_PREFIX}*"),
                *self.folder.glob(f"*/{_FITTED}"),
            ]:
                path.unlink()
            (self.out / METRICS).unlink(missing_ok=True)
            for old in self.out.iterdir():
                if _OURS.fullmatch(old.name):
                    os.replace(old, self.folder / f"old-{old.name}")
            # The metrics go last, since they are what marks a folder as a result.
            for path in sorted(filter(Path.exists, made), key=lambda path: path.name == METRICS):
                os.replace(path, self.out / path.name)
            shutil.rmtree(self.folder)
