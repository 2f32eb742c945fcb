"""What a question plans for `--calibrate` and `--hyperalign`, and the baselines that they bring."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fmridecode.config.settings import Settings
from fmridecode.decoders.base import Decoder
from fmridecode.decoders.personal import OwnOnly, Personalised
from fmridecode.errors import InputError
from fmridecode.inference.folds import Split
from fmridecode.results.records import DataRecord, OwnSamples
from fmridecode.runner.analysis import OwnCode
from fmridecode.runner.fingerprint import inputs_of
from fmridecode.sources.events.named_samples import is_named
from fmridecode.study.alignment_samples import ONE_ORDER, AlignmentSamples, alignment_samples
from fmridecode.study.opening import study_of
from fmridecode.study.study import Study
from fmridecode.transforms.alignment.hyperalignment import Hyperalignment, checked_keys
from fmridecode.transforms.alignment.shared import SharedSamples
from fmridecode.transforms.base import Transform, behind

# An SRM keeps no more components than it has samples, so with fewer it loses accuracy.
_FEWEST_FOR_SRM = 100

GROUP_ONLY, OWN_ONLY, UNALIGNED = "group_only", "own_only", "unaligned"


def baselines_for(settings: Settings) -> list[str]:
    """The same decoder without the calibration, the group or the alignment."""
    names = [GROUP_ONLY, OWN_ONLY] if settings.calibrate else []
    return [*names, UNALIGNED] if settings.hyperalign else names


def assembled(
    decoder: Decoder,
    transforms: Sequence[Transform],
    settings: Settings,
    baseline: str | None = None,
) -> Any:
    """A decoder behind the job's transforms and with its calibration; or one of `baselines_for`."""
    if baseline == UNALIGNED:
        transforms = [each for each in transforms if not isinstance(each, Hyperalignment)]
    if baseline == OWN_ONLY:
        return behind(transforms, OwnOnly(decoder))
    is_calibrated = settings.calibrate and baseline != GROUP_ONLY
    return behind(transforms, Personalised(decoder) if is_calibrated else decoder)


@dataclass(frozen=True, eq=False)
class OwnSamplesPlan:
    """A study's alignment samples, if it has any; and what the job's record says of everyone's."""

    split: Split
    alignment: AlignmentSamples | None = None
    shared: SharedSamples | None = None

    @classmethod
    def of(cls, study: Study, split: Split) -> OwnSamplesPlan:
        """Any warnings join the split's notes."""
        if not study.settings.hyperalign:
            return cls(split)
        alignment = alignment_samples(study)
        shared = alignment.shared(study.settings)
        split.notes.extend(_alignment_doubts(alignment, shared, study, split))
        return cls(split, alignment, shared)

    def inputs(self) -> dict[str, Any]:
        """For the fingerprint."""
        if self.alignment is None or self.shared is None:
            return {}
        return {"alignment samples": (inputs_of([self.alignment.study]), self.shared.keys.tolist())}

    def add_to(self, record: DataRecord) -> None:
        tables: dict[Any, Any] = {}
        if rows := [fold.calibration for fold in self.split.folds if fold.calibration is not None]:
            tables["calibration"] = self.split.design.table.iloc[np.unique(np.concatenate(rows))]
        if self.alignment is not None:
            tables["alignment"] = self.alignment.study.samples.table
            record.matching = self.alignment.matching
        record.own_samples = [
            OwnSamples(subject=subject, use=use, runs=list(own["run"].unique()), n=len(own))
            for use, table in tables.items()
            for subject, own in table.groupby("subject", sort=False)
        ]


def check_options(settings: Settings, code: OwnCode) -> None:
    is_net = code.is_net(settings)
    obstacles: dict[str, dict[str, object]] = {
        "--calibrate": {
            "--within subject": settings.within,
            f"--strategy {settings.strategy} for a net": is_net and settings.strategy != "single",
        },
        "--hyperalign": {
            "--within subject": settings.within,
            "--cnn 2d, whose slices it would mix": is_net and settings.cnn == "2d",
            "a loader, whose features the alignment samples lack": code.loader,
            "--from, whose server has chosen the samples": settings.servers,
        },
    }
    for flag, own in obstacles.items():
        clashes = [what for what, is_given in own.items() if is_given]
        if getattr(settings, flag.removeprefix("--")) and clashes:
            raise InputError(f"{flag} cannot go with {clashes[0]}. Drop one of the two.")


def without_alignment_samples(study: Study) -> Study:
    """A study that was opened before `hyperalign_on` was given still has them."""
    filters = study.settings.hyperalign_on
    has_any = any(is_named(filters, run, event) for run in study.runs for event in run.events)
    return study_of(study.restated()) if has_any else study


def _alignment_doubts(
    alignment: AlignmentSamples, shared: SharedSamples, study: Study, split: Split
) -> list[str]:
    """Warnings. It refuses a subject who could not be mapped, before any work."""
    if len(study.subjects) < 2:
        raise InputError("--hyperalign aligns subjects with each other, and there is one. Drop it.")
    if study.settings.permutations and ONE_ORDER in alignment.warnings:
        raise InputError(
            f"{ONE_ORDER} So no permutation test is valid. Align by a run of its own, or drop "
            "--permutations."
        )
    subjects, doubts = split.design.table["subject"], list(alignment.warnings)
    for fold in split.folds:
        training, tested = (list(subjects.iloc[rows].unique()) for rows in (fold.known, fold.test))
        keys = checked_keys(shared, training, training + tested)
    if study.settings.hyperalign == "srm" and len(keys) < _FEWEST_FOR_SRM:
        doubts.append(
            f"A shared response model needs a long series, and has {len(keys)} samples of each "
            "subject here. It keeps no more components than that, so try --hyperalign procrustes "
            "too."
        )
    has_every_class = set(study.classes) <= set(alignment.study.samples.table["condition"])
    if has_every_class and not (study.settings.calibrate or study.settings.target):
        doubts.append(
            "The alignment samples have every class, so a decoder of each person's own could "
            "learn from them, and may do better. Compare with --calibrate on those samples."
        )
    return doubts
