"""One score in every command; `--metric`, `--both-ways`, and the decoders of class means."""

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.spatial.distance import cdist
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.metrics import balanced_accuracy_score, roc_auc_score
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict
from sklearn.naive_bayes import GaussianNB

import fmridecode as fd
from tests.support.signals import N_FEATURES, ridge, write_maps
from tests.support.studies import SHAPE, write_image

QUIET = {"quiet": True, "report": False}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Five subjects with unequal runs and uneven classes. The two kinds differ in offset."""
    folder, random = tmp_path_factory.mktemp("scores"), np.random.default_rng(0)
    runs = np.tile(np.repeat([1, 2, 3], [12, 8, 4]), 5)
    subjects, kinds = np.repeat(range(5), 24), np.tile([0, 0, 1, 1], 30)
    is_b = random.random(120) < 0.3
    is_b[::4], is_b[1::4], is_b[2::24], is_b[3::8] = True, False, True, False
    rating = 10 + is_b + random.normal(size=120) + random.normal(size=5)[subjects]
    pattern = random.normal(size=N_FEATURES)
    values = random.normal(size=(120, N_FEATURES)) + 0.1 * np.outer(is_b + rating + kinds, pattern)
    columns = {"condition": np.where(is_b, "b", "a"), "kind": np.array(["x", "y"])[kinds]}
    write_maps(folder, values, subject=subjects, run=runs, rating=rating, **columns)
    write_image(folder / "all.nii", np.ones(SHAPE, np.uint8))
    return folder


def arrays(folder, **options):
    study = fd.open_study(folder / "maps.tsv", **options)
    return *study.arrays(), study.table


def region(folder, **options):
    options = QUIET | {"alpha": 100, "permutations": 0} | options
    return fd.rois(folder / "maps.tsv", atlas=folder / "all.nii", **options)


def in_table_order(result):
    return result.predictions.sort_values(["run", "event"], ignore_index=True)


@pytest.mark.parametrize("within", [None, "subject"])
@pytest.mark.parametrize(
    "options",
    [{}, {"class_weights": False}, {"target": "rating"}, {"train_on": "kind=x", "both_ways": True}],
    ids=str,
)
def test_train_and_rois_give_one_score(folder, within, options):
    trained = ridge(folder / "maps.tsv", folds="all", within=within, **options).metrics
    regions, metric = region(folder, within=within, **options), trained["metric"]
    for row in regions.scores.drop(columns="region").to_dict("records"):
        own = trained["test"]["per_subject"][row.pop("subject")]
        assert row == pytest.approx(own, abs=1e-5)
    whole = trained["group"]["means"] if within else trained["test"]
    interval = whole["r_interval" if metric == "r" else "balanced_interval"]
    found = regions.group.loc[0, [metric, "low", "high"]].tolist()
    assert found == pytest.approx([whole[metric], *interval], abs=1e-5)


def test_decision_values_and_their_scores_are_scikit_learns(folder):
    x, y, subjects, _ = arrays(folder)
    model, cv = RidgeClassifier(100, class_weight="balanced"), LeaveOneGroupOut()
    values = cross_val_predict(model, x, y, groups=subjects, cv=cv, method="decision_function")
    result = ridge(folder / "maps.tsv", folds="all", metric="auc", permutations=19)
    assert np.allclose(in_table_order(result)[["d_b", "d_a"]], np.c_[values, -values], atol=1e-4)
    each = pd.DataFrame({"b": y == "b", "d": values}).groupby(subjects)
    auc = np.mean([roc_auc_score(own["b"], own["d"]) for _, own in each])
    choice = np.mean([own["d"][own["b"]].mean() > own["d"][~own["b"]].mean() for _, own in each])
    metrics = result.metrics
    assert (metrics["test"]["auc"], metrics["test"]["forced_choice"]) == pytest.approx(
        (auc, choice)
    )
    assert metrics["permutation"]["retrained"]["auc"] == pytest.approx(auc, abs=1e-6)
    assert result.verdict()[0].startswith(f"Test AUC is {auc:.3f}") and "roc" in result.figures
    assert fd.evaluate(result, report=False).metrics["test"]["auc"] == pytest.approx(auc)


def test_decision_values_come_before_calibration(folder):
    result = ridge(folder / "maps.tsv", alpha=None, model="lda")
    table, temperature = result.predictions, result.model().temperature
    assert abs(np.log(temperature)) > 0.05
    assert np.allclose(np.log(table["p_b"] / table["p_a"]), temperature * table["d_b"], atol=1e-4)


def test_r_is_taken_about_each_folds_training_mean_and_has_two_parts(folder):
    x, y, subjects, _ = arrays(folder, target="rating")
    predicted = cross_val_predict(Ridge(100), x, y, groups=subjects, cv=LeaveOneGroupOut())
    table = pd.DataFrame({"y": y, "d": predicted - [y[subjects != own].mean() for own in subjects]})
    means = table.groupby(subjects).transform("mean")
    expected = [stats.pearsonr(t["y"], t["d"])[0] for t in (table, table - means, means[::24])]
    result = ridge(folder / "maps.tsv", folds="all", target="rating")
    names = ["r", "within_subject_r", "between_subject_r"]
    for test in (result.metrics["test"], fd.evaluate(result, report=False).metrics["test"]):
        assert [test[name] for name in names] == pytest.approx(expected, abs=1e-5)
    assert region(folder, target="rating").group.loc[0, names].tolist() == pytest.approx(
        expected, abs=1e-5
    )
    assert f"r within subjects is {expected[1]:.3f}" in result.verdict()[0]


def test_both_ways_is_each_direction_and_their_mean(folder, cli):
    data, names = folder / "maps.tsv", ("balanced_accuracy", "auc", "forced_choice")
    each = [ridge(data, train_on=f"kind={kind}").metrics["test"] for kind in "xy"]
    result = ridge(data, train_on="kind=x", both_ways=True, permutations=19, report=True)
    for name in names:
        ways = [result.metrics["directions"][way][name] for way in ("forward", "reverse")]
        assert ways == pytest.approx([own[name] for own in each])
        assert result.metrics["test"][name] == pytest.approx(np.mean(ways))
    observed = result.metrics["permutation"]["retrained"]["balanced_accuracy"]
    assert observed == pytest.approx(result.metrics["test"]["balanced_accuracy"], abs=1e-6)
    again = fd.evaluate(result, report=False).metrics["test"]
    assert [again[name] for name in names] == pytest.approx(
        [result.metrics["test"][n] for n in names]
    )
    assert "and then the reverse" in (result.folder / "methods.md").read_text("utf-8")
    group = region(folder, train_on="kind=x", both_ways=True, metric="auc").group
    assert group.loc[0, ["forward", "reverse"]].tolist() == pytest.approx(
        [own["auc"] for own in each]
    )
    assert cli("train", "--data", data, "--model", "lda", "--both-ways").refused("--train-on")


def test_a_searchlight_maps_and_tests_the_metric(folder):
    options = QUIET | {"alpha": 100, "metric": "auc", "permutations": 19}
    result = fd.searchlight(folder / "maps.tsv", radius=50, **options)
    expected = ridge(folder / "maps.tsv", folds="all").metrics["test"]["auc"]
    assert np.allclose(nib.load(result.maps["group_auc"]).get_fdata(), expected, atol=1e-5)
    assert (result.metrics["tested"], result.metrics["chance"]) == ("auc", 0.5)
    assert [name for name in result.maps if name.startswith("sub-0")] == ["sub-0_auc"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"metric": "r"}, "not a score of classes"),
        ({"metric": "auc", "target": "rating"}, "r, r2"),
        ({"metric": "forced_choice", "label_column": "run"}, "there are 3"),
        ({"model": "gnb", "alpha": None, "target": "rating"}, "continuous"),
    ],
)
def test_what_cannot_score_or_decode_the_target_is_refused(folder, options, words):
    with pytest.raises(fd.InputError, match=words):
        ridge(folder / "maps.tsv", **options)


def nearest_mean(train, labels, test):
    means = [train[labels == name].mean(axis=0) for name in "ab"]
    return np.array([*"ab"])[cdist(test, means, "correlation").argmin(axis=1)]


@pytest.mark.parametrize(
    ("options", "oracle"),
    [
        ({"model": "correlation"}, nearest_mean),
        ({"model": "gnb"}, lambda x, y, new: GaussianNB(priors=[0.5, 0.5]).fit(x, y).predict(new)),
        (
            {"model": "gnb", "class_weights": False},
            lambda x, y, new: GaussianNB().fit(x, y).predict(new),
        ),
    ],
)
def test_the_decoders_of_class_means(folder, options, oracle):
    x, y, subjects, _ = arrays(folder)
    folds = LeaveOneGroupOut().split(x, groups=subjects)
    expected = np.concatenate([oracle(x[known], y[known], x[test]) for known, test in folds])
    result = ridge(folder / "maps.tsv", alpha=None, folds="all", **options)
    assert in_table_order(result)["predicted"].tolist() == expected.tolist()
    found = region(folder, alpha=None, permutations=3, **options).group["balanced_accuracy"][0]
    assert found == pytest.approx(balanced_accuracy_score(y, expected))


@pytest.mark.slow
def test_from_physical_to_social_pain(public):
    data = public / "pain-maps/maps.tsv"
    options = {"label_column": "level", "train_on": "kind=physical", "test_on": "kind=social"}
    result, study = ridge(data, folds=5, **options), fd.open_study(data, **options)
    (x, y, subjects), is_social = study.arrays(), (study.table["kind"] == "social").to_numpy()
    values = np.zeros(len(y))
    for _, fold in result.splits[result.splits["part"] == "test"].groupby("fold"):
        tested = np.isin(subjects, fold["subject"])
        model = RidgeClassifier(100).fit(x[~tested & ~is_social], y[~tested & ~is_social])
        values[tested] = model.decision_function(x[tested])
    table = pd.DataFrame({"low": y == "low", "d": values, "subject": subjects})[is_social]
    aucs = [roc_auc_score(own["low"], own["d"]) for _, own in table.groupby("subject")]
    means = table.pivot_table("d", "subject", "low")
    test = result.metrics["test"]
    assert test["auc"] == pytest.approx(np.mean(aucs))
    assert test["forced_choice"] == pytest.approx(np.mean(means[True] > means[False]))
    assert test["forced_choice"] > test["accuracy"] + 0.1
