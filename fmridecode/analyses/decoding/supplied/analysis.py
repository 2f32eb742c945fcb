"""What `make_result` is to the runner: `train`, with one fold and nothing left to fit."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

from fmridecode.analyses.decoding.fold_plan import FoldPlan
from fmridecode.analyses.decoding.pooled import PooledDecoding
from fmridecode.analyses.decoding.records import StudyRecord
from fmridecode.analyses.decoding.result import Result
from fmridecode.analyses.decoding.supplied import OPTIONS
from fmridecode.analyses.decoding.supplied.models import Supplied, supplied
from fmridecode.analyses.decoding.supplied.parts import Parts
from fmridecode.analyses.evidence.baselines import baseline_names, chosen
from fmridecode.analyses.evidence.controls import CONTROLS
from fmridecode.analyses.evidence.decodability import check_decodable
from fmridecode.analyses.evidence.own_samples import OwnSamplesPlan
from fmridecode.config.commands import STUDY, names_taken
from fmridecode.config.settings import FeedSettings, Settings
from fmridecode.errors import InputError, listed
from fmridecode.inference.held_out import HeldOut
from fmridecode.runner.analysis import Analysis, Answer, OwnCode
from fmridecode.runner.runner import answer
from fmridecode.runner.tasks import Records
from fmridecode.study.study import Loader, Study

UNOBSERVED = (
    "The model was fitted by its user, so fmridecode did not see its training. The score holds "
    "only if the test played no part in fitting it or in choosing its settings."
)


class SuppliedDecoding(PooledDecoding):
    """Each call makes a subclass that has the user's `parts` and `decoder`."""

    options = (STUDY, FeedSettings, OPTIONS, "model", "cnn")
    parts: ClassVar[Parts]
    decoder: ClassVar[Supplied]

    @classmethod
    def plan(cls, study: Study, code: OwnCode) -> Analysis:
        return cls(study, code)

    @classmethod
    def folder_suffix(cls, settings: Settings) -> str:
        return "own"

    def fold_plan(self, study: Study, code: OwnCode) -> FoldPlan:
        settings, loader = study.settings, code.loader
        check_decodable(study, loader is not None or settings.block > 1)
        baseline_names(settings, study.target, self.decoder, [] if loader else [settings.block])
        chosen(settings.controls, CONTROLS, "controls")
        split = self.parts.split_of(study)
        HeldOut(split.design, split.folds, settings.permute_within).check()
        split.notes.append(UNOBSERVED)
        return FoldPlan(
            study, split, self.decoder, loader, OwnSamplesPlan(split), is_to_be_fitted=False
        )

    def gather(self, records: Records, folder: Path) -> Answer:
        gathered = super().gather(records, folder)
        record = gathered.record
        assert isinstance(record, StudyRecord)
        record.decoder.supplied = True
        for fold in record.folds:
            fold.device = None
        return gathered


def supplied_result(
    model: Any,
    trained_on: Study | Sequence[Study],
    test: Study,
    loader: Loader | None,
    quiet: bool,
    options: dict[str, Any],
) -> Result:
    if others := sorted(options.keys() - names_taken(OPTIONS)):
        raise InputError(
            f"make_result does not take {listed(others)}: the studies and the model are as they "
            "were given. Drop it."
        )
    studies = list(trained_on) if isinstance(trained_on, list | tuple) else [trained_on]
    parts = Parts.of(studies, test)  # type: ignore[arg-type]
    decoder = supplied(model, parts.whole, loader)
    question = type("Question", (SuppliedDecoding,), {"parts": parts, "decoder": decoder})
    result: Result = answer(
        question, parts.whole, quiet, loader=loader, **decoder.settings, **options
    )
    return result
