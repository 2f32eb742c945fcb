"""Which job may write a result folder. The system releases a dead job's locks."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from fmridecode._runtime.files import writing
from fmridecode._runtime.locks import require_locks
from fmridecode.config.settings import ExecutionSettings
from fmridecode.errors import InputError

LOCK_PREFIX = ".lock-"


@contextmanager
def alone_in(out: Path) -> Iterator[None]:
    """For the moments in which jobs that share a folder look at it and claim their parts."""
    with writing(out):
        while True:
            out.mkdir(parents=True, exist_ok=True)
            with suppress(FileNotFoundError):  # a job that failed has just removed the folder
                require_locks(out)
                gate = _acquired(out / f"{LOCK_PREFIX}gate", timeout=-1)
                break
    try:
        yield
    finally:
        _release(gate)


@contextmanager
def owning(out: Path, settings: ExecutionSettings, is_new: bool = False) -> Iterator[None]:
    """Only jobs of one array share a folder, since any others might take the same task.

    Folders that were made for the job, as `out` is if it `is_new`, go again if they stay empty.
    """
    index, count = settings.shard_numbers
    array = f"shard-of-{count}" if settings.shard else "fold" if settings.fold else "job"
    own = out / f"{LOCK_PREFIX}{array}-{settings.fold or index}"
    created = [out] if is_new else [f for f in (out, *out.parents) if not os.path.exists(f)]
    with alone_in(out), writing(out):
        for rival in list(out.glob(f"{LOCK_PREFIX}*-*")):
            if not rival.name.startswith(f"{LOCK_PREFIX}{array}-"):
                _release(_claimed(rival))
        lock = _claimed(own)
    try:
        yield
    finally:
        _release(lock)
        for folder in created:
            with suppress(OSError):
                folder.rmdir()


def _claimed(path: Path) -> FileLock:
    try:
        return _acquired(path, timeout=0)
    except Timeout:
        raise InputError(
            f"Another job is running in {path.parent}. Wait for it, or choose another --out."
        ) from None


def _acquired(path: Path, timeout: float) -> FileLock:
    """filelock 3 can lock a file that its last holder has just removed, which shuts out nobody."""
    while True:
        lock = FileLock(path)
        with path.open("ab") as before, suppress(FileNotFoundError):
            lock.acquire(timeout=timeout)
            if os.path.samestat(os.fstat(before.fileno()), path.stat()):
                return lock
        lock.release()


def _release(lock: FileLock) -> None:
    """The file goes first, so that whoever waits for it sees that and locks a new one."""
    with suppress(OSError):
        Path(lock.lock_file).unlink()
    lock.release()
