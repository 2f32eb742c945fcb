"""`predict`: a trained model on data that needs no labels."""

from __future__ import annotations

import os
from functools import partial
from pathlib import Path
from typing import Any

from fmridecode._runtime.inventory import Inventory
from fmridecode._runtime.signals import Terminated
from fmridecode._runtime.threads import one_blas_thread
from fmridecode.analyses.decoding.loose_images import (
    list_of_runs,
    names_a_study,
    table_of_maps,
)
from fmridecode.analyses.decoding.new_data import (
    check_like_training,
    checked_loader,
    one_run,
    settings_for,
)
from fmridecode.analyses.decoding.result import Result
from fmridecode.analyses.trained_models.decoding import Decoding, saved_predictions
from fmridecode.analyses.trained_models.sample_predictions import sample_predictions
from fmridecode.analyses.trained_models.sliding import decode_run
from fmridecode.config.commands import PREDICT, listing
from fmridecode.config.loading import load_settings
from fmridecode.config.settings import Settings
from fmridecode.errors import InputError
from fmridecode.records import TO_PREDICT
from fmridecode.runner import spark as on_spark
from fmridecode.storage.cache import Cache
from fmridecode.study.from_lists import as_file
from fmridecode.study.opening import PathLike, announce_warnings, study_of
from fmridecode.study.study import Loader, Study


@listing(PREDICT)
@one_blas_thread()
def predict(
    result: PathLike | Result,
    bold: Any = None,
    *,
    confounds: PathLike | None = None,
    events: PathLike | None = None,
    threshold: float | None = None,
    loader: Loader | None = None,
    **options: Any,
) -> Decoding:
    """Apply a trained model to runs, maps or a whole study, with or without labels.

    A model of windows slides over one run, and finds its episodes. Anything else gets a prediction
    for each sample. Data on another grid is resampled, unless it is in another space.

    Args:
        result: A `Result`, or its folder.
        bold: Whatever `train` takes, which may also be given as `data`. Or a run, a map, or a list
            of either: as paths, or in memory as for `make_study`.
        confounds: For one run, their file or `"none"`; by default it is looked for beside the
            image. For a study, as in `train`.
        events: One run's. They score its episodes, unless the model learned from the run. A model
            of betas needs them, though not their labels.
        threshold: The probability that an episode needs. By default 0.6; more with up to four
            classes, and 0 for a model that knows rest.
        loader: The loader that the model was trained with, if any.
        **options: The settings below.

    Returns:
        The predictions and episodes, which are also saved in the result's `decoded/`, or `out`.

    Raises:
        InputError: The data does not fit the model, or an option cannot apply to it.

    Example:
        >>> fd.predict("lda", fd.open_study("study").runs[0].bold).episodes
        >>> fd.predict("lda", "study").predictions
    """
    result, data = Result.of(result), _one_source(bold, options)
    loader, kind = checked_loader(result, loader), result.settings.samples
    is_study = data is None or names_a_study(data)
    is_one_run = not (is_study or kind == "maps" or isinstance(data, list | tuple))
    _check_threshold(threshold, is_one_run and kind == "windows" and bool(result.classes))
    if events is not None and not is_one_run:
        raise InputError("--events belongs to one run. A study has its own, and maps need none.")
    cache = Cache.of(load_settings(**{name: options.get(name) for name in ("cache", "config")}))
    if is_one_run:
        command = "predict RUN" if events is None else "predict RUN --events"
        settings = settings_for(result, as_file(data, cache), options, command)
        if kind != "windows" and events is None:
            raise InputError(
                f"The samples of {result.folder} are betas, which need the run's onsets and "
                "durations. Give them with --events; they need no labels."
            )
        if kind != "windows" or not result.classes:  # episodes are scored by labels alone
            settings = settings.replace(labels="optional")
        study = one_run(result, settings, confounds, events)
        if kind == "windows":
            return decode_run(result, study, loader, events is not None, threshold)
        study = study.recut(study.plan.rule)
        return saved_predictions(result, study, sample_predictions(result, study, loader))
    name = None
    if not is_study:
        images = list(data) if isinstance(data, list | tuple) else [data]
        if kind == "maps":
            name, data = "maps", table_of_maps(images, result.settings, cache)
        else:
            name, data = "runs", list_of_runs(images, cache)
    study = _opened(result, data, options | {"confounds": confounds})
    return saved_predictions(result, study, sample_predictions(result, study, loader), name)


def _one_source(bold: Any, options: dict[str, Any]) -> Any:
    """Takes `data` out of the options."""
    sources = [each for each in (bold, options.pop("data", None)) if each is not None]
    if len(sources) + bool(options.get("servers")) != 1:
        raise InputError("Give one thing to predict: a run, maps or a study.")
    return sources[0] if sources else None


def _check_threshold(threshold: float | None, has_episodes: bool) -> None:
    if threshold is not None and not has_episodes:
        raise InputError("--threshold is for the episodes of one run, and there are none. Drop it.")
    if threshold is not None and not 0 <= threshold <= 1:
        raise InputError(f"--threshold is a probability, so it cannot be {threshold}.")


def _opened(result: Result, data: Any, options: dict[str, Any]) -> Study:
    """A server, or a study that was opened without labels, has decided on its samples already."""
    options = {name: value for name, value in options.items() if value is not None}
    settings = settings_for(result, data, options, "predict")
    if settings.needs_labels and not settings.servers:
        settings = settings.replace(labels="optional")
    study = study_of(settings, result.space, partial=True)
    if (column := options.get("label_column")) and study.classes == [TO_PREDICT]:
        raise InputError(
            f"{settings.data} has no label in a column '{column}'. Drop --label-column."
        )
    check_like_training(result, study)
    announce_warnings(study)
    return study


@one_blas_thread()
def predict_many(
    result: PathLike | Result,
    runs: list[dict[str, Any]],
    options: dict[str, Any],
    spark: Any = None,
) -> list[Decoding]:
    """Decode several runs, each given by its own keywords. `out` gets a folder for each."""
    settings = load_settings(**{k: v for k, v in options.items() if k in Settings.model_fields})
    shared = {**options, "cache": Cache.of(settings).root}
    calls = [{**shared, **run, "bold": os.path.abspath(run["bold"])} for run in runs]
    if settings.out is not None and len(calls) > 1:
        calls = [{**call, "out": settings.out / f"run-{n}"} for n, call in enumerate(calls, 1)]
    with on_spark.session(settings, spark) as session:
        return on_spark.spread(session, partial(_predict_each, Result.of(result).folder), calls)


def _predict_each(folder: Path, calls: list[dict[str, Any]]) -> list[Decoding]:
    """An interruption takes the earlier runs' files back, so that the same command works again."""
    decodings: list[Decoding] = []
    try:
        for call in calls:
            decodings.append(predict(folder, **call))
    except (KeyboardInterrupt, Terminated):
        for decoding in decodings:
            Inventory(decoding.folder, "decoding").delete_untouched()
        raise
    return decodings
