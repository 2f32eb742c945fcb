"""Opening a table of maps as a study."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from fmridecode._runtime.text import read_json
from fmridecode.config.loading import validated
from fmridecode.config.settings import Settings
from fmridecode.errors import InputError, MixedSpacesError
from fmridecode.records import Run
from fmridecode.samples.plan import make_plan, rule_of
from fmridecode.sources.layouts import run_list
from fmridecode.sources.layouts.map_table import BETAS_FILE, MAPS_FILE, is_map_table, read_maps
from fmridecode.sources.listing import Findings
from fmridecode.spaces.base import Space
from fmridecode.spaces.building import early_space
from fmridecode.storage.map_preparer import MapPreparer
from fmridecode.study.study import Study
from fmridecode.study.voxel_source import Images


class Maps(Images):
    preparer_class = MapPreparer


def with_kind(settings: Settings) -> Settings:
    """A table of maps says itself what its samples are."""
    data = settings.data
    if data is not None and (data / BETAS_FILE).exists():
        settings = settings.replace(data=(data := data / MAPS_FILE))
    if data is None or data.name.endswith(run_list.ENDING) or not is_map_table(data):
        return settings
    if settings.samples != "maps" and "samples" in settings.model_fields_set:
        raise InputError(
            f"{data} is a table of maps, and --samples {settings.samples} needs time series. "
            "Drop the option; or, for a model that was trained with it, give runs."
        )
    return validated(settings.given() | {"samples": "maps"})


def map_study(settings: Settings, space: Space | None, partial: bool, findings: Findings) -> Study:
    if settings.data is None or not is_map_table(settings.data):
        raise InputError(
            f"The samples are to be maps, and {settings.data or 'the simulated study'} is no table "
            "of maps. Give --data a table with the columns map, subject and condition."
        )
    runs = read_maps(settings.data, settings, findings, partial)
    space = space or space_of_maps(runs, settings, findings)
    findings.problems.raise_any()
    about = settings.data.with_name(BETAS_FILE)
    uses_labels = not (about.exists() and read_json(about).get("samples") == "lsa")
    plan = make_plan(runs, replace(rule_of(settings), uses_labels=uses_labels), findings)
    return Study(Maps(plan.runs, settings, findings, space), plan)


def space_of_maps(runs: Sequence[Run], settings: Settings, findings: Findings) -> Space | None:
    """Every file is checked as a run would be."""
    files = {(run.subject, image.files): (run, image) for run in runs for image in run.images}
    each = [replace(run, name=image.files[0].name, image=image) for run, image in files.values()]
    try:
        space = early_space(each, settings, findings)
        findings.problems.raise_any()
    except InputError as error:
        axes = defaultdict(set)
        for run in each:
            axes[run.subject].add(run.series.axis)
        mixed = len(set().union(*axes.values())) > 1 and max(map(len, axes.values())) == 1
        if not (mixed and findings.problems.count):
            raise
        raise MixedSpacesError(
            f"{error}\nEach subject's own maps agree. To decode each alone, add --within subject, "
            "or choose one with --subjects."
        ) from None
    return space
