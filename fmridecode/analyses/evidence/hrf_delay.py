"""How well the labels line up with the signal at each delay, and the best delay."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from fmridecode._runtime import resources
from fmridecode._runtime.progress import stage
from fmridecode._runtime.threads import one_blas_thread, ordered_map
from fmridecode.errors import InputError
from fmridecode.records import Array, Event, Run
from fmridecode.samples.cleaning import as_float, kept_volumes
from fmridecode.samples.windows import class_events, covered
from fmridecode.study.loaded_run import stored_rows
from fmridecode.study.study import Study

T = TypeVar("T")

_EARLIEST_S, _LATEST_S = -6.0, 16.0
# A delay fits where the agreement is at least this share of its peak.
NEAR_PEAK = 0.75
_MOST_DELAYS, _MOST_RUNS, _MOST_VOXELS = 32, 48, 20_000
# A run is held as it is stored, and in float32.
_BYTES_PER_VALUE = 8


@dataclass(frozen=True)
class Alignment:
    delays_s: list[float]
    agreement: list[float]

    @property
    def peak_s(self) -> float:
        return self.delays_s[int(np.argmax(self.agreement))]

    def is_far_from_peak(self, delay_s: float) -> bool:
        there = np.interp(delay_s, self.delays_s, self.agreement)
        return bool(there < NEAR_PEAK * max(self.agreement))


@stage("Checking the haemodynamic delay")
def align(train: Study) -> Alignment | None:
    """For each delay, the correlation between different runs' mean patterns of one class.

    Unlike accuracy, this does not saturate, so it has a peak even where decoding is easy.
    It needs two runs that share a class.
    """
    runs = evenly_spaced(train.runs, _MOST_RUNS)
    tr_s = float(np.median([run.tr for run in runs]))
    step_s = tr_s * math.ceil((_LATEST_S - _EARLIEST_S) / tr_s / _MOST_DELAYS)
    steps = np.arange(math.ceil(_EARLIEST_S / step_s), _LATEST_S // step_s + 1)
    delays_s = np.round(step_s * steps, 3).tolist()
    step = 1 + train.space.n_features // _MOST_VOXELS

    def of_classes(run: Run, stored: Array) -> tuple[Array, Array]:
        events = defaultdict(list)
        for event in class_events(run, train.plan.rule.merge_gap_s):
            events[event.condition].append(event)
        weights = averaging(run, [events[name] for name in train.classes], delays_s)
        is_present = np.asarray(weights.any(axis=2))
        return mean_patterns(run, as_float(stored[:, ::step]), weights), is_present

    total: Array | float = 0.0
    own = np.zeros((len(delays_s), len(train.classes)))
    counts = np.zeros_like(own)
    for patterns, is_present in map_runs(of_classes, train, runs):
        total += patterns
        own += np.einsum("dkv,dkv->dk", patterns, patterns)
        counts += is_present
    if not (counts > 1).any():
        return None
    # The products of all pairs of different runs, beside those of each run with itself.
    shared = (np.einsum("dkv,dkv->dk", total, total) - own) / np.maximum(counts - 1, 1)
    agreement = shared.sum(axis=1) / max(float(np.median(own.sum(axis=1))), 1e-12)
    return Alignment(delays_s, agreement.tolist())


def best_delay(train: Study) -> float:
    if (alignment := align(train)) is None:
        raise InputError(
            "--hrf-delay auto needs two training runs that share a class. Give a number."
        )
    pairs = zip(alignment.agreement, alignment.delays_s, strict=True)
    return max((agreement, delay_s) for agreement, delay_s in pairs if delay_s >= 0)[1]


def map_runs(function: Callable[[Run, Array], T], study: Study, runs: Sequence[Run]) -> Iterator[T]:
    """A function of each run and its stored (volumes, features), for as many at once as fit."""
    source, width = study.voxel_source, study.space.n_features
    source.contents([source.index[run.name] for run in runs])

    def of_run(run: Run) -> T:
        return function(run, stored_rows(source, source.index[run.name])[:, :width])

    run_bytes = _BYTES_PER_VALUE * width * max(run.n_volumes for run in runs)
    wanted = study.settings.threads or resources.default_threads()
    with one_blas_thread():
        yield from ordered_map(of_run, runs, resources.how_many_fit(run_bytes, 0.1, wanted))


def mean_patterns(run: Run, rows: Array, weights: Array) -> Array:
    """(delays, groups, features): `averaging` applied to `rows`, which are centred in place."""
    rows -= rows[kept_volumes(run)].mean(axis=0)
    return np.asarray(weights.reshape(-1, len(rows)) @ rows).reshape(*weights.shape[:2], -1)


def averaging(run: Run, groups: Sequence[Sequence[Event]], delays_s: Sequence[float]) -> Array:
    """Weights of shape (delays, groups, volumes) that average each group's uncensored volumes."""
    weights = np.zeros((len(delays_s), len(groups), run.n_volumes), np.float32)
    for group, events in enumerate(groups):
        for event in events:
            for row, delay_s in zip(weights[:, group], delays_s, strict=True):
                span = covered(event, run.timing, delay_s)
                row[max(span.start, 0) : max(span.stop, span.start + 1, 0)] = 1
    weights *= kept_volumes(run)
    return weights / np.maximum(weights.sum(axis=2, keepdims=True), 1)


def evenly_spaced(items: Sequence[T], most: int) -> list[T]:
    return [items[i] for i in np.unique(np.linspace(0, len(items) - 1, most).astype(int))]
