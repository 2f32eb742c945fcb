"""The variations of `train`: a task for each case, which fits the model again in every fold."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import pandas as pd
from pydantic import BaseModel

from fmridecode.analyses.decoding.fold_plan import FoldPlan
from fmridecode.analyses.decoding.records import Tuning
from fmridecode.analyses.variations.catalogue import VariedResult, variants_of, variations_for
from fmridecode.analyses.variations.learning_curve import SCRATCH
from fmridecode.decoders.base import Decoder
from fmridecode.inference.cross_validation import Fits, cross_validate
from fmridecode.inference.exchangeability import Exchangeability
from fmridecode.inference.group_tests import mean_scores
from fmridecode.inference.metrics import score
from fmridecode.records import Array
from fmridecode.runner.tasks import Records, Task
from fmridecode.samples.base import HELD_OUT
from fmridecode.targets.catalogue import MEASURES, measures_in


class CaseRecord(BaseModel):
    """One case's figures, as `test` has them in metrics.json; and any baselines' by their names."""

    test: dict[str, Any]
    baselines: dict[str, dict[str, Any]] = {}


class VariedDecoding:
    """Each fold keeps what it chose for the main analysis: its delay, and what `[tune]` tried."""

    def __init__(self, plan: FoldPlan, subject: str | None) -> None:
        self._plan, self._variations = plan, variations_for(plan.study)
        self._variants = variants_of(self._variations)
        self.warnings = [d for own in self._variations for d in own.doubts(plan.study, plan.split)]
        phase = int(bool(plan.settings.tune.lists()))
        self.tasks = [Task(subject, phase=phase, variant=name) for name in self._variants]

    def run(self, task: Task, tunings: Mapping[int, Tuning | None]) -> CaseRecord:
        plan, (variation, case) = self._plan, self._variants[str(task.variant)]
        tunings = {fold.number: tunings.get(fold.number) for fold in plan.split.folds}
        numbers, parts = defaultdict(list), defaultdict(list)
        for number, tuning in tunings.items():
            numbers[plan.variant(number, tuning)].append(number)
        for study, own in numbers.items():
            cut, split = variation.varied(study, plan.split_in(study), case)
            samples, label = cut.samples.through(plan.loader), variation.name_of(case)
            for fold in (fold for fold in split.folds if fold.number in own):
                model = plan.tuned_decoder(tunings[fold.number])
                tested = {"": cross_validate(plan.whole(model), samples, [fold], label)}
                if variation.has_baselines:
                    for name, other in self._baselines(model, tested[""].decoders, tunings).items():
                        tested[name] = cross_validate(other, samples, [fold], f"{label}, {name}")
                for name, each in tested.items():
                    parts[name].append(each.predictions)
                    if split.design.is_by_column:
                        each.predictions[HELD_OUT] = split.design.held_out.to_numpy()[fold.test]
        tables = {name: pd.concat(own, ignore_index=True) for name, own in parts.items()}
        families = {run.name: run.group for run in plan.study.runs}
        design = Exchangeability.of_predictions(tables[""], cut.target, families, plan.split.by)
        scores = {name: score(table, design) for name, table in tables.items()}
        return CaseRecord(test=scores.pop(""), baselines=scores)

    def _baselines(
        self, model: Any, fitted: Mapping[int, Decoder], tunings: Mapping[int, Tuning | None]
    ) -> dict[str, Fits[Decoder]]:
        baselines = self._plan.baselines(fitted, tunings)
        if self._plan.settings.from_model:
            baselines[SCRATCH] = self._plan.whole(model.from_scratch().aside())
        return baselines

    def tables(self, records: Records) -> dict[str, pd.DataFrame]:
        """Each variation's own, and one with a row for each case and subject."""
        rows, metric = defaultdict(list), self._plan.study.target.metric
        for task in self.tasks:
            variation, case = self._variants[str(task.variant)]
            record = records.load(task, CaseRecord)
            decoders = [("model", self._plan.decoder.name, record.test)]
            decoders += [("baseline", *each) for each in record.baselines.items()]
            for role, name, test in decoders:
                key = case | {"role": role, "decoder": name} if variation.has_baselines else case
                rows[variation.table].append(key | _figures(test, test["n_events"], metric))
                for subject, own in test["per_subject"].items():
                    rows[f"subject_{variation.table}"].append(key | {"subject": subject} | own)
        return {name: pd.DataFrame(own) for name, own in rows.items()}

    def of_group(
        self, results: Mapping[str, VariedResult], families: Array
    ) -> dict[str, pd.DataFrame]:
        """The same tables for subjects who were decoded alone: their means, with t intervals."""
        tables, metric = {}, self._plan.study.target.metric
        for variation in self._variations:
            name, rows = variation.table, []
            each = pd.concat(result.table(name) for result in results.values())
            key = list(each.columns[: each.columns.get_loc("n")])
            for values, own in each.groupby(key, sort=False):
                if len(own) == len(results):  # a baseline may not suit everyone
                    means = mean_scores(own.to_dict("records"), families)
                    case = dict(zip(key, values, strict=True))
                    rows.append(case | _figures(means, own["n_events"].sum(), metric))
            # One subject has no spread between subjects, and keeps the interval of their runs.
            tables[name] = pd.DataFrame(rows) if len(results) > 1 else each
            parts = (result.table(f"subject_{name}") for result in results.values())
            tables[f"subject_{name}"] = pd.concat(parts, ignore_index=True)
        return tables


def _figures(scores: Mapping[str, Any], n_events: int, metric: str) -> dict[str, Any]:
    """A row's measures, and the interval of the one that is tested."""
    low, high = scores[MEASURES[metric].interval_key] or (None, None)
    measures = {name: scores[name] for name in measures_in(scores)}
    return {"n": scores["n"], "n_events": n_events, **measures, "low": low, "high": high}
