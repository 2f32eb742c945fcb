"""A target such as a timestamp is scored and decoded as it would be without its offset."""

import numpy as np
import pytest

from fmridecode.targets.classes import Classes
from fmridecode.targets.continuous import Continuous

TARGET = Continuous("time")


def measures(y, answers):
    tally = TARGET.tally(y, answers, np.zeros(len(y), int))[0]
    return {name: float(value) for name, value in TARGET.measure(tally).items()}


@pytest.fixture
def pair():
    y, error = 10 * np.random.default_rng(0).standard_normal((2, 60, 1))
    return y, y + error


@pytest.mark.parametrize("offset", [0, 1e9, -1.7e12])
def test_the_measures_ignore_an_offset(pair, offset):
    y, answers = pair
    expected = {
        "r": np.corrcoef(y.T, answers.T)[0, 1],
        "r2": 1 - np.mean((y - answers) ** 2) / y.var(),
        "mae": np.abs(y - answers).mean(),
    }
    assert measures(y + offset, answers + offset) == pytest.approx(expected, rel=1e-4)


def test_tallies_of_one_origin_add_up(pair):
    y, answers = (values + 1e9 for values in pair)
    halves = zip(np.split(y, 2), np.split(answers, 2), strict=True)
    total = sum(TARGET.tally(*half, np.zeros(30, int), TARGET.origin(y))[0] for half in halves)
    assert TARGET.measure(total) == pytest.approx(measures(y, answers))
    assert Classes(("a", "b")).origin(np.eye(2)) == 0


@pytest.mark.parametrize("offset", [5, 1e9])
def test_answers_that_differ_only_by_rounding_have_no_r(pair, offset):
    y = pair[0] + offset
    answers = np.where(y > y.mean(), np.nextafter(y.mean(), np.inf), y.mean())
    assert measures(y, answers)["r"] == 0
