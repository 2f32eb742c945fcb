"""States that a decoder never saw, and the calibration of its probabilities."""

import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import RidgeClassifier
from sklearn.metrics import log_loss

import fmridecode as fd
from tests.support.signals import N_FEATURES, as_image, block_run, block_study, ridge, write_runs
from tests.support.studies import write_image

LDA = {"model": "lda", "alpha": None, "alignment": False}


def seconds(episodes, query):
    return episodes.query(query)["duration"].sum()


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("known", "strength"), [(1.5, 1.5), (0.4, 3)], ids=["as strong", "stronger"]
)
def test_an_unseen_task_is_unknown_and_the_classes_are_still_found(known, strength, seed):
    result = ridge(block_study("d", [1, 2, 3, 4], known, seed=seed), folds=4, **LDA)
    random = np.random.default_rng([seed, 1])
    rows, _ = block_run(random, [strength * random.normal(size=N_FEATURES)] * 2)
    episodes = fd.predict(result, write_image("other.nii", as_image(rows))).episodes
    assert seconds(episodes, "trial_type != 'unknown' and confidence > 0.9") <= 8
    assert seconds(episodes, "trial_type == 'unknown'") >= 40
    block_study("new", [9], known, seed=50 + seed)
    decoding = fd.predict(result, "new/0.nii", events="new/0.tsv")
    assert decoding.overlap["n_found"] >= 6 and decoding.overlap["n_false"] <= 12
    assert seconds(decoding.episodes, "trial_type == 'unknown'") <= 20


def test_rest_is_no_episode_though_it_lies_nearer_to_one_class():
    """Both classes respond, and one twice as much. So rest is beyond the weaker of them."""
    random = np.random.default_rng(0)
    shared = random.normal(size=N_FEATURES)
    runs = [block_run(random, [shared, 2 * shared]) for _ in range(5)]
    write_runs("new", runs[4:], [9])
    result = ridge(write_runs("d", runs[:4], [1, 2, 3, 4]), folds=4, **LDA)
    decoding = fd.predict(result, "new/0.nii", events="new/0.tsv")
    assert decoding.probabilities["p_a"][:6].min() > 0.99  # before the first block
    assert decoding.probabilities["unknown"][:6].min() > 0.5
    assert decoding.overlap["n_found"] == 8 and decoding.overlap["mean_iou"] > 0.7


def test_a_runs_own_labels_do_not_shape_its_episodes():
    result = ridge(block_study("d", [1, 2, 3], 0.4), folds=3, **LDA)
    before = fd.predict(result.folder, "d/0.nii")
    table = result.predictions
    table.loc[table["run"] == "0.nii", "true"] = "a"
    table.to_csv(result.folder / "predictions.tsv", sep="\t", index=False)
    assert fd.predict(result.folder, "d/0.nii").episodes.round(4).equals(before.episodes.round(4))


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"alpha": 1e5},
        {"model": "correlation"},
        {"model": "gnb"},
        {"model": RidgeClassifier(1e5)},
        {"model": RandomForestClassifier(30, random_state=0)},
        {"model": "linear", "epochs": 2, "learning_rate": 1e-4},
    ],
    ids=lambda options: str(options.get("model", "ridge"))[:12],
)
def test_probabilities_are_calibrated(options):
    """Neither sharper nor flatter ones would do much better on the test."""
    result = ridge(
        block_study("d", list(range(8)), 0.3), test_share=0.4, **{"alpha": None} | options
    )
    table = result.predictions
    odds = np.log(table["p_b"] / table["p_a"])
    losses = [
        log_loss(table["true"], 1 / (1 + np.exp(-k * odds))) for k in (1, 0.25, 0.5, 2, 4, 50)
    ]
    assert losses[0] < min(losses) + 0.05
    if result.record["folds"][0]["model_file"]:  # a forest is not saved
        again = fd.evaluate(result, report=False).predictions
        assert np.allclose(again["p_a"], table["p_a"], atol=1e-4)


def test_a_fixed_alpha_is_still_scikit_learns_ridge():
    data = block_study("d", [1, 2, 3])
    result = ridge(data, alpha=1e4, report=True)
    study = fd.open_study(data)
    tested = study.table["run"].isin(result.predictions["run"]).to_numpy()
    x, y, _ = study.arrays()
    theirs = RidgeClassifier(1e4).fit(x[~tested], y[~tested]).decision_function(x[tested])
    assert np.allclose(result.predictions["d_b"], theirs, atol=1e-5)
    assert "Guo et al." in (result.folder / "methods.md").read_text()
    ours = fd.Classifier("ridge", alpha=1e4).fit(x[~tested], y[~tested])
    assert ours.predict_proba(x[tested]).max(axis=1).mean() > 0.95


def test_a_third_task_among_the_classes_is_unknown_and_rest_is_not():
    random = np.random.default_rng(0)
    result = ridge(block_study("d", [1, 2, 3, 4], 1.5), folds=4, **LDA)
    known = 1.5 * np.random.default_rng(99).normal(size=(2, N_FEATURES))
    rows, events = block_run(random, [known[0], 1.5 * random.normal(size=N_FEATURES)])
    episodes = fd.predict(result, write_image("mixed.nii", as_image(rows))).episodes

    def state_at(time_s):
        return episodes.query(f"onset <= {time_s} < onset + duration")["trial_type"].tolist()

    expected = [["a"] if name == "a" else ["unknown"] for *_, name in events]
    assert [state_at(onset + 5) for onset, *_ in events] == expected
    assert sum(state_at(onset + 15) == [] for onset, *_ in events) >= 6
