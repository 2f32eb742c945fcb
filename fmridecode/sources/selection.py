"""Choosing runs."""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from fmridecode.config.panels import flag
from fmridecode.config.settings import Settings, SourceSettings
from fmridecode.errors import InputError, did_you_mean, listed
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


def chosen_tasks(present: set[str], settings: Settings, where: Path) -> set[str]:
    """Those that --task names. Without it, several are taken only if they are the classes."""
    choices = sorted(present)
    filters = {column.lower(): values for column, values in settings.hyperalign_on.items()}
    films = {name.lower() for name in filters.get("task", ())}
    if not settings.tasks and len(present - films) > 1 and not settings.tasks_as_classes:
        raise InputError(f"Choose a task of {where} with --task. It has: {listed(choices)}.")
    if settings.tasks in ([], ["all"]):
        return present
    for task in settings.tasks:
        if task not in present:
            raise InputError(
                f"No task '{task}' in {where}.{did_you_mean(task, choices)} "
                f"Choose --task from: {listed(choices)}."
            )
    return set(settings.tasks)


def of_task(runs: list[R], settings: Settings, where: Path) -> list[R]:
    tasks = chosen_tasks({run.task or "n/a" for run in runs}, settings, where)
    return [run for run in runs if (run.task or "n/a") in tasks]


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
