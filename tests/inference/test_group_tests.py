import numpy as np
import pytest
from scipy import stats

from fmridecode.config.settings import CorrectionSettings
from fmridecode.inference.corrections import correction_for
from fmridecode.inference.group_tests import sign_flip_null


@pytest.mark.parametrize("n_subjects", [62, 63, 64, 200])
def test_sign_flips_of_many_subjects_agree_with_a_t_test(n_subjects):
    noise = stats.zscore(np.random.default_rng(0).normal(size=n_subjects))
    gains = noise + np.array([[0], [1], [2], [5]]) / np.sqrt(n_subjects)
    null = sign_flip_null(gains, np.arange(n_subjects), seed=0)
    test = correction_for(CorrectionSettings()).test(null)
    expected = stats.ttest_1samp(gains, 0, axis=1, alternative="greater").pvalue
    assert test.p == pytest.approx(expected, abs=0.05)
    assert test.p[-1] == 1 / 1024
