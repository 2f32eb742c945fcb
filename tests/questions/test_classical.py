"""Classical decoders, users' estimators, nets and loaders, through the whole of `train`."""

import sys
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from nilearn import masking
from sklearn.linear_model import RidgeClassifier
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import SVC

import fmridecode as fd
from fmridecode.analyses.decoding.verdict import verdict
from tests.support.processes import succeed
from tests.support.studies import bids_run, noise, write_table

EVENTS = [(8 * n, 6, "ab"[n % 3 == 0]) for n in range(9)]
BARE = {"hrf_delay": 0, "report": False}


@pytest.fixture
def planted():
    """Four subjects, uneven classes, and a weak signal, so that decoders make mistakes."""
    for subject in range(4):
        values = noise(subject)
        for onset, _, name in EVENTS:
            values[0, :, :, onset // 2 : onset // 2 + 3] += 5 * (name == "a")
        bids_run("d", str(subject), data=values, events=EVENTS)
    return fd.open_study("d", hrf_delay=0)


def by_hand(study, estimator, **options):
    x, y, groups = study.arrays(**options)
    return cross_val_predict(estimator, x.astype(float), y, groups=groups, cv=LeaveOneGroupOut())


def in_order(result):
    return list(result.predictions.sort_values(["run", "first_volume"])["predicted"])


@pytest.mark.parametrize("balanced", [True, False])
def test_ridge_with_alpha_is_scikit_learns(planted, quick, balanced):
    result = quick("d", model="ridge", alpha=30, folds="all", class_weights=balanced, **BARE)
    theirs = RidgeClassifier(30, class_weight="balanced" if balanced else None)
    assert in_order(result) == list(by_hand(planted, theirs))
    assert set(result.splits["part"]) == {"train", "test"} and len(result.folds) == 4
    assert not (result.folder / "report.html").exists() and not (result.folder / "figures").exists()


WITHOUT_KERAS = """
import sys, fmridecode as fd
result = fd.train("d", model="lda", hrf_delay=0, folds=2, permutations=19, maps=True, out="r")
fd.evaluate(result), fd.explain(result)
fd.predict(result, "d/sub-0/func/sub-0_task-x_run-1_bold.nii.gz")
print(sorted(sys.modules.keys() & {"tensorflow", "keras"}))
"""


@pytest.mark.slow
def test_the_whole_result_needs_no_keras(planted, cli):
    assert succeed(sys.executable, "-c", WITHOUT_KERAS) == "[]\n"
    result = fd.open_result("r")
    retrained = result.metrics["permutation"]["retrained"]
    assert (retrained["model"], retrained["approximate"]) == ("lda", False)
    assert retrained["balanced_accuracy"] == pytest.approx(
        result.metrics["test"]["balanced_accuracy"]
    )
    assert result.metrics["permutation"]["approximate"] and list(result.metrics["baselines"]) == [
        "svm"
    ]
    page = Path("r/report.html").read_text()
    assert page.index("shrinkage LDA retrained") < page.index("which is approximate")
    assert "activation patterns" in page and "Learning curves" not in page
    assert Path("r/evaluations/evaluation/predictions.tsv").read_text().count("\n") == 109
    with np.load("r/fold-1/model.npz", allow_pickle=False) as stored:
        assert stored["weights"].shape == (60, 1, 2)
    assert "among the trained classes only" in cli("predict", "r", planted.runs[0].bold).out


def test_any_estimator(planted, quick):
    estimator = make_pipeline(StandardScaler(), SVC())
    result = quick("d", model=estimator, folds="all", permutations=9, maps=True, hrf_delay=0)
    assert in_order(result) == list(by_hand(planted, estimator))
    assert in_order(fd.evaluate(result.folder)) == in_order(result)
    assert result.metrics["permutation"]["retrained"]["model"] == "Pipeline"
    assert list(result.model().classes_) == ["a", "b"] and not hasattr(estimator, "classes_")
    with pytest.raises(fd.InputError, match=r"fd\.train\(model="):
        fd.train(config=result.folder / "config.toml")


def test_an_estimator_that_needs_a_pickle_is_not_saved(planted, quick, cli):
    estimator = make_pipeline(FunctionTransformer(lambda x: x[:, ::4]), RidgeClassifier())
    result = quick("d", model=estimator, folds="all", maps=True, **BARE)
    assert in_order(result) == list(by_hand(planted, estimator))
    assert "holds no model" in " ".join(result.metrics["warnings"])
    assert not list(result.folder.rglob("model.*")) and (result.folder / "maps/a.nii.gz").exists()
    assert cli("evaluate", result.folder).refused("holds no model")


def first_plane(run, windows):
    return [run.cleaned()[0, ..., window.volumes] for window in windows]


def test_a_loader(planted, quick, cli):
    result = quick("d", model="ridge", alpha=5, loader=first_plane, folds="all", maps=True, **BARE)
    theirs = RidgeClassifier(5, class_weight="balanced")
    assert in_order(result) == list(by_hand(planted, theirs, loader=first_plane))
    assert in_order(fd.evaluate(result, loader=first_plane)) == in_order(result)
    assert len(fd.predict(result, planted.runs[0].bold, loader=first_plane).probabilities) == 40
    assert nib.load(result.folder / "maps/a.nii.gz").get_fdata()[0].mean() > 0.1
    assert cli("evaluate", result.folder).refused("loader=first_plane")


@pytest.mark.slow
def test_a_function_and_a_loader_get_the_full_report(planted):
    def build(shape, n_classes):
        from keras import Input, Sequential, layers

        return Sequential([Input(shape), layers.Flatten(), layers.Dense(n_classes)])

    options = {"epochs": 15, "learning_rate": 0.05, "patience": 15, "refit": True, "maps": True}
    result = fd.train(planted, model=build, loader=first_plane, quiet=True, **options)
    assert result.model("refit").input_shape == (None, 5, 3, 1) and result.accuracy > 0.6
    assert (
        set(result.metrics["baselines"]) == {"svm", "lda"} and "time" in result.metrics["controls"]
    )
    assert "custom loader (first_plane)" in (result.folder / "report.html").read_text()
    best = int(result.history["validation_loss"].argmin()) + 1
    assert result.record["refit"]["epochs"] == best
    for call in (lambda: fd.evaluate(result.model()), lambda: fd.train("d", model=result.model())):
        with pytest.raises(fd.InputError, match="function"):
            call()


def test_predict_uses_the_refit_of_all_the_data(planted, quick, caplog):
    result = quick("d", model="ridge", alpha=30, refit=True, **BARE)
    x, y, _ = planted.arrays()
    theirs = RidgeClassifier(30, class_weight="balanced").fit(x, y)
    assert np.allclose(
        np.diff(result.model("refit")(x))[:, 0], theirs.decision_function(x), atol=1e-4
    )
    new = f"{bids_run('new', '9')}_bold.nii.gz"
    volumes = fd.make_study([new], [["a"] * 40], ["9"], hrf_delay=0).arrays()[0]
    assert list(fd.predict(result, new).probabilities["predicted"]) == list(theirs.predict(volumes))
    assert "learned from this run" not in caplog.text
    fd.predict(result, planted.only(result.predictions["run"]).runs[0].bold)
    assert "learned from this run" in caplog.text
    assert result.predictions.equals(quick("d", model="ridge", alpha=30, **BARE).predictions)


def test_compare(planted, quick, cli):
    a, b, other = (
        quick("d", model="ridge", alpha=alpha, folds=folds, **BARE)
        for alpha, folds in ((1, 4), (300, 2), (1, None))
    )
    scores = [
        balanced_accuracy_score(*r.predictions[["true", "predicted"]].T.values) for r in (a, b)
    ]
    (row,) = fd.compare(a, b.folder).to_dict("records")
    assert row["difference"] == pytest.approx(scores[0] - scores[1]) and row["difference"] != 0
    assert (row["low"] < 0 < row["high"]) == (row["outcome"] == "tie")
    assert f"{row['difference']:+.3f}" in cli("compare", a.folder, b.folder).out
    assert cli("compare", a.folder, other.folder).refused("same samples", "108 and 27")
    bids_run("d", "0", data=noise(9), events=EVENTS)
    changed = quick("d", model="ridge", alpha=1, folds=4, **BARE)
    assert cli("compare", a.folder, changed.folder).refused("other voxels")


def test_with_uneven_classes_the_majority_vote_does_not_win(quick):
    """95 to 5: always answering the commonest class has the higher plain accuracy."""
    from sklearn.dummy import DummyClassifier

    for subject in range(8):
        values = noise(subject, 100)
        values[0, :, :, 19::20] += 6
        events = [(2 * n, 2, "rare" if n % 20 == 19 else "common") for n in range(100)]
        bids_run("d", str(subject), data=values, events=events)
    result = quick("d", model=DummyClassifier(), baselines="lda", folds=4, **BARE)
    assert result.accuracy == 0.95 > result.metrics["baselines"]["lda"]["accuracy"]
    found = result.metrics["comparison"]
    assert (found["metric"], found["best_baseline"], found["outcome"]) == (
        "balanced_accuracy", "lda", "loss",
    )  # fmt: skip
    assert "loses to the best baseline, shrinkage LDA" in " ".join(verdict(result))


def test_the_verdict_says_when_it_has_seen_the_people(planted, quick):
    for subject in range(4):
        bids_run("d", str(subject), run=2, events=EVENTS)
    text = " ".join(verdict(quick("d", model="ridge", alpha=1, split="run", **BARE)))
    assert "one pooled model of 4 subjects, tested on people it has seen" in text
    assert "--split subject" in text and "--within subject" in text
    assert "pooled" not in " ".join(verdict(quick("d", model="ridge", alpha=1, **BARE)))


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (("--model", "lda", "--alpha", 1), ("--alpha", "ridge")),
        (("--model", "svm", "--strategy", "mirrored"), ("--strategy", "--fold")),
        (("--model", "lda", "--baselines", "tree"), ("tree", "logistic")),
    ],
)
def test_refusals(planted, cli, flags, words):
    assert cli("train", "--data", "d", *flags, "--out", "new/out").refused(*words)
    assert not Path("new").exists()


