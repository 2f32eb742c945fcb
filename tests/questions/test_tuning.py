"""`[tune]` chooses inside each fold, and everything after it uses that fold's choice."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fmridecode as fd
from fmridecode.analyses.decoding import tuning
from tests.support.studies import bids_run, noise

ONSETS = range(0, 192, 24)
EVENTS = [(onset, 8, "ab"[number % 2]) for number, onset in enumerate(ONSETS)]
RIDGE = {"model": "ridge", "alpha": 1.0, "split": "run", "folds": 2, "report": False}


def study(*lags_s):
    """One subject, whose runs respond after these lags."""
    for run, lag_s in enumerate(lags_s, 1):
        data = noise(run, 104)
        for onset, _, condition in EVENTS:
            first = (onset + lag_s) // 2
            data[:2, ..., first : first + 4] += 12 if condition == "a" else -12
        bids_run("d", run=run, data=data, events=EVENTS)
    return "d"


def test_a_fold_chooses_without_its_test_runs(quick):
    result = quick(study(2, 2, 12, 12), tune={"hrf_delay": [2, 12]}, **RIDGE)
    assert [result.chosen(fold) for fold in (1, 2)] == [{"hrf_delay": 12}, {"hrf_delay": 2}]
    assert result.accuracy < 0.75


@pytest.mark.slow
def test_each_folds_choice_serves_its_test_its_baselines_and_later_commands(quick, monkeypatch):
    wanted = {1: {"block": 2, "smooth": 4}, 2: {"block": 4, "smooth": 0}}
    monkeypatch.setattr(tuning, "_inner_score", lambda _, f, values: values == wanted[f.number])
    options = {**RIDGE, "hrf_delay": 2, "baselines": "lda", "controls": "time", "permutations": 9}
    lists = {"block": [2, 4], "smooth": [0, 4]}
    result = quick(study(2, 2, 2, 2), tune=lists, **options | {"report": True})
    assert "<td>1</td><td>block 2, smooth 4</td>" in (result.folder / "report.html").read_text()
    assert result.metrics["baselines"]["lda"]["n"] == result.metrics["test"]["n"] == 32 + 16
    pd.testing.assert_frame_equal(fd.evaluate(result).predictions, result.predictions, atol=1e-5)
    assert any(fd.explain(result).glob("*.nii.gz"))
    for fold, run in ((1, 1), (2, 3)):
        plain = quick("d", **RIDGE, hrf_delay=2, **wanted[fold])
        bold = f"d/sub-01/func/sub-01_task-x_run-{run}_bold.nii.gz"
        ours, theirs = (r.predictions.query(f"fold == {fold}")["p_a"] for r in (result, plain))
        assert np.allclose(ours, theirs)
        ours, theirs = (fd.predict(r, bold).probabilities["p_a"] for r in (result, plain))
        assert np.allclose(ours, theirs)


def test_it_resumes_after_the_last_whole_trial(quick, monkeypatch):
    real, tried = tuning._inner_score, []

    def failing(job, fold, values):
        tried.append((fold.number, values["hrf_delay"]))
        if len(tried) == 2:
            raise KeyboardInterrupt
        return real(job, fold, values)

    monkeypatch.setattr(tuning, "_inner_score", failing)
    Path("s.toml").write_text("[tune]\nhrf_delay = [12, 2]\n")
    with pytest.raises(KeyboardInterrupt):
        quick(study(2, 2, 2, 2), config="s.toml", out="out", **RIDGE)
    result = fd.train(out="out", resume=True, quiet=True, report=False)
    assert tried == [(1, 12), (1, 2), (1, 2), (2, 12), (2, 2)]
    assert result.accuracy > 0.9


@pytest.mark.slow
def test_a_net_is_trained_with_what_was_chosen(quick):
    lists = {"learning_rate": [1e-30, 0.01], "smooth": [3]}
    options = {"model": "linear", "hrf_delay": 2, "validation_share": 0, "report": False}
    result = quick(study(2, 2, 2), tune=lists, epochs=2, **options)
    assert result.history["learning_rate"][0] == pytest.approx(0.01)
    again = quick("d", from_model=result.folder, seed=1, folds=3, **options)
    assert again.settings.smooth == 3
    assert set(again.predictions["run"]) == set(result.predictions["run"])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"tune": {"width": [2]}}, "width here: ridge is not a net"),
        ({"tune": {"blocks": [2]}}, "Did you mean 'block'"),
        ({"tune": {"block": [0]}}, "tune"),
        ({"tune": {"block": [2]}, "hrf_delay": "auto"}, "list the delays"),
        ({"tune": {"block": [2]}}, "two runs outside each test"),
    ],
)
def test_refusals(quick, options, words):
    with pytest.raises(fd.InputError, match=words):
        quick(study(2, 2), **RIDGE, **options)
