"""Timing fresh processes, watching their memory, and printing repeated figures."""

from __future__ import annotations

import argparse
import compileall
import io
import json
import os
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

ROOT = Path(__file__).resolve().parents[1]
RELEASE = "a8083f5"
_SAMPLE_S = 0.05


def run(*arguments: object, source: Path = ROOT, **environment: str) -> dict[str, float]:
    """Run Python: its `seconds`, the peak memory of all its processes, and any JSON it ends with.

    `peak_mb` sums resident memory. `private_mb` leaves out pages that are backed by files.
    fmridecode is imported from the folder `source`.
    """
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        started = time.perf_counter()
        process = subprocess.Popen(
            [sys.executable, *map(str, arguments)],
            stdout=out,
            stderr=err,
            cwd=source,
            env={**os.environ, "PYTHONPATH": str(ROOT), **environment},
        )
        peak, private, watched = 0, 0, psutil.Process(process.pid)
        while not _ended_within(process, _SAMPLE_S):
            with suppress(psutil.Error):
                used = [p.memory_info() for p in (watched, *watched.children(recursive=True))]
                peak = max(peak, sum(m.rss for m in used))
                private = max(private, sum(m.rss - getattr(m, "shared", 0) for m in used))
        seconds = time.perf_counter() - started
        out.seek(0), err.seek(0)
        if process.returncode:
            raise SystemExit(f"{arguments} failed:\n{err.read()}")
        last = out.read().strip().rpartition("\n")[2]
    own = json.loads(last) if last.startswith("{") else {}
    return {"seconds": seconds, "peak_mb": peak / 1e6, "private_mb": private / 1e6, **own}


def release_source(commit: str, work: Path) -> Path:
    """A folder with the package as it was at a commit, compiled, to give to `run` as `source`."""
    folder = work / f"release-{commit}"
    if not folder.exists():
        archive = subprocess.check_output(["git", "archive", commit, "fmridecode"], cwd=ROOT)
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(folder, filter="data")
    for source in (folder, ROOT):
        compileall.compile_dir(source / "fmridecode", quiet=1)
    return folder


def add_release_option(parser: argparse.ArgumentParser, usual: str = RELEASE) -> None:
    parser.add_argument(
        "--release", nargs="?", const=usual, metavar="COMMIT",
        help=f"measure this commit too; by default the release {usual}",
    )  # fmt: skip


def _ended_within(process: subprocess.Popen[bytes], seconds: float) -> bool:
    deadline = time.perf_counter() + seconds
    while process.poll() is None and time.perf_counter() < deadline:
        time.sleep(0.004)
    return process.returncode is not None


class Repeats:
    """Each side's figures over the repeats. Sides take turns, so that noise falls on all alike."""

    def __init__(self, count: int, sides: dict[str, Callable[[], dict[str, float]]]) -> None:
        self._values: dict[tuple[str, str], list[float]] = defaultdict(list)
        for _ in range(count):
            for side, measure in sides.items():
                for name, value in measure().items():
                    self._values[side, name].append(value)
        self._sides = list(sides)

    def show(self, title: str, *names: str) -> None:
        rows = [[side, *(spread(self._values[side, n]) for n in names)] for side in self._sides]
        table([title, *names], rows)

    def ratio(self, name: str, above: str, below: str, target: str = "") -> None:
        if not {above, below} <= set(self._sides):  # the release is measured only on request
            return
        pairs = zip(self._values[above, name], self._values[below, name], strict=True)
        aim = f"; target {target}" if target else ""
        print(f"{name}, {above} / {below}: {spread([a / b for a, b in pairs])}{aim}", flush=True)


def spread(values: list[float]) -> str:
    """The median, and the range in brackets."""
    middle, low, high = (
        f"{x:.0f}" if x >= 100 else f"{x:.3g}"
        for x in (statistics.median(values), min(values), max(values))
    )
    return f"{middle} ({low}–{high})"


def table(header: list[str], rows: Iterable[Iterable[Any]]) -> None:
    """As Markdown, for the docs."""
    print(f"\n| {' | '.join(header)} |\n{'|---' * len(header)}|")
    for row in rows:
        cells = (f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in row)
        print(f"| {' | '.join(cells)} |", flush=True)
    print()
