"""`--learning-curve`: the score by the number of training subjects or runs."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from fmridecode.analyses.variations.base import Case, Variation
from fmridecode.errors import InputError, counted, listed
from fmridecode.inference.exchangeability import Exchangeability, numbered
from fmridecode.inference.folds import Fold, Split
from fmridecode.inference.group_tests import mean_interval
from fmridecode.records import Array
from fmridecode.report.wording import NAMES, joined, number, score_label, sentence_case, span
from fmridecode.results.folder import SavedResult
from fmridecode.study.study import Study

if TYPE_CHECKING:
    from fmridecode.report.exhibit import Exhibit

# The decoder of `--from-model`'s net with new weights.
SCRATCH = "scratch"
# At each size, over all the folds and in each of them.
FEWEST_DRAWS, FEWEST_IN_A_FOLD = 5, 2


class LearningCurve(Variation):
    """Each fold is repeated with random draws of its training units, and keeps its test samples.

    A draw's smaller sets lie within its larger ones, so that the steps of the curve are paired.
    """

    setting = table = "learning_curve"
    has_baselines = True

    def __init__(self, study: Study) -> None:
        self._settings = settings = study.settings
        of_people = not settings.within and study.exchangeability(settings).holds_out_people
        self._unit = "subject" if of_people else "run"
        sizes = sorted(set(settings.learning_curve))
        self.cases = [{"size": size, "unit": self._unit} for size in sizes]

    def cut(self, study: Study, case: Case) -> Study:
        return study

    def name_of(self, case: Case) -> str:
        return f"{case['size']}-{case['unit']}s"

    def doubts(self, study: Study, split: Split) -> list[str]:
        most = min(self._available(split.design, fold) for fold in split.folds)
        if self.cases[-1]["size"] > most:
            whose = " of a subject" if self._unit == "run" else ""
            raise InputError(
                f"--learning-curve goes up to {counted(self.cases[-1]['size'], self._unit)}, and a "
                f"fold has only {most}{whose} to learn from. End it at {most}, or use more --folds."
            )
        self.varied(study, split, self.cases[0])
        return []

    def varied(self, study: Study, split: Split, case: Case) -> tuple[Study, Split]:
        """A fold's draws all have its number."""
        design, size = split.design, case["size"]
        count = max(FEWEST_IN_A_FOLD, math.ceil(FEWEST_DRAWS / len(split.folds)))
        if all((self._places(design, fold, 0) < size).all() for fold in split.folds):
            count = 1
        folds = [self._drawn(design, fold, size, n) for fold in split.folds for n in range(count)]
        return study, Split(design, folds, [])

    def _available(self, design: Exchangeability, fold: Fold) -> int:
        known = design.table.iloc[fold.known]
        if self._unit == "subject":
            return int(known["subject"].nunique())
        return int(known.groupby("subject")["run"].nunique().min())

    def _places(self, design: Exchangeability, fold: Fold, draw: int) -> Array:
        """For each known row, its unit's place in the draw; that of a run, among its subject's.

        Units that hold different classes, as patients and controls do, take turns.
        """
        rows = design.table.iloc[fold.known]
        rows = rows.assign(label=design.classes[fold.known], unit=rows[self._unit])
        units = rows.groupby("unit").agg(subject=("subject", "first"), kind=("label", frozenset))
        random = np.random.default_rng([self._settings.seed, 40, fold.number, draw])
        units = units.iloc[random.permutation(len(units))]
        subjects = numbered(units["subject"].to_numpy())
        owners = subjects if self._unit == "run" else np.zeros_like(subjects)
        kinds = pd.Series(numbered(owners, units["kind"].to_numpy()), units.index)
        # The first of every kind comes first, and the rest in proportion.
        turns = kinds.groupby(kinds).cumcount() / kinds.groupby(kinds).transform("size")
        return np.asarray(rows["unit"].map(turns.groupby(owners).rank(method="first") - 1), int)

    def _drawn(self, design: Exchangeability, fold: Fold, size: int, draw: int) -> Fold:
        places, strata = self._places(design, fold, draw), design.classes
        if (places < size).all():
            return fold
        known, places = fold.known[places < size], places[places < size]
        if absent := sorted(set(strata[fold.known]) - set(strata[known])):
            raise InputError(
                f"With --learning-curve, a draw of {counted(size, self._unit)} has no sample of "
                f"{listed(design.target.outputs[n] for n in absent)}. Start with more."
            )
        if design.target.kind == "continuous" and not np.ptp(design.labels[known]):
            raise InputError(
                f"With --learning-curve, the target does not vary in a draw of "
                f"{counted(size, self._unit)}. Start with more."
            )
        # A net's validation is a part of the draw, as it would be in a study of that size.
        count = max(1, round(self._settings.validation_share * size)) if len(fold.validation) else 0
        units = (design.families if self._unit == "subject" else design.runs)[known]
        validates = np.isin(units, units[places >= size - count])
        if set(strata[known[~validates]]) != set(strata[known]):
            validates[:] = False
        return replace(fold, train=known[~validates], validation=known[validates])

    @classmethod
    def panels(cls, result: SavedResult) -> tuple[pd.DataFrame, str]:
        """Of `train`: the model, the baseline with the best mean, and any net from scratch."""
        table, note = super().panels(result)
        if "decoder" not in table:
            return table, note
        others = table[(table["role"] == "baseline") & (table["decoder"] != SCRATCH)]
        best = others.groupby("decoder")["score"].mean().nlargest(1).index
        table = table[~table.index.isin(others.index) | table["decoder"].isin(best)]
        names = table["decoder"].map(lambda name: NAMES.get(name, name))
        has_several = others["decoder"].nunique() > 1
        note = " The baseline is the one with the best mean." if has_several else ""
        return table.assign(panel=names.map(sentence_case)), note

    @classmethod
    def sentence(cls, result: SavedResult) -> str:
        table, where = cls.panels(result)[0], ""
        if "role" in table:
            table = table[table["role"] == "model"]
        else:
            table, where = cls.best_panel(result)
        label, unit = score_label(result.metrics["metric"], True), table["unit"].iloc[0]
        ends = dict.fromkeys(
            f"{row.score:.3f} from {number(row.size, unit)}"
            for row in table.iloc[[0, -1]].itertuples()
        )
        text = f"By the size of the training set, {label}{where} is {joined(ends)}."
        return text + (cls._last_step(result, unit) if "role" in table and len(table) > 1 else "")

    @classmethod
    def _last_step(cls, result: SavedResult, unit: str) -> str:
        """Whether the curve still rises, by the paired t interval of the test subjects' gains."""
        metric, table = result.metrics["metric"], result.table(f"subject_{cls.table}")
        if metric not in table:
            return ""
        scores = table[table["role"] == "model"].pivot(
            index="subject", columns="size", values=metric
        )
        before, after = scores.columns[-2:]
        gains = (scores[after] - scores[before]).dropna()
        families = {run["subject"]: run["group"] or run["subject"] for run in result.record["runs"]}
        units = numbered(gains.index.map(families).to_numpy())
        interval = mean_interval(gains.tolist(), units, (-np.inf, np.inf)) if len(gains) else None
        if interval is None:
            return ""
        outlook = f"so more {unit}s should help" if interval[0] > 0 else "which is no clear rise"
        return (
            f" From {before} to {after} it changes by {gains.mean():+.3f} "
            f"(95% CI {span(interval, '+')}), {outlook}."
        )

    @classmethod
    def exhibit(cls, result: SavedResult) -> Exhibit:
        from fmridecode.report.exhibit import Exhibit
        from fmridecode.report.series_charts import series_figure

        (table, note), metrics = cls.panels(result), result.metrics
        unit = table["unit"].iloc[0]
        table = table.rename(columns={"panel": "name", "size": "x"})
        table = table[["name", "x", "score", "low", "high"]]
        interval = ", with its 95% confidence interval" if table["low"].notna().any() else ""
        caption = (
            f"The mean score over random draws of so many training {unit}s, on the same test "
            f"samples{interval}."
        )
        across = "Training subjects" if unit == "subject" else "Training runs of each subject"
        label = score_label(metrics["metric"])
        draw = partial(series_figure, across=across, label=label, chance=metrics["chance"])
        return Exhibit("Amount of training data", caption + note, table, draw, is_wide=True)

    @classmethod
    def methods(cls, result: SavedResult) -> Iterator[str]:
        table = result.table(cls.table)
        sizes, unit = joined(map(str, table["size"].unique())), table["unit"].iloc[0]
        others = " and any baselines were" if "role" in table else " was"
        yield (
            f"For a learning curve, the decoder{others} also trained on {sizes} {unit}s, drawn at "
            f"random from each fold's training {unit}s (at least {FEWEST_IN_A_FOLD} times in each "
            f"fold and {FEWEST_DRAWS} times in all, unless a size took them all), and tested on "
            "that fold's test samples. The predictions of all draws were pooled."
        )
        if result.settings.from_model:
            yield "So was the same network from new random weights."
