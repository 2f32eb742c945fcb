"""One suite that every decoder passes, on classes and on a continuous target."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression, Ridge

import fmridecode as fd
from fmridecode.config.loading import load_settings
from fmridecode.decoders.base import Training
from fmridecode.decoders.catalogue import decoder_for
from fmridecode.inference.cross_validation import cross_validate
from tests.support.studies import bids_run, noise, write_table

NET = {"epochs": 6, "batch_size": 8, "learning_rate": 0.01}
DECODERS = [
    *((name, None) for name in ("lda", "svm", "ridge", "logistic", LogisticRegression())),
    *((name, "amount") for name in ("svm", "ridge", Ridge())),
    ("gnb", None),
    ("default", None),
    pytest.param(("linear", None), marks=pytest.mark.slow),
    pytest.param(("default", "amount"), marks=pytest.mark.slow),
]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Class `a` is bright at x = 0 and `b` at x = 3, and `amount` is 100 for `a` and 90 for `b`."""
    folder = tmp_path_factory.mktemp("contract")
    for subject in range(5):
        names = np.random.default_rng(subject).permutation([*"ab"] * 5)
        values = noise(subject, 60)
        for index, name in enumerate(names):
            values[3 * (name == "b"), :2, :, 6 * index : 6 * index + 4] += 20
        stem = bids_run(folder, str(subject), data=values)
        rows = [(12 * i, 8, name, 90 + 10 * (name == "a")) for i, name in enumerate(names)]
        write_table(f"{stem}_events.tsv", ("onset", "duration", "trial_type", "amount"), rows)
    return folder


class Case:
    def __init__(self, data, model, target):
        given = None if isinstance(model, str) else model
        self.settings = load_settings(model="custom" if given else model, **NET)
        self.study = fd.open_study(data, hrf_delay=0, block=2, target=target)
        self.decoder = decoder_for(self.settings, self.study.target, given)
        (self.fold,) = self.study.make_split(self.settings).folds
        self.tested = cross_validate(self.decoder, self.study.samples, [self.fold])
        self.fitted, self.test = self.tested.decoders[1], self.study.samples.take(self.fold.test)
        self.scores = self.fitted.predict(self.test)


@pytest.fixture(scope="module", params=DECODERS, ids=str)
def case(request, data):
    return Case(data, *request.param)


def test_it_and_each_of_its_paths_learn(case):
    target = case.study.target
    assert case.scores.shape == case.test.y.shape
    for table in (case.tested.predictions, *case.tested.paths.values()):
        true, predicted = (target.encode(table[name]) for name in ("true", "predicted"))
        assert np.mean(np.abs(true - predicted)) < 0.4 * true.std()


def test_a_prediction_depends_on_its_own_sample_alone(case):
    rows = np.array([7, 2, 3])
    some = case.test.take(rows)
    unlabelled = replace(some, table=some.table.assign(condition="?", amount=np.nan))
    assert np.allclose(case.fitted.predict(unlabelled), case.scores[rows], atol=1e-3)


def test_it_saves_and_loads_without_a_pickle(case, tmp_path, monkeypatch):
    path = case.fitted.save(tmp_path)
    for name in ("load", "loads", "Unpickler"):
        monkeypatch.setattr(f"pickle.{name}", None)
    loaded = type(case.decoder).load(tmp_path, case.settings)
    assert np.allclose(loaded.predict(case.test), case.scores, atol=1e-5)
    path.write_bytes(b"PK")
    with pytest.raises(fd.InputError, match=f"{path.name} is damaged"):
        type(case.decoder).load(tmp_path, case.settings)


def test_its_maps_are_positive_where_there_is_more_signal(case):
    image = case.study.to_image(case.fitted.patterns(case.test).signed[:, 0]).get_fdata()
    assert image[0, :2].mean() > abs(image[1:3].mean()) and image[3, :2].mean() < 0


def test_it_repeats_and_retrains_as_it_was_fitted(case):
    known = case.study.samples.take(case.fold.known)
    if (retrainer := case.fitted.retrainer(known, case.test)) is None:
        assert case.decoder.is_iterative
        return
    decode = case.study.target.decode
    again = case.decoder.fit(Training.on(known)).predict(case.test)
    assert np.allclose(again, case.scores, atol=1e-6)
    retrained, flipped = (
        retrainer.scores(y, known.target.strata(y)) for y in (known.y, np.roll(known.y, 2, axis=0))
    )
    pd.testing.assert_series_equal(
        pd.Series(decode(retrained)), pd.Series(decode(case.scores)), atol=1e-2, check_dtype=False
    )
    assert not np.allclose(flipped, retrained, atol=0.1)
