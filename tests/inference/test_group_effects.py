import numpy as np
import pytest
from scipy import linalg, stats

from fmridecode.config.settings import CorrectionSettings
from fmridecode.inference.corrections import correction_for
from fmridecode.inference.group_effects import Correlation, GroupDifference, GroupTest, Mean

N = 21
ALONE, ONES = np.arange(N), np.ones((N, 1))
IS_PATIENT = (ALONE < 7).astype(float)
FAMILIES = np.repeat(np.arange(10), [1, 3, 2, 1, 4, 2, 2, 1, 3, 2])
RANDOM = np.random.default_rng(0)
SCORES = RANDOM.normal(size=(N, 4)) * (1 + 2 * IS_PATIENT[:, None]) + IS_PATIENT[:, None]
AGE = RANDOM.normal(size=N) + SCORES[:, 0] / 2


def check(estimates, effect, scipy_result):
    interval = scipy_result.confidence_interval()
    expected = effect, interval.low, interval.high, scipy_result.pvalue
    assert np.array(estimates) == pytest.approx(np.array(expected))


def test_two_groups_get_welchs_test():
    estimates = GroupTest(GroupDifference(IS_PATIENT, ONES, ALONE), SCORES).estimates
    difference = SCORES[:7].mean(axis=0) - SCORES[7:].mean(axis=0)
    check(estimates, difference, stats.ttest_ind(SCORES[:7], SCORES[7:], equal_var=False))


def test_a_correlation_is_pearsons():
    expected = stats.pearsonr(AGE[:, None], SCORES)
    check(GroupTest(Correlation(AGE, ONES, ALONE), SCORES).estimates, expected.statistic, expected)


def test_differences_get_the_t_test_among_those_who_have_the_place():
    scores = SCORES.copy()
    scores[:5, 1], scores[1:, 3] = np.nan, np.nan
    estimates = np.array(GroupTest(Mean(ONES[:, 0], ONES[:, :0], ALONE), scores).estimates)
    expected = stats.ttest_1samp(scores[:, :3], 0, nan_policy="omit")
    check(estimates[:, :3], np.nanmean(scores[:, :3], axis=0), expected)
    assert np.isnan(estimates[:, 3]).all()


def test_a_partial_correlation_is_that_of_the_residuals():
    nuisance = np.column_stack([ONES, IS_PATIENT])
    x, y = (own - nuisance @ linalg.lstsq(nuisance, own)[0] for own in (AGE, SCORES[:, 0]))
    r = stats.pearsonr(x, y).statistic
    p = 2 * stats.t.sf(abs(r) * np.sqrt((N - 3) / (1 - r**2)), N - 3)
    estimates = GroupTest(Correlation(AGE, nuisance, ALONE), SCORES).estimates
    assert (estimates.effect[0], estimates.p[0]) == pytest.approx((r, p))


def test_families_and_sites_get_bell_and_mccaffreys_test_as_they_define_it():
    sites = np.eye(2)[FAMILIES % 2]
    design, y = np.column_stack([AGE, sites]), SCORES[:, 0]
    weights, leftover = linalg.pinv(design)[0], np.eye(N) - design @ linalg.pinv(design)
    rows = np.array(
        [
            weights[own] @ linalg.inv(linalg.sqrtm(leftover[np.ix_(own, own)])) @ leftover[own]
            for own in np.equal.outer(range(10), FAMILIES)
        ]
    )
    values = linalg.eigvalsh(rows @ rows.T)
    t, df = weights @ y / np.linalg.norm(rows @ y), values.sum() ** 2 / (values**2).sum()
    estimates = GroupTest(Correlation(AGE, sites, FAMILIES, is_robust=True), SCORES).estimates
    assert estimates.p[0] == pytest.approx(2 * stats.t.sf(abs(t), df))
    assert ((estimates.low > 0) | (estimates.high < 0)).tolist() == (estimates.p < 0.05).tolist()


def test_identical_twins_count_once():
    twice = np.repeat(ALONE, 2)
    effect = GroupDifference(IS_PATIENT[twice], ONES[twice], twice)
    expected = stats.ttest_ind(SCORES[:7], SCORES[7:], equal_var=False).pvalue
    assert GroupTest(effect, SCORES[twice]).estimates.p == pytest.approx(expected)


def test_the_corrected_p_of_differences_is_that_of_all_sign_flips():
    scores = SCORES[:8] + 1
    test = GroupTest(Mean(np.ones(8), ONES[:8, :0], ALONE[:8]), scores)
    flips = stats.permutation_test(
        (scores.T.ravel()[:8],), np.mean, permutation_type="samples", n_resamples=np.inf
    )
    alone = GroupTest(Mean(np.ones(8), ONES[:8, :0], ALONE[:8]), scores[:, :1])
    correction = correction_for(CorrectionSettings())
    expected = max(flips.pvalue, test.estimates.p[0])
    assert alone.corrected(correction, None, 1000, 0) == pytest.approx([expected])
    assert test.corrected(correction, None, 1000, 0)[0] >= expected


def test_scores_that_do_not_vary_get_the_sign_test_and_no_interval():
    scores = np.array([[0.25, 0.0]] * 4)
    estimates = GroupTest(Mean(np.ones(4), np.empty((4, 0)), np.arange(4)), scores).estimates
    assert estimates.p == pytest.approx([2 / 16, 1])
    assert np.isnan(estimates.low).all()
