"""JAX. Its functions are pure, so the weights go in as arguments and come back as results."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
import keras
import numpy as np

from fmridecode.decoders.neural.backends.base import Backend, Descent, Forward, InputGradient
from fmridecode.records import Array


class Jax(Backend):
    def forward(self, model: keras.Model) -> Forward:
        run = jax.jit(lambda state, x: model.stateless_call(*state, x, training=False)[0])
        return lambda x: np.asarray(run(_values(*_variables(model)), x))

    def update(self, step: Descent) -> Callable[[Array, Array, int], Array]:
        def measure(trained: Any, others: Any, x: Any, y: Any, size: Any) -> Any:
            outputs, others, penalties = step.heads.stateless_call(
                trained, others, x, training=True, return_losses=True
            )
            loss, totals = step.measure(outputs, y, size, sum(penalties) + step.penalty(trained))
            return loss, (others, totals)

        @jax.jit
        def descend(trained: Any, others: Any, moments: Any, *batch: Any) -> Any:
            # The scale of a float16 loss is among the optimizer's variables.
            with keras.StatelessScope(list(zip(step.optimizer.variables, moments, strict=True))):
                slopes, (others, totals) = jax.grad(measure, has_aux=True)(trained, others, *batch)
            trained, moments = step.optimizer.stateless_apply(moments, slopes, trained)
            return (trained, others, moments), totals

        groups = (*_variables(step.heads), step.optimizer.variables)

        def update(x: Array, y: Array, size: int) -> Array:
            state, totals = descend(*_values(*groups), x, y, np.float32(size))
            for variables, values in zip(groups, state, strict=True):
                for variable, value in zip(variables, values, strict=True):
                    variable.assign(value)
            return np.asarray(totals)

        return update

    def input_gradient(self, model: keras.Model) -> InputGradient:
        def total(x: Any, weights: Any, state: Any) -> Any:
            return (model.stateless_call(*state, x, training=False)[0] * weights).sum()

        run = jax.jit(jax.grad(total))
        return lambda x, weights: np.asarray(run(x, weights, _values(*_variables(model))))

    def gpus(self) -> list[str]:
        return [device.device_kind for device in jax.local_devices() if device.platform != "cpu"]

    def has_bfloat16(self) -> bool:
        capability = str(getattr(jax.local_devices()[0], "compute_capability", "8"))
        return not capability.startswith(("5.", "6.", "7."))


def _variables(model: keras.Model) -> tuple[list[Any], list[Any]]:
    return model.trainable_variables, model.non_trainable_variables


def _values(*groups: list[Any]) -> list[list[Any]]:
    return [[variable.value for variable in group] for group in groups]
