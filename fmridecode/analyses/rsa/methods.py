"""The methods of a result of `rsa`."""

from __future__ import annotations

from collections.abc import Iterator

from fmridecode.analyses.neighbourhoods.methods import atlas_text, sizes_text
from fmridecode.analyses.rsa.noise import MOST_GROUPS, Source
from fmridecode.analyses.rsa.result import RsaResult
from fmridecode.analyses.rsa.similarities import SIMILARITIES
from fmridecode.report import data_methods, statistics_methods
from fmridecode.report.methods_section import Methods
from fmridecode.report.wording import joined, number, plural, singular

_DISTANCES = {
    "crossnobis": "the crossnobis distance (Walther et al., 2016): the product of their patterns' "
    "difference in one {unit} with that in another, averaged over all pairs of {units} that had "
    "both conditions and divided by the number of {features}. Its expectation is 0 where the "
    "patterns do not differ",
    "correlation": "one minus Pearson's r between their mean patterns over all {units}, which is "
    "not cross-validated",
    "euclidean": "the squared Euclidean distance between their mean patterns over all {units}, "
    "divided by the number of {features}, which is not cross-validated",
}
_SOURCES = {
    Source.REPEATS: "the residuals of the repetitions of each condition within a {unit}",
    Source.OTHER_RUNS: "the residuals about the conditions' means in other {units} than the two "
    f"that were multiplied (more than {MOST_GROUPS} were left out in {MOST_GROUPS} groups)",
    Source.ALL_RUNS: "the residuals about the conditions' means",
    Source.TOTAL: "the variance between the conditions, which includes their signal, since there "
    "were too few repetitions for residuals",
}


def rsa_methods(result: RsaResult) -> Methods:
    own = {
        "Representational similarity": [*_places(result), *_distances(result), *_models(result)],
        "Statistics": _statistics(result),
    }
    return data_methods.methods_of(result, own)


def _places(result: RsaResult) -> Iterator[str]:
    settings, feature, where = result.settings, result.metrics["feature"], "the whole mask"
    if settings.radius:
        shape = "sphere" if feature == "voxel" else "geodesic disc"
        where = (
            f"a {shape} of radius {settings.radius:g} mm around each {feature}, as a searchlight "
            "(Kriegeskorte et al., 2006)"
        )
    elif settings.atlas:
        source = atlas_text(result)
        where = f"each of {number(result.metrics['n_neighbourhoods'], 'region')} of {source}"
    sizes = sizes_text(result).replace(plural(feature), plural(data_methods.feature_noun(result)))
    yield (
        "For representational similarity analysis (Kriegeskorte et al., 2008), each subject's "
        f"representational dissimilarity matrix (RDM) was computed in {where} ({sizes})."
    )
    if settings.samples == "windows":
        yield "The volumes of each event's windows were averaged into one pattern."


def _distances(result: RsaResult) -> Iterator[str]:
    settings, sources = result.settings, result.metrics["noise_from"]
    words = {"unit": settings.split, "units": plural(settings.split)}
    words["features"] = plural(data_methods.feature_noun(result))
    distance = _DISTANCES[settings.distance].format_map(words)
    yield f"The dissimilarity of two conditions was {distance}."
    if settings.noise == "none":
        yield "The patterns were not whitened."
        return
    how = "each feature's noise variance"
    if settings.noise == "shrinkage" and set(sources) != {Source.TOTAL}:
        how = "the noise covariance, shrunk towards its diagonal (Schäfer and Strimmer, 2005)"
    origins = (
        _SOURCES[Source(source)].format_map(words)
        + (f", in {number(len(subjects), 'subject')}" if len(sources) > 1 else "")
        for source, subjects in sources.items()
    )
    yield f"The patterns were whitened by {how}, estimated from {'; or from '.join(origins)}."


def _models(result: RsaResult) -> Iterator[str]:
    models, label = result.metrics["models"], SIMILARITIES[result.settings.similarity].label
    if not models:
        yield "Each RDM was summarised by its mean distance."
    else:
        each = joined(f"{name} ({origin})" for name, origin in models.items())
        yield (
            f"Each RDM was compared by {label} with {number(len(models), 'model RDM')}, over the "
            f"pairs of conditions that both had: {each}."
        )
    if result.metrics["n_families"] > 1 and result.has_group:
        left_out = "that subject" if _unit(result) == "subject" else "their family"
        yield (
            f"The noise ceiling was the subjects' mean {label} with the pooled RDM of the group, "
            f"with (upper bound) and without (lower bound) {left_out} (Nili et al., 2014)."
        )


def _statistics(result: RsaResult) -> Iterator[str]:
    metrics, settings, correction = result.metrics, result.settings, result.correction
    if metrics["n_families"] > 1 and not settings.radius:
        yield (
            "Scores were averaged over subjects, with 95% confidence intervals from the t "
            "distribution."
        )
    if not (test := metrics["test"]):
        yield "No significance test was performed."
        return
    flips = f"sign flips of the {plural(_unit(result))}"
    how = f"a one-sample t statistic and {test['n']:,} {flips}"
    if test["kind"] == "permutations":
        within = (
            f" within each value of '{settings.permute_within}'" if settings.permute_within else ""
        )
        statistic = "Spearman's ρ" if settings.similarity == "tau-a" else "similarity"
        how = (
            f"{test['n']:,} permutations of each {singular(_unit(result))}'s condition labels"
            f"{within} (a Mantel test of the mean {statistic})"
        )
    chance = "0"
    if metrics["models"] and not SIMILARITIES[settings.similarity].is_centred:
        chance = "its mean over all relabellings of the conditions"
    over = f"{result.noun}s{' and models' if metrics['models'] else ''}"
    yield f"Each {result.score_label} was tested against {chance} (one-sided) with {how}."
    if test["kind"] == "permutations" and settings.distance == "crossnobis":
        yield (
            "Where the covariance of the noise between conditions made a model's fit vary more "
            "than that of its relabellings, the null distribution was widened by that ratio."
        )
    if comparison := metrics["comparison"]:
        yield (
            "As a separate family of tests, each two models were compared, over the pairs that "
            f"both had, with a paired t statistic (two-sided) and {comparison['n']:,} "
            f"{flips}."
        )
    yield (
        f"The {correction.rate} over {over} was controlled at {test['alpha']:g} with "
        f"{correction.method(settings)}."
    )
    if correction.statistic:
        yield statistics_methods.adjacency(result.space)
    yield "The conditions were treated as fixed, so the inference does not extend to new ones."


def _unit(result: RsaResult) -> str:
    """What is independent: subjects, or their families."""
    return "group" if result.metrics["n_families"] < len(result.metrics["subjects"]) else "subject"
