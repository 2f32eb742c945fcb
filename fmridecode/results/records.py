"""What study.json and an unfinished job's files hold. The defaults are what format 1 means."""

from __future__ import annotations

import platform
from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, computed_field

from fmridecode import __version__
from fmridecode._runtime.files import sha256_of
from fmridecode.records import Run
from fmridecode.storage.description import RunRecord

FORMAT_VERSION = 3
_LIBRARIES = ("numpy", "scipy", "scikit-learn", "nibabel", "nilearn")


class DecoderRecord(BaseModel):
    kind: str = "neural"
    name: str = "net"
    # The name of the user's loader, which must be given again to use the model.
    loader: str | None = None


class Trial(BaseModel):
    settings: dict[str, int | float]
    score: float


class Tuning(BaseModel):
    """What `[tune]` tried in one fold, and each trial's `metric` in its inner folds."""

    metric: str
    trials: list[Trial] = []
    # The runs' digests under the smoothing that was chosen, if that is not the job's own.
    contents: dict[str, str] = {}

    @computed_field  # type: ignore[prop-decorator]
    @property
    def chosen(self) -> dict[str, int | float]:
        return max(self.trials, key=lambda trial: trial.score).settings


class FoldRecord(BaseModel):
    """One fitted model. Its further entries are what fitting chose."""

    model_config = ConfigDict(extra="allow", protected_namespaces=())

    fold: int
    # Maps and betas have none.
    hrf_delay: float | None
    # A digest of the samples and labels that it learned from, and of the file that it became.
    trained_on: str | None = None
    model_file: str | None = "model.keras"
    model_sha256: str | None = None
    tuning: Tuning | None = None
    # What it was trained on, which is recorded since format 3.
    device: str | None = None

    def is_in(self, folder: Path) -> bool:
        """Whether the folder's model is the one that this record speaks of."""
        if self.model_file is None or self.model_sha256 is None:
            return True
        return sha256_of(folder / Path(self.model_file).name) == self.model_sha256


class PretrainingRun(BaseModel):
    content: str
    subject: str


class DataRecord(BaseModel):
    """What was decoded, and with which software. `rois` and `searchlight` keep it as data.json."""

    format_version: int = FORMAT_VERSION
    versions: dict[str, str]
    runs: list[RunRecord]
    # The number of samples of each condition.
    counts: dict[str, int] = {}
    dropped: dict[str, int]
    space: dict[str, Any]


class StudyRecord(DataRecord):
    decoder: DecoderRecord = DecoderRecord()
    split_by: str
    folds: list[FoldRecord]
    refit: FoldRecord | None = None
    notes: list[str]
    audit: dict[str, list[str] | None]
    alignment: dict[str, list[float]] | None
    # The runs that the model of --from-model had learned from.
    source_runs: list[PretrainingRun]


class JobRecord(BaseModel):
    """What an unfinished job was started with."""

    settings: dict[str, Any]
    digest: str
    # Of the models that it has saved so far. Format 2 did not state it.
    format_version: int = 2


def run_records(runs: Sequence[Run], contents: Mapping[str, str]) -> list[RunRecord]:
    """A family is named after one of its subjects, since identifiers like HCP's are restricted."""
    names = {run.group: f"family of {run.subject}" for run in reversed(runs) if run.group}
    return [
        RunRecord.of(replace(run, group=names.get(run.group or "")), contents[run.name])
        for run in runs
    ]


def software_versions() -> dict[str, str]:
    return {
        "fmridecode": __version__,
        "python": platform.python_version(),
        **{name: metadata.version(name) for name in _LIBRARIES},
    }
