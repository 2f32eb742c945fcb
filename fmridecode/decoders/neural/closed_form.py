"""What follows gradient descent in the default net: fitting its heads, and weighing them.

The filters of the mean response have few weights, so a head on them can be judged in inner folds
of all the known samples. The filters of power can memorise their training samples, so whatever
uses them is judged only on samples that gradient descent has not seen.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import keras
import numpy as np

from fmridecode.config.settings import NeuralSettings
from fmridecode.decoders.base import Training
from fmridecode.decoders.linear.decoder import FLAT_CHOICES, LinearDecoder, LinearModel
from fmridecode.decoders.linear.features import View
from fmridecode.decoders.neural.discriminants import discriminant
from fmridecode.decoders.neural.inference import head_inputs
from fmridecode.decoders.neural.linear_path import with_linear_path
from fmridecode.decoders.neural.objectives import Objective
from fmridecode.decoders.stacking import Stack
from fmridecode.nets.default import feature_columns
from fmridecode.nets.parts import HEAD
from fmridecode.records import Array
from fmridecode.samples.base import MappedSamples, Samples
from fmridecode.spaces.regions import flat_space

Choices = dict[str, Any]
_RESPONSE_ALONE: Choices = {
    "shares": {"response": 1.0, "power": 0.0, "descent": 0.0},
    "power_heads": [],
}


@dataclass(frozen=True)
class _Head:
    """A kernel on all of the head's inputs, with the bias as its last row; and its weight."""

    weights: Array
    share: float


@dataclass(frozen=True)
class Finishing:
    """`known` are a fold's training and validation samples.

    A first stack blends the linear path with a head on the mean response. A second weighs that
    blend, a head on each other kind of feature, and the head that gradient descent left. A stack's
    prior is its first part alone, so on its held-out scores it cannot lose to that part.
    """

    known: Samples
    objective: Objective
    settings: NeuralSettings
    pretrained: keras.Model | None = None

    def __call__(
        self, model: keras.Model, unseen: Array, like: Sequence[Choices] = ()
    ) -> tuple[keras.Model, Choices]:
        """The finished net, and what was chosen.

        The second stack is fitted on the rows `unseen`. Where there are none, it is the mean of
        those that other fits chose, which are `like` this one.
        """
        known, settings = self.known, self.settings
        model, linear = with_linear_path(model, known, self.objective, settings, self.pretrained)
        inputs, (first, *others) = head_inputs(model, known, settings), feature_columns(model)
        earlier = self._pretrained_head(first)
        response = discriminant(_part(inputs, first), settings, FLAT_CHOICES, earlier)
        descended = np.vstack(model.get_layer(HEAD).get_weights())

        blend, second = np.array([0.5, 0.5]), _RESPONSE_ALONE
        if linear.tuned and response.tuned:
            rows, scores = self._held_out([linear, response], np.arange(len(known)))
            blend = self._stack(scores, rows).shares((1.0, 0.0))
            if (is_unseen := np.isin(rows, unseen)).any():
                blended = np.tensordot(blend, scores, 1)[is_unseen]
                second = self._second_stack(inputs, others, descended, rows[is_unseen], blended)
        stacks = [stack for fit in like for stack in fit["stacks"]] or [second]
        shares = {
            name: float(np.mean([s["shares"][name] for s in stacks])) for name in second["shares"]
        }

        heads = [
            _Head(self._weights(response, first, len(descended)), shares["response"] * blend[1]),
            _Head(descended, shares["descent"]),
            *self._power_heads(inputs, others, stacks),
        ]
        total, linear_share = sum(head.share for head in heads), shares["response"] * blend[0]
        # A CNN that counts for nothing still gets a head, so that it can be scored alone.
        joined = heads[0].weights
        if total:
            joined = np.average([h.weights for h in heads], 0, [h.share for h in heads])
        model.get_layer(HEAD).set_weights([joined[:-1], joined[-1]])
        model.get_layer("blend").set_weights([np.array([linear_share, total])])
        return model, {
            "linear_path": linear.choices,
            "head": response.choices,
            "stacks": stacks,
            "shares": shares,
            "linear_share": float(linear_share),
            "convolutional_share": float(total),
        }

    def _second_stack(
        self, inputs: Samples, kinds: list[slice], descended: Array, rows: Array, blended: Array
    ) -> Choices:
        """Tune a head on each kind of feature, and weigh all parts, by the losses of these rows."""
        powers = [
            discriminant(_part(inputs, kind), self.settings, FLAT_CHOICES, judges=tuple(rows))
            for kind in kinds
        ]
        kept, of_powers = self._held_out(powers, rows)
        chunks = inputs.take(kept).chunks()
        of_descent = np.concatenate([x[:, :, 0] @ descended[:-1] + descended[-1] for x in chunks])
        parts = [blended[np.isin(rows, kept)], of_descent, *of_powers]
        prior = [1.0] + [0.0] * (len(parts) - 1)
        response, descent, *shares = self._stack(parts, kept).shares_if_better(prior).tolist()
        return {
            "shares": {"response": response, "power": sum(shares), "descent": descent},
            "power_heads": [
                head.choices | {"temperature": head.temperature, "share": share}
                for head, share in zip(powers, shares, strict=True)
            ],
        }

    def _power_heads(
        self, inputs: Samples, kinds: list[slice], stacks: Sequence[Choices]
    ) -> Iterator[_Head]:
        """Fit each head that has a share, with the settings that were chosen for it."""
        name, size = self.known.target.discriminant, inputs.space.n_features + 1
        for stack in stacks:
            for kind, chosen in zip(kinds, stack["power_heads"], strict=False):  # it may have none
                if chosen["share"]:
                    view = View(**{key: chosen[key] for key in FLAT_CHOICES})
                    head = LinearDecoder(name, self.settings.class_weights, chosen["alpha"], view)
                    weights = self._weights(head.fit(Training.on(_part(inputs, kind))), kind, size)
                    yield _Head(chosen["temperature"] * weights, chosen["share"] / len(stacks))

    def _pretrained_head(self, columns: slice) -> LinearModel | None:
        if self.pretrained is None:
            return None
        kernel, bias = self.pretrained.get_layer(HEAD).get_weights()
        return LinearModel(kernel[columns, None], bias) if kernel[columns].any() else None

    def _held_out(self, decoders: list[LinearDecoder], among: Array) -> tuple[Array, list[Array]]:
        """The rows that every decoder's inner folds held out, and each one's scores of them."""
        tuned = [decoder.tuned for decoder in decoders if decoder.tuned]
        rows = reduce(np.intersect1d, (each.rows for each in tuned), among)
        scores = (each.scores[np.searchsorted(each.rows, rows)] for each in tuned)
        return rows, list(map(self.objective.standardised, scores))

    def _stack(self, scores: list[Array], rows: Array) -> Stack:
        return Stack(scores, self.objective.standardised(self.known.y[rows]), self.known.take(rows))

    def _weights(self, decoder: LinearDecoder, columns: slice, size: int) -> Array:
        """As a `_Head` has them, in `size` rows."""
        weights = np.zeros((size, self.known.y.shape[1]))
        weights[columns] = decoder.model.weights[:, 0] / self.objective.spread
        weights[-1] = self.objective.standardised(decoder.model.bias)
        return weights


def _part(inputs: Samples, columns: slice) -> Samples:
    return MappedSamples(
        inputs, lambda x: x[:, columns], flat_space(columns.stop - columns.start), 1
    )
