"""PyTorch, on the device that Keras has chosen: CUDA, Apple's MPS or the CPU."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import keras
import torch
from keras import ops

from fmridecode.decoders.neural.backends.base import Backend, Descent, Forward, InputGradient
from fmridecode.errors import InputError
from fmridecode.records import Array


class Torch(Backend):
    def forward(self, model: keras.Model) -> Forward:
        return torch.no_grad()(lambda x: ops.convert_to_numpy(model(x, training=False)))

    def stager(self) -> Callable[[Array], Any]:
        """A copy overlaps computing only from pinned memory, and on a stream of its own."""
        if not torch.cuda.is_available():
            return lambda x: x
        copying, computing = torch.cuda.Stream(), torch.cuda.current_stream()

        def stage(x: Array) -> Any:
            with torch.cuda.stream(copying):
                tensor = torch.from_numpy(x).pin_memory().to(computing.device, non_blocking=True)
            copying.synchronize()
            tensor.record_stream(computing)  # or its memory could be reused during the step
            return tensor

        return stage

    def make_deterministic(self) -> None:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.use_deterministic_algorithms(True)

    def update(self, step: Descent) -> Callable[[Any, Array, int], Array]:
        if step.xla:
            raise InputError("PyTorch does not compile with XLA. Drop the setting xla.")
        variables = step.heads.trainable_variables

        def update(x: Array, y: Array, size: int) -> Array:
            outputs, labels = step.heads(x, training=True), ops.convert_to_tensor(y)
            tensors = [variable.value for variable in variables]
            penalty = sum(step.heads.losses) + step.penalty(tensors)
            loss, totals = step.measure(outputs, labels, size, penalty)
            slopes = _gradient(loss, tensors, materialize_grads=True)
            with torch.no_grad():
                step.optimizer.apply(list(slopes), variables)
            return ops.convert_to_numpy(totals)

        return update

    def input_gradient(self, model: keras.Model) -> InputGradient:
        # cuDNN has no gradient for a recurrent layer outside training. Other nets keep its speed.
        is_recurrent = any(
            isinstance(m, keras.layers.RNN | torch.nn.RNNBase) for m in model.modules()
        )

        def gradient(x: Array, weights: Array) -> Array:
            samples = ops.convert_to_tensor(x).requires_grad_()
            with torch.backends.cudnn.flags(enabled=False) if is_recurrent else nullcontext():
                total = (model(samples, training=False) * ops.convert_to_tensor(weights)).sum()
            return ops.convert_to_numpy(_gradient(total, [samples])[0])

        return gradient

    def gpus(self) -> list[str]:
        if torch.cuda.is_available():
            return list(map(torch.cuda.get_device_name, range(torch.cuda.device_count())))
        return ["Apple MPS"] if torch.backends.mps.is_available() else []

    def has_bfloat16(self) -> bool:
        if torch.cuda.is_available():
            return bool(torch.cuda.is_bf16_supported(including_emulation=False))
        return not torch.backends.mps.is_available()


def _gradient(total: Any, tensors: list[Any], materialize_grads: bool = False) -> Any:
    try:
        return torch.autograd.grad(total, tensors, materialize_grads=materialize_grads)
    except RuntimeError as error:  # PyTorch has no class of its own for this
        kernel, is_lacking, _ = str(error).partition(" does not have a deterministic")
        if not is_lacking:
            raise
        raise InputError(
            f"This net needs PyTorch's {kernel}, which is not deterministic. "
            "Drop the setting deterministic, or set KERAS_BACKEND=jax."
        ) from None
