"""What one device gives, for the strategies to be compared with."""

import numpy as np
import pytest

import fmridecode as fd
from tests.support.studies import QUICK, bids_run, noise


@pytest.fixture(scope="session")
def uneven(tmp_path_factory):
    """Batch normalisation and an auxiliary head, on 45 windows in batches of 11.

    So two workers get 6 and 5 samples, and of the last batch, 1 and none.
    """
    folder = tmp_path_factory.mktemp("uneven")
    for subject in "12345":
        bids_run(folder / "d", subject, data=noise(int(subject), shape=(12, 12, 10)))
    net = {"model": "inception", "width": 4, "depth": 3, "dropout": 0, "cnn": "3d"}
    fit = {"optimizer": "sgd", "learning_rate": 0.01, "epochs": 1, "batch_size": 11}
    return fd.train(folder / "d", out=folder / "out", **{**QUICK, **net, **fit})


@pytest.fixture(scope="session")
def haxby(public, tmp_path_factory):
    """The linear net, all of whose accuracy comes from the steps that the workers share."""
    options = {**QUICK, "model": "linear", "cnn": "2d", "hrf_delay": 0, "epochs": 12}
    options |= {"learning_rate": 0.005}
    result = fd.train(public / "haxby-slice", out=tmp_path_factory.mktemp("haxby"), **options)
    assert result.accuracy > 0.4
    return result


@pytest.fixture
def same_weights():
    def check(folder, expected):
        result = fd.open_result(folder)
        pairs = zip(result.model().get_weights(), expected.model().get_weights(), strict=True)
        assert max(np.abs(a - b).max() for a, b in pairs) < 1e-4
        for name in ("loss", "validation_loss"):
            assert list(result.history[name]) == pytest.approx(list(expected.history[name]), 1e-3)
        assert result.accuracy == pytest.approx(expected.accuracy, abs=0.01)
        return True

    return check
