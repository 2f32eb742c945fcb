"""The record of a study that was made from lists, by which workers and results reopen it."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from pydantic import BaseModel, ValidationError

from fmridecode._runtime.text import require_content
from fmridecode.config.settings import SourceSettings
from fmridecode.errors import InputError
from fmridecode.sources.layouts.manifest import with_files
from fmridecode.sources.listing import Findings, RunFiles
from fmridecode.sources.tables import Table

ENDING = ".runs.json"


class ListedRun(BaseModel):
    """Files are given by their absolute paths, and tables that were in memory by their cells."""

    name: str
    bold: str
    subject: str
    group: str | None
    events: Table | str | None
    confounds: Table | str | None


class RunList(BaseModel):
    runs: list[ListedRun]


def list_recorded(path: Path, settings: SourceSettings, findings: Findings) -> list[RunFiles]:
    require_content(path)
    try:
        record = RunList.model_validate_json(path.read_bytes())
    except ValidationError:
        raise InputError(f"{path} is damaged. Remove it, and call make_study again.") from None
    runs = []
    for row in record.runs:
        run = RunFiles(row.name, row.subject, (), group=row.group)
        run = with_files(run, path.parent, {k: v for k, v in row if isinstance(v, str)})
        runs.append(replace(run, **{k: v for k, v in row if isinstance(v, Table)}))  # type: ignore[arg-type]
    return runs
