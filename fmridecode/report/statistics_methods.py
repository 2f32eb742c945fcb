"""Sentences of methods on measures, confidence intervals and permutation schemes."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from fmridecode.config.settings import Settings
from fmridecode.report.data_methods import run_noun
from fmridecode.report.wording import joined, number, plural
from fmridecode.results.folder import SavedResult
from fmridecode.results.migration import Legacy
from fmridecode.spaces.base import Space

_OF_TARGETS = {
    "r": "Pearson's r between predicted and observed values",
    "r2": "the coefficient of determination (R²)",
    "mae": "the mean absolute error",
}


def scheme(result: SavedResult, permuted: str | None) -> str:
    """What was permuted within what. Format 1 had one scheme."""
    permuted = (permuted or "whole events within runs").replace(
        "whole runs", plural(f"whole {run_noun(result)}")
    )
    if result.settings.samples == "maps":
        permuted = permuted.replace("events", "maps").replace("whole maps", "maps")
    return permuted


def scheme_sentences(result: SavedResult, null: str) -> Iterator[str]:
    """For methods: where the scheme came from, and its null hypothesis."""
    if Legacy.GUESSED_DESIGN not in result.legacy:
        yield (
            "The scheme followed from the design, so that samples which belong together were "
            "permuted together (Winkler et al., 2015)."
        )
    yield f"The null hypothesis was this: {null[:1].lower()}{null[1:]}"


def legacy_scheme(result: SavedResult, permuted: str | None) -> list[str]:
    """The caution on a p that an earlier release has stored."""
    if Legacy.GUESSED_DESIGN not in result.legacy:
        return []
    return [
        f"These p values are as version {result.record['versions']['fmridecode']} stored them, "
        f"from permutations of {scheme(result, permuted)}. That scheme did not allow for "
        "people's own patterns, families, sites or blocks of trials, and may be too lenient. Run "
        "the analysis again for a test that does."
    ]


def measures(metrics: Mapping[str, Any], names: Collection[str], pooled: bool) -> Iterator[str]:
    """`names` are the measures that the result has."""
    over = ", computed on the test predictions of all folds together" if pooled else ""
    if metrics["classes"]:
        chance = f"1/{len((metrics['test'] or {}).get('per_class') or metrics['classes'])}"
        yield (
            "Performance was measured by accuracy and by balanced accuracy (the mean of the "
            f"classes' recalls; Brodersen et al., 2010){over}; chance was {chance}."
        )
    else:
        used = joined(words for name, words in _OF_TARGETS.items() if name in names)
        yield f"Performance was measured by {used}{over}."
    if "r" in names and pooled and metrics["format_version"] > 2:
        yield (
            "Before r was computed, each fold's training mean was subtracted from its predictions, "
            "since it would otherwise bias r below 0."
        )
    if "between_subject_r" in names:
        yield (
            "The correlation was also computed within subjects, after each one's means were "
            "removed, and between the subjects' means."
        )
    if "auc" in names:
        yield (
            "The area under the receiver operating characteristic curve (AUC) was computed from "
            "the decision values, for each class against the rest and within each subject, and "
            "averaged; or over all test samples, if most subjects had only one class."
        )
    if "forced_choice" in names:
        yield (
            "Forced-choice accuracy was the proportion of subjects whose mean decision value was "
            "higher for the correct one of the two classes."
        )


def intervals(
    metrics: Mapping[str, Any], folded: bool, run: str = "run", widened: bool = True
) -> Iterator[str]:
    test = metrics["test"]
    if test["n_units"] < 2:
        yield "The test set was a single run, so no confidence interval (CI) could be computed."
        return
    units = number(test["n_units"], test["interval_over"].replace("run", run))
    yield jackknife(f"the {units} that were tested", folded)
    if widened:
        yield widening(bool(metrics["classes"]))


def jackknife(units: str, folded: bool) -> str:
    doubled = (
        ", with the variance doubled to allow for the dependence between folds" if folded else ""
    )
    return (
        "The 95% confidence intervals (CIs) were t intervals from a leave-one-out jackknife "
        f"(Efron and Stein, 1981) over {units}{doubled}."
    )


def widening(classes: bool) -> str:
    wilson = " and the Wilson interval for that number of trials (Wilson, 1927)" if classes else ""
    return (
        f"Where necessary, they were widened to cover the jackknife interval over events{wilson}."
    )


def adjacency(space: Space) -> str:
    if space.feature_noun == "voxel":
        return "Voxels were adjacent if they shared a face."
    return "Vertices were adjacent if an edge of the mesh joined them, and voxels by their faces."


def shrinkage_text(settings: Settings) -> Iterator[str]:
    """Of LDA that was not tuned."""
    if (shrinkage := settings.untuned_shrinkage) is None:
        return
    how = (
        "towards its diagonal, by the amount that the Ledoit–Wolf estimator gave for its "
        "standardised training samples (Ledoit and Wolf, 2004), or wholly where no class had more "
        "than two"
        if shrinkage == "auto"
        else f"towards a multiple of the identity, by a fixed share of {shrinkage:g}"
    )
    priors = "equal" if settings.class_weights else "their shares of the training samples"
    yield (
        f"Each class's covariance was shrunk {how}, and no hyperparameter was tuned. The "
        f"covariances were pooled by the classes' priors, which were {priors}."
    )


def covariates(columns: str | None) -> Iterator[str]:
    if columns:
        yield (
            f"In each fold, every feature was regressed on the covariates ({columns}) by ordinary "
            "least squares in the training samples, and the fit was subtracted from the training "
            "and the test samples (cross-validated confound regression; Snoek et al., 2019). This "
            "removes their linear effect on the mean signal. A linear decoder of the covariates "
            "alone was tested in the same folds."
        )
