"""Our threads: a map that keeps order, bounds its memory and never hangs; and none of BLAS's."""

from __future__ import annotations

import itertools
import queue
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from functools import lru_cache
from typing import TypeVar

from threadpoolctl import ThreadpoolController

from fmridecode.errors import FeedError

T = TypeVar("T")
R = TypeVar("R")

_GRACE_S = 2.0


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """A block or a function in which linear algebra stays in the thread that calls it.

    BLAS's own threads spin while they wait for each other, which on a busy machine takes up to ten
    times the work itself. We give each run, fold or block of spheres a thread instead.
    """
    with _libraries(len(sys.modules)).limit(limits=1, user_api="blas"):
        yield


@lru_cache(1)
def _libraries(n_modules: int) -> ThreadpoolController:
    """Finding them takes longer than a small fit. Only an import can bring a new one."""
    return ThreadpoolController()


def ordered_map(
    function: Callable[[T], R],
    items: Iterable[T],
    threads: int,
    ahead: int | None = None,
    timeout_s: float | None = None,
) -> Generator[R, None, None]:
    """Yield `function(item)` in order, with at most `ahead` results made or being made.

    The standard executor joins its threads when Python exits, so one stuck call would hang the
    program for good. These threads are daemons, and closing the generator abandons a stuck one.
    """
    jobs: queue.SimpleQueue[tuple[Future[R], T] | None] = queue.SimpleQueue()
    pending: deque[Future[R]] = deque()
    waiting = iter(items)

    def work() -> None:
        while (job := jobs.get()) is not None:
            _settle(job[0], function, job[1])
            del job

    def submit(count: int) -> None:
        for item in itertools.islice(waiting, count):
            pending.append(Future())
            jobs.put((pending[-1], item))

    ahead = ahead or threads
    workers = [
        threading.Thread(target=work, name="fmridecode-loader", daemon=True)
        for _ in range(min(threads, ahead))
    ]
    try:
        for worker in workers:
            worker.start()
        submit(ahead)
        while pending:
            if not wait([pending[0]], timeout_s).done:
                raise FeedError(
                    f"No data came for {timeout_s:g} s, so a loader or the disk is stuck. "
                    "If loading is only slow, raise timeout_s."
                )
            pending[0].result()
            submit(1)
            yield pending.popleft().result()
    finally:
        while pending:
            pending.pop().cancel()
        for _ in workers:
            jobs.put(None)
        deadline = time.monotonic() + _GRACE_S
        for worker in [] if sys.is_finalizing() else workers:
            if worker.is_alive() and worker is not threading.current_thread():
                worker.join(max(0.0, deadline - time.monotonic()))


def _settle(future: Future[R], function: Callable[[T], R], item: T) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(function(item))
        except BaseException as error:  # even sys.exit() in a loader must reach the caller
            future.set_exception(error)
            # The traceback holds this frame. A cycle through it would keep a flow that has failed,
            # and its prefetch process, alive until the next garbage collection.
            del future
