"""Choosing runs."""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from fmridecode.config.loading import flag
from fmridecode.config.settings import SourceSettings
from fmridecode.errors import InputError, listed
from fmridecode.records import Run
from fmridecode.sources.listing import RunFiles, plain_label

_LABELS: dict[str, Callable[[Run | RunFiles], list[str | None]]] = {
    "subjects": lambda run: [run.subject],
    "sessions": lambda run: [run.session],
    "runs": lambda run: [run.run_label, run.name],
}
SELECTORS = tuple(name for kind in _LABELS for name in (kind, f"exclude_{kind}"))
R = TypeVar("R", bound=Run | RunFiles)


def select(runs: Sequence[R], choices: Mapping[str, Sequence[str]]) -> list[R]:
    """A name that matches nothing is refused: a typo must not keep a bad subject in."""
    kept = set(range(len(runs)))
    for option in SELECTORS:
        if names := choices.get(option):
            labels = _LABELS[option.removeprefix("exclude_")]
            matched = _matching([labels(run) for run in runs], names, option)
            kept = kept - matched if option.startswith("exclude_") else kept & matched
    return [runs[index] for index in sorted(kept)]


def by_stage(settings: SourceSettings) -> tuple[dict[str, list[str]], dict[str, list[str]]]:
    """What to select among files, and then among the chunks that they turn out to hold."""
    files = settings.model_dump(include=set(SELECTORS))
    chunks = {"exclude_runs": [name for name in settings.exclude_runs if "#" in name]}
    files["exclude_runs"] = [name for name in settings.exclude_runs if "#" not in name]
    if any("#" in name for name in settings.runs):
        chunks["runs"] = files.pop("runs")
    return files, chunks


def _matching(labels: list[list[str | None]], names: Sequence[str], option: str) -> set[int]:
    plain = [[plain_label(label) for label in run if label] for run in labels]
    matched: set[int] = set()
    for name in names:
        wanted = plain_label(name)
        hits = {i for i, run in enumerate(plain) if wanted in run}
        # A pattern's zeros count, where it matches as it is written: 01* is not 1*.
        pattern = re.sub(r"^(sub|ses|run)-(?=[^/_]*$)", "", name)
        hits = hits or {
            i for i, run in enumerate(labels) if fnmatch.filter(filter(None, run), pattern)
        }
        hits = hits or {i for i, run in enumerate(plain) if fnmatch.filter(run, wanted)}
        if not hits:
            choices = dict.fromkeys(next(filter(None, run), "none") for run in labels)
            raise InputError(
                f"{flag(option)} {name} matches nothing. There are: {listed(choices)}."
            )
        matched |= hits
    return matched
