"""MATLAB's `.mat` files, in which SPM keeps designs, conditions, regressors and realignments."""

from __future__ import annotations

import math
import struct
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from fmridecode._runtime.text import require_content
from fmridecode.errors import InputError
from fmridecode.limits import MAX_DESIGN_BYTES, MAX_UNPACKED_BYTES

_HEADER_BYTES, _TAG_BYTES = 128, 8
_BYTE_ORDERS = {b"IM": "<", b"MI": ">"}
# Two types of element; and the classes of array whose items are arrays, or that store no item.
_ARRAY, _COMPRESSED = 14, 15
_NESTED, _SPARSE_OR_OPAQUE = (1, 2, 3), (5, 17)


def read_mat(path: Path, limit: int = MAX_UNPACKED_BYTES) -> dict[str, Any]:
    from scipy.io import loadmat

    size = require_content(path)
    try:
        if size > limit:
            raise ValueError(f"it is over the limit of {limit:,} bytes")
        stored = path.read_bytes()
        if stored[124:_HEADER_BYTES] in (b"\0\1IM", b"\1\0MI"):  # versions 5 to 7
            order = _BYTE_ORDERS[stored[126:_HEADER_BYTES]]
            _check_claims(memoryview(stored)[_HEADER_BYTES:], order, limit)
        content = loadmat(path)
    except Exception as error:  # SciPy raises many kinds for a file that is not one
        raise InputError(
            f"{path} cannot be read as a MATLAB file ({error}). Save it again with save -v7, "
            "and with only the variables that are needed."
        ) from None
    return {name: value for name, value in content.items() if isinstance(value, np.ndarray)}


def read_fields(path: Path, fields: Iterable[str]) -> dict[str, list[Any]]:
    """Nested fields such as `SPM.Vbeta.fname`, from a file of any version up to 7.3.

    Each gives a list, with a text or an array for every element of the structs and cells on the
    way. Where a field is missing or empty, that is `None`.
    """
    import h5py

    require_content(path)
    if not h5py.is_hdf5(path):
        content = read_mat(path, MAX_DESIGN_BYTES)
        return {
            field: list(_of_scipy(content.get(field.split(".")[0]), field.split(".")[1:]))
            for field in fields
        }
    try:
        with h5py.File(path, "r", locking=False) as file:
            return {field: list(_of_hdf5(file, field.split("."))) for field in fields}
    except Exception as error:  # h5py raises many kinds for a damaged file
        raise InputError(
            f"{path} cannot be read as a MATLAB 7.3 file ({error}). Copy it again."
        ) from None


def _of_scipy(value: Any, keys: list[str]) -> Iterator[Any]:
    if not isinstance(value, np.ndarray) or not value.size:
        yield None
    elif value.dtype.names:
        for element in value.ravel(order="F"):
            is_there = keys and keys[0] in value.dtype.names
            yield from _of_scipy(element[keys[0]] if is_there else None, keys[1:])
    elif value.dtype.hasobject:
        for element in value.ravel(order="F"):
            yield from _of_scipy(element, keys)
    else:
        yield None if keys else str(value.flat[0]) if value.dtype.kind == "U" else value


def _of_hdf5(node: Any, keys: list[str]) -> Iterator[Any]:
    """MATLAB stores arrays transposed, and the elements of cells and structs as references."""
    import h5py

    if node is None or node.attrs.get("MATLAB_empty"):
        yield None
    elif isinstance(node, h5py.Group):
        yield from _of_hdf5(node.get(keys[0]) if keys else None, keys[1:])
    elif node.nbytes > MAX_DESIGN_BYTES:
        raise ValueError(f"an array is over the limit of {MAX_DESIGN_BYTES:,} bytes")
    elif h5py.check_ref_dtype(node.dtype):
        for reference in np.ravel(node[()]):
            yield from _of_hdf5(node.file[reference], keys)
    elif keys:
        yield None
    elif node.attrs.get("MATLAB_class") in (b"char", "char"):
        codes = np.atleast_2d(node[()].T)
        row = codes.ravel() if 1 in codes.shape else codes[0]
        yield row.astype("<u2").tobytes().decode("utf-16-le", "replace")
    else:
        yield np.asarray(node[()]).T


def _check_claims(elements: memoryview, order: str, limit: int) -> None:
    """Compare each size that is claimed with the bytes that follow. SciPy allocates it unseen."""
    at, room = 0, limit
    while at + _TAG_BYTES <= len(elements):
        kind, size = struct.unpack_from(f"{order}II", elements, at)
        at += _TAG_BYTES
        if kind >> 16:  # a small element, which lies within its tag
            continue
        body = elements[at : at + size]
        if kind == _ARRAY and size:
            flags, n_dims = struct.unpack_from(f"{order}8xI8xI", body)
            if (array_class := flags & 0xFF) not in _SPARSE_OR_OPAQUE:
                count = math.prod(struct.unpack_from(f"{order}{n_dims // 4}I", body, 24))
                if count * (_TAG_BYTES if array_class in _NESTED else 1) > len(body):
                    raise ValueError(f"an array claims {count:,} items in {len(body):,} bytes")
            _check_claims(body, order, limit)
        elif kind == 0 or len(body) < size:
            raise ValueError("it is truncated")
        elif kind == _COMPRESSED:
            inflated = zlib.decompressobj().decompress(body, room + 1)
            if (room := room - len(inflated)) < 0:
                raise ValueError(f"it inflates to over the limit of {limit:,} bytes")
            _check_claims(memoryview(inflated), order, limit)
        at += size if kind == _COMPRESSED else size + -size % _TAG_BYTES
