"""Images that are given to `predict` by themselves, and the studies that they make."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fmridecode._runtime.text import reading
from fmridecode.config.settings import Settings
from fmridecode.errors import InputError
from fmridecode.sources.images import series
from fmridecode.sources.layouts.registry import holds_first_levels
from fmridecode.sources.layouts.run_list import ENDING
from fmridecode.sources.layouts.single_image import list_single, subject_in
from fmridecode.sources.spreadsheets import SPREADSHEETS
from fmridecode.sources.tables import find_table
from fmridecode.storage.cache import Cache
from fmridecode.study.from_lists import as_file, cached_manifest, cached_run_list
from fmridecode.study.study import Study

_TABLES = (".tsv", ".csv", ".txt", *SPREADSHEETS)
NEW_SUBJECT = "new"


@reading()
def names_a_study(data: Any) -> bool:
    """Whether it is what `train` takes, rather than one or several images."""
    items = data if isinstance(data, list | tuple) else [data]
    if isinstance(data, Study) or (items and all(_is_server(item) for item in items)):
        return True
    if not isinstance(data, str | os.PathLike):
        return False
    path = Path(data).expanduser()
    if path.is_file() and path.suffix.lower() in _TABLES:  # or else a run of regions
        return find_table(path, ("bold", "map")) is not None
    return path.is_dir() or path.name.endswith(ENDING) or holds_first_levels(path)


def _is_server(item: Any) -> bool:
    return isinstance(item, str) and item.startswith("tcp://")


@reading()
def table_of_maps(images: Sequence[Any], trained: Settings, cache: Cache) -> Path:
    """A row for each map of each image. Those whose paths name no subject are taken as one's."""
    rows = []
    for image in images:
        path = as_file(image, cache)
        files, selected = series.maps_at(path.parent, path.name)
        indices = range(series.describe(files)[0].n_volumes) if selected is None else ["n/a"]
        rows += [(str(path), index, _subject_of(image)) for index in indices]
    if not rows:
        raise InputError("There is no image to predict. Give at least one.")
    columns = dict(zip(("map", "index", "subject"), zip(*rows, strict=True), strict=True))
    if trained.tasks not in ([], ["all"]):
        columns["task"] = (trained.tasks[0],) * len(rows)
    if trained.standardize_within == "run":
        columns["run"] = (1,) * len(rows)
    return cached_manifest(columns, cache)


@reading()
def list_of_runs(images: Sequence[Any], cache: Cache) -> Path:
    """Each with the confounds that lie beside it."""
    paths = (
        as_file(each, cache) if isinstance(each, str | os.PathLike) else None for each in images
    )
    beside = [path and list_single(path).confounds for path in paths]
    given = {"subjects": list(map(_subject_of, images)), "confounds": beside}
    return cached_run_list(images, given | {"events": None, "groups": None}, cache)


def _subject_of(image: Any) -> str:
    named = isinstance(image, str | os.PathLike) and subject_in(Path(image).absolute())
    return named or NEW_SUBJECT
