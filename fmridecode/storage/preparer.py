"""Cleaning one run into an entry of the cache, and naming it by all that it is made from."""

from __future__ import annotations

import hashlib
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from isal.isal_zlib import crc32

from fmridecode.config.settings import CleaningSettings, time_constant_of
from fmridecode.errors import InputError
from fmridecode.records import Array, Grid, Image, Run
from fmridecode.samples.causal import clean_causally
from fmridecode.samples.cleaning import check_freedom, clean, nuisance_basis, stored_dtype
from fmridecode.samples.unusable import unusable_volumes, within_limit
from fmridecode.sources.confounds.censoring import censored
from fmridecode.sources.images.volumes import read_header
from fmridecode.spaces.base import Space
from fmridecode.storage.cache import is_made_here, key_of
from fmridecode.storage.entries import Entry

# Part of every key. Raise it when the same inputs would be stored differently.
_RECIPE = 3
_END_BYTES = 4096


class Workspace(threading.local):
    """A thread-local buffer for each thread that cleans, and one `stop` that ends them all."""

    def __init__(self, stop: threading.Event) -> None:
        self.stop = stop
        self._room: Array | None = None

    def room(self, n_volumes: int, n_columns: int) -> Array:
        """Memory for a run. Fresh pages would cost as much as the cleaning does."""
        if self._room is None or len(self._room) < n_volumes:
            self._room = None  # frees the smaller one first
            self._room = np.empty((n_volumes, n_columns), np.float32)
        return self._room[:n_volumes]

    def check(self) -> None:
        if self.stop.is_set():
            raise InterruptedError


def run_key(run: Run, space: Space, settings: CleaningSettings) -> str:
    """The name of the run's entry in the cache."""
    image, confounds = run.series, run.confounds
    with unchanged(run):
        recipe = (
            _RECIPE,
            space.digest + (space.distances_digest if settings.smooth else ""),
            image_identity(image),
            (image.first_volume, image.n_volumes, sorted(confounds.censored)),
            (settings.detrend, settings.standardize, settings.smooth, settings.non_steady),
            sorted(image.removed),
            settings.high_pass and (settings.high_pass, run.tr),
        )
    causal = (run.tr, time_constant_of(settings)) if settings.causal else ()
    regressors = b"" if confounds.values is None else confounds.values.tobytes()
    return key_of((*recipe, *causal), regressors)


def cleaned(
    run: Run, space: Space, settings: CleaningSettings, work: Workspace
) -> tuple[Entry, Array]:
    """The run's entry and its rows, which the thread's next run overwrites."""
    if settings.causal:
        return _causally_cleaned(run, space, settings, work)
    nuisance, dtype = nuisance_basis(run, settings), stored_dtype(settings.standardize)
    check_freedom(run, nuisance)
    unusable: list[int] = []
    room = work.room(run.n_volumes, space.n_columns)
    # Strips leave the room free. A run that fills it is cleaned where it lies, row by row.
    values = room.ravel().view(dtype)[: room.size].reshape(room.shape)
    step, start = _mark_step(space), 0
    marks, n_zeroed, bit_sum = [], np.zeros(2, int), 0
    for raw in space.strips(run.series, settings.smooth, work.check, room):
        if raw is room:
            values = room.view(dtype)[:, : room.shape[1]]
        n_brain, out = space.n_features - start, values[:, start : start + raw.shape[1]]
        if not start and (unusable := unusable_volumes(raw[:, :n_brain], run, settings.non_steady)):
            nuisance = nuisance_basis(run := censored(run, unusable), settings)
            check_freedom(run, nuisance)
        marks.append(raw[:, -start % step : n_brain : step].copy())
        bit_sum += int(raw.view(np.uint32).sum(dtype=np.uint64))
        n_zeroed += clean(raw, run, settings, nuisance, n_brain, out)
        start += raw.shape[1]
    work.check()
    content = hashlib.sha256(np.hstack(marks).tobytes()).hexdigest()
    return Entry(content, int(n_zeroed[0]), int(n_zeroed[1]), bit_sum, unusable), values


def _causally_cleaned(
    run: Run, space: Space, settings: CleaningSettings, work: Workspace
) -> tuple[Entry, Array]:
    """A volume at a time, as a stream does it. The run's digest is that of any other cleaning."""
    room = work.room(run.n_volumes, space.n_columns)
    raw = space.read(run.series, settings.smooth, work.check, room)
    brain = raw[:, : space.n_features]
    content = hashlib.sha256(brain[:, :: _mark_step(space)].tobytes()).hexdigest()
    bit_sum = int(raw.view(np.uint32).sum(dtype=np.uint64))
    low, high = brain.min(axis=0), brain.max(axis=0)
    is_finite = np.isfinite(low) & np.isfinite(high)
    values = room.view(stored_dtype(settings.standardize))[:, : space.n_columns]
    unusable = within_limit(clean_causally(raw, run, settings, space.n_features, values), run)
    work.check()
    # A feature that is finite in some volumes is kept in those.
    is_zero = ~values[:, : space.n_features].any(axis=0)
    counts = int((~is_finite & is_zero).sum()), int((is_finite & (low == high)).sum())
    return Entry(content, *counts, bit_sum, unusable), values


def _mark_step(space: Space) -> int:
    """The stride of the features that a run's digest, `Entry.content`, is computed from."""
    return 1 + space.n_features // 256


@contextmanager
def unchanged(run: Run) -> Iterator[None]:
    """Raise, in place of any other error, if an image has changed since the study was opened."""
    try:
        yield
    finally:
        for image in run.images:
            if image.has_changed():
                raise changed_error(image.files[0]) from None


def image_identity(image: Image) -> list[tuple[object, ...]]:
    return [_identity(file) for path in image.files for file in _files_of(path, image)]


def changed_error(path: Path) -> InputError:
    return InputError(
        f"{path} was changed or removed after the study was opened, so going on would mix "
        "two versions of the data. Start again, and leave the images alone while a job runs."
    )


def _files_of(path: Path, image: Image) -> list[Path]:
    """Analyze and AFNI keep header and voxels in two files, and SPM the affine in a third."""
    if not isinstance(image.axis, Grid) or path.name.endswith((".nii", ".nii.gz", ".mgz")):
        return [path]
    stem = path.with_name(path.name.removesuffix(".gz"))
    beside = filter(Path.exists, (stem.with_suffix(ending) for ending in (".hdr", ".mat")))
    return sorted({path, read_header(path).data_file, *beside})


def _identity(path: Path) -> tuple[object, ...]:
    """Identify a file. Its change time shows if it was replaced with its size and date kept."""
    status = path.stat()
    with path.open("rb") as stream:
        stream.seek(max(0, status.st_size - _END_BYTES))
        end = crc32(stream.read())
    # Making a cache read-only moves the change time of the images that it holds itself.
    changed_ns = 0 if is_made_here(path) else status.st_ctime_ns
    return os.path.realpath(path), status.st_size, status.st_mtime_ns, changed_ns, end
