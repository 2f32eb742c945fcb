"""`predict` on a study: an answer for each of its windows, maps or betas."""

from __future__ import annotations

from collections import defaultdict

import numpy as np
import pandas as pd

from fmridecode._runtime.progress import log, stage
from fmridecode.analyses.decoding.ensemble import usual_folds
from fmridecode.analyses.decoding.models import Models
from fmridecode.analyses.decoding.new_data import agreeing, fold_outputs, shaped_for
from fmridecode.analyses.decoding.provenance import Learned
from fmridecode.analyses.decoding.result import Result
from fmridecode.errors import InputError, counted, listed
from fmridecode.inference.metrics import SAMPLE_KEY
from fmridecode.records import TO_PREDICT, UNLABELLED, Array
from fmridecode.study.study import Loader, Study

# The further columns by which users know their samples.
_PLACES = ("map", "index", "onset", "duration")
_FEWEST_TO_STANDARDIZE = 8


@stage("Predicting")
def sample_predictions(result: Result, study: Study, loader: Loader | None) -> pd.DataFrame:
    """Each run gets any models that never saw it, so that `true` is a fair comparison."""
    models = Models.of(result, study, loader)
    models(usual_folds(result)[0])  # refuses a bad file before any cleaning
    _check_standardizing(result, study)
    tables, n_own = [], 0
    for (folds, has_learned), names in _runs_by_models(result, study).items():
        if has_learned:
            log.warning(
                "The model learned from %s (%s), so it does better there than on new data.",
                counted(len(names), "run"),
                listed(names, 3),
            )
        shaped = shaped_for(result, study.only(names), list(folds))
        part = models.without_own_samples(shaped)
        n_own += len(shaped) - len(part)
        if not part.windows:
            continue
        samples = part.samples.through(loader)
        outputs = [fold_outputs(result, fold, models(fold), samples) for fold in folds]
        table = _table(result, samples.table, *np.mean(outputs, axis=0))
        table.insert(0, "fold", folds[0] if len(folds) == 1 and folds[0] else None)
        tables.append(table.assign(learned=has_learned))
    if not tables:
        raise InputError(
            f"Every sample of {study.settings.data_in_words} calibrates or aligns its subject, "
            "which leaves none to predict. Give further data, or another --calibrate."
        )
    if n_own:
        log.warning(
            "Left out: %s, which calibrate or align their subject.", counted(n_own, "sample")
        )
    order = {run.name: number for number, run in enumerate(study.runs)}
    table = pd.concat(tables).sort_values("run", key=lambda runs: runs.map(order), kind="stable")
    unused = [name for name in ("true", *_PLACES) if name in table and table[name].isna().all()]
    return table.drop(columns=unused).reset_index(drop=True)


def _check_standardizing(result: Result, study: Study) -> None:
    """Z-scores among a few samples would call one of them each class, whatever they are."""
    if (unit := result.settings.standardize_within) is None:
        return
    trained = result.predictions.drop_duplicates(SAMPLE_KEY)[unit].value_counts().min()
    needed = min(trained, max(_FEWEST_TO_STANDARDIZE, len(result.classes)))
    counts = study.samples.table[unit].value_counts()
    if len(few := counts.index[counts < needed]):
        raise InputError(
            f"The model was trained with --standardize-within {unit}, so it needs at least "
            f"{needed} samples of each {unit}, and {listed(few, 3)} has fewer. Give them all "
            "together, or train without that option."
        )
    log.warning(
        "The model z-scores within each %s (%s), so each prediction depends on the other samples "
        "there. They must be of one %s, with a mix of conditions like the training data's.",
        *(unit, listed(counts.index, 3), unit),
    )


def _runs_by_models(result: Result, study: Study) -> dict[tuple[tuple[int, ...], bool], list[str]]:
    """The runs' names, by the folds that predict them and whether those learned from them."""
    learned, contents, groups = Learned(result, study), study.contents(), defaultdict(list)
    recorded = {part for run in result.record["runs"] for part in run["content"].split("+")}
    for run in study.runs:
        unseen = learned.judges(run, contents[run.name]).folds
        is_new = unseen == result.folds and recorded.isdisjoint(contents[run.name].split("+"))
        folds = usual_folds(result) if is_new or not unseen else unseen
        groups[tuple(agreeing(result, folds)), not unseen].append(run.name)
    return groups


def _table(result: Result, samples: pd.DataFrame, answers: Array, decisions: Array) -> pd.DataFrame:
    target = result.target
    table = samples.filter([*SAMPLE_KEY, *_PLACES])
    true = samples["condition"].mask(samples["condition"].isin([TO_PREDICT, UNLABELLED]))
    if column := result.metrics["target"]:
        true = pd.Series(target.values(samples) if column in samples else np.nan, samples.index)
    predicted = target.decode(answers).tolist()
    return table.assign(true=true, predicted=predicted, **target.columns(answers, decisions))
