"""The baseline `untrained`: a net with its initial filters, and only its head fitted."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fmridecode._runtime.keras_import import import_keras
from fmridecode.decoders.base import Training
from fmridecode.decoders.linear.decoder import FLAT_CHOICES, LinearDecoder
from fmridecode.decoders.neural.decoder import NeuralDecoder
from fmridecode.records import Array
from fmridecode.samples.base import Samples


@dataclass(frozen=True, eq=False)
class UntrainedDecoder(NeuralDecoder):
    """Its head is a tuned linear decoder. The default net gets its linear path too."""

    # Whether the trained net has kept its linear path, which it does not under a user's loss.
    keeps_linear_path: bool = True
    head: LinearDecoder | None = None

    def fit(self, training: Training) -> Self:
        import_keras()
        from fmridecode.decoders.neural.closed_form import Finishing
        from fmridecode.decoders.neural.discriminants import discriminant
        from fmridecode.decoders.neural.engine import Engine
        from fmridecode.decoders.neural.inference import head_inputs
        from fmridecode.decoders.neural.linear_path import has_linear_path, trained_part
        from fmridecode.decoders.neural.new_nets import measure_statistics, new_net
        from fmridecode.decoders.neural.objectives import objective_for
        from fmridecode.nets.outputs import set_target_scale, with_offset

        settings, known = self.settings, training.known
        with self._advice():
            net = new_net(self, training, None, Engine()).net
            net = net if self.keeps_linear_path else trained_part(net)
            measure_statistics(trained_part(net), known, settings)
            if not has_linear_path(net):
                head = discriminant(head_inputs(net, known, settings), settings, FLAT_CHOICES)
                return replace(self, net=net, head=head, chosen={"head": head.choices})
            objective = objective_for(known.target, known.y, settings)
            set_target_scale(net, objective.centre - objective.offset, objective.spread)
            net, chosen = Finishing(known, objective, settings)(net, np.arange(len(known)))
        return replace(self, net=with_offset(net, objective.offset), chosen=chosen)

    def predict(self, samples: Samples) -> Array:
        from fmridecode.decoders.neural.inference import head_inputs

        if self.head is None:
            return super().predict(samples)
        with self._advice():
            return self.head.predict(head_inputs(self.net, samples, self.settings))

    def paths(self, samples: Samples) -> dict[str, Array]:
        return {}
