"""What a layout finds for each run, before any of the run's files is opened."""

from __future__ import annotations

import os
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from natsort import natsort_keygen

from fmridecode.errors import Problems, condensed, listed
from fmridecode.sources.tables import Table

natural_key = natsort_keygen(key=str)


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
    # What to expect, and whose word that is. It stands in for a header that has no TR.
    usual_tr: tuple[float, str] | None = None
    task: str | None = None
    session: str | None = None
    run_label: str | None = None
    group: str | None = None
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
    # The conditions whose files are missing, so that time without an event need not be rest.
    unlabelled: tuple[str, ...] = ()
    # What tells of slice-time correction where no sidecar does: the word of fMRIPrep's logs, a
    # version that never said, and sidecars of the raw image, whose SliceTiming it would have used.
    slice_timed: bool | None = None
    is_early_fmriprep: bool = False
    has_raw_sidecars: bool = False

    @property
    def events_path(self) -> Path | None:
        if isinstance(self.events, Mapping):
            return next((path.parent for path in self.events.values()), None)
        return self.events.path if isinstance(self.events, Table) else self.events


@dataclass
class Findings:
    """What reading a study has to tell the user."""

    problems: Problems = field(default_factory=Problems)
    dropped: dict[str, int] = field(default_factory=dict)
    # The plain names of every listed subject, chosen or not, and of their family.
    families: dict[str, str] = field(default_factory=dict)
    family_tables: list[Path] = field(default_factory=list)
    # By run, a manifest's further cells that may tell its scan from another, such as the day.
    occasions: dict[str, tuple[str | None, ...]] = field(default_factory=dict)
    # The runs whose TR nobody stated, by their names.
    timed_by_header: set[str] = field(default_factory=set)
    _warnings: dict[str, dict[str, None]] = field(default_factory=dict)

    def warn(self, message: str, about: object = None) -> None:
        """Note a warning. One that holds for many runs is given once, with their names."""
        names = self._warnings.setdefault(message, {})
        if about is not None:
            names[str(about)] = None

    def drop(self, reason: str, count: int) -> None:
        if count:
            self.dropped[reason] = self.dropped.get(reason, 0) + count

    def add(self, other: Findings) -> None:
        for reason, count in other.dropped.items():
            self.drop(reason, count)
        self._warnings |= other._warnings

    @property
    def warnings(self) -> list[str]:
        noted = self._warnings.items()
        return condensed(f"{listed(names, 3)}: {text}" if names else text for text, names in noted)


def relative_name(path: Path, root: Path) -> str:
    return Path(os.path.relpath(path, root)).as_posix()


def folded(text: str) -> str:
    """Without the differences of case, and of the full-width letters of East Asian keyboards."""
    return unicodedata.normalize("NFKC", text).casefold()


def plain_label(label: str) -> str:
    """The form in which `sub-01`, `01`, `1.0` and `1` are the same."""
    label = re.sub(r"^(sub|ses|run)-|(?<=\d)\.0+$", "", folded(label))
    return re.sub(r"(?<![\d.])0+(?=\d)", "", label)
