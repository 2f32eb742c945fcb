"""A cross-validated model beside its baselines, controls and permutation nulls."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from fmridecode.analyses.evidence.baselines import differences
from fmridecode.analyses.evidence.control_scores import confounded_up_to, run_controls
from fmridecode.analyses.evidence.unit_scores import unit_scores
from fmridecode.config.settings import Settings
from fmridecode.decoders.base import Decoder
from fmridecode.decoders.linear.decoder import LinearDecoder
from fmridecode.inference.cross_validation import CrossValidation, Fits, cross_validate
from fmridecode.inference.held_out import HeldOut
from fmridecode.inference.metrics import comparison, direction_scores, score
from fmridecode.inference.permutations import PermutationTest, retrained_test, shortage
from fmridecode.inference.scoring import Outputs
from fmridecode.records import Array
from fmridecode.study.samples import StoredSamples
from fmridecode.targets.catalogue import MEASURES

# A design that alone scores this far above chance is warned of.
NOTABLE_BIAS = 0.1


@dataclass(frozen=True)
class Evidence:
    """The entries of metrics.json that come from the test, and the tables behind them."""

    metrics: dict[str, Any]
    tables: dict[str, pd.DataFrame]
    warnings: list[str]


@dataclass(frozen=True)
class Comparisons:
    model: CrossValidation[Decoder]
    samples: StoredSamples
    held_out: HeldOut
    settings: Settings
    baselines: Mapping[str, Fits[Decoder]]
    _units: list[pd.DataFrame] = field(default_factory=list)
    _nulls: dict[str, Array] = field(default_factory=dict)
    _warnings: list[str] = field(default_factory=list)

    def evidence(self) -> Evidence:
        metric, count = self.samples.target.metric, self.settings.permutations
        predictions, design = self.model.predictions, self.held_out.scorer.design
        test = self._score("model", self._name, predictions)
        test["design_chance"] = self._design_chance()
        paths = {name: self._score("path", name, own) for name, own in self.model.paths.items()}
        baselines = self._baselines()
        controls = run_controls(self.settings.controls, self.samples, self.held_out)
        for name, own in controls.predictions.items():
            self._units.append(unit_scores("control", name, own, design))
        self._warnings.extend(self.held_out.doubts(count))
        permutation = self._permutation() if count else None
        if count and permutation is None:
            controls.not_run["permutation"] = self.held_out.scheme.why_no_test
        metrics = {
            "test": test,
            **direction_scores(predictions, design),
            "paths": paths,
            "baselines": baselines,
            "comparison": comparison(baselines, metric),
            "controls": controls.entries,
            "confounded": test[metric] <= confounded_up_to(controls.entries, metric),
            "not_run": controls.not_run,
            "permutation": permutation,
        }
        tables = {"unit_scores": pd.concat(self._units, ignore_index=True)}
        if self._nulls:
            tables["permutations"] = pd.DataFrame(self._nulls)
        return Evidence(metrics, tables, self._warnings)

    def fixed_test(self, count: int) -> PermutationTest | None:
        return self.held_out.fixed_test(self._outputs, count)

    @property
    def _name(self) -> str:
        return next(iter(self.model.decoders.values())).name

    @cached_property
    def _outputs(self) -> Outputs:
        return Outputs.of_table(self.model.predictions, self.samples.target)

    def _score(self, role: str, name: str, predictions: pd.DataFrame) -> dict[str, Any]:
        design = self.held_out.scorer.design
        self._units.append(unit_scores(role, name, predictions, design))
        return score(predictions, design)

    def _design_chance(self) -> float | None:
        expected, target = self.held_out.design_chance(self._outputs)[0], self.samples.target
        if expected > target.chance + NOTABLE_BIAS:
            also = "follow the covariates, " if self.settings.covariates else ""
            self._warnings.append(
                f"The labels {also}differ on average from one run, subject or site to the next, or "
                "change slowly, and the predictions follow that. So might anything else that does. "
                f"This alone gives a higher {MEASURES[target.metric].label} than chance, which "
                "every p allows for. So compare the score with `design_chance` in metrics.json."
            )
        return float(expected) if np.isfinite(expected) else None

    def _baselines(self) -> dict[str, Any]:
        baselines = {}
        for name, decoder in self.baselines.items():
            tested = cross_validate(decoder, self.samples, self.held_out.folds, f"Baseline {name}")
            design = self.held_out.scorer.design
            baselines[name] = {
                **self._score("baseline", name, tested.predictions),
                **differences(self.model.predictions, tested.predictions, design),
                "choices": [fitted.choices for fitted in tested.decoders.values()],
            }
        return baselines

    def _permutation(self) -> dict[str, Any] | None:
        count, scheme = self.settings.permutations, self.held_out.scheme
        if scheme.count(retrained=True) < 2:
            return None
        name, retrained = self._retrained()
        self._nulls["retrained"] = retrained.null
        if fixed := self.fixed_test(count):
            self._nulls["not_retrained"] = fixed.null
        if few := shortage(retrained.n_distinct, count, scheme.name):
            self._warnings.append(few)
        elif fixed and shortage(fixed.n_distinct, count, scheme.name):
            self._warnings.append(
                f"The test samples allow only {fixed.n_distinct} distinct permutations, which is "
                "too few for a p of 0.05 with the predictions held fixed, and leaves little power "
                "with retraining. Test more of the data, with --folds."
            )
        return {
            "n": count,
            **self._entries(fixed),
            "null": "Given the trained model, its predictions are unrelated to the test labels.",
            "retrained": {
                "model": name,
                self.samples.target.metric: retrained.observed,
                **self._entries(retrained),
                "null": scheme.null,
            },
        }

    def _retrained(self) -> tuple[str, PermutationTest]:
        """The test with refits: of the decoder or, if that is too slow, of untuned ridge."""
        held_out, decoders = self.held_out, self.model.decoders
        design = (self.samples, held_out.folds, held_out.design, held_out.scheme)
        draws = (self.settings.permutations, self.settings.seed)
        if test := retrained_test(decoders, *design, *draws):
            return self._name, test
        stand_ins = {fold: own.around(LinearDecoder("ridge")) for fold, own in decoders.items()}
        test = retrained_test(stand_ins, *design, *draws)
        assert test is not None
        return "ridge", test

    def _entries(self, test: PermutationTest | None) -> dict[str, Any]:
        return {
            "p": test and test.p,
            "approximate": bool(test and test.approximate),
            "permuted": self.held_out.scheme.name,
            "n_distinct": test and test.n_distinct,
        }
