"""A cross-validated model beside its baselines, controls and permutation nulls."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from fmridecode.analyses.evidence.baselines import baselines_for, chosen, differences
from fmridecode.analyses.evidence.controls import ALARM_P, CONTROL_PERMUTATIONS, CONTROLS
from fmridecode.analyses.evidence.unit_scores import unit_scores
from fmridecode.config.settings import Settings
from fmridecode.decoders.linear.decoder import LinearDecoder
from fmridecode.inference.cross_decoding import sides_of
from fmridecode.inference.cross_validation import CrossValidation, cross_validate
from fmridecode.inference.folds import Fold
from fmridecode.inference.metrics import comparison, score
from fmridecode.inference.permutations import PermutationTest, fixed_test, retrained_test
from fmridecode.records import Array
from fmridecode.samples.variants import Variants
from fmridecode.study.samples import StoredSamples

_SCORED = ["fold", "run", "subject", "true", "predicted"]


@dataclass(frozen=True)
class Evidence:
    """The entries of metrics.json that come from the test, and the tables behind them."""

    metrics: dict[str, Any]
    tables: dict[str, pd.DataFrame]


@dataclass(frozen=True)
class Comparisons:
    model: CrossValidation
    samples: StoredSamples
    folds: Sequence[Fold]
    settings: Settings
    _tested: dict[tuple[str, str], pd.DataFrame] = field(default_factory=dict)
    _nulls: dict[str, Array] = field(default_factory=dict)

    def evidence(self) -> Evidence:
        target, settings = self.samples.target, self.settings
        baselines, controls, not_run = self._baselines(), {}, {}
        for name in chosen(settings.controls, CONTROLS, "controls"):
            if scores := self._control(name):
                controls[name] = scores
            else:
                not_run[name] = f"It needs {CONTROLS[name].needs}."
        permutation = self._permutation() if settings.permutations else None
        if settings.permutations and permutation is None:
            not_run["permutation"] = "The test samples all have one label, so none can be permuted."
        metrics = {
            "test": self._score(self.model.predictions),
            "paths": {name: self._score(table) for name, table in self.model.paths.items()},
            "baselines": baselines,
            "comparison": comparison(baselines, target.metric, target),
            "controls": controls,
            "not_run": not_run,
            "permutation": permutation,
        }
        model = {("model", self._name): self.model.predictions}
        paths = {("path", name): table for name, table in self.model.paths.items()}
        tables = {"unit_scores": unit_scores(model | paths | self._tested, target)}
        if self._nulls:
            tables["permutations"] = pd.DataFrame(self._nulls)
        return Evidence(metrics, tables)

    @property
    def _name(self) -> str:
        return next(iter(self.model.decoders.values())).name

    @property
    def _families(self) -> dict[str, str | None]:
        return {run.name: run.group for run in self.samples.runs}

    def _score(self, predictions: pd.DataFrame) -> dict[str, Any]:
        return score(predictions, self.samples.target, self._families)

    def _baselines(self) -> dict[str, Any]:
        target, baselines = self.samples.target, {}
        for name, decoder in baselines_for(self.settings, target).items():
            tested = cross_validate(decoder, self.samples, self.folds, f"Baseline {name}")
            self._tested["baseline", name] = tested.predictions[_SCORED]
            baselines[name] = {
                **self._score(tested.predictions),
                **differences(self.model.predictions, tested.predictions, target, self._families),
                "choices": [fitted.choices for fitted in tested.decoders.values()],
            }
        return baselines

    def _control(self, name: str) -> dict[str, Any] | None:
        control, target = CONTROLS[name], self.samples.target
        features = [control.samples(variant.brain) for variant in self.samples.variants]
        if None in features:
            return None
        samples = Variants.of([each for each in features if each is not None])
        tested = cross_validate(control.decoder(target), samples, self.folds, f"Control {name}")
        self._tested["control", name] = tested.predictions[_SCORED]
        test = fixed_test(tested.predictions, target, CONTROL_PERMUTATIONS, self.settings.seed)
        tripped = test is not None and test.p <= ALARM_P
        return self._score(tested.predictions) | {
            "p": test and test.p,
            "above_chance": tripped,
            "warning": control.meaning(self.samples.table) if tripped else None,
        }

    def _permutation(self) -> dict[str, Any] | None:
        count, seed, target = self.settings.permutations, self.settings.seed, self.samples.target
        if (fixed := fixed_test(self.model.predictions, target, count, seed)) is None:
            return None
        decoders, name = self.model.decoders, self._name
        how = (
            "The decoder was retrained for every permutation, with the hyperparameters that it "
            "had chosen and with any feature selection repeated."
        )
        strata = sides_of(self.samples.table, self.samples.runs, self.settings).strata
        design = (self.samples, self.folds, count, seed, strata)
        if (retrained := retrained_test(decoders, *design)) is None:
            name, how = "ridge", "Untuned ridge stood in for the net, and was retrained every time."
            decoders = dict.fromkeys(decoders, LinearDecoder(name))
            retrained = retrained_test(decoders, *design)
        assert retrained is not None
        self._nulls.update(retrained=retrained.null, not_retrained=fixed.null)
        widened = " The null's variance was doubled for the folds, so this p is approximate."
        return {
            "n": count,
            **_entries(fixed),
            "null": "Given the trained model, its predictions are unrelated to the test labels. "
            f"It was not retrained.{widened if fixed.approximate else ''}",
            "retrained": {
                "model": name,
                target.metric: retrained.observed,
                **_entries(retrained),
                "null": f"The labels are exchangeable, in training and test data alike. {how}",
            },
        }


def _entries(test: PermutationTest) -> dict[str, Any]:
    return {"p": test.p, "approximate": test.approximate, "permuted": test.scheme}
