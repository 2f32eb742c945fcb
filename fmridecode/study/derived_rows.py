"""Rows that are computed from a study's cleaned runs or maps, and kept in the cache beside them."""

from __future__ import annotations

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np

from fmridecode._runtime.progress import progress
from fmridecode._runtime.threads import one_blas_thread
from fmridecode.records import Array
from fmridecode.samples.betas import BetaRule
from fmridecode.samples.cleaning import as_float
from fmridecode.samples.plan import rule_of
from fmridecode.samples.unusable import unusable_error
from fmridecode.spaces.base import Space
from fmridecode.storage.cache import key_of
from fmridecode.storage.entries import Entry
from fmridecode.study.loaded_run import stored_rows
from fmridecode.study.voxel_source import Cached, VoxelSource

# Part of every key. Raise it when the same inputs would give other rows.
_RECIPE = 1
_COLUMNS_AT_ONCE = 8192


def rows_of_samples(source: VoxelSource) -> VoxelSource:
    if isinstance(rule := rule_of(source.settings), BetaRule):
        source = Betas(source, rule)
    return Standardized(source) if source.settings.standardize_within else source


class Derived(Cached):
    """The runs of `base`, with other rows. A run is still known by the digest of its images."""

    def __init__(self, base: VoxelSource) -> None:
        super().__init__(base.runs, base.settings, base.findings, base.simulated)
        self.base, self.files, self._ready = base, base.files, set[int]()

    @abstractmethod
    def _compute(self, index: int) -> Array: ...

    @abstractmethod
    def _recipe(self, index: int) -> object:
        """All that the run's rows depend on."""

    @property
    def space(self) -> Space:  # type: ignore[override]
        return self.base.space

    def contents(self, indices: Sequence[int]) -> list[str]:
        contents = self.base.contents(indices)
        if waiting := [index for index in indices if index not in self._ready]:
            self._make_room(waiting)
            with one_blas_thread(), progress(self.activity, len(waiting)) as advance:
                for index in waiting:
                    self._ensure(index)
                    self._ready.add(index)
                    advance()
        return contents

    def cached_paths(self) -> set[Path]:
        return {*self.paths, *self.base.cached_paths()}

    def _entry_name(self, index: int) -> str:
        return key_of((_RECIPE, self.activity, self._recipe(index)))

    def _ensure(self, index: int) -> Entry:
        def make() -> tuple[Entry, Array]:
            return Entry(path.stem, 0, 0), np.ascontiguousarray(self._compute(index), self.dtype)

        run, path = self.runs[index], self.paths[index]
        return self.cache.ensure(path, make, run.files if run.image else self.files)


class Betas(Derived):
    activity = "Estimating betas"

    def __init__(self, base: VoxelSource, rule: BetaRule) -> None:
        super().__init__(base)
        self._rule = rule
        self._counts = [len(rule.design(run).betas) for run in self.runs]

    def n_rows(self, index: int) -> int:
        return self._counts[index]

    def _recipe(self, index: int) -> object:
        run = self.runs[index]
        events = [(event, dict(event.columns)) for event in run.other_events], run.events
        model = self.settings.samples, self._rule.uses_labels, self._rule.merge_gap_s
        heights = self._rule.heights(run.events + run.other_events).tolist()
        return self.base.key(index), model, run.timing, events, heights

    def _compute(self, index: int) -> Array:
        rows = stored_rows(self.base, index)
        betas, done = np.empty((self.n_rows(index), rows.shape[1]), np.float32), 0
        run = self.base.as_cleaned(index)
        if len(self._rule.design(run).betas) < len(betas):
            raise unusable_error(run, self.base.unusable(index))
        for exact in self._rule.weights(run):
            weights, out = exact.astype(np.float32), betas[done : done + len(exact)]
            for start in range(0, rows.shape[1], _COLUMNS_AT_ONCE):
                part = as_float(rows[:, start : start + _COLUMNS_AT_ONCE])
                # The weights sum to 0, so a baseline that cleaning kept would only cost digits.
                part -= part[np.abs(weights).sum(axis=0).argmax()]
                out[:, start : start + _COLUMNS_AT_ONCE] = weights @ part
            done += len(weights)
        return betas


class Standardized(Derived):
    """Each feature as a z-score among the samples of its run or subject."""

    activity = "Standardizing"

    def __init__(self, base: VoxelSource) -> None:
        super().__init__(base)
        rule = rule_of(self.settings)
        self._units = list(map(rule.unit_of, self.runs))
        self._members: dict[str, dict[int, list[int]]] = defaultdict(dict)
        for index, run in enumerate(self.runs):
            if rows := [window.first_volume for window in rule.cut(run).windows]:
                self._members[self._units[index]][index] = rows
        self._moments = lru_cache(maxsize=4)(self._mean_and_scale)

    def n_rows(self, index: int) -> int:
        return self.base.n_rows(index)

    def _recipe(self, index: int) -> object:
        members = self._members[self._units[index]].items()
        return self.base.key(index), [(self.base.key(i), rows) for i, rows in members]

    def _compute(self, index: int) -> Array:
        mean, scale = self._moments(self._units[index])
        return np.asarray((stored_rows(self.base, index) - mean) * scale)

    def _mean_and_scale(self, unit: str) -> tuple[Array, Array]:
        """Each feature's mean and inverse standard deviation, which is 0 where it is constant."""
        origin, sums, count = None, np.zeros((2, self.space.n_columns)), 0
        for index, rows in self._members[unit].items():
            values = stored_rows(self.base, index)[rows].astype(float)
            origin = values[0].copy() if origin is None else origin
            values -= origin
            sums += values.sum(axis=0), np.einsum("sv,sv->v", values, values)
            count += len(rows)
        spread = np.sqrt(np.maximum(sums[1] - sums[0] ** 2 / count, 0) / (count - 1))
        scale = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 0)
        return origin + sums[0] / count, scale
