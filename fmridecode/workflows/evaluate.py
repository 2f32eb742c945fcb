"""`evaluate`: a trained model on labelled runs."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fmridecode._runtime.files import write_json
from fmridecode._runtime.html_output import notebook_html
from fmridecode._runtime.outputs import replacing
from fmridecode._runtime.progress import log, stage
from fmridecode._runtime.threads import one_blas_thread
from fmridecode.config.commands import EVALUATE, listing
from fmridecode.config.loading import validated
from fmridecode.errors import InputError, counted, listed
from fmridecode.jobs import on_spark
from fmridecode.jobs.trained_model import (
    Data,
    agreeing,
    checked_loader,
    cut_for,
    decoder_of,
    labelled_study,
    output_folder,
    settings_for,
)
from fmridecode.report.verdict import score_sentence
from fmridecode.results.publishing import REPORT_FILES
from fmridecode.results.records import FORMAT_VERSION
from fmridecode.results.result import METRICS, Result, open_result
from fmridecode.results.tables import save_table
from fmridecode.study.opening import PathLike, announce_warnings, study_of
from fmridecode.study.study import Loader, Study
from fmridecode.validation.metrics import prediction_table, score


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """What `evaluate` returns.

    Attributes:
        folder: Where it is saved.
        metrics: Its metrics.json. The scores are under `test`.
        predictions: A row per sample, with the columns of `Result.predictions`.
    """

    folder: Path
    metrics: dict[str, Any]
    predictions: pd.DataFrame

    def __repr__(self) -> str:
        kind = "simulated, " if self.metrics["simulated"] else ""
        test = self.metrics["test"]
        name = "accuracy" if "accuracy" in test else "r"
        return f"Evaluation({kind}{name} {test[name]:.3f} on {test['n']} samples)"

    def _repr_html_(self) -> str:
        scores = pd.DataFrame.from_dict(self.metrics["test"]["per_subject"], orient="index")
        table = (["subject", *scores.columns], list(scores.round(3).itertuples()))
        sentence = score_sentence(self.metrics, counted(self.predictions["run"].nunique(), "run"))
        return notebook_html(self.folder.name, [table], [sentence], self.metrics["warnings"])


@listing(EVALUATE)
@one_blas_thread()
def evaluate(
    result: PathLike | Result, data: Data = None, *, loader: Loader | None = None, **options: Any
) -> Evaluation:
    """Score a trained model on labelled runs.

    A run is never scored by a model that learned from it. A new run gets the mean of all folds.

    Args:
        result: A `Result`, or its folder.
        data: Whatever `train` takes. With `None`, the result's own test runs.
        loader: The loader that the model was trained with, if any.
        **options: The settings below.

    Returns:
        The scores and predictions, which are also saved in the result's `evaluations/`, or `out`.

    Raises:
        InputError: No run is left to score, the data does not fit the model, or a setting differs
            from one that the model fixes.
    """
    result, spark = open_result(result), options.pop("spark", None)
    loader, settings = checked_loader(result, loader), settings_for(result, data, options)
    study = labelled_study(result, settings)
    announce_warnings(study)
    if unknown := sorted(set(study.classes) - set(result.classes or study.classes)):
        log.warning("The model does not know %s, whose samples are left out.", listed(unknown))
    names = [run.name for run in study.runs]
    if data is None and not options.get("servers"):
        names = [name for name in names if name in set(result.predictions["run"])]
    with on_spark.session(settings, spark) as session:
        task = partial(_reopened, str(result.folder), on_spark.shipped(study.settings))
        tables = on_spark.spread(
            session, task if session else partial(_predict, result, study, loader), names
        )
    if not (scored := [table for table in tables if table is not None]):
        raise InputError(
            f"{settings.data} has no run to score: the model learned from them, or they have none "
            f"of its classes ({listed(result.classes)}). Give other --data, or --rename the "
            "conditions."
        )
    predictions = pd.concat(scored, ignore_index=True)
    metrics: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "simulated": study.simulated or result.metrics["simulated"],
        "classes": result.classes,
        "target": result.metrics["target"],
        "chance": result.metrics["chance"],
        "test": score(predictions, result.target, {run.name: run.group for run in study.runs}),
        "warnings": _warnings(result, predictions, study.only(names)),
    }
    ours = (METRICS, "predictions.tsv", *(*REPORT_FILES, "figures") * settings.report)
    folder = output_folder(settings, result.folder / "evaluations" / "evaluation", ours, METRICS)
    sources = [result.folder / METRICS, *study.private_files]
    with replacing(folder, "evaluation", sources) as scratch:
        save_table(scratch / "predictions.tsv", predictions)
        write_json(scratch / METRICS, metrics)
        if settings.report:
            from fmridecode.report.page import write_evaluation_report

            write_evaluation_report(scratch, metrics, predictions, result, study.settings)
    return Evaluation(folder, metrics, predictions)


def _reopened(folder: str, settings: dict[str, Any], names: list[str]) -> list[pd.DataFrame | None]:
    result = open_result(folder)
    return _predict(result, study_of(validated(settings), result.space, partial=True), None, names)


@stage("Evaluating")
def _predict(
    result: Result, study: Study, loader: Loader | None, names: list[str]
) -> list[pd.DataFrame | None]:
    """A table for each run, or `None` for one that cannot be scored."""
    decoder = cache(lambda fold: decoder_of(result, fold, study.settings))
    decoder(1)  # refuses a bad file before any cleaning
    study = study.only(names)
    unseen = {name: agreeing(result, result.unseen_by(c)) for name, c in study.contents().items()}
    tables: dict[Any, pd.DataFrame] = {}
    for folds, group in itertools.groupby(
        sorted(names, key=unseen.__getitem__), unseen.__getitem__
    ):
        if folds and (part := cut_for(result, study.only(list(group)), folds)).windows:
            samples = part.samples.through(loader)
            answers = [result.target.answers(decoder(fold).predict(samples)) for fold in folds]
            number = folds[0] if len(folds) == 1 else None
            table = prediction_table(number, samples, np.mean(answers, axis=0))
            tables |= dict(list(table.groupby("run")))
    return [tables.get(name) for name in names]


def _warnings(result: Result, predictions: pd.DataFrame, study: Study) -> list[str]:
    left_out: dict[str, list[str]] = {}
    unscored = study.only({run.name for run in study.runs} - set(predictions["run"]))
    for name, content in unscored.contents().items():
        reason = "they have none of the model's classes"
        reason = reason if result.unseen_by(content) else "the model was trained on them"
        left_out.setdefault(reason, []).append(name)
    warnings = [
        f"Runs left out because {reason} ({len(names)}): {listed(names, 3)}."
        for reason, names in left_out.items()
    ]
    learned = result.splits[result.splits["part"] != "test"]
    pairs = set(zip(learned["fold"], learned["subject"], strict=True))
    pairs |= {(f, run["subject"]) for f in result.folds for run in result.record["source_runs"]}
    known = {
        subject
        for fold, subject in set(zip(predictions["fold"], predictions["subject"], strict=True))
        if any((f, subject) in pairs for f in (result.folds if pd.isna(fold) else [fold]))
    }
    if known:
        warnings.append(
            f"The model learned from subjects named {listed(sorted(known), 5)}. "
            "If these are the same people, the accuracy says nothing about new subjects."
        )
    if absent := sorted(set(result.classes) - set(predictions["true"])):
        warnings.append(f"The data have no sample of the model's {listed(absent)}.")
    return warnings
