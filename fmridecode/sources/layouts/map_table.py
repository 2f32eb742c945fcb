"""A table of maps: one row per sample, such as a beta or a contrast image."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from fmridecode._runtime.files import sha256_of
from fmridecode._runtime.text import reading
from fmridecode.config.settings import Settings, SourceSettings
from fmridecode.errors import InputError, counted, listed
from fmridecode.records import TO_PREDICT, UNLABELLED, Event, Image, MapRun, Run, Timing
from fmridecode.sources.events.labels import choose_classes, label
from fmridecode.sources.events.reading import labelled_rows
from fmridecode.sources.families import FAMILY_COLUMNS, family_column, with_families
from fmridecode.sources.folders import locate
from fmridecode.sources.images import series
from fmridecode.sources.images.duplicates import alike
from fmridecode.sources.layouts.manifest import path_name
from fmridecode.sources.listing import TOGETHER, Findings, RunFiles, plain_label
from fmridecode.sources.participants import with_participants
from fmridecode.sources.selection import SELECTORS, of_task, select
from fmridecode.sources.tables import Table, find_table, is_missing, read_table

_OF_RUN = ("subject", "session", "task", "run")
_RUN_COLUMNS = ("run", "chunks", "chunk", "runs", "run_id", "run_number", "run_num")
RESERVED = (
    "map", "index", "mask", "condition", "onset", "duration", "bold", *_OF_RUN, *FAMILY_COLUMNS,
)  # fmt: skip
_IS_FILE = re.compile(r"[/\\]|\.[A-Za-z]|\+(orig|tlrc)")
# In the folder to which `export` writes betas.
MAPS_FILE, BETAS_FILE = "maps.tsv", "betas.json"
_PEEK_BYTES = 4096

# By its row in the table: a map, and how many its file holds.
Picked = dict[int, tuple[Image, int]]


@dataclass(frozen=True)
class _Row(RunFiles):
    """One map, under the name of its run. `number` is its row in the table."""

    number: int = 0


@reading()
def is_map_table(path: Path) -> bool:
    table = find_table(path, "map") if path.is_file() else None
    return table is not None and table.find("bold") is None


@reading()
def read_map_table(
    path: Path, settings: Settings, findings: Findings, partial: bool = False
) -> tuple[list[Run], Settings]:
    if settings.space:
        raise InputError("--space cannot apply to a table of maps, which names its files. Drop it.")
    table = read_table(path, "map", "subject")
    if not table.rows:
        raise InputError(f"{path} lists no maps. Add a row for each.")
    runs, images = read_maps(table, settings, findings, partial)
    _check_counts(table, images, findings)
    _refuse_copies(table, {n: picked for n, (picked, _) in images.items()}, findings)
    findings.problems.raise_any()
    return runs, settings


def read_maps(
    table: Table, settings: Settings, findings: Findings, partial: bool
) -> tuple[list[Run], Picked]:
    """The maps, by the runs that they were estimated from. Only their headers are read."""
    path, rows = table.path, _rows(table, settings, findings)
    rows = of_task(rows, settings, path) if settings.tasks else rows
    rows = select(rows, settings.model_dump(include=set(SELECTORS)))
    rows = with_families(rows, settings, findings)
    table = _joined(table, with_participants(rows, settings, findings, table.columns))
    if settings.tasks_as_classes and settings.needs_labels and not all(row.task for row in rows):
        raise InputError("--tasks-as-classes needs a task for each map. Add a `task` column.")
    times = [name for name in ("onset", "duration") if table.find(name)]
    labels = labelled_rows(table, settings, "condition", (*_OF_RUN, *FAMILY_COLUMNS), times)
    if not settings.needs_labels:
        labels = [(TO_PREDICT if name == UNLABELLED else name, own) for name, own in labels]
    members = defaultdict(list)
    for row in rows:
        members[row.name].append(row)
    runs: list[Run] = [
        MapRun(
            **{n: getattr(own[0], n) for n in ("name", "subject", "group", "task", "session")},
            run_label=own[0].run_label,
            timing=Timing(1.0, len(own)),
            events=tuple(Event(i, 0, *labels[row.number]) for i, row in enumerate(own)),
            events_path=path,
            mask=_mask_of(own, table),
        )
        for own in members.values()
    ]
    for row in rows:
        if labels[row.number][0] == UNLABELLED:
            skipped = "Maps whose condition is n/a are skipped."
            findings.about(row.subject).drop("unlabelled_map", 1, skipped, path.name)
    runs = choose_classes(runs, settings, frozenset(), partial, findings)
    if not (runs := [run for run in runs if run.events]):
        raise InputError(f"No map of {path} is left. Check the conditions and the selection.")
    images = _images(table, [row for run in runs for row in members[run.name]], findings)
    maps = {run.name: tuple(images[row.number][0] for row in members[run.name]) for run in runs}
    return [replace(run, image=maps[run.name][0], maps=maps[run.name]) for run in runs], images  # type: ignore[call-arg]


def _joined(table: Table, rows: Sequence[_Row]) -> Table:
    """With the participants' columns."""
    cells = {row.number: row.columns for row in rows}
    names = rows[0].columns if rows else ()
    return table.with_columns(
        {name: [cells.get(n, {}).get(name, "") for n in range(len(table.rows))] for name in names}
    )


