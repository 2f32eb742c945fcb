"""Studies from lists of files, or from images and tables in memory."""

from __future__ import annotations

import io
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np

from fmridecode._runtime.files import stream_tsv
from fmridecode._runtime.text import require_utf8
from fmridecode.config.loading import load_settings
from fmridecode.errors import InputError
from fmridecode.sources.layouts.run_list import ENDING, ListedRun, RunList
from fmridecode.sources.listing import relative_name
from fmridecode.sources.tables import Table
from fmridecode.storage.cache import Cache
from fmridecode.study.opening import open_study
from fmridecode.study.study import Study


def make_study(
    bold: Sequence[Any],
    events: Sequence[Any] | None,
    subjects: Sequence[Any],
    *,
    confounds: Sequence[Any] | str | None = None,
    groups: Sequence[Any] | None = None,
    **options: Any,
) -> Study:
    """Make a study from lists with one entry per run.

    The cache keeps images that are only in memory, and a record of the runs, for results to reopen.

    Args:
        bold: Paths, nibabel images, or arrays or DataFrames of volumes by regions.
        events: Paths, DataFrames, or lists of one label per volume. With `labels=False`, `None`.
        subjects: Who was scanned.
        confounds: Paths, DataFrames, arrays or `None`. Or one string, as `strategy` takes.
        groups: Each run's family, which a split keeps together.
        **options: The settings of `open_study`. Its `confounds`, which chooses the columns, is
            called `strategy` here. `mask` and `parcellate` may be images.

    Returns:
        The study.

    Raises:
        InputError: The lists differ in length, or an entry or a setting is at fault.

    Example:
        >>> runs = fd.open_study("study").runs
        >>> study = fd.make_study(
        ...     bold=[run.bold for run in runs],
        ...     events=[run.events_path for run in runs],
        ...     subjects=[run.subject for run in runs],
        ...     conditions=["lh", "rh"],
        ... )
    """
    options["confounds"] = options.pop("strategy", None)
    if isinstance(confounds, str):
        options["confounds"], confounds = confounds, None
    cache = cache_named_in(options)
    for name in ("mask", "parcellate"):
        if options.get(name) is not None:
            options[name] = as_file(options[name], cache)
    given = {"events": events, "subjects": subjects, "confounds": confounds, "groups": groups}
    return open_study(cached_run_list(bold, given, cache), **options)


def cache_named_in(options: Mapping[str, Any]) -> Cache:
    """A call's cache, before its other options are fit to be validated."""
    return Cache.of(load_settings(cache=options.get("cache"), config=options.get("config")))


def cached_run_list(bold: Sequence[Any], given: Mapping[str, Any], cache: Cache) -> Path:
    """The record of these runs, with their `events`, `subjects`, `confounds` and `groups`."""
    images = [as_file(image, cache) for image in bold]
    if not images:
        raise InputError("`bold` is empty. Give one image per run.")
    root = Path(os.path.commonpath([path.parent for path in images]))
    lists = {name: one_per_run(values, len(images), name) for name, values in given.items()}
    runs = []
    for n, (image, path) in enumerate(zip(bold, images, strict=True)):
        if (subject := _text(lists["subjects"][n])) is None:
            raise InputError(f"subjects[{n}] is missing. Give every run its subject.")
        runs.append(
            ListedRun(
                name=relative_name(path, root) if _is_path(image) else f"run-{n + 1}",
                bold=str(path),
                subject=subject,
                group=_text(lists["groups"][n]),
                events=_table(lists["events"][n], f"events[{n}]"),
                confounds=_table(lists["confounds"][n], f"confounds[{n}]"),
            )
        )
    return cache.kept(RunList(runs=runs).model_dump_json().encode(), ENDING)


def cached_manifest(columns: Mapping[str, Sequence[Any]], cache: Cache) -> Path:
    """A table of runs as a file, where workers and later commands can find it."""
    stream_tsv(text := io.StringIO(), list(columns), zip(*columns.values(), strict=True))
    return cache.kept(text.getvalue().encode(), ".tsv")


def one_per_run(values: Any, count: int, name: str) -> list[Any]:
    values = [None] * count if values is None else [values] if _is_path(values) else list(values)
    if len(values) != count:
        raise InputError(f"There are {count} images but {len(values)} {name}. Give one per run.")
    return values


def _is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def _absolute(path: Any) -> Path:
    require_utf8(absolute := os.path.abspath(Path(path).expanduser()))
    return Path(absolute)


def _text(value: Any) -> str | None:
    import pandas as pd

    return None if pd.isna(value) else str(value).strip() or None


def _table(value: Any, name: str) -> Table | str | None:
    """A path as it is; a DataFrame, an array or a list cell by cell."""
    if value is None or _is_path(value):
        return value and str(_absolute(value))
    import pandas as pd

    frame = pd.DataFrame(value)
    headed = np.ndim(value) != 1 and not pd.api.types.is_integer_dtype(frame.columns)
    columns = [str(c).strip() if headed else str(n + 1) for n, c in enumerate(frame.columns)]
    cells = zip(*(map(_text, column.to_numpy()) for _, column in frame.items()), strict=True)
    rows = [(n, [cell or "" for cell in row]) for n, row in enumerate(cells, 1)]
    return Table(Path(name), columns, rows, has_header=headed)


def as_file(image: Any, cache: Cache) -> Path:
    """An image or a table that is only in memory is kept in the cache."""
    if _is_path(image):
        return _absolute(image)
    import pandas as pd

    if isinstance(image, pd.DataFrame) and not isinstance(image.columns, pd.RangeIndex):
        text = image.reset_index(drop=True).to_csv(sep="\t", na_rep="n/a")
        return cache.kept(text.encode(), ".tsv")
    if isinstance(image, pd.DataFrame | np.ndarray) and image.ndim == 2:
        try:
            np.save(array := io.BytesIO(), np.asarray(image, np.float32))
        except (TypeError, ValueError) as error:
            raise InputError(f"An array of volumes by regions holds numbers ({error}).") from None
        return cache.kept(array.getvalue(), ".npy")
    if isinstance(image, nib.Cifti2Image | nib.GiftiImage):
        ending = ".gii" if isinstance(image, nib.GiftiImage) else ".nii"
        return cache.kept(image.to_bytes(), ending)
    if not isinstance(image, nib.spatialimages.SpatialImage):
        raise InputError(
            "An image is a path, a nibabel image, or a table or 2D array of volumes by regions, "
            f"not a {type(image).__name__}."
        )
    # Saving in the header's own integer type would round the values.
    image = nib.Nifti1Image.from_image(image)
    image.set_data_dtype(np.float32)
    return cache.kept(image.to_bytes(), ".nii")
