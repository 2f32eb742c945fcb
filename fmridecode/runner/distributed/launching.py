"""Running the training stage in child processes, and watching them and the rest of the cluster.

TensorFlow can be set up for a cluster only once per process, and may hang when a peer dies. So it
runs in children, which a parent that has not joined the cluster can always end.
"""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from fmridecode._runtime import resources
from fmridecode._runtime.processes import child_environment
from fmridecode._runtime.progress import is_verbose, log
from fmridecode._runtime.signals import Terminated, on_sigterm
from fmridecode.config.settings import Settings
from fmridecode.errors import InputError, TrainingError, listed
from fmridecode.runner.distributed import gpus
from fmridecode.runner.distributed.cluster import Member, is_listening

TERMINATED = 143
_GATHER_S = 900.0
_SILENCE_S = 15.0
RESUME_ADVICE = "Continue from the last checkpoint with the same command and --resume."


@dataclass(frozen=True)
class Orders:
    """The module that each child runs, the job's settings, and the folder of its records."""

    worker: str
    settings: Settings
    folder: Path


def supervise(orders: Orders, members: Sequence[Member | None]) -> None:
    """Run a child for each member on this machine, until the job is done or cannot be."""
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="fmridecode-")))
        settings, usable, children = orders.settings, gpus.usable(), []
        threads = max(1, resources.default_threads() // len(members))
        orders = replace(orders, settings=settings.or_else(threads=threads))
        for index, member in enumerate(members):
            children.append(_Child(orders, member, usable, scratch / str(index)))
            stack.callback(children[-1].kill)
        stack.enter_context(on_sigterm(children[0].process.terminate))
        peers = _Peers(members[0]) if len(members) == 1 and members[0] else None
        tolerant = settings.strategy == "parameter-server"
        while not (_done(children, tolerant) or (peers and peers.done())):
            time.sleep(0.2)


def _done(children: list[_Child], tolerant: bool) -> bool:
    """Whether the first child has finished. A `tolerant` job may lose all workers but one."""
    leader, *others = children
    if leader.process.poll() == 0:
        return True
    failed = [child for child in children if child.process.poll() not in (None, 0)]
    for child in failed:
        if child.process.returncode == TERMINATED:
            with suppress(subprocess.TimeoutExpired):
                leader.process.wait(60)  # it may still be writing the checkpoint
            raise Terminated
    workers = [child for child in others if child.member and child.member.role == "worker"]
    if tolerant and set(failed) < set(workers):
        for child in failed:
            log.warning("Lost %s. The other workers carry on.", child.member)
            children.remove(child)
    elif failed:
        # One that was killed is the cause; the others only noticed.
        raise min(failed, key=lambda child: child.error_file.exists()).failure()
    return False


class _Child:
    def __init__(
        self, orders: Orders, member: Member | None, usable_gpus: Sequence[str], error_file: Path
    ) -> None:
        self.member, self.error_file = member, error_file
        message = {
            "settings": orders.settings.given(),
            "folder": str(orders.folder),
            "error_file": str(error_file),
            "verbose": is_verbose() and (member is None or member.is_chief),
        }
        environment = child_environment(TF_CONFIG=member.tf_config if member else "{}")
        if member and usable_gpus:
            environment[gpus.VISIBLE] = ",".join(member.gpus_among(usable_gpus)) or "-1"
        role = [member.role, str(member.index)] if member else []
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", orders.worker, *role],
            stdin=subprocess.PIPE,
            env=environment,
            start_new_session=True,
        )
        assert self.process.stdin
        self.process.stdin.write(json.dumps(message).encode() + b"\n")
        self.process.stdin.flush()

    def failure(self) -> Exception:
        if self.error_file.exists():
            kind = InputError if self.process.returncode == 2 else TrainingError
            return kind(self.error_file.read_text("utf-8"))
        name = self.member or "the training process"
        return TrainingError(
            f"Lost {name}, which ended with status {self.process.returncode}. {RESUME_ADVICE}"
        )

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()
        with suppress(OSError):
            self.process.stdin.close()  # type: ignore[union-attr]


class _Peers:
    """The members on other machines, which are alive as long as their ports answer."""

    def __init__(self, member: Member) -> None:
        self._serves = "ps" in member.addresses and not member.is_chief
        # Each group needs at least one member alive.
        if self._serves:
            self._groups = [member.addresses["chief"]]
        elif "ps" in member.addresses:
            self._groups = [member.addresses["worker"], *([ps] for ps in member.addresses["ps"])]
        else:
            self._groups = [[address] for address in member.trainers if address != member.address]
        self._started = self._checked = time.monotonic()
        self._heard: dict[int, float] = {}

    def done(self) -> bool:
        """Whether the chief that this member serves has left. Raises if a needed peer is lost."""
        if time.monotonic() - self._checked < 1:
            return False
        for index, group in enumerate(self._groups):
            if any(map(is_listening, group)):
                self._heard[index] = time.monotonic()
            elif index not in self._heard and time.monotonic() - self._started > _GATHER_S:
                raise TrainingError(
                    f"{listed(group)} did not join within {_GATHER_S / 60:g} minutes. "
                    "Check that it was started, and that no firewall blocks its port."
                )
            elif index in self._heard and time.monotonic() - self._heard[index] > _SILENCE_S:
                if self._serves:
                    return True
                raise TrainingError(f"Lost the worker at {listed(group)}. {RESUME_ADVICE}")
        self._checked = time.monotonic()
        return False
