"""`[tune]`: choosing among lists of settings, by cross-validation inside each fold."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from fmridecode._runtime.files import write_text
from fmridecode._runtime.progress import log
from fmridecode.analyses.decoding.fold_plan import FoldPlan, rows_like
from fmridecode.analyses.decoding.records import Trial, Tuning
from fmridecode.config.settings import SplitSettings, in_words
from fmridecode.decoders.base import fold_label
from fmridecode.errors import InputError
from fmridecode.inference.cross_validation import cross_validate
from fmridecode.inference.folds import Fold, tested_rows
from fmridecode.inference.metrics import score
from fmridecode.results.records import parsed
from fmridecode.study.variants import variant_of

TRIALS = "tuning.json"
_INNER_FOLDS = 3


def tune(plan: FoldPlan, fold: int, folder: Path) -> Tuning | None:
    """Grid search. Each trial is saved as it ends, so a resumed job repeats at most one."""
    if not plan.settings.tune.lists():
        return None
    path, candidates = folder / TRIALS, plan.settings.tune.candidates()
    tuning = Tuning(metric=plan.study.target.metric)
    if path.exists():
        tuning = parsed(Tuning, path.read_bytes(), path)
    for values in candidates[len(tuning.trials) :]:
        inner_score = _inner_score(plan, plan.plain[fold], values)
        tuning.trials.append(Trial(settings=values, score=inner_score))
        write_text(path, tuning.model_dump_json(indent=2))
        log.info(
            "%s, trial %d/%d: %s scores %.3f in the inner folds.",
            *(fold_label(fold), len(tuning.trials), len(candidates), in_words(values), inner_score),
        )
    log.info("%s chose %s.", fold_label(fold), in_words(tuning.chosen))
    if tuning.chosen.get("smooth", plan.settings.smooth) != plan.settings.smooth:
        tuning.contents = plan.variant(fold, tuning).contents()
    return tuning


def _inner_score(plan: FoldPlan, fold: Fold, values: dict[str, Any]) -> float:
    """Only the fold's known rows are in reach here, and every trial splits them alike."""
    known, by = plan.study.take(fold.known), plan.split.by
    if (count := plan.split.design.held_out.iloc[fold.known].nunique()) < 2:
        raise InputError(
            f"[tune] needs two {by}s outside each test, and {fold_label(fold.number).lower()} has "
            "one. Use more --folds, or a smaller --test-share."
        )
    inner = {"split": by, "folds": min(_INNER_FOLDS, count)}
    inner |= {"train_on": {}, "test_on": {}, "both_ways": False}
    if not plan.decoder.is_iterative:
        inner["validation_share"] = 0
    folds = known.make_split(folding := plan.settings.group(SplitSettings, **inner)).folds
    study = variant_of(plan.study, values | {"time_constant": plan.time_constant_s(fold.number)})
    allowed = np.zeros(len(study), bool)
    allowed[plan.fold_in(study, fold).known] = True
    folds = [rows_like(each, known.samples.table, study, [allowed] * 3) for each in folds]
    samples = study.samples.through(plan.loader)
    decoder = plan.whole(plan.decoder_with(values))
    tested = cross_validate(decoder, samples, folds, "Tuning")
    design = study.exchangeability(folding).take(tested_rows(folds))
    return float(score(tested.predictions, design)[study.target.metric])
