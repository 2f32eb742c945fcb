"""Sharing out a machine's NVIDIA GPUs among its processes, before any framework opens them."""

from __future__ import annotations

import errno
import itertools
import os
import platform
import socket
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache

VISIBLE = "CUDA_VISIBLE_DEVICES"
_LIST_GPUS = ("nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader")
_LIST_S = 60
_CUDA_BUILDS = {
    "tensorflow": 'Run `pip install "tensorflow[and-cuda]"`',
    "jax": 'Run `pip install "jax[cuda12]"`',
    "torch": "Install PyTorch built for CUDA",
}


def named(environment: Mapping[str, str]) -> tuple[str, ...] | None:
    """The GPUs in `CUDA_VISIBLE_DEVICES`, if it is set. Like CUDA, stop at an invalid name."""
    if VISIBLE not in environment:
        return None
    names = (name.strip() for name in environment[VISIBLE].split(","))
    return tuple(itertools.takewhile(lambda n: n.isdigit() or n[:4] in ("GPU-", "MIG-"), names))


def usable() -> tuple[str, ...]:
    """By UUID unless the environment names them, as nvidia-smi and CUDA may number them apart."""
    if (names := named(os.environ)) is not None:
        return names
    return installed()


def installed() -> tuple[str, ...]:
    """The UUIDs of the GPUs that NVIDIA's driver lists."""
    try:
        listing = subprocess.run(
            _LIST_GPUS, capture_output=True, text=True, timeout=_LIST_S, check=True
        )
    except (OSError, subprocess.SubprocessError):
        return ()
    return tuple(listing.stdout.split())


def unused_gpu_advice(backend: str) -> str | None:
    """For a backend that has found no GPU: how to use the machine's, unless the user hid them."""
    if sys.platform == "darwin" and platform.machine() == "arm64":
        fix = "Install PyTorch, and set KERAS_BACKEND=torch."
    elif named(os.environ) == () or not installed():
        return None
    elif sys.platform == "win32" and backend != "torch":
        fix = "Use WSL2; or install PyTorch built for CUDA, and set KERAS_BACKEND=torch."
    else:
        fix = f"{_CUDA_BUILDS[backend]}, and check NVIDIA's driver with nvidia-smi."
    return f"This machine has a GPU that {backend} cannot use, so the net trains on the CPU. {fix}"


def share(names: Sequence[str], index: int, count: int) -> Sequence[str]:
    """One of `count` shares. They are equal, as replicas need, and overlap only if they must."""
    if len(names) < count:
        return [names[index % len(names)]] if names else []
    size = len(names) // count
    return names[index * size : (index + 1) * size]


@contextmanager
def least_used(among: tuple[str, ...] | None = None) -> Iterator[None]:
    """Show this process one GPU: that with the fewest other processes of ours that did so."""
    before = os.environ.get(VISIBLE)
    if names := among or usable():
        os.environ[VISIBLE] = _claim(names)[0] if sys.platform == "linux" else ",".join(names)
    try:
        yield
    finally:
        if before is None:
            os.environ.pop(VISIBLE, None)
        else:
            os.environ[VISIBLE] = before


@cache
def _claim(names: tuple[str, ...]) -> tuple[str, socket.socket]:
    """A claim lasts as long as the process, as a framework's hold on the GPU does.

    It is the name of an abstract socket, on which nothing listens. Unlike a lock file, that is
    local to the machine, is seen by all its users, and leaves nothing behind.
    """
    held = socket.socket(socket.AF_UNIX)
    for turn, name in enumerate(itertools.cycle(names)):
        try:
            held.bind(f"\0fmridecode-gpu/{name}/{turn // len(names)}")
            break
        except OSError as error:
            if error.errno != errno.EADDRINUSE:  # a sandbox may forbid it, which costs the balance
                break
    return name, held
