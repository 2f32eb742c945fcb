"""The window rule. This is its only implementation; docs/inputs.md states it in words."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar

import numpy as np

from fmridecode.errors import counted, listed
from fmridecode.records import REST, UNLABELLED, Array, Event, Run, Timing, Window
from fmridecode.samples.class_checks import merge_hint, overlap_warning
from fmridecode.sources.events.volume_labels import stretches_as_events

# A time within 1 ms of a boundary is on it. The last digit absorbs floating-point error.
TOLERANCE_S = 1e-3 + 1e-9


@dataclass(frozen=True)
class Rule:
    """How runs become samples: here, windows. Maps and betas are windows of one stored row."""

    delay_s: float
    block: int
    merge_gap_s: float | None = None
    rest: bool = False
    # Whether an event shorter than the block gives one window, or none.
    keep_short: bool = True
    # Rest was chosen as a condition: it is unlabelled time only if no event has that label.
    rest_is_chosen: bool = False
    # With a continuous target, conditions only choose events, and are no classes.
    continuous: bool = False
    standardize_within: str | None = None
    # Whether a sample's values depend on the conditions of its run's other events. Such samples
    # decode even from noise if one run is both trained and tested on.
    uses_labels: bool = False
    # Whether a run without events gives all its windows, or none.
    keeps_unlabelled: bool = False

    noun: ClassVar[str] = "window"
    has_delay: ClassVar[bool] = True
    has_labels: ClassVar[bool] = True
    # What to do about windows that overlap.
    shortening: ClassVar[str] = "Use a shorter --block, --samples lsa"
    time_split_fault: ClassVar[str] = (
        "Each of these LSS betas was estimated with the labels of its whole run, so a split by "
        "time would decode even noise. Open the runs with split='time', which makes LSS blind to "
        "labels, or use --samples lsa."
    )

    def cut(self, run: Run) -> Cut:
        if self.keeps_unlabelled and not (run.events or run.other_events):
            return UnlabelledRule(0.0, self.block).cut(run)
        events = class_events(run, self.merge_gap_s)
        if self.rest:
            labelled = merged([*run.events, *run.other_events], self.merge_gap_s)
            events = sorted([*events, *_rest(labelled, run.timing, self)])
        cut = Cut(events)
        censored, block = run.confounds.censored, self.block
        for number, event in enumerate(events):
            span = covered(event, run.timing, self.delay_s)
            count = len(span) // block or int(self.keep_short)
            # Only the windows inside the run are listed, however long the event claims to be.
            inside = range(
                max(0, -(span.start // block)), min(count, (run.n_volumes - span.start) // block)
            )
            cut.dropped["outside_run"] += count - len(inside)
            for first in (span.start + index * block for index in inside):
                if censored.isdisjoint(range(first, first + block)):
                    leeway = _leeway(first, block, span, run)
                    cut.windows.append(
                        Window(run.name, number, event.condition, first, block, leeway)
                    )
                else:
                    cut.dropped["censored"] += 1
        return cut

    @property
    def stated_delay_s(self) -> float | None:
        return self.delay_s if self.has_delay else None

    def unit_of(self, run: Run) -> str:
        """The run or the subject among whose samples the features are z-scored."""
        return run.subject if self.standardize_within == "subject" else run.name

    def doubts(self, runs: Sequence[Run], windows: Sequence[Window]) -> Iterator[str | None]:
        yield overlap_warning(windows, self.block)
        if len(trs := sorted({round(run.tr, 3) for run in runs})) > 1:
            yield f"The runs have different TRs ({listed(trs)} s), so blocks differ in length."
        if self.merge_gap_s is None and not self.continuous:
            yield merge_hint(runs)

    def check_folds(self, runs: Sequence[Run], folds: Iterable[Mapping[str, list[str]]]) -> None:
        """Refuse folds, given as each part's runs, in which this kind of sample would leak."""

    def advice(self, run: Run) -> str:
        """What to check where no sample is left."""
        return (
            f"Check --block ({self.block}), --hrf-delay ({self.delay_s:g} s), any --scrub and the "
            f"TR ({run.tr:g} s) against the onsets and the {run.n_volumes} volumes."
        )

    def times_s(self, run: Run) -> Array | None:
        """When in the run each of its stored rows is, if that is known."""
        return np.arange(run.n_volumes) * run.tr

    def like_samples(self, run: Run, series: Array) -> Array:
        """A series with a row per volume, such as head motion, in the rows that samples are of."""
        return series

    def __str__(self) -> str:
        return f" of {counted(self.block, 'volume')}"


