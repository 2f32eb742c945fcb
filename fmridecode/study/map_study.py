"""A study of maps, from a table or from first levels."""

from __future__ import annotations

import hashlib
import threading
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fmridecode._runtime.text import read_json
from fmridecode.config.settings import Settings
from fmridecode.errors import InputError, MixedSpacesError
from fmridecode.records import Array, Image, Run
from fmridecode.samples.plan import make_plan, rule_of
from fmridecode.sources.images import series
from fmridecode.sources.layouts.map_table import BETAS_FILE, same_map
from fmridecode.sources.listing import Findings
from fmridecode.spaces.base import Space
from fmridecode.spaces.building import check_space
from fmridecode.storage.cache import key_of
from fmridecode.storage.entries import Entry, read_rows
from fmridecode.storage.preparer import Workspace, image_identity, unchanged
from fmridecode.study.study import Study
from fmridecode.study.voxel_source import Images

# Part of every key. Raise it when the same maps would be stored differently.
_RECIPE = 2


class Maps(Images):
    """Maps are brought into the study's space and the cache. Nothing is cleaned."""

    activity = "Reading maps"

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        # A digest of each map, by its run's index. They find a map in whatever table it stands.
        self.digests: dict[int, list[str]] = {}
        self._uses = Counter(image.files for run in self.runs for image in run.images)
        # A file of many maps stays in memory until the last run that needs it is in the cache.
        self._whole: dict[tuple[Path, ...], tuple[Space, Array]] = {}
        self._unread, self._reading = self._uses.copy(), threading.Lock()

    def contents(self, indices: Sequence[int]) -> list[str]:
        super().contents(indices)
        return ["+".join(self.digests[index]) for index in indices]

    def _row(self, image: Image, space: Space) -> Array:
        """A file of many maps is read once, since gzip cannot go straight to one of them."""
        if self._uses[image.files] == 1:
            return space.read(image, self.settings.smooth)[0]
        with self._reading:
            if self._whole.get(image.files, (None,))[0] is not space:
                count = series.describe(image.files)[0].n_volumes
                whole = replace(image, first_volume=0, n_volumes=count)
                self._whole[image.files] = space, space.read(whole, self.settings.smooth)
            return self._whole[image.files][1][image.first_volume]

    def _ensure(self, index: int, work: Workspace | None = None) -> Entry:
        try:
            return super()._ensure(index, work)
        finally:
            with self._reading:
                for image in self.runs[index].images:
                    self._unread[image.files] -= 1
                    if self._unread[image.files] <= 0:
                        self._whole.pop(image.files, None)

    def _build(self, index: int, work: Workspace) -> tuple[Entry, Array]:
        with unchanged(run := self.runs[index]):
            space = self.spaces.of(run.subject)
            values = np.array([self._row(image, space) for image in run.images], self.dtype)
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

    def _entry_name(self, index: int) -> str:
        with unchanged(run := self.runs[index]):
            maps = [(image_identity(image), image.first_volume) for image in run.images]
        own = self.spaces.of(run.subject)
        space = own.digest, self.settings.smooth and own.distances_digest
        return key_of(("maps", _RECIPE, space, self.settings.smooth, maps))

    def _report(self, fresh: Mapping[int, Entry]) -> None:
        for index in fresh:
            file = self._stored.runs[index]
            maps = read_rows(file, range(file.n_volumes), slice(0, self.space.n_features))
            self.digests[index] = [hashlib.sha256(m.tobytes()).hexdigest()[:20] for m in maps]
        marks = {(i, n): digest for i in fresh for n, digest in enumerate(self.digests[i])}
        for copies in self._alike(marks):
            raise InputError(same_map(_name(self.runs[i].images[n]) for i, n in copies))
        self._warn("Values that are NaN or infinite", fresh, lambda entry: entry.n_not_finite)


def map_study(
    runs: list[Run], settings: Settings, space: Space | None, findings: Findings
) -> Study:
    assert settings.data is not None
    if space is None:
        check_space_of_maps(runs, settings, findings)
    findings.problems.raise_any()
    about = (settings.data if settings.data.is_dir() else settings.data.parent) / BETAS_FILE
    uses_labels = not (about.exists() and read_json(about).get("samples") == "lsa")
    plan = make_plan(runs, replace(rule_of(settings), uses_labels=uses_labels), findings)
    return Study(Maps(plan.runs, settings, findings, space), plan)


def check_space_of_maps(runs: Sequence[Run], settings: Settings, findings: Findings) -> None:
    """Every file is checked as a run would be."""
    files = {(run.subject, image.files): (run, image) for run in runs for image in run.images}
    each = [replace(run, name=image.files[0].name, image=image) for run, image in files.values()]
    try:
        check_space(each, settings, findings)
        findings.problems.raise_any()
    except InputError as error:
        axes = defaultdict(set)
        for run in each:
            axes[run.subject].add(run.series.axis)
        mixed = len(set().union(*axes.values())) > 1 and max(map(len, axes.values())) == 1
        if not (mixed and findings.problems.count):
            raise
        raise MixedSpacesError(
            f"{error}\nEach subject's own maps agree. To decode each alone, add --within subject, "
            "or choose one with --subjects."
        ) from None


def _name(image: Image) -> str:
    path, index = image.files[0], image.first_volume
    return f"{path} (index {index})" if index else str(path)
