"""CIFTI-2 files: dense or parcellated, and series, scalars or labels.

The XML is read here because nibabel takes 0.4 s for each HCP header, longer than cleaning the run
does, and refuses atlases whose unused `pixdim` is zero.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import nibabel as nib
import numpy as np

from fmridecode import limits
from fmridecode.errors import InputError
from fmridecode.records import Array, Grayordinates, Grid, Image, Regions, Structure
from fmridecode.sources.images.checks import check_shape, check_size, named_regions, parsing
from fmridecode.sources.images.volumes import SIMULATED_MARK

STRUCTURE_PREFIX = "CIFTI_STRUCTURE_"
_HEADER_BYTES = 540
_CIFTI_EXTENSION = 32
_VALUES_AT_ONCE = 2**20
# The header's rows and columns. On disk, each column's values lie together: time runs fastest.
_MATRIX = slice(5, 7)


def is_cifti(path: Path) -> bool:
    header = _nifti2_header(path) if path.suffix.lower() == ".nii" else None
    return header is not None and 3000 <= header["intent_code"] < 3100


def describe(files: tuple[Path, ...]) -> tuple[Image, float]:
    (path,) = files
    with parsing(path, "a CIFTI-2 file"):
        header, xml = _open(path)
        n_rows, n_columns = header["dim"][_MATRIX].tolist()
        along_rows, along_columns = _index_maps(xml)
        if _kind(along_rows) not in ("SERIES", "SCALARS", "LABELS"):
            raise InputError(
                f"{path} holds connectivity, or has its axes swapped. Give a CIFTI dtseries, "
                "ptseries, dscalar or pscalar file."
            )
        axis = _axis(along_columns, path)
        if n_columns != len(axis):
            raise ValueError(f"its XML lists {axis} for {n_columns:,} columns")
        tr_s = start_s = 0.0
        if along_rows.get("SeriesUnit") == "SECOND":
            exponent = int(along_rows.get("SeriesExponent", 0))
            tr_s, start_s = (
                float(f"{float(along_rows.get(key, 0)) * 10.0**exponent:.7g}")
                for key in ("SeriesStep", "SeriesStart")
            )
    return Image(files, axis, n_rows, simulated=SIMULATED_MARK in xml, start_s=start_s), tr_s


def blocks(image: Image) -> Iterator[Array]:
    """One block in the file's own order, since every row is spread over the whole file."""
    values, start = np.empty((image.n_volumes, len(image.axis)), np.float32, order="F"), 0
    for strip in strips(image):
        values[:, start : start + strip.shape[1]] = strip
        start += strip.shape[1]
    yield values


