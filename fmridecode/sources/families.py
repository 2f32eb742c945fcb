"""Giving subjects their families, which a split keeps together."""

from __future__ import annotations

import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from fmridecode.config.settings import SourceSettings
from fmridecode.errors import InputError, listed
from fmridecode.sources.folders import tables_in
from fmridecode.sources.listing import Findings, RunFiles, plain_label, subject_key
from fmridecode.sources.subject_tables import SUBJECT_COLUMNS, folders_of_tables, respelt
from fmridecode.sources.tables import Table, find_table, read_table

FAMILY_COLUMNS = ("family_id", "family", "rel_family_id", "familyid", "fam_id", "famid")
# Under `family`, these are a family history.
_ANSWERS = {"yes", "no", "y", "n", "true", "false"}
_TABLES = (".tsv", ".csv", ".xlsx")
# Beside a manifest lie the events of every run, so only tables with such names are opened there.
_LIKELY_NAME = re.compile(r"(?i)participants|restricted|famil")
# A column with at least so many values, and usually so few subjects in each, looks like families.
_FEWEST_FAMILIES, _USUAL_FAMILY = 5, 3

F = TypeVar("F", bound=RunFiles)


def family_column(
    table: Table, subjects: Sequence[str | None], settings: SourceSettings, findings: Findings
) -> list[str | None]:
    """The families that a manifest or a table of maps gives for its own rows.

    A column headed `group` is an ordinary one, since it mostly holds patients and controls.
    """
    if column := table.find(*FAMILY_COLUMNS):
        if settings.groups is None:
            findings.families |= _pairs(table)
        return table.texts(column)
    column = table.find("group")
    if column and settings.groups is None and _look_like_families(subjects, table.texts(column)):
        raise InputError(
            f"{table.path}: the column '{column}' has many small groups. If they are families, "
            "which a split must keep together, head it `family`. If not, give it any other name."
        )
    return [None] * len(subjects)


def with_families(runs: list[F], settings: SourceSettings, findings: Findings) -> list[F]:
    """Give every run of a subject that subject's one family, or give no run any.

    They come from the first of `--groups`, the runs' own column and a table in the data's folder.
    """
    names = _one_spelling_each(runs)
    families: dict[str, set[str]] = defaultdict(set)
    if settings.groups is not None:
        tables = [respelt(_given_table(settings.groups, findings), names.values())]
    else:
        for run in runs:
            if run.group is not None:
                families[subject_key(run.subject)].add(run.group)
        tables = [] if families else _tables_beside(settings, names.values())
    if not (tables or families):
        return runs
    for table in tables:
        _add_families(table, families)
    if unclear := [name for key, name in names.items() if len(families[key]) != 1]:
        raise InputError(
            f"{listed(table.path for table in tables) if tables else 'The manifest'} gives no "
            f"family, or several, for the subjects {listed(unclear)}. Give each exactly one, or "
            "leave them out with --exclude-subjects."
        )
    findings.personal_tables += [table.path for table in tables]
    findings.families |= {key: plain_label(min(own)) for key, own in families.items() if own}
    # One family spelled two ways would be split in two.
    spelled: dict[str, str] = {}
    chosen = {key: spelled.setdefault(findings.families[key], min(families[key])) for key in names}
    return [replace(run, group=chosen[subject_key(run.subject)]) for run in runs]


def families_of(settings: SourceSettings, subjects: Collection[str]) -> dict[str, str]:
    """The families of a result's subjects, from the study's tables. No result stores them."""
    data = settings.data
    with suppress(InputError, OSError):
        if settings.groups is not None:
            table = read_table(settings.groups, SUBJECT_COLUMNS, (*FAMILY_COLUMNS, "group"))
            return _pairs(respelt(table, subjects))
        own = find_table(data, "subject", FAMILY_COLUMNS) if data and data.is_file() else None
        tables = [own] if own else _tables_beside(settings, subjects)
        return {name: family for table in tables for name, family in _pairs(table).items()}
    return {}


