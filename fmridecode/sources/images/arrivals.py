"""`Arrivals`: a run's files as a scanner writes them, each placed by the number in its name."""

from __future__ import annotations

import fnmatch
import os
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from fmridecode._runtime.progress import log
from fmridecode.errors import InputError, listed
from fmridecode.sources.folders import has_wildcards

# A hidden file, or one with another ending, may be a copy that is under way.
_NUMBERED_IMAGE = re.compile(r"(?i)(?!\.).*\d.*\.(nii|img|mgz|mgh|gii|head|npy)(\.gz)?")
_DICOM = (".dcm", ".ima")
# More volumes than this cannot be missing at the start, or in one stretch.
_MOST_MISSING_AT_FIRST, _MOST_MISSING = 100, 1000


@dataclass
class _File:
    name: str
    seen_s: float
    changed_s: float
    # Its size and time at the last look, and whether those were as at the look before.
    stamp: tuple[int, int] | None = None
    is_settled: bool = False


class Arrivals:
    """`source` is a folder, or a pattern in one.

    Volume 0 has the number `first`. By default that is 0 if such a file comes, and else 1.
    """

    def __init__(self, source: Path, first: int | None, wait_s: float) -> None:
        is_pattern = not source.is_dir() and has_wildcards(source.name)
        self._folder, self._pattern = (source.parent, source.name) if is_pattern else (source, "*")
        if not self._folder.is_dir():
            raise InputError(f"{self._folder} is not a folder. Give --watch the scanner's export.")
        self._first, self._wait_s = first, wait_s
        self._known: set[str] = set()
        self._unplaced: list[_File] = []
        self._waiting: dict[int, _File] = {}
        self._passed: dict[int, str] = {}
        # A name of the run, and which of its numbers counts the volumes. That takes two names.
        self._example: str | None = None
        self._counter, self._is_counter_known = -1, False
        self._has_dicom = False
        self.volume = 0
        self.last_seen_s: float | None = None

    def look(self, now_s: float) -> None:
        if not self._folder.is_dir():
            raise InputError(f"{self._folder} has gone while it was being watched.")
        names = set(fnmatch.filter(os.listdir(self._folder), self._pattern))
        for name in sorted(names - self._known):
            if _NUMBERED_IMAGE.fullmatch(name):
                self._unplaced.append(_File(name, now_s, now_s))
                self.last_seen_s = now_s
            elif name.lower().endswith(_DICOM) and not self._has_dicom:
                self._has_dicom = True
                log.warning("%s is DICOM, which is not read. Convert and realign it.", name)
        self._known |= names
        if self._unplaced and (self._example or self._begin(now_s)):
            self._place()
        for file in self._waiting.values():
            stamp = None
            with suppress(OSError):  # it was renamed or removed
                status = (self._folder / file.name).stat()
                stamp = status.st_size, status.st_mtime_ns
            file.is_settled = stamp == file.stamp
            if not file.is_settled:
                file.stamp, file.changed_s, self.last_seen_s = stamp, now_s, now_s

    @property
    def due(self) -> Path | None:
        """The next volume's file, if it is there and has stopped changing."""
        file = self._waiting.get(self.volume)
        return self._folder / file.name if file and file.is_settled else None

    @property
    def is_empty(self) -> bool:
        return not (self._waiting or self._unplaced)

    @property
    def is_placed(self) -> bool:
        """Whether every file that was seen has its volume."""
        return not self._unplaced

    def is_overdue(self, now_s: float) -> bool:
        """Whether a later volume has waited long enough, and the next one is not being written."""
        own = self._waiting.get(self.volume)
        if own and not (own.is_settled and now_s - own.changed_s >= self._wait_s):
            return False
        later = (file for volume, file in self._waiting.items() if volume > self.volume)
        return any(now_s - file.seen_s >= self._wait_s for file in later)

    def advance(self) -> None:
        if file := self._waiting.pop(self.volume, None):
            self._passed[self.volume] = file.name
        self.volume += 1

    def _begin(self, now_s: float) -> bool:
        """Fix the pattern of the names and the first number, once no earlier file is to come."""
        (form, count), *others = Counter(_form(f.name) for f in self._unplaced).most_common()
        names = [file.name for file in self._unplaced if _form(file.name) == form]
        counter = _counter_of(names)
        lowest = min(_numbers(name)[counter] for name in names)
        is_tied = bool(others) and others[0][1] == count
        is_first = lowest == (self._first or 0) and not is_tied
        if not is_first and now_s - self._unplaced[0].seen_s < self._wait_s:
            return False
        if is_tied:
            raise InputError(
                f"{self._folder} holds files named {form} and {others[0][0]}. Say which are the "
                "realigned volumes, as in --watch 'FOLDER/r*.nii'."
            )
        if self._first is None and lowest > _MOST_MISSING_AT_FIRST:
            raise InputError(
                f"The files in {self._folder} are numbered from {lowest}. If that is the run's "
                f"first volume, add --first {lowest}."
            )
        if self._first is None and lowest > 1:
            log.warning("The files start at %d, and are counted from 1. See --first.", lowest)
        if self._first is None:
            self._first = min(lowest, 1)
            log.info("Volume 0 is the file numbered %d. See --first.", self._first)
        self._example, self._counter, self._is_counter_known = names[0], counter, count > 1
        return True

    def _place(self) -> None:
        assert self._example is not None and self._first is not None
        files, self._unplaced = self._unplaced, []
        for file in files:
            if _form(file.name) != _form(self._example):
                log.warning("%s is not named like %s, and is ignored.", file.name, self._example)
                continue
            if not self._is_counter_known and file.name != self._example:
                numbers, counter = _numbers(self._example), _counter_of([self._example, file.name])
                self._first += numbers[counter] - numbers[self._counter]
                self._counter, self._is_counter_known = counter, True
            volume = _numbers(file.name)[self._counter] - self._first
            other = (
                self._waiting[volume].name if volume in self._waiting else self._passed.get(volume)
            )
            if other:
                names = listed([other, file.name])
                raise InputError(
                    f"{names} in {self._folder} are both volume {volume}. One stream is one run: "
                    "give --watch a pattern that matches only its files."
                )
            if volume < self.volume:
                log.warning(
                    "%s came after its turn, as volume %d, and is ignored.", file.name, volume
                )
            elif volume > self.volume + len(self._waiting) + len(files) + _MOST_MISSING:
                log.warning("%s is numbered far beyond the run, and is ignored.", file.name)
            else:
                self._waiting[volume] = file


def _form(name: str) -> str:
    return re.sub(r"\d+", "#", name)


def _numbers(name: str) -> list[int]:
    return list(map(int, re.findall(r"\d+", name)))


def _counter_of(names: list[str]) -> int:
    """Which number of the names has the most values, in the smallest steps; of equals, the last."""
    columns = list(zip(*map(_numbers, names), strict=True))

    def rank(index: int) -> tuple[int, int, int]:
        return len(set(columns[index])), min(columns[index]) - max(columns[index]), index

    return max(range(len(columns)), key=rank)
