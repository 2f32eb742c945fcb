"""`evaluate`: a trained model on labelled runs."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fmridecode._runtime.files import write_json
from fmridecode._runtime.html_output import notebook_html
from fmridecode._runtime.outputs import replacing
from fmridecode._runtime.progress import log, stage
from fmridecode._runtime.threads import one_blas_thread
from fmridecode.analyses.decoding.models import Models
from fmridecode.analyses.decoding.new_data import (
    checked_loader,
    cut_for,
    ensembles,
    fold_outputs,
    is_own_data,
    labelled_study,
    output_folder,
    settings_for,
)
from fmridecode.analyses.decoding.provenance import Learned
from fmridecode.analyses.decoding.result import Result
from fmridecode.analyses.trained_models.evaluation_report import (
    evaluation_sentences,
    write_evaluation_report,
)
from fmridecode.config.commands import EVALUATE, listing
from fmridecode.config.loading import validated
from fmridecode.config.settings import SplitSettings
from fmridecode.errors import InputError, listed
from fmridecode.inference.columns import required_levels
from fmridecode.inference.exchangeability import Exchangeability, labels_are_of_people
from fmridecode.inference.folds import Fold
from fmridecode.inference.held_out import HeldOut
from fmridecode.inference.metrics import prediction_table, score
from fmridecode.inference.scoring import DIRECTION, Outputs
from fmridecode.results.folder import METRICS, REPORT_FILES
from fmridecode.results.records import FORMAT_VERSION
from fmridecode.results.tables import save_table
from fmridecode.runner import spark as on_spark
from fmridecode.samples.base import HELD_OUT, Samples
from fmridecode.study.opening import Data, PathLike, announce_warnings, study_of
from fmridecode.study.study import Loader, Study
from fmridecode.targets.catalogue import MEASURES, target_of

_SEEN = "seen_subject"
# Why a run is not scored.
_LEARNED, _NO_CLASS = "the model was trained on them", "they have none of the model's classes"
_OWN = "they calibrated or aligned their subject"


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """What `evaluate` returns.

    Attributes:
        folder: Where it is saved.
        metrics: Its metrics.json. The scores are under `test`, and those of any subjects who were
            scored apart under `seen_subjects`.
        predictions: A row per sample, with the columns of `Result.predictions`; and with
            `seen_subject`, if some were scored apart.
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
        sentences = evaluation_sentences(self.metrics)
        return notebook_html(self.folder.name, [table], sentences, self.metrics["warnings"])


@listing(EVALUATE)
@one_blas_thread()
def evaluate(
    result: PathLike | Result, data: Data = None, *, loader: Loader | None = None, **options: Any
) -> Evaluation:
    """Score a trained model on labelled runs.

    A run is never scored by a model that learned from it. A new run gets the mean of the folds that
    never saw its subject. Subjects whom every fold learned from are scored apart from the others.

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

    Example:
        >>> fd.evaluate("lda").metrics["test"]["accuracy"]
    """
    result, spark = Result.of(result), options.pop("spark", None)
    loader = checked_loader(result, loader)
    settings = settings_for(result, data, options, "evaluate")
    study = labelled_study(result, settings)
    announce_warnings(study)
    if unknown := sorted(set(study.classes) - set(result.classes or study.classes)):
        log.warning("The model does not know %s, whose samples are left out.", listed(unknown))
    names = [run.name for run in study.runs]
    if data is None and not options.get("servers"):
        names = _tested_runs(result, study)
    models = Models(result, study.settings, study, loader)
    with on_spark.session(settings, spark) as session:
        task = partial(_reopened, str(result.folder), on_spark.shipped(study.settings))
        here = partial(_predict, result, study, models, loader)
        outcomes = on_spark.spread(session, task if session else here, names)
    scored, left_out = [], defaultdict(list)
    for name, outcome in zip(names, outcomes, strict=True):
        if isinstance(outcome, str):
            left_out[outcome].append(name)
        else:
            scored.append(outcome)
    if not scored:
        raise InputError(
            f"There is no run to score in {settings.data_in_words}: the model learned from them"
            f"{' or was calibrated on them' if settings.calibrate else ''}, or they have none of "
            f"its classes ({listed(result.classes)}). Give other --data, or --rename the "
            "conditions."
        )
    predictions = pd.concat(scored, ignore_index=True)
    seen = predictions.pop(_SEEN)
    if seen.all():
        _check_more_than_recognition(result, settings.data_in_words)
    apart = predictions[seen & ~seen.all()]
    tested, families = predictions.drop(apart.index), {run.name: run.group for run in study.runs}

    def scores(table: pd.DataFrame) -> dict[str, Any]:
        by = result.record["split_by"]
        return score(table, Exchangeability.of_predictions(table, result.target, families, by))

    test, metric = scores(tested), result.target.metric
    metric = metric if metric in test else result.target.metrics[0]
    # Where a class is not tested, a bias to the others reaches one over their number.
    chance = MEASURES[metric].chance
    metrics: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "simulated": study.simulated or result.metrics["simulated"],
        "classes": result.classes,
        "target": result.metrics["target"],
        "metric": metric,
        "chance": 1 / tested["true"].nunique() if chance is None else chance,
        "test": test,
        "tested_on_seen_subjects": bool(seen.all()),
        "seen_subjects": scores(apart) if len(apart) else None,
        "warnings": _warnings(result, tested, left_out) + models.warnings,
    }
    if covariates := result.settings.covariates:
        metrics["covariates"] = covariates
        test["design_chance"] = _chance_given_covariates(result, study, tested, metric)
    metrics |= result.settings.model_dump(include={"hyperalign"}, exclude_none=True)
    metrics |= {"calibrated": True} if models.is_calibrated else {}
    if len(apart):
        predictions[_SEEN] = seen
    ours = (METRICS, "predictions.tsv", *((*REPORT_FILES, "figures") if settings.report else ()))
    folder = output_folder(settings, result.folder / "evaluations" / "evaluation", ours, METRICS)
    sources = [result.folder / METRICS, *study.private_files]
    with replacing(folder, "evaluation", sources) as scratch:
        save_table(scratch / "predictions.tsv", predictions)
        write_json(scratch / METRICS, metrics)
        if settings.report:
            write_evaluation_report(scratch, metrics, tested, result, study.settings)
    return Evaluation(folder, metrics, predictions)


