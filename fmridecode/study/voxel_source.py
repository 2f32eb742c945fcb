"""Where a study's cleaned voxels come from, and the usual source: its images and the cache."""

from __future__ import annotations

import copy
import os
import threading
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import closing, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from fmridecode._runtime import resources
from fmridecode._runtime.progress import log, progress
from fmridecode._runtime.threads import one_blas_thread, ordered_map
from fmridecode.config.settings import CleaningSettings, Settings
from fmridecode.errors import InputError, listed
from fmridecode.flow.prefetch import Prefetcher
from fmridecode.records import Array, Run
from fmridecode.samples.cleaning import stored_dtype
from fmridecode.sources.confounds.censoring import censored
from fmridecode.sources.images.duplicates import copies_error, versions_error
from fmridecode.sources.listing import Findings
from fmridecode.spaces.base import Space
from fmridecode.storage.cache import Cache
from fmridecode.storage.entries import Entry, RunFile, seal_of
from fmridecode.storage.preparer import Workspace, changed_error, cleaned, run_key, unchanged
from fmridecode.storage.same_scan import same_scans
from fmridecode.storage.voxel_files import VoxelFiles
from fmridecode.storage.voxels import MissingRunError, Repairing, Voxels
from fmridecode.study.study_spaces import StudySpaces

# The methods section finds this warning by these words.
UNUSABLE_SAID = "Blank volumes, or dummy or noise scans at a run's ends, were censored"


class VoxelSource(ABC):
    """All the runs of a study, which its parts share. Spans refer to runs by their index here."""

    space: Space
    # The files that a user must be able to read to get these voxels.
    files: list[Path]

    def __init__(
        self, runs: Sequence[Run], settings: Settings, findings: Findings, simulated: bool
    ) -> None:
        self.runs, self.settings = runs, settings
        self.findings, self.simulated = findings, simulated
        self.index = {run.name: index for index, run in enumerate(runs)}
        # The `Samples.memo` of each set of samples that was fitted to lately.
        self.memos: dict[bytes, dict[Any, Any]] = {}

    @abstractmethod
    def contents(self, indices: Sequence[int]) -> list[str]:
        """Make these runs ready to read, and return a digest of each one's voxels."""

    @abstractmethod
    def connect(self, prefetch_threads: int = 0) -> Voxels:
        """Open the voxels: through a prefetch process with that many threads, or else directly."""

    @abstractmethod
    def key(self, index: int) -> str:
        """A digest of all that a run's rows were made from."""

    def checksum(self, index: int) -> str:
        """Of a run that is ready. It changes with any of its voxels, and not with its path."""
        return self.key(index)

    def n_rows(self, index: int) -> int:
        return self.runs[index].n_volumes

    def unusable(self, index: int) -> list[int]:
        """The rows that only cleaning showed to hold no data. Before it, none is known."""
        return []

    def as_cleaned(self, index: int) -> Run:
        """The run with those volumes censored too."""
        return censored(self.runs[index], self.unusable(index))

    @property
    def warnings(self) -> list[str]:
        """What reading the voxels has shown so far. Each was logged when it was found."""
        return []

    @cached_property
    def fits_in_memory(self) -> bool:
        """Whether all the rows, even as float32, would take at most half of it."""
        n_rows = sum(map(self.n_rows, range(len(self.runs))))
        return 4 * n_rows * self.space.n_columns <= resources.memory_bytes() / 2

    def cached_paths(self) -> set[Path]:
        return set()

    def under(self, settings: Settings) -> Self:
        """A copy with other settings, which forgets all that the old ones went into."""
        source = copy.copy(self)
        source.settings, source.memos = settings, {}
        for name in ("of_samples", "cache"):
            vars(source).pop(name, None)
        return source

    @cached_property
    def of_samples(self) -> VoxelSource:
        """The rows that samples are read from: these, or the betas or z-scores made of them."""
        from fmridecode.study.derived_rows import rows_of_samples

        return rows_of_samples(self)


