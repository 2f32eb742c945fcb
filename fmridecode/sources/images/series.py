"""One way into every file of volumes or maps, whatever its columns are."""

from __future__ import annotations

import itertools
import os
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Protocol

import numpy as np

from fmridecode._runtime.text import require_content
from fmridecode.errors import InputError, counted, listed
from fmridecode.records import Array, Image
from fmridecode.sources.folders import locate, matching
from fmridecode.sources.images import afni, cifti, gifti, region_series, volumes
from fmridecode.sources.images.foreign import refuse_foreign

_SELECTOR = re.compile(r"""(.+?)(?:['"]?\[([^]]+)\]|, ?(\d+))""")
# A run's first volumes that hold data are sought among so many.
_MOST_BLANK_AT_START = 64


class Reader(Protocol):
    """The module of a file format. Rows are volumes or maps, and columns the image's `axis`."""

    def describe(self, files: tuple[Path, ...]) -> tuple[Image, float]:
        """What the files hold, from their headers where they have any, and their TR or 0."""

    def blocks(self, image: Image) -> Iterator[Array]:
        """The rows in order, as read-only (rows, columns) arrays of the size that is cheapest."""


def image_files(root: Path, cell: str) -> tuple[Path, ...]:
    """One 4D file, a series of 3D files in natural order, or a GIFTI file per hemisphere."""
    if (selected := _selected(root, cell)) is not None:
        raise InputError(
            f"'{cell}' selects volumes of {selected[0].name}, and a run is a whole file. Drop the "
            "selector; --censor leaves volumes out. In a table of maps, give one `index` to a row."
        )
    paths = [_with_head(path) for path in matching(root, cell)]
    if len(paths) > 1:
        paths = [path for path in paths if path.suffix not in (".json", ".mat")] or paths
        # `vol*` matches both files of an Analyze pair, which are one volume.
        matched = set(paths)
        paths = [p for p in paths if p.suffix != ".hdr" or p.with_suffix(".img") not in matched]
        if not all(map(gifti.is_gifti, paths)):
            _check_series(paths, cell)
    return tuple(paths)


def maps_at(root: Path, cell: str) -> tuple[tuple[Path, ...], int | None]:
    """The files of maps, and any one map that the cell picks as AFNI or SPM would.

    AFNI's `stats+tlrc[2]` counts from 0, and may give a label. SPM's `beta.nii,3` counts from 1.
    """
    if (selected := _selected(root, cell)) is None:
        return image_files(root, cell), None
    path, brick, frame = selected
    if frame or brick.isdecimal():
        return (path,), int(frame) - 1 if frame else int(brick)
    labels = afni.brick_labels(afni.attributes(path))
    if labels.count(brick) != 1:
        raise InputError(
            f"the selector of '{cell}' does not pick one sub-brick. Give its index from 0"
            + (f", or one of the labels {listed(labels, 8)}." if labels else ".")
        )
    return (path,), labels.index(brick)


def one_of(whole: Image, index: int) -> Image:
    if not 0 <= index < whole.n_volumes:
        raise InputError(
            f"{whole.files[0].name} holds {counted(whole.n_volumes, 'map')}, so its index cannot "
            f"be '{index}'. Give 0 to {whole.n_volumes - 1}."
        )
    return rows(whole, index)


def _selected(root: Path, cell: str) -> tuple[Path, str, str] | None:
    """The file before a selector, with AFNI's sub-brick or SPM's frame."""
    match = _SELECTOR.fullmatch(cell.strip("'\""))
    if match is None or os.path.lexists(locate(root, cell)):
        return None
    path = _with_head(locate(root, match[1]))
    return (path, match[2] or "", match[3] or "") if os.path.lexists(path) else None


def _with_head(path: Path) -> Path:
    """AFNI's users leave out the ending of `stats+tlrc.HEAD`."""
    is_prefix = re.search(r"\+(orig|acpc|tlrc)\.?$", path.name)
    return path.with_name(path.name.rstrip(".") + ".HEAD") if is_prefix else path


