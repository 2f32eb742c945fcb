"""`Variants`: one study cut in several ways, for a job whose folds each chose their own."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from fmridecode.records import Array
from fmridecode.samples.base import Samples


class Variants(Samples):
    """The rows of each variant in turn. They may differ in length, so a fold keeps to one."""

    def __init__(self, variants: Sequence[Samples]) -> None:
        self._variants = list(variants)
        self._starts = np.cumsum([0, *map(len, variants)])
        self.table = pd.concat([variant.table for variant in variants], ignore_index=True)
        self.space, self.target = variants[0].space, variants[0].target

    @staticmethod
    def of(variants: Sequence[Samples]) -> Any:
        return variants[0] if len(variants) == 1 else Variants(variants)

    @property
    def variants(self) -> list[Samples]:
        return self._variants

    @property
    def runs(self) -> list[Any]:
        cuts: list[Any] = self._variants
        return list({run.name: run for cut in cuts for run in cut.runs}.values())

    @property
    def n_times(self) -> int:
        return self._variants[0].n_times

    def take(self, rows: Array) -> Any:
        """Rows of several variants must come in their order."""
        which = np.searchsorted(self._starts, rows, "right") - 1
        used = np.unique(which).tolist() or [0]
        return self.of([self._variants[n].take(rows[which == n] - self._starts[n]) for n in used])

    def chunks(self) -> Iterator[Array]:
        return chain.from_iterable(variant.chunks() for variant in self._variants)
