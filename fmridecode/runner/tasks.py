"""`Task`: the unit of resuming and of sharing out; and the records that finished tasks leave."""

from __future__ import annotations

import json
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np
from pydantic import BaseModel

from fmridecode._runtime.files import atomic
from fmridecode.config.settings import Settings
from fmridecode.errors import InputError
from fmridecode.results.folder import subject_folder
from fmridecode.results.records import parsed

RECORD_PREFIX = ".record-"

R = TypeVar("R", bound=BaseModel)


@dataclass(frozen=True)
class Task:
    """A key, of which a question uses the parts that it needs, and a phase.

    A task waits for the earlier phases of its subject, as a refit waits for the folds. One
    without a subject waits for those of all.
    """

    subject: str | None = None
    fold: int | None = None
    # A block of places, such as searchlights; and a batch of permutations.
    block: int | None = None
    draw: int | None = None
    phase: int = 0
    # Another cut of the same events, such as a lag or a pair of classes. It is part of a file name.
    variant: str | None = None
    # Where it keeps files and its record, within the result or within its subject's.
    folder: str = ""


@dataclass(frozen=True)
class Records:
    """The saved records of a job that grows in `root`. Each appears whole or not at all."""

    root: Path

    def folder(self, task: Task) -> Path:
        own = self.root if task.subject is None else subject_folder(self.root, task.subject)
        return own / task.folder

    def __contains__(self, task: Task) -> bool:
        return self._path(task).exists()

    def save(self, task: Task, record: BaseModel) -> None:
        """As an .npz file: the record's arrays by their names, and the rest of it as JSON."""
        arrays = {name: value for name, value in record if isinstance(value, np.ndarray)}
        text = record.model_dump_json(exclude=set(arrays)).encode()
        with atomic(self._path(task)) as scratch:
            np.savez(scratch, _json=np.frombuffer(text, np.uint8), **arrays)  # type: ignore[arg-type]

    def load(self, task: Task, kind: type[R]) -> R:
        path = self._path(task)
        try:
            with np.load(path, allow_pickle=False) as stored:
                fields = dict(stored)
            fields |= json.loads(fields.pop("_json").tobytes())
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
            raise InputError(f"{path} is damaged: {error}. Delete it, and --resume.") from None
        return parsed(kind, fields, path)

    def _path(self, task: Task) -> Path:
        key = "-".join(map(str, (task.phase, task.fold, task.block, task.draw, task.variant)))
        return self.folder(task) / f"{RECORD_PREFIX}{key}.npz"


def own_tasks(tasks: Sequence[Task], settings: Settings) -> Sequence[Task]:
    """The tasks that fall to one job of an array; or all, for a whole job.

    Shards take whole subjects where there are enough. Otherwise they share out the first phase,
    and leave the later ones to the job that gathers.
    """
    if settings.fold is not None:
        own = [task for task in tasks if task.fold == settings.fold]
        # An array has a job for each fold that was asked for, even if there are fewer subjects.
        if not own and not (isinstance(settings.folds, int) and settings.fold <= settings.folds):
            count = len({task.fold for task in tasks if task.fold})
            raise InputError(f"There is no --fold {settings.fold} among {count}. Check --folds.")
        return own
    if settings.shard is None:
        return tasks
    subjects = list(dict.fromkeys(task.subject for task in tasks if task.subject is not None))
    if len(subjects) < settings.shard_numbers[1]:
        return settings.own_share([task for task in tasks if task.phase == 0])
    chosen = set(settings.own_share(subjects))
    return [task for task in tasks if task.subject in chosen]
