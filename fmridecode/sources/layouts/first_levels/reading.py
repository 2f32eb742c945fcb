"""From a tool's results to the table of maps that a user would have written by hand."""

from __future__ import annotations

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from fmridecode._runtime.text import reading
from fmridecode.config.settings import Settings
from fmridecode.errors import InputError, listed
from fmridecode.records import MapRun, Run
from fmridecode.sources.images.duplicates import alike
from fmridecode.sources.layouts.first_levels import base
from fmridecode.sources.layouts.first_levels.base import Estimate, FirstLevel, Tool
from fmridecode.sources.layouts.first_levels.result_paths import ResultPath
from fmridecode.sources.layouts.first_levels.selection import LeftOut, chosen_results
from fmridecode.sources.layouts.map_table import read_maps
from fmridecode.sources.listing import Findings, plain_label, relative_name
from fmridecode.sources.registration import why_apart
from fmridecode.sources.tables import Table

_COLUMNS = ["map", "index", "mask", "subject", "session", "task", "run", "condition", "stem"]
_NUMBERED = re.compile(r"(?i)(.*?\D)[\W_]*(?:trial[\W_]*)?\d+")
_RUN_IN_NAME = re.compile(r"(?i)(?<![a-z])(?:run|sess|session)[-_ ]?(\d+)")

Levels = list[tuple[ResultPath, FirstLevel]]


class _Listing(Table):
    """A table that no file holds, so a fault names its map and no line."""

    def fault(self, index: int, message: str) -> InputError:
        return InputError(f"{self.path.parent}, at {self.rows[index][1][0]}: {message}")


@reading()
def read_first_levels(
    tool: Tool, data: Path, settings: Settings, findings: Findings, partial: bool = False
) -> tuple[list[Run], Settings]:
    """No voxel is read. So a duplicate map is noticed only later, when the maps are read."""
    statistic = settings.statistic or tool.usual_statistic
    left_out: LeftOut = defaultdict(list)
    results = chosen_results(tool, data, settings, left_out)
    space = tool.space_of([result.path for result in results], statistic, settings.space)
    levels = _read(tool, results, statistic, space, findings, left_out)
    _check_scans(levels)
    root = data if data.is_dir() else data.parent
    rows = [row for result, level in levels for row in _rows(result, level, left_out)]
    if not rows:
        raise InputError(f"{data} has no {tool.nouns[statistic]} of a condition. See --statistic.")
    _check_runs(rows, root)
    table = _table(rows, root / f"({tool.name} first levels)", settings, findings)
    chosen = settings.replace(subjects=[], exclude_subjects=[], task=None)
    runs = _with_frames(read_maps(table, chosen, findings, partial)[0], rows)
    taken = _taken(rows, runs, left_out)
    findings.first_levels.update(
        tool=tool.name,
        statistic=statistic,
        maps=tool.nouns[statistic],
        space=space,
        results=[relative_name(result.path, root) for result, _ in levels],
        taken=dict(Counter(taken)),
        left_out={why: dict(Counter(names)) for why, names in left_out.items()},
    )
    return [replace(run, events_path=data) for run in runs], settings.or_else(statistic=statistic)


@dataclass(frozen=True)
class _Row:
    result: ResultPath
    level: FirstLevel
    estimate: Estimate
    condition: str
    run: str | None


def _read(
    tool: Tool,
    results: list[ResultPath],
    statistic: str,
    space: str | None,
    findings: Findings,
    left_out: LeftOut,
) -> Levels:
    levels, passed_over = [], []
    for result in results:
        try:
            level = tool.read(result.path, statistic, space)
        except base.NoFirstLevelError as error:
            passed_over.append(error)
            left_out[error.what].append(tool.place_of(result.path).name)
        except InputError as error:
            findings.problems.add(str(error))
        else:
            levels.append((result, level))
            for warning in level.warnings:
                findings.about(result.subject).warn(warning)
    findings.problems.raise_any(
        "To go on without a subject, use --exclude-subjects." if levels else ""
    )
    if passed_over and not levels:
        raise passed_over[0]
    if not levels:
        raise InputError("No first level is left. Check the selection.")
    return levels


def _check_scans(levels: Levels) -> None:
    """Two models of one scan share its noise, whatever their folders are called.

    Copies of one design say nothing, and neither do scripts that reuse a path for every subject.
    """
    for group in alike((pair for pair in levels if pair[1].scan), lambda pair: pair[1].scan):
        for (a, first), (b, second) in itertools.pairwise(group):
            is_told_apart = a.is_named and a.subject != b.subject
            is_numbered = a.run != b.run and all(str(result.run).isdecimal() for result in (a, b))
            if first.origin != second.origin and not (is_told_apart or is_numbered):
                raise InputError(
                    f"{a.path} and {b.path} are two models of one scan ({first.scan}). Their maps "
                    "share its noise, and would leak across a split. Give --data one of them, or "
                    "list the maps with their `run` in a table of maps."
                )


