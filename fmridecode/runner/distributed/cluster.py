"""Who is in the cluster, from `TF_CONFIG` or from SLURM. TensorFlow is not needed to find out."""

from __future__ import annotations

import itertools
import json
import re
import socket
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace

from fmridecode.config.settings import ExecutionSettings
from fmridecode.errors import InputError
from fmridecode.runner.distributed import gpus

_EXAMPLE = '{"cluster": {"worker": ["a:2222", "b:2222"]}, "task": {"type": "worker", "index": 0}}'
_SLURM_FIRST_PORT = 20_000
_OPEN_PORTS = ("multi-worker", "parameter-server", "spark")


@dataclass(frozen=True)
class Member:
    """One process's place in a cluster: the addresses of each role, and its own role and index."""

    addresses: dict[str, list[str]]
    role: str
    index: int
    # The GPUs that a scheduler or the user gave to this process alone.
    own_gpus: tuple[str, ...] | None = None

    @property
    def address(self) -> str:
        return self.addresses[self.role][self.index]

    @property
    def trainers(self) -> list[str]:
        return self.addresses.get("chief", []) + self.addresses["worker"]

    @property
    def is_chief(self) -> bool:
        return self.address == self.trainers[0]

    @property
    def workers_are_alone(self) -> bool:
        """Whether each worker has a machine to itself.

        NCCL fails if two workers use one GPU. All must agree on whether to use it, and their
        addresses are the only evidence that all of them have.
        """
        return len({split_address(address)[0] for address in self.trainers}) == len(self.trainers)

    @property
    def tf_config(self) -> str:
        return json.dumps(
            {"cluster": self.addresses, "task": {"type": self.role, "index": self.index}}
        )

    def gpus_among(self, usable: Sequence[str]) -> Sequence[str]:
        """This member's share of its machine's GPUs."""
        asynchronous = "ps" in self.addresses
        if asynchronous and self.role != "worker":  # they hold variables and hand out work
            return []
        computing = self.addresses["worker"] if asynchronous else self.trainers
        hosts, rank = [split_address(a)[0] for a in computing], computing.index(self.address)
        # The fullest machine sets the size of a share, since all workers need the same number.
        shared = gpus.share(usable, hosts[:rank].count(hosts[rank]), max(map(hosts.count, hosts)))
        # With several, a parameter server's worker would take the same step on each.
        return (shared if self.own_gpus is None else self.own_gpus)[: 1 if asynchronous else None]

    def __str__(self) -> str:
        return f"{self.role} {self.index} ({self.address})"


def require_consent(settings: ExecutionSettings) -> None:
    """TensorFlow's server listens on every address, whatever it is given, and checks nobody."""
    if settings.strategy in _OPEN_PORTS and not settings.trust_network:
        raise InputError(
            f"Training with --strategy {settings.strategy} opens TensorFlow's ports on every "
            "address, even for local workers. They have no authentication, and run the code of "
            "whoever reaches them. If you trust the network and this machine's users, add "
            "--trust-network. --strategy mirrored and job arrays open no port."
        )


def from_environment(environment: Mapping[str, str], strategy: str) -> Member | None:
    if text := environment.get("TF_CONFIG"):
        return replace(from_tf_config(text, strategy), own_gpus=gpus.named(environment))
    tasks = int(environment.get("SLURM_STEP_NUM_TASKS") or environment.get("SLURM_NTASKS") or 1)
    # Only `srun` sets the step's nodes. A batch script alone is one task, whatever it asked for.
    if tasks > 1 and "SLURM_STEP_NODELIST" in environment:
        return _from_slurm(environment, strategy)
    return None


def from_tf_config(text: str, strategy: str) -> Member:
    try:
        config = json.loads(text)
        addresses = {str(role): list(hosts) for role, hosts in config["cluster"].items()}
        member = Member(addresses, config["task"]["type"], int(config["task"]["index"]))
        everyone = [address for hosts in addresses.values() for address in hosts]
        if not all(0 < split_address(address)[1] < 65536 for address in everyone):
            raise ValueError("a port is out of range")
        if (
            member.index < 0
            or everyone.count(member.address) != 1
            or len(set(everyone)) < len(everyone)
        ):
            raise ValueError("each task needs an address of its own")
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(
            f"TF_CONFIG is not valid ({error!r}). Write it like {_EXAMPLE}, or unset it."
        ) from None
    needed = {"chief", "ps", "worker"} if strategy == "parameter-server" else {"worker"}
    roles = {role for role, hosts in addresses.items() if hosts}
    if not needed <= roles <= needed | {"chief"} or len(addresses.get("chief", [])) > 1:
        raise InputError(
            f"--strategy {strategy} needs TF_CONFIG to list the roles {sorted(needed)}, with at "
            f"most one chief, but it lists {sorted(roles)}. Correct TF_CONFIG."
        )
    return member


