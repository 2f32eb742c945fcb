"""`make_result`, against the user's own predictions and against `train` on the same split."""

import shutil

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression, Ridge

import fmridecode as fd
from tests.support.signals import N_FEATURES, block_study, write_maps
from tests.support.studies import NO_EVIDENCE, write_manifest

BARE = {"quiet": True, "report": False, **NO_EVIDENCE}


def fitted(*studies, model=None):
    x, y = (
        np.concatenate(own) for own in list(zip(*(s.arrays() for s in studies), strict=True))[:2]
    )
    return (model or LogisticRegression()).fit(x, y)


@pytest.fixture
def study():
    return fd.open_study(block_study("d", [1, 1, 2, 2, 3, 3, 4, 4], 0.25))


@pytest.mark.slow
def test_an_estimator_gets_all_that_train_gives(study):
    train, validation, test = study.split()
    model = fitted(train, validation)
    result = fd.make_result(
        model, [train, validation], test, out="own", permutations=19, quiet=True
    )
    expected = model.predict_proba(test.arrays()[0])[:, 0]
    assert np.allclose(result.predictions["p_a"], expected, atol=1e-5)
    ours = fd.train(study, model="gnb", report=False, quiet=True).metrics
    for name in ("svm", "lda"):
        assert result.metrics["baselines"][name]["accuracy"] == ours["baselines"][name]["accuracy"]
    assert result.metrics["controls"]["time"]["accuracy"] == ours["controls"]["time"]["accuracy"]
    assert result.metrics["permutation"]["retrained"]["model"] == "LogisticRegression"
    assert not any(result.record["audit"].values())
    assert set(result.splits["part"]) == {"train", "validation", "test"}
    methods = (result.folder / "methods.md").read_text()
    assert "did not see the training" in methods and "at random" not in methods
    assert "not observed" in (result.folder / "report.html").read_text()
    assert (result.folder / "maps/a.nii.gz").exists()
    assert np.allclose(fd.predict("own", test).predictions["p_a"], expected, atol=1e-5)
    assert fd.evaluate("own", report=False).metrics["test"]["accuracy"] == result.accuracy
    with pytest.raises(fd.InputError, match="learned from"):
        fd.predict("own", train.runs[0].bold, events=train.runs[0].events_path)


def keras_net(shape, *layers, **head):
    import keras

    keras.utils.set_random_seed(0)
    last = keras.layers.Dense(2, **head)
    return keras.Sequential([keras.Input(shape), *layers, keras.layers.Flatten(), last])


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["default", "scores", "2d", "lambda"])
def test_a_keras_model_is_tested_and_left_as_it_is(kind):
    import keras

    study = fd.open_study(
        block_study("d", [1, 2, 3], 0.5), causal=True, cnn="2d" if kind == "2d" else "3d"
    )
    train, validation, test = study.split()
    with train.flow(prefetch=0) as flow, test.flow(1000, prefetch=0) as held_out:
        shape, ((x, _),) = flow.sample_shape, held_out
        model = keras_net(shape, *[keras.layers.Lambda(lambda x: 2 * x)] * (kind == "lambda"))
        model.compile("adam", keras.losses.CategoricalCrossentropy(from_logits=True))
        if kind == "default":
            model = fd.build_model("3d", shape, 2)
        model.train_on_batch(*next(iter(flow)))
    before = np.asarray(model(x))
    result = fd.make_result(model, [train, validation], test, maps=True, **BARE)
    scores = np.log(before) if kind == "default" else before
    difference = (scores[:, 0] - scores[:, 1]).reshape(len(test), -1).mean(axis=1)
    assert np.allclose(result.predictions["d_a"], difference, atol=1e-4)
    assert np.array_equal(model(x), before) and (result.folder / "maps/a.nii.gz").exists()
    assert not result.metrics["paths"]
    if kind == "lambda":
        assert any("holds no model" in warning for warning in result.metrics["warnings"])
    else:
        assert np.allclose(fd.predict(result, test).predictions["d_a"], difference, atol=1e-4)
        assert result.stream().push(np.ones((4, 5, 3))) is not None


@pytest.mark.slow
def test_our_estimators_numbered_labels_and_regression(study):
    train, _, test = study.split(validation_share=0)
    for model in (
        fd.Classifier("lda", study),
        fd.Classifier("ridge", alpha=1e4),
        fd.Classifier("gnb"),
    ):
        result = fd.make_result(fitted(train, model=model), train, test, **BARE)
        expected = model.predict_proba(test.arrays()[0])[:, 0]
        assert np.allclose(fd.predict(result, test).predictions["p_a"], expected, atol=1e-4)
    numbered = LogisticRegression().fit(train.arrays()[0], train.labels)
    result = fd.make_result(numbered, train, test, **BARE)
    assert result.accuracy == pytest.approx(numbered.score(test.arrays()[0], test.labels))
    values = np.random.default_rng(0).normal(size=(20, N_FEATURES))
    ages = fd.open_study(write_maps("m", values, subject=range(20), age=values[:, 0]), target="age")
    train, _, test = ages.split(validation_share=0)
    result = fd.make_result(model := fitted(train, model=Ridge()), train, test, **BARE)
    assert np.allclose(result.predictions["predicted"], model.predict(test.arrays()[0]), atol=1e-5)


