"""Atlases: a label image, a dlabel or label.gii file, or a folder of masks."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from fmridecode._runtime.progress import log
from fmridecode._runtime.text import require_utf8
from fmridecode.errors import InputError, listed
from fmridecode.records import Array, Axis, Grayordinates, Image
from fmridecode.sources.folders import contents, matching
from fmridecode.sources.images import cifti, gifti, series
from fmridecode.sources.images.atlas_names import is_background, names_beside
from fmridecode.sources.images.foreign import refuse_foreign
from fmridecode.sources.images.masks import WHOLE, image_at, is_graded, read_mask
from fmridecode.sources.listing import Findings
from fmridecode.sources.tables import is_missing

_MASK_ENDING = re.compile(
    r"(?i)(\.(dscalar|dlabel|func|shape|label))?\.(nii|gii|img|mgz|mgh)(\.gz|\.bz2)?$"
    r"|(\+(orig|acpc|tlrc))?\.HEAD$"
)
# The other halves of images, and their sidecars.
_COMPANIONS = re.compile(r"(?i)\.(hdr|brik|json)(\.gz|\.bz2)?$")


@dataclass(frozen=True)
class Labels:
    """A map of region numbers. Numbers that have no name are in no region."""

    path: Path
    axis: Axis
    values: Array
    names: dict[int, str]
    # Whether it is one mask, which is named after its file.
    is_mask: bool = False


def read_atlas(path: Path, findings: Findings) -> Iterator[Labels]:
    """One map for a file or a pair of hemispheres; one for each mask of a folder or a pattern."""
    if (files := mask_files(path)) is None:
        yield _labels(image_at(path))
        return
    masks = [file for file in files if _MASK_ENDING.search(file.name)]
    others = [file for file in files if file not in masks and not _COMPANIONS.search(file.name)]
    if not masks:
        for file in others:
            refuse_foreign(file)
        raise InputError(f"{path} holds no masks. Put in an image per region, or give an atlas.")
    if others:
        findings.warn(
            f"These in {path.name} are not NIfTI, AFNI, MGH, CIFTI or GIFTI images, and so are no "
            f"regions: {listed((file.name for file in others), 12)}. Convert any that should be."
        )
    for file in masks:
        require_utf8(file.name)
        mask = read_mask(file)
        for note in mask.notes:
            findings.warn(note, file.name)
        name = _MASK_ENDING.sub("", file.name)
        yield Labels(file, mask.image.axis, mask.inside.astype(np.int32), {1: name}, is_mask=True)


class KeptAtlas:
    """The maps of `read_atlas`, read once for many subjects and held without their zeros."""

    def __init__(self, path: Path, findings: Findings) -> None:
        self._maps = []
        for labels in read_atlas(path, findings):
            places = np.flatnonzero(labels.values)
            self._maps.append((places, replace(labels, values=labels.values[places])))

    def __iter__(self) -> Iterator[Labels]:
        for places, labels in self._maps:
            values = np.zeros(len(labels.axis), labels.values.dtype)
            values[places] = labels.values
            yield replace(labels, values=values)


def mask_files(path: Path) -> list[Path] | None:
    """What a folder or a pattern of masks holds; or `None`, if the path is of one atlas."""
    if os.path.isdir(path):
        folders, files = contents(path)
        return files + folders
    if os.path.lexists(path) or "*" not in path.name:
        return None
    files = matching(path.parent, path.name)
    is_one_atlas = len(files) == 1 and path.name.endswith("dseg", 0, path.name.find("."))
    return None if is_one_atlas or all(map(gifti.is_gifti, files)) else files


def _labels(image: Image) -> Labels:
    path, axis = image.files[0], image.axis
    values = np.nan_to_num(series.first_row(image))
    several = image.n_volumes > 1 and not isinstance(axis, Grayordinates)
    if several or np.abs(values - np.rint(values)).max() > WHOLE or is_graded(path, values):
        raise InputError(
            f"{path} is not one map of whole numbers in patches, so it is no atlas of labels. "
            "Give a deterministic atlas, resampled by nearest neighbour, or a folder of masks."
        )
    values = np.rint(values).astype(np.int64)
    if isinstance(axis, Grayordinates) and axis.gifti:
        return _joined_hemispheres(image, axis, values)
    table = cifti.label_names(path) if cifti.is_cifti(path) else {}
    return Labels(path, axis, values, _named(values, table or _names_beside(path, values)))


def _joined_hemispheres(image: Image, axis: Grayordinates, values: Array) -> Labels:
    """Each file numbers its own regions, and may give them the other's names too."""
    if len(image.files) == 1 and axis.structures[0].name in gifti.SPELLINGS:
        log.warning("%s is one hemisphere. For both, give a pattern with * in it.", image.files[0])
    regions: list[tuple[int, str, str]] = []
    for path, (structure, columns) in zip(image.files, axis.parts(), strict=True):
        own, offset = values[columns], int(values[: columns.start].max(initial=0))
        names = _named(own, gifti.label_names(path) or _names_beside(path, own))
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
        if not is_background(name)
    }


def _names_beside(path: Path, values: Array) -> dict[int, str]:
    labels = np.unique(values[values > 0]).tolist()
    return names_beside(path, _MASK_ENDING.sub("", path.name), labels)
