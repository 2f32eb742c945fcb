"""Where a study's cleaned voxels come from: images and the cache, an LMDB store, or servers."""

from __future__ import annotations

import copy
import hashlib
import threading
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from fmridecode._runtime import resources
from fmridecode.config.settings import Settings
from fmridecode.flow.prefetch import Prefetcher
from fmridecode.records import Run
from fmridecode.samples.cleaning import stored_dtype
from fmridecode.sources.listing import Findings
from fmridecode.spaces.base import Space
from fmridecode.spaces.building import build_space
from fmridecode.storage.client import Servers
from fmridecode.storage.description import Description, StoreDescription
from fmridecode.storage.keys import Keys
from fmridecode.storage.preparer import Preparer
from fmridecode.storage.voxel_files import VoxelFiles
from fmridecode.storage.voxels import Repairing, Voxels


class VoxelSource(ABC):
    """All the runs of a study, which its parts share. Spans refer to runs by their index here."""

    def __init__(
        self, runs: Sequence[Run], settings: Settings, findings: Findings, simulated: bool
    ) -> None:
        self.runs, self.settings = runs, settings
        self.findings, self.simulated = findings, simulated
        self.index = {run.name: index for index, run in enumerate(runs)}
        # The `Samples.memo` of each set of samples that was fitted to lately.
        self.memos: dict[bytes, dict[Any, Any]] = {}

    @property
    @abstractmethod
    def space(self) -> Space: ...

    @abstractmethod
    def contents(self, indices: Sequence[int]) -> list[str]:
        """Make these runs ready to read, and return a digest of each one's voxels."""

    @abstractmethod
    def connect(self, prefetch_threads: int = 0) -> Voxels:
        """Open the voxels: through a prefetch process with that many threads, or else directly."""

    @abstractmethod
    def key(self, index: int) -> str:
        """A digest of all that a run's rows were made from."""

    @property
    @abstractmethod
    def files(self) -> list[Path]:
        """The files that a user must be able to read to get these voxels."""

    def checksum(self, index: int) -> str:
        """Of a run that is ready. It changes with any of its voxels, and not with its path."""
        return self.key(index)

    def n_rows(self, index: int) -> int:
        return self.runs[index].n_volumes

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
        for name in ("of_samples", "fits_in_memory"):
            vars(source).pop(name, None)
        return source

    @cached_property
    def of_samples(self) -> VoxelSource:
        """The rows that samples are read from: these, or the betas or z-scores made of them."""
        from fmridecode.study.derived_rows import rows_of_samples

        return rows_of_samples(self)


class Images(VoxelSource):
    """Runs on disk. No voxel is read until one is needed."""

    preparer_class: type[Preparer] = Preparer

    def __init__(
        self,
        runs: Sequence[Run],
        settings: Settings,
        findings: Findings,
        space: Space | None = None,
    ) -> None:
        super().__init__(runs, settings, findings, any(run.series.simulated for run in runs))
        self._space = space
        self._preparer: Preparer | None = None
        self._lock = threading.RLock()

    @property
    def space(self) -> Space:
        with self._lock:
            if self._space is None:
                self._space = build_space(self.runs, self.settings, self.findings)
            return self._space

    @property
    def preparer(self) -> Preparer:
        with self._lock:
            if self._preparer is None:
                self._preparer = self.preparer_class(self.runs, self.space, self.settings)
            return self._preparer

    def under(self, settings: Settings) -> Self:
        source = super().under(settings)
        source._preparer = self._preparer and self._preparer.under(settings)
        return source

    def contents(self, indices: Sequence[int]) -> list[str]:
        self.preparer.prepare(indices)
        return [self.preparer.content(index) for index in indices]

    def key(self, index: int) -> str:
        return self.preparer.paths[index].stem

    def checksum(self, index: int) -> str:
        return repr(self.preparer.entries[index])

    @property
    def files(self) -> list[Path]:
        return [file for run in self.runs for file in run.files]

    def cached_paths(self) -> set[Path]:
        return set(self.preparer.paths)

    def connect(self, prefetch_threads: int = 0) -> Voxels:
        return Repairing(through(self.preparer.files, prefetch_threads), self.preparer.repair)


class Described(VoxelSource):
    """Runs that were cleaned elsewhere, and are known by their description."""

    def __init__(
        self, description: Description, runs: list[Run], settings: Settings, findings: Findings
    ) -> None:
        super().__init__(runs, settings, findings, description.simulated)
        self._description = description
        number = {run.name: index for index, run in enumerate(description.runs)}
        self._originals = [number[run.name] for run in runs]

    @property
    def space(self) -> Space:
        return self._description.space

    def adopt(self, space: Space) -> None:
        """Take a model's space of the same digest, whose rows and batches may have other axes."""
        self._description = self._description.model_copy(update={"space": space})

    def contents(self, indices: Sequence[int]) -> list[str]:
        return [self._description.runs[self._originals[index]].content for index in indices]

    def key(self, index: int) -> str:
        description, number = self._description, self._originals[index]
        checksum = getattr(description, "checksums", [])[number : number + 1]
        made = f"{description.settings}{self.space.digest}{checksum}{description.runs[number]!r}"
        return hashlib.sha256(made.encode()).hexdigest()


class Store(Described):
    """`runs` are those of the store that were chosen, with the classes that were chosen."""

    def __init__(
        self,
        whole: StoreDescription,
        runs: list[Run],
        settings: Settings,
        findings: Findings,
        shards: list[Path],
    ) -> None:
        super().__init__(whole, runs, settings, findings)
        self._files = VoxelFiles(
            "store",
            self._originals,
            [str(shards[number]) for number in self._originals],
            [whole.checksums[number] for number in self._originals],
            [run.n_volumes for run in runs],
            stored_dtype(settings.standardize).str,
            whole.space.n_columns,
        )
        self._shards = list(dict.fromkeys(shards))

    @property
    def files(self) -> list[Path]:
        return self._shards

    def connect(self, prefetch_threads: int = 0) -> Voxels:
        return through(self._files, prefetch_threads)


class Remote(Described):
    def __init__(
        self, description: Description, settings: Settings, token: str, keys: Keys
    ) -> None:
        runs = [stored.run for stored in description.runs]
        super().__init__(description, runs, settings, description.findings())
        self._token, self._keys = token, keys

    @property
    def files(self) -> list[Path]:
        return [self._keys.path]

    def connect(self, prefetch_threads: int = 0) -> Voxels:
        return Servers(self.settings.servers, self._token, self._keys)


def through(files: VoxelFiles, prefetch_threads: int) -> Voxels:
    return Prefetcher(files, prefetch_threads) if prefetch_threads else files
