"""Activation patterns against Haufe's formula, and scikit-learn's usual MVPA pipeline."""

import numpy as np
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import RidgeClassifier
from sklearn.pipeline import make_pipeline

import fmridecode as fd
from tests.support.studies import write_patterns


def test_patterns_are_those_of_equation_6(quick):
    data = write_patterns("d", subjects=2, runs=12, classes=3)
    result = quick(data, model="ridge", alpha=1, maps=True, report=False)
    study = fd.open_study(data, subjects=result.predictions["subject"][0])
    x = study.arrays()[0].astype(float)
    scores = result.model()(x)
    scores = scores - scores.mean(axis=1, keepdims=True)
    joint = np.cov(x.T, scores.T)
    expected = joint[:12, 12:] @ np.linalg.pinv(joint[12:, 12:], 1e-6) * scores.std(axis=0)
    maps = [result.space.load_map(result.folder / f"maps/c{k}.regions.tsv") for k in range(3)]
    np.testing.assert_allclose(np.transpose(maps), expected, atol=1e-4)


def test_a_pipeline_with_an_anova_is_saved_and_opened(quick):
    pipeline = make_pipeline(SelectKBest(k=5), RidgeClassifier())
    result = quick(write_patterns("d", 3, 4, 2), model=pipeline, report=False)
    assert fd.open_result(result.folder).model()[0].get_support().sum() == 5