def _rows(result: ResultPath, level: FirstLevel, left_out: LeftOut) -> Iterator[_Row]:
    """A map's run is the model's own number, one in the map's name, or the one in the path."""
    for name, why in level.left_out:
        left_out[why].append(name)
    own_runs = {estimate.run for estimate in level.estimates} - {None}
    in_names = {_named_run(estimate.name) for estimate in level.estimates} - {None}
    for estimate in level.estimates:
        name, run = estimate.name, 1 if level.is_one_run else estimate.run
        # A name may repeat a run that is known, or tell those of a concatenated model apart.
        known = result.run or (estimate.run if len(own_runs) > 1 else None)
        number = _named_run(name)
        if number and (plain_label(str(known)) == number if known else len(in_names) > 1):
            name, run = _RUN_IN_NAME.sub("", name).strip(" ._-"), int(number)
        elif len(own_runs) > 1 and run is None:
            left_out[base.ACROSS_RUNS].append(name)
            continue
        label = None if run is None else str(run)
        if result.run is not None:
            label = f"{result.run}.{estimate.run}" if len(own_runs) > 1 else result.run
        yield _Row(result, level, estimate, name, label)


def _named_run(name: str) -> str | None:
    match = _RUN_IN_NAME.search(name)
    return plain_label(match[1]) if match and match[0] != name else None


def _check_runs(rows: Sequence[_Row], root: Path) -> None:
    def scan(row: _Row) -> tuple[str | None, ...]:
        return row.result.subject, row.result.session, row.result.task, plain_label(row.run or "")

    one_per_run = {(id(row.result), row.run): row for row in rows}.values()
    for group in alike(one_per_run, scan):
        paths = listed((relative_name(row.result.path, root) for row in group), 4)
        raise InputError(
            f"In {root}, {paths} are all the same run of subject {group[0].result.subject}. Keep "
            "one, or name the runs, as in run-1 and run-2."
        )


def _table(rows: Sequence[_Row], path: Path, settings: Settings, findings: Findings) -> Table:
    """Numbered names may be trials or levels, so `stem` has them without their numbers."""
    names = {row.condition for row in rows}
    stems = {n: match[1].strip(" ._-") if (match := _NUMBERED.fullmatch(n)) else n for n in names}
    n_stems = len(set(stems.values()))
    if 1 < n_stems <= len(names) / 2 and not (
        settings.label_column or settings.rename or settings.conditions
    ):
        findings.warn(
            f"The {len(names)} conditions are numbered like single trials of "
            f"{listed(sorted(set(stems.values())), 8)}. To decode those, add --label-column stem."
        )
    cells = [
        (
            relative_name(row.estimate.path, path.parent),
            row.estimate.index,
            row.level.mask and relative_name(row.level.mask, path.parent),
            *(row.result.subject, row.result.session, row.result.task, row.run),
            *(row.condition, stems[row.condition]),
        )
        for row in rows
    ]
    texts = [["" if cell is None else str(cell) for cell in own] for own in cells]
    used = [k for k in range(len(_COLUMNS)) if any(own[k] for own in texts)]
    if n_stems == len(names):  # `stem` would only repeat `condition`
        used.pop()
    lines = [(number, [own[k] for k in used]) for number, own in enumerate(texts, 1)]
    return _Listing(path, [_COLUMNS[k] for k in used], lines)


def _taken(rows: Sequence[_Row], runs: Sequence[Run], left_out: LeftOut) -> list[str]:
    """The condition of each map that is a sample after `--conditions` and the like."""
    images = (run.images[int(event.onset_s)] for run in runs for event in run.events)
    chosen = {(image.files[0], image.first_volume) for image in images}
    taken: list[str] = []
    for row in rows:
        is_chosen = (row.estimate.path, row.estimate.index or 0) in chosen
        (taken if is_chosen else left_out["not chosen"]).append(row.condition)
    return taken


def _with_frames(runs: list[Run], rows: Sequence[_Row]) -> list[Run]:
    """Refuse a subject's runs that each lie in their own space."""
    source = {row.estimate.path: row for row in rows}
    firsts: dict[str, tuple[MapRun, _Row]] = {}
    framed: list[Run] = []
    for run in runs:
        assert isinstance(run, MapRun)
        row = source[run.bold]
        framed.append(run := replace(run, frame=row.level.frame))
        first, first_row = firsts.setdefault(run.subject, (run, row))
        if run.frame is not None and (cause := why_apart(first, run)):
            raise InputError(
                f"{first_row.result.path} and {row.result.path} are in different spaces: {cause}. "
                "So a voxel is not the same place in both. Register the runs to one space, as "
                "featregapply does for FEAT's copes."
            )
    return framed
