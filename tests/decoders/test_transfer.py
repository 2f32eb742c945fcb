from pathlib import Path

import numpy as np
import pytest

import fmridecode as fd
from tests.support.studies import bids_run

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def target(tmp_path_factory):
    """Other subjects, on another grid that is stored the other way round."""
    folder = tmp_path_factory.mktemp("target") / "bids"
    design = {"layout": "bids", "resolution": 10, "orientation": "ras", "seed": 5}
    return fd.simulate(folder, subjects=5, effect=0.6, **design)


def weights(result):
    return {layer.name: layer.get_weights() for layer in result.model().layers if layer.weights}


def test_a_frozen_body_stays_under_a_new_head(quick, simulated, target):
    source = quick(simulated, model="hcp", width=2, depth=1)
    options = {"from_model": source.folder, "freeze": "body", "rename": "left=lh+lf"}
    result = quick(target, **options)
    before, after = weights(source), weights(result)
    assert result.space.grid == source.space.grid
    assert after.pop("head")[0].shape[1] == 4
    assert len(after) == 8
    for name, arrays in after.items():
        assert all(map(np.array_equal, arrays, before[name])), name
    tuned = quick(target, fine_tune_epochs=2, validation_share=0, **options)
    assert list(tuned.history["phase"]) == ["head", "fine-tuning", "fine-tuning"]
    assert list(tuned.history["learning_rate"][:2]) == pytest.approx([1e-3, 1e-4])
    assert not any(np.array_equal(weights(tuned)[n][0], before[n][0]) for n in after)


def test_transfer_beats_scratch_with_one_training_subject(quick, trained, target):
    options = {"test_share": 0.8, "validation_share": 0, "epochs": 3}
    transferred = quick(target, from_model=trained.folder, **options)
    assert transferred.accuracy > quick(target, **options).accuracy
    assert not any("from-model" in warning for warning in transferred.metrics["warnings"])


def test_what_the_source_learned_is_never_tested(quick, trained, simulated):
    result = quick(simulated, from_model=trained.folder, test_share=0.5)
    assert set(result.predictions["run"]) == set(trained.predictions["run"])
    assert set(result.splits["run"]) == set(trained.splits["run"])


def test_the_source_may_come_from_another_process(quick):
    """Keras numbers unnamed layers anew in each process, and a loaded net has taken those names."""
    from keras.backend import clear_session

    for subject in "123":
        bids_run("d", subject)
    clear_session()
    source = quick("d", report=False)
    clear_session()
    assert set(quick("d", from_model=source.folder, report=False).metrics["paths"]) == {
        "cnn",
        "linear",
    }


def test_another_shape_is_refused(cli, trained, target):
    start = ("train", "--data", target, "--from-model", trained.folder)
    assert cli(*start, "--block", 2).refused("block", "2", "8")
    assert cli(*start, "--model", "vgg").refused("model", "vgg", "default")
    assert cli(*start, "--smooth", 8).refused("smooth")
    assert cli("train", "--data", target, "--freeze", "body").refused("--from-model")


def test_a_users_net_is_not_mistaken_for_ours(cli, quick):
    Path("own.py").write_text(
        "from keras import Sequential, layers\n"
        "def f(shape, n):\n"
        "    head = Sequential([layers.Dense(n)])\n"
        "    return Sequential([layers.Flatten(), layers.Dense(n), head], name='gru')\n"
    )
    stems = [bids_run("d", subject) for subject in "123"]
    result = quick("d", model="own.py:f")
    assert len(fd.predict(result, f"{stems[0]}_bold.nii.gz").probabilities) == 40
    assert cli("train", "--data", "d", "--from-model", result.folder).refused("nested")
    with pytest.raises(fd.InputError, match="Give from_model to train"):
        fd.open_study("d", from_model=result.folder)
