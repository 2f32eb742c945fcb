"""Writing a cleaned study as an LMDB store, and opening one."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import numpy as np

from fmridecode._runtime.files import write_json
from fmridecode._runtime.outputs import replacing, require_free
from fmridecode._runtime.progress import progress
from fmridecode._runtime.text import require_content
from fmridecode.config.loading import validated
from fmridecode.config.settings import Settings, WindowSettings, names_of
from fmridecode.errors import InputError
from fmridecode.records import Array, Run
from fmridecode.samples.cleaning import stored_dtype
from fmridecode.samples.plan import make_plan, rule_of
from fmridecode.sources.events.labels import choose_classes
from fmridecode.sources.listing import Findings
from fmridecode.sources.registration import require_registered
from fmridecode.sources.selection import SELECTORS, select
from fmridecode.storage.description import Description, StoreDescription
from fmridecode.storage.shards import write_shard
from fmridecode.study.descriptions import BAKED, adopted, describe
from fmridecode.study.loaded_run import stored_rows
from fmridecode.study.study import Study
from fmridecode.study.voxel_source import Store

STORE_FILE = "store.json"
# Release 1.1 kept this warning in a store whose few, large groups it had taken for families.
_TOOK_DIAGNOSES = "is taken for families, so a model"
_NARROWING = {*SELECTORS, "conditions", "where", "rename"}


def export(study: Study, folder: Path, shard_bytes: int, overwrite: bool = False) -> int:
    """Write the study's cleaned runs as a store, and return the number of shards."""
    require_free(folder, STORE_FILE, overwrite)
    require_registered(study.runs)  # an export has one grid, which would hide that they are not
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


def open_store(settings: Settings, folder: Path, partial: bool = False) -> Study:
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
    store = Store(description, runs, settings, findings, shards)
    return Study(store, make_plan(runs, rule_of(settings), findings))


def _narrowed(
    store: Description, settings: Settings, partial: bool, findings: Findings
) -> list[Run]:
    """The choices that the store was exported with are in it already, and are not made twice."""
    ours, theirs = settings.model_dump(include=_NARROWING), validated(store.settings)
    new = {name: value for name, value in ours.items() if value != getattr(theirs, name)}
    stale = theirs.rename or (ours["conditions"] and "conditions" not in new)
    if new.get("rename") and stale:
        raise InputError(
            f"{settings.data} was exported with its own --rename or --conditions, which a new "
            "--rename would contradict. Export it again without them."
        )
    for name in (name for name in new if name.startswith("exclude_")):
        new[name] = [label for label in new[name] if label not in getattr(theirs, name)]
    if not (runs := select([stored.run for stored in store.runs], new)):
        raise InputError(f"No run of {settings.data} is left. Check the selection.")
    if any(_TOOK_DIAGNOSES in warning for warning in store.warnings):
        runs = [replace(run, group=None) for run in runs]
        findings.warn("The store's column `group` is no longer taken for families.")
    return choose_classes(runs, validated(new), frozenset(), partial, findings)
