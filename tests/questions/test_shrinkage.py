"""`--shrinkage` in every command, against scikit-learn and nilearn."""

from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from nilearn.decoding import SearchLight
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict

import fmridecode as fd
from fmridecode._runtime import resources
from fmridecode.analyses.neighbourhoods import analysis
from fmridecode.config.loading import load_settings
from fmridecode.decoders import shrinkage
from fmridecode.decoders.shrinkage_decoder import ShrinkageDecoder
from tests.questions.test_lda_engine import contrasts, lda
from tests.questions.test_local import AFFINE, QUIET, SHAPE, on_grid, region, write_maps
from tests.support.signals import block_study
from tests.support.studies import write_image

AUTO = {"model": "lda", "shrinkage": "auto", **QUIET}
UNEVEN = ("abcaabca", "baacbaac", "cabbacaaaa")


@pytest.fixture(scope="module")
def maps(tmp_path_factory):
    return write_maps(tmp_path_factory.mktemp("maps"), 6, UNEVEN, effect=0.4)


@pytest.fixture(scope="module")
def trained(maps):
    options = {"folds": "all", "refit": True, "baselines": "lda", "controls": "none"}
    return fd.train(maps, out=maps.parent / "trained", permutations=19, **AUTO, **options)


def methods(result):
    return " ".join(result.methods().paragraphs.values())


@pytest.mark.parametrize(
    ("runs", "flags", "peer"),
    [
        (("abcabc",) * 3, (), lda("auto")),
        (("abcabc",) * 3, ("--shrinkage", "0.3"), lda(0.3)),
        (UNEVEN, ("--shrinkage", "auto"), lda("auto", is_balanced=True)),
        (UNEVEN, ("--shrinkage", "AUTO", "--config", "plain.toml"), lda("auto")),
    ],
)
@pytest.mark.filterwarnings("ignore:Use a custom estimator")
def test_a_searchlights_scores_are_nilearns(cli, runs, flags, peer):
    table = pd.read_csv(write_maps(".", 1, runs, 0.5), sep="\t")
    mask = np.random.default_rng(0).random(SHAPE) < 0.3
    write_image("mask.nii", mask.astype(np.uint8), affine=AFFINE)
    Path("plain.toml").write_text("class_weights = false")
    usual = ("--data", "maps.tsv", "--mask", "mask.nii", "--no-report", "--out", "out")
    assert cli("searchlight", "--radius", 9, "--model", "lda", *usual, *flags).status == 0
    light = SearchLight(nib.load("mask.nii"), None, 9, peer, cv=LeaveOneGroupOut())
    light.fit(nib.load("0.nii"), table["condition"], table["run"])
    assert np.allclose(on_grid("out/maps/sub-s0_accuracy.nii.gz"), light.scores_, atol=1e-6)
    assert ("Ledoit and Wolf, 2004" in methods(fd.open_result("out"))) == (peer.shrinkage == "auto")


@pytest.mark.parametrize(
    "options",
    [{"pairwise": True}, {"covariates": "dose", "metric": "auc", "shrinkage": 0.0}],
    ids=["pairwise", "covariates"],
)
def test_batches_give_the_scores_and_p_of_the_general_path(maps, monkeypatch, options):
    options = AUTO | {"atlas": maps.parent / "masks", "folds": 3, "permutations": 39} | options
    batched = fd.rois(maps, out="batched", **options)
    monkeypatch.setattr(analysis, "can_batch", lambda settings: False)
    monkeypatch.setattr(analysis, "BatchedLda", None)
    alone = fd.rois(maps, out="alone", **options)
    p = batched.group.set_index("region")["p"]
    assert p["right"] == pytest.approx(1 / 40) and p["left"] > 0.05
    for name in ("group", "scores", "permutations", *(["pairs"] if "pairwise" in options else [])):
        pd.testing.assert_frame_equal(batched.table(name), alone.table(name), atol=1e-3)
    assert "true labels had chosen" not in methods(batched)


def test_a_searchlights_p_values_are_the_general_paths(maps, monkeypatch):
    write_image(
        "row.nii", np.pad(np.ones((8, 1, 1), np.uint8), ((0, 0), (0, 3), (0, 2))), affine=AFFINE
    )
    options = AUTO | {"radius": 7, "mask": "row.nii", "folds": 2, "permutations": 39}
    batched = fd.searchlight(maps, out="batched", **options)
    monkeypatch.setattr(analysis, "can_batch", lambda settings: False)
    alone = fd.searchlight(maps, out="alone", **options)
    p, expected = (nib.load(own.maps["group_p_fwe"]).get_fdata() for own in (batched, alone))
    assert len(np.unique(p)) > 2 and np.array_equal(p, expected)


def test_a_time_course_generalises_as_on_the_general_path(monkeypatch):
    options = {"lags": (0, 2), "generalise": True, "folds": 2, "controls": "none", **AUTO}
    batched = fd.timecourse(data := block_study("d", [1, 2], 0.3), out="batched", **options)
    monkeypatch.setattr(analysis, "can_batch", lambda settings: False)
    alone = fd.timecourse(data, out="alone", **options)
    for name in ("group", "generalisation"):
        pd.testing.assert_frame_equal(batched.table(name), alone.table(name))


