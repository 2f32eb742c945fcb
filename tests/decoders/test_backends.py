"""Nets under each of Keras's backends. A process has only one, so the others run in children."""

import json
import os
import shutil
import sys

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

import fmridecode as fd
from fmridecode.decoders.neural.backends import on_tensorflow
from tests.support.processes import started, succeed
from tests.support.studies import QUICK, QUICK_FLAGS

# PyTorch is gigabytes to install, so it is tested only on request.
BACKENDS = os.environ.get("FMRIDECODE_TEST_BACKENDS", "jax").split(",")
SCRIPT = """
import json, sys, fmridecode as fd
data, other, options = sys.argv[1], sys.argv[2], json.loads(sys.argv[3])
result = fd.train(data, out="own", **options)
fd.explain(result)
fd.train(data, out="mixtures", **{**options, "block": 8, "epochs": 1, "report": False})
fd.predict(result, fd.open_study(data).runs[0].bold, out="run")
fd.evaluate(other, data, out="evaluated", baselines="none", controls="none")
from fmridecode.decoders.neural.backends.base import backend
type(backend()).has_bfloat16 = lambda _: False
fd.train(data, out="half", **{**options, "model": "linear", "mixed_precision": True, "epochs": 6})
print(sys.modules["keras"].backend.backend(), "tensorflow" in sys.modules)
"""
# Without dropout, and in windows too short for mixtures, nothing random depends on the backend.
OPTIONS = {**QUICK, "block": 3, "epochs": 2, "dropout": 0, "optimizer": "sgd"}


def probabilities(result):
    return result.predictions.filter(regex="^p_").to_numpy()


@pytest.mark.slow
@pytest.mark.parametrize("name", BACKENDS)
def test_another_backend_trains_as_tensorflow_does_and_never_imports_it(simulated, name):
    ours = fd.train(simulated, out="tensorflow", **OPTIONS)
    arguments = ("-c", SCRIPT, simulated, ours.folder, json.dumps(OPTIONS))
    assert succeed(sys.executable, *arguments, KERAS_BACKEND=name) == f"{name} False\n"
    theirs = fd.open_result("own")
    for column in ("loss", "validation_loss"):
        assert list(theirs.history[column]) == pytest.approx(list(ours.history[column]), rel=1e-3)
    assert theirs.accuracy > 0.7
    # Each model under the backend that did not train it.
    evaluated = pd.read_csv("evaluated/predictions.tsv", sep="\t").filter(regex="^p_")
    assert np.allclose(evaluated, probabilities(ours), atol=1e-3)
    again = fd.evaluate(theirs, simulated, out="again", baselines="none", controls="none")
    assert np.allclose(probabilities(again), probabilities(theirs), atol=1e-3)
    mixing = fd.open_result("mixtures")
    assert np.allclose(probabilities(fd.evaluate(mixing)), probabilities(mixing), atol=1e-3)
    fd.explain(copy := shutil.copytree(theirs.folder, "copy"))
    paths = list((theirs.folder / "maps").glob("*.nii.gz"))
    assert paths
    for path in paths:
        found, expected = (nib.load(p).get_fdata() for p in (path, f"{copy}/maps/{path.name}"))
        assert np.allclose(found, expected, atol=1e-3 * np.abs(expected).max())
    assert fd.open_result("half").accuracy > 0.5


def test_a_gpu_without_bfloat16_gets_float16_and_still_learns(simulated, quick, monkeypatch):
    config = on_tensorflow.tf.config
    monkeypatch.setattr(config, "get_visible_devices", lambda _: ["a V100"])
    monkeypatch.setattr(
        config.experimental, "get_device_details", lambda _: {"compute_capability": (7, 0)}
    )
    result = quick(simulated, model="linear", mixed_precision=True, epochs=6)
    assert result.model().get_layer("head").compute_dtype == "float16"
    assert result.accuracy > 0.5


def test_the_other_strategies_say_that_they_need_tensorflow(simulated):
    flags = ("--data", simulated, "--strategy", "mirrored", *QUICK_FLAGS)
    with started("train", *flags, KERAS_BACKEND="jax") as job:
        err = job.communicate()[1]
    assert job.returncode == 2 and "mirrored needs TensorFlow" in err and "jax" in err


# A CPU has a deterministic kernel for every layer, so this raises what PyTorch 2.11 does on a GPU.
WITHOUT_A_KERNEL = """
import sys, torch, fmridecode as fd
def refuse(*_, **__):
    raise RuntimeError(
        "max_pool3d_with_indices_backward_cuda does not have a deterministic implementation, "
        "but you set 'torch.use_deterministic_algorithms(True)'."
    )
torch.autograd.grad = refuse
try:
    fd.train(sys.argv[1], model="vgg", deterministic=True, quiet=True)
except fd.InputError as error:
    print(error)
"""


@pytest.mark.torch
def test_a_layer_without_a_deterministic_kernel_is_named(simulated):
    pytest.importorskip("torch")
    said = succeed(sys.executable, "-c", WITHOUT_A_KERNEL, simulated, KERAS_BACKEND="torch")
    assert "max_pool3d" in said and "Drop the setting deterministic" in said


DETACHED = """
import numpy as np, pytest, fmridecode, keras
from fmridecode.decoders.neural.backends.base import backend
layers = [keras.Input((3,)), keras.layers.Lambda(keras.ops.stop_gradient), keras.layers.Dense(2)]
gradient = backend().input_gradient(keras.Sequential(layers))
with pytest.raises(RuntimeError, match="used in the graph"):
    gradient(np.ones((1, 3), np.float32), np.ones((1, 2), np.float32))
"""


@pytest.mark.torch
def test_a_net_that_detaches_its_input_gets_no_gradient_of_zeros():
    pytest.importorskip("torch")
    succeed(sys.executable, "-c", DETACHED, KERAS_BACKEND="torch")
