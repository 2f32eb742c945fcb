import numpy as np
import pytest

import fmridecode as fd
from fmridecode.analyses.decoding.verdict import warnings
from fmridecode.analyses.evidence.hrf_delay import best_delay
from tests.support.studies import bids_run, noise

EVENTS = [(10, 10, "a"), (40, 10, "b"), (70, 10, "b"), (100, 10, "a")]


def planted(subject, delay_volumes):
    data = noise(int(subject), 70)
    for onset, _, name in EVENTS:
        first = onset // 2 + delay_volumes
        data["ab".index(name), ..., first : first + 5] += 20
    bids_run("d", subject, data=data, events=EVENTS)


@pytest.mark.parametrize("delay_volumes", [0, 2, 5])
def test_auto_recovers_a_planted_delay(delay_volumes):
    for subject in "123":
        planted(subject, delay_volumes)
    assert best_delay(fd.open_study("d")) == 2 * delay_volumes


@pytest.mark.slow
def test_auto_follows_a_later_haemodynamic_response():
    design = {"subjects": 6, "effect": 2, "resolution": 14, "order": "random"}
    usual, late = (
        best_delay(fd.open_study(fd.simulate(f"d{extra}", extra_delay=extra, **design)))
        for extra in (0, 4)
    )
    assert (usual, late) == pytest.approx((5, 9), abs=0.72)


def test_auto_never_sees_the_test_runs(quick):
    for subject in "123456":
        planted(subject, 1)
    options = {"test_share": 0.6, "validation_share": 0}
    for subject in fd.open_study("d").split(**options)[2].subjects:
        planted(subject, 6)
    assert best_delay(fd.open_study("d")) == 12
    result = quick("d", hrf_delay="auto", model="linear", **options)
    assert result.delay_s([1]) == 2
    assert result.predictions["first_volume"].min() == 6
    assert np.array_equal(fd.evaluate(result).predictions["true"], result.predictions["true"])


def test_a_wrong_delay_is_pointed_out(quick):
    for subject in "1234":
        planted(subject, 5)
    result = quick("d", hrf_delay=2, model="linear", alignment=True)
    assert "best at a delay of 10 s, but 2 s was used" in " ".join(warnings(result))


def test_haxby_onsets_are_already_shifted(public):
    study = fd.open_study(public / "haxby-slice")
    assert {best_delay(train) for train, _, _ in study.folds(4, "run")} <= {0, 2.5}
