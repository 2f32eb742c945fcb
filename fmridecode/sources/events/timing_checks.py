"""Events against their image: whatever shows that their times are in another unit or clock."""

from __future__ import annotations

import itertools
import math
import statistics
from collections import defaultdict
from collections.abc import Sequence

from fmridecode.config.settings import SourceSettings
from fmridecode.errors import InputError, listed
from fmridecode.records import Event, Run, Timing
from fmridecode.sources.listing import Findings

_ABORTED = "If the run was aborted, leave it out with --exclude-runs."
# Whole numbers that end within this share of the count of volumes may be volumes.
_NEAR_THE_COUNT = 0.12
_FEWEST_EVENTS = 4
# No stimulus is shorter in milliseconds, and few runs wait as long for their first event.
_SHORTEST_MS, _LONGEST_WAIT_S = 30, 30
_USUAL_MS, _SHORTEST_BLOCK_S = 100, 4


def check_times(
    events: Sequence[Event], timing: Timing, where: object, knows_unit: bool, findings: Findings
) -> None:
    """`events` are one run's, sorted."""
    late = [event.onset_s for event in events if event.onset_s >= timing.end_s]
    starts_late = bool(late) and _start_late(events, timing)
    if 2 * len(late) >= len(events) > 0 and max(late) > 20 * timing.end_s and not starts_late:
        raise InputError(
            f"{where}: {len(late)} of {len(events)} onsets lie past the run's end at "
            f"{timing.end_s:g} s, up to {max(late):g}. They may be in milliseconds (ms); give them "
            f"in seconds, or add --units ms. {_ABORTED}"
        )
    if not knows_unit and _count_volumes(events, timing):
        raise InputError(
            f"{where}: the times are whole numbers that end at {max(e.end_s for e in events):g}, "
            f"and the run has {timing.n_volumes} volumes in {timing.end_s:g} s. So they seem to be "
            "in volumes. Say which with --units scans or --units secs, or in a manifest's `units`."
        )
    if starts_late:
        raise InputError(
            f"{where}: the first event is at {events[0].onset_s:g} s, and {len(late)} of "
            f"{len(events)} start after the run's end at {timing.end_s:g} s. If the TR is right, "
            "their clock began before the scanner. Subtract the time of the first volume's "
            f"trigger. {_ABORTED}"
        )
    if len(late) > 0.1 * len(events):
        findings.warn(
            f"Over a tenth of the events start after the run ends. Check the TR. {_ABORTED}", where
        )
    if any(event.duration_s > 5 * timing.end_s for event in events):
        raise InputError(
            f"{where}: an event lasts far longer than the run's {timing.end_s:g} s. "
            f"Durations may be in milliseconds (ms); give them in seconds. {_ABORTED}"
        )
    if too_long := _overlapping_themselves(events):
        raise InputError(
            f"{where}: most events of '{too_long[0].condition}' last far beyond the onset of the "
            f"next, such as for {too_long[0].duration_s:g} s in a run of {timing.end_s:g} s. "
            "Durations may be in milliseconds (ms), or be offsets; give them in seconds."
        )


def check_events_fit(runs: Sequence[Run], option_tr_s: float | None, findings: Findings) -> None:
    """Refuse a TR under which most runs end before their events do. One such run was aborted.

    A header's TR is doubted from a tenth of the events on, and a stated one from half of them.
    """
    if option_tr_s is not None:
        return
    by_tr = defaultdict(list)
    for run in runs:
        by_tr[run.tr, run.name in findings.timed_by_header].append(run)
    for (tr_s, of_header), own in by_tr.items():
        most = 0.1 if of_header else 0.5
        short = [run for run in own if n_late(run) > most * len(run.events)]
        if 2 * len(short) > len(own) and (of_header or 2 * len(short) > len(runs)):
            run = short[0]
            raise InputError(
                f"{run.bold}: with the {'header' if of_header else 'stated'} TR "
                f"of {tr_s:g} s, {n_late(run)} of the {len(run.events)} events in "
                f"{run.events_path} start after the run's end at {run.timing.end_s:g} s. Give the "
                "true TR with --tr, even if it is this one and the scan was cut short."
            )


def n_late(run: Run) -> int:
    """How many of the run's events start after its end."""
    return sum(event.onset_s >= run.timing.end_s for event in run.events)


def check_durations_known(
    runs: Sequence[Run], settings: SourceSettings, findings: Findings
) -> None:
    """An event without a duration is an impulse, which one of a class's blocks must not become."""
    wanted = settings.named_conditions
    durations = defaultdict(list)
    for event in (event for run in runs for event in run.events if event.duration_s):
        durations[event.condition].append(event.duration_s)
    for condition, places in findings.without_duration.items():
        usual_s = statistics.median(durations[condition] or [0])
        if usual_s >= _SHORTEST_BLOCK_S and (condition in wanted or not settings.conditions):
            raise InputError(
                f"{listed(places, 3)}: a block of '{condition}' has no duration, where the others "
                f"last about {usual_s:g} s. Fill it in, with 0 for an impulse, or remove the row."
            )


def _count_volumes(events: Sequence[Event], timing: Timing) -> bool:
    """Whether the times are whole, and fill the run as volumes but not as seconds."""
    count = timing.n_volumes
    if len(events) < _FEWEST_EVENTS or abs(timing.tr_s - 1) < 1.5 * _NEAR_THE_COUNT:
        return False
    last = events[-1]
    if last.onset_s + last.duration_s / max(timing.tr_s, 1) > count or any(
        e.onset_s % 1 for e in events
    ):
        return False
    # An instant's stretch lasts until the next would have come.
    step = statistics.median(b.onset_s - a.onset_s for a, b in itertools.pairwise(events))
    end = last.end_s if last.duration_s > 1 else last.onset_s + step
    # Durations that are not whole are in seconds, which speaks for onsets in seconds too.
    reach = _NEAR_THE_COUNT / 2 if any(e.duration_s % 1 for e in events) else _NEAR_THE_COUNT
    return end >= (1 - reach) * count


def _start_late(events: Sequence[Event], timing: Timing) -> bool:
    """Whether the events would fit the run if they began with it."""
    first_s, last_s = events[0].onset_s, events[-1].onset_s
    is_late = first_s > timing.start_s + max(_LONGEST_WAIT_S, 0.1 * timing.end_s)
    return len(events) >= _FEWEST_EVENTS and is_late and last_s - first_s < timing.end_s


def _overlapping_themselves(events: Sequence[Event]) -> list[Event]:
    """The events of a condition, if most of them outlast the wait for the next one twice over."""
    by_condition: dict[str, dict[float, Event]] = defaultdict(dict)
    for event in events:
        by_condition[event.condition][event.onset_s] = event
    for own in by_condition.values():
        pairs = list(itertools.pairwise(own.values()))
        long = [
            a for a, b in pairs if a.duration_s >= max(_SHORTEST_MS, 2 * (b.onset_s - a.onset_s))
        ]
        if 2 * len(long) > len(pairs):
            return long
    # Where each condition comes once, only the others' onsets can tell.
    onsets = sorted({event.onset_s for event in events})
    span_s = onsets[-1] - onsets[0] if len(onsets) >= _FEWEST_EVENTS else math.inf
    long = [e for e in events if e.duration_s >= max(_USUAL_MS, 10 * span_s / len(onsets))]
    return long if 2 * len(long) > len(events) else []
