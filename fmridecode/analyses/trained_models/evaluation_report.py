"""What `evaluate` says: its verdict, its page, and the methods that it adds to its model's."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from fmridecode._runtime.progress import stage
from fmridecode.analyses.decoding.result import Result
from fmridecode.analyses.decoding.verdict import decoders_of, score_sentence
from fmridecode.analyses.evidence.unit_scores import unit_scores
from fmridecode.config.settings import Settings
from fmridecode.inference.exchangeability import Exchangeability
from fmridecode.report import statistics_methods as statistics
from fmridecode.report.methods_section import Methods
from fmridecode.report.wording import joined, number, study_name
from fmridecode.targets.catalogue import MEASURES


@stage("Writing the report")
def write_evaluation_report(
    folder: Path,
    metrics: Mapping[str, Any],
    predictions: pd.DataFrame,
    model: Result,
    settings: Settings,
) -> None:
    """Write the page on how a trained `model` did on the data of `settings`."""
    from fmridecode.analyses.decoding.exhibits import comparison_exhibit, prediction_exhibits
    from fmridecode.report.page import write_page

    target, decoder = model.target, replace(decoders_of(model)[0], figures=metrics["test"])
    design = Exchangeability.of_predictions(predictions, target, {}, "run")
    units = unit_scores(decoder.role, decoder.name, predictions, design)
    exhibits = {
        "comparison": comparison_exhibit([decoder], units, metrics["metric"], metrics["chance"]),
        **prediction_exhibits(predictions, metrics, design),
    }
    amount = number(predictions["run"].nunique(), "run")
    if settings.samples == "maps":
        amount = number(len(predictions), "sample")
    extent = f"{amount} from {number(predictions['subject'].nunique(), 'subject')}"
    methods = _methods(metrics, predictions, model, extent)
    values = {"model": model, "sentences": evaluation_sentences(metrics, extent)}
    template = Path(__file__).with_name("evaluation_page.html")
    name = study_name(settings, metrics["simulated"])
    write_page(folder, template, metrics, name, exhibits, methods, values)


def evaluation_sentences(metrics: Mapping[str, Any], extent: str | None = None) -> list[str]:
    """The verdict on the metrics of `evaluate`."""
    sentences = [score_sentence(metrics, extent or number(metrics["test"]["n"], "sample"))]
    if covariates := metrics.get("covariates"):
        sentences.append(f"The training data's effect of {joined(covariates)} was taken off first.")
        if (level := metrics["test"]["design_chance"]) is not None:
            sentences.append(
                f"Compare the {MEASURES[metrics['metric']].label} with {level:.3f}, which the "
                "predictions' tie to the covariates would give alone."
            )
    sentences += _own_samples_sentences(metrics)
    if metrics["tested_on_seen_subjects"]:
        sentences.append(
            "By their names, the model learned from all of these subjects, so this says nothing "
            "about new people."
        )
    if seen := metrics["seen_subjects"]:
        name = "r" if metrics["target"] else "accuracy"
        sentences.append(
            f"That leaves out {number(len(seen['per_subject']), 'subject')} whose names or "
            f"families were in the training data. In them, {MEASURES[name].label} is "
            f"{seen[name]:.3f}."
        )
    return sentences


def _own_samples_sentences(metrics: Mapping[str, Any]) -> list[str]:
    uses = {
        "hyperalign": "mapped them into the common space",
        "calibrated": "calibrated the decoder",
    }
    return [
        f"Samples of each subject's own, which were not scored, {use}."
        for key, use in uses.items()
        if metrics.get(key)
    ]


def _methods(
    metrics: Mapping[str, Any], predictions: pd.DataFrame, model: Result, extent: str
) -> Methods:
    how = "" if metrics.get("calibrated") else ", without retraining,"
    sentences = [
        f"The trained decoder was applied{how} to {extent}"
        f"{' (simulated)' if metrics['simulated'] else ''}. No run was scored by a model that "
        "had been trained on it."
    ]
    if len(model.folds) > 1 and predictions["fold"].isna().any():
        sentences.append(
            "For new runs, the predictions of the folds' models were averaged, leaving out any "
            "that had been trained on the same subject unless all had."
        )
    if covariates := metrics.get("covariates"):
        sentences.append(
            f"The effect of {joined(covariates)} was subtracted with the training data's "
            "coefficients. Chance was the mean score under permutations of the labels within "
            "strata of the covariates."
        )
    sentences += _own_samples_sentences(metrics)
    if metrics["tested_on_seen_subjects"]:
        sentences.append("The decoder had been trained on other runs of the same subjects.")
    if metrics["seen_subjects"]:
        sentences.append("Subjects on whom the decoder had been trained were not included.")
    folded = predictions["fold"].nunique() > 1
    measured = list(statistics.measures(metrics, metrics["test"], pooled=False))
    measured += statistics.intervals(metrics, folded)
    return Methods({"Evaluation": sentences, "Statistics": measured})
