"""The methods of a `LocalResult`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from fmridecode.analyses.evidence.control_methods import controls_text
from fmridecode.analyses.neighbourhoods import is_batched_ridge
from fmridecode.analyses.neighbourhoods.result import LocalResult
from fmridecode.config.settings import Settings
from fmridecode.config.values import is_own
from fmridecode.report import data_methods as data, statistics_methods as statistics
from fmridecode.report.methods_section import Methods
from fmridecode.report.wording import LINEAR_DECODERS, extent, plural
from fmridecode.results.folder import SavedResult
from fmridecode.results.migration import Legacy
from fmridecode.targets.catalogue import MEASURES


def local_methods(
    result: LocalResult, heading: str, opening: str, on_group: list[str], **others: Iterable[str]
) -> Methods:
    """`opening` says what the neighbourhoods were, and `on_group` how the group was summed up.

    `others` are further paragraphs by their headings, which may replace the usual ones.
    """
    splits = result.table("splits", ("fold", "run", "subject", "part"))
    regressed = result.metrics.get("transforms", {}).get("covariates")
    paragraphs: dict[str, Iterable[str]] = {
        heading: [opening, *statistics.covariates(regressed), *_decoders(result)],
        "Cross-validation": data.validation_text(result, splits, result.metrics["split_by"]),
        "Statistics": _statistics(result, on_group),
        "Controls": controls_text(result, result.is_of_group),
        "Further decoders": result.varied_methods(),
    }
    return data.methods_of(result, paragraphs | others)


def atlas_text(result: SavedResult) -> str:
    atlas = result.settings.atlas
    return "each subject's own atlas" if is_own(atlas) else f"the atlas '{atlas and atlas.name}'"


def sizes_text(result: SavedResult) -> str:
    (fewest, usual, most), feature = result.metrics["sizes"], result.metrics["feature"]
    median = f", median {usual:,}" if fewest < most else ""
    return f"{extent((fewest, most), ',')} {plural(feature)}{median}"


def intervals_text(result: LocalResult, usual_unit: str = "run") -> list[str]:
    """Of a question with a table of scores. `usual_unit` serves a result that records none."""
    if result.is_of_group:
        spread = "with 95% confidence intervals from the t distribution"
        return [f"Scores were then averaged over subjects, {spread}."]
    metrics = result.metrics
    units = plural(metrics.get("interval_over") or usual_unit)
    return [
        statistics.jackknife(f"the {units} that were tested", metrics["n_folds"] > 1),
        statistics.widening(bool(metrics["classes"])),
    ]


def _decoders(result: LocalResult) -> Iterator[str]:
    metrics, settings = result.metrics, result.settings
    known = LINEAR_DECODERS["classes" if metrics["classes"] else "continuous"]
    custom = f"a scikit-learn estimator ({metrics['model']}; Pedregosa et al., 2011)"
    yield f"The decoder was {known.get(metrics['model'], custom)}."
    if settings.samples == "windows" and settings.block > 1 and settings.lags is None:
        yield "Each window was averaged over time."
    if settings.alpha:
        yield f"Its regularisation strength was fixed at α = {settings.alpha:g}."
    elif is_batched_ridge(settings):
        yield (
            "Its regularisation strength was the samples' mean squared distance from their mean, "
            "which does not depend on the labels."
        )
    elif _is_tuned(settings):
        yield (
            "Its hyperparameters were chosen by nested cross-validation within the training data "
            "(Varoquaux et al., 2017)."
        )
    yield from statistics.shrinkage_text(settings)
    if metrics["classes"] and is_batched_ridge(settings) and settings.class_weights:
        by_share = ", by dividing each one's score by its share of the training samples"
        weights_samples = settings.alpha and Legacy.GUESSED_DESIGN not in result.legacy
        yield f"The classes were weighted equally{'' if weights_samples else by_share}."


def _is_tuned(settings: Settings) -> bool:
    is_linear = settings.model in ("lda", "svm", "logistic", "ridge")
    return is_linear and not settings.fixes_regularisation and not is_batched_ridge(settings)


def _measures(result: LocalResult) -> Iterator[str]:
    metrics = result.metrics
    if Legacy.GUESSED_DESIGN in result.legacy and metrics["classes"]:
        yield (
            "Accuracy was averaged over folds, and balanced accuracy (Brodersen et al., 2010) was "
            "computed on the test predictions of all folds together; chance was "
            f"1/{len(metrics['classes'])}."
        )
        return
    names = {metrics["tested"]}
    if result.has_table("group"):
        names |= {*result.scores.columns, *result.group.columns}
    yield from statistics.measures(metrics, names, pooled=metrics["n_folds"] > 1)


def _statistics(result: LocalResult, on_group: list[str]) -> Iterator[str]:
    metrics, test, settings = result.metrics, result.metrics["test"], result.settings
    alone, label = result.is_of_group, MEASURES[metrics["tested"]].label
    yield from _measures(result)
    yield from on_group
    if test is None:
        yield "No significance test was performed."
        return
    if "permuted" in test:
        how = (
            f"{test['n']:,} random permutations of "
            f"{statistics.scheme(result, test['permuted'])}, for each of which every decoder was "
            "retrained"
        )
        if _is_tuned(settings):
            how += " with the hyperparameters that the true labels had chosen"
    else:
        how = f"a one-sample t statistic over subjects and {test['n']:,} sign flips"
    yield (
        f"In each {result.noun}, {'mean ' if alone else ''}{label} was tested against chance "
        f"(one-sided) with {how}. "
        f"The {result.correction.rate} over {result.noun}s was controlled at {test['alpha']:g} "
        f"with {result.correction.method(settings)}."
    )
    if settings.correction != "max" and result.adjacency_text:
        if result.correction.statistic:
            yield result.adjacency_text
        if "permuted" in test:
            yield f"Each {result.noun}'s scores were first z-scored over all labellings."
        if settings.correction == "fdr":
            yield f"The uncorrected p values came from one null of all {result.noun}s together."
    if "permuted" in test:
        yield from statistics.scheme_sentences(result, test["null"])
    if metrics.get("has_stand_in"):
        yield (
            "For speed, the test weighted the labels in place of the samples to even out the "
            "classes, with the true and the permuted labels alike."
        )
    if alone:
        yield (
            "This tests the global null hypothesis that no subject carries information "
            "(Allefeld et al., 2016)."
        )
