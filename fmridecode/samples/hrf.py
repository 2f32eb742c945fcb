"""SPM's canonical haemodynamic response, convolved with events in closed form.

nilearn has it too, but takes seconds to import, and `inspect` needs the regressors.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import factorial
from typing import Any

import numpy as np

from fmridecode.records import Array, Event, Timing

LENGTH_S = 32.0
# The shape and weight of each gamma density: the response, and its undershoot.
_GAMMAS = ((6, 1.0), (16, -1 / 6))


def regressors(events: Sequence[Event], times_s: Array) -> Any:
    """A sparse matrix of (times, events), evaluated only while each response lasts."""
    from scipy.sparse import csc_array

    onsets_s, durations_s = _times(events)
    firsts = np.searchsorted(times_s, onsets_s)
    counts = np.searchsorted(times_s, onsets_s + durations_s + LENGTH_S, "right") - firsts
    starts, columns = np.r_[0, np.cumsum(counts)], np.repeat(np.arange(len(events)), counts)
    rows = np.arange(len(columns)) - starts[columns] + firsts[columns]
    values = _convolved(times_s[rows] - onsets_s[columns], durations_s[columns])
    return csc_array((values, rows, starts), shape=(len(times_s), len(events)))


def peaks(events: Sequence[Event], timing: Timing) -> Array:
    """Each response's highest value at the volumes' times, were the run endless both ways."""
    onsets_s, durations_s = _times(events)
    firsts = np.floor((onsets_s - timing.start_s) / timing.tr_s)
    volumes = firsts + np.arange(2 + LENGTH_S // 2 // timing.tr_s)[:, None]
    since_s = timing.start_s + volumes * timing.tr_s - onsets_s
    return np.asarray(_convolved(since_s, durations_s).max(axis=0))


def _times(events: Sequence[Event]) -> tuple[Array, Array]:
    return np.array([e.onset_s for e in events]), np.array([e.duration_s for e in events])


def _convolved(since_s: Array, durations_s: Array) -> Array:
    """The response at these times after the onsets. A long block's plateau is 1.

    As in SPM, an event without duration is an impulse with the area of one second.
    """
    lasting = _integral(since_s) - _integral(since_s - durations_s)
    return np.where(durations_s == 0, _response(since_s), lasting) / _integral(np.array(LENGTH_S))


def _response(time_s: Array) -> Array:
    t = np.where(time_s < LENGTH_S, time_s.clip(0), 0)
    return np.exp(-t) * sum(weight * t ** (k - 1) / factorial(k - 1) for k, weight in _GAMMAS)


def _integral(time_s: Array) -> Array:
    from scipy.special import gammainc

    t = time_s.clip(0, LENGTH_S)
    return np.asarray(sum(weight * gammainc(k, t) for k, weight in _GAMMAS))
