"""A decoder and its folds, with each fold's samples cut as its training runs chose."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd

from fmridecode._runtime.progress import log
from fmridecode.analyses.decoding.records import Tuning
from fmridecode.analyses.decoding.result import Result
from fmridecode.analyses.decoding.time_constant import best_time_constant, is_to_be_tuned
from fmridecode.analyses.decoding.transfer import load_pretrained, untestable_runs
from fmridecode.analyses.evidence.baselines import UNTRAINED, are_usual, baseline_names, chosen
from fmridecode.analyses.evidence.controls import CONTROLS
from fmridecode.analyses.evidence.decodability import check_decodable
from fmridecode.analyses.evidence.delay_check import at_default_delay
from fmridecode.analyses.evidence.hrf_delay import best_delay
from fmridecode.analyses.evidence.own_samples import (
    GROUP_ONLY,
    OwnSamplesPlan,
    assembled,
    baselines_for,
)
from fmridecode.config.models import CONNECTIVITY, traits_of
from fmridecode.config.settings import SHAPING, NeuralSettings, Settings, SplitSettings
from fmridecode.decoders.base import REFIT, Decoder, Training, fold_label
from fmridecode.decoders.catalogue import classical_decoder, decoder_for
from fmridecode.errors import InputError, counted, listed
from fmridecode.inference.cross_validation import Fits, training_of
from fmridecode.inference.exchangeability import Exchangeability
from fmridecode.inference.folds import Fold, Split
from fmridecode.inference.held_out import HeldOut
from fmridecode.records import Array
from fmridecode.results.migration import Legacy
from fmridecode.runner.analysis import OwnCode
from fmridecode.samples.base import CALIBRATION, TESTABLE, Samples, has_role
from fmridecode.samples.variants import Variants
from fmridecode.study.loaded_run import with_usual_order
from fmridecode.study.samples import StoredSamples
from fmridecode.study.study import Loader, Study
from fmridecode.study.variants import variant_of
from fmridecode.transforms.base import Transform, behind, through
from fmridecode.transforms.catalogue import transforms_for

_NO_UNTRAINED = (
    "The baseline `untrained` was not run. It needs a net that can be built anew, and that has "
    "weights before a dense head."
)


@dataclass(frozen=True)
class Cutting:
    """The samples in every way that some fold cuts them, and each fold's rows among those."""

    samples: StoredSamples
    folds: list[Fold]
    first_study: Study


