"""The samples of a study: stored windows, as they are or through a user's loader."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial, wraps
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from fmridecode._runtime import resources
from fmridecode._runtime.threads import ordered_map
from fmridecode.errors import InputError
from fmridecode.flow.custom import CustomReader
from fmridecode.flow.options import FlowOptions
from fmridecode.flow.readers import BlockReader, HeldReader, Reader
from fmridecode.records import UNLABELLED, Array, Event, Run, Window
from fmridecode.samples.base import (
    HELD_OUT,
    VALUES_AT_ONCE,
    ArraySamples,
    MappedSamples,
    Samples,
    over_time,
    stacked,
)
from fmridecode.samples.cleaning import as_float
from fmridecode.samples.unusable import unusable_error
from fmridecode.spaces.base import Space
from fmridecode.spaces.regions import flat_space
from fmridecode.storage.voxels import Voxels
from fmridecode.study.loaded_run import LoadedRun
from fmridecode.study.voxel_source import VoxelSource
from fmridecode.targets.base import Target

if TYPE_CHECKING:
    from fmridecode.flow.batches import Flow

_OWN_COLUMNS = (
    "run", "subject", "group", "session", "task", "event", "condition", "first_volume",
    "n_volumes", "onset", "duration",
)  # fmt: skip
# Of a window that slides along a run, whose `event` is negative.
_NO_EVENT = Event(0, 0, UNLABELLED)
_MOST_HELD_BYTES = 2**28
# With more values in a sample than this, a step takes long enough to hide a `BlockReader`.
_MOST_HELD_VALUES = 2**13
_MOST_MEMOS = 64


def window_table(
    windows: Sequence[Window], runs: Sequence[Run], events: dict[str, list[Event]]
) -> pd.DataFrame:
    """With the events' other columns, as numbers where all of a column's cells are."""
    by_name, rows, others = {run.name: run for run in runs}, [], []
    for window in windows:
        run = by_name[window.run]
        event = events[run.name][window.event] if window.event >= 0 else _NO_EVENT
        rows.append(
            (run.name, run.subject, run.group, run.session, run.task, window.event,
             window.condition, window.first_volume, window.n_volumes, *run.times_of(event))
        )  # fmt: skip
        others.append(dict(event.columns or run.columns))  # rest is of no event
    table = pd.DataFrame(rows, columns=_OWN_COLUMNS)
    for name, cells in pd.DataFrame(others).items():
        with suppress(ValueError):
            cells = pd.to_numeric(cells)
        table[f"event_{name}" if name in _OWN_COLUMNS else name] = cells
    return table


@dataclass(eq=False)
class StoredSamples(Samples):
    """Spans of the cleaned rows that the cache, a store or a server holds."""

    voxel_source: VoxelSource
    windows: list[Window]
    table: pd.DataFrame
    target: Target
    block: int
    # Whether these are the columns outside the brain, rather than the features.
    outside: bool = False

    @property
    def space(self) -> Space:  # type: ignore[override]
        space = self.voxel_source.space
        return flat_space(space.n_columns - space.n_features) if self.outside else space

    @property
    def n_times(self) -> int:
        return self.block

    @property
    def runs(self) -> list[Run]:
        return [self.voxel_source.runs[index] for index in self._run_indices]

    def take(self, rows: Array) -> Self:
        table = self.table.iloc[rows].reset_index(drop=True)
        return replace(self, windows=[self.windows[row] for row in rows], table=table)

    @property
    def memo(self) -> dict[Any, Any]:
        """A cache of fits, which the model, its linear path and the baselines of a fold share."""
        design = (
            self.table.filter(["run", "subject", "group", "event", HELD_OUT]).to_numpy().tolist()
        )
        digest = hashlib.sha256(repr((design, self.target)).encode())
        digest.update(self._spans.tobytes() + self.y.tobytes())
        memos = self.voxel_source.memos
        for oldest in list(memos)[:-_MOST_MEMOS]:
            memos.pop(oldest, None)
        return memos.setdefault(digest.digest(), {})

    def chunks(self) -> Iterator[Array]:
        return self._read(as_float)

    def means(self) -> Iterator[Array]:
        return self._read(lambda stored: np.stack([over_time(as_float(each)) for each in stored]))

    def flow(self, labelled: bool = True, offset: float = 0.0, **options: Any) -> Flow:
        """`offset` is taken off the labels, before they are rounded to float32."""
        from fmridecode.flow.batches import Flow  # tensorpack, which only nets need

        chosen = FlowOptions.of(**{"threads": self.voxel_source.settings.threads, **options})
        share = self.take(np.arange(len(self))[chosen.shard[0] :: chosen.shard[1]])
        y = share.y - offset if labelled else np.empty((len(share), 0))
        reopen = partial(StoredSamples.flow, self, labelled, offset, **options)
        return Flow(share._reader(chosen), y, self.target.outputs, chosen, reopen)

    def through(self, loader: Callable[..., Any] | None) -> StoredSamples:
        if loader is None:
            return self
        if (kind := self.voxel_source.settings.samples) != "windows":
            raise InputError(
                f"A loader is given windows of time series, and these samples are {kind}. "
                "Drop it, and transform study.arrays() or the batches of study.flow()."
            )
        own = (self.voxel_source, self.windows, self.table, self.target, self.block)
        return LoaderSamples(*own, loaded=_Loaded(self, loader), rows=np.arange(len(self)))

    def _read(self, convert: Callable[[Array], Array]) -> Iterator[Array]:
        source, spans, width = self.voxel_source, self._spans, self.space.n_features
        step = max(1, VALUES_AT_ONCE // (width * self.block))
        self._prepare()
        with closing(source.connect()) as voxels:

            def read(start: int) -> Array:
                stored = voxels.read(spans[start : start + step])
                return convert(stored.reshape(-1, width, self.block))

            starts = range(0, len(spans), step)
            # Starting threads would take longer than one small read.
            yield from ordered_map(read, starts, self._threads) if starts[1:] else map(read, starts)

    def _prepare(self) -> None:
        """Clean the runs, and refuse a window on a volume that turns out to hold no data."""
        self.voxel_source.contents(self._run_indices)
        _check_usable(self.voxel_source, self.windows)

    @property
    def _spans(self) -> Array:
        source = self.voxel_source
        low = source.space.n_features if self.outside else 0
        columns = low, low + self.space.n_features
        return np.array(
            [(source.index[w.run], w.first_volume, self.block, *columns) for w in self.windows]
        )

    @property
    def _run_indices(self) -> list[int]:
        return sorted({self.voxel_source.index[window.run] for window in self.windows})

    @property
    def _threads(self) -> int:
        return self.voxel_source.settings.threads or resources.default_threads()

    def _reader(self, options: FlowOptions) -> Reader:
        source = self.voxel_source
        if options.loader is not None:
            self.through(options.loader)  # refuses maps and betas
            runs = {run.name: LoadedRun.of(run, source) for run in self.runs}
            return CustomReader(self.windows, runs, _checked(options.loader), options)

        def connect() -> Voxels:
            self._prepare()
            # Reading what the system holds in memory costs less than passing it on would.
            apart = not source.fits_in_memory if options.prefetch is None else options.prefetch > 0
            return source.connect((options.threads or self._threads) if apart else 0)

        layout, *slices = self.space.layouts(options.cnn)
        run_bytes = 4 * sum(map(source.n_rows, self._run_indices)) * layout.places.size
        n_values = layout.places.size * self.block
        is_small = n_values <= _MOST_HELD_VALUES and run_bytes <= _MOST_HELD_BYTES
        holds = options.hold and is_small and not (slices or options.augment.shift_voxels)
        kind = HeldReader if holds else BlockReader
        return kind(self.windows, source.index, self.space, self.block, connect, options)


def _check_usable(source: VoxelSource, windows: Sequence[Window]) -> None:
    for window in windows:
        own = source.unusable(index := source.index[window.run])
        if own and any(0 <= volume - window.first_volume < window.n_volumes for volume in own):
            raise unusable_error(source.runs[index], own)


def _checked(loader: Callable[..., Any]) -> Callable[..., Any]:
    """A run is cleaned only if the loader asks for it, so its windows are checked afterwards."""

    @wraps(loader)
    def load(run: LoadedRun, windows: Sequence[Window]) -> Any:
        samples = loader(run, windows)
        _check_usable(run.voxel_source, windows)
        return samples

    return load


@dataclass(eq=False)
class _Loaded:
    """What a loader makes of a whole study, which all of its parts share."""

    windows: StoredSamples
    loader: Callable[..., Any]

    @cached_property
    def shape(self) -> tuple[int, ...]:
        with self.windows.flow(False, loader=self.loader) as flow:
            return flow.sample_shape

    @cached_property
    def held(self) -> Array | None:
        """Tuning reads the samples many times, so the loader is called once if they are small."""
        if 4 * len(self.windows) * math.prod(self.shape) > _MOST_HELD_BYTES:
            return None
        return stacked(self.stream(np.arange(len(self.windows))), len(self.windows))

    def stream(self, rows: Array) -> Iterator[Array]:
        with self.windows.take(rows).flow(False, loader=self.loader) as flow:
            yield from (x.reshape(len(x), -1, 1) for x, _ in flow)


@dataclass(eq=False)
class LoaderSamples(StoredSamples):
    """A net gets the loader's samples in their own shape, and other decoders get them flat."""

    loaded: _Loaded = field(kw_only=True)
    rows: Array = field(kw_only=True)

    @property
    def space(self) -> Space:  # type: ignore[override]
        return flat_space(math.prod(self.loaded.shape))

    @property
    def n_times(self) -> int:
        return 1

    @property
    def brain(self) -> StoredSamples:
        return self.loaded.windows.take(self.rows)

    def take(self, rows: Array) -> Self:
        return replace(super().take(rows), rows=self.rows[rows])

    def chunks(self) -> Iterator[Array]:
        if (held := self.loaded.held) is None:
            return self.loaded.stream(self.rows)
        return ArraySamples(held[self.rows], self.table, self.space, self.target).chunks()

    def means(self) -> Iterator[Array]:
        return map(over_time, self.chunks())

    @property
    def memo(self) -> dict[Any, Any]:
        """Nothing is kept, since the same windows may go through another loader next."""
        return {}

    def flow(self, labelled: bool = True, offset: float = 0.0, **options: Any) -> Flow:
        return super().flow(labelled, offset, **options, loader=self.loaded.loader)

    def net_input(self, cnn: str) -> tuple[Samples, Array]:
        """The last of several axes is time."""
        n_times = self.loaded.shape[-1] if len(self.loaded.shape) > 1 else 1
        space = flat_space(math.prod(self.loaded.shape) // n_times)
        unflattened = MappedSamples(self, lambda x: x.reshape(len(x), -1, n_times), space, n_times)
        return unflattened, np.arange(space.n_features)
