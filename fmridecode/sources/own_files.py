"""Files of which each subject has their own: `{subject}` in a path stands for the name."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Collection
from pathlib import Path

from fmridecode.config.panels import flag
from fmridecode.config.settings import Settings
from fmridecode.config.values import SUBJECT, is_own
from fmridecode.errors import InputError, listed
from fmridecode.sources.bids_names import BidsFile
from fmridecode.sources.folders import has_wildcards, wildcards_as_regex
from fmridecode.sources.images.atlases import mask_files
from fmridecode.sources.listing import Findings, subject_key
from fmridecode.sources.registration import is_own_space

OPTIONS = ("mask", "mesh", "parcellate", "rank_by", "atlas")
_NAMED = re.compile(r"(?i)sub-[a-z]*\d[a-z\d]*|sub(j|ject)?\d+")
_WORDS = re.compile(r"[_./]")
# So many of a file's folders may name its subject, as in sub-01/ses-1/anat/FILE.
_NAMING_FOLDERS = 3


def own_options(settings: Settings) -> list[str]:
    """The settings whose paths have `{subject}`."""
    return [name for name in OPTIONS if any(map(is_own, _paths(settings, name)))]


def for_subject(settings: Settings, subject: str) -> Settings:
    """With that subject's own files."""
    own = {
        name: [own_file(path, subject, name) for path in _paths(settings, name)]
        for name in own_options(settings)
    }
    return settings.replace(**{n: paths if n == "mesh" else paths[0] for n, paths in own.items()})


def own_file(template: Path, subject: str, option: str) -> Path:
    """The file that names the subject, with or without `sub-` and leading zeros."""
    if not is_own(template):
        return template
    bare = subject.removeprefix("sub-")
    for name in (subject, bare, f"sub-{bare}"):
        if _exists(path := Path(str(template).replace(SUBJECT, name))):
            return path
    names = [name for name in _names_in(template) if subject_key(name) == subject_key(subject)]
    if len(names) != 1:
        raise InputError(
            f"{flag(option)} has no file of subject {subject}: "
            f"{str(template).replace(SUBJECT, subject)} does not exist. Add it, or leave the "
            "subject out with --exclude-subjects."
        )
    return Path(str(template).replace(SUBJECT, names[0]))


def without_subject(region: str, subject: str, template: Path) -> str:
    """The name of a subject's own mask, in which `sub-01_FFA` is the same as `sub-02_FFA`."""
    words, is_in_pattern = _WORDS.split(region), SUBJECT in template.name and "*" in template.name
    for at, word in enumerate(words if len(words) > 1 else ()):
        # Otherwise it may be the region's own, as in lh_S1 or Vis_10.
        is_meant = is_in_pattern or word.startswith("sub") or (not at and word == subject)
        if is_meant and subject_key(word) == subject_key(subject):
            return "_".join(words[:at] + words[at + 1 :])
    return region


def check_shared(path: Path, option: str, subjects: Collection[str], findings: Findings) -> None:
    """A file that serves everyone must not be one subject's, or be several subjects'."""
    fix = f"For each subject's own, put {SUBJECT} in the path"
    if "*" in str(path.parent) and not path.parent.exists():
        example = re.sub(r"(?<=sub-)\*|(?<=/)\*(?=/)", SUBJECT, str(path))
        raise InputError(f"{flag(option)} {path} has * in a folder's name. {fix}: {example}")
    subjects, files = set(subjects), mask_files(path) or [path]
    named = {subject_key(name): (name, file) for file in files if (name := _owner(file, subjects))}
    if len(named) < 2 and not (named and len(subjects) > 1):
        return
    name, file = next(iter(named.values()))
    space = BidsFile.parse(file).entities.get("space", "native")
    if len(named) == 1 and (not is_own_space(space) or re.search(r"^mask\.|brain", file.name)):
        findings.warn(f"It is named for one subject, and serves all. {fix}.", file.name)
        return
    example = str(path)
    if files != [path] and name in file.name:
        before, _, after = file.name.partition(name)
        example = str(file.with_name(f"{'*' if before else ''}{before[-1:]}{name}{after[:1]}*"))
    example = re.sub(rf"(?<![^/_.]){re.escape(name)}(?![^/_.])", SUBJECT, example)
    raise InputError(
        f"{flag(option)} {path} is named for {listed((own for own, _ in named.values()), 4)}, and "
        f"every subject would be decoded in it. {fix}, as in '{example}'. If it is meant for all, "
        "give it a name without a subject."
    )


def _owner(path: Path, subjects: Collection[str]) -> str | None:
    """The subject whom a path names: in BIDS's way, or just as the study spells one."""
    folders = [re.split(r"[.]|_(?!\d)", each.name)[0] for each in path.parents[:_NAMING_FOLDERS]]
    for name in (*_WORDS.split(path.name), *folders):
        # A short name may well be a region's, such as S1 or 17.
        is_subject = len(name) > 2 and name in subjects and not (name.isdecimal() and len(name) < 4)
        is_in_bids = name.startswith("sub-") and name[4:] in subjects
        if is_subject or is_in_bids or _NAMED.fullmatch(name):
            return name
    return None


def _paths(settings: Settings, name: str) -> list[Path]:
    value = getattr(settings, name)
    return value if isinstance(value, list) else [value] if value else []


def _exists(path: Path) -> bool:
    """A path may also be a pattern, or pick one map of its file."""
    file = re.sub(r"\[[^]]+\]$|,\d+$", "", str(path))
    if any(map(os.path.lexists, (str(path), file, f"{file}.HEAD"))):
        return True
    return has_wildcards(path.name) and any(path.parent.glob(path.name))


def _names_in(template: Path) -> set[str]:
    """What `{subject}` stands for in the files and folders that there are."""
    depth = next(n for n, part in enumerate(template.parts) if SUBJECT in part)
    folder, part = Path(*template.parts[:depth]), template.parts[depth]
    pattern = re.compile("(.+?)".join(map(wildcards_as_regex, part.split(SUBJECT))))
    matches = map(pattern.fullmatch, glob.glob("*", root_dir=folder))
    names = {match[1] for match in matches if match}
    return {name for name in names if _exists(Path(str(template).replace(SUBJECT, name)))}
