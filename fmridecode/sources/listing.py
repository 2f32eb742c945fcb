"""What a layout finds for each run, before any of the run's files is opened."""

from __future__ import annotations

import itertools
import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from natsort import natsort_keygen

from fmridecode._runtime.text import escaped
from fmridecode.errors import Problems, condensed, counted, listed
from fmridecode.sources.tables import Table, column_key

natural_key = natsort_keygen(key=str)
# In place of a subject, for what holds only while several subjects are taken together.
TOGETHER = "all subjects together"
_ORDER = itertools.count()


@dataclass(frozen=True)
class RunFiles:
    name: str
    subject: str
    bold: tuple[Path, ...]
    # A table of events or of labels per volume, or a file of FSL's or AFNI's for each condition.
    events: Path | Table | Mapping[str, Path] | None = None
    confounds: Path | Table | None = None
    mask: Path | None = None
    meshes: tuple[Path, ...] = ()
    sidecars: tuple[Path, ...] = ()
    tr_s: float | None = None
    # The protocol's TR and where it comes from. It stands in for a header that has none.
    usual_tr: tuple[float, str] | None = None
    task: str | None = None
    session: str | None = None
    run_label: str | None = None
    group: str | None = None
    # Further columns of a manifest and of the participants, which each of the run's events gets.
    # A missing cell is empty.
    columns: Mapping[str, str] = field(default_factory=dict, compare=False)
    # Which version of the acquisition this is, such as its space. All runs must agree.
    variant: str = ""
    # A fault of this run alone. It counts only if the run is selected.
    problem: str | None = None
    onset_unit: str | None = None
    # The runs that have the same events file, with this one among them.
    peers: tuple[RunFiles, ...] = field(default=(), repr=False, compare=False)
    # The raw image of a derivative, if the events are timed by it.
    raw: Path | None = None
    denoised: bool = False
    # Evidence of slice-time correction, for when no sidecar states it: what fMRIPrep's logs say,
    # whether its version never stated it, and whether raw sidecars could give SliceTiming.
    slice_timed: bool | None = None
    is_early_fmriprep: bool = False
    has_raw_sidecars: bool = False

    def cell(self, column: str | None) -> str | None:
        """The run's cell in one of its `columns`, however that is spelt; `None` if it has none."""
        key = column and column_key(column)
        return next((cell for name, cell in self.columns.items() if column_key(name) == key), None)

    @property
    def events_path(self) -> Path | None:
        if isinstance(self.events, Mapping):
            return next((path.parent for path in self.events.values()), None)
        return self.events.path if isinstance(self.events, Table) else self.events


class _Note(NamedTuple):
    """A warning, a count of what was dropped for a `reason`, or both."""

    order: int
    message: str = ""
    about: str | None = None
    reason: str = ""
    amount: int = 0
    # What was dropped, if the message is to end with the total.
    noun: str = ""


@dataclass
class Findings:
    """What reading a study has to tell the user, and which subject each part concerns."""

    problems: Problems = field(default_factory=Problems)
    # The plain names of every listed subject, chosen or not, and of their family.
    families: dict[str, str] = field(default_factory=dict)
    # The tables of families and of participants that were used.
    personal_tables: list[Path] = field(default_factory=list)
    # By condition, where its events have no duration.
    without_duration: dict[str, list[str]] = field(default_factory=dict)
    # Of first levels: the tool, the statistic, and the regressors that were taken and left out.
    first_levels: dict[str, Any] = field(default_factory=dict)
    # By run, a manifest's further cells that may tell its scan from another, such as the day.
    occasions: dict[str, tuple[str | None, ...]] = field(default_factory=dict)
    # The runs whose TR nobody stated, by their names.
    timed_by_header: set[str] = field(default_factory=set)
    # By the name of a run or of a file of maps, the subject whom a warning about it concerns.
    owners: dict[str, str] = field(default_factory=dict)
    # By subject. Those under `None` concern every subject.
    _notes: dict[str | None, list[_Note]] = field(default_factory=dict)
    _subject: str | None = None

    def about(self, subject: str) -> Findings:
        """A view of these findings, in which all that is noted concerns one subject."""
        return replace(self, _subject=subject)

    def warn(self, message: str, about: object = None) -> None:
        """Note a warning. One that holds for many runs is given once, with their names."""
        self._add(_Note(next(_ORDER), message, None if about is None else str(about)))

    def drop(
        self, reason: str, count: int, warning: str = "", about: object = None, noun: str = ""
    ) -> None:
        """Count what was left out, and warn if any was. With a `noun`, the total is said too."""
        if count:
            name = None if about is None else str(about)
            self._add(_Note(next(_ORDER), warning, name, reason, count, noun))

    def of_subject(self, subject: str) -> Findings:
        """A copy with what opening this subject alone would have given."""
        notes = [*self._notes.get(None, ()), *self._notes.get(subject, ())]
        return replace(self, problems=Problems(), owners={}, _notes={None: notes})

    def copy(self) -> Findings:
        return replace(self, _notes={subject: list(own) for subject, own in self._notes.items()})

    @property
    def dropped(self) -> dict[str, int]:
        totals: Counter[str] = Counter()
        for note in self._in_order():
            totals[note.reason] += note.amount
        return dict(+totals)

    @property
    def warnings(self) -> list[str]:
        alike = defaultdict(list)
        for note in self._in_order():
            alike[note.message].append(note)
        return condensed(_worded(notes) for message, notes in alike.items() if message)

    def _add(self, note: _Note) -> None:
        subject = self._subject or self.owners.get(note.about or "")
        self._notes.setdefault(subject, []).append(note)

    def _in_order(self) -> list[_Note]:
        return sorted(itertools.chain(*self._notes.values()))


def _worded(notes: list[_Note]) -> str:
    text, noun = notes[0].message, notes[0].noun
    if noun:
        text = f"{text} {counted(sum(note.amount for note in notes), noun)}."
    names = dict.fromkeys(note.about for note in notes if note.about is not None)
    return escaped(f"{listed(names, 3)}: {text}" if names else text)


def relative_name(path: Path, root: Path) -> str:
    return Path(os.path.relpath(path, root)).as_posix()


def folded(text: str) -> str:
    """Without the differences of case, and of the full-width letters of East Asian keyboards."""
    return unicodedata.normalize("NFKC", text).casefold()


def plain_label(label: str) -> str:
    """The form in which `sub-01`, `01`, `1.0` and `1` are the same."""
    label = re.sub(r"^(sub|ses|run)-|(?<=\d)\.0+$", "", folded(label))
    return re.sub(r"(?<![\d.])0+(?=\d)", "", label)


def subject_key(name: str) -> str:
    """The form in which `sub-01`, `Subject_1` and `1` are one person, and `anna.` is `Anna`."""
    name = re.sub(r"^(sub(j|ject)?|participant)[\W_]*(?=\d)|^sub[-_]", "", plain_label(name))
    # A mark between two digits is part of a number, as in 1.2.
    return re.sub(r"(?<!\d)[\W_]+|[\W_]+(?!\d)", "", name) or name
