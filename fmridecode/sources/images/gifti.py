"""GIFTI files, one per hemisphere: series, maps, labels and meshes."""

from __future__ import annotations

import gzip
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import nibabel as nib
import numpy as np

from fmridecode._runtime.text import require_content
from fmridecode.errors import InputError, listed
from fmridecode.limits import MAX_UNCHECKED_RATIO
from fmridecode.records import Array, Grayordinates, Image, Structure
from fmridecode.sources.images.checks import check_size, parsing
from fmridecode.sources.images.foreign import refuse_foreign
from fmridecode.sources.images.volumes import SIMULATED_MARK

LEFT, RIGHT, UNSTATED = "CORTEX_LEFT", "CORTEX_RIGHT", "CORTEX"
STRUCTURE_KEY = "AnatomicalStructurePrimary"
# Each hemisphere in GIFTI's metadata, and in a file's name.
SPELLINGS = {LEFT: ("CortexLeft", "L"), RIGHT: ("CortexRight", "R")}
_SIDES = {LEFT: "L|(?i:lh|left)", RIGHT: "R|(?i:rh|right)"}
# Few runs have as many volumes, and few meshes as few vertices.
_MANY_VERTICES = 2500
_MOST_AXES = 6
# AFNI writes `TimeStep` in seconds, and FreeSurfer in milliseconds.
_LONGEST_STEP_S = 30
_NODE_INDEX = "NIFTI_INTENT_NODE_INDEX"
# The most bytes that a vertex's number, and an array's attributes, take as text.
_INDEX_BYTES, _TAG_BYTES = 16, 2**14


@dataclass(frozen=True)
class _Header:
    path: Path
    structure: str
    n_rows: int
    n_vertices: int
    time_first: bool
    meta: Mapping[str, str]


def is_gifti(path: Path) -> bool:
    return path.name.lower().endswith((".gii", ".gii.gz"))


def describe(files: tuple[Path, ...]) -> tuple[Image, float]:
    headers = sorted(map(_header, files), key=lambda header: header.structure)
    first = headers[0]
    if len(files) > 1 and [header.structure for header in headers] != [LEFT, RIGHT]:
        raise InputError(
            f"{listed(files, 4)} are not one left and one right hemisphere. Narrow the pattern, "
            "and put hemi-L and hemi-R in their names."
        )
    if headers[-1].n_rows != first.n_rows:
        raise InputError(
            f"{first.path} has {first.n_rows} volumes and {headers[-1].path.name} has "
            f"{headers[-1].n_rows}. Give the two hemispheres of one run."
        )
    axis = whole_hemispheres(tuple((header.structure, header.n_vertices) for header in headers))
    simulated = SIMULATED_MARK.decode() in first.meta.values()
    with parsing(first.path, "a GIFTI file"):
        step = float(first.meta.get("TimeStep") or 0)
    tr_s = step / 1000 if step > _LONGEST_STEP_S else step
    return Image(tuple(h.path for h in headers), axis, first.n_rows, simulated=simulated), tr_s


def blocks(image: Image) -> Iterator[Array]:
    assert isinstance(image.axis, Grayordinates)
    values = np.empty((image.n_volumes, len(image.axis)), np.float32)
    for path, (_, columns) in zip(image.files, image.axis.parts(), strict=True):
        header = _header(path)
        with parsing(path, "a GIFTI file"):
            arrays, vertices = _arrays(path)
            if len(arrays) == 1 and arrays[0].ndim == 2:
                arrays = arrays[0] if header.time_first else arrays[0].T
            for row in range(image.n_volumes):
                own = arrays[image.first_volume + row].reshape(header.n_vertices)
                values[row, columns][vertices] = own
    yield values


@lru_cache(maxsize=8)
def whole_hemispheres(sizes: tuple[tuple[str, int], ...]) -> Grayordinates:
    return Grayordinates(tuple(Structure.of(n, s, np.arange(s)) for n, s in sizes), gifti=True)


def label_names(path: Path) -> dict[int, str]:
    with parsing(path, "a GIFTI file"):
        return {
            label.key: getattr(label, "label", None) or ""
            for label in _load(path).labeltable.labels
        }


def read_mesh(path: Path) -> tuple[str, Array, Array]:
    """A surface's structure, its vertices in millimetres, and its triangles."""
    require_content(path)
    refuse_foreign(path)
    with parsing(path, "a GIFTI surface (.surf.gii)"):
        size = _top(path)[1]
        check_size(path, int(size.get("Dim1", 1)), int(size["Dim0"]))
        image = _load(path)
        points, faces = map(image.get_arrays_from_intent, ("pointset", "triangle"))
        if not (points and faces):
            raise InputError(f"{path} holds no mesh. Give a midthickness .surf.gii file.")
        vertices = np.array(points[0].data, np.float32).reshape(-1, 3)
        triangles = np.array(faces[0].data, np.int32).reshape(-1, 3)
        if not (np.isfinite(vertices).all() and np.isin(triangles, range(len(vertices))).all()):
            raise ValueError("its triangles do not fit its vertices")
    return _structure(path, {**points[0].meta, **image.meta}), vertices, triangles


