"""A study without its images: what a result records, and what a store or a server describes."""

from __future__ import annotations

import json
from functools import cached_property
from typing import Annotated, Any, Self

from pydantic import (
    AliasChoices,
    BaseModel,
    Field,
    JsonValue,
    PlainSerializer,
    PlainValidator,
    ValidationError,
    model_validator,
)

from fmridecode._runtime.files import check_format
from fmridecode.errors import InputError
from fmridecode.limits import MAX_TABLE_ROWS
from fmridecode.records import Confounds, Event, MapRun, Run, Timing
from fmridecode.sources.listing import Findings
from fmridecode.spaces.base import Space
from fmridecode.storage.space_record import from_base64, space_from, space_json, to_base64

FORMAT_VERSION = 2

# A field that holds a space, and is stored as that space's record.
SpaceField = Annotated[
    Space,
    PlainValidator(lambda value: value if isinstance(value, Space) else space_from(value)),
    PlainSerializer(space_json),
]
# Onset, duration, condition and, since format 2, the other columns.
EventRow = tuple[float, float, str, dict[str, str]] | tuple[float, float, str]


class RunRecord(BaseModel):
    """Which run it is. `content` is a digest of its voxels, by which a copy is known."""

    name: str
    subject: str
    group: str | None = None
    task: str | None = None
    session: str | None = None
    run_label: str | None = None
    # Maps have none.
    tr: float | None = Field(validation_alias=AliasChoices("tr", "tr_s"))
    confound_columns: tuple[str, ...] = ()
    content: str

    @classmethod
    def of(cls, run: Run, content: str) -> Self:
        return cls(**cls._fields_of(run), content=content)

    @classmethod
    def _fields_of(cls, run: Run) -> dict[str, Any]:
        names = ("name", "subject", "group", "task", "session", "run_label", "tr")
        return {n: getattr(run, n) for n in names} | {"confound_columns": run.confounds.columns}


class StoredRun(RunRecord):
    """A run's record with its timing, events and confounds, so that it can be cut again."""

    start_s: float
    n_volumes: int = Field(le=MAX_TABLE_ROWS)  # a table of maps may be one run
    events: list[EventRow]
    other_events: list[EventRow]
    censored: list[int]
    motion: str | None
    # The regressors that cleaning removed, which those of a GLM must lose too.
    confounds: str | None = None
    columns: dict[str, str] = {}

    @classmethod
    def _fields_of(cls, run: Run) -> dict[str, Any]:
        motion, values = run.confounds.motion, run.confounds.values
        return super()._fields_of(run) | {
            "start_s": run.timing.start_s,
            "n_volumes": run.n_volumes,
            "events": [_row(event) for event in run.events],
            "other_events": [_row(event) for event in run.other_events],
            "columns": run.columns,
            "censored": sorted(run.confounds.censored),
            "motion": None if motion is None else to_base64(motion, "<f4"),
            "confounds": None if values is None else to_base64(values, "<f8"),
        }

    @cached_property
    def run(self) -> Run:
        motion = from_base64(self.motion, "<f4").reshape(self.n_volumes, 6) if self.motion else None
        values = None
        if self.confounds:
            values = from_base64(self.confounds, "<f8").reshape(self.n_volumes, -1)
        return (MapRun if self.tr is None else Run)(
            timing=Timing(1.0 if self.tr is None else self.tr, self.n_volumes, self.start_s),
            events=tuple(Event(*row) for row in self.events),
            other_events=tuple(Event(*row) for row in self.other_events),
            columns=self.columns,
            confounds=Confounds(
                None, self.confound_columns, values, frozenset(self.censored), motion
            ),
            **self.model_dump(include={"name", "subject", "group", "task", "session", "run_label"}),
        )

    @model_validator(mode="after")
    def _is_a_run(self) -> Self:
        self.run  # noqa: B018  # refuses impossible times and motion of the wrong length
        return self


class Description(BaseModel):
    format_version: int = FORMAT_VERSION
    simulated: bool
    settings: dict[str, JsonValue]
    dropped: dict[str, int]
    warnings: list[str]
    runs: list[StoredRun]
    space: SpaceField

    def findings(self) -> Findings:
        findings = Findings()
        for reason, count in self.dropped.items():
            findings.drop(reason, count)
        for warning in self.warnings:
            findings.warn(warning)
        return findings

    @classmethod
    def parse(cls, text: bytes, where: object) -> Self:
        fix = "Export or serve the study again."
        try:
            content = dict(json.loads(text))
        except (ValueError, TypeError, RecursionError):
            raise InputError(f"{where} is not valid JSON. {fix}") from None
        check_format(content.get("format_version"), FORMAT_VERSION, where)
        try:
            return cls.model_validate(content)
        except ValidationError as error:
            fault = error.errors()[0]
            place = ".".join(map(str, fault["loc"])) or "as a whole"
            raise InputError(f"{where} is damaged ({place}: {fault['msg']}). {fix}") from None


class StoreDescription(Description):
    """Each run's shard, and the CRC-32 of its rows, which format 1 does not have."""

    shards: list[str]
    checksums: list[int] = []

    @model_validator(mode="after")
    def _one_each(self) -> Self:
        self.checksums = self.checksums or [0] * len(self.runs)
        if not len(self.runs) == len(self.shards) == len(self.checksums):
            raise ValueError("it does not list a shard for each run")
        return self


def _row(event: Event) -> EventRow:
    return event.onset_s, event.duration_s, event.condition, dict(event.columns)