@dataclass(frozen=True)
class UnlabelledRule(Rule):
    """Windows side by side from the start of each run, which is their one event."""

    has_delay = False
    has_labels = False

    def cut(self, run: Run) -> Cut:
        whole = Event(run.timing.start_s, run.n_volumes * run.tr, UNLABELLED)
        rule = Rule(0.0, self.block, keep_short=False)
        return rule.cut(replace(run, events=(whole,), other_events=()))

    def doubts(self, runs: Sequence[Run], windows: Sequence[Window]) -> Iterator[str | None]:
        return iter(())

    def advice(self, run: Run) -> str:
        return f"Check --block ({self.block}) and any --scrub against its {run.n_volumes} volumes."


@dataclass
class Cut:
    """A run's windows, the events that their numbers refer to, and what was dropped."""

    events: list[Event]
    windows: list[Window] = field(default_factory=list)
    dropped: Counter[str] = field(default_factory=Counter)


def covered(event: Event, timing: Timing, delay_s: float) -> range:
    """The volumes with `onset + delay <= t < end + delay`, which may lie outside the run."""

    def first_at_or_after(time_s: float) -> int:
        return math.ceil((time_s + delay_s - timing.start_s - TOLERANCE_S) / timing.tr_s)

    return range(first_at_or_after(event.onset_s), first_at_or_after(event.end_s))


def class_events(run: Run, gap_s: float | None) -> list[Event]:
    """The run's merged events. One that is of no class still keeps its neighbours apart."""
    classes = {event.condition for event in run.events}
    return [
        event
        for event in merged([*run.events, *run.other_events], gap_s)
        if event.condition in classes
    ]


def merged(events: Iterable[Event], gap_s: float | None) -> list[Event]:
    """Join successive events of one condition. Another event between them keeps them apart."""
    joined: list[Event] = []
    latest: dict[str, int] = {}
    for event in sorted(events):
        index = latest.get(event.condition)
        if gap_s is not None and index is not None:
            last = joined[index]
            pause_s = event.onset_s - last.end_s
            interrupted = any(
                other.onset_s < event.onset_s and other.end_s >= last.end_s
                for other in joined[index + 1 :]
            )
            if pause_s <= TOLERANCE_S or (pause_s <= gap_s + TOLERANCE_S and not interrupted):
                joined[index] = last.joined(event)
                continue
        latest[event.condition] = len(joined)
        joined.append(event)
    return joined


def _rest(labelled: Sequence[Event], timing: Timing, rule: Rule) -> list[Event]:
    """Stretches of at least one block that no event covers and no window uses."""
    labels = np.full(timing.n_volumes, REST, dtype=object)
    for event in labelled:
        span = covered(event, timing, rule.delay_s)
        labels[max(span.start, 0) : max(span.stop, span.start + rule.block, 0)] = UNLABELLED
    return [
        replace(stretch, onset_s=stretch.onset_s - rule.delay_s)
        for stretch in stretches_as_events(labels.tolist(), timing)
        if stretch.duration_s >= rule.block * timing.tr_s
    ]


def _leeway(first: int, block: int, span: range, run: Run) -> range:
    """The first volumes to which jitter may move a window: in its event, and not censored."""
    censored = run.confounds.censored
    low = max(span.start, 0, *(volume + 1 for volume in censored if volume < first))
    high = min(span.stop, run.n_volumes, *(volume for volume in censored if volume > first))
    return range(low, max(first, high - block) + 1)
