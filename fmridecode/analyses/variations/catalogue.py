"""The variations, each asked for by its setting; and what a report says of them."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pandas as pd

from fmridecode.analyses.variations.base import Case, Variation
from fmridecode.analyses.variations.learning_curve import LearningCurve
from fmridecode.analyses.variations.own_baselines import OwnBaselines
from fmridecode.analyses.variations.pairs import Pairs
from fmridecode.analyses.variations.window_curve import WindowCurve
from fmridecode.config.panels import flag
from fmridecode.errors import InputError
from fmridecode.report.result import ReportedResult
from fmridecode.study.study import Study

if TYPE_CHECKING:
    from fmridecode.report.exhibit import Exhibit

VARIATIONS: tuple[type[Variation], ...] = (OwnBaselines, Pairs, WindowCurve, LearningCurve)


def variations_for(study: Study) -> list[Variation]:
    return [kind(study) for kind in VARIATIONS if kind.is_asked_for(study.settings)]


def variants_of(variations: list[Variation]) -> dict[str, tuple[Variation, Case]]:
    """Every case, by the `variant` of its tasks."""
    return {
        f"{variation.table}-{number}": (variation, case)
        for variation in variations
        for number, case in enumerate(variation.cases)
    }


class VariedResult(ReportedResult):
    """A result whose question takes variations."""

    @property
    def pairs(self) -> pd.DataFrame:
        """With `pairwise`: a row for each pair of classes `a` and `b`, in each region."""
        return self._table_of(Pairs)

    @property
    def window_curve(self) -> pd.DataFrame:
        """With `window_curve`: a row for each `block`, in each region."""
        return self._table_of(WindowCurve)

    @property
    def learning_curve(self) -> pd.DataFrame:
        """With `learning_curve`: a row for each `size`, and each `decoder` or region."""
        return self._table_of(LearningCurve)

    def varied_sentences(self) -> list[str]:
        return [kind.sentence(self) for kind in self._variations]

    def varied_exhibits(self) -> dict[str, Exhibit]:
        return {kind.table: kind.exhibit(self) for kind in self._variations}

    def varied_methods(self) -> list[str]:
        return [sentence for kind in self._variations for sentence in kind.methods(self)]

    @property
    def _variations(self) -> list[type[Variation]]:
        """Subjects with searchlights in spaces of their own have only maps."""
        asked = (kind for kind in VARIATIONS if kind.is_asked_for(self.settings))
        return [kind for kind in asked if self.has_table(kind.table)]

    def _table_of(self, kind: type[Variation]) -> pd.DataFrame:
        if not self.has_table(kind.table):
            raise InputError(
                f"{self.folder} has no {kind.table}.tsv. It takes {flag(kind.setting)}."
            )
        return self.table(kind.table, [self.metrics["metric"]])
