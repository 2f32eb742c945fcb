"""`Design`: who is in a group test, what they are tested against, and who is exchangeable."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from fmridecode.analyses.group.questions import AGAINST, Question
from fmridecode.analyses.group.subjects import Subjects, as_runs
from fmridecode.config.settings import Settings, SplitSettings
from fmridecode.errors import InputError, counted, listed
from fmridecode.inference.covariates import FLAG, Covariates, is_category, standardised
from fmridecode.inference.exchangeability import Exchangeability
from fmridecode.inference.group_effects import Effect
from fmridecode.inference.schemes import Scheme
from fmridecode.sources.listing import plain_label
from fmridecode.sources.selection import select
from fmridecode.sources.tables import column_key
from fmridecode.targets.classes import Classes

SITE, DECODED = "site", "the decoded class"


@dataclass(frozen=True, eq=False)
class Design:
    """`values` are the subjects' groups or behaviour, by their names."""

    values: pd.Series
    effect: Effect
    # `None` where only signs can be flipped.
    scheme: Scheme | None
    site: str | None
    covariates: str | None
    left_out: dict[str, str]


def design_of(
    question: Question, settings: Settings, subjects: Subjects, scored: Sequence[str]
) -> Design:
    """Of those who have a score, are chosen by the settings, and have every column."""
    asked = settings.between or settings.correlate or ""
    columns = {asked: question.column(settings, subjects)}
    strata = _strata(settings, subjects, asked)
    columns |= strata
    for name in settings.covariates:
        if column_key(name) == column_key(asked):
            raise InputError(f"{FLAG} {name} is what is tested, so it cannot be allowed for too.")
        as_numbers = None if is_category(name) else subjects.numbers(name, FLAG)
        columns[name] = subjects.labels(name, FLAG) if as_numbers is None else as_numbers
    known = pd.DataFrame(columns).reindex(_chosen(settings, subjects, scored))
    gaps = known.isna()
    left_out = {name: f"no {row.idxmax()}" for name, row in gaps[gaps.any(axis=1)].iterrows()}
    known = known.dropna()
    if known.empty:
        raise InputError(
            f"No subject with a score has a value of {listed(columns)}. Check the table of "
            "participants, and that it spells the subjects as the result does: "
            f"{listed(scored, 4)}."
        )
    values, names = known[asked], list(known.index)
    table = pd.DataFrame({"subject": names, "run": names, "session": None, "event": 0})
    table = table.assign(condition=values.to_numpy(), **{AGAINST: values.to_numpy()})
    table["group"] = subjects.families[names].to_numpy()
    varying = [name for name in strata if known[name].nunique() > 1]
    if site := " and ".join(varying) or None:
        table[SITE] = known.groupby(varying).ngroup().to_numpy()
    target = question.target(values)
    design = Exchangeability.of(table, target or Classes(("",)), SplitSettings(split="subject"))
    if (count := design.families.max() + 1) < question.fewest_families:
        raise InputError(
            f"The test has {counted(count, 'unrelated subject')}, and needs at least "
            f"{question.fewest_families}. Choose more; or, if the result is of one split and so "
            "has only its test subjects, train with --folds."
        )
    sites = design.strata(site and SITE)[0]
    nuisance, covariates = np.eye(sites.max() + 1)[sites], None
    if settings.covariates:
        own = known[settings.covariates].assign(subject=names, run=names)
        covariates = Covariates.of(own, settings.covariates)
        nuisance = np.column_stack([nuisance, standardised(covariates.matrix(own))])
    effect = question.effect(values, nuisance, design.families, site is not None)
    if not effect.contrast().is_estimable:
        raise InputError(_why_no_test(asked, site, settings.covariates))
    scheme = design.scheme([], site and SITE) if target else None
    if scheme and site:
        scheme = replace(scheme, name=scheme.name.replace(f"'{SITE}'", f"'{site}'"))
    return Design(values, effect, scheme, site, str(covariates) if covariates else None, left_out)


def _strata(settings: Settings, subjects: Subjects, asked: str) -> dict[str, pd.Series]:
    """What subjects are compared within: `--permute-within`, or else a site; and their one class.

    A subject with one class scores that class's recall, which shows only the decoder's bias.
    """
    site, strata = settings.permute_within, {}
    if not site and asked and column_key(asked) != SITE and subjects.has_one_each(SITE):
        site = SITE
    if site:
        strata[site] = subjects.labels(site, "--permute-within")
    if asked and subjects.classes is not None:
        strata[DECODED] = subjects.classes
    return strata


def _chosen(settings: Settings, subjects: Subjects, scored: Sequence[str]) -> list[str]:
    everyone = as_runs(list(dict.fromkeys([*subjects.families.index, *scored])))
    choices = settings.model_dump(include={"subjects", "exclude_subjects"})
    kept = {run.subject for run in select(everyone, choices)}
    for column, wanted in settings.where.items():
        own = subjects.labels(column, "--where").dropna()
        if unknown := [w for w in wanted if plain_label(w) not in set(own.map(plain_label))]:
            raise InputError(
                f"--where {column}={unknown[0]} matches no subject. There are: "
                f"{listed(sorted(own.unique()))}."
            )
        kept &= set(own.index[own.map(plain_label).isin([*map(plain_label, wanted)])])
    return [name for name in scored if name in kept]


def _why_no_test(asked: str, site: str | None, covariates: Sequence[str]) -> str:
    if others := [*([site] if site else []), *covariates]:
        return (
            f"The design allows no valid test: '{asked}' cannot be told from {listed(others)}, or "
            "too few subjects are left once that is allowed for. It takes several subjects who "
            f"differ in '{asked}' and not in those."
        )
    return f"The design allows no valid test: '{asked}' differs in only one subject or family."