def test_studies_that_were_opened_apart(study):
    train, test = (fd.open_study("d", subjects=names) for names in ("1,2,3", "4"))
    other = fd.open_study(block_study("other", [8, 9], 0.25, seed=3))
    for own in (test, other):
        result = fd.make_result(model := fitted(train), train, own, **BARE)
        assert result.accuracy == pytest.approx(model.score(*own.arrays()[:2]))
        assert fd.evaluate(result, report=False).metrics["test"]["n"] == len(own)
        assert fd.predict(result, train).predictions["learned"].all()


@pytest.mark.parametrize("by", ["run", "time"])
def test_a_split_within_people_is_named_as_such(study, by):
    train, validation, test = study.split(by)
    result = fd.make_result(fitted(train), [train, validation], test, **BARE)
    assert result.record["split_by"] == by and result.record["audit"]["subjects"]
    assert len(result.predictions) == len(test)


def test_overlaps_are_refused(study):
    (train, _, test), (other, _, _) = study.folds(2)
    model, names = fitted(train), [run.name for run in study.runs]
    shutil.copytree("d", "copy")
    copy = write_manifest(
        "copy/runs.tsv", {"bold": train.runs[0].name, "subject": 9, "events": "0.tsv"}
    )
    write_manifest(
        "f.tsv", *({"subject": s, "family": f} for s, f in zip("1234", "xxyz", strict=True))
    )
    related = fd.open_study("d", groups="f.tsv")
    for trained_on, tested, cause in (
        (train, train, "overlaps"),
        (study, test, "overlaps"),
        ([train, other], test, "overlaps"),
        (train, fd.open_study("d"), "overlaps"),
        (study.only(names[:3]), study.only(names[3:]), "subject 2.*split='run'"),
        (related.only(names[:2]), related.only(names[2:]), "subject 2 or from a relative"),
        (train, fd.open_study(copy), "leak"),
    ):
        with pytest.raises(fd.InputError, match=cause):
            fd.make_result(model, trained_on, tested, out="r", **BARE)
    assert fd.make_result(model, study.only(names[:3]), study.only(names[3:]), split="run", **BARE)


def test_other_refusals(study):
    train, _, test = study.split()
    model, x = fitted(train), train.arrays()[0]
    reopened = {"subjects": test.subjects}
    for own, tested, cause in (
        (LogisticRegression(), test, "not fitted"),
        ("lda", test, "fd.train"),
        (LogisticRegression().fit(x[:, :9], train.labels), test, "9 features"),
        (LogisticRegression().fit(x, train.labels + 1), test, "classes 1"),
        (keras_net((7,)), test, "shape"),
        (model, fd.open_study("d", smooth=5, **reopened), "smooth"),
        (model, fd.open_study("d", resolution=4, **reopened), "other features"),
        (model, fd.open_study("d", where="subject=4"), "where"),
        (model, "d", "is a study"),
    ):
        with pytest.raises(fd.InputError, match=cause):
            fd.make_result(own, train, tested, **BARE)
    with pytest.raises(fd.InputError, match="folds"):
        fd.make_result(model, train, test, folds=3)


@pytest.mark.slow
def test_a_net_without_an_input_layer_and_with_sigmoids(study):
    import keras

    train, _, test = study.split(validation_share=0)
    model = keras.Sequential([keras.layers.Flatten(), keras.layers.Dense(2, "softmax")])
    with test.flow(1000, prefetch=0) as flow:
        ((x, _),) = flow
    for own in (model, keras_net(x.shape[1:], activation="sigmoid")):
        own(x[:7])  # which fixes the first one's batch size
        expected = np.asarray(own(x))
        result = fd.make_result(own, train, test, **BARE)
        assert np.allclose(
            result.predictions["p_a"], expected[:, 0] / expected.sum(axis=1), atol=1e-5
        )


def test_interleaved_samples_are_no_split_by_time(study):
    even, odd = (study.take(np.arange(start, len(study), 2)) for start in (0, 1))
    for split in ("time", "run"):
        with pytest.raises(fd.InputError, match="overlaps"):
            fd.make_result(fitted(even), even, odd, split=split, **BARE)


def test_lss_betas_may_be_split_by_session_as_in_train():
    data = block_study("d", [1] * 4, session=[1, 1, 2, 2])
    train, _, test = fd.open_study(data, samples="lss").split("session")
    result = fd.make_result(model := fitted(train), train, test, **BARE)
    assert result.accuracy == pytest.approx(model.score(*test.arrays()[:2]))
