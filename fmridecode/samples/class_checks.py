"""Warnings about classes that look like an accident."""

from __future__ import annotations

import itertools
import re
import shlex
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from fmridecode._runtime.files import PLAIN_NUMBER
from fmridecode.config.settings import Settings
from fmridecode.errors import listed
from fmridecode.records import REST, UNLABELLED, Run, Window

_MOST_NUMBERED_CLASSES = 6
_MERGE_HINT_GAP_S = 2.0
# With more of a run in one class, too little is left to stand for its baseline.
_MOST_OF_A_RUN = 0.8


def class_warnings(classes: Sequence[str], rest_is_added: bool) -> Iterator[str]:
    if len(classes) == 1:
        yield (
            f"There is only one class, '{classes[0]}', so nothing to tell apart. Add --rest to "
            "decode it against unlabelled time, or name another column with --label-column."
        )
    if len(classes) > _MOST_NUMBERED_CLASSES and all(map(PLAIN_NUMBER.fullmatch, classes)):
        yield (
            f"The labels are {len(classes)} numbers, and each is a class of its own. "
            "If they are amounts, predict their column with --target."
        )
    for a, b in look_alikes(classes, rest_is_added):
        yield (
            f"The labels '{a}' and '{b}' differ only by punctuation or case, and are kept "
            f"apart. If they are one, add --rename {shlex.quote(f'{b}={a}')}."
        )


def look_alikes(classes: Sequence[str], rest_is_added: bool) -> Iterator[tuple[str, str]]:
    """Pairs of labels that differ only by punctuation or case. The first of each is a class."""
    spellings = defaultdict(list)
    for name in dict.fromkeys([*classes, REST, UNLABELLED]):
        # A mark between two digits is part of a number.
        spellings[re.sub(r"(?<!\d)[\W_]|[\W_](?!\d)", "", name.casefold())].append(name)
    for letters, names in spellings.items():
        for a, b in itertools.combinations(names, 2):
            signed = a.replace("+", "-") == b.replace("+", "-") or PLAIN_NUMBER.fullmatch(letters)
            plain = b not in classes and a.casefold() == letters and not rest_is_added
            if letters and not (signed or plain or a == "na"):
                yield a, b


def overlap_warning(windows: Sequence[Window], block: int) -> str | None:
    overlapping: set[int] = set()
    pairs: Counter[str] = Counter()
    order = sorted(range(len(windows)), key=lambda i: (windows[i].run, windows[i].first_volume))
    for i, j in itertools.pairwise(order):
        a, b = windows[i], windows[j]
        if a.run == b.run and b.first_volume < a.first_volume + a.n_volumes:
            overlapping |= {i, j}
            pairs[" with ".join(sorted((a.condition, b.condition)))] += 1
    if not overlapping:
        return None
    fix = "--conditions or --where can choose among them"
    if block > 1:
        fix = "a smaller --block overlaps less"
    return (
        f"{len(overlapping)} windows overlap a window of another event "
        f"({listed((pair for pair, _ in pairs.most_common()), 4)}). They are kept; "
        f"{fix}. For events this close, "
        "GLM betas separate the responses better: try --samples lss."
    )


def merge_hint(runs: Sequence[Run]) -> str | None:
    close = Counter(
        a.condition == b.condition and b.onset_s - a.end_s <= _MERGE_HINT_GAP_S
        for run in runs
        if len({event.condition for event in run.events}) > 1
        for a, b in itertools.pairwise(run.events)
    )
    if close[True] <= 0.75 * close.total():
        return None
    return (
        "The events are short trials that come in blocks of one condition. "
        f"To decode the blocks, add --merge-gap {_MERGE_HINT_GAP_S:g}."
    )


def erased_by_cleaning(runs: Sequence[Run], settings: Settings) -> str | None:
    """Each run loses its mean, and with it the mean of a class that fills the run."""
    column = settings.target
    classes = [{e.columns[column] if column else e.condition for e in run.events} for run in runs]
    if not (settings.standardize or settings.detrend) or len(set().union(*classes)) < 2:
        return None
    usual_share = statistics.median(map(_labelled_share, runs))
    if any(len(own) > 1 for own in classes) or usual_share <= _MOST_OF_A_RUN:
        return None
    cause = f"Each run has one value of {column}" if column else "Each run is all one class"
    return (
        f"{cause}, and cleaning removes each run's mean, which erases the difference between the "
        f"{'values' if column else 'classes'}' means. If the runs are on one scale, add "
        "--no-standardize --no-detrend."
    )


def weakened_by_detrending(runs: Sequence[Run], settings: Settings) -> str | None:
    """A step between two halves of a run is mostly a linear trend."""
    has_two = (len({e.condition for e in run.events}) == len(run.events) == 2 for run in runs)
    if not (settings.detrend and all(has_two) and min(map(_labelled_share, runs)) > 0.6):
        return None
    return (
        "Each run holds only two samples or blocks, so detrending removes most of the difference "
        "between the classes, which cannot be told from drift. --no-detrend keeps both."
    )


def _labelled_share(run: Run) -> float:
    return sum(max(event.duration_s, run.tr) for event in run.events) / (run.n_volumes * run.tr)