def test_a_tuned_searchlight_has_the_scores_of_tuned_regions(maps):
    options = {"model": "lda", "folds": 2, "mask": "two.nii", **QUIET}
    write_image(
        "two.nii", np.pad(np.ones((2, 1, 1), np.uint8), ((0, 6), (0, 3), (0, 2))), affine=AFFINE
    )
    light = fd.searchlight(maps, radius=4, shrinkage="tuned", out="light", **options)
    whole = fd.rois(maps, atlas="two.nii", out="whole", **options)
    assert light.metrics["mean"] == pytest.approx(whole.group["balanced_accuracy"].item())
    assert "nested cross-validation" in methods(light) and "Ledoit" not in methods(light)


@pytest.mark.parametrize(("version", "expected"), [(2, "tuned"), (3, None)])
def test_the_settings_of_an_earlier_searchlight_still_tune(version, expected):
    Path("config.toml").write_text('model = "lda"\nradius = 4.0')
    Path("metrics.json").write_text(f'{{"format_version": {version}}}')
    assert load_settings("config.toml").shrinkage == expected


def test_train_gives_scikit_learns_decisions_and_keeps_the_tuned_baseline(maps, trained):
    x, y, people = fd.open_study(maps).arrays()
    expected = cross_val_predict(
        lda("auto", True), x, y, groups=people, cv=LeaveOneGroupOut(), method="decision_function"
    )
    ours = trained.predictions.sort_values(["subject", "run", "event"])[["d_a", "d_b", "d_c"]]
    assert np.allclose(ours, 1.5 * contrasts(expected), atol=1e-2)
    assert all(fold["tuned"] for fold in trained.metrics["baselines"]["lda"]["choices"])
    assert trained.metrics["permutation"]["retrained"]["p"] == pytest.approx(1 / 20)
    assert "no hyperparameter was tuned" in methods(trained)
    assert "ledoit2004" in {reference.key for reference in trained.methods().references}


def test_the_saved_model_is_scikit_learns(maps, trained):
    result, study = fd.open_result(trained.folder), fd.open_study(maps)
    x, y, _ = study.arrays()
    peer = lda("auto", True).fit(x.astype(float), y)
    assert np.allclose(contrasts(result.model("refit")(x)), contrasts(peer.decision_function(x)))
    expected = study.to_image(peer.coef_[0] - peer.coef_[1:].mean(axis=0)).get_fdata()
    assert np.allclose(result.weights("refit").images["a"].get_fdata(), expected, atol=1e-4)
    evaluated = fd.evaluate(result, maps, report=False)
    assert evaluated.metrics["test"]["accuracy"] == pytest.approx(result.accuracy)


def test_the_bootstrap_refits_each_half(maps, trained):
    samples = fd.open_study(maps).samples
    x, y = np.concatenate(list(samples.means())).astype(float), samples.y.argmax(axis=1)
    halves = [np.random.default_rng(seed).permutation(len(y))[:78] for seed in range(4)]
    ours = ShrinkageDecoder("auto").resampled_weights(samples, halves, lambda: None)
    each = [1.5 * contrasts(lda("auto", True).fit(x[half], y[half]).coef_.T) for half in halves]
    assert np.allclose(ours.mean, np.mean(each, axis=0))
    assert np.allclose(ours.spread, np.std(each, axis=0, ddof=1))
    z = np.abs(on_grid(fd.explain(trained, bootstrap=20, out="maps") / "a_z.nii.gz"))
    assert z[:3].mean() > 1.3 * z[5:].mean()


@pytest.mark.parametrize("amount", ["auto", 0.0, 1])
def test_the_classifier_is_scikit_learns(maps, amount):
    x, table = region(maps, "right")
    ours = fd.Classifier(shrinkage=amount, class_weights=False).fit(x[:100], table.condition[:100])
    peer = LinearDiscriminantAnalysis("lsqr", amount).fit(x[:100], table.condition[:100])
    assert (ours.predict(x[100:]) == peer.predict(x[100:])).all()


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("train --model svm --shrinkage auto", ("--shrinkage", "--model lda")),
        ("searchlight --radius 4 --shrinkage auto", ("--shrinkage", "--model lda")),
        ("rsa --shrinkage auto", ("--shrinkage",)),
        ("train --model lda --shrinkage 1.5", ("--shrinkage", "from 0 to 1")),
        ("train --model lda --shrinkage nan", ("--shrinkage", "from 0 to 1")),
        ("train --model lda --shrinkage ledoit", ("--shrinkage", "auto, tuned")),
        ("train --model lda --shrinkage auto --alpha 1", ("alpha", "ridge")),
        ("train --model lda --shrinkage auto --target dose", ("continuous", "ridge")),
    ],
)
def test_refusals(maps, cli, flags, words):
    assert cli(*flags.split(), "--data", maps).refused(*words)


def test_samples_that_would_not_fit_in_memory_are_refused(maps, monkeypatch):
    monkeypatch.setattr(shrinkage, "_ALWAYS_FITS", 0)
    monkeypatch.setattr(resources, "memory_bytes", lambda: 10**5)
    with pytest.raises(fd.InputError, match=r"of 96 features in memory.*--shrinkage tuned"):
        fd.train(maps, **AUTO)
