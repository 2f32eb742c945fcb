"""Real processes for tests, ended by their own ids."""

import os
import re
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import psutil

COMMAND = [sys.executable, "-m", "fmridecode"]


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
