"""Runs listed in a table, for studies that are neither HCP nor BIDS."""

from __future__ import annotations

import glob
import math
import os
from collections.abc import Mapping
from pathlib import Path

from fmridecode.config.settings import SourceSettings
from fmridecode.errors import InputError, did_you_mean, listed
from fmridecode.sources.folders import contents
from fmridecode.sources.listing import Findings, RunFiles, natural_key, relative_name
from fmridecode.sources.tables import column_key, read_table

_OPTIONAL = ("events", "confounds", "mask", "group", "task", "session", "run")


def list_manifest(path: Path, settings: SourceSettings, findings: Findings) -> list[RunFiles]:
    needs_events = () if settings.tasks_as_classes else ("events",)
    table = read_table(path, "bold", "subject", *needs_events)
    known = ("bold", "subject", "tr", *_OPTIONAL)
    for column in table.columns:
        if column and column_key(column) not in known:
            hint = did_you_mean(column_key(column), known)
            findings.warn(f"The column '{column}' is not used.{hint}", path.name)
    columns = {name: table.texts(name) for name in known if name != "tr" and table.find(name)}
    trs = table.numbers("tr") if table.find("tr") else [math.nan] * len(table.rows)
    runs = []
    for index, tr in enumerate(trs):
        row = {name: cells[index] for name, cells in columns.items()}
        try:
            runs.append(_run(path.parent, row, None if math.isnan(tr) else float(tr)))
        except InputError as error:
            findings.problems.add(str(table.fault(index, str(error))))
    return _of_task(runs, settings, path) if "task" in columns else runs


def _run(root: Path, row: Mapping[str, str | None], tr_s: float | None) -> RunFiles:
    bold, subject, task = row["bold"], row["subject"], row.get("task")
    if bold is None or subject is None:
        raise InputError("the row needs both `bold` and `subject`. Fill them in.")
    events, confounds, mask = (row.get(name) for name in ("events", "confounds", "mask"))
    files = image_files(root, bold)
    return RunFiles(
        name=_name(root, bold),
        subject=subject,
        bold=files,
        events=event_files(root, events) if events else None,
        confounds=_locate(root, confounds) if confounds else None,
        mask=_locate(root, mask) if mask else None,
        sidecars=sidecar_beside(files[0]),
        tr_s=tr_s,
        task=task.lower() if task else None,
        session=row.get("session"),
        run_label=row.get("run"),
        group=row.get("group"),
    )


def _of_task(runs: list[RunFiles], settings: SourceSettings, path: Path) -> list[RunFiles]:
    present = sorted({run.task or "n/a" for run in runs})
    if not settings.tasks and len(present) > 1 and not settings.tasks_as_classes:
        raise InputError(f"Choose a task of {path} with --task. It has: {listed(present)}.")
    tasks = present if settings.tasks in ([], ["all"]) else settings.tasks
    for task in tasks:
        if task not in present:
            raise InputError(f"No task '{task}' in {path}. Choose --task from: {listed(present)}.")
    return [run for run in runs if (run.task or "n/a") in tasks]


def _locate(root: Path, cell: str) -> Path:
    """Manifests that were written on Windows have backslashes."""
    path = root / Path(cell).expanduser()
    return Path(os.path.abspath(path if os.path.lexists(path) else str(path).replace("\\", "/")))


def _name(root: Path, cell: str) -> str:
    path = _locate(root, cell)
    elsewhere = os.path.isabs(cell) and not path.is_relative_to(root)
    return path.as_posix() if elsewhere else relative_name(path, root)


def _matches(root: Path, cell: str) -> list[Path]:
    path = _locate(root, cell)
    if os.path.lexists(path) or not any(mark in cell for mark in "*?["):
        return [path]
    names = glob.glob(os.path.expanduser(cell.replace("\\", "/")), root_dir=root)
    if not names:
        raise InputError(f"no file matches '{cell}' under {root}. Correct the pattern.")
    return [_locate(root, name) for name in sorted(names, key=natural_key)]


def image_files(root: Path, cell: str) -> tuple[Path, ...]:
    """One 4D file, or a series of 3D files in natural order."""
    paths = _matches(root, cell)
    if len(paths) > 1:
        paths = [path for path in paths if path.suffix not in (".json", ".mat")] or paths
        # `vol*` matches both files of an Analyze pair, which are one volume.
        found = set(paths)
        paths = [p for p in paths if p.suffix != ".hdr" or p.with_suffix(".img") not in found]
    return tuple(paths)


def event_files(root: Path, cell: str) -> Path | dict[str, Path]:
    """One table, or FSL files named after their conditions: a folder of them, or a pattern."""
    paths = _matches(root, cell)
    if paths[0].is_dir():
        paths = [p for p in contents(paths[0])[1] if p.suffix == ".txt" and p.stem != "Sync"]
        return {path.stem: path for path in paths}
    if paths == [_locate(root, cell)]:
        return paths[0]
    # With `run1_*.txt`, the condition is what the star stands for.
    before, _, after = Path(cell).name.partition("*")
    files = {p.name.removeprefix(before).removesuffix(after or p.suffix): p for p in paths}
    if len(files) < len(paths):
        raise InputError(f"'{cell}' matches two files of one condition. Narrow the pattern.")
    return files


def sidecar_beside(image: Path) -> tuple[Path, ...]:
    sidecar = image.with_name(Path(image.name.removesuffix(".gz")).stem + ".json")
    return (sidecar,) if os.path.lexists(sidecar) else ()
