"""Whose each result is, and of which session and run, from its path alone.

Where a name could be read in two ways, the one that keeps a person together is taken.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fmridecode.sources.layouts.first_levels.base import Tool

_APART = r"(?i)(?<![a-z\d]){}(?![a-z\d])"
_BIDS_SUBJECT = re.compile(_APART.format(r"sub-([a-z\d]+)"))
_SUBJECT = re.compile(r"(?i)((?:sub|subj|subject|participant)[-_ ]?\d+)")
_RUN = re.compile(r"(?i)(?:(?<![a-z])(?:run|scan|block|series)[-_ ]?|(?<=[\W_])r)(\d+)(?![a-z\d])")
_SESSION = re.compile(
    _APART.format(
        r"(?:ses-([a-z\d]+)|(?:sess?|session|day|visit|wave)[-_ ]?(\d+)|"
        r"(pre|post|baseline|followup))"
    )
)
_TASK = re.compile(_APART.format(r"task-([a-z\d]+)"))
# A code such as 101, C03 or pat_12, and whatever follows it.
_CODE = re.compile(r"(?i)((?:[a-z]+[-_]?)?\d{2,}|[a-z]\d)(\D.*)?")
_NUMBERED_WORD = re.compile(r"(?i)([a-z]{3,})[-_]?\d")
# Names of folders that hold a model, and of those that hold a group of subjects.
_MODEL = re.compile(
    r"(?i)(model|glm|stats?|results?|analys[ie]s|spm|fsl|feat|afni|func|ffx|(1st|first)[\W_]*level|"
    r"level|smooth|unsmooth|lss|lsa|fir|locali[sz]er)([\W_\d].*)?"
)
_GROUP = re.compile(
    r"(?i)patients?|controls?|healthy|young|old(er)?|adults|children|hc|(group|site|cohort).*"
)

Parts = tuple[str, ...]


@dataclass(frozen=True)
class ResultPath:
    """The parsed path of one result. `model` is the rest, without subject, session and run."""

    path: Path
    subject: str
    session: str | None
    run: str | None
    task: str | None
    model: str
    # Whether the path marks the subject as one, as `sub-01` does, so that none was guessed.
    is_named: bool


def parse_paths(tool: Tool, data: Path, results: Sequence[Path]) -> list[ResultPath]:
    root = data if data.is_dir() and data not in results else data.parent
    places = [tool.place_of(result) for result in results]
    paths = [p.relative_to(root).parts if p.is_relative_to(root) else () for p in places]
    bare = [tuple(map(_bare, parts)) for parts in paths]
    named = [_named_subject((*parts, root.name, root.parent.name)) for parts in paths]
    guessed = _guessed_subjects(
        [own for own, name in zip(bare, named, strict=True) if not name], root
    )
    is_flat = all(len(parts) == 1 for parts in paths)
    if tool.models_one_run and is_flat and _are_numbered_runs(set(guessed.values())):
        guessed = dict.fromkeys(guessed, _only_subject(root, bare))
    parsed = []
    for result, parts, names, name in zip(results, paths, bare, named, strict=True):
        subject = name or guessed[names]
        text = "/".join((root.name, *parts) if len(results) == 1 else parts)
        text = _without(text, subject)  # who may be called r01
        session, task, runs = _SESSION.search(text), _TASK.search(text), _RUN.findall(f"/{text}")
        rest = (re.sub(r"[\s,]+", "_", _without(part, subject).strip(" ._-")) for part in names)
        parsed.append(
            ResultPath(
                result,
                subject,
                session and next(filter(None, session.groups())),
                runs[-1] if runs else None,
                task and task[1].lower(),
                "-".join(filter(None, rest)).lower(),
                name is not None,
            )
        )
    return parsed


def _named_subject(parts: Parts) -> str | None:
    matches = (*map(_BIDS_SUBJECT.search, parts), *map(_SUBJECT.match, parts))
    return next((match[1] for match in matches if match), None)


def _bare(part: str) -> str:
    """Without its run and session, and without what afni_proc.py adds to a subject's folder."""
    return _RUN.sub("", _SESSION.sub("", part.removesuffix(".results"))).strip(" ._-")


