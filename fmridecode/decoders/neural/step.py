"""What a training step minimises, and with what. Every backend and strategy shares it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from fmridecode.config.settings import weight_decay_of
from fmridecode.decoders.neural.recipe import Recipe
from fmridecode.nets.outputs import AUXILIARY_WEIGHT, all_heads


class Step:
    """Make it inside the engine's scope, with a model that was made there too."""

    def __init__(self, model: keras.Model, recipe: Recipe) -> None:
        self.model, self._objective, self.xla = model, recipe.objective, recipe.settings.xla
        self.heads = all_heads(model, recipe.objective.takes_scores)
        self.optimizer = recipe.new_optimizer()
        self._weight_decay = weight_decay_of(recipe.settings)
        if any(layer.compute_dtype == "float16" for layer in model.layers):
            self.optimizer = keras.optimizers.LossScaleOptimizer(self.optimizer)
        self.optimizer.build(self.heads.trainable_variables)

    @property
    def variables(self) -> list[Any]:
        """All that a resumed run needs, the state of dropout's random numbers included."""
        return [*self.model.variables, *self.optimizer.variables]

    def penalty(self, values: Sequence[Any]) -> Any:
        """The L2 penalty, from the values of the heads' trainable variables.

        Biases and the scales of batch normalisation, which have one axis, are not penalised.
        """
        if not self._weight_decay:
            return 0.0
        kernels = [value for value in values if len(value.shape) > 1]
        return self._weight_decay * sum(ops.sum(ops.square(kernel)) for kernel in kernels)

    def measure(self, outputs: Any, y: Any, size: Any, penalty: Any) -> tuple[Any, Any]:
        """From the heads' outputs: the loss to differentiate, and the summed loss and hits.

        `size` is that of the whole batch. Dividing by it makes the replicas' gradients add up to
        those of one device, however unevenly the batch was shared out.
        """
        heads = keras.tree.flatten(outputs)
        summed, *auxiliary = (ops.sum(self._objective.losses(y, head)) for head in heads)
        total = summed + AUXILIARY_WEIGHT * sum(auxiliary)
        hits = ops.sum(ops.cast(ops.argmax(heads[0], axis=1) == ops.argmax(y, axis=1), "float32"))
        return self.optimizer.scale_loss(total / size + penalty), ops.stack([summed, hits])
