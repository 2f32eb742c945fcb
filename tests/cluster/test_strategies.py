"""TensorFlow's strategies, with real processes."""

import json
import os
import shutil
import subprocess
from contextlib import ExitStack

import pytest

import fmridecode as fd
from tests.support.processes import COMMAND, all_ended, descendants, read_until, started

pytestmark = pytest.mark.cluster


def repeat(result, strategy):
    config = result.folder / "config.toml"
    where = ("--strategy", strategy, "--workers", 2, "--trust-network")
    return ["train", "--config", config, "--out", "out", *where]


@pytest.mark.parametrize("single", ["uneven", "haxby"])
def test_mirrored(cli, same_weights, request, single):
    expected = request.getfixturevalue(single)
    assert cli(*repeat(expected, "mirrored")[:-1]).status == 0  # it needs no trust
    assert fd.open_result("out").record["folds"][0]["device"] == "2 × CPU"
    assert same_weights("out", expected)


def test_a_wrong_gradient_scale_would_not_pass(uneven, same_weights):
    """Under SGD, another learning rate is the same as another scale."""
    rate = 1.2 * uneven.settings.learning_rate
    fd.train(config=uneven.folder / "config.toml", out="out", learning_rate=rate, quiet=True)
    with pytest.raises(AssertionError, match="norm"):
        same_weights("out", uneven)


def test_a_lost_worker_ends_the_job_and_resume_finishes_it(cli, haxby, same_weights):
    with started(*repeat(haxby, "multi-worker")) as job:
        read_until(job, "epoch 2/")
        everyone = job.children(recursive=True)
        descendants(job, "decoding.worker", "worker", "1")[0].kill()
        err = job.communicate(timeout=120)[1]
        assert job.returncode == 1
        assert "Lost worker 1" in err and "--resume" in err and "Traceback" not in err
        assert all_ended(everyone)
    assert cli(*repeat(haxby, "multi-worker"), "--resume").status == 0
    assert same_weights("out", haxby)


def test_parameter_servers_train_auxiliary_heads(cli, uneven):
    """Asynchronous steps differ from one device's, but a head that starts at 0 must have moved."""
    assert cli(*repeat(uneven, "parameter-server")).status == 0
    assert fd.open_result("out").model().get_layer("head_after_3").get_weights()[0].any()


def test_parameter_servers_carry_on_without_a_worker(haxby):
    with started(*repeat(haxby, "parameter-server")) as job:
        read_until(job, "epoch 2/")
        everyone = job.children(recursive=True)
        descendants(job, "decoding.worker", "worker", "1")[0].kill()
        err = job.communicate(timeout=400)[1]
        assert job.returncode == 0, err
        assert "Lost worker 1" in err
        assert all_ended(everyone)
    assert fd.open_result("out").accuracy == pytest.approx(haxby.accuracy, abs=0.06)


@pytest.fixture
def hosts():
    """Two network namespaces that are joined to each other and to nothing else."""
    names = [f"fmridecode-{os.getpid()}-{index}" for index in range(2)]

    def ip(*words):
        subprocess.run(["ip", *words], check=True, capture_output=True)

    with ExitStack() as stack:
        for name in names:
            if not shutil.which("ip") or subprocess.run(["ip", "netns", "add", name]).returncode:
                pytest.skip("Making network namespaces needs root and iproute2")
            stack.callback(ip, "netns", "delete", name)
        ip("-n", names[0], "link", "add", "wire", "type", "veth", "peer", "wire", "netns", names[1])
        for index, name in enumerate(names, 1):
            ip("-n", name, "address", "add", f"10.77.0.{index}/24", "dev", "wire")
            for link in ("wire", "lo"):
                ip("-n", name, "link", "set", link, "up")
        yield names


def test_workers_on_separate_hosts(hosts, uneven, same_weights):
    cluster = {"worker": ["10.77.0.1:2222", "10.77.0.2:2222"]}
    with ExitStack() as stack:
        jobs = [
            stack.enter_context(
                started(
                    *repeat(uneven, "multi-worker"),
                    *("--out", f"out{index}", "--cache", f"cache{index}"),
                    command=["ip", "netns", "exec", host, *COMMAND],
                    TF_CONFIG=json.dumps(
                        {"cluster": cluster, "task": {"type": "worker", "index": index}}
                    ),
                )
            )
            for index, host in enumerate(hosts)
        ]
        said = [job.communicate(timeout=400) for job in jobs]
        assert [job.returncode for job in jobs] == [0, 0], said
    assert same_weights("out0", uneven)
    assert not os.path.exists("out1")
