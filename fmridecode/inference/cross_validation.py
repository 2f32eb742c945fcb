"""The one loop that fits and tests: for the model, the baselines and the controls alike."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import pandas as pd

from fmridecode._runtime.progress import progress
from fmridecode.decoders.base import Decoder, Training
from fmridecode.inference.folds import Fold
from fmridecode.inference.metrics import prediction_table
from fmridecode.samples.base import Samples


@dataclass(frozen=True)
class CrossValidation:
    """`paths` has the predictions of each part alone, for a decoder that blends several."""

    predictions: pd.DataFrame
    paths: dict[str, pd.DataFrame]
    decoders: dict[int, Decoder]


class Fits(Protocol):
    """A decoder, or a job that has fitted and saved its decoders already."""

    def fit(self, training: Training) -> Decoder: ...


def training_of(fold: Fold, samples: Samples) -> Training:
    """The test rows are not in it, so no decoder can fit anything to them."""
    parts = (fold.train, fold.validation, fold.known)
    train, validation, known = (samples.take(rows) for rows in parts)
    return Training(train, validation, known, fold.number)


def cross_validate(
    decoder: Fits, samples: Samples, folds: Sequence[Fold], label: str = "Cross-validating"
) -> CrossValidation:
    tables, decoders = defaultdict(list), {}
    with progress(label, len(folds)) as advance:
        for fold in folds:
            fitted = decoders[fold.number] = decoder.fit(training_of(fold, samples))
            test = samples.take(fold.test)
            for name, scores in {"": fitted.predict(test), **fitted.paths(test)}.items():
                answers = samples.target.answers(scores)
                tables[name].append(prediction_table(fold.number, test, answers))
            advance()
    joined = {name: pd.concat(parts, ignore_index=True) for name, parts in tables.items()}
    return CrossValidation(joined.pop(""), joined, decoders)
