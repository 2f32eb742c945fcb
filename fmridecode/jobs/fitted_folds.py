"""A job's models in its workspace: fitted once, saved, and checked before they are tested."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, field, replace
from typing import Any

from fmridecode._runtime.files import sha256_of
from fmridecode._runtime.progress import log, stage
from fmridecode.config.loading import differences
from fmridecode.config.settings import PATHS
from fmridecode.decoders.base import REFIT, Decoder, Training
from fmridecode.errors import InputError
from fmridecode.jobs.devices import announce_device
from fmridecode.jobs.job import Job
from fmridecode.jobs.pretrained import register_layers
from fmridecode.results.records import FoldRecord
from fmridecode.results.workspace import Workspace


@dataclass(frozen=True)
class FittedFolds:
    """To `cross_validate`, this is a decoder whose fitting has been done already."""

    job: Job
    workspace: Workspace
    # Those that could only have been saved as pickles.
    _unsaved: dict[int, Decoder] = field(default_factory=dict)

    def missing(self) -> list[int]:
        return [fold for fold in self.job.own_folds if self.workspace.fitted(fold) is None]

    def fit_missing(self) -> None:
        for fold in self.missing():
            self._save(fold, self._fitted(self.job.decoder_with(self.job.chosen(fold)), fold))

    def fit_together(self, engine: Any) -> None:
        """Every process of a cluster calls this."""
        job = self.job
        if engine.world > 1:
            ours = {k: v for k, v in job.settings.outcome().items() if k not in {*PATHS, "model"}}
            ours["data"] = job.digest()
            if changed := differences(ours, engine.told_by_chief(ours)):
                raise InputError(
                    f"This worker and the chief differ: {'; '.join(changed)}. Give all one command."
                )
        decoder: Any = job.decoder
        announce_device(replace(decoder, engine=engine))
        for fold in engine.told_by_chief(self.missing()):
            choices = engine.told_by_chief(self._choices() if engine.is_chief else [])
            fitted = self._fitted(replace(decoder, engine=engine), fold, choices)
            if engine.is_chief:
                self._save(fold, fitted)
        engine.told_by_chief("done")  # nobody leaves while the chief still needs the cluster

    def fit(self, training: Training) -> Decoder:
        """From the saved file, so that the figures are those of the model that the user gets."""
        record, folder = self.workspace.fitted(training.fold), self.workspace.fold(training.fold)
        assert record is not None
        if record.model_file is None:
            return self._unsaved.get(training.fold) or self.job.decoder.fit(training)
        register_layers(self.job.settings.model)
        decoder = self.job.decoder.load(folder, self.job.settings)
        if record.trained_on != self._digest(training) or not record.is_in(folder):
            raise InputError(
                f"The model in {folder} was not trained on this job's training samples, so it may "
                "have seen the test. Delete that folder and --resume, or start again."
            )
        return decoder

    def _choices(self) -> list[dict[str, Any]]:
        records = (self.workspace.fitted(fold.number) for fold in self.job.split.folds)
        return [record.model_dump() for record in records if record]

    def _fitted(
        self, decoder: Decoder, fold: int, choices: list[dict[str, Any]] | None = None
    ) -> Decoder:
        training = replace(self.job.training(fold), folder=self.workspace.fold(fold))
        if fold == REFIT:
            decoder = decoder.for_refit(choices or self._choices())
        if not decoder.is_iterative:
            log.info(
                "%s: fitting %s on %d samples.", training.label, decoder.name, len(training.known)
            )
        with stage(f"{training.label}, fitting"):
            return decoder.fit(training)

    def _save(self, fold: int, decoder: Decoder) -> None:
        if (file := decoder.save(self.workspace.fold(fold))) is None:
            self._unsaved[fold] = decoder
        record = FoldRecord(
            fold=fold,
            hrf_delay=self.job.cutting.studies[fold].plan.rule.stated_delay_s,
            tuning=self.job.tunings.get(fold),
            trained_on=self._digest(self.job.training(fold)),
            model_file=file.name if file else None,
            model_sha256=sha256_of(file) if file else None,
            device=decoder.device(),
            **decoder.choices | {"strategy": self.job.settings.strategy},
        )
        self.workspace.mark_fitted(record)

    def _digest(self, training: Training) -> str:
        table = training.known.table
        samples = zip(
            table["run"].map(self.job.study.contents()), table["first_volume"], strict=True
        )
        return hashlib.sha256(repr(list(samples)).encode() + training.known.y.tobytes()).hexdigest()
