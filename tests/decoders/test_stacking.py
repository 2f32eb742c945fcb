"""Weighing decoders by their held-out scores."""

import numpy as np
import pandas as pd
import pytest

from fmridecode.decoders.stacking import Stack
from fmridecode.samples.base import ArraySamples
from fmridecode.spaces.regions import flat_space
from fmridecode.targets.continuous import Continuous


def stack_of(parts, y, events):
    table = pd.DataFrame({"run": "r", "event": events, "y": y[:, 0]})
    return Stack(parts, y, ArraySamples(y[:, :, None], table, flat_space(1), Continuous("y")))


def test_the_shares_are_ridge_towards_the_prior():
    random = np.random.default_rng(0)
    x = random.standard_normal((40, 2))
    y = x @ [[0.6], [0.7]] + 0.1 * random.standard_normal((40, 1))
    # The prior counts for four of 40 events, and the squared error is halved.
    expected = np.linalg.solve(x.T @ x / 40 + 0.2 * np.eye(2), x.T @ y[:, 0] / 40 + [0.2, 0])
    shares = stack_of(np.hsplit(x, 2), y, range(40)).shares((1, 0))
    assert shares == pytest.approx(expected, abs=1e-4)


def test_a_small_gain_counts_only_in_many_events():
    x = np.random.default_rng(0).standard_normal((200, 2))
    y = x @ [[1], [0.3]]
    few, many = (stack_of(np.hsplit(x, 2), y, np.arange(200) // size) for size in (25, 1))
    assert few.shares((1, 0))[1] > 0.1
    assert list(few.shares_if_better((1, 0))) == [1, 0]
    assert many.shares_if_better((1, 0))[1] > 0.25