def _check_series(paths: list[Path], cell: str) -> None:
    """Refuse a stray file, such as SPM's mean, or a missing one: later labels would shift."""
    shapes = [re.sub(r"\d+", "#", str(path)) for path in paths]
    usual = Counter(shapes).most_common(1)[0][0]
    if strays := [path.name for path, shape in zip(paths, shapes, strict=True) if shape != usual]:
        raise InputError(
            f"'{cell}' also matches {listed(strays, 3)}, unlike the rest. Narrow the pattern."
        )
    numbers = zip(*(map(int, re.findall(r"\d+", str(path))) for path in paths), strict=True)
    counters = [
        [b - a for a, b in itertools.pairwise(column)] for column in numbers if len(set(column)) > 1
    ]
    if counters and all(len(set(steps)) > 1 for steps in counters):
        step = Counter(counters[-1]).most_common(1)[0][0]
        last = next(path for path, gap in zip(paths, counters[-1], strict=False) if gap != step)
        raise InputError(
            f"the numbers of '{cell}' jump after {last.name}. Restore the missing volume, "
            "or narrow the pattern to one run."
        )


def describe(files: tuple[Path, ...]) -> tuple[Image, float]:
    """A run or a file of maps, checked against the size limits, with its header's TR or 0."""
    reader = _reader(files[0])
    if len(files) > 1 and reader not in (volumes, gifti):
        raise InputError(
            f"{listed(files, 3)} are matched together, but each is whole by itself. "
            "Narrow the pattern to one file."
        )
    return reader.describe(files)


def read_series(files: tuple[Path, ...]) -> tuple[Image, float]:
    """As `describe`, for a run."""
    image, tr_s = describe(files)
    if image.n_volumes == 1:
        raise InputError(
            f"{files[0]} is a 3D image or a single map, and a run needs a 4D one or a series. "
            "For a series of 3D files, put a pattern such as vol*.nii in a manifest."
        )
    return image, tr_s


def blocks(image: Image) -> Iterator[Array]:
    return _with_removed(image) if image.removed else _reader(image.files[0]).blocks(image)


def _with_removed(image: Image) -> Iterator[Array]:
    """The file's rows, with zeros where volumes were cut out of it."""
    wanted = range(image.first_volume, image.first_volume + image.n_volumes)
    first = wanted.start - sum(volume < wanted.start for volume in image.removed)
    count = sum(volume not in image.removed for volume in wanted)
    stored = replace(image, first_volume=first, n_volumes=count, removed=frozenset())
    own = (row for block in blocks(stored) for row in block)
    for volume in wanted:
        yield np.zeros((1, len(image.axis))) if volume in image.removed else next(own)[None]


def rows(image: Image, first: int, count: int = 1) -> Image:
    """Some of an image's volumes or maps."""
    return replace(image, first_volume=image.first_volume + first, n_volumes=count)


def first_row(image: Image) -> Array:
    return np.concatenate(list(blocks(rows(image, 0))))[0]


def first_rows(image: Image, count: int) -> Array:
    """The first volumes that are not blank, as float32; or the very first, if all of them are."""
    for reach in (count, count + _MOST_BLANK_AT_START):  # CIFTI's rows come all at once
        stored = (
            row for block in blocks(rows(image, 0, min(image.n_volumes, reach))) for row in block
        )
        numbered = enumerate(stored, image.first_volume)
        filled = (row for n, row in numbered if n not in image.blank and (np.abs(row) > 0).any())
        found = list(itertools.islice(filled, count))
        if len(found) == count or reach >= image.n_volumes:
            break
    return np.array(found or [first_row(image)], np.float32)


def _reader(path: Path) -> Reader:
    require_content(path)
    refuse_foreign(path)
    if gifti.is_gifti(path):
        return gifti
    if path.suffix.lower() in region_series.SUFFIXES:
        return region_series
    return cifti if cifti.is_cifti(path) else volumes
