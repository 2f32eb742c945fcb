"""A job that was stopped ends where an unbroken one would."""

import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fmridecode as fd
from fmridecode._runtime.signals import termination
from fmridecode.decoders.neural import engine
from tests.support.processes import all_ended, read_until, started
from tests.support.studies import QUICK, QUICK_FLAGS, bids_run

pytestmark = pytest.mark.slow

# Batch normalisation, dropout, augmentation and a schedule that depends on the history.
SETTINGS = """
model = "hcp"
width = 2
depth = 1
epochs = 6
patience = 9
report = false
batch_size = 8
folds = 2
schedule = "plateau"
augment = { noise = 0.1 }
"""


@pytest.fixture(scope="module")
def unbroken(simulated, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    (folder / "settings.toml").write_text(SETTINGS)
    options = {**QUICK, "epochs": None, "config": folder / "settings.toml"}
    return fd.train(simulated, out=folder / "out", **options)


@pytest.fixture
def command(unbroken, simulated):
    config = unbroken.folder.parent / "settings.toml"
    return ["train", "--data", simulated, "--config", config, "--out", "out", *QUICK_FLAGS]


def assert_same(result, expected):
    for fold in expected.folds:
        for a, b in zip(*(r.model(fold).get_weights() for r in (result, expected)), strict=True):
            assert np.allclose(a, b, atol=1e-6)
    columns = ["fold", "epoch", "loss", "validation_loss", "learning_rate"]
    pd.testing.assert_frame_equal(result.history[columns], expected.history[columns], rtol=1e-5)


def test_after_a_kill_in_the_second_fold(cli, command, unbroken):
    with started(*command) as job:
        read_until(job, "Fold 2, epoch 2/")
        everyone = [job, *job.children(recursive=True)]
        job.kill()
        assert all_ended(everyone)
    assert cli(*command).refused("unfinished", "--resume")
    assert cli(*command, "--resume", "--epochs", 7).refused("epochs", "7", "6")
    outcome = cli("train", "--resume", "--out", "out")
    assert "Resuming fold 2" in outcome.err and "Fold 1, epoch" not in outcome.err
    assert_same(fd.open_result("out"), unbroken)
    assert "already finished" in cli(*command, "--resume").err


def test_after_sigterm_in_mid_epoch(cli, command, unbroken, monkeypatch):
    timed, batches = engine.Engine._timed, []

    def signalling(self, stream):
        for batch in timed(self, stream):
            batches.append(None)
            if len(batches) == 13:
                signal.raise_signal(signal.SIGTERM)
                assert termination.requested
            yield batch

    monkeypatch.setattr(engine.Engine, "_timed", signalling)
    assert cli(*command).status == 143
    assert len(batches) == 13
    assert cli(*command, "--resume").status == 0
    assert_same(fd.open_result("out"), unbroken)
    # Two training subjects give 80 windows, or 10 batches, and none was taken twice.
    assert len(batches) == 2 * 6 * 10


def test_folds_as_array_jobs(cli, command, unbroken):
    for fold in (2, 1):
        assert f"Fold {fold} is done" in cli(*command, "--fold", fold).out
    assert "epoch" not in cli("train", "--resume", "--out", "out").err
    assert_same(fd.open_result("out"), unbroken)


def test_changed_data_is_refused(cli):
    for subject in "1234":
        bids_run("d", subject)
    command = ("train", "--data", "d", "--out", "out", "--folds", 2, "--epochs", 1)
    assert cli(*command, "--model", "linear", "--fold", 1).status == 0
    bids_run("d", "2", events=[(10, 10, "b"), (30, 10, "a")])
    assert cli(*command, "--resume").refused("data has changed")
    assert Path("out/unfinished/fold-1/model.keras").exists()


def test_nothing_to_resume(cli):
    assert cli("train", "--resume").refused("no unfinished job")
    assert cli("train", "--resume", "--out", "typo").refused("typo", "no job")
