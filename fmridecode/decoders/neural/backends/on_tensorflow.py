"""TensorFlow, whose step the distributed strategies run on each of their replicas too."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from fmridecode.decoders.neural.backends.base import Backend, Descent, Forward, InputGradient
from fmridecode.records import Array


class TensorFlow(Backend):
    """Each function is traced once for all batch sizes."""

    def forward(self, model: keras.Model) -> Forward:
        run = tf.function(lambda x: model(x, training=False), input_signature=signature(model)[:1])
        return lambda x: run(_shared(x)).numpy()

    def update(self, step: Descent) -> Callable[[Array, Array, int], Array]:
        run = tf.function(
            lambda x, y, size: descend(step, x, y, size),
            input_signature=[*signature(step.model), tf.TensorSpec(())],
        )
        return lambda x, y, size: run(_shared(x), y, np.float32(size)).numpy()

    def input_gradient(self, model: keras.Model) -> InputGradient:
        @tf.function(input_signature=signature(model))
        def run(x: Any, weights: Any) -> Any:
            with tf.GradientTape() as tape:
                tape.watch(x)
                total = tf.reduce_sum(model(x, training=False) * weights)
            return tape.gradient(total, x)

        return lambda x, weights: run(x, weights).numpy()

    def gpus(self) -> list[str]:
        gpus = map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU"))
        return [gpu.get("device_name", "unnamed") for gpu in gpus]

    def has_bfloat16(self) -> bool:
        gpus = map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU"))
        return all(gpu.get("compute_capability", (0, 0)) >= (8, 0) for gpu in gpus)


def signature(model: keras.Model) -> list[Any]:
    """The tensor specs of a batch's samples and labels."""
    return [tf.TensorSpec(each[0].shape, tf.float32) for each in (model.inputs, model.outputs)]


def descend(step: Descent, x: Any, y: Any, size: Any) -> Any:
    """Take a step on this replica's share of a batch of `size` samples."""
    replicas = tf.distribute.get_replica_context().num_replicas_in_sync
    variables = step.heads.trainable_variables
    with tf.GradientTape() as tape:
        outputs = step.heads(x, training=True)
        penalty = sum(step.heads.losses) + step.penalty(variables)
        loss, totals = step.measure(outputs, y, size, penalty / replicas)
    step.optimizer.apply(tape.gradient(loss, variables, unconnected_gradients="zero"), variables)
    return totals


def _shared(x: Array) -> Any:
    """A tensor on the array's own memory where TensorFlow can use it, which spares a large copy."""
    if x.size and x.ctypes.data % 64 == 0:
        return tf.experimental.dlpack.from_dlpack(x.__dlpack__())
    return x
