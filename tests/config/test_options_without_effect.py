"""Options that cannot apply are named, from the declarations of the settings."""

from pathlib import Path

import pytest

import fmridecode as fd
from fmridecode.analyses import decoding, group, regions, rsa, searchlight, timecourse
from fmridecode.config.applicability import unused_options
from fmridecode.config.commands import EVALUATE, names_taken
from fmridecode.config.settings import OPTIONS, FitSettings, NetSettings, Settings, names_of
from tests.support.signals import block_study, ridge

TRAIN = names_taken(decoding.OPTIONS)


def unused(is_net=True, **values):
    warnings = unused_options(Settings(**values), "train", TRAIN, is_net)
    return [warning.split()[2] for warning in warnings]


def test_some_question_takes_every_setting():
    questions = decoding, regions, searchlight, rsa, timecourse, group
    assert names_taken(EVALUATE, *(question.OPTIONS for question in questions)) >= set(OPTIONS)


def test_every_setting_of_fitting_declares_what_it_needs():
    free = {name for name in names_of(NetSettings, FitSettings) if OPTIONS[name].needs is None}
    assert free == {"model", "from_model", "refit"}


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({"is_net": False, "model": "svm", "width": 4, "cnn": "2d"}, ["cnn", "width"]),
        ({"is_net": False, "validation_share": 0.3, "seed": 1}, ["validation_share"]),
        ({"width": 4, "validation_share": 0.3, "test_share": 0.5}, []),
        ({"folds": 3, "test_share": 0.5}, ["test_share"]),
        ({"within": "subject", "test_share": 0.5}, ["test_share"]),
        ({"patience": 2, "validation_share": 0}, ["patience"]),
        ({"decay_epochs": [2], "decay_factor": 0.5, "schedule": "plateau"}, ["decay_epochs"]),
        ({"target": "x", "class_weights": False}, ["class_weights"]),
        (
            {"master": "yarn", "keys": "k", "trust_network": True},
            ["keys", "trust_network", "master"],
        ),
    ],
)
def test_needs(values, expected):
    assert sorted(unused(**values)) == sorted(expected)


@pytest.mark.parametrize(
    "values",
    [
        {"alpha": 1},
        {"freeze": "body"},
        {"workers": 2},
        {"radius": 4},
        {"lags": "0:4"},
        {"model_rdms": "column:x"},
    ],
)
def test_one_that_would_make_another_analysis_is_refused(values):
    with pytest.raises(fd.InputError, match=f"{next(iter(values))}.* cannot apply"):
        unused(**values)


def test_a_results_own_settings_raise_no_warning():
    first = ridge(block_study("d", "123"), folds=3)
    again = fd.train(config=first.folder / "config.toml", report=False, quiet=True)
    assert again.metrics["warnings"] == first.metrics["warnings"] == []


def test_the_functions_that_use_a_model_name_theirs_too(caplog):
    result = ridge(block_study("d", "123"), folds=3)
    fd.evaluate(result, epochs=3, batch_size=4, resolution=6, smooth=0, report=False)
    fd.explain(result, out="elsewhere", model="lda")
    fd.predict(result, "d/0.nii", folds=2, strategy="mirrored")
    named = [m.split()[2] for m in caplog.messages if "has no effect" in m]
    assert named == ["resolution", "epochs", "batch_size", "model", "out", "folds", "strategy"]
    assert not Path("elsewhere").exists()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"permutations": 10**6 + 1}, "permutations"),
        ({"tune": {"block": [*range(1, 102)], "smooth": [*range(100)]}}, "10,100 combinations"),
        ({"split": "time", "folds": 10**9}, "fewer --folds"),
        ({"strategy": "mirrored", "workers": 10**6}, "workers"),
        ({"shard": "1/" + "9" * 30, "out": "out"}, "I/N"),
    ],
)
def test_limits(options, words):
    with pytest.raises(fd.InputError, match=words):
        ridge(block_study("d", "123"), **options)
