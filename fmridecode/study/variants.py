"""A study under another delay or block; or, cleaned again, another smoothing or time constant."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from fmridecode.config.settings import time_constant_of
from fmridecode.errors import InputError
from fmridecode.study.study import Study
from fmridecode.study.voxel_source import Images


def variant_of(study: Study, values: Mapping[str, Any]) -> Study:
    """`values` are settings, of which those that do not shape the samples are ignored."""
    source, rule = study.voxel_source, study.plan.rule
    smooth = values.get("smooth", study.settings.smooth)
    settings = study.settings
    if (time_constant := values.get("time_constant")) not in (None, time_constant_of(settings)):
        settings = settings.replace(time_constant=time_constant)
    if smooth != settings.smooth:
        settings = settings.replace(smooth=smooth)
    if settings is not study.settings:
        if not isinstance(source, Images):
            raise InputError(
                "A store or a server holds its runs as they were cleaned, and a tuned `smooth` or "
                "time constant needs the images. Give the original data."
            )
        study = Study(source.of_runs(study.runs, settings), study.plan)
    delay_s, block = values.get("hrf_delay", rule.delay_s), values.get("block", rule.block)
    if (delay_s, block) == (rule.delay_s, rule.block):
        return study
    cut = study.recut(replace(rule, delay_s=delay_s, block=block))
    return cut.with_windows([w for w in cut.windows if w.condition in study.classes], study.classes)


def at_delay(study: Study, delay_s: float) -> Study:
    """The study as if it had been opened with this delay stated."""
    cut = variant_of(study, {"hrf_delay": delay_s})
    if cut is not study:
        note = (
            f"No delay was stated, and the training runs show that the signal follows the labels "
            f"at {delay_s:g} s, so that is used in place of {study.plan.rule.delay_s:g} s."
        )
        cut = cut.with_plan(replace(cut.plan, warnings=[*cut.warnings, note]))
    return cut.under(study.settings.replace(hrf_delay=delay_s))
