"""What a net minimises for each kind of target, in Keras's own operations."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any

import keras
import numpy as np
from keras import ops

from fmridecode.config.settings import FitSettings
from fmridecode.records import Array
from fmridecode.targets.base import Target


class Objective(ABC):
    """Made from the training labels. A net's paths give `(scores - centre) / spread`.

    In training, which is in float32, its labels and its outputs lack the target's large `offset`.
    """

    centre, spread = 0.0, 1.0
    has_accuracy: bool

    def __init__(self, target: Target, y: Array, settings: FitSettings) -> None:
        self.target, self._smoothing = target, settings.label_smoothing
        self.offset, strata = target.large_offset(y), target.strata(y)
        self._weights = np.ones(y.shape[1], np.float32)
        self._weights[strata] = target.weights(y, settings.class_weights)

    @abstractmethod
    def losses(self, y: Any, outputs: Any) -> Any:
        """Each sample's weighted loss."""

    def standardised(self, scores: Array) -> Array:
        return (scores - self.centre) / self.spread

    def validation_sums(self, y: Array, scores: Array) -> Array:
        """The weighted loss and the hits, and then what each is to be divided by."""
        strata = self.target.strata
        weights = self._weights[strata(y)]
        losses = self.target.loss(scores / self.spread, (y - self.offset) / self.spread)[0]
        hits = (strata(scores) == strata(y)).sum()
        return np.array([weights @ losses, hits, weights.sum(), len(y)])


class CrossEntropy(Objective):
    has_accuracy = True

    def losses(self, y: Any, outputs: Any) -> Any:
        losses = keras.losses.categorical_crossentropy(y, outputs, label_smoothing=self._smoothing)
        return ops.cast(losses, "float32") * ops.matmul(y, self._weights)


class SquaredError(Objective):
    """Squared error in standard deviations, so that no setting depends on the target's unit."""

    has_accuracy = False

    def __init__(self, target: Target, y: Array, settings: FitSettings) -> None:
        super().__init__(target, y, settings)
        self.centre, self.spread = float(y.mean()), float(y.std()) or 1.0

    def losses(self, y: Any, outputs: Any) -> Any:
        return ops.sum(ops.square((outputs - y) / self.spread), axis=1) / 2


def objective_for(target: Target, y: Array, settings: FitSettings) -> Objective:
    return (CrossEntropy if target.kind == "classes" else SquaredError)(target, y, settings)
