"""Bringing maps into the study's space and the cache. Nothing is cleaned."""

from __future__ import annotations

import hashlib
import threading
from collections import Counter
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from fmridecode._runtime.files import atomic
from fmridecode._runtime.progress import log
from fmridecode.errors import InputError, listed
from fmridecode.records import Array, Image, Run
from fmridecode.sources.images import series
from fmridecode.sources.images.duplicates import alike
from fmridecode.sources.layouts.map_table import same_map
from fmridecode.storage.entries import Entry, RunFile, read_rows, seal_of, write_entry
from fmridecode.storage.preparer import Preparer, image_identity


class MapPreparer(Preparer):
    activity = "Reading maps"

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        # A digest of each map, by its run's index. They find a map in whatever table it stands.
        self.digests: dict[int, list[str]] = {}
        self._uses = Counter(image.files for run in self.runs for image in run.images)
        self._whole, self._reading = cache(self._read_whole), threading.Lock()

    def prepare(self, indices: Sequence[int]) -> None:
        try:
            super().prepare(indices)
        finally:
            self._whole.cache_clear()

    def content(self, index: int) -> str:
        return "+".join(self.digests[index])

    def _read_whole(self, files: tuple[Path, ...]) -> Array:
        return self.space.read(series.describe(files)[0], self._settings.smooth)

    def _row(self, image: Image) -> Array:
        """A file of many maps is read once, since gzip cannot go straight to one of them."""
        if self._uses[image.files] == 1:
            return self.space.read(image, self._settings.smooth)[0]
        with self._reading:
            return self._whole(image.files)[image.first_volume]

    def _build(self, run: Run, path: Path, stop: threading.Event) -> Entry:
        with self._unchanged(run):
            values = np.array([self._row(image) for image in run.images], self.dtype)
        missing = ~np.isfinite(values)
        values[missing] = 0
        for image, row in zip(run.images, values[:, : self.space.n_features], strict=True):
            if not row.any() and len(row) > 1:
                raise InputError(
                    f"{_name(image)} is 0 or NaN in all of the study's {self.space}. Check the "
                    "map and the mask, or remove its row."
                )
        n_missing = int(missing[:, : self.space.n_features].sum())
        entry = Entry(hashlib.sha256(values.data).hexdigest(), n_missing, 0)
        with atomic(path, run.files) as scratch:
            write_entry(scratch, entry, values, seal_of(path))
        return entry

    def _key(self, run: Run) -> str:
        maps = [(image_identity(image), image.first_volume) for image in run.images]
        space = self.space.digest, self._settings.smooth and self.space.distances_digest
        recipe = ("maps", space, self._settings.smooth, maps)
        return hashlib.sha256(repr(recipe).encode()).hexdigest()[:40]

    def _report(self, fresh: Sequence[int]) -> None:
        row, features = np.dtype((self.dtype, (self.space.n_columns,))), self.space.n_features
        for index in fresh:
            path, count = self.paths[index], self.runs[index].n_volumes
            file = RunFile(index, str(path), seal_of(path), count, row)
            maps = read_rows(file, range(count), slice(0, features))
            self.digests[index] = [hashlib.sha256(m.tobytes()).hexdigest()[:20] for m in maps]
        places = [(i, n) for i, own in list(self.digests.items()) for n in range(len(own))]
        for copies in alike(places, lambda place: self.digests[place[0]][place[1]]):
            self.entries.clear()
            raise InputError(same_map(_name(self.runs[i].images[n]) for i, n in copies))
        counts = {self.runs[i].name: self.entries[i].n_not_finite for i in fresh}
        if affected := [f"{n} in {name}" for name, n in counts.items() if n]:
            log.warning("Values that are NaN or infinite were set to 0: %s.", listed(affected, 3))


def _name(image: Image) -> str:
    path, index = image.files[0], image.first_volume
    return f"{path} (index {index})" if index else str(path)
