"""A training job, planned: its study, its decoder, and the folds that it is tested on."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from fmridecode._runtime.keras_import import require_tensorflow
from fmridecode._runtime.progress import log
from fmridecode.analyses.baselines import baselines_for, chosen
from fmridecode.analyses.controls import CONTROLS
from fmridecode.analyses.delay_check import default_delay, needs_a_delay
from fmridecode.analyses.hrf_delay import best_delay
from fmridecode.config.models import traits_of
from fmridecode.config.settings import SHAPING, Settings
from fmridecode.decoders.base import REFIT, Decoder, Training, fold_label
from fmridecode.decoders.catalogue import decoder_for
from fmridecode.errors import InputError, counted, listed
from fmridecode.inference.cross_validation import training_of
from fmridecode.inference.folds import Fold, Split
from fmridecode.jobs.decodable import check_decodable
from fmridecode.jobs.pretrained import load_pretrained, untestable_runs
from fmridecode.records import Array
from fmridecode.results.records import Tuning
from fmridecode.results.result import Result, open_result
from fmridecode.runner.distributed.cluster import require_consent
from fmridecode.samples.variants import Variants
from fmridecode.study.loaded_run import with_usual_order
from fmridecode.study.samples import StoredSamples
from fmridecode.study.study import Loader, Study
from fmridecode.study.variants import at_delay, variant_of


@dataclass(frozen=True)
class OwnCode:
    """What a Python caller can give and a settings file cannot."""

    model: Any = None
    loader: Loader | None = None

    def __str__(self) -> str:
        return re.sub(r" at 0x\w+", "", f"{self.model!r} {self.loader!r}")


@dataclass(frozen=True)
class Cutting:
    """The samples in every way that some fold cuts them, and each fold's rows and study."""

    samples: StoredSamples
    folds: dict[int, Fold]
    studies: dict[int, Study]


@dataclass(frozen=True)
class Job:
    study: Study
    split: Split
    decoder: Decoder
    code: OwnCode
    tunings: dict[int, Tuning] = field(default_factory=dict)

    @classmethod
    def of(cls, study: Study, code: OwnCode | None = None) -> Job:
        settings, code = study.settings, code or OwnCode()
        decoder: Any = decoder_for(settings, study.target, code.model)
        check_decodable(study, _sees_coupling(settings, decoder, code))
        _check_options(settings, decoder, code)
        _check_tuning(settings, decoder)
        require_consent(settings)
        baselines_for(settings, study.target)
        chosen(settings.controls, CONTROLS, "controls")
        learned: set[str] = set()
        if settings.from_model is not None:
            pretrained = open_result(settings.from_model)
            load = partial(load_pretrained, pretrained, settings.model)
            decoder, learned = replace(decoder, pretrained=load), untestable_runs(pretrained, study)
            if code.loader and pretrained.has_x_fastest:
                code = replace(code, loader=with_usual_order(code.loader, None))
        folding = settings.replace(
            validation_share=settings.validation_share if decoder.is_iterative else 0
        )
        split = study.make_split(folding, learned)
        if needs_a_delay(settings):
            delay_s = default_delay([(study, split)])
            has_other_windows = delay_s != study.plan.rule.delay_s
            study = at_delay(study, delay_s)
            if has_other_windows:
                split = study.make_split(folding, learned)
        if learned:
            split.notes.append(
                f"The model of --from-model had learned from {counted(len(learned), 'run')} or "
                f"from their subjects ({listed(sorted(learned), 3)}), which are not tested."
            )
        # An array has a job for each fold that was asked for, even if there are fewer subjects.
        asked = settings.folds if isinstance(settings.folds, int) else 0
        if (settings.fold or 1) > max(len(split.folds), asked):
            raise InputError(
                f"There is no --fold {settings.fold} among {len(split.folds)}. Check --folds."
            )
        return cls(study, split, decoder, code)

    @property
    def settings(self) -> Settings:
        return self.study.settings

    @property
    def pretrained(self) -> Result | None:
        return open_result(self.settings.from_model) if self.settings.from_model else None

    @property
    def own_folds(self) -> list[int]:
        """What this process has to fit, in order."""
        if self.settings.fold is not None:
            return [fold.number for fold in self.split.folds if fold.number == self.settings.fold]
        return [fold.number for fold in self.split.folds] + [REFIT] * self.settings.refit

    @property
    def test_folds(self) -> list[Fold]:
        return [fold for number, fold in self.cutting.folds.items() if number != REFIT]

    @property
    def plain_folds(self) -> dict[int, Fold]:
        """Rows of the study as it was opened, with the refit's."""
        none = np.empty(0, int)
        refit = [Fold(REFIT, np.arange(len(self.study)), none, none)] * self.settings.refit
        return {fold.number: fold for fold in [*self.split.folds, *refit]}

    @cached_property
    def cutting(self) -> Cutting:
        """With `--hrf-delay auto` or `[tune]`, each fold's training runs say how it is cut."""
        cuts: dict[str, tuple[int, Study]] = {}
        folds, studies = {}, {}
        for number, fold in self.plain_folds.items():
            values = {k: v for k, v in self.chosen(number).items() if k in SHAPING}
            if self.settings.hrf_delay == "auto":
                runs = fold.runs(self.study.samples.table)["train"]
                values["hrf_delay"] = delay_s = best_delay(self.study.only(runs))
                log.info("%s: the training runs give a delay of %g s.", fold_label(number), delay_s)
            if repr(values) not in cuts:
                start = sum(len(study) for _, study in cuts.values())
                cuts[repr(values)] = start, variant_of(self.study, values)
            start, studies[number] = cuts[repr(values)]
            parts = self.fold_in(studies[number], fold).parts.values()
            folds[number] = Fold(number, *(start + rows for rows in parts))
        samples = [study.samples.through(self.code.loader) for _, study in cuts.values()]
        return Cutting(Variants.of(samples), folds, studies)

    def fold_in(self, study: Study, fold: Fold) -> Fold:
        """One of `plain_folds`, as rows of a variant of the study."""
        if study.plan is self.study.plan:
            return fold
        sides = study.sides(self.settings)
        allowed = (sides.train | (fold.number == REFIT), sides.train, sides.test)
        return rows_like(fold, self.study.samples.table, study, allowed)

    def chosen(self, fold: int) -> dict[str, Any]:
        return self.tunings[fold].chosen if fold in self.tunings else {}

    def decoder_with(self, values: dict[str, Any]) -> Decoder:
        decoder: Any = self.decoder
        if own := {name: value for name, value in values.items() if name not in SHAPING}:
            return replace(decoder, settings=decoder.settings.model_copy(update=own))
        return self.decoder

    def training(self, fold: int) -> Training:
        return training_of(self.cutting.folds[fold], self.cutting.samples)

    def digest(self) -> str:
        """Changes when the images, the samples, the split or the caller's objects do."""
        study = self.study
        folds = [fold.runs(study.samples.table) for fold in self.split.folds]
        arrays = [run.confounds.values for run in study.runs] + [study.samples.y]
        numbers = b"".join(values.tobytes() for values in arrays if values is not None)
        described = repr(
            (study.prepare(), study.windows, folds, study.space.digest, str(self.code))
        )
        return hashlib.sha256(described.encode() + numbers).hexdigest()


