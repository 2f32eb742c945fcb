"""What `train` is to the runner, whether it fits one decoder for everyone or one for each."""

from __future__ import annotations

from typing import ClassVar

from fmridecode.analyses.decoding import OPTIONS
from fmridecode.analyses.decoding.result import Result
from fmridecode.analyses.decoding.transfer import open_for_training
from fmridecode.analyses.evidence.own_samples import check_options, without_alignment_samples
from fmridecode.config.commands import Choice
from fmridecode.config.models import CLASSICAL, own_defaults
from fmridecode.config.settings import Settings
from fmridecode.runner.analysis import Analysis, OwnCode
from fmridecode.study.study import Study
from fmridecode.transforms.catalogue import TRANSFORMS, check_transforms


class DecodingAnalysis(Analysis):
    command = "train"
    options: ClassVar[Choice] = OPTIONS
    result_class = Result
    task_files = (
        "checkpoint-",
        "tuning.json",
        "model.",
        "background.",
        *(f"{name}.npz" for name in TRANSFORMS),
        "history.tsv",
        "events.out.tfevents.",
    )

    @classmethod
    def open_study(cls, settings: Settings) -> Study:
        return open_for_training(settings)

    @classmethod
    def with_defaults(cls, settings: Settings) -> Settings:
        """With `from_model`, the model is not known yet."""
        return settings if settings.from_model else settings.or_else(**own_defaults(settings.model))

    @classmethod
    def folder_suffix(cls, settings: Settings) -> str:
        return settings.model if settings.model in CLASSICAL else settings.cnn

    @classmethod
    def plan(cls, study: Study, code: OwnCode) -> Analysis:
        from fmridecode.analyses.decoding.pooled import PooledDecoding
        from fmridecode.analyses.decoding.within import WithinSubjectDecoding

        check_options(study.settings, code)
        study = without_alignment_samples(study)
        check_transforms(study.settings, study.samples)
        return (WithinSubjectDecoding if study.settings.within else PooledDecoding)(study, code)

    def other_inputs(self) -> dict[str, object]:
        if (source := self.settings.from_model) is None:
            return {}
        record = Result.of(source).record
        models = [fold["model_sha256"] for fold in (*record["folds"], record["refit"]) if fold]
        return {"--from-model": models}
