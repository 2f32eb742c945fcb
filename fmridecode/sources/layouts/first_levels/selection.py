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
from fmridecode.sources.layouts.first_levels.result_paths import ResultPath, parse_paths
from fmridecode.sources.layouts.first_levels.search import results_under
from fmridecode.sources.listing import RunFiles
from fmridecode.sources.selection import chosen_tasks, select

# The names of what is no sample, by the reason.
LeftOut = dict[str, list[str]]


def chosen_results(
    tool: Tool, data: Path, settings: Settings, left_out: LeftOut
) -> list[ResultPath]:
    results = _of_subjects(parse_paths(tool, data, list(results_under(tool, data))), settings)
    results = _outermost(tool, _first_levels(tool, results, left_out), settings, left_out)
    return _of_task(tool, results, settings, data)


def _of_subjects(results: list[ResultPath], settings: Settings) -> list[ResultPath]:
    """Chosen before their designs are read, so that a faulty one can be left out."""
    for result in results:
        require_utf8(result.subject)
    named = [RunFiles(str(number), result.subject, ()) for number, result in enumerate(results)]
    choices = settings.model_dump(include={"subjects", "exclude_subjects"})
    return [results[int(run.name)] for run in select(named, choices)]


def _first_levels(tool: Tool, results: list[ResultPath], left_out: LeftOut) -> list[ResultPath]:
    """Where there are several models, those that are no first levels must not count as tasks."""
    if len({(result.model, result.task) for result in results}) < 2:
        return results
    kept, others = [], []
    for result in results:
        try:
            tool.read(result.path, tool.usual_statistic, None)
        except base.NoFirstLevelError as error:
            others.append((result, error))
            continue
        except InputError:  # which counts only if this model is chosen
            pass
        kept.append(result)
    for result, reason in others if kept else ():
        left_out[reason.what].append(tool.place_of(result.path).name)
    return kept or results


def _outermost(
    tool: Tool, results: list[ResultPath], settings: Settings, left_out: LeftOut
) -> list[ResultPath]:
    """A model in the folder of a subject's first level, such as a PPI, is derived from it."""
    places = {
        (result.subject, result.path.parent)
        for result in results
        if result.path.parent == tool.place_of(result.path)
    }
    outermost = []
    for result in results:
        is_within = any((result.subject, folder) in places for folder in result.path.parents[1:])
        if is_within and result.model not in settings.tasks:
            left_out["model within another"].append(result.path.parent.name)
        else:
            outermost.append(result)
    return outermost


def _of_task(
    tool: Tool, results: list[ResultPath], settings: Settings, data: Path
) -> list[ResultPath]:
    """Where a subject has several models, `--task` chooses by what their paths call them."""
    if tool.models_one_run:  # without a number, the folder's name is the run's
        crowded = {result.subject for group in alike(results, _scan_named) for result in group}
        results = [
            replace(result, run=result.model or None, model=result.task or "")
            if result.run is None and result.subject in crowded
            else result
            for result in results
        ]
    models, tasks = defaultdict(set), defaultdict(set)
    for result in results:
        models[result.subject].add(result.model)
        tasks[result.subject].add(result.task)
    is_by_model = any(len(models[subject]) > len(tasks[subject]) for subject in models)
    if is_by_model or set(settings.tasks) & {result.model for result in results}:
        results = [replace(result, task=result.model or "n/a") for result in results]
    chosen = chosen_tasks({result.task or "n/a" for result in results}, settings, data)
    return [result for result in results if (result.task or "n/a") in chosen]


def _scan_named(result: ResultPath) -> tuple[str | None, ...]:
    """The scan that a result is of, as far as its path says."""
    return result.subject, result.session, result.task, result.run
