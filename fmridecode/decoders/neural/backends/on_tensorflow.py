"""TensorFlow, whose step the distributed strategies run on each of their replicas too."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras.src.trainers.trainer import model_supports_jit

from fmridecode.decoders.neural.backends.base import Backend, Descent, Forward, InputGradient
from fmridecode.records import Array


class TensorFlow(Backend):
    """Each function is traced once for all batch sizes."""

    def forward(self, model: keras.Model) -> Forward:
        run = tf.function(lambda x: model(x, training=False), input_signature=signature(model)[:1])
        return lambda x: run(_shared(x)).numpy()

    def update(self, step: Descent) -> Callable[[Any, Array, int], Array]:
        run = tf.function(
            lambda x, y, size: descend(step, x, y, size),
            input_signature=[*signature(step.model), tf.TensorSpec(())],
            jit_compile=self.uses_xla(step),
        )
        return lambda x, y, size: run(x, y, np.float32(size)).numpy()

    def uses_xla(self, step: Descent) -> bool:
        """By default, where Keras's `fit` would: on a GPU. On a CPU it is several times slower."""
        if step.xla is not None:
            return step.xla
        return bool(self.gpus()) and model_supports_jit(step.heads)

    def stager(self) -> Callable[[Array], Any]:
        """TensorFlow copies to a GPU on a stream of its own, beside the one that computes."""
        return partial(on_device, device="GPU:0" if self.gpus() else "CPU:0")

    def make_deterministic(self) -> None:
        tf.config.experimental.enable_op_determinism()

    def input_gradient(self, model: keras.Model) -> InputGradient:
        @tf.function(input_signature=signature(model))
        def run(x: Any, weights: Any) -> Any:
            with tf.GradientTape() as tape:
                tape.watch(x)
                total = tf.reduce_sum(model(x, training=False) * weights)
            return tape.gradient(total, x)

        return lambda x, weights: np.asarray(run(_shared(x), weights))

    def gpus(self) -> list[str]:
        gpus = map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU"))
        return [gpu.get("device_name", "unnamed") for gpu in gpus]

    def has_bfloat16(self) -> bool:
        gpus = map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU"))
        return all(gpu.get("compute_capability", (0, 0)) >= (8, 0) for gpu in gpus)


def signature(model: keras.Model) -> list[Any]:
    """The tensor specs of a batch's samples and labels."""
    # A Sequential that was built by its first batch has kept that batch's size.
    shapes = (each[0].shape[1:] for each in (model.inputs, model.outputs))
    return [tf.TensorSpec((None, *shape), tf.float32) for shape in shapes]


def descend(step: Descent, x: Any, y: Any, size: Any) -> Any:
    """Take a step on this replica's share of a batch of `size` samples."""
    context = tf.distribute.get_replica_context()
    replicas = context.num_replicas_in_sync
    variables = step.heads.trainable_variables
    with tf.GradientTape() as tape:
        outputs = step.heads(x, training=True)
        penalty = sum(step.heads.losses) + step.penalty(variables)
        loss, totals = step.measure(outputs, y, size, penalty / replicas)
    slopes = tape.gradient(loss, variables, unconnected_gradients="zero")
    if replicas > 1 and isinstance(step.optimizer, keras.optimizers.LossScaleOptimizer):
        # Keras looks for overflow before it sums the replicas' gradients, and heeds only the
        # first. This is 0, or NaN on every replica if any has overflowed, so all skip the step.
        mark = tf.add_n([tf.reduce_sum(tf.convert_to_tensor(slope) * 0) for slope in slopes])
        slopes[0] = tf.convert_to_tensor(slopes[0]) + context.all_reduce("SUM", mark)
    step.optimizer.apply(slopes, variables)
    return totals


def on_device(x: Array, device: str) -> Any:
    tensor = _shared(x)
    with tf.device(device):
        return tf.identity(tensor)


def _shared(x: Array) -> Any:
    """A tensor on the array's own memory where TensorFlow can use it, which spares a large copy."""
    if x.size and x.ctypes.data % 64 == 0:
        return tf.experimental.dlpack.from_dlpack(x.__dlpack__())
    return x
