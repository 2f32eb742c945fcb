"""Timing fresh processes, watching their memory, and printing repeated figures."""

from __future__ import annotations

import argparse
import compileall
import io
import json
import logging
import os
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

ROOT = Path(__file__).resolve().parents[1]
RELEASE = "da15384"
_SAMPLE_S = 0.05


def run(*arguments: object, source: Path = ROOT, **environment: str) -> dict[str, float]:
    """Run Python: its `seconds`, the peak memory of all its processes, and any JSON it ends with.

    `peak_mb` sums resident memory. fmridecode is imported from the folder `source`.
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
        peak, watched = 0, psutil.Process(process.pid)
        while not _ended_within(process, _SAMPLE_S):
            with suppress(psutil.Error):
                used = [p.memory_info() for p in (watched, *watched.children(recursive=True))]
                peak = max(peak, sum(m.rss for m in used))
        seconds = time.perf_counter() - started
        out.seek(0), err.seek(0)
        if process.returncode:
            raise SystemExit(f"{arguments} failed:\n{err.read()}")
        last = out.read().strip().rpartition("\n")[2]
    own = json.loads(last) if last.startswith("{") else {}
    return {"seconds": seconds, "peak_mb": peak / 1e6, **own}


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


def add_release_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--release", nargs="?", const=RELEASE, metavar="COMMIT",
        help=f"measure this commit too; by default the release {RELEASE}",
    )  # fmt: skip


def public_data(name: str) -> Path:
    """A study of the public test data, which CONTRIBUTING.md lists."""
    if not (root := os.environ.get("FMRIDECODE_TEST_DATA")):
        raise SystemExit(f"Set FMRIDECODE_TEST_DATA to the folder that holds {name}.")
    return Path(root, name).absolute()


@contextmanager
def workspace() -> Iterator[Path]:
    """A temporary folder, which also holds the cache of this process and its children."""
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["FMRIDECODE_CACHE"] = str(Path(scratch, "cache"))
        yield Path(scratch)


def quietly() -> None:
    logging.disable(logging.WARNING)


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

    def show(self, title: str, **headings: str) -> None:
        """A table of the named figures."""
        rows = [[side, *(spread(self._values[side, n]) for n in headings)] for side in self._sides]
        table([title, *headings.values()], rows)

    def compare(self, title: str, **headings: str) -> None:
        """A table of the named figures, with the first also as a ratio to the first side."""
        first, *others = headings
        ours, rows = self._values[self._sides[0], first], []
        for side in self._sides:
            own = self._values[side, first]
            ratio = "" if own is ours else spread([a / b for a, b in zip(own, ours, strict=True)])
            rows.append(
                [side, spread(own), ratio, *(spread(self._values[side, n]) for n in others)]
            )
        table([title, headings[first], "Ratio", *(headings[name] for name in others)], rows)

    def ratio(self, name: str, above: str, below: str) -> None:
        pairs = zip(self._values[above, name], self._values[below, name], strict=True)
        print(f"{name}, {above} / {below}: {spread([a / b for a, b in pairs])}", flush=True)


def spread(values: list[float]) -> str:
    """The median, and any range in brackets."""
    middle, low, high = (
        f"{x:,.0f}" if round(x, 1) >= 100 else f"{x:#.3g}"
        for x in (statistics.median(values), min(values), max(values))
    )
    return middle if low == high else f"{middle} ({low}–{high})"


def table(header: list[str], rows: Iterable[Iterable[Any]]) -> None:
    """As Markdown, for the docs. Each row is printed as soon as `rows` gives it."""
    print(f"\n| {' | '.join(header)} |\n{'|---' * len(header)}|", flush=True)
    for row in rows:
        cells = (f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in row)
        print(f"| {' | '.join(cells)} |", flush=True)
    print()
