"""`prepare`: clean the runs into the cache, ahead of training."""

from __future__ import annotations

import re
from typing import Any

from fmridecode.config.settings import Settings
from fmridecode.errors import InputError
from fmridecode.study.opening import study_of, with_warnings
from fmridecode.study.study import Study


def open_for_feeding(settings: Settings) -> Study:
    """Open a study and report its warnings. Only `from_model` needs the slower imports."""
    if settings.from_model is None:
        study = study_of(settings)
    else:
        from fmridecode.jobs.pretrained import open_for_training

        study = open_for_training(settings)
    return with_warnings(study)


def open_for_serving(settings: Settings) -> Study:
    """A server fixes the windows for its clients, so it checks a delay that nobody stated."""
    from fmridecode.analyses.delay_check import default_delay, needs_a_delay
    from fmridecode.study.variants import at_delay

    study = open_for_feeding(settings)
    if not needs_a_delay(study.settings):
        return study
    try:
        split = study.make_split(study.settings)
    except InputError:  # a study that cannot be split can still be evaluated
        return at_delay(study, study.plan.rule.delay_s)
    return at_delay(study, default_delay([(study, split)]))


def prepare(settings: Settings, shard: str | None = None, spark: Any = None) -> Study:
    """Returns the runs that were prepared. `shard` is `I/N`: the I-th of N shares, from 1."""
    index, count = shard_of(shard or "1/1")
    study = open_for_feeding(settings)
    study = study.only([run.name for run in study.runs[index - 1 :: count]])
    if spark is not None or settings.strategy == "spark":
        from fmridecode.jobs import on_spark

        with on_spark.session(settings, spark) as session:
            on_spark.prepare(session, study)
    study.prepare()
    return study


def shard_of(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if match is None or not 1 <= int(match[1]) <= int(match[2]):
        raise InputError(f"--shard is I/N with I from 1 to N, as in 3/8, not '{text}'.")
    return int(match[1]), int(match[2])
