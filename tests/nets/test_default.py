"""The default net: its filters, and what it can do that a linear model cannot."""

import numpy as np
import pytest
from scipy import ndimage, sparse

import fmridecode as fd
from fmridecode.decoders.neural import inference
from fmridecode.nets import parts
from fmridecode.nets.convolutions import SeparableFilter, mesh_filtered
from tests.support.studies import bids_run, noise

BLOCKS = [(8 * block, 8, "ab"[block % 2]) for block in range(20)]
OPTIONS = {"block": 4, "hrf_delay": 0, "test_share": 0.34}


def study_of(response, shape=(8, 8, 1)):
    """Blocks of four volumes, of which those of class a get the response."""
    for subject in range(6):
        data, random = noise(subject, 80, shape), np.random.default_rng([subject, 1])
        for first in range(0, 80, 8):
            data[..., first : first + 4] += response(random)
        bids_run("d", str(subject), data=data, events=BLOCKS)
    return "d"


def test_a_separable_filter_starts_as_scipys_gaussian():
    x = np.random.default_rng(0).standard_normal((2, 7, 5, 3, 2), np.float32)
    found = np.asarray(SeparableFilter(0.8, 2)(x))
    expected = ndimage.gaussian_filter(x, 0.8, mode="constant", radius=2, axes=(1, 2, 3))
    expected = expected[:, ::2, ::2, ::2]
    assert np.allclose(found / found.std(), expected / expected.std(), atol=1e-4)


def test_a_mesh_filter_counts_paths_and_never_crosses_a_gap():
    import keras

    ring = sum(np.roll(np.eye(6), step, axis=1) for step in (-1, 0, 1))
    sample = parts.sample_input((12, 1))
    near = sparse.csr_array(np.kron(np.eye(2), ring))
    model = keras.Model(sample, mesh_filtered(sample, near, subsample=True))
    weights = np.asarray(model(np.eye(12, dtype="f")[:, :, None]))[:, :, 0].T
    assert weights.shape == (6, 12)
    assert weights[0] * np.sqrt(19) == pytest.approx([3, 2, 1, 0, 1, 2] + [0] * 6, abs=1e-5)
    assert not weights[3:, :6].any()


@pytest.mark.slow
def test_the_cnn_finds_a_response_of_either_sign(quick):
    def response(random):
        return np.pad(np.full((3, 3, 1, 1), random.choice([-25, 25])), [(2, 3)] * 2 + [(0, 0)] * 2)

    result = quick(study_of(response), **OPTIONS)
    assert result.metrics["paths"]["linear"]["accuracy"] < 0.7
    assert min(result.metrics["paths"]["cnn"]["accuracy"], result.accuracy) > 0.9


@pytest.mark.slow
def test_the_linear_path_is_the_baseline_and_sees_time(quick, monkeypatch):
    data = study_of(lambda _: np.array([-4, -4, 4, 4]), shape=(4, 4, 1))
    result = quick(data, **OPTIONS)
    assert (result.splits["part"] == "validation").any()
    assert result.record["folds"][0]["linear_path"]["every_time_point"]
    assert result.accuracy > 0.85
    with fd.open_study(data, block=4, hrf_delay=0).flow(8) as flow:
        x = flow.batch(0)[0]
    study = fd.open_study(data, block=4, hrf_delay=0)
    samples = study.samples.read(np.arange(8))[:, study.space.public_order]
    expected = quick(data, model="lda", **OPTIONS).model()(samples)
    assert np.allclose(result.model().get_layer("discriminant")(x), expected, atol=0.01)
    monkeypatch.setattr(inference, "BUDGET_BYTES", 0)  # as in a study too large to hold
    streamed = quick(data, **OPTIONS).predictions
    assert np.allclose(streamed["p_a"], result.predictions["p_a"], atol=0.01)


@pytest.mark.slow
def test_plain_fit_on_our_generator_gives_a_good_net(simulated):
    train, _, test = fd.open_study(simulated).split()
    with train.flow(shuffle=True) as flow, test.flow(len(test)) as held_out:
        model = fd.build_model("3d", flow.sample_shape, 5)
        model.fit(flow.generator(), steps_per_epoch=len(flow), epochs=3, shuffle=False, verbose=0)
        assert model.evaluate(*held_out.batch(0), verbose=0)[1] > 0.8


@pytest.mark.slow
def test_it_finds_a_coupling_of_regions():
    import keras

    keras.utils.set_random_seed(0)
    x, labels = np.random.default_rng(0).standard_normal((900, 4, 16), "f"), np.arange(900) % 2
    x[:, 1] = x[:, 0] * (2 * labels[:, None] - 1)
    model = fd.build_model("3d", (4, 16), 2)
    model.fit(x[100:], np.eye(2)[labels[100:]], epochs=4, batch_size=16, verbose=0)
    assert np.mean(np.argmax(model(x[:100]), axis=1) == labels[:100]) > 0.9
