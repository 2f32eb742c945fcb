"""Which of a folder's results are read: those of the chosen subjects and of one model."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from fmridecode._runtime.text import require_utf8
from fmridecode.config.settings import Settings
from fmridecode.errors import InputError
from fmridecode.sources.images.duplicates import alike
from fmridecode.sources.layouts.first_levels import base
from fmridecode.sources.layouts.first_levels.base import Tool
from fmridecode.sources.layouts.first_levels.finding import results_under
from fmridecode.sources.layouts.first_levels.naming import Found, identified
from fmridecode.sources.listing import RunFiles
from fmridecode.sources.selection import chosen_tasks, select

# The names of what is no sample, by the reason.
LeftOut = dict[str, list[str]]


def chosen_results(tool: Tool, data: Path, settings: Settings, left_out: LeftOut) -> list[Found]:
    found = _of_subjects(identified(tool, data, list(results_under(tool, data))), settings)
    found = _outermost(tool, _first_levels(tool, found, left_out), settings, left_out)
    return _of_task(tool, found, settings, data)


def _of_subjects(found: list[Found], settings: Settings) -> list[Found]:
    """Chosen before their designs are read, so that a faulty one can be left out."""
    for each in found:
        require_utf8(each.subject)
    named = [RunFiles(str(number), each.subject, ()) for number, each in enumerate(found)]
    choices = settings.model_dump(include={"subjects", "exclude_subjects"})
    return [found[int(run.name)] for run in select(named, choices)]


def _first_levels(tool: Tool, found: list[Found], left_out: LeftOut) -> list[Found]:
    """Where there are several models, those that are no first levels must not count as tasks."""
    if len({(each.model, each.task) for each in found}) < 2:
        return found
    kept, others = [], []
    for each in found:
        try:
            tool.read(each.path, tool.usual_statistic, None)
        except base.NoFirstLevelError as error:
            others.append((each, error))
            continue
        except InputError:  # which counts only if this model is chosen
            pass
        kept.append(each)
    for each, reason in others if kept else ():
        left_out[reason.what].append(tool.place_of(each.path).name)
    return kept or found


def _outermost(
    tool: Tool, found: list[Found], settings: Settings, left_out: LeftOut
) -> list[Found]:
    """A model in the folder of a subject's first level, such as a PPI, is derived from it."""
    places = {
        (each.subject, each.path.parent)
        for each in found
        if each.path.parent == tool.place_of(each.path)
    }
    outermost = []
    for each in found:
        is_within = any((each.subject, folder) in places for folder in each.path.parents[1:])
        if is_within and each.model not in settings.tasks:
            left_out["model within another"].append(each.path.parent.name)
        else:
            outermost.append(each)
    return outermost


def _of_task(tool: Tool, found: list[Found], settings: Settings, data: Path) -> list[Found]:
    """Where a subject has several models, `--task` chooses by what their paths call them."""
    if tool.models_one_run:  # without a number, the folder's name is the run's
        crowded = {each.subject for group in alike(found, scan_named) for each in group}
        found = [
            replace(each, run=each.model or None, model=each.task or "")
            if each.run is None and each.subject in crowded
            else each
            for each in found
        ]
    models, tasks = defaultdict(set), defaultdict(set)
    for each in found:
        models[each.subject].add(each.model)
        tasks[each.subject].add(each.task)
    is_by_model = any(len(models[subject]) > len(tasks[subject]) for subject in models)
    if is_by_model or set(settings.tasks) & {each.model for each in found}:
        found = [replace(each, task=each.model or "n/a") for each in found]
    chosen = chosen_tasks({each.task or "n/a" for each in found}, settings, data)
    return [each for each in found if (each.task or "n/a") in chosen]


def scan_named(each: Found) -> tuple[str | None, ...]:
    return each.subject, each.session, each.task, each.run
