"""Studies from lists of files, or from images and tables in memory."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np

from fmridecode.blocks.cache import Cache
from fmridecode.config.loading import load_settings
from fmridecode.errors import InputError
from fmridecode.files import atomic
from fmridecode.sources.listing import Findings, RunFiles, relative_name
from fmridecode.sources.manifest import event_files, image_files, sidecar_beside
from fmridecode.sources.reading import read_runs
from fmridecode.study.opening import announce_warnings, study_of_runs
from fmridecode.study.study import Study


def make_study(
    bold: Sequence[Any],
    events: Sequence[Any],
    subjects: Sequence[Any],
    *,
    confounds: Sequence[Any] | str | None = None,
    groups: Sequence[Any] | None = None,
    **options: Any,
) -> Study:
    """Make a study from lists with one entry per run.

    `bold` holds paths or nibabel images. `events` holds paths, DataFrames, or lists of one label
    per volume. `confounds` holds paths, DataFrames, arrays or `None`, and `strategy` then chooses
    their columns. What is in memory is written to the cache and read like any other file.
    """
    options["confounds"] = options.pop("strategy", None)
    if isinstance(confounds, str):
        options["confounds"], confounds = confounds, None
    cache = Cache.of(load_settings(**{k: options.get(k) for k in ("cache", "config")}))
    if isinstance(options.get("mask"), nib.spatialimages.SpatialImage):
        options["mask"] = _as_file(options["mask"], cache)
    settings = load_settings(**options)
    lists = {"events": events, "subjects": subjects, "confounds": confounds, "groups": groups}
    columns = {name: one_per_run(values, len(bold), name) for name, values in lists.items()}
    images = [_as_file(image, cache) for image in bold]
    root = Path(os.path.commonpath([path.parent for path in images])) if images else Path()
    listed = []
    for index, path in enumerate(images):
        row = {name: values[index] for name, values in columns.items()}
        files = image_files(path.parent, path.name)
        table = _as_file(row["events"], cache, "label")
        listed.append(
            RunFiles(
                name=relative_name(path, root) if _is_path(bold[index]) else f"run-{index + 1}",
                subject=str(row["subjects"]),
                bold=files,
                events=event_files(table.parent, table.name),
                confounds=None if row["confounds"] is None else _as_file(row["confounds"], cache),
                sidecars=sidecar_beside(files[0]),
                group=None if row["groups"] is None else str(row["groups"]),
            )
        )
    findings = Findings()
    study = study_of_runs(read_runs(listed, settings, findings), settings, findings)
    announce_warnings(study)
    return study


def one_per_run(values: Any, count: int, name: str) -> list[Any]:
    values = [None] * count if values is None else [values] if _is_path(values) else list(values)
    if len(values) != count:
        raise InputError(f"There are {count} images but {len(values)} {name}. Give one per run.")
    return values


def _is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def _as_file(value: Any, cache: Cache, header: str | None = None) -> Path:
    if _is_path(value):
        return Path(os.path.abspath(Path(value).expanduser()))
    if isinstance(value, nib.spatialimages.SpatialImage):
        # Saving in the header's own integer type would round the values.
        image = nib.Nifti1Image.from_image(value)
        image.set_data_dtype(np.float32)
        content, ending = image.to_bytes(), ".nii"
    else:
        import pandas as pd

        named = isinstance(value, pd.DataFrame | Mapping)
        table = pd.DataFrame(value if named else np.asarray(value))
        names = named or ([header] if header and table.shape[1] == 1 else False)
        text = table.replace("", None).to_csv(sep="\t", index=False, header=names, na_rep="n/a")
        content, ending = text.encode(), ".tsv"
    path = cache.folder("images") / (hashlib.sha256(content).hexdigest()[:32] + ending)
    with cache.locked(path.stem):
        if not path.exists():
            with atomic(path) as scratch:
                scratch.write_bytes(content)
    return path
