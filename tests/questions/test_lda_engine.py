"""Shrinkage LDA in batches of neighbourhoods, against scikit-learn."""

import numpy as np
import pytest
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.neighbors import NearestCentroid

import fmridecode as fd
from fmridecode.analyses.neighbourhoods.lda import BatchedLda
from fmridecode.decoders.shrinkage import shrinkage_lda
from tests.questions.test_local import labels_of, write_maps


def contrasts(scores):
    return scores - scores.mean(axis=-1, keepdims=True)


def lda(shrinkage, is_balanced=False):
    priors = np.full(3, 1 / 3) if is_balanced else None
    return LinearDiscriminantAnalysis(solver="lsqr", shrinkage=shrinkage, priors=priors)


def problems(counts, sizes):
    """Correlated features of unequal scales, far from 0 and padded with zeros."""
    random, labels = np.random.default_rng(0), np.repeat(range(len(counts)), counts)
    rows = random.normal(size=(len(sizes), len(labels), max(sizes))) + labels[:, None] / 2
    rows = (rows + rows[:, :, :1]) * random.uniform(0.3, 3, max(sizes)) + 20
    return rows * (np.arange(max(sizes)) < np.vstack(sizes))[:, None], random.permutation(labels)


@pytest.mark.parametrize("shrinkage", ["auto", 0.2, 1.0])
@pytest.mark.parametrize("sizes", [(9, 4, 1), (60, 31, 5)])
@pytest.mark.parametrize("counts", [(8, 8, 8), (14, 5, 3), (9, 2, 1)])
@pytest.mark.parametrize("is_balanced", [False, True])
@pytest.mark.filterwarnings("ignore:Only one sample")
def test_the_decisions_are_scikit_learns(shrinkage, sizes, counts, is_balanced):
    rows, labels = problems(counts, sizes)
    rows[0, :, 1], rows[0, :, 2], rows[0, labels == 0, 3] = 0, 7.1, 19.3
    weights = 1 / np.bincount(labels)[labels] if is_balanced else np.ones(len(labels))
    fitted = shrinkage_lda(rows, np.eye(3)[labels], weights, shrinkage, np.array(sizes))
    for x, scores, size in zip(rows, fitted(rows), sizes, strict=True):
        expected = lda(shrinkage, is_balanced).fit(x[:, :size], labels)
        assert np.allclose(contrasts(scores), contrasts(expected.decision_function(x[:, :size])))


def test_without_shrinkage_a_constant_feature_is_ignored():
    rows, labels = problems((9, 7, 8), (5,))
    rows[0, :, 4] = 3
    scores = shrinkage_lda(rows, np.eye(3)[labels], np.ones(24), 0.0, np.array([5]))(rows)[0]
    expected = lda(None).fit(rows[0, :, :4], labels).decision_function(rows[0, :, :4])
    assert np.allclose(contrasts(scores), contrasts(expected))


def test_without_shrinkage_a_singular_covariance_has_its_pseudo_inverse():
    (x,), labels = problems((4, 4, 4), (30,))
    scores = shrinkage_lda(x[None], np.eye(3)[labels], np.ones(12), 0.0, np.array([30]))(x[None])
    plain = lda(None).fit(x, labels)
    precision, gaps = np.linalg.pinv(plain.covariance_, 1e-10), x[:, None] - plain.means_
    distances = np.einsum("nkf,fg,nkg->nk", gaps, precision, gaps)
    assert np.allclose(contrasts(scores[0]), contrasts(-distances / 2))


@pytest.mark.parametrize(("count", "shrinkage"), [(1, "auto"), (1, 0.5), (2, "auto")])
@pytest.mark.filterwarnings("ignore")
def test_too_few_samples_for_a_covariance_give_the_nearest_mean(count, shrinkage):
    rows, labels = problems((count,) * 3, (10,))
    test = np.random.default_rng(1).normal(20, 3, (50, 10))
    fitted = shrinkage_lda(rows, np.eye(3)[labels], np.ones(3 * count), shrinkage, np.array([10]))
    expected = NearestCentroid().fit(np.tile(rows[0], (2, 1)), np.tile(labels, 2)).predict(test)
    assert len(set(expected)) > 1 and (fitted(test[None])[0].argmax(axis=1) == expected).all()


def test_a_samples_weight_counts_as_its_repetition():
    rows, labels = problems((5, 6, 7), (8,))
    weights = np.arange(18) % 3 + 1
    scores = shrinkage_lda(rows, np.eye(3)[labels], weights, 0.3, np.array([8]))(rows)[0]
    expected = lda(0.3).fit(rows[0].repeat(weights, axis=0), labels.repeat(weights))
    assert np.allclose(contrasts(scores), contrasts(expected.decision_function(rows[0])))


@pytest.mark.parametrize("options", [{"split": "run"}, {"train_on": "half=0"}])
def test_each_permutation_is_a_refit_and_a_blank_neighbourhood_is_at_chance(options):
    design = labels_of(fd.open_study(write_maps("."), folds=3, validation_share=0, **options), 3)
    x = design.samples.read(np.arange(len(design.samples)))[:, :12, 0].astype(float)
    scores, (null,) = BatchedLda(design, "auto")(np.stack([x.T, 0 * x.T]), np.array([12, 12]))
    for number, y in enumerate(next(iter(design.shuffled())).labellings.values.T):
        fits = [lda("auto", True).fit(x[f.train], y[f.train]) for f in design.folds]
        pairs = zip(fits, design.folds, strict=True)
        decisions = np.concatenate([fit.decision_function(x[f.test]) for fit, f in pairs])
        hits = decisions.argmax(axis=1) == y[design.test]
        assert null[:, number] == pytest.approx([hits.mean(), 1 / 3])
        assert number or np.allclose(contrasts(scores[0]), contrasts(decisions))
