"""Image headers, checked against their files, and volumes as a stream."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from isal import igzip, isal_zlib
from nibabel.arrayproxy import ArrayProxy
from nibabel.openers import ImageOpener

from fmridecode._runtime.text import require_content
from fmridecode.errors import InputError
from fmridecode.records import Array, Grid, Image
from fmridecode.sources.images.checks import check_shape, parsing
from fmridecode.sources.images.foreign import refuse_overlay
from fmridecode.sources.images.gzip_members import ends_with_later_member, gzip_trailer
from fmridecode.sources.matlab import read_mat

# In the header, so that simulated data is known as such wherever its files are copied or listed.
SIMULATED_MARK = b"simulated by fmridecode"
_SECONDS_PER_UNIT = {"msec": 1e-3, "usec": 1e-6}
_MM_PER_UNIT = {1: ("metres", 1e3), 3: ("micrometres", 1e-3)}
_SMALLEST_VOXEL_MM, _LARGEST_VOXEL_MM = 0.01, 100.0
_BEST_DEFLATE_RATIO = 1032
_SCANNER_CODE = 1
_SKIP_BYTES = 2**22
_GUESS = "so left and right are unknown, and maps are saved without an orientation."


@dataclass(frozen=True)
class Header:
    """What a header says of its image, and where the voxels are."""

    path: Path
    grid: Grid
    n_volumes: int
    # What the header leaves to be guessed, as warnings.
    doubts: tuple[str, ...]
    # As nibabel loaded it, with no voxel read.
    image: Any

    @property
    def data_file(self) -> Path:
        return Path(self.image.dataobj.file_like)

    @property
    def volume_bytes(self) -> int:
        return len(self.grid) * int(self.image.dataobj.dtype.itemsize)

    @property
    def total_bytes(self) -> int:
        return int(self.image.dataobj.offset) + self.volume_bytes * self.n_volumes


def read_header(path: Path) -> Header:
    require_content(path)
    image = _load(path)
    if not isinstance(image, nib.spatialimages.SpatialImage):
        raise InputError(f"{path} holds surfaces or regions. Give a volume image instead.")
    proxy: Any = image.dataobj
    if not isinstance(proxy, ArrayProxy) or proxy.dtype.kind not in "iuf":
        raise InputError(f"{path} is not a plain image of real numbers. Convert it to NIfTI.")
    shape = tuple(int(n) for n in image.shape)
    if len(shape) < 3 or min(shape) < 1 or math.prod(shape[3:]) != max(shape[3:], default=1):
        raise InputError(f"{path} has the shape {shape}. Give a 4D image, or a series of 3D ones.")
    refuse_overlay(path, shape)
    check_shape(path, shape, proxy.dtype.itemsize)
    if not np.isfinite(image.affine).all() or abs(np.linalg.det(image.affine)) < 1e-12:
        raise InputError(f"{path} has no usable affine. Repair its header, or export it again.")
    grid, doubts = grid_of(image, path)
    return Header(path, grid, math.prod(shape[3:]), doubts, image)


def grid_of(image: Any, path: Path) -> tuple[Grid, tuple[str, ...]]:
    """The grid of a nibabel image, and what is doubtful about it."""
    affine, doubts = _placement(image, path)
    oriented = not any(_GUESS in doubt for doubt in doubts)
    return Grid.of(image.shape, affine, oriented), doubts


def is_in_scanner_space(path: Path) -> bool:
    """Whether a NIfTI header says so. Other formats do not tell."""
    image = read_header(path).image
    if not isinstance(image, nib.Nifti1Pair):
        return False
    return int(image.header["sform_code"] or image.header["qform_code"]) == _SCANNER_CODE


def _placement(image: Any, path: Path) -> tuple[Array, tuple[str, ...]]:
    """The affine in millimetres, and what is doubtful about it."""
    affine, header, doubts = np.array(image.affine), image.header, []
    if isinstance(image, nib.Nifti1Pair):
        codes = int(header["qform_code"]), int(header["sform_code"])
        if not any(codes):
            doubts.append(f"The header has neither a qform nor an sform, {_GUESS}")
        # The sign of pixdim[0] is the qform's handedness.
        elif all(codes) and (header["pixdim"][0] < 0) != (np.linalg.det(affine) < 0):
            doubts.append(f"The qform and the sform, which is used, are mirror images, {_GUESS}")
        unit, scale = _MM_PER_UNIT.get(int(header["xyzt_units"]) & 0x07, ("mm", 1.0))
        if _SMALLEST_VOXEL_MM <= scale * np.linalg.norm(affine[:3, 0]) <= _LARGEST_VOXEL_MM:
            affine[:3] *= scale
        elif scale != 1:
            doubts.append(f"The header's voxel size cannot be in {unit}, and is taken as mm.")
    elif isinstance(image, nib.AnalyzeImage) and not _spm_matrices(path).exists():
        doubts.append(f"An Analyze image has no orientation without SPM's .mat, {_GUESS}")
    return affine, tuple(doubts)


def _spm_matrices(path: Path) -> Path:
    return path.with_name(Path(path.name.removesuffix(".gz")).stem + ".mat")


def _check_resliced(path: Path) -> None:
    """SPM keeps the realignment of a 4D image beside it, as an affine for each volume."""
    try:
        matrices = np.atleast_3d(read_mat(_spm_matrices(path))["mat"]).astype(float)
    except (KeyError, ValueError, TypeError):  # there is none, or it is another kind of .mat
        return
    used = matrices[..., matrices.any(axis=(0, 1))]
    if not np.allclose(used, used[..., :1], atol=1e-3):
        raise InputError(
            f"{path} is realigned only in {_spm_matrices(path).name}, which gives each volume its "
            "own place. Reslice it in SPM, and give the r*.nii that this writes."
        )


def describe(files: tuple[Path, ...]) -> tuple[Image, float]:
    """An image from its headers, with the header's TR."""
    headers = [read_header(path) for path in files]
    first = headers[0]
    for header in headers:
        _check_length(header)
        # SPM's realignment leaves each volume its own affine; only resliced ones can be stacked.
        same_place = np.allclose(header.grid.affine, first.grid.affine, atol=1e-3)
        if len(headers) > 1 and header.n_volumes > 1:
            raise InputError(f"{header.path} is 4D, but one of a series. List it as its own run.")
        if header.grid.shape != first.grid.shape or not same_place:
            raise InputError(
                f"{header.path} is on another grid than {first.path.name}, in the same series. "
                "Reslice the series, or narrow the pattern."
            )
    n_volumes = sum(header.n_volumes for header in headers)
    if first.n_volumes > 1 and _spm_matrices(first.path).exists():
        _check_resliced(first.path)
    stated = first.image.header
    simulated = SIMULATED_MARK in getattr(stated, "binaryblock", b"")
    # Programs disagree on what NIfTI's `toffset` means.
    time_offset = float(stated["toffset"]) if isinstance(first.image, nib.Nifti1Pair) else 0.0
    image = Image(files, first.grid, n_volumes, 0, simulated, time_offset, first.doubts)
    return image, _header_tr(first.image)


