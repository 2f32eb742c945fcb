"""Runs listed in a table, for studies that are neither HCP nor BIDS."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from fmridecode.config.settings import Settings
from fmridecode.errors import InputError, did_you_mean
from fmridecode.sources.bids_names import VARIANTS, sidecars_around
from fmridecode.sources.families import FAMILY_COLUMNS, family_column
from fmridecode.sources.folders import contents, locate, matching, wildcards_as_regex
from fmridecode.sources.images.series import image_files
from fmridecode.sources.listing import Findings, RunFiles, relative_name
from fmridecode.sources.selection import of_task
from fmridecode.sources.tables import column_key, read_table

_OPTIONAL = ("events", "confounds", "mask", "task", "session", "run", "name", "units")
_OF_VERSIONS = {*VARIANTS, "te", "echo_time", "pipeline", "preprocessing", "smoothing", "version"}
_UNITS = {"s": "secs", "secs": "secs", "seconds": "secs", "scans": "scans", "ms": "ms"}
_TEXT = (".txt", ".tsv", ".csv", ".1d", "")


def list_manifest(path: Path, settings: Settings, findings: Findings) -> list[RunFiles]:
    may_label_runs = settings.tasks_as_classes or settings.label_column or settings.target
    needs_events = () if may_label_runs or not settings.needs_labels else ("events",)
    table = read_table(path, "bold", "subject", *needs_events)
    known = ("bold", "subject", "tr", *_OPTIONAL)
    others = {}
    for column in table.columns:
        if column and column_key(column) not in known and column != table.find(*FAMILY_COLUMNS):
            if hint := did_you_mean(column_key(column), (*known, "family")):
                findings.warn(f"The column '{column}' is not one of a manifest's.{hint}", path.name)
            if table.columns.count(column) == 1:
                others[column] = table.texts(column)
    occasions = [cells for name, cells in others.items() if column_key(name) not in _OF_VERSIONS]
    columns = {name: table.texts(name) for name in known if name != "tr" and table.find(name)}
    trs = table.numbers("tr") if table.find("tr") else [math.nan] * len(table.rows)
    runs, families = [], family_column(table, columns["subject"], settings, findings)
    for index, tr in enumerate(trs):
        row = {name: cells[index] for name, cells in columns.items()}
        if row["bold"] is None or row["subject"] is None:
            findings.problems.add(
                str(table.fault(index, "the row needs both `bold` and `subject`. Fill them in."))
            )
            continue
        run = RunFiles(
            name=row.get("name") or path_name(path.parent, row["bold"]),
            subject=row["subject"],
            bold=(),
            tr_s=None if math.isnan(tr) else float(tr),
            task=(row.get("task") or "").lower() or None,
            session=row.get("session"),
            run_label=row.get("run"),
            group=families[index],
            columns={name: cells[index] or "" for name, cells in others.items()},
        )
        findings.occasions[run.name] = tuple(cells[index] for cells in occasions)
        try:
            runs.append(with_files(run, path.parent, row))
        except InputError as error:
            runs.append(replace(run, problem=str(table.fault(index, str(error)))))
    return of_task(runs, settings, path) if "task" in columns else runs


def with_files(run: RunFiles, root: Path, row: Mapping[str, str | None]) -> RunFiles:
    events, confounds, mask = (row.get(name) for name in ("events", "confounds", "mask"))
    files = image_files(root, str(row["bold"]))
    if (unit := (row.get("units") or "").lower()) and unit not in _UNITS:
        raise InputError(f"'{unit}' is not a unit of onsets. Write secs, scans or ms.")
    return replace(
        run,
        onset_unit=_UNITS.get(unit),
        bold=files,
        events=event_files(root, events) if events else None,
        confounds=locate(root, confounds) if confounds else None,
        mask=locate(root, mask) if mask else None,
        sidecars=sidecars_around(files[0]),
    )


def path_name(root: Path, cell: str) -> str:
    path = locate(root, cell)
    elsewhere = os.path.isabs(cell) and not path.is_relative_to(root)
    return path.as_posix() if elsewhere else relative_name(path, root)


def event_files(root: Path, cell: str) -> Path | dict[str, Path]:
    """One table, or FSL files named after their conditions: a folder of them, or a pattern."""
    paths = matching(root, cell)
    if paths[0].is_dir():
        paths = [p for p in contents(paths[0])[1] if p.suffix.lower() in _TEXT and p.stem != "Sync"]
        names = [path.stem for path in paths]
    elif paths == [locate(root, cell)]:
        return paths[0]
    else:  # with `run1_*.txt`, the condition is what the last star stands for
        pattern = Path(cell.replace("\\", "/")).name
        before, star, after = map(wildcards_as_regex, pattern.rpartition("*"))
        stars = [
            star and re.fullmatch(before + "(.+)" + (after or r"\.\w+"), path.name)
            for path in paths
        ]
        names = [match[1] if match else path.stem for match, path in zip(stars, paths, strict=True)]
    if len(set(names)) < len(names):
        raise InputError(f"'{cell}' matches two files of one condition. Narrow the pattern.")
    return dict(zip(names, paths, strict=True))
