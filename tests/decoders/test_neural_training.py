"""The step, the schedules and what training records."""

import numpy as np
import pytest
from scipy.special import log_softmax
from sklearn.utils.class_weight import compute_class_weight

import fmridecode as fd
from fmridecode.config.settings import NeuralSettings
from fmridecode.decoders.neural.backends.base import backend
from fmridecode.decoders.neural.objectives import CrossEntropy
from fmridecode.decoders.neural.recipe import Recipe
from fmridecode.decoders.neural.schedules import learning_rate
from fmridecode.decoders.neural.step import Step
from fmridecode.nets.catalogue import build_net
from fmridecode.nets.outputs import all_heads
from fmridecode.targets.classes import Classes
from tests.support.studies import QUICK_FLAGS, bids_run, noise


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"schedule": "constant"}, [1, 1, 1, 1, 1, 1]),
        ({"schedule": "cosine"}, [1, 0.9330127, 0.75, 0.5, 0.25, 0.0669873]),
        ({"schedule": "piecewise", "decay_epochs": [1, 4]}, [1, 0.5, 0.5, 0.5, 0.25, 0.25]),
        ({"schedule": "plateau"}, [1, 1, 1, 1, 0.5, 0.5]),
    ],
)
def test_schedules(settings, expected):
    settings, losses = (
        NeuralSettings(learning_rate=1, decay_factor=0.5, **settings),
        [3, 2, 2, 4, 1],
    )
    assert [learning_rate(settings, 6, losses[:n]) for n in range(6)] == pytest.approx(expected)


def test_class_weights_are_scikit_learns():
    labels = np.array([0, 0, 0, 0, 1, 2, 2])
    expected = compute_class_weight("balanced", classes=np.arange(3), y=labels)
    assert Classes(tuple("abc")).weights(np.eye(3)[labels]) == pytest.approx(expected[labels])


def test_a_step_is_the_gradient_worked_out_by_hand():
    random = np.random.default_rng(0)
    x, y = random.standard_normal((3, 4, 1, 1), np.float32), np.eye(2, dtype="f")[[0, 1, 1]]
    kernel, weights = random.standard_normal((4, 2), np.float32), np.array([1.5, 0.75])
    model = build_net((4, 1, 1), 2, "linear")
    model.set_weights([kernel, np.zeros(2)])
    settings = NeuralSettings(
        optimizer="sgd", learning_rate=0.1, label_smoothing=0.2, weight_decay=0.5
    )
    step = Step(model, Recipe(settings, CrossEntropy(Classes(("a", "b")), y, settings)))
    loss, _ = backend().update(step)(x, y, 3)
    rows, targets, each = x[:, :, 0, 0], 0.8 * y + 0.1, (y @ weights)[:, None]
    log_p = log_softmax(rows @ kernel, axis=1)
    assert float(loss) == pytest.approx(-(each * targets * log_p).sum(), rel=1e-5)
    gradient = rows.T @ (each * (np.exp(log_p) - targets)) / 3
    assert np.allclose(
        model.get_weights()[0], kernel - 0.1 * (gradient + 2 * 0.5 * kernel), atol=1e-6
    )


@pytest.mark.slow
def test_auxiliary_heads_learn_at_three_tenths():
    model = build_net((8, 8, 1), 2, "inception", width=4, depth=3)
    settings = NeuralSettings(optimizer="sgd", learning_rate=1, weight_decay=0)
    objective = CrossEntropy(Classes(("a", "b")), np.eye(2), settings)
    update = backend().update(Step(model, Recipe(settings, objective)))
    update(np.ones((1, 8, 8, 1), "f"), np.eye(2, dtype="f")[:1], 1)
    assert len(all_heads(model).outputs) == 2
    # Each head starts at (0.5, 0.5), so its bias moves by its weight times 0.5.
    biases = [model.get_layer(name).get_weights()[1][0] for name in ("head", "head_after_3")]
    assert biases == pytest.approx([0.5, 0.15])


def test_tensorboard_has_the_history(trained):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
    from tensorboard.util.tensor_util import make_ndarray

    events = EventAccumulator(str(trained.folder / "tensorboard")).Reload()
    for name in ("loss", "accuracy", "validation_loss", "learning_rate"):
        logged = [float(make_ndarray(event.tensor_proto)) for event in events.Tensors(name)]
        assert logged == pytest.approx(list(trained.history[name]))
    assert list(trained.history["learning_rate"]) == pytest.approx([1e-3, 7.5e-4, 2.5e-4])


def test_early_stopping_keeps_the_best_epoch(quick):
    for subject in "12345":
        bids_run("d", subject)
    options = {"model": "linear", "schedule": "constant", "learning_rate": 0.05}
    result = quick("d", epochs=40, patience=2, **options)
    best = int(result.history["validation_loss"].argmin()) + 1
    assert len(result.history) == best + 2 < 40
    kept, expected = result.model(), quick("d", epochs=best, **options).model()
    assert np.array_equal(kept.get_weights()[0], expected.get_weights()[0])


def test_a_nan_loss_stops_with_advice(cli):
    for subject in "123":
        bids_run("d", subject, data=noise(int(subject)) * np.float32(1e10))
    flags = ("--no-standardize", "--learning-rate", 1e30, "--model", "linear", *QUICK_FLAGS)
    outcome = cli("train", "--data", "d", *flags)
    assert outcome.status == 1
    assert "NaN" in outcome.err and "Lower --learning-rate" in outcome.err


@pytest.mark.parametrize(
    "options",
    [
        {"mixed_precision": True, "optimizer": "rmsprop", "epochs": 4},
        {
            "cnn": "2d",
            "epochs": 3,
            "augment": {"noise": 0.2, "shift_voxels": 1, "jitter_volumes": 1},
        },
        {"model": "hcp", "width": 8, "epochs": 12, "batch_size": 8, "learning_rate": 0.003},
    ],
    ids=["mixed", "2d", "hcp"],
)
@pytest.mark.slow
def test_other_ways_to_train_learn_too(quick, simulated, options):
    result = quick(simulated, **options)
    # In the default net, the linear path would hide a CNN that learns nothing.
    assert result.metrics["paths"].get("cnn", result.metrics["test"])["accuracy"] > 0.4
    assert result.accuracy > 0.5
    policies = {layer.compute_dtype for layer in result.model().layers}
    assert ("bfloat16" in policies) == ("mixed_precision" in options)


def test_the_linear_path_completes_a_net_of_ones_own(simulated):
    train, validation, test = fd.open_study(simulated).split()
    with test.flow(len(test)) as flow:
        ((x, y),) = flow
    model = fd.build_model("3d", x.shape[1:], 5)
    assert model.evaluate(x, y, verbose=0)[1] == pytest.approx(0.2)
    fd.add_linear_path(model, train, validation)
    assert model.evaluate(x, y, verbose=0)[1] > 0.7