def volumes(image: Image, count: int | None = None) -> Iterator[Array]:
    """Yield a run's volumes, flat with x fastest, in one pass. They are read-only."""
    count = image.n_volumes if count is None else min(count, image.n_volumes)
    if len(image.files) == 1:
        yield from _stream(read_header(image.files[0]), image.first_volume, count)
    else:
        for path in image.files[image.first_volume :][:count]:
            yield from _stream(read_header(path), 0, 1)


def blocks(image: Image) -> Iterator[Array]:
    return (volume[None] for volume in volumes(image))


def read_volume(path: Path) -> tuple[Array, Grid]:
    """A single volume, flat with x fastest."""
    header = read_header(path)
    if header.n_volumes != 1:
        raise InputError(f"{path} has {header.n_volumes} volumes. Give a 3D image.")
    _check_length(header)
    (volume,) = _stream(header, 0, 1)
    return volume, header.grid


def _load(path: Path) -> Any:
    is_pair = path.name.lower().removesuffix(".gz").endswith((".hdr", ".img"))
    if is_pair and (matrices := _spm_matrices(path)).exists() and matrices.stat().st_size:
        read_mat(matrices)  # nibabel would read it without checking its sizes
    with (
        parsing(path, "an image"),
        warnings.catch_warnings(action="ignore"),
        nib.imageglobals.LoggingOutputSuppressor(),
    ):
        return nib.load(path)


