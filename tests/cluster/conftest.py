"""What one device gives, for the strategies to be compared with."""

import functools

import numpy as np
import pytest

import fmridecode as fd
from tests.support.studies import QUICK, bids_run, noise


@pytest.fixture(scope="session")
def uneven(tmp_path_factory):
    """Batch normalisation and an auxiliary head, on 45 windows in batches of 11.

    So two workers get 6 and 5 samples, and the last batch has too few for both.
    """
    folder = tmp_path_factory.mktemp("uneven")
    for subject in "12345":
        bids_run(folder / "d", subject, data=noise(int(subject), shape=(12, 12, 10)))
    net = {"model": "inception", "width": 4, "depth": 3, "dropout": 0, "cnn": "3d", "report": False}
    fit = {
        "optimizer": "sgd",
        "learning_rate": 0.01,
        "epochs": 1,
        "batch_size": 11,
        "weight_decay": 0.01,
    }
    return fd.train(folder / "d", out=folder / "out", **{**QUICK, **net, **fit})


@pytest.fixture(scope="session")
def haxby(public, tmp_path_factory):
    """The linear net, all of whose accuracy comes from the steps that the workers share."""
    options = {**QUICK, "model": "linear", "cnn": "2d", "hrf_delay": 0, "epochs": 12}
    options |= {"learning_rate": 0.005, "report": False}
    result = fd.train(public / "haxby-slice", out=tmp_path_factory.mktemp("haxby"), **options)
    assert result.accuracy > 0.4
    return result


def flat(variables):
    return np.concatenate([np.ravel(variable.numpy()) for variable in variables])


@pytest.fixture(scope="session")
def same_weights(tmp_path_factory):
    """Compares what training changed, relative to the size of that change.

    Under SGD, gradients that are a fifth too large or small put the change off by at least as much.
    Rounding, even where a ReLU or a batch of one magnifies it, stays far below the bound.
    """

    @functools.cache
    def untrained(config):
        out = tmp_path_factory.mktemp("untrained")
        return fd.train(config=config, out=out, epochs=1, learning_rate=1e-30, quiet=True).model()

    def check(folder, expected):
        result = fd.open_result(folder)
        ours, theirs, start = (
            result.model(),
            expected.model(),
            untrained(expected.folder / "config.toml"),
        )
        found, wanted, first = (flat(model.trainable_weights) for model in (ours, theirs, start))
        assert np.linalg.norm(found - wanted) < 0.05 * np.linalg.norm(wanted - first)
        for a, b in zip(ours.weights, theirs.weights, strict=True):
            if "moving" in a.name:  # batch normalisation's statistics
                assert np.allclose(a.numpy(), b.numpy(), rtol=0.01, atol=1e-3)
        for name in ("loss", "validation_loss"):
            assert list(result.history[name]) == pytest.approx(list(expected.history[name]), 0.01)
        a, b = (each.predictions.filter(regex="^p_") for each in (result, expected))
        assert np.allclose(a, b, atol=0.02)
        return True

    return check
