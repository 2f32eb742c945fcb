"""AUC, forced choice and the tested statistics, against scikit-learn, SciPy and hand counts."""

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import balanced_accuracy_score, r2_score, roc_auc_score

from fmridecode.inference import ranking
from fmridecode.inference.group_tests import mean_interval, p_above
from fmridecode.inference.scoring import Outputs
from fmridecode.inference.statistics import statistic_of
from tests.support.designs import held_out_of, table_of

SUBJECTS = np.repeat(range(4), [12, 12, 9, 6])


def by_subject(classes, decisions):
    each = []
    for rows in (subject == SUBJECTS for subject in range(4)):
        if len(names := np.unique(classes[rows])) > 1:
            each.append(
                np.mean([roc_auc_score(classes[rows] == k, decisions[rows, k]) for k in names])
            )
    return np.mean(each)


def centred(random, n_classes):
    """Rounded, so that there are ties."""
    decisions = random.integers(4, size=(len(SUBJECTS), n_classes)) * 3.0
    return decisions - decisions.mean(axis=1, keepdims=True)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_auc_is_the_mean_over_subjects_and_classes_that_have_one(n_classes):
    classes = np.where(SUBJECTS == 3, 0, np.arange(len(SUBJECTS)) % n_classes)
    classes[SUBJECTS == 2] %= 2
    decisions = centred(np.random.default_rng(0), n_classes)
    each = ranking.aucs(decisions[None, :, :, None], classes[:, None], SUBJECTS)[0, :, 0]
    assert np.isnan(each[3]) and each[:3].mean() == pytest.approx(by_subject(classes, decisions))


def test_forced_choice_ignores_offsets_and_halves_a_tie():
    lead = np.array([9.0, 11, 10.5, 3, 1, 0.1, 0.1, 0.1])
    classes, subjects = np.array([[0, 1, 0, 0, 1, 0, 1, 1]]).T, np.repeat(range(3), [3, 2, 3])
    decisions = np.column_stack([-lead, lead])[None, :, :, None]
    assert ranking.forced_choices(decisions, classes, subjects).ravel().tolist() == [1, 0, 0.5]


def test_the_influence_gives_delongs_variance():
    random, classes = np.random.default_rng(1), np.repeat([0, 1], [30, 20])
    lead = (random.normal(size=50) + classes).round(1)
    wins = (np.sign(lead[30:, None] - lead[:30]) + 1) / 2
    influence = ranking.auc_influence(np.column_stack([-lead, lead]), classes, 0 * classes)
    assert (influence**2).sum() == pytest.approx(wins.mean(1).var() / 20 + wins.mean(0).var() / 30)


def test_the_mean_roc_curve_has_the_mean_auc():
    classes, decisions = np.arange(len(SUBJECTS)) % 2, centred(np.random.default_rng(2), 2)
    curve = ranking.mean_roc(decisions[:, 1], classes == 1, SUBJECTS)
    area = np.trapezoid(curve["true_positive_rate"], curve["false_positive_rate"])
    assert area == pytest.approx(by_subject(classes, decisions), abs=0.003)


@pytest.mark.parametrize(
    ("metric", "oracle"),
    [
        ("balanced_accuracy", lambda y, s: balanced_accuracy_score(y, s.argmax(1))),
        ("auc", lambda y, s: by_subject(y, s - s.mean(1, keepdims=True))),
        ("r", lambda y, s: stats.pearsonr(y, s[:, 0])[0]),
        ("r2", lambda y, s: r2_score(y, s[:, 0])),
    ],
)
def test_a_statistic_is_its_measure_under_every_labelling(metric, oracle):
    random, count = np.random.default_rng(3), len(SUBJECTS)
    labels = random.normal(size=count).tolist() if metric.startswith("r") else "abc" * 13
    held_out = held_out_of(table_of(labels, subject=SUBJECTS), metric=metric)
    labellings, back = held_out.scheme.draw(range(4), 0), np.argsort(held_out.rows)
    scores = random.normal(size=(1, count, len(held_out.design.target.outputs), 5))
    expected = [oracle(labellings.values[:, k], scores[0, back, :, k]) for k in range(5)]
    whole = held_out.scorer.whole(Outputs(scores[..., 0], scores[..., 0]), held_out.scorer.ranked)
    found = statistic_of(held_out.scorer, labellings.take(held_out.rows))(scores)
    assert found[0] == pytest.approx(expected, abs=1e-6) and whole[metric] == pytest.approx(
        expected[0]
    )


def test_the_group_test_is_a_t_test_of_subjects_or_of_families():
    gains = np.array([0.1, 0.3, -0.05, 0.2, 0.15, 0.02])
    for families, units in ((range(6), gains), (np.arange(6) // 2, gains.reshape(3, 2).mean(1))):
        test, families = stats.ttest_1samp(units, 0), np.array(families)
        assert p_above(gains, families) == (pytest.approx(test.pvalue / 2), "t-test")
        assert mean_interval(gains, families, (-1, 1)) == pytest.approx(test.confidence_interval())


def test_forced_choices_get_the_sign_test():
    expected = stats.binomtest(6, 7, alternative="greater").pvalue
    assert p_above(np.array([0.5] * 6 + [-0.5, 0]), np.arange(8)) == (
        pytest.approx(expected),
        "sign test",
    )
