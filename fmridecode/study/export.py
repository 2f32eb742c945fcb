"""Writing a cleaned study as an LMDB store, and opening one."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fmridecode._runtime.files import write_json
from fmridecode._runtime.outputs import replacing, require_free
from fmridecode._runtime.progress import progress
from fmridecode._runtime.text import require_content
from fmridecode.config.loading import validated
from fmridecode.config.panels import flag
from fmridecode.config.settings import Settings, WindowSettings, names_of
from fmridecode.errors import InputError
from fmridecode.records import MODELLED_AS, UNLABELLED, Array, Event, MapRun, Run
from fmridecode.samples.cleaning import stored_dtype
from fmridecode.samples.plan import make_plan, rule_of
from fmridecode.sources.events.labels import choose_classes
from fmridecode.sources.events.reading import labelled_rows
from fmridecode.sources.listing import Findings
from fmridecode.sources.selection import SELECTORS, select
from fmridecode.sources.tables import Table, column_key
from fmridecode.storage.description import Description, StoreDescription
from fmridecode.storage.entries import RunFile
from fmridecode.storage.shards import write_shard
from fmridecode.storage.voxel_files import VoxelFiles
from fmridecode.study.descriptions import BAKED, Described, adopted, describe
from fmridecode.study.loaded_run import stored_rows
from fmridecode.study.study import Study
from fmridecode.study.voxel_source import through

STORE_FILE = "store.json"
# A store of 1.1 with this warning has diagnoses, and not families, in its runs' `group`.
_TOOK_DIAGNOSES = "is taken for families, so a model"
_EXPORTED = "exported condition"
_RELABELLING = ("target", "label_column", "tasks_as_classes")
_NARROWING = {*SELECTORS, "labels", "conditions", "where", "rename", *_RELABELLING}


def export(study: Study, folder: Path, shard_bytes: int, overwrite: bool = False) -> int:
    """Write the study's cleaned runs as a store, and return the number of shards."""
    require_free(folder, STORE_FILE, overwrite)
    study.require_registered()  # an export has one grid, which would hide that they are not
    description = describe(study, study.runs, *BAKED, WindowSettings)
    row_bytes = study.space.n_columns * stored_dtype(study.settings.standardize).itemsize
    sizes = np.array([run.n_volumes * row_bytes for run in study.runs])
    shard_of = np.unique((np.cumsum(sizes) - sizes) // shard_bytes, return_inverse=True)[1]
    names = [f"shard-{number:04d}.lmdb" for number in shard_of]
    voxel_source, checksums = study.voxel_source, []
    with (
        replacing(folder, "store", study.private_files, unlisted=["shard-*.lmdb"]) as scratch,
        progress("Exporting runs", len(sizes)) as advance,
    ):

        def rows(index: int) -> tuple[int, Array]:
            advance()
            return index, stored_rows(voxel_source, voxel_source.index[study.runs[index].name])

        for name in dict.fromkeys(names):
            members = (index for index, shard in enumerate(names) if shard == name)
            checksums += write_shard(scratch / name, map(rows, members))
        store = StoreDescription(**dict(description), shards=names, checksums=checksums)
        write_json(scratch / STORE_FILE, store.model_dump(mode="json"))
    return len(set(names))


def names_a_store(settings: Settings) -> bool:
    return settings.data is not None and (settings.data / STORE_FILE).exists()


def open_store(settings: Settings, folder: Path, partial: bool) -> Study:
    """A store holds whole runs, so they can be cut anew, and runs and classes chosen from it."""
    path = folder / STORE_FILE
    require_content(path)
    description = StoreDescription.parse(path.read_bytes(), path)
    shards = [folder / Path(name).name for name in description.shards]
    for shard in set(shards):
        require_content(shard)
    settings = adopted(settings, description, path, names_of(*BAKED) - _NARROWING)
    findings = description.findings()
    runs = _narrowed(description, settings, partial, findings)
    row = description.space.n_columns, stored_dtype(settings.standardize).str
    file_of = {
        run.name: RunFile(n, str(shards[n]), description.checksums[n], run.n_volumes, *row)
        for n, run in enumerate(description.runs)
    }
    connect = functools.partial(through, VoxelFiles("store", [file_of[run.name] for run in runs]))
    store = Described(description, runs, settings, findings, list(dict.fromkeys(shards)), connect)
    return Study(store, make_plan(runs, rule_of(settings), findings))


def _narrowed(
    store: Description, settings: Settings, partial: bool, findings: Findings
) -> list[Run]:
    """The choices that the store was exported with are in it already, and are not made twice."""
    ours, theirs = settings.model_dump(include=_NARROWING), validated(store.settings)
    new = {name: value for name, value in ours.items() if value != getattr(theirs, name)}
    _refuse_contradictions(new, theirs, store, settings.data)
    for name in (name for name in new if name.startswith("exclude_")):
        new[name] = [label for label in new[name] if label not in getattr(theirs, name)]
    if not (runs := select([stored.run for stored in store.runs], new)):
        raise InputError(f"No run of {settings.data_in_words} is left. Check the selection.")
    if any(_TOOK_DIAGNOSES in warning for warning in store.warnings):
        runs = [replace(run, group=None) for run in runs]
        findings.warn("The store's column `group` is no longer taken for families.")
    if new.get("tasks_as_classes") and not all(run.task for run in runs):
        raise InputError(
            f"--tasks-as-classes needs a task for each run, and {settings.data_in_words} lacks one."
        )
    if new.get("target") or new.get("label_column"):
        runs = _relabelled(runs, settings.replace(label_column=new.get("label_column")), theirs)
    narrowing = validated(new | {"hyperalign_on": settings.aligns_by})
    return choose_classes(runs, narrowing, frozenset(), partial, findings)


def _refuse_contradictions(
    new: Mapping[str, Any], theirs: Settings, store: Description, where: object
) -> None:
    """Refuse a new choice that needs what an exported one has renamed or left out."""
    in_the_way = {
        "rename": ["rename"] if "conditions" in new else ["rename", "conditions"],
        "label_column": ["rename", "conditions", "tasks_as_classes"],
        "target": ["target"] if "missing_target" in store.dropped else [],
        "tasks_as_classes": ["tasks_as_classes"],
    }
    for option in new.keys() & in_the_way:
        if exported := [flag(name) for name in in_the_way[option] if getattr(theirs, name)]:
            raise InputError(
                f"{where} was exported with its own {' and '.join(exported)}, which a new "
                f"{flag(option)} would contradict. Export it again without."
            )


def _relabelled(runs: list[Run], settings: Settings, theirs: Settings) -> list[Run]:
    """Label the events by the columns that they kept, as if their tables were read again."""
    known = {name for run in runs for e in run.events + run.other_events for name in e.columns}
    relabelled = []
    for run in runs:
        # An event that had no label may have one now, unless the export chose its conditions.
        again = {
            event: None
            for event in run.other_events
            if event.condition == UNLABELLED
            and not (MODELLED_AS in event.columns or theirs.conditions)
        }
        events = sorted([*run.events, *again], key=lambda event: event.onset_s)
        records = [{_EXPORTED: event.condition, **event.columns} for event in events]
        times = () if isinstance(run, MapRun) else ("onset", "duration")  # maps keep their own
        for record, event in zip(records, events, strict=True):
            record.update(zip(times, map(repr, run.times_of(event)), strict=False))
        # A column that is n/a throughout one run is known from the others.
        names = {column_key(name): name for name in itertools.chain(sorted(known), *records)}
        rows = [[record.get(name, "") for name in names.values()] for record in records]
        where = Path(f"{settings.data} (the events of {run.name})")
        table = Table(where, list(names.values()), list(enumerate(rows, 1)))
        labels = labelled_rows(table, settings, _EXPORTED, without=(_EXPORTED, *times))
        fresh = (
            Event(e.onset_s, e.duration_s, *new) for e, new in zip(events, labels, strict=True)
        )
        others = (e for e in run.other_events if MODELLED_AS in e.columns or e not in again)
        relabelled.append(replace(run, events=tuple(fresh), other_events=tuple(others)))
    return relabelled