def members_of(addresses: list[str], strategy: str) -> list[Member]:
    """Share out roles: all are workers, or else a chief and a parameter server come first."""
    roles = {"worker": addresses}
    if strategy == "parameter-server":
        if len(addresses) < 3:
            raise InputError("--strategy parameter-server needs at least 3 tasks. Raise --ntasks.")
        roles = {"chief": addresses[:1], "ps": addresses[1:2], "worker": addresses[2:]}
    return [
        Member(roles, role, index) for role, hosts in roles.items() for index in range(len(hosts))
    ]


def local_members(workers: int, strategy: str) -> list[Member]:
    count = workers + 2 if strategy == "parameter-server" else workers
    return members_of([f"127.0.0.1:{port}" for port in free_ports(count)], strategy)


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [held.getsockname()[1] for held in sockets]


def split_address(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    if not host:
        raise ValueError(f"{address} should be HOST:PORT")
    return host.strip("[]"), int(port)


def check_port(member: Member) -> None:
    try:
        socket.create_server(("", split_address(member.address)[1])).close()
    except OSError as error:
        raise InputError(
            f"The port of {member} cannot be used: {error.strerror}. "
            "End the program that holds it, or put another port in TF_CONFIG."
        ) from None


def is_listening(address: str) -> bool:
    try:
        socket.create_connection(split_address(address), timeout=2).close()
    except OSError:
        return False
    return True


def expand_hosts(nodelist: str) -> list[str]:
    """SLURM's `gpu[01-03,7],login` as a list of names."""
    hosts = []
    for pattern in re.findall(r"(?:[^,\[]|\[[^\]]*\])+", nodelist):
        choices = []
        for piece in re.findall(r"\[[^\]]*\]|[^\[]+", pattern):
            spans = (
                [span.partition("-") for span in piece[1:-1].split(",")] if piece[0] == "[" else []
            )
            numbers = [
                f"{n:0{len(a)}d}" for a, _, b in spans for n in range(int(a), int(b or a) + 1)
            ]
            choices.append(numbers or [piece])
        hosts += ["".join(parts) for parts in itertools.product(*choices)]
    return hosts


def _from_slurm(environment: Mapping[str, str], strategy: str) -> Member:
    try:
        hosts = expand_hosts(environment["SLURM_STEP_NODELIST"])
        layout = re.findall(r"(\d+)(?:\(x(\d+)\))?", environment["SLURM_STEP_TASKS_PER_NODE"])
        counts = [int(tasks) for tasks, times in layout for _ in range(int(times or 1))]
        # Jobs that share a node get different ports.
        first = _SLURM_FIRST_PORT + int(environment.get("SLURM_JOB_ID", 0)) % 750 * 16
        addresses = [
            f"{h}:{first + i}" for h, count in zip(hosts, counts, strict=True) for i in range(count)
        ]
        # Not SLURM_PROCID, which follows this order only under a block distribution.
        rank = sum(counts[: int(environment["SLURM_NODEID"])]) + int(environment["SLURM_LOCALID"])
        return replace(members_of(addresses, strategy)[rank], own_gpus=_bound_gpus(environment))
    except InputError:
        raise
    except (LookupError, ValueError) as error:
        raise InputError(
            f"SLURM's environment is incomplete ({error!r}). Set TF_CONFIG instead."
        ) from None


def _bound_gpus(environment: Mapping[str, str]) -> tuple[str, ...] | None:
    """The GPUs that SLURM bound to this task. Without a binding, each task sees all of them."""
    if not (names := gpus.named(environment)):
        return None
    per_task = environment.get("SLURM_GPUS_PER_TASK", "").rpartition(":")[2]  # [type:]count
    on_node = int(environment.get("SLURM_GPUS_ON_NODE") or 0)
    return names if len(names) < on_node or per_task == str(len(names)) else None
