"""Opening a study from a folder, first levels, a manifest, a store, servers or the simulator."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fmridecode._runtime.progress import log, stage
from fmridecode._runtime.text import reading
from fmridecode.config.commands import STUDY, listing
from fmridecode.config.loading import load_settings, require_same, validated
from fmridecode.config.settings import (
    CleaningSettings,
    Settings,
    SourceSettings,
    WindowSettings,
    names_of,
)
from fmridecode.config.values import is_own
from fmridecode.errors import InputError
from fmridecode.samples.class_checks import erased_by_cleaning, weakened_by_detrending
from fmridecode.samples.cleaning import check_freedom, nuisance_basis
from fmridecode.samples.plan import make_plan, rule_of
from fmridecode.simulation.design import SimulatedStudy
from fmridecode.sources.images.masks import image_at
from fmridecode.sources.layouts.registry import Layout, layout_of
from fmridecode.sources.listing import Findings
from fmridecode.spaces.base import Space
from fmridecode.spaces.building import check_files, check_space
from fmridecode.storage.cache import Cache
from fmridecode.study.export import names_a_store, open_store
from fmridecode.study.map_study import map_study
from fmridecode.study.remote import open_remote
from fmridecode.study.study import Study
from fmridecode.study.voxel_source import Images

PathLike = str | os.PathLike[str]
# What a question or a trained model can be given.
Data = PathLike | Sequence[str] | Study | None


@listing(STUDY, "keys")
def open_study(data: PathLike | Sequence[str] | None = None, **options: Any) -> Study:
    """Open a study. Only headers and text files are read, and runs are cleaned on first use.

    Args:
        data: An HCP or BIDS folder; first levels of SPM, FEAT or AFNI; a manifest, a table of maps
            or a store; or one or more servers (`tcp://HOST:PORT`). With `None`, a simulated study.
        **options: The settings below. Those of `train` are taken too, and kept for it.

    Returns:
        The study.

    Raises:
        InputError: The data or a setting is at fault. One message lists all of a study's problems.
        FeedError: A server does not answer.

    Example:
        >>> train, validation, test = fd.open_study("study", block=4).split()
    """
    if options.get("from_model") is not None:
        raise InputError(
            "Only training can bring data to a model's grid. Give from_model to train."
        )
    return with_warnings(study_of(load_settings(**with_source(data, options))))


def with_source(data: PathLike | Sequence[str] | None, options: dict[str, Any]) -> dict[str, Any]:
    several = isinstance(data, list | tuple)
    items = list(data) if isinstance(data, list | tuple) else [data]
    remote = all(str(item).startswith("tcp://") for item in items)
    if several and not (items and remote):
        raise InputError("A list names servers (tcp://HOST:PORT). For files, use make_study.")
    return {"servers" if remote else "data": data, **options}


def with_options(study: Study, options: Settings) -> Settings:
    """A study that is already open keeps its data settings, and takes the others from the call."""
    own, fixed = study.restated(), names_of(SourceSettings, WindowSettings, CleaningSettings)
    conflict, fix = "The study is already open", "Give that to open_study."
    require_same(options.given(), own.model_dump(mode="json"), fixed, conflict, fix)
    merged = validated(own.given() | options.given())
    if merged.strategy != "single" or merged.from_model is not None:
        raise InputError(
            "`strategy` and `from_model` open the data anew. Pass its path, not a Study."
        )
    return merged


def with_warnings(study: Study) -> Study:
    """Announce the warnings of a study that is used as it is, rather than trained on."""
    announce_warnings(study)
    if study.settings.hrf_delay == "auto":
        log.warning(
            "Only training can choose the delay, since it must not see test runs. "
            "These windows are cut at %g s.",
            study.plan.rule.delay_s,
        )
    return study


def announce_warnings(study: Study) -> None:
    for warning in study.warnings:
        log.warning("%s", warning)


@stage("Reading headers and events")
@reading()
def study_of(settings: Settings, space: Space | None = None, partial: bool = False) -> Study:
    """Open the study that settings name, on `space` if a trained model has fixed the grid."""
    if settings.servers:
        if settings.data is not None:
            raise InputError("--from and --data are two sources of data. Give only one.")
        return _on(open_remote(settings), space)
    if settings.data and names_a_store(settings):
        return _on(open_store(settings, settings.data, partial), space)
    layout, data = layout_of(settings, settings.data or _default_simulation(settings))
    if settings.data is not None:
        settings = _of_layout(settings, layout, data)
    findings = Findings()
    if settings.samples == "maps" and not layout.has_maps:
        raise InputError(
            f"The samples are to be maps, and {settings.data or 'the simulated study'} is no table "
            "of maps. Give --data first levels, or a table with the columns map, subject and "
            "condition."
        )
    if settings.mask is not None and space is None and not is_own(settings.mask):
        with findings.problems.collect():  # so that its fault is reported with those of the runs
            image_at(settings.mask)
    runs, settings = layout.read(data, settings, findings, partial)
    if space is None:
        check_files(runs, settings, findings)
    if layout.has_maps:
        return map_study(runs, settings, space, findings)
    if space is None:
        check_space(runs, settings, findings)
    findings.problems.raise_any()
    for run in runs:
        n_usable = run.n_volumes - len(run.confounds.censored)
        if n_usable <= len(run.confounds.columns) + 2 and not settings.causal:
            try:
                check_freedom(run, nuisance_basis(run, settings))
            except InputError as error:
                findings.about(run.subject).warn(str(error))
    for check in () if partial else (erased_by_cleaning, weakened_by_detrending):
        if warning := check(runs, settings):
            findings.warn(warning)
    plan = make_plan(runs, rule_of(settings), findings)
    return Study(Images(plan.runs, settings, findings, space), plan)


def with_kind(settings: Settings) -> Settings:
    """First levels and tables of maps say themselves what their samples are."""
    if settings.data is None or names_a_store(settings):
        return settings
    return _of_layout(settings, *layout_of(settings, settings.data))


def _of_layout(settings: Settings, layout: Layout, data: Path) -> Settings:
    settings = settings.replace(data=data)
    if not layout.has_maps:
        return settings
    if settings.samples != "maps" and "samples" in settings.model_fields_set:
        raise InputError(
            f"{data} is {layout.noun}, and --samples {settings.samples} needs time series. "
            "Drop the option; or, for a model that was trained with it, give runs."
        )
    return validated(settings.given() | {"samples": "maps"})


def _on(study: Study, space: Space | None) -> Study:
    if space is None:
        return study
    if study.space.digest != space.digest:
        raise InputError(
            "The store or server has another mask, grid, mesh or atlas than the model, and holds "
            "no images to resample. Use the original data, or export or serve it "
            "with --from-model."
        )
    study.voxel_source.space = space  # the model's rows and batches may have other axes
    return study


def _default_simulation(settings: Settings) -> Path:
    from fmridecode.simulation.writing import RECORD, simulate

    design = SimulatedStudy.of(task=settings.task or "motor")
    cache = Cache.of(settings)
    folder = cache.folder("simulated") / design.key
    log.info("No --data was given, so this study is simulated: %s", folder)
    with cache.locked(design.key):
        if not (folder / RECORD).exists():
            simulate(design, folder, settings.threads)
    return folder