class Cached(VoxelSource):
    """Rows that are made on first use, and kept in the cache as an entry for each run."""

    # What the progress bar calls the making.
    activity: str
    dtype: np.dtype[Any] = np.dtype("<f4")

    @abstractmethod
    def _ensure(self, index: int) -> Entry:
        """Make the run's entry, unless the cache holds a sound one. This also repairs an entry."""

    @abstractmethod
    def _entry_name(self, index: int) -> str:
        """Work out the run's `key`."""

    @cached_property
    def cache(self) -> Cache:
        return Cache.of(self.settings)

    @cached_property
    def paths(self) -> list[Path]:
        return [self.cache.path(self._entry_name(index)) for index in range(len(self.runs))]

    def key(self, index: int) -> str:
        return self.paths[index].stem

    def cached_paths(self) -> set[Path]:
        return set(self.paths)

    def connect(self, prefetch_threads: int = 0) -> Voxels:
        return Repairing(through(self._stored, prefetch_threads), self._ensure)

    @cached_property
    def _stored(self) -> VoxelFiles:
        row = self.space.n_columns, self.dtype.str
        runs = [
            RunFile(index, str(path), seal_of(path), self.n_rows(index), *row)
            for index, path in enumerate(self.paths)
        ]
        return VoxelFiles("cache", runs)

    def _n_bytes(self, index: int) -> int:
        return self.n_rows(index) * self.space.n_columns * self.dtype.itemsize

    def _make_room(self, waiting: Sequence[int]) -> None:
        sizes = {self.paths[index]: self._n_bytes(index) for index in waiting}
        self.cache.make_room(sizes, keep=self.cached_paths)