def image_of(structure: str, rows: Iterable[Array], intent: str = "none") -> nib.GiftiImage:
    side = {STRUCTURE_KEY: SPELLINGS[structure][0]} if structure in SPELLINGS else {}
    arrays = [nib.gifti.GiftiDataArray(row, intent) for row in rows]
    return nib.GiftiImage(meta=nib.gifti.GiftiMetaData(side), darrays=arrays)


def _load(path: Path) -> Any:
    return nib.GiftiImage.from_filename(path, mmap=False)


def _arrays(path: Path) -> tuple[Any, Array | slice]:
    """The arrays of values, and the vertex that each of their entries is of."""
    arrays, code = _load(path).darrays, nib.nifti1.intent_codes.code[_NODE_INDEX]
    values = [array.data for array in arrays if array.intent != code]
    vertices = next((array.data.ravel() for array in arrays if array.intent == code), None)
    if vertices is not None and not np.array_equal(np.sort(vertices), range(len(vertices))):
        raise InputError(
            f"{path} has values for only some vertices, which its NODE_INDEX lists, and does not "
            "say how many its mesh has. Fill in the rest with `ConvertDset -pad_to_node`."
        )
    return values, slice(None) if vertices is None else vertices


def _ends_with_node_index(path: Path, n_vertices: int) -> bool:
    """AFNI puts that array last, so only the file's end is searched."""
    n_bytes = _INDEX_BYTES * n_vertices + _TAG_BYTES
    with _opened(path) as stream:
        stream.seek(max(0, stream.seek(0, os.SEEK_END) - n_bytes))
        return _NODE_INDEX.encode() in stream.read()


def _opened(path: Path) -> Any:
    return (gzip.open if path.suffix == ".gz" else open)(path, "rb")


def _top(path: Path) -> tuple[int, Mapping[str, str], dict[str, str]]:
    """The number of arrays, the first one's attributes and the metadata. No more is parsed."""
    with _opened(path) as stream:
        seen = {}
        for _, element in ElementTree.iterparse(stream, events=["start"]):
            seen[element.tag] = element
            if element.tag == "Data":
                break
    # nibabel counts up to whatever number this is.
    if (n_axes := int(seen["DataArray"].get("Dimensionality", 1))) > _MOST_AXES:
        raise ValueError(f"it claims {n_axes:,} dimensions")
    meta = {
        (entry.findtext("Name") or "").strip(): (entry.findtext("Value") or "").strip()
        for owner in ("DataArray", "GIFTI")
        for entry in seen[owner].iterfind("MetaData/MD")
    }
    return int(seen["GIFTI"].attrib["NumberOfDataArrays"]), seen["DataArray"].attrib, meta


def _header(path: Path) -> _Header:
    size = require_content(path)
    with parsing(path, "a GIFTI file"):
        n_arrays, array, meta = _top(path)
        first, second = int(array["Dim0"]), int(array.get("Dim1", 1))
        if array.get("Intent") == _NODE_INDEX or _ends_with_node_index(path, max(first, second)):
            check_size(path, n_arrays * second, first)
            values = _arrays(path)[0]
            n_arrays, first = len(values), len(values[0])
            second = values[0].size // first
    if array.get("Intent") in ("NIFTI_INTENT_POINTSET", "NIFTI_INTENT_TRIANGLE"):
        raise InputError(f"{path} is a mesh, and holds no data. Give it to --mesh instead.")
    # A series is usually an array per volume. Writers of a single matrix disagree on its order.
    time_first = second > 1 and (
        second > first
        if max(first, second) >= _MANY_VERTICES
        else array.get("Intent") == "NIFTI_INTENT_TIME_SERIES"
    )
    n_rows, n_vertices = (first, second) if time_first else (second, first)
    check_size(path, n_arrays * n_rows, n_vertices)
    if 4 * (count := n_arrays * n_rows * n_vertices) > MAX_UNCHECKED_RATIO * size:
        with parsing(path, "a GIFTI file"):  # labels and masks can really compress this well
            if sum(each.data.size for each in _load(path).darrays) < count:
                raise ValueError(f"it does not hold the {count:,} values that its header claims")
    return _Header(path, _structure(path, meta), n_arrays * n_rows, n_vertices, time_first, meta)


def _structure(path: Path, meta: Mapping[str, str]) -> str:
    stated = [name for name, (word, _) in SPELLINGS.items() if meta.get(STRUCTURE_KEY) == word]
    named = [
        name
        for name, side in _SIDES.items()
        if re.search(rf"(^|[._]|hemi-)({side})[._]", path.name)
    ]
    if stated and len(named) == 1 and stated != named:
        raise InputError(
            f"{path} is named as {named[0]}, but its metadata says {stated[0]}. Correct the name, "
            "or the metadata with `wb_command -set-structure`."
        )
    return stated[0] if stated else named[0] if len(named) == 1 else UNSTATED
