"""`predict`: continuous decoding of a run that has no labels."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fmridecode._runtime.files import file_name, write_json
from fmridecode._runtime.html_output import notebook_html
from fmridecode._runtime.inventory import Inventory
from fmridecode._runtime.outputs import replacing
from fmridecode._runtime.progress import log, stage
from fmridecode._runtime.signals import Terminated
from fmridecode._runtime.threads import one_blas_thread
from fmridecode.analyses.decoding.new_data import (
    agreeing,
    checked_loader,
    chosen_for,
    decoder_of,
    one_run,
    output_folder,
    settings_for,
)
from fmridecode.analyses.decoding.provenance import Learned
from fmridecode.analyses.decoding.result import Result
from fmridecode.analyses.trained_models.episodes import find_episodes, overlap_scores
from fmridecode.config.commands import PREDICT, listing
from fmridecode.config.loading import load_settings
from fmridecode.config.settings import Settings
from fmridecode.decoders.base import REFIT
from fmridecode.errors import InputError, counted, listed
from fmridecode.records import REST, UNLABELLED, Array, Run, Window
from fmridecode.report.timelines import decoding_figure
from fmridecode.results.folder import METRICS
from fmridecode.results.records import FORMAT_VERSION
from fmridecode.results.tables import save_table
from fmridecode.runner import spark as on_spark
from fmridecode.samples.cleaning import kept_volumes
from fmridecode.samples.windows import class_events
from fmridecode.sources.layouts.single_image import subject_in
from fmridecode.storage.cache import Cache
from fmridecode.study.opening import PathLike
from fmridecode.study.study import Loader, Study
from fmridecode.study.variants import variant_of

_FILES = ("probabilities.tsv", "events.tsv", "decoding.png", "decoding.json")
_USUAL_THRESHOLD = 0.6


@dataclass(frozen=True, eq=False, repr=False)
class Decoding:
    """What `predict` returns.

    Attributes:
        folder: Where it is saved.
        probabilities: A row per volume, with `volume`, `time`, `predicted` and `p_<class>`.
        episodes: A BIDS events table, with a `confidence` for each row.
        overlap: How well the episodes match the true `events`, if those were given.
        simulated: Whether the run or the training data was simulated.
    """

    folder: Path
    probabilities: pd.DataFrame
    episodes: pd.DataFrame
    overlap: dict[str, Any] | None
    simulated: bool

    def __repr__(self) -> str:
        kind = "simulated, " if self.simulated else ""
        return f"Decoding({kind}{len(self.episodes)} episodes in {len(self.probabilities)} volumes)"

    def _repr_html_(self) -> str:
        rows = list(self.episodes.round(2).itertuples(index=False))
        title = f"{counted(len(rows), 'episode')} in {self.folder.name}"
        return notebook_html(
            title + (" (simulated)" if self.simulated else ""), [(list(self.episodes), rows)]
        )


@listing(PREDICT)
@one_blas_thread()
def predict(
    result: PathLike | Result,
    bold: PathLike,
    *,
    confounds: PathLike | None = None,
    events: PathLike | None = None,
    threshold: float | None = None,
    loader: Loader | None = None,
    **options: Any,
) -> Decoding:
    """Slide a trained model over a run that needs no labels.

    Probabilities are among the trained classes only: any other task is called the nearest of them.

    Args:
        result: A `Result`, or its folder.
        bold: The path of one run.
        confounds: Their file, or `"none"`. By default it is looked for beside the image.
        events: The true events, which are only used to score the episodes. A model that learned
            from the run is never scored on it.
        threshold: The probability that an episode needs. By default 0.6; more with up to four
            classes, and 0 for a model that knows rest.
        loader: The loader that the model was trained with, if any.
        **options: The settings below.

    Returns:
        The probabilities and episodes, which are also saved in the result's `decoded/`, or `out`.

    Raises:
        InputError: The run does not fit the model, or the model is of betas, maps or a continuous
            target.

    Example:
        >>> fd.predict("lda", fd.open_study("study").runs[0].bold).episodes
    """
    if not isinstance(bold, str | os.PathLike):
        raise InputError("`bold` is a path. Save an image with its to_filename() first.")
    result, path = Result.of(result), Path(os.path.abspath(bold))
    if (kind := result.settings.samples) != "windows":
        raise InputError(
            f"`predict` slides a window along a run, and the samples of {result.folder} are "
            f"{kind}. Use `evaluate`, which writes a prediction for every map or beta."
        )
    if not result.classes:
        raise InputError(
            f"`predict` finds episodes of classes, and {result.folder} has a continuous --target. "
            "Use `evaluate`, which writes a prediction for every event."
        )
    loader = checked_loader(result, loader)
    settings = settings_for(result, path, options, "predict")
    if threshold is None:  # a model that knows rest needs no other way to say "no task"
        usual_threshold = max(_USUAL_THRESHOLD, 0.5 + 0.5 / len(result.classes))
        threshold = 0.0 if REST in result.classes else usual_threshold
    if not 0 <= threshold <= 1:
        raise InputError(f"--threshold is a probability, so it cannot be {threshold}.")
    study = one_run(result, settings, confounds, events)
    (run,) = study.runs
    folds, knows_subject = _models_for(result, study, is_scored=events is not None)
    probabilities, delay_s = _decode(result, study, loader, folds)
    episodes = find_episodes(probabilities, result.classes, run.timing, delay_s, threshold)
    detected = [event for event, _ in episodes]
    true = [e for e in class_events(run, settings.merge_gap) if e.condition in result.classes]
    overlap = None
    if events is not None:
        seen = None if subject_in(path) is None else knows_subject
        overlap = overlap_scores(detected, true) | {"seen_subject": seen}
    simulated = study.simulated or result.metrics["simulated"]
    usual = result.folder / "decoded" / file_name(path.name.partition(".")[0], stands_alone=True)
    folder = output_folder(settings, usual, _FILES, "decoding.json")
    by_volume = _by_volume(run, probabilities, result.classes)
    rows = [(e.onset_s, e.duration_s, e.condition, confidence) for e, confidence in episodes]
    as_events = pd.DataFrame(rows, columns=["onset", "duration", "trial_type", "confidence"])
    about = {
        "format_version": FORMAT_VERSION,
        "bold": str(path),
        "simulated": simulated,
        "hrf_delay": delay_s,
        "threshold": threshold,
        "note": closed_set_note(result),
        "overlap": overlap,
    }
    title = f"{run.name}{' (simulated)' if simulated else ''}"
    figure = decoding_figure(by_volume, result.classes, delay_s, detected, true, title)
    with replacing(folder, "decoding", [result.folder / METRICS, *study.private_files]) as scratch:
        save_table(scratch / "probabilities.tsv", by_volume)
        save_table(scratch / "events.tsv", as_events)
        figure.savefig(scratch / "decoding.png")
        write_json(scratch / "decoding.json", about)
    return Decoding(folder, by_volume, as_events, overlap, simulated)


def closed_set_note(result: Result) -> str:
    return (
        f"Probabilities are among the trained classes only ({listed(result.classes, 8)}). A task "
        "that the model never saw is called the nearest of them, often with high confidence."
    )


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


def _models_for(result: Result, study: Study, is_scored: bool) -> tuple[list[int], bool]:
    """The folds whose models decode the run, and whether they learned from its subject.

    That is the refitted model, or else those that did not learn from the run. Where the episodes
    are scored, a fold that held out the run and its subject comes first.
    """
    (run,), (content,), refit = study.runs, study.prepare(), result.record["refit"]
    everyone, unseen = [REFIT] if refit else result.folds, result.unseen_by(content)
    is_known = any(content == other["content"] for other in result.record["runs"])
    if not is_scored:
        if not unseen or (refit and is_known):
            log.warning("The model learned from this run, so it does better here than on new ones.")
        return (everyone if refit else unseen or everyone), False
    judges = Learned(result, study).judges(run, content)
    if not judges.folds:
        raise InputError(
            f"The model of {result.folder} learned from {run.bold}, so its episodes cannot be "
            "scored. Drop --events, or give a run that the model was not trained on."
        )
    is_new_to_all = judges.folds == result.folds and not is_known
    return (everyone if is_new_to_all else judges.folds), judges.know_subject


@stage("Decoding the run")
def _decode(
    result: Result, study: Study, loader: Loader | None, folds: list[int]
) -> tuple[Array, float]:
    """Each volume's mean probabilities over these folds' models, and the delay that they assume."""
    (run,) = study.runs
    folds = agreeing(result, folds)
    chosen, rule = chosen_for(result, study.settings, folds[0]), study.plan.rule
    block, delay_s = chosen.get("block", rule.block), chosen.get("hrf_delay", rule.delay_s)
    if study.settings.hrf_delay == "auto":
        delay_s = result.delay_s(folds)
    study = variant_of(study, {"smooth": chosen.get("smooth", study.settings.smooth)})
    study = study.with_plan(replace(study.plan, rule=replace(rule, block=block)))
    study.prepare()
    kept = kept_volumes(study.voxel_source.as_cleaned(0))
    starts = range(run.n_volumes - block + 1)
    windows = [
        Window(run.name, -1, UNLABELLED, i, block) for i in starts if kept[i : i + block].all()
    ]
    if not windows:
        return np.full((run.n_volumes, len(result.classes)), np.nan), delay_s
    samples = study.with_windows(windows).samples.through(loader)
    decoders = (decoder_of(result, fold, study.settings) for fold in folds)
    return np.mean([d.along_run(samples, run.n_volumes) for d in decoders], axis=0), delay_s


def _by_volume(run: Run, probabilities: Array, classes: list[str]) -> pd.DataFrame:
    volumes = np.arange(run.n_volumes)
    columns = {
        "volume": volumes,
        "time": np.round(run.timing.start_s + volumes * run.tr, 4),
        "predicted": [None if np.isnan(row[0]) else classes[row.argmax()] for row in probabilities],
        **{f"p_{name}": probabilities[:, k] for k, name in enumerate(classes)},
    }
    return pd.DataFrame(columns)