def _mask_of(rows: Sequence[_Row], table: Table) -> Path | None:
    for row in rows:
        if row.mask != rows[0].mask:
            raise table.fault(
                row.number,
                f"the maps of {row.name} name different masks. Give them one; for several "
                "regions, use `rois` with a folder of masks.",
            )
    return rows[0].mask


def _rows(table: Table, settings: SourceSettings, findings: Findings) -> list[_Row]:
    blank = [None] * len(table.rows)
    headings = (*map(table.find, ("map", "subject", "session", "task")), table.find(*_RUN_COLUMNS))
    columns = [table.texts(name) if name else blank for name in headings]
    masks = table.texts("mask") if table.find("mask") else blank
    if not any(cell and _IS_FILE.search(cell) for cell in masks):  # such as masked and unmasked
        masks = blank
    mask_at = cache(lambda cell: cell and locate(table.path.parent, cell))
    families, rows, used = family_column(table, columns[1], settings, findings), [], set()
    # A run that is spelled 1 and 01 would be on both sides of a split.
    names: dict[tuple[str, ...], str] = {}
    for number, (cell, subject, session, task, run) in enumerate(zip(*columns, strict=True)):
        if cell is None or subject is None:
            raise table.fault(number, "the row needs both `map` and `subject`. Fill them in.")
        parts = {"sub": subject, "ses": session, "task": task and task.lower(), "run": run}
        name = "_".join(f"{k}-{label(v).removeprefix(f'{k}-')}" for k, v in parts.items() if v)
        key = tuple(plain_label(part or "") for part in parts.values())
        if run is None:
            key = (*key, file := path_name(table.path.parent, cell))
            name = f"{file}#{name}" if file in used else file
            used.add(file)
        rows.append(
            _Row(
                names.setdefault(key, name), subject, (), task=parts["task"], session=session,
                run_label=run, group=families[number], mask=mask_at(masks[number]), number=number,
            )
        )  # fmt: skip
    return rows


def _images(table: Table, rows: Sequence[_Row], findings: Findings) -> Picked:
    cells, images = table.texts("map"), {}
    indices = table.cells("index") if table.find("index") else [""] * len(cells)
    files_at = cache(lambda cell: series.maps_at(table.path.parent, cell))
    describe = cache(lambda files: replace(series.describe(files)[0], zero_is_missing=True))
    for number, subject in ((row.number, row.subject) for row in rows):
        try:
            files, selected = files_at(cells[number])
            whole = describe(files)
            images[number] = _picked(whole, indices[number], selected), whole.n_volumes
        except InputError as error:
            findings.problems.add(str(table.fault(number, str(error))))
        else:
            for doubt in whole.doubts:
                findings.about(subject).warn(doubt, cells[number])
            name = whole.files[0].name
            if findings.owners.setdefault(name, subject) != subject:
                findings.owners[name] = TOGETHER
    findings.problems.raise_any()
    return images


def _picked(whole: Image, cell: str, selected: int | None) -> Image:
    holds = f"{whole.files[0].name} holds {counted(whole.n_volumes, 'map')}"
    if selected is not None:
        if not is_missing(cell):
            raise InputError("it has both a selector and an `index`. Keep one.")
        return series.one_of(whole, selected)
    if is_missing(cell):
        if whole.n_volumes > 1:
            raise InputError(f"{holds}. Pick one in a column `index`, which counts from 0.")
        return whole
    if not (index := plain_label(cell)).isdecimal():
        raise InputError(
            f"{holds}, so its index cannot be '{cell}'. Give 0 to {whole.n_volumes - 1}."
        )
    return series.one_of(whole, int(index))


def _check_counts(table: Table, images: Picked, findings: Findings) -> None:
    """Fewer rows than maps may be a row for each condition, where the file has each trial."""
    cells = table.texts("map")
    listed_of = Counter(cells)
    # Rows with a selector each have a cell of their own, and say which map they mean.
    sizes = {cells[n]: count for n, (_, count) in images.items() if table.find("index")}
    for cell, count in sizes.items():
        if listed_of[cell] < count:
            findings.warn(
                f"{cell} holds {count} maps, and {table.path.name} lists {listed_of[cell]} of "
                "them. Check that `index` picks those that the labels mean."
            )


def _refuse_copies(table: Table, images: dict[int, Image], findings: Findings) -> None:
    """Whole files are compared where their middles agree. Other copies are found when read."""
    peek, digest = cache(_middle), cache(_digest)
    for suspects in alike(images, lambda n: (*map(peek, images[n].files), images[n].first_volume)):
        for copies in alike(suspects, lambda n: tuple(map(digest, images[n].files))):
            lines = (f"line {table.rows[n][0]} ({images[n].files[0].name})" for n in copies)
            findings.problems.add(f"{table.path}: {same_map(lines)}")


def same_map(names: Iterable[str]) -> str:
    return (
        f"{listed(names, 6)} are the same map. A duplicate would leak across the split, from "
        "training into the test. Remove all but one."
    )


def _middle(path: Path) -> tuple[int, int]:
    with path.open("rb") as stream:
        stream.seek((size := path.stat().st_size) // 2)
        return size, hash(stream.read(_PEEK_BYTES))


def _digest(path: Path) -> object:
    """A file's SHA-256; or the path of an Analyze or AFNI header, which many maps have alike."""
    if path.suffix.lower() in (".hdr", ".head"):
        return path.resolve()
    return sha256_of(path)
