"""MATLAB's `.mat` files, in which SPM keeps conditions, regressors and realignments."""

from __future__ import annotations

import math
import struct
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from fmridecode._runtime.text import require_content
from fmridecode.errors import InputError
from fmridecode.limits import MAX_UNPACKED_BYTES

_HEADER_BYTES, _TAG_BYTES = 128, 8
_BYTE_ORDERS = {b"IM": "<", b"MI": ">"}
# Two types of element; and the classes of array whose items are arrays, or that store no item.
_ARRAY, _COMPRESSED = 14, 15
_NESTED, _SPARSE_OR_OPAQUE = (1, 2, 3), (5, 17)


def read_mat(path: Path) -> dict[str, Any]:
    from scipy.io import loadmat

    size = require_content(path)
    try:
        if size > MAX_UNPACKED_BYTES:
            raise ValueError(f"it is over the limit of {MAX_UNPACKED_BYTES:,} bytes")
        stored = path.read_bytes()
        if stored[124:_HEADER_BYTES] in (b"\0\1IM", b"\1\0MI"):  # versions 5 to 7
            order = _BYTE_ORDERS[stored[126:_HEADER_BYTES]]
            _check_claims(memoryview(stored)[_HEADER_BYTES:], order)
        content = loadmat(path)
    except Exception as error:  # SciPy raises many kinds for a file that is not one
        raise InputError(
            f"{path} cannot be read as a MATLAB file ({error}). Save it again with save -v7, "
            "and with only the variables that are needed."
        ) from None
    return {name: value for name, value in content.items() if isinstance(value, np.ndarray)}


def _check_claims(elements: memoryview, order: str) -> None:
    """Compare each size that is claimed with the bytes that follow. SciPy allocates it unseen."""
    at, room = 0, MAX_UNPACKED_BYTES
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
            _check_claims(body, order)
        elif kind == 0 or len(body) < size:
            raise ValueError("it is truncated")
        elif kind == _COMPRESSED:
            inflated = zlib.decompressobj().decompress(body, room + 1)
            if (room := room - len(inflated)) < 0:
                raise ValueError(f"it inflates to over the limit of {MAX_UNPACKED_BYTES:,} bytes")
            _check_claims(memoryview(inflated), order)
        at += size if kind == _COMPRESSED else size + -size % _TAG_BYTES
