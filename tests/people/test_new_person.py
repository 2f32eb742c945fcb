"""A saved result takes a new person's own samples: in `evaluate`, `predict` and a stream."""

import json

import numpy as np
import pytest

import fmridecode as fd
from fmridecode.errors import InputError
from tests.support.people import edited, write_people, write_viewers
from tests.support.studies import NO_EVIDENCE

RIDGE = {"model": "ridge", "alpha": 20, "report": False, "quiet": True, "folds": 2, **NO_EVIDENCE}
WAYS = {
    "calibrate": ({"own": 1.0}, {"calibrate": "run=1", "where": "common=no"}, "run == '1'"),
    "hyperalign": (
        {"turned": 2.0},
        {"hyperalign": "procrustes", "hyperalign_on": "common=yes"},
        "common == 'yes'",
    ),
}
FILM = {"hyperalign": "srm", "hyperalign_on": "task=film", "hrf_delay": 0}


@pytest.mark.parametrize("way", WAYS)
def test_new_maps_are_decoded_by_their_own_samples_wherever_those_are(way):
    signal, options, is_own = WAYS[way]
    result = fd.train(write_people(subjects=8, **signal), **RIDGE, **options)
    again = fd.evaluate(result, report=False).predictions.sort_values(["run", "event"])
    own = result.predictions.sort_values(["run", "event"])
    np.testing.assert_allclose(again["d_a"], own["d_a"], atol=1e-3)

    new = write_people("new", subjects=2, first=20, **signal)
    together = fd.evaluate(result, new, report=False)
    assert together.metrics["test"]["accuracy"] > 0.8
    assert len(together.predictions) == {"calibrate": 16, "hyperalign": 32}[way]
    theirs = edited(new, lambda table: table.query(is_own), "own.tsv")
    rest = edited(new, lambda table: table.query(f"not ({is_own})"), "rest.tsv")
    for data in (rest, new):  # what is given twice is still not scored
        apart = fd.evaluate(result, data, own_data=theirs, report=False).predictions
        np.testing.assert_allclose(apart["d_a"], together.predictions["d_a"], atol=1e-3)
    blind = edited(rest, lambda t: t.query("common == 'no'").drop(columns="condition"), "blind.tsv")
    predicted = fd.predict(result, blind, own_data=theirs).predictions
    np.testing.assert_allclose(predicted["d_a"], together.predictions["d_a"], atol=1e-3)

    maps = np.load("new/maps.npy")[20:28]
    loose = fd.predict(result, maps, own_data=fd.open_study(theirs, subjects="s20")).predictions
    wanted = together.predictions.query("run == 'sub-s20_run-2'")
    np.testing.assert_allclose(loose["d_a"], wanted["d_a"], atol=1e-3)
    with pytest.raises(InputError, match="own-data is of subject s20, s21"):
        fd.predict(result, maps, own_data=theirs)


def test_without_their_samples_a_person_gets_the_group_or_a_refusal():
    data, new = write_people(shared=1.0), write_people("new", 1, shared=1.0, first=9)
    rest = edited(new, lambda table: table.query("run == '2' and common == 'no'"))
    calibrated = fd.train(data, **RIDGE, **WAYS["calibrate"][1])
    plain = fd.train(data, **RIDGE, where="common=no")
    ours, theirs = (fd.evaluate(each, rest, report=False) for each in (calibrated, plain))
    np.testing.assert_allclose(ours.predictions["d_a"], theirs.predictions["d_a"], atol=1e-4)
    assert "s9 has no calibration samples" in ours.metrics["warnings"][-1]
    other = fd.evaluate(calibrated, new, calibrate="run=2", report=False)
    assert set(other.predictions["run"]) == {"sub-s9_run-1"}
    with pytest.raises(InputError, match="trained without --calibrate"):
        fd.evaluate(plain, new, calibrate="run=1")
    aligned = fd.train(data, **RIDGE, **WAYS["hyperalign"][1])
    with pytest.raises(InputError, match="--own-data"):
        fd.evaluate(aligned, rest)
    with pytest.raises(InputError, match="each was aligned to the others"):
        fd.explain(aligned, bootstrap=20)


