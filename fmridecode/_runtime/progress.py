"""Messages and progress bars, all on standard error."""

from __future__ import annotations

import logging
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

log = logging.getLogger("fmridecode")

# A stage that has printed nothing for this long says how far it is.
MOST_SILENT_S = 4.0


@contextmanager
def announced(quiet: bool = False) -> Iterator[None]:
    """Inside this block, print warnings and, unless `quiet`, progress."""
    before = log.handlers, log.propagate, log.level
    log.handlers, log.propagate = [_Messages()], False
    _board.last_output_s = time.monotonic()
    log.setLevel(logging.WARNING if quiet else logging.INFO)
    try:
        yield
    finally:
        log.handlers, log.propagate = before[:2]
        log.setLevel(before[2])


@contextmanager
def hushed() -> Iterator[None]:
    """Inside this block, print warnings only."""
    level = log.level
    log.setLevel(max(log.getEffectiveLevel(), logging.WARNING))
    try:
        yield
    finally:
        log.setLevel(level)


def is_verbose() -> bool:
    return log.isEnabledFor(logging.INFO)


class _Messages(logging.StreamHandler):  # type: ignore[type-arg]
    def emit(self, record: logging.LogRecord) -> None:
        self.stream = sys.stderr  # which a bar replaces, to keep messages above itself
        super().emit(record)
        _board.last_output_s = time.monotonic()

    def format(self, record: logging.LogRecord) -> str:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        return prefix + printable(record.getMessage())


def printable(text: str) -> str:
    """Users' text without the control characters that a terminal would obey."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


@contextmanager
def progress(description: str, total: int | None) -> Iterator[Callable[[], None]]:
    """Yield a function to call after each step. However long a step takes, the user sees progress.

    A terminal shows a bar for each stage under way. A log gets a line about the innermost after
    every few silent seconds.
    """
    if not is_verbose() or total == 0:
        yield lambda: None
        return
    with _board.showing(_Stage(printable(description), total)) as advance:
        yield advance


@contextmanager
def stage(description: str) -> Iterator[None]:
    """A block or, as a decorator, a function whose steps cannot be counted."""
    with progress(description, None):
        yield


def time_left(elapsed_s: float, done: int, total: int) -> str:
    return _clock(elapsed_s / done * (total - done))


def _clock(seconds: float) -> str:
    return "{}:{:02d}".format(*divmod(round(seconds), 60))


@dataclass(eq=False)
class _Stage:
    description: str
    total: int | None
    done: int = 0
    started: float = field(default_factory=time.monotonic)

    def advance(self) -> None:
        self.done += 1

    def __str__(self) -> str:
        elapsed_s, done = time.monotonic() - self.started, self.done
        count = f"{done}/{self.total}, " if self.total else ""
        if self.total and 0 < done < self.total:
            return f"{self.description}: {count}{time_left(elapsed_s, done, self.total)} left"
        return f"{self.description}: {count}{_clock(elapsed_s)} so far"


class _Board:
    """The stages under way, in any thread. One display lasts from the first to the last of them."""

    def __init__(self) -> None:
        self._lock, self._stages, self._display = threading.RLock(), list[_Stage](), ExitStack()
        self._bars: Any = None
        self.last_output_s = time.monotonic()

    @contextmanager
    def showing(self, current: _Stage) -> Iterator[Callable[[], None]]:
        with self._lock:
            if not self._stages:
                display = _bars() if sys.stderr.isatty() else self._lines()
                self._bars = self._display.enter_context(display)
            self._stages.append(current)
            bars = self._bars
            task = bars and bars.add_task(current.description, total=current.total)
        try:
            yield partial(bars.advance, task) if bars else current.advance
        finally:
            with self._lock:
                self._stages.remove(current)
                if bars:
                    bars.remove_task(task)
                if not self._stages:
                    self._display.close()

    @contextmanager
    def _lines(self) -> Iterator[None]:
        def watch() -> None:
            while not finished.wait(self.last_output_s + MOST_SILENT_S - time.monotonic()):
                if time.monotonic() >= self.last_output_s + MOST_SILENT_S:
                    self.last_output_s = time.monotonic()
                    for innermost in self._stages[-1:]:
                        log.info("%s", innermost)

        finished = threading.Event()
        (thread := threading.Thread(target=watch, daemon=True)).start()
        try:
            yield
        finally:
            finished.set()
            thread.join()


def _bars() -> Any:
    from rich import progress as rich
    from rich.console import Console

    return rich.Progress(
        rich.TextColumn("{task.description}", markup=False),
        rich.BarColumn(),
        rich.TaskProgressColumn("{task.completed:.0f}/{task.total:.0f}"),
        rich.TimeElapsedColumn(),
        rich.TimeRemainingColumn(),
        console=Console(stderr=True, soft_wrap=True),
        transient=True,
        redirect_stdout=False,
        refresh_per_second=4,
    )


_board = _Board()