def _without(text: str, subject: str) -> str:
    return re.sub(rf"(?i)(?<![a-z\d])(sub-)?{re.escape(subject)}(?!\d)", "", text)


def _guessed_subjects(paths: list[Parts], root: Path) -> dict[Parts, str]:
    """By the first part of the paths that varies and can be a person's."""
    if not paths:
        return {}
    depths, only = _people_depths(paths), _only_subject(root, paths)
    are_codes = any(_CODE.fullmatch(part) for parts in paths for part in parts)
    if re.fullmatch(r"(?i)[sp]\d+", root.name) and not are_codes:  # such as s01/faces.feat
        return dict.fromkeys(paths, root.name)
    names = {
        parts: next((parts[n] for n in depths if n < len(parts) and _may_be_person(parts[n])), "")
        for parts in paths
    }
    people = _people_in(set(names.values()) - {""})
    return {parts: people.get(name, only) for parts, name in names.items()}


def _are_numbered_runs(names: set[str]) -> bool:
    """One word with single digits, such as faces1.feat and faces2.feat."""
    stems = {match and match[1] for match in map(_NUMBERED_WORD.fullmatch, names)}
    return len(names) > 1 and len(stems) == 1 and None not in stems


def _people_depths(paths: list[Parts]) -> list[int]:
    """The depths at which names vary. Codes that each lie under one folder outrank that folder.

    So HC/101/task.feat is of subject 101. The codes of anna/1001.feat may be those of her scans.
    """
    places: dict[int, set[Parts]] = defaultdict(set)
    for parts in paths:
        for depth in range(len(parts)):
            places[depth].add(parts[: depth + 1])
    names = {depth: Counter(place[-1] for place in own) for depth, own in sorted(places.items())}
    varying = [depth for depth, own in names.items() if len(own) > 1]
    for depth in varying:
        if all(_CODE.fullmatch(name) and _may_be_person(name) for name in names[depth]):
            above = {name for place in places[depth] for name in place[:-1]}
            has_results_below = any(len(parts) > depth + 1 for parts in paths)
            is_grouped = any(_GROUP.fullmatch(name) or name.isupper() for name in above)
            if max(names[depth].values()) == 1 and (has_results_below or is_grouped):
                return [depth, *varying]
            break
    return varying


def _people_in(names: set[str]) -> dict[str, str]:
    """One person may have several names: 101_a and 101_b, or anna_1 and anna_2."""
    codes = {name: match[1] if (match := _CODE.fullmatch(name)) else name for name in names}
    if 1 < len(set(codes.values())) < len(names):
        return codes
    pairs = [re.fullmatch(r"(.+)[-_. ](.+)", name) for name in names]
    if all(pairs):
        stems, endings = (Counter(pair[side] for pair in pairs if pair) for side in (1, 2))
        # The same long numbers after a few words are people in groups, as in pat_01 and con_01.
        are_codes = all(len(end) > 1 and end.isdecimal() for end in endings)
        if (
            len(stems) > 1
            and min(endings.values()) > 1
            and not (are_codes and len(stems) <= len(endings))
        ):
            return {pair[0]: pair[1] for pair in pairs if pair}
    return {name: name for name in names}


def _may_be_person(name: str) -> bool:
    return bool(name) and not (_MODEL.fullmatch(name) or _GROUP.fullmatch(name))


def _only_subject(root: Path, paths: list[Parts]) -> str:
    """Where no part of the paths tells subjects apart, the nearest that could be a person's."""
    shared = [own[0] for own in zip(*paths, strict=False) if len(set(own)) == 1]
    candidates = (*shared, _bare(root.name), _bare(root.parent.name))
    return next(filter(_may_be_person, candidates), root.name)
