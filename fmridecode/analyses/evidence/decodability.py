"""Refusing a study that can be opened and inspected, but whose decoding would mean nothing."""

from __future__ import annotations

import re
import shlex
from collections import defaultdict

from fmridecode.errors import InputError, listed
from fmridecode.samples.class_checks import erased_by_cleaning, look_alikes
from fmridecode.study.study import Study


def check_decodable(study: Study, sees_coupling: bool) -> None:
    """A decoder that `sees_coupling` needs no difference between the classes' means."""
    settings, where = study.settings, study.settings.data or "The study"
    if not settings.needs_labels:
        raise InputError(
            f"{where} was opened with labels={settings.labels!r}, and decoding needs them. Drop it."
        )
    if settings.target is None and len(study.classes) < 2:
        raise InputError(
            f"{where} has only the class '{study.classes[0]}', and decoding needs two. Choose "
            "another --label-column or more --conditions, or add --rest."
        )
    if not sees_coupling and (cause := erased_by_cleaning(study.runs, settings)):
        raise InputError(
            f"{where}: {cause} To decode how features vary together, use a net or --model "
            "connectivity, and a longer --block."
        )
    if settings.standardize_within:
        _check_standardizing(study)
    if settings.target is None:
        _check_spellings(study)


def _check_standardizing(study: Study) -> None:
    """Z-scoring a run or a subject that has one label removes that label's pattern."""
    table, unit = study.samples.table, study.settings.standardize_within
    counts = table.groupby(unit)[study.settings.target or "condition"].nunique()
    flat = counts.index[counts < 2]
    # A rating that one person never varied costs the others nothing.
    if len(flat) == len(counts) or (len(flat) and study.settings.target is None):
        raise InputError(
            f"The {unit} {listed(flat, 3)} has only one label, whose pattern --standardize-within "
            f"{unit} would remove. Drop the option, or leave the {unit} out."
        )


def _check_spellings(study: Study) -> None:
    """Labels that look alike and never meet in a run are one class, in files of two spellings."""
    runs = defaultdict(set)
    for window in study.windows:
        runs[window.condition].add(window.run)
    for a, b in look_alikes(study.classes, study.settings.rest):
        # Marks such as those of CS+ or x>5 carry meaning, which separators do not.
        is_respelled = len({re.sub(r"[\s_.-]", "", name.casefold()) for name in (a, b)}) == 1
        if is_respelled and runs[a] and runs[b] and not runs[a] & runs[b]:
            raise InputError(
                f"{min(runs[a])} has the label '{a}' and {min(runs[b])} has '{b}', and no run has "
                f"both. If they are one class, add --rename {shlex.quote(f'{b}={a}')}; if not, "
                "rename one of them."
            )
