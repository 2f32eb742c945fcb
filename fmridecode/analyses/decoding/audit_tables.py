"""The tables of the leakage audit: what was fitted on which data, and what each fold chose."""

from __future__ import annotations

from typing import Any

from fmridecode.analyses.decoding.result import Result
from fmridecode.config.settings import in_words
from fmridecode.inference.exchangeability import UNITS
from fmridecode.report.data_methods import run_noun
from fmridecode.results.migration import Legacy
from fmridecode.transforms.catalogue import TRANSFORMS

_CHOICES = {
    "subject": "Subject",
    "hrf_delay": "Delay (s)",
    "time_constant": "Time constant (s)",
    "alpha": "Regularisation α",
    "standardize": "Standardised",
    "fwhm_mm": "Smoothing (mm FWHM)",
    "n_selected": "Features kept",
    "every_time_point": "Every time point",
    "best_epoch": "Best epoch",
    "convolutional_share": "Weight of the CNN path",
    "linear_share": "Weight of the linear path",
    "own_share": "Weight of the person's own samples",
    "tuning": "From [tune]",
}


def fold_choices(result: Result) -> tuple[list[str], list[list[str]]]:
    """Only what some fold chose: a delay that was given, or a smoothing of 0, says nothing."""
    folds, settings = result.record["folds"], result.settings
    given = {"hrf_delay": settings.hrf_delay != "auto", "alpha": settings.alpha is not None}
    keys = [k for k in _CHOICES if not given.get(k) and any(fold.get(k) for fold in folds)]
    rows = [[str(fold["fold"]), *(_cell(fold.get(key)) for key in keys)] for fold in folds]
    return ["Fold", *(_CHOICES[key] for key in keys)], rows if set(keys) - {"subject"} else []


def _cell(value: Any) -> str:
    match value:
        case None:
            return "all"
        case bool():
            return "yes" if value else "no"
        case float():
            return f"{value:.3g}"
        case dict():
            return in_words(value["chosen"])
    return str(value)


def fitted_on(result: Result) -> list[tuple[str, str]]:
    """What was fitted, and on which data."""
    settings, record = result.settings, result.record
    rows = []
    if settings.causal:
        rows.append(("Baseline, confounds, z-scores", "Each run's volumes so far, without labels"))
    elif settings.samples != "maps":
        rows.append(("Detrending, confounds, z-scores", "Each run alone, without labels"))
    if settings.samples not in ("windows", "maps"):
        blind = settings.samples == "lsa" or not settings.keeps_runs_whole
        used = "times" if blind else "times and conditions"
        rows.append(("The betas", f"Each run alone, with its events' {used}"))
    if unit := settings.standardize_within:
        on = f"All samples of each {unit}, test {unit}s too, without labels"
        rows.append(("Each feature's mean and standard deviation", on))
    if record["space"].get("origin") in ("supplied", "computed"):
        rows.append(("The brain mask", "Images of any part, without labels"))
    if settings.from_model:
        rows.append(
            ("Starting weights, grid and mask", f"The training runs of {settings.from_model.name}")
        )
    if settings.hrf_delay == "auto":
        rows.append(("The delay", "Training runs, in each fold"))
    if record["folds"][0]["time_constant"]:
        rows.append(("The time constant", "Inner folds of the runs outside the test"))
    if settings.tune.lists():
        rows.append(
            ("The settings listed under [tune]", "Inner folds of the runs outside the test")
        )
    validated, first = result.has_validation, record["folds"][0]
    for name, transform in first["transforms"].items():
        what, on = TRANSFORMS[name].audit
        rows.append((f"{what}: {transform['of']}", on))
    if settings.hyperalign:
        rows.append(("Each subject's map into it", "That subject's alignment samples alone"))
    if record["decoder"]["supplied"]:
        rows.append(("The decoder", "Training runs, as its user states. This was not observed."))
    elif "head" in first:
        rows.append(("The CNN's filters", "Training runs"))
        what = "Its head, the linear path, their hyperparameters and the weights of the two paths"
        rows.append((what, "Training and validation runs" if validated else "Training runs"))
    else:
        rows.append(("The decoder's weights and any hyperparameters", "Training runs"))
    if settings.calibrate:
        rows.append(("Each test subject's own decoder", "Their calibration samples alone"))
        rows.append(("Its weight beside the group's", "Held-out training subjects, in each fold"))
    if len(result.history):
        what = "The epoch that was kept"
        if "linear_share" in first and "head" not in first:
            what += ", and the weights of the two paths"
        rows.append((what, "Validation runs" if validated else "Nothing: fixed in advance"))
    if result.metrics["baselines"] or result.metrics["controls"]:
        both = validated and Legacy.UNTUNED_BASELINES not in result.legacy
        on = "Training and validation runs" if both else "Training runs"
        rows.append(("Baselines, their hyperparameters, and controls", on))
    if record["refit"]:
        rows.append(("The refitted model, which has no test score", "Every run"))
    if record["split_by"] not in (*UNITS, "time") and record["audit"]["runs"]:
        return [(what, on.replace(" runs", " samples")) for what, on in rows]
    if record["split_by"] == "time":
        whole = "Each whole run, test stretches included"
        return [
            (what, on.replace("Each run alone", whole).replace(" runs", " stretches"))
            for what, on in rows
        ]
    return [(what, on.replace(" runs", f" {run_noun(result)}s")) for what, on in rows]
