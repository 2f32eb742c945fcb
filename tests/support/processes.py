"""Real processes for tests, ended by their own ids."""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

ROOT = Path(__file__).parents[2]
COMMAND = [sys.executable, "-m", "fmridecode"]
needs_spark = pytest.mark.skipif(
    not (shutil.which("java") and importlib.util.find_spec("pyspark")),
    reason="Spark needs Java and the `spark` extra",
)


@contextmanager
def started(*arguments, command=COMMAND, **environment):
    process = psutil.Popen(
        [*command, *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env={**os.environ, **environment},
    )
    try:
        yield process
    finally:
        with suppress(psutil.NoSuchProcess):
            for member in [*process.children(recursive=True), process]:
                with suppress(psutil.NoSuchProcess):
                    member.kill()
        process.communicate()


def succeed(program, *arguments, **environment):
    """Run a program with this environment's commands on its PATH, and return its output."""
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    with started(*arguments, command=[str(program)], PATH=path, **environment) as process:
        out, err = process.communicate()
    assert process.returncode == 0, out + err
    return out


@contextmanager
def serving(*arguments, port=0):
    """Yield a server's process and its address."""
    with started("serve", "--port", port, *arguments) as process:
        line = process.stdout.readline()
        assert line, process.stderr.read()
        yield process, re.search(r"tcp://\S+", line)[0]


def read_until(process, text):
    seen = ""
    while text not in seen:
        line = process.stderr.readline()
        assert line, f"The process ended without saying {text!r}:\n{seen}"
        seen += line
    return seen


def wait_for(condition, seconds=120):
    """The limit only keeps a fault from hanging the tests."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "It never happened."
        time.sleep(0.02)
    return value


def descendants(process, *words):
    found = []
    for child in process.children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            if " ".join(words) in " ".join(child.cmdline()):
                found.append(child)
    return found


def all_ended(processes):
    def alive(process):
        with suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        return False

    assert processes
    return wait_for(lambda: not any(map(alive, processes)), 30)
