"""Within-subject decoding, cross-decoding and splits by time, against scikit-learn by hand."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict

import fmridecode as fd
from fmridecode.analyses.decoding import within
from fmridecode.decoders.inner_folds import inner_folds
from fmridecode.inference.group_tests import prevalence
from fmridecode.results.tables import load_table
from tests.support.studies import QUICK_FLAGS, bids_run, noise, write_table

RIDGE = {"model": "ridge", "alpha": 50, "hrf_delay": 0, "report": False}
FLAGS = ["--model", "ridge", "--alpha", 50, "--hrf-delay", 0, *QUICK_FLAGS]


def planted(root, subject, run, labels="abbaabba", shape=(4, 5, 3), step=8, size=4):
    """Each subject has its own pattern. Events last two volumes, and alternate in `phase`."""
    data = noise([int(subject), run], step * len(labels) // 2 + 4, shape)
    pattern = np.random.default_rng(int(subject)).normal(0, size, (*shape, 1))
    rows = [(step * i, 4, name, ("cue", "probe")[i // 2 % 2]) for i, name in enumerate(labels)]
    for onset, _, name, _ in rows:
        data[..., onset // 2 : onset // 2 + 2] += pattern * (name == "a")
    stem = bids_run(root, subject, run, data, None)
    write_table(f"{stem}_events.tsv", ("onset", "duration", "trial_type", "phase"), rows)


@pytest.fixture(scope="module")
def people(tmp_path_factory):
    root = tmp_path_factory.mktemp("people")
    for subject in ("01", "02", "03", "04"):
        for run in (1, 2, 3):
            planted(root, subject, run)
    return root


@pytest.mark.slow
def test_each_subject_is_decoded_alone_on_its_own_grid(people, quick, cli):
    shutil.copytree(people, "d")
    for run in (1, 2):
        planted("d", "05", run, shape=(7, 3, 2))
        planted("d", "06", run, "aaaa")
    planted("d", "07", 1)
    result = quick("d", within="subject", **RIDGE | {"baselines": "lda", "report": True})
    expected = {}
    for subject in ("01", "02", "03", "04", "05"):
        x, y, runs = fd.open_study("d", subjects=subject, hrf_delay=0).arrays()
        found = cross_val_predict(RidgeClassifier(50), x, y, groups=runs, cv=LeaveOneGroupOut())
        own = result.predictions[result.predictions["subject"] == subject]
        assert list(own["predicted"]) == list(found)
        expected[subject] = np.mean(found == y)
    group, scores = result.metrics["group"], list(expected.values())
    assert (group["n"], group["mean"]) == (5, pytest.approx(np.mean(scores)))
    assert group["p"] == pytest.approx(stats.ttest_1samp(scores, 0.5, alternative="greater").pvalue)
    low, high = stats.ttest_1samp(scores, 0.5).confidence_interval()
    assert group["interval"] == pytest.approx([low, min(high, 1)])
    assert "no b" in group["skipped"]["06"] and "--split time" in group["skipped"]["07"]
    assert set(result.splits.groupby("fold")["subject"].nunique()) == {1}
    assert result.model(14).weights.shape[0] == 7 * 3 * 2
    page = (result.folder / "report.html").read_text()
    assert "not that most do" in page and "prevalence" in page and "pooled model" not in page
    assert "doubled" not in page and "Skipped (2 of 7)" in page
    own = result.subjects["05"]
    assert fd.evaluate(own).metrics["test"]["accuracy"] == own.accuracy
    run = next(Path("d").rglob("*.nii.gz"))
    for command in (["evaluate", result.folder], ["predict", result.folder, run]):
        assert cli(*command).refused("--within subject", "sub-01")


@pytest.mark.slow
def test_within_resumes_compares_explains_and_is_replaced(people, quick, cli, monkeypatch):
    command = ("train", "--data", people, "--within", "subject", "--subjects", "1,2", *FLAGS)
    with monkeypatch.context() as patch:
        patch.setattr(within.WithinSubjectDecoding, "gather", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            cli(*command, "--refit", "--no-report", "--out", "out")
    model = Path("out/unfinished/by-subject/sub-01/fold-1/model.npz").stat().st_ino
    assert "each of two subjects" in cli("train", "--resume", "--no-report", "--out", "out").out
    assert Path("out/by-subject/sub-01/fold-1/model.npz").stat().st_ino == model
    first = fd.open_result("out")
    assert first.subjects["02"].model("refit") is not None
    second = quick(people, within="subject", subjects="1,2", **RIDGE | {"alpha": 1e-3})
    leads = [first.subjects[s].accuracy - second.subjects[s].accuracy for s in first.subjects]
    (pair,) = fd.compare(first, second).itertuples()
    assert pair.difference == pytest.approx(np.mean(leads))
    assert pair.low == pytest.approx(stats.ttest_1samp(leads, 0).confidence_interval().low)
    assert cli("explain", "out").status == 0 and Path("out/by-subject/sub-02/maps").is_dir()
    quick(people, out="out", overwrite=True, **RIDGE)
    assert not Path("out/by-subject").exists() and not fd.open_result("out").subjects
    assert cli(*command, "--strategy", "mirrored", "--out", "o").refused("mirrored", "--shard")
    assert cli(*command, "--split", "subject").refused("--within", "--split subject")
    assert cli(*command, "--runs", 1).refused("No subject", "at least 2 runs")


def test_subjects_in_their_own_spaces_are_no_fault_within(people):
    shutil.copytree(people, "d")
    for path in Path("d").rglob("*_bold.nii.gz"):
        path.rename(path.with_name(path.name.replace("_bold", "_space-T1w_desc-preproc_bold")))
    assert any("not registered" in text for text in fd.open_study("d").warnings)
    assert not any("not registered" in w for w in fd.open_study("d", within="subject").warnings)


def test_subjects_who_all_score_alike_get_a_sign_test_and_an_interval(quick, cli):
    for subject in ("01", "02"):
        for run in (1, 2):
            planted("d", subject, run, size=50)
    assert cli("export", "store", "--data", "d", "--hrf-delay", 0).status == 0
    group = quick("store", within="subject", **RIDGE).metrics["group"]
    assert (group["mean"], group["p"]) == (1, 0.25) and 0.8 < group["interval"][0] < 0.95


def test_the_prevalence_discounts_false_alarms():
    found = prevalence([0.01] * 6 + [0.3] * 4)
    low = stats.binomtest(6, 10, alternative="greater").proportion_ci().low
    assert found["estimate"] == pytest.approx(0.55 / 0.95)
    assert found["lower_bound"] == pytest.approx((low - 0.05) / 0.95)


@pytest.mark.parametrize("unit", ["subject", "run"])
def test_cross_decoding_keeps_units_apart(people, quick, unit):
    sides = {"train_on": "phase=cue", "test_on": "phase=probe", "split": unit, "folds": "all"}
    result = quick(people, permutations=9, **sides, **RIDGE)
    study = fd.open_study(people, hrf_delay=0)
    (x, y, _), table = study.arrays(), study.table
    for _, own in result.predictions.groupby("fold"):
        out, cue = table[unit].isin(own[unit]), table["phase"] == "cue"
        model = RidgeClassifier(50).fit(x[~out & cue], y[~out & cue])
        assert list(own["predicted"]) == list(model.predict(x[out & ~cue]))
    assert len(result.predictions) == len(y) / 2
    assert fd.evaluate(result).metrics["test"]["confusion"] == result.metrics["test"]["confusion"]


def test_sides_that_share_no_run_make_one_fold(people, quick):
    result = quick(people, subjects="1", train_on="run=1,2", **RIDGE | {"hrf_delay": "auto"})
    assert [name[-17:-12] for name in result.splits["run"]] == ["run-1", "run-2", "run-3"]
    assert list(result.splits["part"]) == ["train", "train", "test"]


def test_a_run_is_evaluated_only_by_the_fold_that_tested_it(people, quick):
    """The other folds never saw that run, but they learned from its subject."""
    result = quick(people, train_on="run=1", test_on="run=2", **RIDGE)
    again = fd.evaluate(result).predictions.sort_values("fold", kind="stable")
    assert np.allclose(again["p_a"], result.predictions["p_a"], atol=1e-6)


def test_no_label_is_permuted_across_the_sides(people):
    study = fd.open_study(people, hrf_delay=0, train_on="phase=cue")
    split = study.make_split(study.settings.replace(split="run"))
    values = split.design.scheme(split.folds).draw(range(5), 0).values
    assert (values[:, 1:] != values[:, :1]).any(axis=0).all()
    assert np.ptp(values[split.design.sides.test].sum(axis=0)) == 0


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--train-on", "phas=cue"], ["--train-on phas", "phase"]),
        (["--test-on", "phase=delay"], ["matches no sample", "cue, probe"]),
        (["--train-on", "condition=a"], ["'b'", "--rename"]),
        (["--train-on", "phase=cue,probe"], ["no sample to test"]),
        (["--split", "time", "--folds", "all"], ["--folds a number"]),
        (["--split", "time", "--hrf-delay", "auto"], ["whole runs"]),
        (["--split", "time", "--folds", 2], ["gap of 32 s", "more --folds"]),
    ],
)
def test_refusals(people, cli, flags, words):
    assert cli("train", "--data", people, *FLAGS, *flags).refused(*words)


def test_validation_never_takes_the_last_of_a_class():
    planted("d", "01", 1, "ab" * 11, step=6)
    parts = fd.open_study("d", hrf_delay=0).folds(2, by="time")
    assert [(len(train), len(validation)) for train, validation, _ in parts] == [(12, 0)] * 2


def test_one_run_is_split_by_time(quick, cli):
    planted("d", "01", 1, np.random.default_rng(0).permutation(list("ab" * 30)), step=6)
    assert cli("train", "--data", "d", *FLAGS).refused("--split time")
    result = quick("d", split="time", permutations=19, **RIDGE | {"report": True})
    parts = load_table(result.folder / "split_samples.tsv")
    for number, fold in parts.groupby("fold"):
        train, test = (6 * fold["event"][fold["part"] == p].unique() for p in ("train", "test"))
        assert list(test) == list(range(72 * number - 72, 72 * number, 6))
        assert np.abs(train[:, None] - test).min() == 4 + 32
    test = result.metrics["test"]
    assert (test["interval_over"], test["n_units"]) == ("time segment", 5)
    assert test["interval"][0] > 0.5 and result.metrics["permutation"]["retrained"]["p"] == 0.05
    page = (result.folder / "report.html").read_text()
    assert "consecutive stretches" in page and "Each whole run, test stretches included" in page
    assert cli("evaluate", result.folder).refused("--split time")
    study = fd.open_study("d", hrf_delay=0)
    assert pd.Series(inner_folds(study.samples)).is_monotonic_increasing
    for fold in study.folds(5, by="time"):
        train, validation, test = (part.table["onset"].to_numpy() for part in fold)
        for a, b in ((train, validation), (train, test), (validation, test)):
            assert np.abs(a[:, None] - b).min() >= 36


@pytest.mark.slow
def test_finger_betas_whose_voxels_differ_between_subjects(public, quick):
    table = pd.read_csv(public / "finger-betas/maps.tsv", sep="\t")
    result = quick(public / "finger-betas/maps.tsv", within="subject", model="ridge", alpha=1000)
    for subject, own in table.groupby("subject"):
        x = np.load(public / "finger-betas" / own["map"].iloc[0])[own["index"]]
        found = cross_val_predict(
            RidgeClassifier(1000), x, own["condition"], groups=own["run"], cv=LeaveOneGroupOut()
        )
        expected = np.mean(found == own["condition"])
        assert result.subjects[str(subject)].accuracy == pytest.approx(expected)
    assert result.metrics["group"]["mean"] > 0.65
