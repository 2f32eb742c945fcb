"""Atlases: a label image, a dlabel or label.gii file, or a folder of masks."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fmridecode._runtime.progress import log
from fmridecode._runtime.text import read_text, require_utf8
from fmridecode.errors import InputError
from fmridecode.records import Array, Axis, Grayordinates, Image
from fmridecode.sources.bids_names import BidsFile
from fmridecode.sources.folders import contents
from fmridecode.sources.images import cifti, gifti, series
from fmridecode.sources.tables import find_table, is_missing

_MASK_ENDING = re.compile(r"(\.(dscalar|dlabel|func|shape|label))?\.(nii|gii|img|mgz)(\.gz)?$")
_NUMBER_COLUMNS = ("index", "id", "number", "value", "roi label", "label")
_NAME_COLUMNS = ("name", "roi name", "region", "label")
# What Workbench and FreeSurfer call the vertices that are in no region.
_UNLABELLED = ("???", "unknown")


@dataclass(frozen=True)
class Labels:
    """A map of region numbers. Numbers that have no name are in no region."""

    path: Path
    axis: Axis
    values: Array
    names: dict[int, str]


def read_atlas(path: Path) -> Iterator[Labels]:
    """One map for a file or a pair of hemispheres; one for each mask of a folder."""
    if not os.path.isdir(path):
        yield _labels(_image_at(path))
        return
    masks = [file for file in contents(path)[1] if _MASK_ENDING.search(file.name)]
    if not masks:
        raise InputError(f"{path} holds no masks. Put in an image per region, or give an atlas.")
    for file in masks:
        require_utf8(file.name)
        image, values = single_map(file)
        yield Labels(
            file, image.axis, (values > 0).astype(np.int32), {1: _MASK_ENDING.sub("", file.name)}
        )


def single_map(path: Path) -> tuple[Image, Array]:
    image = _image_at(path)
    if image.n_volumes != 1:
        raise InputError(f"{path} has {image.n_volumes} volumes. Give a 3D image or one map.")
    return image, np.nan_to_num(series.first_row(image))


def _image_at(path: Path) -> Image:
    return series.describe(series.image_files(path.parent, path.name))[0]


def _labels(image: Image) -> Labels:
    path, axis = image.files[0], image.axis
    values = np.nan_to_num(series.first_row(image))
    several = image.n_volumes > 1 and not isinstance(axis, Grayordinates)
    if several or np.abs(values - np.rint(values)).max() > 1e-3:
        raise InputError(
            f"{path} is not one map of whole numbers, so it is no atlas of labels. Give a "
            "deterministic atlas, resampled by nearest neighbour, or a folder of masks."
        )
    values = np.rint(values).astype(np.int64)
    if isinstance(axis, Grayordinates) and axis.gifti:
        return _joined_hemispheres(image, axis, values)
    table = cifti.label_names(path) if cifti.is_cifti(path) else {}
    return Labels(path, axis, values, _named(values, table or _names_beside(path)))


def _joined_hemispheres(image: Image, axis: Grayordinates, values: Array) -> Labels:
    """Each file numbers its own regions, and may give them the other's names too."""
    if len(image.files) == 1 and axis.structures[0].name in gifti.SPELLINGS:
        log.warning("%s is one hemisphere. For both, give a pattern with * in it.", image.files[0])
    regions: list[tuple[int, str, str]] = []
    for path, (structure, columns) in zip(image.files, axis.parts(), strict=True):
        own, offset = values[columns], int(values[: columns.start].max(initial=0))
        names = _named(own, gifti.label_names(path) or _names_beside(path))
        own[own > 0] += offset
        regions += [(number + offset, name, structure.name) for number, name in names.items()]
    counts = Counter(name for _, name, _ in regions)
    names = {
        number: name if counts[name] == 1 else f"{gifti.SPELLINGS[side][1]}_{name}"
        for number, name, side in regions
    }
    return Labels(image.files[0], axis, values, names)


def _named(values: Array, table: dict[int, str]) -> dict[int, str]:
    """Each region's name, or its number where the table has none."""
    numbers = np.unique(values[values > 0]).tolist()
    names = {n: str(n) if is_missing(table.get(n, "")) else table[n] for n in numbers}
    counts = Counter(names.values())
    return {
        number: name if counts[name] == 1 else f"{name}_{number}"
        for number, name in names.items()
        if name.lower() not in _UNLABELLED
    }


def _names_beside(path: Path) -> dict[int, str]:
    """From the table of the same name, or the one that applies by BIDS's rules."""
    atlas, stem = BidsFile.parse(path), _MASK_ENDING.sub("", path.name)
    tables = [file for file in contents(path.parent)[1] if file.suffix in (".tsv", ".csv", ".txt")]
    beside = [file for file in tables if file.stem in (stem, path.name.removesuffix(".gz"))] or [
        file.path
        for file in sorted(map(BidsFile.parse, tables), key=lambda file: -len(file.entities))
        if file.suffix == atlas.suffix == "dseg" and file.applies_to(atlas.entities)
    ]
    if not beside:
        return {}
    if table := find_table(beside[0], _NUMBER_COLUMNS, _NAME_COLUMNS):
        numbers, names = table.find(*_NUMBER_COLUMNS), table.find(*_NAME_COLUMNS)
        if numbers and names and numbers != names:
            pairs = zip(table.numbers(numbers), table.cells(names), strict=True)
            return {int(number): name for number, name in pairs if np.isfinite(number)}
    # A lookup table of FreeSurfer or MRIcron: a number, a name, and perhaps a colour.
    rows = re.findall(r"(?m)^ *(\d+)[ \t,]+(.+?)(?:[ \t,]+\d+){0,4}\s*$", read_text(beside[0]))
    if not rows:
        raise InputError(
            f"{beside[0]} does not name the regions of {path.name}. Give it the columns index and "
            "name, or move it away."
        )
    return {int(number): name for number, name in rows}
