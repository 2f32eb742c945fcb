import json
from types import SimpleNamespace

import nibabel as nib
import numpy as np
import pytest
from scipy import stats
from sklearn.linear_model import LogisticRegression, RidgeClassifier

import fmridecode as fd
from fmridecode.config.settings import SplitSettings
from fmridecode.decoders.linear.decoder import LinearDecoder
from fmridecode.decoders.linear.features import View
from fmridecode.decoders.linear.resampling import resampled_weights
from fmridecode.inference.bootstrap import HalfSamples
from tests.support.designs import design_of, table_of
from tests.support.signals import N_FEATURES, ridge, write_maps

PLANTED = np.arange(N_FEATURES) < 5


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    """Everyone has the classes in five voxels. One subject has them strongly in the last."""
    folder, random = tmp_path_factory.mktemp("planted"), np.random.default_rng(0)
    subject, is_b = np.arange(80) // 4, np.arange(80) % 2
    values = random.normal(size=(80, N_FEATURES)) + 2 * np.outer(is_b, PLANTED)
    values[:4, -1] += 12 * is_b[:4]
    data = write_maps(folder, values, subject=subject, condition=np.array([*"ab"])[is_b])
    return SimpleNamespace(data=data, study=fd.open_study(data))


def test_the_maps(cli, planted):
    result = ridge(planted.data, folds=2)
    assert "300 halves of 20 subjects" in cli("explain", result.folder, "--bootstrap", 300).out
    fd.explain(result)  # which keeps the bootstrap's maps
    weights, z, p = (
        nib.load(result.folder / f"maps/b_{kind}.nii.gz").get_fdata().ravel()
        for kind in ("weights", "z", "p_fdr")
    )
    x, y, _ = planted.study.arrays()
    assert weights == pytest.approx(RidgeClassifier(100).fit(x, y).coef_.ravel(), abs=1e-5)
    assert p == pytest.approx(stats.false_discovery_control(2 * stats.norm.sf(abs(z))), abs=1e-5)
    assert (p[PLANTED] <= 0.01).all()
    assert (z[PLANTED] > 0).all()
    assert (p[~PLANTED] <= 0.05).sum() <= 1
    assert p[-1] > 0.05
    about = json.loads((result.folder / "maps/maps.json").read_text())["bootstrap"]
    assert about["n_significant"]["b"] == (p <= 0.05).sum()
    assert "The stable weights of b" in (result.folder / "report.html").read_text()
    assert "Owen, A. B." in (result.folder / "methods.md").read_text()


@pytest.mark.parametrize(
    ("name", "model", "count"),
    [
        ("ridge", RidgeClassifier(50, class_weight="balanced"), 300),
        ("logistic", LogisticRegression(C=2 / 50, class_weight="balanced", tol=1e-9), 20),
    ],
)
def test_the_moments_are_those_of_refits_by_scikit_learn(planted, name, model, count):
    study = planted.study
    halves = list(HalfSamples.of(study.exchangeability(SplitSettings())).draws(count, 0))
    ours = resampled_weights(LinearDecoder(name, alpha=50), study.samples, halves, lambda: None)
    x, y, _ = study.arrays(order="F")
    twice = (np.tile(half, 2) for half in halves)
    theirs = np.array([model.fit(x[rows].astype(float), y[rows]).coef_.ravel() for rows in twice])
    assert ours.mean[:, 1] == pytest.approx(theirs.mean(axis=0), abs=1e-4)
    assert ours.spread[:, 1] == pytest.approx(theirs.std(axis=0, ddof=1), abs=1e-4)


def test_features_that_were_not_selected_have_no_weight(planted):
    study, decoder = planted.study, LinearDecoder("lda", alpha=50, view=View(n_selected=8))
    halves = HalfSamples.of(study.exchangeability(SplitSettings()))
    weights = resampled_weights(decoder, study.samples, halves.draws(20, 0), lambda: None)
    z, p = halves.z_and_p(weights.mean, weights.spread, 20)
    assert np.count_nonzero(z[:, 1]) == (p[:, 1] < 1).sum() == 8


def test_halves_keep_families_whole_and_the_groups_in_proportion():
    family = np.repeat(np.arange(12), [1, 2, 3] * 4)
    table = table_of(np.where(family < 4, "p", "c"), subject=range(24), group=family)
    halves = list(HalfSamples.of(design_of(table, SplitSettings())).draws(50, 0))
    for rows in halves:
        assert np.flatnonzero(np.isin(family, family[rows])).tolist() == rows.tolist()
        assert np.bincount(np.unique(family[rows]) < 4).tolist() == [4, 2]
    assert len({tuple(rows) for rows in halves}) > 40


def test_what_has_no_bootstrap(cli, planted):
    result = ridge(planted.data, folds=2)
    assert cli("explain", result.folder, "--bootstrap", "many").refused("1000 is usual")
    few = ["--bootstrap", 99, "--subjects", "0,1,2"]
    assert cli("explain", result.folder, *few).refused("needs 6 subjects", "3 subjects")
    result = ridge(planted.data, model="gnb", alpha=None)
    assert cli("explain", result.folder, "--bootstrap", 99).refused("is of gnb", "--model ridge")
