"""A job says where it runs, and what to do when that goes wrong. A GPU is a stand-in here."""

import sys

import pytest

import fmridecode as fd
from fmridecode.runner.distributed import gpus
from tests.support.signals import block_study
from tests.support.studies import QUICK_FLAGS


@pytest.fixture
def train(cli):
    data = block_study("d", "123")
    return lambda *more: cli("train", "--data", data, "--epochs", 1, *QUICK_FLAGS, *more)


@pytest.fixture
def backend():
    from fmridecode._runtime.keras_import import import_keras

    import_keras()
    from fmridecode.decoders.neural.backends.base import backend

    return type(backend())


@pytest.mark.parametrize(
    ("model", "found", "device"),
    [("linear", [], "CPU"), ("linear", ["A100"], "GPU (A100)"), ("ridge", ["A100"], "CPU")],
)
def test_the_device_is_printed_and_recorded(cli, backend, monkeypatch, model, found, device):
    monkeypatch.setattr(backend, "gpus", lambda _: found)
    net = ["--epochs", 1] * (model == "linear")
    data = block_study("d", "123")
    outcome = cli("train", "--data", data, "--model", model, "--out", "r", *net, *QUICK_FLAGS)
    assert f"Training on: {device}." in outcome.err
    assert [fold["device"] for fold in fd.open_result("r").record["folds"]] == [device]


@pytest.mark.skipif(sys.platform != "linux", reason="the advice differs by platform")
@pytest.mark.parametrize(
    ("listed", "hidden", "is_advised"),
    [(("GPU-1",), False, True), (("GPU-1",), True, False), ((), False, False)],
)
def test_a_gpu_that_the_backend_cannot_use(train, backend, monkeypatch, listed, hidden, is_advised):
    monkeypatch.setattr(backend, "gpus", lambda _: [])
    monkeypatch.setattr(gpus, "installed", lambda: listed)
    monkeypatch.setenv(gpus.VISIBLE, "" if hidden else "0")
    outcome = train("--model", "linear", "--no-report")
    assert outcome.status == 0 and ("tensorflow[and-cuda]" in outcome.err) == is_advised


def test_running_out_of_memory_gives_advice_on_the_batch(train, backend, monkeypatch):
    import tensorflow as tf

    from fmridecode.decoders.neural.step import Step

    def exhaust(*_):
        raise tf.errors.ResourceExhaustedError(None, None, "OOM when allocating tensor")

    monkeypatch.setattr(Step, "measure", exhaust)
    outcome = train("--model", "linear", "--batch-size", 16)
    assert outcome.status == 1 and "--batch-size to 8" in outcome.err
    assert "Traceback" not in outcome.err
