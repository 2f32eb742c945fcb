"""The cores and memory that this process may really use, under cgroups and SLURM too."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import joblib
import psutil

CGROUP_ROOT = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")
_MOST_DEFAULT_THREADS = 16


def cores() -> int:
    limits = [joblib.cpu_count(), *_numbers(os.environ.get("SLURM_CPUS_PER_TASK", ""))]
    # joblib knows affinity and a container's quota, but not that of a cgroup further down.
    quotas = (_read(folder / "cpu.max") for folder in _cgroups("cpu"))
    return min(limits + [math.ceil(quota[0] / quota[1]) for quota in quotas if len(quota) == 2])


def memory_bytes() -> int:
    limits = [int(psutil.virtual_memory().total)]
    limits += [mb * 2**20 for mb in _numbers(os.environ.get("SLURM_MEM_PER_NODE", ""))]
    limits += [mb * 2**20 * cores() for mb in _numbers(os.environ.get("SLURM_MEM_PER_CPU", ""))]
    for folder in _cgroups("memory"):
        limits += _read(folder / "memory.max") + _read(folder / "memory.limit_in_bytes")
    return min(limits)


def default_threads() -> int:
    return min(cores(), _MOST_DEFAULT_THREADS)


def how_many_fit(item_bytes: int, share: float, most: int) -> int:
    """How many items, from 1 to `most`, fit in a share of the memory."""
    return max(1, min(most, int(memory_bytes() * share // max(item_bytes, 1))))


@contextmanager
def memory_advice(advice: str) -> Iterator[None]:
    """Note on a `MemoryError` what helps. The command line prints the innermost advice."""
    try:
        yield
    except MemoryError as error:
        error.add_note(advice)
        raise


def _cgroups(controller: str) -> Iterator[Path]:
    """The process's cgroup folders and their parents, since a limit on any of them binds."""
    try:
        lines = MEMBERSHIP.read_text().splitlines()
    except OSError:
        return
    for line in lines:
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            relative = Path(name.lstrip("/"))
            for part in (relative, *relative.parents):
                yield CGROUP_ROOT / (controller if controllers else "") / part


def _read(path: Path) -> list[int]:
    try:
        return _numbers(path.read_text())
    except OSError:
        return []


def _numbers(text: str) -> list[int]:
    return [int(word) for word in text.split() if word.isdigit() and int(word) > 0]
