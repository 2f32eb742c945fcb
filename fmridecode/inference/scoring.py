"""`Scorer`: every measure of some test samples. All commands score with it, and so agree."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from fmridecode.inference import ranking
from fmridecode.inference.exchangeability import Exchangeability, first_of_each, numbered, varies
from fmridecode.inference.ranking import defined_mean
from fmridecode.records import Array
from fmridecode.targets.base import Target

# The column of a table of predictions that tells the two directions of `--both-ways` apart.
DIRECTION = "direction"
RANKED = {"auc": ranking.aucs, "forced_choice": ranking.forced_choices}
_FEWEST_TO_CORRELATE = 3


@dataclass(frozen=True, eq=False)
class Outputs:
    """What some decoders made of the test samples, as (decoders, samples, outputs).

    The `answers` are their predictions; see `Target.decisions` for the rest.
    """

    answers: Array
    decisions: Array

    @classmethod
    def of_table(cls, predictions: pd.DataFrame, target: Target) -> Outputs:
        answers = target.encode(predictions["predicted"])
        return cls(answers[None], target.stored_decisions(predictions)[None])


@dataclass(frozen=True, eq=False)
class Scorer:
    """`design` is of the test samples. Each measure is the mean of those of its `directions`."""

    design: Exchangeability
    directions: Array

    @classmethod
    def of_table(cls, predictions: pd.DataFrame, design: Exchangeability) -> Scorer:
        if DIRECTION in predictions:
            return cls(design, predictions[DIRECTION].factorize()[0])
        return cls(design, np.zeros(len(predictions), int))

    @property
    def target(self) -> Target:
        return self.design.target

    @cached_property
    def parts(self) -> list[Array]:
        """The rows of each direction."""
        return [np.flatnonzero(self.directions == each) for each in np.unique(self.directions)]

    @cached_property
    def ranks_within_subjects(self) -> bool:
        """Where most subjects have only one class, there is nothing to rank within them."""
        cells = numbered(self.directions, self.design.subjects)
        is_mixed = np.bincount(cells, varies(self.design.labels, cells)) > 0
        return bool(is_mixed.mean() >= 0.5)

    @cached_property
    def ranking_groups(self) -> Array:
        """What AUC and forced choice are taken within: each subject, or all samples together."""
        subjects = self.design.subjects
        return subjects if self.ranks_within_subjects else np.zeros_like(subjects)

    @cached_property
    def ranked(self) -> list[str]:
        """The measures of `RANKED` that these samples have."""
        labels = self.design.labels
        if self.target.kind != "classes" or not varies(labels, self.directions).all():
            return []
        has_choice = len(self.target.outputs) == 2 and self.ranks_within_subjects
        return ["auc", "forced_choice"] if has_choice else ["auc"]

    def by_unit(self, outputs: Outputs, units: Array, ranked: list[str]) -> dict[str, Array]:
        """Each measure as (decoders, units). It is NaN in a unit that lacks what it needs."""
        shape = (len(self.parts), len(outputs.answers), units.max() + 1)
        scores = {name: np.full(shape, np.nan) for name in (*self.target.measures, *ranked)}
        for part, rows in enumerate(self.parts):
            present, own = np.unique(units[rows], return_inverse=True)
            measures = self.target.measure(self._tallies(outputs, rows, own))
            for name in ranked:
                measures[name] = self._ranked(name, outputs, rows, own)
            for name, values in measures.items():
                scores[name][part][:, present] = values
        return {name: defined_mean(values, axis=0) for name, values in scores.items()}

    def whole(self, outputs: Outputs, ranked: list[str]) -> dict[str, Array]:
        """Each measure of all the samples, for each decoder."""
        scores = self.by_unit(outputs, np.zeros_like(self.directions), [])
        whole = {name: values[:, 0] for name, values in scores.items()}
        for name in ranked:
            each = [
                self._ranked(name, outputs, rows, numbered(self.ranking_groups[rows]))
                for rows in self.parts
            ]
            whole[name] = np.mean([defined_mean(groups, axis=1) for groups in each], axis=0)
        return whole

    def by_direction(self, outputs: Outputs) -> Array:
        """(decoders, directions): the metric in each direction alone."""
        metric, each = self.target.metric, []
        for rows in self.parts:
            own = Outputs(outputs.answers[:, rows], outputs.decisions[:, rows])
            scorer = Scorer(self.design.take(rows), np.zeros(len(rows), int))
            each.append(scorer.whole(own, [metric] if metric in RANKED else [])[metric])
        return np.column_stack(each)

    def jackknife(
        self, outputs: Outputs, ranked: list[str], levels: Sequence[Array]
    ) -> dict[str, list[Array]]:
        """One decoder's measures: of all samples, and without each unit of each level in turn."""
        each = [dict(self._left_out(outputs, rows, ranked, levels)) for rows in self.parts]
        return {
            name: [np.mean(ways, axis=0) for ways in zip(*(own[name] for own in each), strict=True)]
            for name in each[0]
            if all(name in own for own in each)
        }

    def _left_out(
        self, outputs: Outputs, rows: Array, ranked: list[str], levels: Sequence[Array]
    ) -> Iterator[tuple[str, list[Array]]]:
        sizes = [units.max() + 1 for units in levels]

        def tallied(
            y: Array, answers: Array, decisions: Array, of: Array
        ) -> dict[str, list[Array]]:
            tallies = [
                self.target.tally(y, answers, decisions, units[of], size)
                for units, size in zip(levels, sizes, strict=True)
            ]
            total = tallies[0].sum(axis=0)
            each = [self.target.measure(own) for own in (total, *(total - t for t in tallies))]
            return {name: [own[name] for own in each] for name in each[0]}

        y, decisions = self._y[rows], outputs.decisions[0, rows]
        yield from tallied(y, outputs.answers[0, rows], decisions, rows).items()
        for name in ranked:
            whole, influence = self._influence(name, outputs, rows)
            sums = (np.bincount(u[rows], influence, n) for u, n in zip(levels, sizes, strict=True))
            yield name, [whole, *(whole - own * len(own) / max(len(own) - 1, 1) for own in sums)]
        subjects = numbered(self.design.subjects[rows])
        if self.target.kind == "continuous" and varies(y[:, 0], subjects).any():
            first = first_of_each(subjects)
            true, predicted = (_means(values, subjects) for values in (y, decisions))
            deviations = decisions - predicted
            yield "within_subject_r", tallied(y - true, deviations, deviations, rows)["r"]
            if len(first) >= _FEWEST_TO_CORRELATE and np.ptp(true) > 1e-9 * np.ptp(y):
                means = predicted[first]
                yield "between_subject_r", tallied(true[first], means, means, rows[first])["r"]

    def _influence(self, name: str, outputs: Outputs, rows: Array) -> tuple[Array, Array]:
        """A ranked measure, and each sample's influence on it, which linearises the jackknife."""
        groups = numbered(self.ranking_groups[rows])
        scores = self._ranked(name, outputs, rows, groups)[0]
        whole = defined_mean(scores, axis=0)
        influence = np.nan_to_num((scores - whole) / np.bincount(groups))[groups]
        if name == "auc":
            classes = self.design.labels[rows]
            influence += ranking.auc_influence(outputs.decisions[0, rows], classes, groups)
        return whole, influence / np.isfinite(scores).sum()

    def _ranked(self, name: str, outputs: Outputs, rows: Array, groups: Array) -> Array:
        classes = self.design.labels[rows, None]
        return RANKED[name](outputs.decisions[:, rows, :, None], classes, groups)[..., 0]

    def _tallies(self, outputs: Outputs, rows: Array, units: Array) -> Array:
        """Of shape (decoders, units, ...)."""
        count, n_units = len(outputs.answers), units.max() + 1
        cells = (n_units * np.arange(count)[:, None] + units).ravel()
        answers = outputs.answers[:, rows].reshape(len(cells), -1)
        decisions = outputs.decisions[:, rows].reshape(len(cells), -1)
        y = np.tile(self._y[rows], (count, 1))
        tallies = self.target.tally(y, answers, decisions, cells, count * n_units)
        return tallies.reshape(count, n_units, *tallies.shape[1:])

    @cached_property
    def _y(self) -> Array:
        return self.design.y


def _means(values: Array, units: Array) -> Array:
    """Each sample's unit's mean, as a column like `values`."""
    sums = np.bincount(units, values[:, 0] - values[0, 0])
    return np.asarray(values[0, 0] + (sums / np.bincount(units))[units, None])
