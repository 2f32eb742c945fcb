"""The one loop that fits and tests: for the model, the baselines and the controls alike."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

import pandas as pd

from fmridecode._runtime.progress import progress
from fmridecode.decoders.base import Training
from fmridecode.inference.columns import required_levels
from fmridecode.inference.folds import Fold
from fmridecode.inference.metrics import prediction_table
from fmridecode.inference.scoring import DIRECTION
from fmridecode.records import Array
from fmridecode.samples.base import HELD_OUT, Samples


class Predicts(Protocol):
    """As much of a fitted `Decoder` as a test needs."""

    @property
    def temperature(self) -> float: ...

    def predict(self, samples: Samples) -> Array: ...

    def paths(self, samples: Samples) -> dict[str, Array]: ...


P = TypeVar("P", bound=Predicts, covariant=True)


@dataclass(frozen=True)
class CrossValidation(Generic[P]):
    """`paths` has the predictions of each part alone, for a decoder that blends several."""

    predictions: pd.DataFrame
    paths: dict[str, pd.DataFrame]
    decoders: Mapping[int, P]


class Fits(Protocol[P]):
    """A decoder, or a job that has fitted and saved its decoders already."""

    def fit(self, training: Training) -> P: ...


def training_of(fold: Fold, samples: Samples) -> Training:
    """The test rows are not in it, so no decoder can fit anything to them."""
    parts = (fold.train, fold.validation, fold.known)
    train, validation, known = (samples.take(rows) for rows in parts)
    if fold.column:
        for part in (train, known):
            part.table[HELD_OUT] = required_levels(part.table, fold.column, "--split")
    own = None if fold.calibration is None else samples.take(fold.calibration)
    return Training(train, validation, known, fold.number, own=own)


def cross_validate(
    decoder: Fits[P], samples: Samples, folds: Sequence[Fold], label: str = "Cross-validating"
) -> CrossValidation[P]:
    tables, decoders, target = defaultdict(list), {}, samples.target
    with progress(label, len(folds)) as advance:
        for fold in folds:
            training = training_of(fold, samples)
            fitted = decoders[fold.number] = decoder.fit(training)
            test = samples.take(fold.test)
            for name, scores in {"": fitted.predict(test), **fitted.paths(test)}.items():
                decisions = target.decisions(scores / fitted.temperature, training.known.y.mean(0))
                table = prediction_table(fold.number, test, target.answers(scores), decisions)
                if fold.direction:
                    table[DIRECTION] = fold.direction
                tables[name].append(table)
            advance()
    joined = {name: pd.concat(parts, ignore_index=True) for name, parts in tables.items()}
    return CrossValidation(joined.pop(""), joined, decoders)
