"""Events that several runs share: each run gets its own rows and no others, on its own clock."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from fmridecode.errors import InputError, listed
from fmridecode.records import Array, Event, Run, Timing
from fmridecode.sources.bids_names import BidsFile
from fmridecode.sources.events.timing_checks import n_late
from fmridecode.sources.listing import Findings, RunFiles, plain_label
from fmridecode.sources.subject_tables import SESSION_COLUMNS
from fmridecode.sources.tables import Table, column_key

# Each field of a run, and what tables call it.
_HEADINGS = {
    "subject": ("subject", "participant_id", "subject_id", "participant", "subj", "sub", "subid"),
    "session": SESSION_COLUMNS,
    "task": ("task",),
    "run_label": ("run", "run_id", "runs", "run_number", "run_num"),
}
_ONE_CLOCK = "seem to count from the first run's start. Give each run onsets from its own start."


def with_peers(runs: Sequence[RunFiles]) -> list[RunFiles]:
    """Tell each run which runs have the same events as it has."""
    sharing = defaultdict(list)
    for run in runs:
        sharing[_source(run)].append(run)
    peers = {source: tuple(group) for source, group in sharing.items()}
    return [replace(run, peers=peers[_source(run)]) if run.events else run for run in runs]


def _source(run: RunFiles) -> object:
    return tuple(run.events.values()) if isinstance(run.events, dict) else run.events_path


def own_rows(
    table: Table, run: RunFiles, timing: Timing, label_column: str | None, findings: Findings
) -> Table:
    if _is_own(run):
        return table
    whole, named = table, BidsFile.parse(table.path).entities
    for field, headings in _HEADINGS.items():
        column, kind = table.find(*headings), field.removesuffix("_label")
        if not column or column == table.find(label_column or "trial_type") or kind[:3] in named:
            continue
        present = set(_plain(whole, column)) - {""}
        ours = plain_label(getattr(run, field) or "")
        theirs = {plain_label(getattr(peer, field) or "") for peer in run.peers}
        values, onsets = _plain(table, column), table.numbers("onset")
        in_turn = _in_turn(values, onsets)
        # Its values may be the blocks of one run, unless they name the runs that share it.
        if not (len(theirs) > 1 and theirs & present):
            blocks = field != "subject" and in_turn and not (onsets >= timing.end_s).any()
            if len(present) < 2 or blocks or field == "task":
                continue
        if "" in values:
            raise table.fault(list(values).index(""), f"'{column}' names no {kind}. Fill it in.")
        if ours not in values:
            raise InputError(
                f"{table.path} holds the events of several {kind}s, or of another: its column "
                f"'{column}' has {listed(sorted(set(values)), 8)}, and the {kind} of {run.name} is "
                f"{ours or 'not given'}. Give each run its own file, or its `{kind}` in a manifest."
            )
        own = onsets[values == ours]
        later = field != "subject" and in_turn and np.nanmin(own) > np.nanmin(onsets)
        if later and (len(own) > 2 or (own >= timing.end_s).any()):
            raise InputError(f"{table.path}: the onsets of each '{column}' {_ONE_CLOCK}")
        findings.drop("event_of_another_run", len(values) - len(own))
        findings.warn(f"Each run takes only its own rows, by '{column}'.", table.path.name)
        table = table.only(values == ours)
    return table


def _is_own(run: RunFiles) -> bool:
    """Whether the file's BIDS name says that it is this run's alone."""
    named = BidsFile.parse(run.events_path).entities if run.events_path else {}
    said = "run" in named or run.run_label is None
    return "sub" in named and "task" in named and said and len(run.peers) < 2


def _plain(table: Table, column: str) -> Array:
    return np.array([plain_label(text or "") for text in table.texts(column)])


def _in_turn(values: Array, onsets: Array) -> bool:
    """Whether each value's events are over before those of the next one start."""
    timed = (values != "") & ~np.isnan(onsets)
    parts = [onsets[timed & (values == value)] for value in set(values[timed])]
    spans = sorted((part.min(), part.max()) for part in parts)
    return all(a[1] < b[0] for a, b in itertools.pairwise(spans))


def check_one_design(
    events: Sequence[Event], run: RunFiles, timing: Timing, chosen: Iterable[str]
) -> None:
    """Refuse several runs' events: classes overlap widely, but not within one column's values."""
    n_shared, n_covered = _coverage(events, timing)
    if _is_own(run) or 4 * n_shared <= n_covered:
        return
    filtered = set(map(column_key, chosen))
    for column in dict.fromkeys(name for event in events for name in event.columns):
        parts = defaultdict(list)
        for event in events:
            parts[event.columns.get(column)].append(event)
        classes = [{event.condition for event in part} for part in parts.values()]
        if (
            len(set.intersection(*classes)) > 1
            and 10 * sum(_coverage(part, timing)[0] for part in parts.values()) <= n_shared
            and column_key(column) not in filtered
        ):
            raise InputError(
                f"{run.events_path} puts {n_shared} of {n_covered} volumes under two classes, and "
                f"its column '{column}' tells them apart, as if it held several subjects or runs. "
                f"Head that column `subject` or `run`, or choose rows with --where {column}=…"
            )


def _coverage(events: Iterable[Event], timing: Timing) -> tuple[int, int]:
    """How many volumes lie under several classes, and under any."""
    covered: dict[str, Array] = defaultdict(lambda: np.zeros(timing.n_volumes, dtype=bool))
    for event in events:
        first, stop = (math.ceil(time_s / timing.tr_s) for time_s in (event.onset_s, event.end_s))
        covered[event.condition][max(first, 0) : max(stop, first + 1, 0)] = True
    counts = np.sum(list(covered.values()), axis=0)
    return int(np.sum(counts > 1)), int(np.sum(counts > 0))


def check_clocks(read: Sequence[tuple[RunFiles, list[Run]]]) -> None:
    """Events that a subject's runs share must fit into the longest of them."""
    sharing: dict[object, list[Run]] = defaultdict(list)
    for files, runs in read:
        if sum(peer.subject == files.subject for peer in files.peers) > 1:
            sharing[_source(files), files.subject] += runs
    for runs in filter(None, sharing.values()):
        run = max(runs, key=lambda run: run.timing.end_s)
        late = n_late(run)
        if 4 * late >= len(run.events) > 0:
            raise InputError(
                f"{run.events_path} serves several runs, and {late} of its {len(run.events)} "
                f"onsets lie past the end of the longest, at {run.timing.end_s:g} s. If the TR is "
                f"right, they {_ONE_CLOCK}"
            )
