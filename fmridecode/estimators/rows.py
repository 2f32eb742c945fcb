"""From an estimator's `X`, `y` and `groups` to what a decoder is fitted on."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from fmridecode.decoders.base import Training
from fmridecode.flow.options import FlowOptions
from fmridecode.records import UNLABELLED, Array, Window
from fmridecode.samples.base import ArraySamples, Samples
from fmridecode.spaces.base import Space
from fmridecode.targets.base import Target

# Without groups, neighbouring rows may share their noise, so validation takes whole stretches.
_STRETCHES = 20


class Rows(ArraySamples):
    """An estimator's input, which can feed a net too."""

    @classmethod
    def of_array(
        cls, x: Array, space: Space, target: Target, labels: Any = None, groups: Array | None = None
    ) -> Rows:
        """`x` is (samples, features) or (samples, features, time), in the space's public order."""
        values = x.reshape(len(x), space.n_features, -1)[:, np.argsort(space.public_order)]
        units = pd.factorize(groups)[0].astype(str) if groups is not None else "0"
        columns = {"event": np.arange(len(x)), "run": units, "subject": units, "group": units}
        table = pd.DataFrame(
            columns | {"task": None, "first_volume": 0, "condition": labels, "y": labels}
        )
        return cls(values, table, space, target)

    def flow(self, labelled: bool = True, offset: float = 0.0, **options: Any) -> Any:
        from fmridecode.flow.batches import Flow  # tensorpack, which only nets need
        from fmridecode.flow.readers import ArrayReader

        chosen = FlowOptions.of(**options)
        y = self.y - offset if labelled else np.empty((len(self), 0))
        windows = [Window("", row, UNLABELLED, 0, self.n_times) for row in range(len(self))]
        reader = ArrayReader(self.values, windows, self.space, chosen)
        return Flow(reader, y, self.target.outputs, chosen, partial(self.flow, labelled, offset))


class ExactRows(Rows):
    """In double precision, so that a row's scores do not depend on those that come with it."""

    def chunks(self) -> Iterator[Array]:
        done = 0
        for chunk in super().chunks():
            yield self.values[done : (done := done + len(chunk))].astype(float)


def with_validation(samples: Samples, share: float, seed: int) -> Training:
    """Hold out whole groups or stretches of rows, unless training would lose a class."""
    units = pd.factorize(samples.table["group"])[0]
    if not units.any():
        units = np.arange(len(samples)) * min(_STRETCHES, len(samples)) // len(samples)
    order = np.random.default_rng(seed).permutation(units.max() + 1)
    is_held = np.isin(units, order[: max(1, round(share * len(order)))])
    strata = samples.target.strata(samples.y)
    if not share or set(strata[~is_held]) != set(strata):
        return Training.on(samples)
    train, validation = (samples.take(np.flatnonzero(part)) for part in (~is_held, is_held))
    return Training(train, validation, samples)