def _header_tr(image: Any) -> float:
    zooms = image.header.get_zooms()
    if len(zooms) < 4:
        return 0.0
    unit = "msec" if isinstance(image, nib.MGHImage) else "sec"
    if isinstance(image.header, nib.Nifti1Header):
        unit = {16: "msec", 24: "usec"}.get(int(image.header["xyzt_units"]) & 0x38, "sec")
    # A float32 0.72 is 0.72000003, which would drift by a millisecond over a long run.
    return float(f"{float(zooms[3]) * _SECONDS_PER_UNIT.get(unit, 1.0):.7g}")


def _check_length(header: Header) -> None:
    size, suffix = require_content(header.data_file), header.data_file.suffix.lower()
    must_read = suffix in (".bz2", ".zst")  # which record no length
    if suffix in (".gz", ".mgz"):
        if size < 18 or size * _BEST_DEFLATE_RATIO < header.total_bytes:
            raise _truncated(header)
        # Another length is legal too, after a footer, so then read to be sure.
        length = gzip_trailer(header.data_file)[1]
        must_read = length != header.total_bytes % 2**32 and not _has_whole_members(header, length)
    elif size < header.total_bytes and not must_read:
        raise _truncated(header)
    if must_read:
        with _opened(header) as stream:
            _skip(stream, header.total_bytes, header)


def _has_whole_members(header: Header, last_length: int) -> bool:
    """Only inflating tells how much several gzip members hold, so cleaning is left to check it."""
    count, rest = divmod(last_length, header.volume_bytes)
    is_of_volumes = 0 < count <= header.n_volumes and not rest
    # A single member would have the header in it too.
    if is_of_volumes and header.image.dataobj.offset % header.volume_bytes:
        return True
    return ends_with_later_member(header.data_file)


def _truncated(header: Header) -> InputError:
    return InputError(
        f"{header.path} is truncated or corrupt: it does not hold the {header.n_volumes} "
        "volumes that its header claims. Copy or download it again."
    )


@contextmanager
def _opened(header: Header) -> Iterator[Any]:
    compressed = header.data_file.suffix.lower() in (".gz", ".mgz")
    try:
        with (igzip.open if compressed else ImageOpener)(str(header.data_file), "rb") as stream:
            yield stream
    except (OSError, EOFError, isal_zlib.error):  # type: ignore[misc]
        raise _truncated(header) from None


def _skip(stream: Any, n_bytes: int, header: Header) -> None:
    while n_bytes > 0:
        if not (skipped := len(stream.read(min(n_bytes, _SKIP_BYTES)))):
            raise _truncated(header)
        n_bytes -= skipped


def _stream(header: Header, first: int, count: int) -> Iterator[Array]:
    proxy, n_bytes = header.image.dataobj, header.volume_bytes
    per_volume = getattr(proxy, "scaling", None)  # AFNI scales each volume on its own
    slopes = np.broadcast_to(proxy.slope if per_volume is None else per_volume, header.n_volumes)
    with _opened(header) as stream:
        _skip(stream, int(proxy.offset) + first * n_bytes, header)
        for slope in slopes[first : first + count]:
            # Not `readinto`, which for gzip is this and then a copy that holds the GIL.
            if len(content := stream.read(n_bytes)) != n_bytes:
                raise _truncated(header)
            stored = np.frombuffer(content, proxy.dtype)
            scaled = slope != 1 or proxy.inter != 0
            yield stored * float(slope) + float(proxy.inter) if scaled else stored
        if first + count == header.n_volumes:
            while stream.read(_SKIP_BYTES):  # gzip compares its checksum only at the end
                pass
