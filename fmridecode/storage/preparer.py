"""Streaming each run once into the cache."""

from __future__ import annotations

import copy
import hashlib
import os
import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from isal.isal_zlib import crc32

from fmridecode._runtime import resources
from fmridecode._runtime.progress import log, progress
from fmridecode._runtime.threads import one_blas_thread, ordered_map
from fmridecode.config.settings import CleaningSettings, Settings
from fmridecode.errors import InputError, listed
from fmridecode.records import Array, Grid, Image, Run
from fmridecode.samples.cleaning import check_freedom, clean, nuisance_basis, stored_dtype
from fmridecode.sources.images.duplicates import copies_error, versions_error
from fmridecode.sources.images.volumes import read_header
from fmridecode.spaces.base import Space
from fmridecode.storage.cache import Cache, is_made_here, key_of
from fmridecode.storage.entries import Entry
from fmridecode.storage.same_scan import same_scans
from fmridecode.storage.voxel_files import VoxelFiles
from fmridecode.storage.voxels import MissingRunError

# Part of every key. Raise it when the same inputs would be stored differently.
_RECIPE = 2
_END_BYTES = 4096


class Preparer:
    """Puts runs into the cache, on one space and with one set of cleaning settings."""

    activity = "Cleaning runs"

    def __init__(self, runs: Sequence[Run], space: Space, settings: Settings) -> None:
        self.runs, self.space, self._settings = runs, space, settings
        self.cache = Cache.of(settings)
        self.dtype = stored_dtype(settings.standardize)
        # Of the runs that are in the cache, and have passed the checks for copies.
        self.entries: dict[int, Entry] = {}
        self._marked: dict[Hashable, set[Any]] = defaultdict(set)
        self._own = threading.local()

    def under(self, settings: Settings) -> Preparer:
        """A preparer with other settings, which shares the entries if they are still right."""
        cache, cleaning = Cache.of(settings), settings.values(CleaningSettings)
        if cache.root != self.cache.root or cleaning != self._settings.values(CleaningSettings):
            return type(self)(self.runs, self.space, settings)
        preparer = copy.copy(self)
        preparer.cache, preparer._settings = cache, settings
        return preparer

    @cached_property
    def paths(self) -> list[Path]:
        paths = []
        for run in self.runs:
            with self._unchanged(run):
                paths.append(self.cache.path(self._key(run)))
        return paths

    @cached_property
    def files(self) -> VoxelFiles:
        counts = [run.n_volumes for run in self.runs]
        return VoxelFiles.in_cache(self.paths, counts, self.dtype.str, self.space.n_columns)

    def prepare(self, indices: Sequence[int]) -> None:
        """Make sure that these runs are in the cache, whole, and that no two are the same."""
        waiting = [index for index in indices if index not in self.entries]
        if not waiting:
            return
        self._make_room(waiting)
        longest = max(self.runs[index].n_volumes for index in waiting)
        wanted = self._settings.threads or resources.default_threads()
        threads = resources.how_many_fit(longest * self.space.n_columns * 8, 0.6, wanted)
        stop, fresh = threading.Event(), {}
        done = ordered_map(lambda i: self._ensure(i, stop), waiting, threads, ahead=len(waiting))
        with one_blas_thread(), progress(self.activity, len(waiting)) as advance, closing(done):
            try:
                for index, entry in zip(waiting, done, strict=True):
                    fresh[index] = entry
                    advance()
            finally:
                stop.set()
        self._report(fresh)
        self.entries |= fresh

    def content(self, index: int) -> str:
        return self.entries[index].content

    def repair(self, index: int) -> None:
        """Build an entry again that was damaged or removed, as by another job's size limit."""
        try:
            self._ensure(index, threading.Event())
        finally:
            self._own.room = ()  # a loader thread lives on

    def _make_room(self, waiting: Sequence[int]) -> None:
        row_bytes = self.space.n_columns * self.dtype.itemsize
        sizes = {self.paths[index]: self.runs[index].n_volumes * row_bytes for index in waiting}
        self.cache.make_room(sizes, keep=lambda: set(self.paths))
        if self.entries or all(map(os.path.exists, sizes)):
            return
        if (total := sum(self.files.n_volumes) * row_bytes) > self.cache.limit_bytes:
            log.warning(
                "This study needs %.3g GB in %s, over the cache's limit of %.3g GB. It is kept "
                "until another study needs the room; --cache-limit-gb raises the limit.",
                total / 1e9, self.cache.root, self.cache.limit_bytes / 1e9,
            )  # fmt: skip

    def _ensure(self, index: int, stop: threading.Event) -> Entry:
        run, path = self.runs[index], self.paths[index]
        with resources.memory_advice(
            f"Cleaning holds all of {run.name}: {run.n_volumes:,} volumes of {self.space}. "
            "Lower --threads, use a coarser --resolution or a smaller --mask, or split the run."
        ):
            entry = self.cache.ensure(path, lambda: self._build(run, path, stop), run.files)
        if self.entries.get(index, entry).content != entry.content:
            raise _changed(run)
        return entry

    def _build(self, run: Run, path: Path, stop: threading.Event) -> tuple[Entry, Array]:
        with self._unchanged(run):
            entry, values = self._cleaned(run, stop)
            if self._key(run) != path.stem:
                raise _changed(run)
        if self._settings.standardize and self._is_flat(entry):
            raise InputError(
                f"{run.bold} has no {self.space.feature_noun} that is finite and still varies "
                "after cleaning. Check the image and mask, or leave it out with --exclude-runs."
            )
        _check(stop)
        return entry, values

    def _is_flat(self, entry: Entry) -> bool:
        return entry.n_not_finite + entry.n_constant == self.space.n_features

    def _cleaned(self, run: Run, stop: threading.Event) -> tuple[Entry, Array]:
        nuisance, room = nuisance_basis(run, self._settings), self._room(run.n_volumes)
        check_freedom(run, nuisance)
        # Strips leave the room free. A run that fills it is cleaned where it lies, row by row.
        values = room.ravel().view(self.dtype)[: room.size].reshape(room.shape)
        step, start = 1 + self.space.n_features // 256, 0
        marks, n_zeroed, bit_sum = [], np.zeros(2, int), 0
        for raw in self.space.strips(run.series, self._settings.smooth, lambda: _check(stop), room):
            if raw is room:
                values = room.view(self.dtype)[:, : room.shape[1]]
            n_brain, out = self.space.n_features - start, values[:, start : start + raw.shape[1]]
            marks.append(raw[:, -start % step : n_brain : step].copy())
            bit_sum += int(raw.view(np.uint32).sum(dtype=np.uint64))
            n_zeroed += clean(raw, run, self._settings, nuisance, n_brain, out)
            start += raw.shape[1]
        content = hashlib.sha256(np.hstack(marks).tobytes()).hexdigest()
        return Entry(content, int(n_zeroed[0]), int(n_zeroed[1]), bit_sum), values

    def _room(self, n_volumes: int) -> Array:
        """This thread's memory for a run. Fresh pages would cost as much as the cleaning does."""
        if len(getattr(self._own, "room", ())) < n_volumes:
            self._own.room = ()
            self._own.room = np.empty((n_volumes, self.space.n_columns), np.float32)
        room: Array = self._own.room
        return room[:n_volumes]

    def _key(self, run: Run) -> str:
        settings, image, confounds = self._settings, run.series, run.confounds
        recipe = (
            _RECIPE,
            self.space.digest + (self.space.distances_digest if settings.smooth else ""),
            image_identity(image),
            (image.first_volume, image.n_volumes, sorted(confounds.censored)),
            (settings.detrend, settings.standardize, settings.smooth),
            settings.high_pass and (settings.high_pass, run.tr),
        )
        regressors = b"" if confounds.values is None else confounds.values.tobytes()
        return key_of(recipe, regressors)

    def _alike(self, marks: Mapping[Any, Hashable]) -> list[list[Any]]:
        """Group these items with each other, and with earlier ones, that have the same mark."""
        for item, mark in marks.items():
            self._marked[mark].add(item)
        groups = (self._marked[mark] for mark in dict.fromkeys(marks.values()))
        return [sorted(group) for group in groups if len(group) > 1]

    def _report(self, fresh: Mapping[int, Entry]) -> None:
        """Refuse copies and versions of one scan, and count the features that were set to 0."""
        for copies in self._alike({index: entry.content for index, entry in fresh.items()}):
            is_flat = any(self._is_flat(fresh[index]) for index in fresh.keys() & copies)
            raise copies_error((self.runs[index].name for index in copies), is_flat)
        for group in self._alike(
            {i: (self.runs[i].subject, self.runs[i].n_volumes) for i in fresh}
        ):
            with suppress(MissingRunError):  # another job has just taken its room in the cache
                for pair in same_scans(list(map(self.files.file, group)), self.space.n_features):
                    raise versions_error(self.runs[index].name for index in pair)
        if self.space.origin != "none":  # without a mask, the background is constant by nature
            nouns = f"{self.space.feature_noun.capitalize()}s"
            self._warn(f"{nouns} that are NaN or infinite", fresh, lambda entry: entry.n_not_finite)
            self._warn(f"{nouns} that are constant", fresh, lambda entry: entry.n_constant)

    def _warn(self, what: str, fresh: Mapping[int, Entry], count: Callable[[Entry], int]) -> None:
        if affected := [f"{count(e)} in {self.runs[i].name}" for i, e in fresh.items() if count(e)]:
            log.warning("%s were set to 0: %s.", what, listed(affected, 3))

    @contextmanager
    def _unchanged(self, run: Run) -> Iterator[None]:
        """Whatever came of reading a run is void if the image is not the one that was opened."""
        try:
            yield
        finally:
            for image in filter(Image.has_changed, run.images):
                raise _changed(replace(run, image=image)) from None


def image_identity(image: Image) -> list[tuple[object, ...]]:
    return [_identity(file) for path in image.files for file in _files_of(path, image)]


def _changed(run: Run) -> InputError:
    return InputError(
        f"{run.bold} was changed or removed after the study was opened, so going on would mix "
        "two versions of the data. Start again, and leave the images alone while a job runs."
    )


def _check(stop: threading.Event) -> None:
    if stop.is_set():
        raise InterruptedError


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