def test_arrays_and_images_in_either_order():
    values, mask = noise(0), np.random.default_rng(0).random((4, 5, 3)) < 0.7
    stem = bids_run("d", data=values * mask[..., None])
    write_table(
        f"{stem}_events.tsv",
        ("onset", "duration", "trial_type", "rt"),
        [(4, 2, "a", 0.5), (8, 2, "b", "n/a")],
    )
    study = fd.open_study("d", hrf_delay=0, detrend=False, standardize=False)
    expected = values[..., 2] * mask
    usual, x_fastest = study.arrays()[0][0], study.arrays(order="F")[0][0]
    assert np.allclose(x_fastest, expected.T[mask.T])
    images = (
        study.to_image(usual),
        study.to_image(x_fastest, "F"),
        masking.unmask(usual, study.mask_image),
    )
    assert all(np.allclose(image.get_fdata(), expected) for image in images)
    shown = study.table[["condition", "first_volume", "onset", "rt"]]
    assert shown.fillna(-1).to_numpy().tolist() == [["a", 2, 4, 0.5], ["b", 4, 8, -1]]


def test_a_label_of_no_class_is_refused_by_a_flow(planted):
    with pytest.raises(fd.InputError, match="'b' is none of the classes"):
        planted.with_windows(planted.windows, ["a", "c"]).flow()