@pytest.mark.parametrize("way", ["hyperalign", "calibrate", "both"])
def test_a_stream_gives_what_predict_gives_for_the_run(way):
    calibration = {"calibrate": "run=1", "task": "objects", "hrf_delay": 0}
    options = {"hyperalign": FILM, "calibrate": calibration, "both": FILM | calibration}[way]
    result = fd.train(write_viewers(), **RIDGE, **options, causal=True, time_constant=120)
    new, run = write_viewers("new", subjects=1, first=30), "new/sub-30_objects2.npy"
    own = edited(new, lambda table: table[:2])
    own = "new/sub-30_film1.npy" if way == "hyperalign" else own
    batch = fd.predict(result, run, own_data=own).probabilities
    stream = result.stream(own_data=own)
    live = {
        answer.name: answer["a"] for v in np.load(run) if (answer := stream.push(v)) is not None
    }
    np.testing.assert_allclose([*live.values()], batch["p_a"][[*live]], atol=1e-3)
    true = fd.open_study(new, task="objects", runs=2, hrf_delay=0).table["condition"]
    assert (batch["predicted"] == true)[8:].mean() > 0.8
    if way == "hyperalign":
        for attempt in (result.stream, lambda: fd.predict(result, run)):
            with pytest.raises(InputError, match="--own-data"):
                attempt()
    else:
        with pytest.raises(InputError, match="is in --own-data too"):
            fd.predict(
                result, run.replace("2.", "1."), events="new/sub-30_objects1.tsv", own_data=own
            )


@pytest.mark.slow
def test_the_commands_take_a_persons_film(cli):
    data, new = write_viewers(shape=(4, 4, 3)), write_viewers("new", 1, (4, 4, 3), first=30)
    fd.train(data, **RIDGE, **FILM, causal=True, time_constant=120, refit=True, out="result")
    said = cli("evaluate", "result", "--data", new, "--no-report")
    assert "mapped them into the common space" in said.out
    with open("result/evaluations/evaluation/metrics.json") as stream:
        assert json.load(stream)["test"]["accuracy"] > 0.8
    film = ("--own-data", "new/sub-30_film1.nii")
    assert "episode" in cli("predict", "result", "new/sub-30_objects2.nii", *film).out
    assert "Give them with --own-data" in cli("predict", "result", "--watch", ".").err


def test_own_data_of_one_kind_leaves_the_other_to_the_data(caplog):
    both = WAYS["hyperalign"][1] | {"calibrate": "run=1"}
    result, new = (
        fd.train(write_people(turned=1.0), **RIDGE, **both),
        write_people("new", 1, first=9),
    )
    together = fd.evaluate(result, new, report=False).predictions
    aligning = edited(new, lambda table: table.query("common == 'yes'"), "own.tsv")
    apart = fd.evaluate(result, new, own_data=aligning, report=False)
    np.testing.assert_allclose(apart.predictions["d_a"], together["d_a"], atol=1e-4)
    assert any("from the same runs" in said for said in apart.metrics["warnings"])
    assert len(fd.predict(result, new).predictions) == 8 and "Left out: 8 samples" in caplog.text
    for options, message in [
        ({"calibrate": "rnu=1"}, "no such column"),
        ({"own_data": new, "calibrate": "run=7"}, "run=7 matches no sample"),
        ({"own_data": aligning, "hyperalign_on": "comon=yes"}, "comon=yes matches no sample"),
        ({"own_data": "nope.tsv"}, "does not exist"),
    ]:
        with pytest.raises(InputError, match=message):
            fd.evaluate(result, new, **options)


def test_own_data_cannot_cut_a_run_of_betas_apart():
    result = fd.train(write_people(), **RIDGE, **WAYS["calibrate"][1])
    new = write_people("new", 1, first=9)
    first, second = (edited(new, lambda t, k=k: t[k : k + 4], f"{k}.tsv") for k in (0, 4))
    with pytest.raises(InputError, match="would then decode even noise"):
        fd.evaluate(result, second, own_data=first)
    later = edited(second, lambda table: table.assign(session=2))
    assert fd.evaluate(result, later, own_data=first, report=False).metrics["test"]["n"] == 4
