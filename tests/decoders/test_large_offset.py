"""A target such as a timestamp is scored and decoded as it would be without its offset."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.neural_network import MLPRegressor
from sklearn.svm import LinearSVR

import fmridecode as fd
from fmridecode.config.loading import load_settings
from fmridecode.decoders.catalogue import decoder_for
from fmridecode.inference.cross_validation import cross_validate
from fmridecode.targets.continuous import Continuous
from tests.support.studies import bids_run, noise, write_table

TARGET = Continuous("time")
OFFSET = 1.7e12
NET = {"epochs": 2, "batch_size": 8, "learning_rate": 0.01}


def measures(y, answers):
    tally = TARGET.tally(y, answers, TARGET.decisions(answers, y.mean()), np.zeros(len(y), int), 1)[
        0
    ]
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


@pytest.mark.parametrize("offset", [5, 1e9])
def test_answers_that_differ_only_by_rounding_have_no_r(pair, offset):
    y = pair[0] + offset
    answers = np.where(y > y.mean(), np.nextafter(y.mean(), np.inf), y.mean())
    assert measures(y, answers)["r"] == 0


def write_study(folder, subjects):
    """One corner brightens with `plain`, and `late` is that plus the offset."""
    for subject in subjects:
        amounts = np.random.default_rng(subject).normal(0, 10, 10).round(2)
        values = noise(subject, 60)
        for index, amount in enumerate(amounts):
            values[0, :2, :, 6 * index : 6 * index + 4] += 2 * amount
        stem = bids_run(folder, str(subject), data=values)
        rows = [(12 * i, 8, "a", x, f"{OFFSET + x:.2f}") for i, x in enumerate(amounts)]
        header = ("onset", "duration", "trial_type", "plain", "late")
        write_table(f"{stem}_events.tsv", header, rows)
    return folder


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_study(tmp_path_factory.mktemp("offset"), range(5))


def outputs(data, target, model, folder, source=None):
    """All that a decoder says of its test samples, and its maps."""
    given = None if isinstance(model, str) else model
    settings = load_settings(model="custom" if given else model, **NET)
    study = fd.open_study(data, hrf_delay=0, block=2, target=target)
    decoder = decoder_for(settings, study.target, given)
    if source is not None:
        decoder = replace(decoder, pretrained=lambda: (source.model, [target]))
    (fold,) = study.make_split(settings).folds
    fitted = cross_validate(decoder, study.samples, [fold]).decoders[1]
    known, test = study.samples.take(fold.known), study.samples.take(fold.test)
    scores = {"fitted": fitted.predict(test), **fitted.paths(test)}
    if fitted.save(folder):
        fitted = type(decoder).load(folder, settings)
        scores["loaded"] = fitted.predict(test)
    if retrainer := fitted.retrainer(known, test):
        scores["retrained"] = retrainer.scores(known.y, TARGET.strata(known.y))
    assert measures(test.y, scores["fitted"])["r"] > 0.5
    return scores, fitted.patterns(test).signed, fitted


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    ["ridge", "svm", Ridge(), "default", pytest.param("linear", marks=pytest.mark.slow)],
    ids=str,
)
def test_a_decoder_only_adds_the_offset(data, model, tmp_path):
    plain, plain_maps, _ = outputs(data, "plain", model, tmp_path)
    late, late_maps, _ = outputs(data, "late", model, tmp_path)
    assert "loaded" in late
    for name, scores in late.items():
        np.testing.assert_allclose(scores - OFFSET, plain[name], atol=0.02, err_msg=name)
    np.testing.assert_allclose(late_maps, plain_maps, atol=1e-3)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("model", [LinearSVR(), MLPRegressor(solver="lbfgs", random_state=0)])
def test_an_estimator_that_does_not_centre_its_target_learns_it(data, model, tmp_path):
    scores = outputs(data, "late", model, tmp_path)[0]["fitted"]
    assert abs(scores.mean() - OFFSET) < 10


@pytest.mark.slow
def test_a_transfer_only_adds_the_offset(data, tmp_path):
    *_, source = outputs(write_study("source", range(5, 9)), "late", "default", tmp_path)
    assert float(source.model(np.zeros((1, *source.model.input_shape[1:])))[0, 0]) == pytest.approx(
        OFFSET
    )
    plain, late = (
        outputs(data, name, "default", tmp_path, source)[0] for name in ("plain", "late")
    )
    np.testing.assert_allclose(late["loaded"] - OFFSET, plain["loaded"], atol=0.5)


@pytest.mark.parametrize("model", ["ridge", pytest.param("default", marks=pytest.mark.slow)])
def test_a_result_has_the_same_r(data, quick, model):
    options = {"model": model, "hrf_delay": 0, "block": 2, "report": False}
    plain, late = (quick(data, target=name, **options).metrics for name in ("plain", "late"))
    assert late["test"]["r"] == pytest.approx(plain["test"]["r"], abs=1e-3)
