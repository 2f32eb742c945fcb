import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import balanced_accuracy_score, confusion_matrix, mean_absolute_error, r2_score

from fmridecode.inference import metrics
from fmridecode.inference.exchangeability import Exchangeability
from fmridecode.inference.metrics import outcome
from fmridecode.targets.classes import Classes
from fmridecode.targets.continuous import Continuous

TARGET = Classes(("a", "b"))


def score(predictions, target, families):
    design = Exchangeability.of_predictions(predictions, target, families, "subject")
    return metrics.score(predictions, design)


def paired_differences(ours, theirs, target, families):
    design = Exchangeability.of_predictions(ours, target, families, "subject")
    return metrics.paired_differences(ours, theirs, design)


def table(seed=0, n_subjects=5):
    random = np.random.default_rng(seed)
    index = np.arange(n_subjects * 40)
    true = (index // 2 % 5 < 2).astype(int)
    p_b = np.clip(0.35 + 0.3 * true + random.normal(0, 0.3, len(index)), 0, 1)
    names = np.array(["a", "b"])
    return pd.DataFrame(
        {
            "fold": 1,
            "run": (index // 20).astype(str),
            "subject": (index // 40).astype(str),
            "event": index // 2 % 10,
            "true": names[true],
            "predicted": names[(p_b > 0.5).astype(int)],
            "p_a": 1 - p_b,
            "p_b": p_b,
        }
    )


def t_interval(values):
    return stats.ttest_1samp(values, 0).confidence_interval()


def test_figures_agree_with_scikit_learn_and_scipy():
    t = table()
    found = score(t, TARGET, {})
    assert found["balanced_accuracy"] == pytest.approx(
        balanced_accuracy_score(t["true"], t["predicted"])
    )
    assert found["confusion"] == confusion_matrix(t["true"], t["predicted"]).tolist()
    votes = t["p_b"].to_numpy().reshape(-1, 2).mean(axis=1) > 0.5
    assert found["event_accuracy"] == pytest.approx(np.mean(votes == (t["true"][::2] == "b")))


def with_hits(counts, n=100, true=None):
    """A subject for each count, who gets the first so many of `n` events right."""
    index = np.arange(len(counts) * n)
    true = np.resize(["a", "b"] if true is None else true, len(index))
    hit = index % n < np.repeat(counts, n)
    predicted = np.where(hit, true, np.where(true == "a", "b", "a"))
    columns = {"run": index // n, "subject": index // n, "event": index, "true": true}
    return pd.DataFrame(columns).assign(
        fold=1, predicted=predicted, p_a=1.0 * (predicted == "a"), p_b=1.0 * (predicted == "b")
    )


def test_with_subjects_of_one_size_the_jackknife_is_the_t_interval():
    ours, theirs = np.array([50, 80, 62, 70, 44]), np.array([60, 50, 60, 40, 50])
    assert score(with_hits(ours), TARGET, {})["interval"] == pytest.approx(t_interval(ours / 100))
    _, interval = paired_differences(with_hits(ours), with_hits(theirs), TARGET, {})["accuracy"]
    assert interval == pytest.approx(t_interval((ours - theirs) / 100))


@pytest.mark.parametrize("counts", [(52, 52), (52, 52, 53), (100, 100)])
def test_units_that_tie_leave_the_interval_that_the_events_allow(counts):
    wilson = stats.binomtest(sum(counts), 100 * len(counts)).proportion_ci(method="wilson")
    found = score(with_hits(counts), TARGET, {})["interval"]
    assert found[0] <= wilson.low + 1e-6 and found[1] >= wilson.high - 1e-6
    assert found == pytest.approx(wilson, abs=0.005)


def test_a_rare_class_widens_the_balanced_interval():
    """Ten events of the rare class: the standard error of its recall alone is over 0.1."""
    found = score(with_hits((60, 60), true=["a"] * 19 + ["b"]), TARGET, {})
    assert np.ptp(found["balanced_interval"]) > 0.28 and np.ptp(found["interval"]) < 0.15


@pytest.mark.parametrize(
    ("theirs", "expected"),
    [
        ((70, 70), "tie"),
        ((69, 70), "tie"),
        ((68, 68), "tie"),
        ((50, 50), "win"),
        ((90, 90), "loss"),
    ],
)
def test_a_few_samples_are_no_win(theirs, expected):
    """By McNemar's exact test, four discordant pairs are not significant, and forty are."""
    found = paired_differences(with_hits((70, 70)), with_hits(theirs), TARGET, {})
    assert outcome(found["balanced_accuracy"][1]) == expected


def test_regression_agrees_with_scikit_learn_and_scipy():
    random, t = np.random.default_rng(0), table()
    t["true"] = 1000 + random.normal(size=len(t))
    t["predicted"] = t["true"] + random.normal(size=len(t))
    found, pair = score(t, Continuous("x"), {}), (t["true"], t["predicted"])
    expected = stats.pearsonr(*pair)[0], r2_score(*pair), mean_absolute_error(*pair)
    assert (found["r"], found["r2"], found["mae"]) == pytest.approx(expected)
    fisher = stats.pearsonr(*pair).confidence_interval()
    assert 0.8 < np.ptp(found["r_interval"]) / np.ptp(fisher) < 2
    assert score(t.assign(predicted=3.3), Continuous("x"), {})["r"] == 0


def test_more_windows_of_the_same_subjects_do_not_narrow_the_interval():
    once, often = (score(pd.concat([table()] * n, ignore_index=True), TARGET, {}) for n in (1, 10))
    assert often["interval"] == pytest.approx(once["interval"])


def test_the_unit_is_the_largest_there_are_two_of():
    assert (
        score(table(), TARGET, {str(run): str(run // 4) for run in range(10)})["interval_over"]
        == "group"
    )
    assert score(table(n_subjects=1), TARGET, {})["interval_over"] == "run"
    assert score(table()[:20], TARGET, {})["interval"] is None
