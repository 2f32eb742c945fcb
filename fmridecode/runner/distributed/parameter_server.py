"""Asynchronous training through parameter servers.

The chief hands out batch numbers, and whichever worker takes one loads that batch itself. A lost
worker's batch goes to another, so no worker owns data that would be missed.
"""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Generator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from fmridecode._runtime.signals import termination
from fmridecode.decoders.neural.backends.base import backend
from fmridecode.decoders.neural.backends.on_tensorflow import descend, signature
from fmridecode.decoders.neural.engine import Engine
from fmridecode.decoders.neural.step import Step
from fmridecode.flow.batches import Flow
from fmridecode.records import Array
from fmridecode.runner.distributed.cluster import Member

# TensorFlow calls a Python function by a token, which it looks up in the process that runs the
# op. Tokens count from 0, and a worker registers these two before anything else.
_LOADER_TOKEN, _BFLOAT16_TOKEN = "pyfunc_0", "pyfunc_1"
_BATCHES_PER_WORKER = 8


def serve(member: Member, flow_of: Callable[[int], Flow]) -> None:
    """Be a worker or a parameter server until this process is ended."""
    os.environ["GRPC_FAIL_FAST"] = "use_caller"

    def load(place: Array) -> tuple[Array, Array, Array]:
        started = time.perf_counter()
        fold, epoch, index = place.tolist()
        x, y = flow_of(fold).batch(index, epoch)
        return x, y, np.array(time.perf_counter() - started, np.float32)

    with tf.Graph().as_default():  # `outputs` keep the graph, and with it the registrations, alive
        outputs = [
            tf.numpy_function(load, [tf.zeros(3, tf.int64)], [tf.float32] * 3)[0],
            tf.numpy_function(lambda: np.array(backend().has_bfloat16()), [], tf.bool),
        ]
    if [each.op.get_attr("token").decode() for each in outputs] != [_LOADER_TOKEN, _BFLOAT16_TOKEN]:
        raise RuntimeError("This version of TensorFlow names Python functions in another way.")
    server = tf.distribute.Server(
        tf.train.ClusterSpec(member.addresses), member.role, member.index, "grpc"
    )
    server.join()


class Coordinator(Engine):
    def __init__(self, member: Member) -> None:
        os.environ["GRPC_FAIL_FAST"] = "use_caller"
        super().__init__(
            tf.distribute.ParameterServerStrategy(
                tf.distribute.cluster_resolver.TFConfigClusterResolver()
            )
        )
        self._coordinator = tf.distribute.coordinator.ClusterCoordinator(self.strategy)
        self._n_workers = len(member.addresses["worker"])
        with self.strategy.scope():
            self._totals = tf.Variable(
                tf.zeros(4), trainable=False, aggregation=tf.VariableAggregation.SUM
            )

    def device(self) -> str:
        """The chief has no GPU, but knows of its workers'."""
        gpus = [gpu for gpu in tf.config.list_logical_devices("GPU") if "/job:worker" in gpu.name]
        return f"{len(gpus)} × GPU" if gpus else f"{self._n_workers} × CPU"

    def has_bfloat16(self) -> bool:
        """Ask each worker, since the chief sees none of their GPUs."""

        def ask(index: int) -> Any:
            with tf.device(f"/job:worker/replica:0/task:{index}/device:CPU:0"):
                return tf.raw_ops.PyFunc(input=[], token=_BFLOAT16_TOKEN, Tout=[tf.bool])[0]

        return all(tf.function(lambda: list(map(ask, range(self._n_workers))))())

    def replicate(self, model: keras.Model) -> keras.Model:
        return keras.models.clone_model(model, recursive=True)

    def steps(
        self, step: Step, flow: Flow, fold: int, epoch: int, first: int
    ) -> Generator[Array, None, None]:
        run, size = self._compiled_for(step), _BATCHES_PER_WORKER * self._n_workers
        for start in range(first, len(flow), size):
            indices = range(start, min(start + size, len(flow)))
            self._totals.assign(tf.zeros(4))
            for index in indices:
                self._coordinator.schedule(run, args=(np.array([fold, epoch, index], np.int64),))
            self._coordinator.join()
            loss, hits, count, waited_s = self._totals.numpy().tolist()
            self.waited_s += waited_s / self._n_workers
            yield np.array([loss, hits, count, len(indices), termination.requested])

    def _compile(self, step: Step) -> Any:
        def replica(place: Any) -> None:
            x, y, waited_s = tf.raw_ops.PyFunc(
                input=[place], token=_LOADER_TOKEN, Tout=[tf.float32] * 3
            )
            for tensor, spec in zip((x, y), signature(step.model), strict=True):
                tensor.set_shape(spec.shape)
            size = tf.cast(tf.shape(x)[0], tf.float32)
            self._totals.assign_add(
                tf.concat([descend(step, x, y, size), [size, tf.reshape(waited_s, ())]], axis=0)
            )

        return tf.function(lambda place: self.strategy.run(replica, (place,)))
