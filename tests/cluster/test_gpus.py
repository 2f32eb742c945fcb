"""Each process gets GPUs of its own. Names and a script stand in for them."""

import json
import os
import sys
import uuid
from pathlib import Path
from types import SimpleNamespace

import pytest

import fmridecode as fd
from fmridecode.config.settings import Settings
from fmridecode.runner import spark as on_spark
from fmridecode.runner.distributed import cluster, launching
from fmridecode.runner.runner import Runner
from tests.support.processes import started

VISIBLE = "CUDA_VISIBLE_DEVICES"


def script(name, text):
    Path(name).write_text(f"#!/bin/sh\n{text}\n")
    Path(name).chmod(0o755)
    return str(Path(name).absolute())


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """Four GPUs, whose names no other run of the tests claims."""
    names = [f"GPU-{uuid.uuid4()}" for _ in range(4)]
    script("nvidia-smi", f"printf '%s\\n' {' '.join(names)}")
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv(VISIBLE, raising=False)
    return names


@pytest.fixture
def shown(machine, monkeypatch, tmp_path):
    """Launch members, and tell what each child sees. The first leaves once all have said."""

    def launch(members):
        folder = tmp_path / uuid.uuid4().hex
        folder.mkdir()
        child = script(
            "python",
            f'read orders; cd {folder}; echo "${{{VISIBLE}-all}}" > .$$; mv .$$ "of-$4$5"\n'
            f"until [ $(ls | wc -l) = {len(members)} ]; do sleep 0.01; done",
        )
        monkeypatch.setattr(sys, "executable", child)
        launching.supervise(launching.Orders("worker", Settings(), folder), members)
        names = (f"of-{m.role}{m.index}" if m else "of-" for m in members)
        return [(folder / name).read_text().strip() for name in names]

    return launch


def test_local_workers_share_out_the_machine(machine, shown):
    a, b, c, d = machine
    assert shown(cluster.local_members(2, "multi-worker")) == [f"{a},{b}", f"{c},{d}"]
    assert shown(cluster.local_members(2, "parameter-server")) == ["-1", "-1", a, c]
    assert shown([None]) == ["all"]  # mirrored


@pytest.mark.parametrize(
    ("visible", "expected"),
    [
        ("5, 2,7", ["5", "2", "7"]),
        ("0,1,2,3", ["0", "1", "2"]),
        ("MIG-a,MIG-b", ["MIG-a", "MIG-b", "MIG-a"]),
        ("3,-1,4", ["3", "3", "3"]),
        ("", ["", "", ""]),
    ],
)
def test_only_the_visible_are_shared_out(shown, monkeypatch, visible, expected):
    monkeypatch.setenv(VISIBLE, visible)
    assert shown(cluster.local_members(3, "multi-worker")) == expected


def test_a_broken_driver_changes_nothing(shown):
    script("nvidia-smi", "echo NVIDIA-SMI has failed; exit 9")
    assert shown(cluster.local_members(2, "multi-worker")) == ["all", "all"]


@pytest.mark.parametrize("told", [{}, {VISIBLE: "0,1"}])
def test_a_member_of_tf_config_keeps_what_it_was_told(machine, shown, told):
    workers = [f"127.0.0.1:{port}" for port in cluster.free_ports(4)]
    config = {"cluster": {"worker": workers}, "task": {"type": "worker", "index": 3}}
    member = cluster.from_environment({"TF_CONFIG": json.dumps(config), **told}, "multi-worker")
    assert shown([member]) == [told.get(VISIBLE, machine[3])]


# As SLURM 22.05 sets them for the second of two tasks, on the second of two nodes.
@pytest.mark.parametrize(
    ("visible", "on_node", "expected"),
    [("0,1,2,3", "4", ["2", "3"]), ("2,3", "4", ["2", "3"]), ("0,1", "2", ["1"])],
    ids=["gpus-per-node=4", "gpus-per-task=2", "gpus-per-node=2"],
)
def test_slurm_tasks(visible, on_node, expected):
    environment = {
        "SLURM_STEP_NODELIST": "n[1-2]",
        "SLURM_STEP_TASKS_PER_NODE": "2(x2)",
        "SLURM_STEP_NUM_TASKS": "4",
        "SLURM_NODEID": "1",
        "SLURM_LOCALID": "1",
        "SLURM_GPUS_ON_NODE": on_node,
        VISIBLE: visible,
    }
    member = cluster.from_environment(environment, "multi-worker")
    assert list(member.gpus_among(visible.split(","))) == expected


def test_a_worker_alone_on_its_machine_gets_as_many_as_the_others():
    members = cluster.members_of(["a:1", "b:1", "a:2"], "multi-worker")
    assert [member.gpus_among("0123") for member in members] == ["01", "01", "23"]


def test_spark_numbers_gpus_among_those_of_its_executor(monkeypatch):
    task = SimpleNamespace(resources=lambda: {"gpu": SimpleNamespace(addresses=["1"])})
    monkeypatch.delenv(VISIBLE, raising=False)
    assert on_spark._scheduled_gpus(task) == ("1",)
    monkeypatch.setenv(VISIBLE, "4,6")
    assert on_spark._scheduled_gpus(task) == ("6",)
    assert on_spark._scheduled_gpus(SimpleNamespace(resources=dict)) is None


HOLD = """
import os, time
from fmridecode.runner.distributed import gpus
with gpus.least_used():
    print(os.environ["CUDA_VISIBLE_DEVICES"], flush=True)
    time.sleep(600)
"""
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has abstract sockets")


@on_linux
def test_a_job_takes_a_free_gpu_and_frees_it_however_it_ends(machine):
    def job():
        return started("-c", HOLD, command=[sys.executable], **{VISIBLE: ",".join(machine[:2])})

    def taken(process):
        return machine.index(process.stdout.readline().strip())

    with job() as first:
        assert taken(first) == 0
        with job() as second:
            assert taken(second) == 1
        with job() as third:
            assert taken(third) == 1
            with job() as fourth:
                assert taken(fourth) == 0


@on_linux
@pytest.mark.parametrize("strategy", ["single", "mirrored"])
def test_a_fold_is_fitted_on_one_gpu_unless_it_is_mirrored(machine, monkeypatch, strategy):
    seen = []

    def plan(*_):
        seen.append(os.environ.get(VISIBLE))
        raise fd.InputError("enough")

    monkeypatch.setattr(Runner, "_plan", plan)
    with pytest.raises(fd.InputError, match="enough"):
        fd.train(out="out", folds=2, fold=1, strategy=strategy)
    assert seen == [machine[0] if strategy == "single" else None]
    assert VISIBLE not in os.environ