@dataclass(frozen=True, eq=False)
class FoldPlan:
    study: Study
    split: Split
    decoder: Decoder
    loader: Loader | None
    own: OwnSamplesPlan
    # False for a model that its user has fitted, on samples as they were.
    is_to_be_fitted: bool = True
    transforms: Sequence[Transform] = ()
    _delays_s: dict[int, float] = field(default_factory=dict)
    _time_constants_s: dict[int, float] = field(default_factory=dict)
    _variants: dict[str, tuple[Study, StoredSamples]] = field(default_factory=dict)

    @classmethod
    def of(cls, study: Study, code: OwnCode) -> FoldPlan:
        settings, loader = study.settings, code.loader
        decoder: Any = decoder_for(settings, study.target, code.model)
        if decoder.is_iterative:
            decoder = replace(decoder, steering=code.steering)
        check_decodable(study, loader is not None or _sees_coupling(settings, decoder))
        blocks = [] if loader else settings.tune.block or [settings.block]
        baseline_names(settings, study.target, decoder, blocks)
        chosen(settings.controls, CONTROLS, "controls")
        learned: set[str] = set()
        if settings.from_model is not None:
            pretrained = Result.of(settings.from_model)
            load = partial(load_pretrained, pretrained, settings.model)
            decoder, learned = replace(decoder, pretrained=load), untestable_runs(pretrained, study)
            if loader and Legacy.X_FASTEST in pretrained.legacy:
                loader = with_usual_order(loader, None)
        share = settings.validation_share if decoder.is_iterative else 0
        folding = settings.group(SplitSettings, validation_share=share)
        study, split = at_default_delay(study, lambda cut: cut.make_split(folding, learned))
        _check_tuning(settings, decoder, split)
        HeldOut(split.design, split.folds, settings.permute_within).check()
        if learned:
            split.notes.append(
                f"The model of --from-model had learned from {counted(len(learned), 'run')} or "
                f"from their subjects ({listed(sorted(learned), 3)}), which are not tested."
            )
        if decoder.is_iterative and not all(len(fold.validation) for fold in split.folds):
            split.notes.append(
                "No run was left for validation, so training followed a fixed schedule."
            )
        own = OwnSamplesPlan.of(study, split)
        transforms = transforms_for(settings, study.samples, split.folds)
        transforms = [transform.given(own.shared) for transform in transforms]
        return cls(study, split, decoder, loader, own, transforms=transforms)

    @property
    def settings(self) -> Settings:
        return self.study.settings

    @cached_property
    def plain(self) -> dict[int, Fold]:
        """Each fold, and any refit, as rows of the study as it was opened."""
        folds, none = {fold.number: fold for fold in self.split.folds}, np.empty(0, int)
        if self.settings.refit:
            everything = np.arange(len(self.study))
            folds[REFIT] = Fold(REFIT, everything, none, none, column=folds[1].column)
        return folds

    def variant(self, fold: int, tuning: Tuning | None) -> Study:
        return self._cut(fold, tuning)[0]

    def training(self, fold: int, tuning: Tuning | None) -> Training:
        study, samples = self._cut(fold, tuning)
        return training_of(self.fold_in(study, self.plain[fold]), samples)

    def transformed_training(self, fold: int) -> Training:
        """What the decoder itself is given, for a process that only feeds it."""
        return through(self.transforms, self.training(fold, None))

    def cutting(self, tunings: Mapping[int, Tuning | None]) -> Cutting:
        """The test folds over one table, so that baselines and controls get the same windows."""
        starts: dict[StoredSamples, int] = {}
        folds = []
        for number, tuning in tunings.items():
            study, samples = self._cut(number, tuning)
            start = starts.setdefault(samples, sum(map(len, starts)))
            fold = self.fold_in(study, self.plain[number])
            folds.append(fold.with_rows(start + rows for rows in fold.parts.values()))
        return Cutting(Variants.of(list(starts)), folds, self.variant(1, tunings[1]))

    def held_out(self, cutting: Cutting) -> HeldOut:
        settings, design = self.settings, self._design_of(cutting.samples)
        return HeldOut(
            design, cutting.folds, settings.permute_within, settings.seed, settings.covariates
        )

    def split_in(self, study: Study) -> Split:
        """The folds as rows of a variant of the study, which they were not made for."""
        if study.plan is self.study.plan:
            return self.split
        folds = [self.fold_in(study, fold) for fold in self.split.folds]
        return Split(self._design_of(study.samples), folds, [])

    def fold_in(self, study: Study, fold: Fold) -> Fold:
        """One of `plain`, as rows of a variant of the study."""
        if study.plan is self.study.plan:
            return fold
        sides = study.sides(self.settings)
        sides = sides.reversed if fold.direction == "reverse" else sides
        allowed = (sides.train | (fold.number == REFIT), sides.train, sides.test)
        return rows_like(fold, self.study.samples.table, study, allowed)

    def decoder_with(self, values: dict[str, Any]) -> Decoder:
        decoder: Any = self.decoder
        if own := {name: value for name, value in values.items() if name not in SHAPING}:
            settings = self.settings.group(NeuralSettings, **own)
            return replace(decoder, settings=settings, stated=decoder.stated | set(own))
        return self.decoder

    def tuned_decoder(self, tuning: Tuning | None) -> Decoder:
        return self.decoder_with(tuning.chosen) if tuning else self.decoder

    def whole(self, decoder: Decoder, baseline: str | None = None) -> Decoder:
        """The decoder behind its transforms, and with any calibration to each person."""
        whole: Decoder = assembled(decoder, self.transforms, self.settings, baseline)
        return whole

    def baselines(
        self, fitted: Mapping[int, Decoder], tunings: Mapping[int, Tuning | None]
    ) -> dict[str, Fits[Decoder]]:
        """The baselines, under each fold's choices. `fitted` has the model of each fold."""
        settings, target, model = self.settings, self.study.target, self.decoder
        example = next(iter(fitted.values())).core
        blocks = [self.variant(*each).plan.rule.block for each in tunings.items()]
        names = baseline_names(settings, target, model, [] if self.loader else blocks)
        baselines: dict[str, Fits[Decoder]] = {
            name: self.whole(classical_decoder(name, target, settings.class_weights))
            for name in names
            if name != UNTRAINED
        }

        def in_each_fold(made_of: Callable[[Any], Any]) -> Fits[Decoder]:
            """What is made of the model, with the settings that each fold chose for it."""

            def fit(training: Training) -> Any:
                return made_of(self.tuned_decoder(tunings[training.fold]).aside()).fit(training)

            return SimpleNamespace(fit=fit)

        if UNTRAINED in names and example.untrained():
            baselines[UNTRAINED] = in_each_fold(
                lambda own: self.whole(replace(own, net=example.model).untrained())
            )
        elif (
            UNTRAINED in names and not are_usual(settings) and _NO_UNTRAINED not in self.split.notes
        ):
            self.split.notes.append(_NO_UNTRAINED)
        for name in baselines_for(settings):
            baselines[name] = in_each_fold(partial(self.whole, baseline=name))
        if GROUP_ONLY in baselines:  # which is a part of the model, and so is fitted already
            parts = {fold: behind(own.steps, own.core) for fold, own in fitted.items()}
            baselines[GROUP_ONLY] = SimpleNamespace(fit=lambda training: parts[training.fold])
        for transform in self.transforms:
            baselines |= transform.baselines(target, settings.class_weights)
        return baselines

    def time_constant_s(self, fold: int) -> float | None:
        """What the fold's training data chose for `--causal`, unless there was no choice."""

        def known_under(time_constant_s: float) -> Samples:
            study = self._variant(self._delay(fold) | {"time_constant": time_constant_s})[0]
            return training_of(self.fold_in(study, self.plain[fold]), study.samples).known

        if (
            self.is_to_be_fitted
            and fold not in self._time_constants_s
            and is_to_be_tuned(self.study)
        ):
            best = best_time_constant(known_under, self.settings.class_weights)
            log.info("%s: the training data give a time constant of %g s.", fold_label(fold), best)
            self._time_constants_s[fold] = best
        return self._time_constants_s.get(fold)

    def _design_of(self, samples: StoredSamples) -> Exchangeability:
        """The split's design, for samples that may have been cut in another way."""
        if samples.table is self.split.design.table:
            return self.split.design
        folding = self.settings.group(SplitSettings, split=self.split.by)
        return Exchangeability.of(samples.table, samples.target, folding, samples.runs)

    def _cut(self, fold: int, tuning: Tuning | None) -> tuple[Study, StoredSamples]:
        """With `--hrf-delay auto`, `--causal` or `[tune]`, a fold's training runs shape it."""
        values = {k: v for k, v in tuning.chosen.items() if k in SHAPING} if tuning else {}
        values |= self._delay(fold)
        if time_constant_s := self.time_constant_s(fold):
            values["time_constant"] = time_constant_s
        return self._variant(values)

    def _variant(self, values: dict[str, Any]) -> tuple[Study, StoredSamples]:
        if repr(values) not in self._variants:
            study = variant_of(self.study, values)
            self._variants[repr(values)] = study, study.samples.through(self.loader)
        return self._variants[repr(values)]

    def _delay(self, fold: int) -> dict[str, float]:
        return {"hrf_delay": self._best_delay_s(fold)} if self.settings.hrf_delay == "auto" else {}

    def _best_delay_s(self, fold: int) -> float:
        if fold not in self._delays_s:
            runs = self.plain[fold].runs(self.study.samples.table)["train"]
            self._delays_s[fold] = delay_s = best_delay(self.study.only(runs))
            log.info("%s: the training runs give a delay of %g s.", fold_label(fold), delay_s)
        return self._delays_s[fold]