def is_hcp(run_names: Iterable[str]) -> bool:
    """Whether the runs are of the Human Connectome Project, which recruited twins and siblings."""
    return any("tfMRI_" in name for name in run_names)


def _one_spelling_each(runs: Sequence[RunFiles]) -> dict[str, str]:
    """Each subject's name, by its plain form."""
    spellings = defaultdict(set)
    for run in runs:
        spellings[subject_key(run.subject)].add(run.subject)
    for key, own in spellings.items():
        if len(names := own | spellings.get(f"s{key}" if key.isdecimal() else key, set())) > 1:
            raise InputError(
                f"The subjects {listed(sorted(names))} look like one person, who could land on "
                "both sides of a split. Spell them alike, or give them clearly different names."
            )
    return {key: min(names) for key, names in spellings.items()}


def _given_table(path: Path, findings: Findings) -> Table:
    table = read_table(path, SUBJECT_COLUMNS, (*FAMILY_COLUMNS, "group"))
    subjects, families = _columns(table)
    is_shared = len(set(families)) < len(set(subjects))
    if (
        not table.find(*FAMILY_COLUMNS)
        and is_shared
        and not _look_like_families(subjects, families)
    ):
        findings.warn(
            f"The column 'group' ({listed(sorted(set(filter(None, families))), 4)}) is taken for "
            "families, as --groups asks, so a model is trained on some of these groups and tested "
            "on others.",
            path.name,
        )
    return table


def _tables_beside(settings: SourceSettings, subjects: Collection[str]) -> list[Table]:
    """Tables in the data's folder, or of the participants, that give any of these a family."""
    tables, keys = [], set(map(subject_key, subjects))
    given = [settings.participants] if settings.participants else []
    for path in dict.fromkeys(given + (_candidates(settings.data) if settings.data else [])):
        try:
            table = find_table(path, SUBJECT_COLUMNS, FAMILY_COLUMNS)
        except InputError as error:
            is_empty = path.exists() and not path.stat().st_size
            if is_empty or not _LIKELY_NAME.search(path.name):
                continue
            raise InputError(f"{error} It may hold families, which a split must keep.") from None
        table = table and respelt(table, subjects)
        pairs = _pairs(table) if table else {}
        if table and pairs.keys() & keys and not _ANSWERS.issuperset(pairs.values()):
            tables.append(table)
    return tables


def _candidates(data: Path) -> list[Path]:
    return [
        path
        for folder in folders_of_tables(data)
        for path in tables_in(folder, _TABLES)
        if path != data and (data.is_dir() or _LIKELY_NAME.search(path.name))
    ]


def _pairs(table: Table) -> dict[str, str]:
    """Each subject's family, both in their plain forms."""
    rows = zip(*_columns(table), strict=True)
    return {subject_key(name): plain_label(family) for name, family in rows if name and family}


def _columns(table: Table) -> tuple[list[str | None], list[str | None]]:
    subject, family = table.find(*SUBJECT_COLUMNS), table.find(*FAMILY_COLUMNS, "group")
    return table.texts(str(subject)), table.texts(str(family))


def _add_families(table: Table, families: dict[str, set[str]]) -> None:
    """A subject who is listed without a family has no relative in the study."""
    rows = [(subject_key(s), family) for s, family in zip(*_columns(table), strict=True) if s]
    for subject, family in rows:
        families[subject].update([family] if family else [])
    for subject, _ in rows:
        families[subject] = families[subject] or {f"only {subject}"}


def _look_like_families(subjects: Sequence[str | None], groups: Sequence[str | None]) -> bool:
    members = {(subject, group) for subject, group in zip(subjects, groups, strict=True) if group}
    sizes = list(Counter(group for _, group in members).values())
    has_one_each = len(members) == len({subject for subject, _ in members})
    if len(sizes) < _FEWEST_FAMILIES or not has_one_each:
        return False
    return max(sizes) > 1 and statistics.median(sizes) <= _USUAL_FAMILY
