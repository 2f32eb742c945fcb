"""Finding a tool's results under a folder, and whose they are, from their paths alone."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from fmridecode.errors import InputError
from fmridecode.sources.folders import HOLDS_RUNS, contents
from fmridecode.sources.layouts.first_levels.base import Tool

_DEEPEST = 6
# What FEAT and FreeSurfer keep in these is no further result.
_NOT_SEARCHED = (".feat", ".gfeat", ".ica", "freesurfer")
_APART = r"(?<![a-z\d]){}(?![a-z\d])"
_BIDS_SUBJECT = re.compile(_APART.format(r"sub-([a-z\d]+)"), re.IGNORECASE)
_SUBJECT = re.compile(
    _APART.format(r"((?:sub|subj|subject|participant)[-_ ]?\d+[a-z]?|[sp]\d{2,})"), re.IGNORECASE
)
RUN = re.compile(r"(?i)(?:(?<![a-z])run[-_ ]?|(?<![a-z\d])r)(\d+)(?![a-z\d])")
_SESSION = re.compile(_APART.format(r"(?:ses-([a-z\d]+)|sess?(?:ion)?[-_ ]?(\d+))"), re.IGNORECASE)
_TASK = re.compile(_APART.format(r"task-([a-z\d]+)"), re.IGNORECASE)
# Names of folders that hold a model, or a group of subjects, and so are no subject's.
_NO_PERSON = re.compile(
    r"(?i)(model|glm|stats?|results?|analys[ie]s|spm|fsl|feat|afni|func|ffx|(1st|first)[\W_]*level|"
    r"level|smooth|unsmooth|lss|lsa|fir|locali[sz]er)([\W_\d].*)?|(patients|controls|group.*|site.*)"
)


@dataclass(frozen=True)
class Found:
    """One result. `model` is what is left of its path without the subject, session and run."""

    path: Path
    subject: str
    session: str | None
    run: str | None
    task: str | None
    model: str
    # Whether the path says in so many words that this is a subject.
    is_named: bool


def holds_results(tool: Tool, data: Path) -> bool:
    return next(results_under(tool, data), None) is not None


def results_under(tool: Tool, data: Path) -> Iterator[Path]:
    """`data` may also be one result's own file."""
    if not data.is_dir():
        yield from (path for path in tool.results_in(data.parent, [data]) if path == data)
        return
    seen, level = {os.path.realpath(parent) for parent in data.parents}, [data]
    for _ in range(_DEEPEST + 1):
        below = []
        for folder in level:
            if (real := os.path.realpath(folder)) in seen:
                continue
            seen.add(real)
            try:
                folders, files = contents(folder)
            except InputError:
                if folder == data or HOLDS_RUNS.search(folder.name):
                    raise
                continue
            yield from tool.results_in(folder, files)
            below += [] if folder.name.endswith(_NOT_SEARCHED) else folders
        level = below


def identified(tool: Tool, data: Path, results: Sequence[Path]) -> list[Found]:
    """The subject is a part of the path that is named as one, or else the first that varies."""
    root = data if data.is_dir() and data not in results else data.parent
    places = [tool.place_of(result) for result in results]
    parts = [p.relative_to(root).parts if p.is_relative_to(root) else () for p in places]
    owner = next(filter(None, map(_subject_in, (root.name, root.parent.name))), None)
    names = [[_bare(part) for part in own] for own in parts]
    varying = _varying_depths(names)
    found = []
    for result, own, bare in zip(results, parts, names, strict=True):
        named = next(filter(None, map(_subject_in, own)), None) or owner
        people = (bare[n] for n in varying if n < len(bare) and _may_be_person(bare[n]))
        subject = named or next(people, None) or _only_subject(root, names)
        text = "/".join((root.name, *own) if len(results) == 1 else own)
        session, task, runs = _SESSION.search(text), _TASK.search(text), RUN.findall(text)
        if not named:  # a subject who is called r01 is no run
            runs = [run for run in runs if f"r{run}" != subject.lower()]
        rest = (_without(part, subject) for part in bare)
        found.append(
            Found(
                result,
                subject,
                session and (session[1] or session[2]),
                runs[-1] if runs else None,
                task and task[1].lower(),
                "-".join(filter(None, rest)).lower(),
                named is not None,
            )
        )
    return found


def _subject_in(part: str) -> str | None:
    match = _BIDS_SUBJECT.search(part) or _SUBJECT.match(part)
    return match and match[1]


def _bare(part: str) -> str:
    """Without its run and session, and without what afni_proc.py adds to a subject's folder."""
    run = RUN if re.search(r"(?i)run|[\W_]r\d", part) else _SESSION
    return run.sub("", _SESSION.sub("", part.removesuffix(".results"))).strip(" ._-")


def _without(part: str, subject: str) -> str:
    name = re.compile(_APART.format(rf"(sub-)?{re.escape(subject)}"), re.IGNORECASE)
    return re.sub(r"[\s,]+", "_", name.sub("", part).strip(" ._-"))


def _varying_depths(names: list[list[str]]) -> list[int]:
    values = defaultdict(set)
    for own in names:
        for depth, name in enumerate(own):
            values[depth].add(name)
    return [depth for depth, distinct in sorted(values.items()) if len(distinct) > 1]


def _may_be_person(name: str) -> bool:
    return bool(name) and not _NO_PERSON.fullmatch(name)


def _only_subject(root: Path, names: list[list[str]]) -> str:
    """Where no part of the paths tells subjects apart, the nearest that could be a person's."""
    shared = [name for name in names[0] if all(name in own for own in names)]
    candidates = (*shared, *(_bare(folder.name) for folder in (root, root.parent)))
    return next(filter(_may_be_person, candidates), root.name)
