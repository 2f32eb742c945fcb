"""The typed records that every result holds. A question's own records extend them."""

from __future__ import annotations

import platform
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from importlib import metadata
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from fmridecode import __version__
from fmridecode.errors import InputError
from fmridecode.spaces.base import Space
from fmridecode.storage.description import RunRecord
from fmridecode.storage.space_record import space_json
from fmridecode.study.alignment_samples import Matching
from fmridecode.study.study import Study

FORMAT_VERSION = 3
_LIBRARIES = ("numpy", "scipy", "scikit-learn", "nibabel", "nilearn")

R = TypeVar("R", bound=BaseModel)
Underlay = Literal["template", "mean"]


class Metrics(BaseModel):
    """metrics.json. A question without a result class of its own has a `verdict` and `methods`."""

    model_config = ConfigDict(extra="allow")

    format_version: int
    # A result of `train` does not state it.
    command: str = "train"
    simulated: bool
    classes: list[str]
    target: str | None
    # The score that is tested, and its chance level.
    metric: str
    chance: float
    warnings: list[str]


class OwnSamples(BaseModel):
    """The samples of one subject that calibrated their decoder, or gave their map."""

    subject: str
    use: Literal["calibration", "alignment"]
    runs: list[str]
    n: int


class DataRecord(BaseModel):
    """data.json: what was analysed, and with which software."""

    format_version: int = FORMAT_VERSION
    versions: dict[str, str]
    runs: list[RunRecord]
    # The number of samples of each condition, which format 1 lacks.
    counts: dict[str, int] = {}
    dropped: dict[str, int]
    space: dict[str, Any]
    # What volumes' maps are drawn on, since format 3.
    underlay: Underlay | None = None
    own_samples: list[OwnSamples] = []
    # With --hyperalign.
    matching: Matching | None = None


class JobRecord(BaseModel):
    """job.json: what a job was begun with. The defaults are those of an earlier release's job."""

    format_version: int = 2
    command: str = "train"
    # The settings that the user stated, and all that can change the result once resolved.
    stated: dict[str, Any] = {}
    settings: dict[str, Any]
    fingerprint: dict[str, str] = {}
    # From the result to each file that the settings name, for when both have moved.
    ways: dict[str, str] = {}


def data_record(studies: Sequence[Study], dropped: dict[str, int], space: Space) -> DataRecord:
    """A family is named after one of its subjects, since identifiers like HCP's are restricted."""
    runs = [run for study in studies for run in study.runs]
    contents = [content for study in studies for content in study.prepare()]
    names = {run.group: f"family of {run.subject}" for run in reversed(runs) if run.group}
    return DataRecord(
        versions=software_versions(),
        runs=[
            RunRecord.of(replace(run, group=names.get(run.group or "")), content)
            for run, content in zip(runs, contents, strict=True)
        ],
        counts=Counter(window.condition for study in studies for window in study.windows),
        dropped=dropped,
        space=space_json(space),
    )


def software_versions() -> dict[str, str]:
    libraries = {name: metadata.version(name) for name in _LIBRARIES}
    return {"fmridecode": __version__, "python": platform.python_version(), **libraries}


def parsed(kind: type[R], content: bytes | dict[str, Any], where: object) -> R:
    """Validate the content of a stored file, and name that file if it is damaged."""
    try:
        if isinstance(content, bytes):
            return kind.model_validate_json(content)
        return kind.model_validate(content)
    except ValidationError as error:
        fault = error.errors()[0]
        place = ".".join(map(str, fault["loc"])) or "as a whole"
        raise damaged(where, f"{place}: {fault['msg']}") from None


def damaged(where: object, cause: object) -> InputError:
    return InputError(f"{where} is damaged ({cause}). Copy it again, or start anew.")