class Images(Cached):
    """Runs on disk, each cleaned once. No voxel is read until one is needed."""

    activity = "Cleaning runs"

    def __init__(
        self,
        runs: Sequence[Run],
        settings: Settings,
        findings: Findings,
        space: Space | StudySpaces | None = None,
    ) -> None:
        super().__init__(runs, settings, findings, any(run.series.simulated for run in runs))
        self.files = [file for run in runs for file in run.files]
        self.dtype = stored_dtype(settings.standardize)
        # Of the runs that are in the cache, and have passed the checks for copies.
        self.entries: dict[int, Entry] = {}
        self._marked: dict[Hashable, set[Any]] = defaultdict(set)
        self.spaces = (
            space if isinstance(space, StudySpaces) else StudySpaces(runs, settings, space)
        )
        self._space: Space | None = None
        self._said: dict[str, None] = {}

    @property
    def space(self) -> Space:  # type: ignore[override]
        if self._space is None:
            self._space = self.spaces.common
            known = self.findings.warnings if self.spaces.findings.warnings else []
            self._say(warning for warning in self.spaces.findings.warnings if warning not in known)
        return self._space

    @property
    def warnings(self) -> list[str]:
        return list(self._said)

    def unusable(self, index: int) -> list[int]:
        return self.entries[index].unusable if index in self.entries else []

    def of_runs(self, runs: Sequence[Run], settings: Settings) -> Self:
        """In the same spaces, for runs or settings that clean differently."""
        source = type(self)(runs, settings, self.findings, self.spaces)
        source._said = dict(self._said)
        return source

    def under(self, settings: Settings) -> Self:
        """The copy shares the entries if they are still right."""
        same_cleaning = settings.values(CleaningSettings) == self.settings.values(CleaningSettings)
        if settings.top and bool(settings.regions_atlas) != bool(self.settings.regions_atlas):
            return type(self)(self.runs, settings, self.findings)  # `rois` ranks in each region
        if self.entries and same_cleaning and Cache.of(settings).root == self.cache.root:
            return super().under(settings)
        return self.of_runs(self.runs, settings)

    def contents(self, indices: Sequence[int]) -> list[str]:
        if waiting := [index for index in indices if index not in self.entries]:
            self._prepare(waiting)
        return [self.entries[index].content for index in indices]

    def checksum(self, index: int) -> str:
        return repr(self.entries[index])

    def _entry_name(self, index: int) -> str:
        run = self.runs[index]
        return run_key(run, self.spaces.of(run.subject), self.settings)

    def _prepare(self, waiting: Sequence[int]) -> None:
        """Make sure that these runs are in the cache, whole, and that no two are the same."""
        self._make_room(waiting)
        if not (self.entries or all(os.path.exists(self.paths[index]) for index in waiting)):
            self._warn_of_limit()
        longest = max(map(self.n_rows, waiting))
        wanted = self.settings.threads or resources.default_threads()
        threads = resources.how_many_fit(longest * self.space.n_columns * 8, 0.6, wanted)
        work, fresh = Workspace(threading.Event()), {}
        done = ordered_map(lambda i: self._ensure(i, work), waiting, threads, ahead=len(waiting))
        with one_blas_thread(), progress(self.activity, len(waiting)) as advance, closing(done):
            try:
                for index, entry in zip(waiting, done, strict=True):
                    fresh[index] = entry
                    advance()
            finally:
                work.stop.set()
        self._report(fresh)
        self.entries |= fresh

    def _warn_of_limit(self) -> None:
        if (total := sum(map(self._n_bytes, range(len(self.runs))))) > self.cache.limit_bytes:
            log.warning(
                "This study needs %.3g GB in %s, over the cache's limit of %.3g GB. It is kept "
                "until another study needs the room; --cache-limit-gb raises the limit.",
                total / 1e9, self.cache.root, self.cache.limit_bytes / 1e9,
            )  # fmt: skip

    def _ensure(self, index: int, work: Workspace | None = None) -> Entry:
        run, work = self.runs[index], work or Workspace(threading.Event())
        with resources.memory_advice(
            f"Cleaning holds all of {run.name}: {run.n_volumes:,} volumes of {self.space}. "
            "Lower --threads, use a coarser --resolution or a smaller --mask, or split the run."
        ):
            entry = self.cache.ensure(
                self.paths[index], lambda: self._build(index, work), run.files
            )
        if self.entries.get(index, entry).content != entry.content:
            raise changed_error(run.bold)
        return entry

    def _build(self, index: int, work: Workspace) -> tuple[Entry, Array]:
        run = self.runs[index]
        with unchanged(run):
            entry, values = cleaned(run, self.spaces.of(run.subject), self.settings, work)
        if self._entry_name(index) != self.key(index):
            raise changed_error(run.bold)
        if self.settings.standardize and self._is_flat(entry):
            raise InputError(
                f"{run.bold} has no {self.space.feature_noun} that is finite and still varies "
                "after cleaning. Check the image and mask, or leave it out with --exclude-runs."
            )
        return entry, values

    def _is_flat(self, entry: Entry) -> bool:
        return entry.n_not_finite + entry.n_constant == self.space.n_features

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
            files = [self._stored.runs[index] for index in group]
            with suppress(MissingRunError):  # another job has just taken its room in the cache
                for pair in same_scans(files, self.space.n_features):
                    raise versions_error(self.runs[index].name for index in pair)
        if odd := [
            f"{len(e.unusable)} in {self.runs[i].name}" for i, e in fresh.items() if e.unusable
        ]:
            self._say([f"{UNUSABLE_SAID}: {listed(odd, 3)}."])
        if self.space.origin != "none":  # without a mask, the background is constant by nature
            nouns = f"{self.space.feature_noun.capitalize()}s"
            self._warn(f"{nouns} that are NaN or infinite", fresh, lambda entry: entry.n_not_finite)
            self._warn(f"{nouns} that are constant", fresh, lambda entry: entry.n_constant)

    def _say(self, warnings: Iterable[str]) -> None:
        for warning in warnings:
            if warning not in self._said:
                self._said[warning] = None
                log.warning("%s", warning)

    def _warn(self, what: str, fresh: Mapping[int, Entry], count: Callable[[Entry], int]) -> None:
        if affected := [f"{count(e)} in {self.runs[i].name}" for i, e in fresh.items() if count(e)]:
            log.warning("%s were set to 0: %s.", what, listed(affected, 3))


def through(files: VoxelFiles, prefetch_threads: int) -> Voxels:
    return Prefetcher(files, prefetch_threads) if prefetch_threads else files