def strips(image: Image) -> Iterator[Array]:
    """All the image's rows as float32, a few columns at a time."""
    (path,) = image.files
    with parsing(path, "a CIFTI-2 file"), path.open("rb") as stream:
        header, _ = _open(path)
        (n_rows, n_columns), dtype = header["dim"][_MATRIX].tolist(), header.get_data_dtype()
        slope, intercept = header.get_slope_inter()
        wanted = slice(image.first_volume, image.first_volume + image.n_volumes)
        stream.seek(header.get_data_offset())
        for start in range(0, n_columns, step := 1 + _VALUES_AT_ONCE // n_rows):
            width = min(step, n_columns - start)
            strip = np.fromfile(stream, dtype, width * n_rows).reshape(width, n_rows).T[wanted]
            scaled = slope is not None and (slope, intercept) != (1, 0)
            yield (strip * slope + intercept if scaled else strip).astype(np.float32, copy=False)


def label_names(path: Path) -> dict[int, str]:
    """The label table of a dlabel file's first map."""
    with parsing(path, "a CIFTI-2 file"):
        _, xml = _open(path)
        labels = _index_maps(xml)[0].iterfind("NamedMap[1]/LabelTable/Label")
        return {int(label.attrib["Key"]): (label.text or "").strip() for label in labels}


def _nifti2_header(path: Path) -> Any:
    with path.open("rb") as stream:
        block = stream.read(_HEADER_BYTES)
    whole = len(block) == _HEADER_BYTES and block[4:7] == b"n+2"
    return nib.Nifti2Header(block, check=False) if whole else None


def _open(path: Path) -> tuple[Any, bytes]:
    """The NIfTI header, checked against the file, and the XML."""
    header = _nifti2_header(path)
    offset, dtype = header.get_data_offset(), header.get_data_dtype()
    if header["dim"][0] != 6 or dtype.kind not in "iuf":
        raise ValueError("it is not one matrix of real numbers")
    if offset > limits.MAX_TEXT_BYTES:
        raise ValueError(f"its header is over {limits.MAX_TEXT_BYTES // 2**20} MiB")
    n_rows, n_columns = header["dim"][_MATRIX].tolist()
    check_size(path, n_rows, n_columns)
    if path.stat().st_size < offset + n_rows * n_columns * dtype.itemsize:
        raise InputError(
            f"{path} is truncated: it does not hold the {n_rows} volumes that its header claims. "
            "Copy or download it again."
        )
    with path.open("rb") as stream:
        stream.seek(_HEADER_BYTES + 4)
        while stream.tell() < offset:
            size, code = struct.unpack(f"{header.endianness}ii", stream.read(8))
            content = stream.read(min(max(size - 8, 0), offset))
            if code == _CIFTI_EXTENSION:
                return header, content.rstrip(b"\0")
    raise ValueError("it has no CIFTI XML")


def _index_maps(xml: bytes) -> list[ElementTree.Element]:
    root = ElementTree.fromstring(xml)
    if float(root.attrib["Version"]) < 2:
        raise ValueError("it is CIFTI-1, which `wb_command -file-convert` converts")
    by_dimension = {
        int(dimension): element
        for element in root.iter("MatrixIndicesMap")
        for dimension in element.attrib["AppliesToMatrixDimension"].split(",")
    }
    return [by_dimension[0], by_dimension[1]]


def _kind(index_map: ElementTree.Element) -> str:
    return index_map.attrib["IndicesMapToDataType"].removeprefix("CIFTI_INDEX_TYPE_")


def _axis(index_map: ElementTree.Element, path: Path) -> Grayordinates | Regions:
    if _kind(index_map) == "PARCELS":
        return named_regions(path, [parcel.attrib["Name"] for parcel in index_map.iter("Parcel")])
    grid = None
    for volume in index_map.iterfind("Volume"):
        (matrix,) = volume
        affine = _numbers(matrix, float).reshape(4, 4)
        affine[:3] *= 10.0 ** (int(matrix.attrib["MeterExponent"]) + 3)
        grid = Grid.of(volume.attrib["VolumeDimensions"].split(","), affine)
        check_shape(path, grid.shape)
    models = sorted(index_map.iter("BrainModel"), key=lambda m: int(m.attrib["IndexOffset"]))
    structures = tuple(_structure(model, grid) for model in models)
    has_voxels = not all(structure.n_vertices for structure in structures)
    return _shared(Grayordinates(structures, grid if has_voxels else None))


def _structure(model: ElementTree.Element, grid: Grid | None) -> Structure:
    name = model.attrib["BrainStructure"].removeprefix(STRUCTURE_PREFIX)
    (indices,) = model
    numbers = _numbers(indices, int)
    if model.attrib["ModelType"] == "CIFTI_MODEL_TYPE_VOXELS" and grid is not None:
        flat = np.ravel_multi_index(tuple(numbers.reshape(-1, 3).T), grid.shape, order="F")
        return Structure.of(name, 0, flat)
    n_vertices = int(model.attrib["SurfaceNumberOfVertices"])
    if not 0 <= numbers.min() <= numbers.max() < n_vertices <= limits.MAX_COLUMNS:
        raise ValueError(f"{name} has vertices that are not on its mesh")
    return Structure.of(name, n_vertices, numbers)


def _numbers(element: ElementTree.Element, dtype: type) -> Array:
    return np.fromstring(element.text or "", dtype, sep=" ")


@lru_cache(maxsize=8)
def _shared(axis: Grayordinates) -> Grayordinates:
    """Intern an axis, so that a thousand runs hold one list of vertices."""
    return axis
