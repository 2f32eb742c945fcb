"""What the readers of volumes, surfaces and regions check alike."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from fmridecode import limits
from fmridecode.errors import InputError
from fmridecode.records import Regions


@contextmanager
def parsing(path: Path, kind: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # parsers raise a dozen kinds for a damaged file
        raise InputError(
            f"{path} is corrupt or is not {kind} ({error}). Copy or export it again."
        ) from None


def check_size(path: Path, n_rows: int, n_columns: int) -> None:
    """Such a file is held in memory whole, so its limit is lower than a volume image's."""
    if min(n_rows, n_columns) < 1:
        raise InputError(f"{path} holds no values. Export it again.")
    _check_limits(
        f"{path} claims {n_rows:,} volumes by {n_columns:,} columns",
        "Check that it is the right file, and has a row per volume.",
        (n_rows, limits.MAX_VOLUMES, "volumes"),
        (n_columns, limits.MAX_COLUMNS, "vertices or regions"),
        (4 * n_rows * n_columns, limits.MAX_SERIES_BYTES, "bytes"),
    )


def check_shape(path: Path, shape: tuple[int, ...], item_bytes: int = 1) -> None:
    _check_limits(
        f"{path} claims the shape {shape}",
        "Its header is probably corrupt; copy or export it again.",
        (max(shape[:3]), limits.MAX_AXIS_VOXELS, "voxels along an axis"),
        (math.prod(shape[:3]), limits.MAX_VOLUME_VOXELS, "voxels in a volume"),
        (math.prod(shape[3:]), limits.MAX_VOLUMES, "volumes"),
        (math.prod(shape) * item_bytes, limits.MAX_IMAGE_BYTES, "bytes"),
    )


def _check_limits(claim: str, fix: str, *sizes: tuple[int, int, str]) -> None:
    for size, limit, what in sizes:
        if size > limit:
            raise InputError(f"{claim}, over the limit of {limit:,} {what}. {fix}")


def named_regions(path: Path, names: Sequence[str]) -> Regions:
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{path} has two regions named '{twice[0]}'. Give each its own name.")
    return Regions(tuple(names))
