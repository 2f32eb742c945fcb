"""From each volume's class probabilities to episodes, and their overlap with true events."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fmridecode.records import REST, Array, Event, Timing

UNKNOWN = "unknown"
# A change of state costs as much as this many seconds of being wrong by one in probability.
_SWITCH_COST_S = 0.5


def unknown_state(classes: Sequence[str]) -> str:
    """What an episode of none of the classes is called."""
    return "none of the classes" if UNKNOWN in classes else UNKNOWN


def find_episodes(
    probabilities: Array,
    states: Sequence[str],
    timing: Timing,
    delay_s: float,
    threshold: float,
    confidence: Array,
) -> list[tuple[Event, float]]:
    """Viterbi decoding into events, less the delay, each with its mean `confidence`.

    The path goes through these states and one more, "no task", whose probability is `threshold`
    throughout. Censored volumes, which are NaN, favour no state.
    """
    support = np.column_stack([probabilities, np.full(len(probabilities), threshold)])
    support[np.isnan(support).any(axis=1)] = 0
    episodes, first = [], 0
    for state, stretch in itertools.groupby(_best_path(support, _SWITCH_COST_S / timing.tr_s)):
        count = len(list(stretch))
        if state < len(states) and states[state] != REST:
            own = confidence[first : first + count, state]
            if not np.isnan(own).all():
                onset_s = round(timing.start_s + first * timing.tr_s - delay_s, 4)
                event = Event(onset_s, round(count * timing.tr_s, 4), states[state])
                episodes.append((event, float(np.nanmean(own))))
        first += count
    return episodes


def overlap_scores(detected: Sequence[Event], true: Sequence[Event]) -> dict[str, Any]:
    """Each true event's best intersection over union with an episode of its class; 0 if missed."""
    best, overlaps_an_event = np.zeros(len(true)), set()
    for i, j in _overlapping(true, detected):
        a, b = true[i], detected[j]
        if (shared_s := min(a.end_s, b.end_s) - max(a.onset_s, b.onset_s)) > 0:
            best[i] = max(best[i], shared_s / (a.duration_s + b.duration_s - shared_s))
            overlaps_an_event.add(j)
    return {
        "mean_iou": float(best.mean()) if len(true) else None,
        "n_true": len(true),
        "n_found": int((best >= 0.5).sum()),
        "n_detected": len(detected),
        "n_false": len(detected) - len(overlaps_an_event),
    }


def _overlapping(first: Sequence[Event], second: Sequence[Event]) -> Iterator[tuple[int, int]]:
    """Sweep through the onsets, and pair each event with the other side's that are under way."""
    sides = (first, second)
    onsets = sorted((e.onset_s, side, i) for side in (0, 1) for i, e in enumerate(sides[side]))
    begun: dict[tuple[int, str], list[int]] = defaultdict(list)
    for onset_s, side, i in onsets:
        condition = sides[side][i].condition
        others = begun[1 - side, condition]
        others[:] = [j for j in others if sides[1 - side][j].end_s > onset_s]
        yield from ((j, i) if side else (i, j) for j in others)
        begun[side, condition].append(i)


def _best_path(support: Array, switch_cost: float) -> list[int]:
    """The Viterbi path: the states with the most support in all, less a cost for each switch."""
    totals, states = np.zeros(support.shape[1]), np.arange(support.shape[1])
    came_from = []
    for row in support:
        stays = totals >= totals.max() - switch_cost
        came_from.append(np.where(stays, states, totals.argmax()))
        totals = np.where(stays, totals, totals.max() - switch_cost) + row
    path = [int(totals.argmax())]
    for step in reversed(came_from[1:]):
        path.append(int(step[path[-1]]))
    return path[::-1]
