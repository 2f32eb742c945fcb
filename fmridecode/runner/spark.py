"""Spreading work over Spark's executors. They must see the data, the cache and the result."""

from __future__ import annotations

import itertools
import json
import os
import re
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from fmridecode._runtime.progress import announced, is_verbose, log
from fmridecode._runtime.signals import Terminated
from fmridecode.config.settings import ExecutionSettings, Settings
from fmridecode.errors import FmridecodeError, InputError, TrainingError
from fmridecode.runner.distributed import cluster, gpus, launching
from fmridecode.storage.cache import Cache
from fmridecode.study.study import Study

T = TypeVar("T")
R = TypeVar("R")

_RELAY = "fmridecode relays: "
_RELAYED = (Terminated, InputError, TrainingError, FmridecodeError)


@contextmanager
def session(settings: ExecutionSettings, given: Any = None) -> Iterator[Any]:
    """The caller's session, or one of our own, or `None` if the strategy is not Spark."""
    if given is not None or settings.strategy != "spark":
        yield given
        return
    try:
        from pyspark.sql import SparkSession
    except ImportError:
        raise InputError(
            "--strategy spark needs pyspark. Install fmridecode's `spark` extra, or run: pip "
            "install pyspark"
        ) from None
    if (active := SparkSession.getActiveSession()) is not None:
        yield active
        return
    home = os.environ.get("JAVA_HOME")
    if not shutil.which("java", path=str(Path(home, "bin")) if home else None):
        raise InputError(
            "--strategy spark needs Java 17 or later. Install it, and set JAVA_HOME or PATH."
        )
    builder = SparkSession.builder.appName("fmridecode").config("spark.log.level", "ERROR")
    builder = builder.config("spark.ui.showConsoleProgress", "false")
    submitted = "PYSPARK_GATEWAY_PORT" in os.environ  # spark-submit has chosen the master
    if master := settings.master or (None if submitted else f"local[{settings.workers or 2}]"):
        builder = builder.master(master)
        if master.startswith("local"):
            os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
            # Its executors share the terminal, and would print a traceback beside our message.
            builder = builder.config("spark.log.level", "FATAL")
            # A local master makes its own secret, which keeps the machine's other users out.
            builder = builder.config("spark.authenticate", "true")
            builder = builder.config("spark.ui.enabled", "false")
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    try:
        own = builder.getOrCreate()
    except Exception as error:  # pyspark and py4j have several kinds
        reason = str(error).strip().partition("\n\t")[0]
        raise InputError(
            f"Spark did not start: {reason} Check --master, and that Java is 17 or later."
        ) from None
    try:
        yield own
    finally:
        own.stop()


def spread(spark: Any, function: Callable[[list[T]], list[R]], items: Sequence[T]) -> list[R]:
    """Apply a function to partitions of the items, in order. With no session, do it here."""
    if spark is None:
        return function(list(items))
    context = spark.sparkContext
    partitions = context.parallelize(items, max(1, min(len(items), context.defaultParallelism)))
    return _collect(partitions.mapPartitions(partial(_guarded, partial(_on_one_gpu, function))))


def prepare(spark: Any, studies: Sequence[Study], reopen: Callable[[], Sequence[Study]]) -> None:
    """Clean the studies' runs on the executors, each of which calls `reopen` for the studies."""
    runs = [(number, run.name) for number, study in enumerate(studies) for run in study.runs]
    log.info("Cleaning %d runs on Spark's executors.", len(runs))
    spread(spark, partial(_prepare, reopen), runs)


def train_together(spark: Any, orders: launching.Orders) -> None:
    """A barrier stage starts all workers together, and lets them swap their addresses."""
    context, settings = spark.sparkContext, orders.settings
    slots, is_local = _slots(context), context.master.startswith("local")
    count = settings.workers or max(slots, 1)
    if is_local and count > slots:  # a cluster's executors may still be starting
        raise InputError(f"{context.master} cannot run {count} workers at once. Lower --workers.")
    orders = replace(orders, settings=settings.replace(cache=Cache.of(settings).root))
    task = partial(_ending_the_stage, partial(_join_cluster, orders, is_verbose(), is_local))
    _collect(context.parallelize(range(count), count).barrier().mapPartitions(task))


def shipped(settings: Settings) -> dict[str, Any]:
    """Settings for an executor, which has one core and its own environment, and so no cache."""
    return settings.or_else(threads=1).replace(cache=Cache.of(settings).root).given()


def _guarded(function: Callable[[list[T]], list[R]], items: Iterator[T]) -> list[Any]:
    """Return our errors as values, which spares the user Spark's retries and Java's traceback."""
    try:
        return function(list(items))
    except (FmridecodeError, Terminated) as error:
        return [error]


def _slots(context: Any) -> int:
    """The tasks that can run at once, which `spark.task.cpus` or GPUs make fewer than the cores."""
    jvm_context = context._jsc.sc()
    profile = jvm_context.resourceProfileManager().defaultResourceProfile()
    return int(jvm_context.maxNumConcurrentTasks(profile))


def _ending_the_stage(function: Callable[[list[T]], list[R]], items: Iterator[T]) -> list[R]:
    """Spark ends a barrier stage only when a task raises. Our error travels as text in its own."""
    try:
        return function(list(items))
    except (FmridecodeError, Terminated) as error:
        kind = next(kind for kind in _RELAYED if isinstance(error, kind))
        raise RuntimeError(_RELAY + json.dumps([_RELAYED.index(kind), str(error)])) from None


def _on_one_gpu(function: Callable[[list[T]], list[R]], items: list[T]) -> list[R]:
    from pyspark import TaskContext

    with gpus.least_used(_scheduled_gpus(TaskContext.get())):
        return function(items)


def _scheduled_gpus(task: Any) -> tuple[str, ...] | None:
    """The GPUs that Spark gave the task. It numbers them among those that its executor sees."""
    if "gpu" not in task.resources():
        return None
    names = {str(index): name for index, name in enumerate(gpus.named(os.environ) or ())}
    addresses = task.resources()["gpu"].addresses
    if set(addresses) <= names.keys():
        return tuple(names[address] for address in addresses)
    return tuple(addresses)


def _collect(partitions: Any) -> list[Any]:
    from py4j.protocol import Py4JError

    try:
        results = partitions.collect()
    except Py4JError as error:
        if relayed := re.search(f"{_RELAY}(.*)", str(error)):
            kind, message = json.loads(relayed[1])
            raise _RELAYED[kind](message) from None
        reason = " ".join(str(error).splitlines()[1:2])[:400]
        raise TrainingError(
            f"Spark gave up on the job: {reason} {launching.RESUME_ADVICE}"
        ) from error
    for result in results:
        if isinstance(result, BaseException):
            raise result
    return list(results)


def _prepare(reopen: Callable[[], Sequence[Study]], runs: list[tuple[int, str]]) -> list[None]:
    studies = reopen()
    for number, own in itertools.groupby(runs, key=lambda run: run[0]):
        studies[number].only([name for _, name in own]).prepare()
    return []


def _join_cluster(
    orders: launching.Orders, verbose: bool, is_local: bool, _: list[int]
) -> list[None]:
    from pyspark import BarrierTaskContext

    task = BarrierTaskContext.get()
    rank = task.partitionId()
    host = "127.0.0.1" if is_local else task.getTaskInfos()[rank].address.rpartition(":")[0]
    addresses = task.allGather(f"{host}:{cluster.free_ports(1)[0]}")
    member = replace(cluster.members_of(addresses, "spark")[rank], own_gpus=_scheduled_gpus(task))
    with announced(quiet=not verbose):
        launching.supervise(orders, [member])
    return []
