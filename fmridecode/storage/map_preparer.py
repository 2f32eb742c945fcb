"""Bringing maps into the study's space and the cache. Nothing is cleaned."""

from __future__ import annotations

import hashlib
import threading
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from fmridecode.errors import InputError
from fmridecode.records import Array, Image, Run
from fmridecode.sources.images import series
from fmridecode.sources.layouts.map_table import same_map
from fmridecode.storage.cache import key_of
from fmridecode.storage.entries import Entry, read_rows
from fmridecode.storage.preparer import Preparer, image_identity


class MapPreparer(Preparer):
    activity = "Reading maps"

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        # A digest of each map, by its run's index. They find a map in whatever table it stands.
        self.digests: dict[int, list[str]] = {}
        self._uses = Counter(image.files for run in self.runs for image in run.images)
        # A file of many maps stays in memory until the last run that needs it is in the cache.
        self._whole: dict[tuple[Path, ...], Array] = {}
        self._unread, self._reading = self._uses.copy(), threading.Lock()

    def content(self, index: int) -> str:
        return "+".join(self.digests[index])

    def _row(self, image: Image) -> Array:
        """A file of many maps is read once, since gzip cannot go straight to one of them."""
        if self._uses[image.files] == 1:
            return self.space.read(image, self._settings.smooth)[0]
        with self._reading:
            if image.files not in self._whole:
                whole = series.describe(image.files)[0]
                self._whole[image.files] = self.space.read(whole, self._settings.smooth)
            return self._whole[image.files][image.first_volume]

    def _ensure(self, index: int, stop: threading.Event) -> Entry:
        try:
            return super()._ensure(index, stop)
        finally:
            with self._reading:
                for image in self.runs[index].images:
                    self._unread[image.files] -= 1
                    if self._unread[image.files] <= 0:
                        self._whole.pop(image.files, None)

    def _build(self, run: Run, path: Path, stop: threading.Event) -> tuple[Entry, Array]:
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
        return Entry(hashlib.sha256(values.data).hexdigest(), n_missing, 0), values

    def _key(self, run: Run) -> str:
        maps = [(image_identity(image), image.first_volume) for image in run.images]
        space = self.space.digest, self._settings.smooth and self.space.distances_digest
        return key_of(("maps", space, self._settings.smooth, maps))

    def _report(self, fresh: Mapping[int, Entry]) -> None:
        for index in fresh:
            file = self.files.file(index)
            maps = read_rows(file, range(file.n_volumes), slice(0, self.space.n_features))
            self.digests[index] = [hashlib.sha256(m.tobytes()).hexdigest()[:20] for m in maps]
        marks = {(i, n): digest for i in fresh for n, digest in enumerate(self.digests[i])}
        for copies in self._alike(marks):
            raise InputError(same_map(_name(self.runs[i].images[n]) for i, n in copies))
        self._warn("Values that are NaN or infinite", fresh, lambda entry: entry.n_not_finite)


def _name(image: Image) -> str:
    path, index = image.files[0], image.first_volume
    return f"{path} (index {index})" if index else str(path)
