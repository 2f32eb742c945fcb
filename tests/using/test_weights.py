"""`Result.weights`: nilearn's masking and a dot product repeat the decision values."""

import numpy as np
import pytest
from nilearn.masking import apply_mask
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

import fmridecode as fd
from tests.support.signals import N_FEATURES, block_run, block_study, ridge, write_maps, write_runs
from tests.support.studies import write_image, write_patterns


def by_dot_product(result, study, name, fold=None):
    images, biases = result.weights(fold)
    own = study.only(result.predictions.query(f"fold == {fold or 1}")["run"])
    windows, weights = own.arrays(keep_time=True)[0], apply_mask(images[name], study.mask_image)
    if weights.ndim == 1:
        return windows.mean(axis=2) @ weights + biases[name]
    return np.einsum("svt,tv->s", windows, weights) + biases[name]


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"model": "lda"},
        {"model": "svm", "smooth": 4},
        {"alpha": 1e4, "causal": True, "time_constant": 60},
        {"model": LinearSVC()},
        {"model": make_pipeline(StandardScaler(), SelectKBest(k=30), PCA(9), LogisticRegression())},
        {"model": "linear", "epochs": 2},
    ],
    ids=lambda options: str(options.get("model", "ridge"))[:8],
)
def test_classes(options):
    mask = np.ones((4, 5, 3), np.uint8)
    mask[0, :2] = 0
    flipped = np.array([[-3.0, 0, 0, 9], [0, 3, 0, 0], [0, 0, 3, 0], [0, 0, 0, 1]])
    cleaning = {k: v for k, v in options.items() if k in ("smooth", "causal", "time_constant")}
    study = fd.open_study(
        block_study("d", [1, 2, 3, 4], 0.3),
        block=2,
        mask=write_image("m.nii", mask, affine=flipped),
        **cleaning,
    )
    result = ridge(study, **{"alpha": None} | options)
    for name in "ab":
        expected = result.predictions[f"d_{name}"]
        assert np.allclose(
            by_dot_product(result, study, name), expected, atol=1e-3 * expected.std()
        )


def test_weights_for_each_volume_of_a_window():
    random, runs = np.random.default_rng(0), []
    pattern = random.normal(size=N_FEATURES)
    for _ in range(4):
        rows, events = block_run(random, np.zeros((2, N_FEATURES)))
        for onset, _, name in events:
            first = (onset + 6) // 2
            rows[first : first + 4] += np.outer([1, -1, 1, -1], pattern) * (
                1 if name == "a" else -1
            )
        runs.append((rows, events))
    study = fd.open_study(write_runs("d", runs, [1, 2, 3, 4]), block=2, hrf_delay=5)
    result = ridge(study, model="lda", alpha=None, folds=2)
    assert result.weights(2).images["a"].shape == (4, 5, 3, 2)
    expected = result.predictions.query("fold == 2")["d_a"]
    assert np.allclose(by_dot_product(result, study, "a", 2), expected, rtol=1e-3)


def test_three_classes_in_regions():
    data = write_patterns("d", 3, 2, 3)
    result = ridge(data)
    images, biases = result.weights()
    x = fd.open_study(data).only(result.predictions["run"]).arrays()[0]
    assert np.allclose(
        x @ images["c2"]["value"] + biases["c2"], result.predictions["d_c2"], atol=1e-5
    )


def test_a_continuous_target():
    values = np.random.default_rng(0).normal(size=(20, N_FEATURES))
    data = write_maps("d", values, subject=range(20), age=40 + 5 * values[:, 0])
    result = ridge(data, target="age")
    ours = by_dot_product(result, fd.open_study(data, target="age"), "age")
    assert np.allclose(ours, result.predictions["predicted"], atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    "model", ["gnb", "correlation", KNeighborsClassifier(), "default"], ids=str
)
def test_other_decoders_are_refused(model):
    result = ridge(block_study("d", [1, 2, 3], 0.2), model=model, alpha=None, epochs=1, block=2)
    with pytest.raises(fd.InputError, match="not a linear decoder"):
        result.weights()
