"""One way into every file of volumes or maps, whatever its columns are."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Protocol

import numpy as np

from fmridecode._runtime.text import require_content
from fmridecode.errors import InputError, listed
from fmridecode.records import Array, Image
from fmridecode.sources.folders import matching
from fmridecode.sources.images import cifti, gifti, region_series, volumes


class Reader(Protocol):
    """The module of a file format. Rows are volumes or maps, and columns the image's `axis`."""

    def describe(self, files: tuple[Path, ...]) -> tuple[Image, float]:
        """What the files hold, from their headers where they have any, and their TR or 0."""

    def blocks(self, image: Image) -> Iterator[Array]:
        """The rows in order, as read-only (rows, columns) arrays of the size that is cheapest."""


def image_files(root: Path, cell: str) -> tuple[Path, ...]:
    """One 4D file, a series of 3D files in natural order, or a GIFTI file per hemisphere."""
    paths = matching(root, cell)
    if len(paths) > 1:
        paths = [path for path in paths if path.suffix not in (".json", ".mat")] or paths
        # `vol*` matches both files of an Analyze pair, which are one volume.
        matched = set(paths)
        paths = [p for p in paths if p.suffix != ".hdr" or p.with_suffix(".img") not in matched]
        if not all(map(gifti.is_gifti, paths)):
            _check_series(paths, cell)
    return tuple(paths)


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
    return _reader(image.files[0]).blocks(image)


def rows(image: Image, first: int, count: int = 1) -> Image:
    """Some of an image's volumes or maps."""
    return replace(image, first_volume=image.first_volume + first, n_volumes=count)


def first_row(image: Image) -> Array:
    return np.concatenate(list(blocks(rows(image, 0))))[0]


def _reader(path: Path) -> Reader:
    require_content(path)
    if gifti.is_gifti(path):
        return gifti
    if path.suffix.lower() in region_series.SUFFIXES:
        return region_series
    return cifti if cifti.is_cifti(path) else volumes