def _sees_coupling(settings: Settings, decoder: Decoder) -> bool:
    """Whether it sees how features vary together within a window, and not only their means."""
    is_nonlinear_net = decoder.is_iterative and not traits_of(settings.model).is_linear
    longest = max(settings.tune.block, default=settings.block)
    return (is_nonlinear_net or settings.model == CONNECTIVITY) and longest > 1


def rows_like(fold: Fold, table: pd.DataFrame, study: Study, allowed: Sequence[Array]) -> Fold:
    """For each part of a fold of `table`, the allowed rows of its runs in another study."""
    cut, (train, validation, test) = study.samples.table, allowed
    allowed = train, validation, test & has_role(cut, TESTABLE), has_role(cut, CALIBRATION)
    parts = zip(fold.runs(table).values(), allowed, strict=False)
    return fold.with_rows(np.flatnonzero(cut["run"].isin(runs) & rows) for runs, rows in parts)


def _check_tuning(settings: Settings, decoder: Decoder, split: Split) -> None:
    names, windows = set(settings.tune.lists()), {"hrf_delay", "block"}
    is_collective = decoder.is_iterative and settings.strategy != "single"
    obstacles = [
        (not decoder.is_iterative, names - set(SHAPING), f"{decoder.name} is not a net"),
        (settings.samples != "windows", windows, "the samples are not windows"),
        (
            settings.from_model,
            {"width", "depth", "dropout", "block", "smooth"},
            "--from-model fixes it",
        ),
        (settings.hrf_delay == "auto", names, "--hrf-delay is auto; list the delays under [tune]"),
        (split.design.cuts_runs, names, f"--split {split.by} leaves no whole run to hold out"),
        (is_collective, names, "it runs in one process; --fold K spreads the folds"),
    ]
    for applies, barred, reason in obstacles:
        if applies and names & barred:
            raise InputError(
                f"[tune] cannot choose {listed(sorted(names & barred))} here: {reason}. Drop one."
            )
