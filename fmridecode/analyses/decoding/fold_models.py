"""Each fold's model: fitted once, saved, and checked against its record before it is tested."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from fmridecode._runtime.files import sha256_of
from fmridecode._runtime.progress import log, stage
from fmridecode.analyses.decoding.background import Background
from fmridecode.analyses.decoding.fold_plan import FoldPlan
from fmridecode.analyses.decoding.novelty import most_persistence
from fmridecode.analyses.decoding.records import FoldRecord, TransformRecord, Tuning
from fmridecode.analyses.decoding.transfer import register_layers
from fmridecode.decoders.base import Decoder, Training
from fmridecode.decoders.calibration import calibrated, fit_calibrated
from fmridecode.errors import InputError


@dataclass(frozen=True)
class FoldModels:
    plan: FoldPlan
    # Those that could only have been saved as pickles.
    _unsaved: dict[int, Decoder] = field(default_factory=dict)

    def fit(self, decoder: Decoder, fold: int, folder: Path, tuning: Tuning | None) -> Decoder:
        training = replace(self.plan.training(fold, tuning), folder=folder)
        if self.plan.is_to_be_fitted and not decoder.is_iterative:
            log.info(
                "%s: fitting %s on %d samples.", training.label, decoder.name, len(training.known)
            )
        with stage(f"{training.label}, fitting"):
            decoder = self.plan.whole(decoder)
            return fit_calibrated(decoder, training, self.plan.settings.class_weights)

    def save(self, decoder: Decoder, fold: int, folder: Path, tuning: Tuning | None) -> FoldRecord:
        """Write the model in place of its checkpoints."""
        if (file := decoder.save(folder)) is None:
            self._unsaved[fold] = decoder
        for checkpoint in folder.glob("checkpoint-*"):
            checkpoint.unlink()
        training = self.plan.training(fold, tuning)
        is_continuous = training.known.target.kind == "continuous"
        study, known = self.plan.variant(fold, tuning), training.known.brain
        if background := file and Background.fit(study, known.windows):
            background.save(folder)
        choices: dict[str, Any] = decoder.choices | {"strategy": self.plan.settings.strategy}
        return FoldRecord(
            fold=fold,
            hrf_delay=study.plan.rule.stated_delay_s,
            tuning=tuning,
            time_constant=self.plan.time_constant_s(fold),
            trained_on=self._digest(training),
            training_mean=float(training.known.y.mean()) if is_continuous else None,
            model_file=file.name if file else None,
            model_sha256=sha256_of(file) if file else None,
            device=decoder.device(),
            most_persistence=most_persistence(known),
            has_background=bool(background),
            transforms={
                step.name: TransformRecord(
                    of=step.description(),
                    sha256=sha256_of(step.save(folder)),
                    details=step.details(),
                )
                for step in decoder.steps
            },
            **choices,
        )

    def load(self, record: FoldRecord, folder: Path, training: Training) -> Decoder:
        """From the saved file, so that the figures are those of the model that the user gets."""
        if record.model_file is None:
            unfitted = self.plan.whole(self.plan.decoder)
            unsaved = self._unsaved.get(training.fold)
            return unsaved or calibrated(unfitted.fit(training), record.calibration)
        register_layers(self.plan.settings.model)
        decoder = self.plan.decoder.load(folder, self.plan.settings)
        if record.trained_on != self._digest(training) or not record.is_in(folder):
            raise InputError(
                f"The model in {folder} was not trained on this job's training samples, so it may "
                "have seen the test. Delete that folder and --resume, or start again."
            )
        return record.restored(decoder, folder, self.plan.own.shared, training.own)

    def _digest(self, training: Training) -> str:
        table, contents = training.known.table, self.plan.study.contents()
        samples = list(zip(table["run"].map(contents), table["first_volume"], strict=True))
        return hashlib.sha256(repr(samples).encode() + training.known.y.tobytes()).hexdigest()
