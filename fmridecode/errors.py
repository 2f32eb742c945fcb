"""The exceptions that fmridecode raises on purpose."""

from __future__ import annotations

import difflib
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

_MOST_LISTED = 40
_MOST_REPEATS = 3
_FILE = re.compile(r"(?<!\S)(?!n/a)\S*(?:[/\\]|\w\.[a-zA-Z])\S*")


class FmridecodeError(Exception):
    """A failure whose message is written for the user, who needs no traceback."""


class InputError(FmridecodeError, ValueError):
    """A fault in the input or the call. The command line exits with status 2."""


class MixedSpacesError(InputError):
    """The subjects have different features, so that each can only be decoded alone."""


class FeedError(FmridecodeError, RuntimeError):
    """The prefetch process, a server or a loader stopped delivering data."""


class LoaderError(FmridecodeError):
    """A custom loader raised, or returned something that is not one sample per window."""


class TrainingError(FmridecodeError, RuntimeError):
    """Training could not go on."""


class Problems:
    """Gathers input faults, so that one message can report all of them."""

    def __init__(self) -> None:
        self._messages: dict[str, None] = {}
        self.count = 0

    def add(self, message: str) -> None:
        self.count += 1
        self._messages[message] = None

    @contextmanager
    def collect(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self.add(str(error))

    def raise_any(self, advice: str = "") -> None:
        messages = condensed(self._messages)
        if len(messages) == 1:
            raise InputError(f"{messages[0]} {advice}".strip())
        if messages:
            lines = "".join(f"- {message}\n" for message in messages[:_MOST_LISTED])
            raise InputError(f"The study has {len(messages)} problems:\n{lines}{advice}".strip())


def condensed(messages: Iterable[str]) -> list[str]:
    """Merge the messages that differ only in their files and numbers, if there are many."""
    alike = defaultdict(list)
    for message in messages:
        alike[re.sub(r"\d+", "", _FILE.sub("", message))].append(message)
    said = []
    for first, *others in alike.values():
        if len(others) < _MOST_REPEATS:
            said += [first, *others]
            continue
        known = _FILE.findall(first)
        files = (next((f for f in _FILE.findall(m) if f not in known), "") for m in others)
        names = [name.rstrip(",:.") for name in dict.fromkeys(files) if name]
        which = f" ({listed(names, 3)})" if names else ""
        said.append(f"{first} The same holds {len(others)} more times{which}.")
    return said


def listed(names: Iterable[object], most: int = _MOST_LISTED) -> str:
    """Join names for a message, and count the ones that do not fit."""
    texts = [str(name) for name in names]
    more = f" and {len(texts) - most} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + more if texts else "none"


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence suggesting the nearest choice, with a space before it, or nothing."""
    near = difflib.get_close_matches(word, list(choices), n=1)
    return f" Did you mean '{near[0]}'?" if near else ""


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
