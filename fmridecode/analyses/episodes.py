"""From each volume's class probabilities to episodes, and their overlap with true events."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from fmridecode.records import REST, Array, Event, Timing

# A change of state costs as much as this many seconds of being wrong by one in probability.
_SWITCH_COST_S = 0.5


def find_episodes(
    probabilities: Array, classes: Sequence[str], timing: Timing, delay_s: float, threshold: float
) -> list[tuple[Event, float]]:
    """Viterbi decoding into events, less the delay, each with its mean probability.

    The path goes through the classes and one more state, "no task", whose probability is
    `threshold` throughout. Censored volumes, which are NaN, favour no state.
    """
    support = np.column_stack([probabilities, np.full(len(probabilities), threshold)])
    support[np.isnan(support).any(axis=1)] = 0
    episodes, first = [], 0
    for state, stretch in itertools.groupby(_best_path(support, _SWITCH_COST_S / timing.tr_s)):
        count = len(list(stretch))
        if state < len(classes) and classes[state] != REST:
            own = probabilities[first : first + count, state]
            if not np.isnan(own).all():
                onset_s = round(timing.start_s + first * timing.tr_s - delay_s, 4)
                event = Event(onset_s, round(count * timing.tr_s, 4), classes[state])
                episodes.append((event, float(np.nanmean(own))))
        first += count
    return episodes


def overlap_scores(detected: Sequence[Event], true: Sequence[Event]) -> dict[str, Any]:
    """Each true event's best intersection over union with an episode of its class; 0 if missed."""
    table = np.array([[_iou(event, episode) for episode in detected] for event in true])
    table = table.reshape(len(true), len(detected))
    best = table.max(axis=1, initial=0)
    return {
        "mean_iou": float(best.mean()) if len(true) else None,
        "n_true": len(true),
        "n_found": int((best >= 0.5).sum()),
        "n_detected": len(detected),
        "n_false": int((table.max(axis=0, initial=0) == 0).sum()),
    }


def _iou(a: Event, b: Event) -> float:
    shared = min(a.end_s, b.end_s) - max(a.onset_s, b.onset_s)
    if a.condition != b.condition or shared <= 0:
        return 0.0
    return shared / (a.duration_s + b.duration_s - shared)


def _best_path(support: Array, switch_cost: float) -> list[int]:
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
