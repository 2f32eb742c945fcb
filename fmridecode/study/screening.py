"""Planning a study again, without the samples on volumes that cleaning showed to hold no data."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace

from fmridecode.config.settings import Settings
from fmridecode.samples.plan import make_plan
from fmridecode.sources.confounds.censoring import censored
from fmridecode.study.study import Study
from fmridecode.study.voxel_source import Images

Volumes = Mapping[str, list[int]]


def unusable_in(studies: Iterable[Study]) -> Volumes:
    """By run, the blank and dummy volumes that lie in a sample. This cleans the runs."""
    volumes = {}
    for study in studies:
        source, rule, settings = study.voxel_source, study.plan.rule, study.settings
        source.contents([source.index[run.name] for run in study.runs])
        # A fold may then cut its windows anywhere.
        may_move = settings.hrf_delay == "auto" or settings.tune.hrf_delay or settings.tune.block
        for run in study.runs:
            if not (own := source.unusable(source.index[run.name])):
                continue
            if may_move or rule.cut(censored(run, own)).windows != rule.cut(run).windows:
                volumes[run.name] = own
    return volumes


def censoring(settings: Settings, volumes: Volumes) -> Settings:
    """The settings under which any process plans the study without them."""
    merged = {name: [*settings.censor.get(name, []), *own] for name, own in volumes.items()}
    return settings.replace(censor={**settings.censor, **merged})


def without(study: Study, volumes: Volumes) -> Study:
    if not (volumes and isinstance(source := study.voxel_source, Images)):
        return study
    runs = [censored(run, volumes.get(run.name, [])) for run in study.runs]
    source = source.of_runs(runs, censoring(study.restated(), volumes))
    plan = make_plan(runs, study.plan.rule, source.findings)
    return Study(source, replace(plan, classes=study.classes), study.part)


def screened(study: Study) -> Study:
    return without(study, unusable_in([study]))
