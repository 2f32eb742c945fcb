"""The classical decoders against scikit-learn, and what their tuning finds."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC, LinearSVR
from sklearn.utils.class_weight import compute_sample_weight

import fmridecode as fd
from fmridecode.decoders.base import Training
from fmridecode.decoders.linear import decoder as linear, tuning
from fmridecode.decoders.linear.decoder import LinearDecoder
from fmridecode.decoders.linear.features import View
from fmridecode.records import Grid
from fmridecode.samples.base import ArraySamples
from fmridecode.spaces.regions import flat_space
from fmridecode.spaces.volume import VolumeSpace
from fmridecode.targets.classes import Classes
from fmridecode.targets.continuous import Continuous

ALPHA = 20.0
SIZES = pytest.mark.parametrize("n_features", [12, 200], ids=["tall", "wide"])


def samples_of(x, labels, space=None, target=None):
    index = np.arange(len(x))
    table = pd.DataFrame({"run": index // 10, "event": index, "condition": labels, "group": None})
    x = x.reshape(len(x), x.shape[1], -1).astype(np.float32)
    target = target or Classes(tuple(sorted(set(labels))))
    return ArraySamples(
        x, table.assign(subject=table["run"]), space or flat_space(x.shape[1]), target
    )


def uneven(n_features, n=90):
    random = np.random.default_rng(0)
    labels = np.resize([0, 0, 0, 1, 1, 2], n)
    x = random.normal(size=(n, n_features)) + 0.5 * random.normal(size=(3, n_features))[labels]
    return x.astype(np.float32).astype(float), labels


def fitted(name, x, labels, **options):
    return LinearDecoder(name, **options).fit(Training.on(samples_of(x, labels)))


def centred(scores):
    return scores - scores.mean(axis=1, keepdims=True)


@SIZES
@pytest.mark.parametrize("balanced", [True, False])
@pytest.mark.parametrize("name", ["ridge", "svm", "logistic", "lda"])
def test_with_fixed_settings_it_is_scikit_learns(name, balanced, n_features):
    x, labels = uneven(n_features)
    weights = compute_sample_weight("balanced" if balanced else None, labels)
    model, new = fitted(name, x, labels, alpha=ALPHA, balanced=balanced).model, x[::-1] / 2 + x
    if name == "ridge":  # its targets are ±1, and ours 0 and 1
        theirs = RidgeClassifier(ALPHA).fit(x, labels, weights)
        assert np.allclose(2 * model(new) - 1, theirs.decision_function(new), atol=1e-4)
    elif name == "svm":  # liblinear penalises the intercept, unless its feature is large
        theirs = LinearSVC(C=0.5 / ALPHA, dual=False, intercept_scaling=300, tol=1e-10)
        theirs.fit(x, labels, weights)
        assert np.allclose(model(new), theirs.decision_function(new), atol=2e-3)
    elif name == "logistic":
        theirs = LogisticRegression(C=1 / ALPHA, tol=1e-10).fit(x, labels, weights)
        assert np.allclose(centred(model(new)), centred(theirs.decision_function(new)), atol=1e-3)
    else:  # it shrinks by a share towards the mean variance, and we add alpha to the scatter
        priors = np.bincount(labels, weights) / len(x)
        variance = priors @ [x[labels == k].var(axis=0).mean() for k in range(3)]
        share = ALPHA / (ALPHA + len(x) * variance)
        theirs = LinearDiscriminantAnalysis("lsqr", share, priors).fit(x, labels)
        ours, theirs = (s - np.log(priors) for s in (model(new), theirs.decision_function(new)))
        assert np.allclose(centred(ours), (1 - share) * centred(theirs), rtol=1e-4, atol=1e-3)


@SIZES
@pytest.mark.parametrize("name", ["ridge", "svm"])
def test_regression_is_scikit_learns(name, n_features):
    x, _ = uneven(n_features)
    y = x[:, :3].sum(axis=1) + np.random.default_rng(1).normal(size=len(x))
    y = 3 + y / y.std()
    samples = samples_of(x, y, target=Continuous("condition"))
    ours = LinearDecoder(name, alpha=ALPHA).fit(Training.on(samples)).predict(samples)
    loss = {"loss": "squared_epsilon_insensitive", "dual": False, "intercept_scaling": 300}
    svr = LinearSVR(C=0.5 / ALPHA, epsilon=0.1, tol=1e-10, **loss)
    theirs = (Ridge(ALPHA) if name == "ridge" else svr).fit(x, y)
    assert np.allclose(ours[:, 0], theirs.predict(x), atol=2e-3)


def test_selection_is_by_anova():
    x, labels = uneven(200)
    ours = fitted("ridge", x, labels, alpha=ALPHA, balanced=False, view=View(n_selected=20))
    theirs = make_pipeline(SelectKBest(k=20), RidgeClassifier(ALPHA)).fit(x, labels)
    assert np.allclose(2 * ours.model(x) - 1, theirs.decision_function(x), atol=1e-4)


def signal(kind, seed, n=240):
    """Noise on a grid of 12×12×8 with four time points, and a signal that wants one setting."""
    random, labels = np.random.default_rng(seed), np.arange(n) % 2
    x, sign = random.normal(size=(n, 12 * 12 * 8, 4)), (2 * labels - 1)[:, None, None]
    fixed = np.random.default_rng(0)
    if kind == "scattered":
        x += 0.025 * sign * fixed.choice([-1, 1], (x.shape[1], 1))
    elif kind == "sparse":
        x[:, ::97] += 0.18 * sign * fixed.choice([-1, 1], (12, 1))
    elif kind == "smooth":
        x[:, : 12 * 12 * 3] += 0.03 * sign
    else:
        x += 0.04 * sign * fixed.choice([-1, 1], (x.shape[1], 1)) * [1, 1, -1, -1]
    grid = Grid.of((12, 12, 8), np.diag([3, 3, 3, 1]))
    return samples_of(x, labels, VolumeSpace(grid, np.ones(grid.shape, bool)))


@pytest.mark.parametrize(
    ("kind", "chosen"),
    [
        ("scattered", lambda view: not (view.n_selected or view.fwhm_mm or view.every_time_point)),
        ("sparse", lambda view: view.n_selected == 200 and not view.fwhm_mm),
        ("smooth", lambda view: view.fwhm_mm > 3),
        ("biphasic", lambda view: view.every_time_point),
    ],
)
def test_tuning_finds_what_the_signal_needs(kind, chosen):
    decoder, test = LinearDecoder("lda").fit(Training.on(signal(kind, 1))), signal(kind, 2)
    assert chosen(decoder.view), decoder.view
    assert np.mean(decoder.predict(test).argmax(axis=1) == test.y.argmax(axis=1)) > 0.72


def test_beyond_its_budget_it_still_learns_from_every_sample(monkeypatch):
    train, test = signal("scattered", 1, n=1200), signal("scattered", 2, n=600)

    def accuracy(samples):
        scores = LinearDecoder("lda", alpha=1e3).fit(Training.on(samples)).predict(test)
        return np.mean(scores.argmax(axis=1) == test.y.argmax(axis=1))

    exact, few = accuracy(train), accuracy(train.take(np.arange(60)))
    monkeypatch.setattr(linear, "_MOST_RANK", 60)
    sizes, components = [], linear.Components
    monkeypatch.setattr(linear, "Components", lambda x, w: sizes.append(x.size) or components(x, w))
    assert accuracy(train) > exact - 0.02 > few + 0.1
    assert max(sizes) < 0.1 * 1200 * 1152


def test_fits_to_the_same_samples_share_their_search_and_no_others_do(tmp_path, monkeypatch):
    fd.simulate(tmp_path / "d", subjects=2, resolution=30)
    stored = fd.open_study(tmp_path / "d").samples
    moved = stored.table.assign(condition=np.roll(stored.table["condition"], 3))
    calls, components = [], tuning.Components
    monkeypatch.setattr(tuning, "Components", lambda *a: calls.append(1) or components(*a))

    def fit(name, samples):
        calls.clear()
        return LinearDecoder(name).fit(Training.on(samples)).model.weights, len(calls)

    fit("lda", stored)
    assert fit("lda", stored.take(np.arange(len(stored))))[1] == 0
    for name, samples, shares in (
        ("svm", stored, True),
        ("lda", replace(stored, table=moved), False),
        ("lda", stored.take(np.arange(1, len(stored))), False),
    ):
        values = samples.read(np.arange(len(samples)))
        apart = ArraySamples(values, samples.table, samples.space, samples.target)
        (ours, cost), (expected, full_cost) = fit(name, samples), fit(name, apart)
        assert np.allclose(ours, expected, atol=1e-3 * np.abs(expected).max())
        assert (cost < full_cost) == shares


def test_with_one_sample_of_each_class_lda_is_ridge():
    x, new = np.random.default_rng(0).normal(size=(2, 6, 40)).astype(np.float32)
    lda = fitted("lda", x, np.arange(6), alpha=ALPHA)
    expected = Ridge(alpha=ALPHA).fit(x, np.eye(6)).predict(new)
    np.testing.assert_allclose(lda.model(new), expected, atol=1e-4)
    assert lda.choices["as_ridge"]
    assert "as_ridge" not in fitted("lda", np.r_[x, new], np.arange(12) % 6, alpha=ALPHA).choices
