"""Messages between processes: a small JSON header, then at most one raw array. Never a pickle."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from fmridecode.records import Array

PROTOCOL = 2
MAX_HEADER_BYTES = 4096
MAX_REQUEST_BYTES = 2**20
MAX_REPLY_BYTES = 2**30
# ZMQ's heartbeat timeout is reset only by a whole frame, so remote arrays are sent in small ones.
FRAME_BYTES = 2**15
_DTYPES = ("<i2", "<f4", "<i8", "|u1")


class FrameError(ValueError):
    """A message that does not follow the protocol."""


def encode(header: dict[str, Any], array: Array | None = None) -> list[Any]:
    header = {"protocol": PROTOCOL, **header}
    if array is None:
        return [json.dumps(header).encode()]
    header |= {"dtype": array.dtype.str, "size": array.size}
    return [json.dumps(header).encode(), np.ascontiguousarray(array).reshape(-1)]


def in_small_frames(frames: list[Any]) -> list[Any]:
    header, *arrays = frames
    data = memoryview(arrays[0]).cast("B") if arrays else memoryview(b"")
    return [header, *(data[at : at + FRAME_BYTES] for at in range(0, len(data), FRAME_BYTES))]


def decode(frames: Sequence[Any]) -> tuple[dict[str, Any], Array]:
    """The header and the flat array, which is empty if the message has none."""
    if not frames or len(frames[0]) > MAX_HEADER_BYTES:
        raise FrameError("a message is one short header and at most one array")
    try:
        header = json.loads(bytes(frames[0]))
    except (ValueError, RecursionError):
        raise FrameError("the header is not JSON") from None
    if not isinstance(header, dict) or header.get("protocol") != PROTOCOL:
        raise FrameError(f"this end speaks protocol {PROTOCOL}; run one release at both ends")
    if len(frames) == 1:
        return header, np.empty(0, np.uint8)
    dtype, size = header.get("dtype"), header.get("size")
    if dtype not in _DTYPES or type(size) is not int:
        raise FrameError("the array has no known type or size")
    data = frames[1] if len(frames) == 2 else bytearray().join(frames[1:])
    if size * np.dtype(dtype).itemsize != len(data):
        raise FrameError("the array is not as long as its header says")
    return header, np.frombuffer(data, dtype)