@pytest.mark.slow
def test_haxby(public, quick):
    result = quick(public / "haxby-slice", model="lda", folds=4, **BARE)
    assert result.accuracy >= 0.70


@pytest.mark.parametrize("model", ["lda", pytest.param("default", marks=pytest.mark.slow)])
def test_face_and_house_maps_are_opposed(public, quick, model):
    options = {"conditions": "face,house", "test_share": 0.5, "epochs": 4, "maps": True}
    result = quick(public / "haxby-slice", model=model, **options, **BARE)
    face, house = (nib.load(result.folder / f"maps/{n}.nii.gz").get_fdata() for n in result.classes)
    assert np.corrcoef(face.ravel(), house.ravel())[0, 1] < -0.3
    study = fd.open_study(public / "haxby-slice", hrf_delay=0)
    x, y, _ = study.arrays()
    more = study.to_image(x[y == "house"].mean(axis=0) - x[y == "face"].mean(axis=0)).get_fdata()
    assert house.flat[more.argmax()] > 0 >= face.flat[more.argmax()]


@pytest.mark.slow
def test_on_whole_brains_the_baselines_match_a_plain_svm(public):
    """Each subject's four maps are given as one run."""
    maps = pd.read_csv(public / "pain-maps/maps.tsv", sep="\t", dtype=str).groupby("subject")
    images = [nib.concat_images([public / "pain-maps" / m for m in t["map"]]) for _, t in maps]
    labels = [list(table["condition"]) for _, table in maps]
    study = fd.make_study(images, labels, list(maps.groups), tr=2, hrf_delay=0, detrend=False)
    result = fd.train(study, model=SVC(kernel="linear"), folds=5, controls="none", report=False)
    best = max(found["accuracy"] for found in result.metrics["baselines"].values())
    assert result.accuracy > 0.75 and best > result.accuracy - 0.02
    assert result.metrics["comparison"]["outcome"] != "win"