def _sees_coupling(settings: Settings, decoder: Decoder, code: OwnCode) -> bool:
    """Whether it sees how features vary together within a window, and not only their means."""
    is_nonlinear_net = decoder.is_iterative and not traits_of(settings.model).is_linear
    longest = max(settings.tune.block, default=settings.block)
    return code.loader is not None or (is_nonlinear_net and longest > 1)


def rows_like(fold: Fold, table: pd.DataFrame, study: Study, allowed: Sequence[Array]) -> Fold:
    """For each part of a fold of `table`, the allowed rows of its runs in another study."""
    masks = map(study.samples.table["run"].isin, fold.runs(table).values())
    return Fold(fold.number, *map(np.flatnonzero, map(np.logical_and, masks, allowed)))


def _check_tuning(settings: Settings, decoder: Decoder) -> None:
    names, windows = set(settings.tune.lists()), {"hrf_delay", "block"}
    obstacles = [
        (not decoder.is_iterative, names - set(SHAPING), f"{decoder.name} is not a net"),
        (settings.samples != "windows", windows, "the samples are not windows"),
        (
            settings.from_model,
            {"width", "depth", "dropout", "block", "smooth"},
            "--from-model fixes it",
        ),
        (settings.hrf_delay == "auto", names, "--hrf-delay is auto; list the delays under [tune]"),
        (settings.split == "time", names, "--split time leaves no whole run to hold out"),
        (
            settings.strategy != "single",
            names,
            "it runs in one process; --fold K spreads the folds",
        ),
    ]
    for applies, barred, reason in obstacles:
        if applies and names & barred:
            raise InputError(
                f"[tune] cannot choose {listed(sorted(names & barred))} here: {reason}. Drop one."
            )


def _check_options(settings: Settings, decoder: Decoder, code: OwnCode) -> None:
    if settings.atlas or settings.radius:
        raise InputError(
            "`atlas` is for `rois` and `radius` for `searchlight`. Use those commands."
        )
    if settings.within:
        raise InputError(
            "--within subject is one job, which --fold and a cluster's workers cannot share. "
            "Drop those; it continues with --resume."
        )
    if settings.from_model is None and settings.freeze != "none":
        raise InputError("--freeze needs a trained model. Add --from-model RESULT.")
    if settings.fine_tune_epochs and settings.freeze == "none":
        raise InputError(
            "--fine-tune-epochs follows training of the head alone. Add --freeze body."
        )
    if settings.strategy != "single" and not decoder.is_iterative:
        raise InputError(
            f"--strategy {settings.strategy} trains nets, and {decoder.name} is fitted in one "
            "process. Drop it; --fold K spreads the folds over jobs."
        )
    if settings.strategy != "single":
        require_tensorflow(settings.strategy)
    if settings.strategy != "single" and code != OwnCode():
        raise InputError(
            f"strategy='{settings.strategy}' starts other processes, which cannot be sent a "
            "function. Drop it, or name the net as FILE.py:FUNCTION and use no loader."
        )
