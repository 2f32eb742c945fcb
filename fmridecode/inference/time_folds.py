"""`--split time`: consecutive stretches of each run, with a gap between the parts."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from fmridecode.records import Array
from fmridecode.samples import hrf

if TYPE_CHECKING:
    import pandas as pd

# How long a response lasts beyond its event, undershoot included.
RESPONSE_S = hrf.LENGTH_S


def event_spans(table: pd.DataFrame, windows_s: Array | None = None) -> Array:
    """For each row, from when to when its event, its response or any of its windows lasts."""
    spans = table[["run", "event"]].assign(
        start=table["onset"], end=table["onset"] + table["duration"].fillna(0) + RESPONSE_S
    )
    if windows_s is not None:
        spans["start"] = np.minimum(spans["start"], windows_s[:, 0])
        spans["end"] = np.maximum(spans["end"], windows_s[:, 1])
    events = spans.groupby(["run", "event"])
    return np.column_stack([events["start"].transform("min"), events["end"].transform("max")])


def stretches(
    runs: Array, spans: Array, count: int, validation_share: float
) -> list[tuple[Array, Array, Array]]:
    """Each fold's training, validation and test rows, as masks. No label has a say in them."""
    place, parts = _places(runs, spans, np.ones(len(runs), bool)), []
    for number in range(count):
        test = (place * count).astype(int) == number
        rest = ~touching(runs, spans, test)
        # Validation is at the end of the run that is nearer to the test.
        from_start = _places(runs, spans, rest)
        from_end = from_start if 2 * number < count else 1 - from_start
        validation = rest & (from_end < validation_share)
        parts.append((rest & ~touching(runs, spans, validation), validation, test))
    return parts


def touching(runs: Array, spans: Array, chosen: Array) -> Array:
    """The rows whose spans overlap the time from a run's first chosen row to its last."""
    touches = np.zeros(len(runs), bool)
    for run in np.unique(runs[chosen]):
        own = spans[chosen & (runs == run)]
        touches |= (runs == run) & (spans[:, 0] < own.max()) & (spans[:, 1] > own.min())
    return touches


def overlapping(runs: Array, spans: Array, other_runs: Array, other_spans: Array) -> Array:
    """The rows whose spans overlap any of the other spans in their run."""
    overlaps = np.zeros(len(runs), bool)
    for run in set(runs) & set(other_runs):
        others, rows = other_spans[other_runs == run], runs == run
        others = others[np.argsort(others[:, 0])]
        latest_ends = np.r_[-np.inf, np.fmax.accumulate(others[:, 1])]
        overlaps[rows] = latest_ends[np.searchsorted(others[:, 0], spans[rows, 1])] > spans[rows, 0]
    return overlaps


def _places(runs: Array, spans: Array, among: Array) -> Array:
    """How far through its run's events each row's event is, between 0 and 1."""
    places = np.zeros(len(runs))
    for run in np.unique(runs[among]):
        own = among & (runs == run)
        ranks = np.unique(spans[own, 0], return_inverse=True)[1]
        places[own] = (ranks + 0.5) / (ranks.max() + 1)
    return places
