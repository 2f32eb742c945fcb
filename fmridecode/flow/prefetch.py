"""The prefetch process: started on demand, restarted if it dies, and never left behind.

tensorpack's own ZMQ stages hang when a worker dies, and outlive a killed parent.
"""

from __future__ import annotations

import json
import secrets
import shutil
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress

import zmq

from fmridecode._runtime.processes import child_environment
from fmridecode._runtime.progress import log
from fmridecode._runtime.threads import ordered_map
from fmridecode.errors import FeedError
from fmridecode.records import Array
from fmridecode.storage.client import Client, LostError
from fmridecode.storage.voxel_files import VoxelFiles

_TRIES = 3
_START_S = 60
_LONGEST_IPC_FOLDER = 80  # a socket's path is limited to about 100 bytes


class Prefetcher:
    """Voxels that loader threads read from files in a separate process."""

    def __init__(self, files: VoxelFiles, threads: int) -> None:
        self._token = secrets.token_hex(16)
        self._orders = {**vars(files), "threads": threads, "token": self._token}
        self._client = Client()
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._address, self._folder, self._closed = "", "", False

    def read(self, spans: Array) -> Array:
        lost = None
        for _ in range(_TRIES):
            address = self._running(lost)
            try:
                return self._client.voxels(address, self._token, spans)
            except LostError:
                lost = address
        raise FeedError(
            f"The prefetch process died {_TRIES} times on one batch. It may be short of memory: "
            "lower --batch-size or --threads."
        )

    def close(self) -> None:
        self._closed = True
        self._client.close()
        with self._lock:
            self._stop()

    def _running(self, lost: str | None) -> str:
        with self._lock:
            if self._closed:
                raise FeedError("The flow was closed while it was being read.")
            if self._process and (lost == self._address or self._process.poll() is not None):
                log.warning("The prefetch process was lost. Starting it again; no sample is lost.")
                self._stop()
            if self._process is None:
                self._start()
            return self._address

    def _start(self) -> None:
        self._folder = tempfile.mkdtemp(prefix="fmridecode-")
        has_ipc = zmq.has("ipc") and sys.platform != "win32"
        private = has_ipc and len(self._folder.encode()) < _LONGEST_IPC_FOLDER
        address = f"ipc://{self._folder}/feed" if private else "tcp://127.0.0.1:*"
        # A fresh interpreter needs no `__main__` guard, and inherits none of TensorFlow's threads.
        self._process = process = subprocess.Popen(
            [sys.executable, "-P", "-m", "fmridecode.flow.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=child_environment(OPENBLAS_NUM_THREADS="1"),
            start_new_session=True,
        )
        orders = {**self._orders, "address": address, "folder": self._folder}

        def greet(line: str) -> str:
            assert process.stdin and process.stdout
            process.stdin.write(line.encode() + b"\n")
            process.stdin.flush()
            return process.stdout.readline().decode().strip()

        self._address = ""
        with suppress(OSError, FeedError):
            (self._address,) = ordered_map(greet, [json.dumps(orders)], 1, timeout_s=_START_S)
        if not self._address:
            self._stop()
            raise FeedError(
                "The prefetch process did not start. Check the installation and the memory."
            )

    def _stop(self) -> None:
        if (process := self._process) is not None:
            self._process = None
            with suppress(OSError), process:  # which closes the pipes, and waits
                process.kill()
            shutil.rmtree(self._folder, ignore_errors=True)