def _tested_runs(result: Result, study: Study) -> list[str]:
    """The result's own test runs, unless other images have taken their place."""
    own = study.only(result.predictions["run"])
    if not own.runs:
        raise InputError(
            f"None of the runs that {result.folder} tested is in {study.settings.data_in_words}. "
            "Give those, or others to score, with --data."
        )
    recorded = {part for run in result.record["runs"] for part in run["content"].split("+")}
    if recorded.isdisjoint(own.take(np.arange(1)).prepare()[0].split("+")):
        raise InputError(
            f"The images of {study.settings.data_in_words} are not those that {result.folder} "
            "tested. To score them all the same, name them with --data."
        )
    return [run.name for run in own.runs]


def _chance_given_covariates(
    result: Result, study: Study, tested: pd.DataFrame, metric: str
) -> float | None:
    """The mean score under permutations that keep the labels' tie to the covariates.

    Where new data lack a covariate's effect, taking it off puts it in, and then it is decoded.
    """
    events = study.samples.table.drop_duplicates(["run", "event"])
    table = tested[["run", "event"]].merge(events, "left")
    target = target_of(result.classes, result.metrics["target"], metric)
    split = SplitSettings(split="subject" if table["subject"].nunique() > 1 else "run")
    none, design = np.empty(0, int), Exchangeability.of(table, target, split)
    folds = [Fold(1, none, none, np.arange(len(table)))]
    held_out = HeldOut(design, folds, covariates=result.settings.covariates)
    (level,) = held_out.design_chance(Outputs.of_table(tested, target))
    return float(level) if np.isfinite(level) else None


def _check_more_than_recognition(result: Result, data: str) -> None:
    if labels_are_of_people(result.predictions["subject"], result.predictions["true"]):
        raise InputError(
            f"The model of {result.folder} learned from every subject of {data}, and each has one "
            "label, so a score would only show that it recognises them. Train with --folds, which "
            "holds everyone out once; or, if these are other people, rename them."
        )


def _reopened(folder: str, settings: dict[str, Any], names: list[str]) -> list[pd.DataFrame | str]:
    result = Result.of(folder)
    study = study_of(validated(settings), result.space, partial=True)
    return _predict(result, study, Models(result, study.settings, study), None, names)


@stage("Evaluating")
def _predict(
    result: Result, study: Study, models: Models, loader: Loader | None, names: list[str]
) -> list[pd.DataFrame | str]:
    """For each run, its table of predictions or the reason why it cannot be scored."""
    models(1)  # refuses a bad file before any cleaning
    study = study.only(names)
    learned, contents = Learned(result, study), study.contents()
    judges = {run.name: learned.judges(run, contents[run.name]) for run in study.runs}
    is_own = is_own_data(result, study)
    tables, runs_by_folds = defaultdict(list), defaultdict(list)
    for name, own in judges.items():
        for folds in ensembles(result, is_own, own.folds):
            runs_by_folds[folds].append(name)
    reasons = {name: _NO_CLASS if own.folds else _LEARNED for name, own in judges.items()}
    for folds, group in runs_by_folds.items():
        part = cut_for(result, study.only(group), list(folds))
        reasons |= dict.fromkeys((window.run for window in part.windows), _OWN)
        if (part := models.without_own_samples(part)).windows:
            samples = part.samples.through(loader)
            outputs = [fold_outputs(result, fold, models(fold), samples) for fold in folds]
            number = folds[0] if len(folds) == 1 else None
            table = prediction_table(number, samples, *np.mean(outputs, axis=0))
            table[_SEEN] = [judges[name].know_subject for name in table["run"]]
            table = table.assign(**_design_columns(result, samples, folds[0] if is_own else None))
            for name, own in table.groupby("run"):
                tables[name].append(own)
    return [pd.concat(tables[name]) if tables[name] else reasons[name] for name in names]


def _design_columns(result: Result, samples: Samples, own_fold: int | None) -> dict[str, Any]:
    """For the result's own test samples, those that its own predictions have."""
    columns: dict[str, Any] = {}
    if own_fold and HELD_OUT in result.predictions:
        columns[HELD_OUT] = required_levels(samples.table, result.record["split_by"], "--split")
    if own_fold and (direction := result.direction(own_fold)):
        columns[DIRECTION] = direction
    return columns


def _warnings(result: Result, tested: pd.DataFrame, left_out: dict[str, list[str]]) -> list[str]:
    warnings = [
        f"Runs left out because {reason} ({len(names)}): {listed(names, 3)}."
        for reason, names in left_out.items()
    ]
    if result.record["split_by"] == "run" and set(tested["run"]) <= set(result.predictions["run"]):
        warnings.append("The split was by run, so the score says nothing about new subjects.")
    if absent := sorted(set(result.classes) - set(tested["true"])):
        warnings.append(
            f"No sample of the model's {listed(absent)} was tested, so chance is that of the other "
            "classes."
        )
    return warnings
