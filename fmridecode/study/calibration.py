"""`--calibrate`: which samples a test subject's decoder learns from, and who can be tested."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from fmridecode.config.values import filters_text
from fmridecode.decoders.personal import can_learn_from, rows_by_subject
from fmridecode.errors import InputError, listed
from fmridecode.inference.columns import find_column
from fmridecode.inference.cross_decoding import matching
from fmridecode.inference.exchangeability import Exchangeability, labels_are_of_people
from fmridecode.inference.time_folds import RESPONSE_S, event_spans, overlapping
from fmridecode.records import TO_PREDICT, UNLABELLED, Array
from fmridecode.samples.base import CALIBRATION, GAP, TESTABLE, has_role

if TYPE_CHECKING:
    from fmridecode.study.study import Study

FLAG = "--calibrate"


def roles_in(study: Study, table: pd.DataFrame) -> Array:
    """The column `ROLE`. New data may lack the column, and a sample without a label is tested."""
    filters, column = study.settings.calibrate, study.settings.target
    if not (len(table) and all(find_column(table, name) for name in filters)):
        return np.full(len(table), TESTABLE, object)
    is_named = matching(table, study.runs, filters, FLAG, partial=True) & is_labelled(table, column)
    roles = np.where(is_named, CALIBRATION, TESTABLE).astype(object)
    timed = table["onset"].notna().to_numpy()
    if (is_named & timed).any():
        runs, spans, others = table["run"].to_numpy(object), event_spans(table), timed & ~is_named
        roles[is_named & timed & overlapping(runs, spans, runs[others], spans[others])] = GAP
    return roles


def is_labelled(table: pd.DataFrame, column: str | None) -> Array:
    """`column` is that of a continuous target."""
    if column is None:
        return np.asarray(~table["condition"].isin([TO_PREDICT, UNLABELLED]))
    cells = table.get(f"event_{column}", table.get(column))
    return np.zeros(len(table), bool) if cells is None else np.asarray(cells.notna())


def calibrated_subjects(study: Study) -> list[str]:
    """Those whose calibration samples are enough to fit a decoder to."""
    own = study.samples.take(np.flatnonzero(has_role(study.samples.table, CALIBRATION)))
    return [name for name, rows in rows_by_subject(own).items() if can_learn_from(own.take(rows))]


def check_runs_apart(study: Study) -> list[str]:
    table = study.samples.table
    runs = (set(table["run"][has_role(table, role)]) for role in (CALIBRATION, TESTABLE))
    return shared_run_doubts(study, sorted(set.intersection(*runs)))


def shared_run_doubts(study: Study, shared: list[str]) -> list[str]:
    """Refuse calibration samples that would leak into their runs' test samples; or else warn."""
    if not shared:
        return []
    # Where maps name no run, the user's column is all that is known of their scans.
    is_known = study.settings.samples != "maps" or any(run.run_label for run in study.runs)
    if study.plan.rule.uses_labels and is_known:
        fix = f"Give {FLAG} to open_study too, which makes LSS blind to labels"
        if study.settings.samples == "maps":
            fix = 'If they are of one model of all trials, put {"samples": "lsa"} in a betas.json'
            fix += "; if they are of other scans, add a `session` column"
        raise InputError(
            f"{FLAG} cuts {listed(shared, 3)} apart. Betas that were estimated with the "
            f"labels of their whole run would then decode even noise. {fix}; or calibrate on a "
            "run of its own."
        )
    return [
        "Calibration and test samples may come from the same run, and share its noise. The result "
        "says nothing about new runs."
    ]


def testable_rows(study: Study, design: Exchangeability) -> tuple[Array, list[str]]:
    """The rows of those who can be calibrated, and what to warn of. It refuses other designs."""
    table, settings = design.table, study.settings
    option = filters_text(FLAG, settings.calibrate)
    matching(table, study.runs, settings.calibrate, FLAG, partial=False)
    if settings.both_ways:
        raise InputError(f"{FLAG} has one direction, so --both-ways cannot apply. Drop one.")
    if not design.holds_out_people:
        raise InputError(
            f"{FLAG} is for new people, and the split is by {design.by}. Use several subjects and "
            "--split subject; or, within a person, --train-on."
        )
    if labels_are_of_people(table["subject"], design.labels):
        raise InputError(
            f"The label is constant within each subject, or most, so {option} would give it away. "
            "Drop the option; --hyperalign needs no labels."
        )
    is_calibrated = table["subject"].isin(calibrated_subjects(study)).to_numpy()
    need = "every class" if design.target.kind == "classes" else "a target that varies"
    if not is_calibrated.any():
        near = f" Those within {RESPONSE_S:g} s of a test event of their run do not count."
        raise InputError(
            f"With {option}, no subject's calibration samples have {need}."
            f"{near if has_role(table, GAP).any() else ''} Name samples that do, such as a run."
        )
    if not (is_calibrated & design.sides.test).any():
        raise InputError(f"{option} leaves no sample to test. Name only a part of each subject.")
    notes = check_runs_apart(study)
    if len(lacking := table["subject"][~is_calibrated].unique()):
        notes.append(
            f"Subject {listed(lacking, 5)} has no calibration samples with {need}, and so is "
            "learned from but never tested."
        )
    return is_calibrated, notes
