"""The paragraph of methods on the measures and tests of `train`."""

from __future__ import annotations

from collections.abc import Iterator

from fmridecode.analyses.decoding.result import Result
from fmridecode.report.data_methods import run_noun
from fmridecode.report.statistics_methods import intervals, measures, scheme
from fmridecode.report.wording import MEASURES
from fmridecode.results.migration import Legacy

_SAME_SCORE = 0.002


def statistics_text(result: Result) -> Iterator[str]:
    metrics = result.metrics
    yield measures(metrics, pooled=len(result.folds) > 1)
    if result.subjects:
        yield from _group(result)
        return
    widened = Legacy.UNWIDENED_INTERVALS not in result.legacy
    yield from intervals(metrics, len(result.folds) > 1, run_noun(result), widened)
    if metrics["permutation"]:
        yield from _permutations(result)


def _permutations(result: Result) -> Iterator[str]:
    test, metric = result.metrics["permutation"], result.target.metric
    retrained, label = test["retrained"], MEASURES[metric].label
    yield (
        f"Significance was assessed with {test['n']:,} random permutations of the labels of "
        f"{scheme(result, retrained.get('permuted'))}, as p = (b + 1)/(m + 1), where b of the m "
        f"permutations reached at least the observed {label} (Phipson and Smyth, 2010)."
    )
    if retrained["model"] != result.record["decoder"]["name"]:
        yield (
            "Because retraining the network would take too long, a ridge model stood in for it, "
            "and was retrained for each permutation."
        )
    else:
        kept = (
            ", with the hyperparameters that the true labels had chosen and with any feature "
            "selection repeated"
            if any(fold.get("tuned") for fold in result.record["folds"])
            else ""
        )
        yield f"The decoder was retrained for each permutation{kept}."
    if (
        abs(retrained.get(metric, 0) - result.metrics["test"][metric]) > _SAME_SCORE
        and metric in retrained
    ):
        yield (
            f"With the true labels, this procedure scored {retrained[metric]:.3f}; for speed, it "
            "uses a random subsample where the data are large."
        )
    widened = "; the variance of this null was doubled for the folds, so its p is approximate"
    yield (
        "In a second test, the trained decoder's predictions were held fixed and only the test "
        f"labels were permuted{widened * (len(result.folds) > 1)}."
    )


def _group(result: Result) -> Iterator[str]:
    group, count = result.metrics["group"], result.settings.permutations
    if group["n"] > 1:
        scores = {own[group["metric"]] for own in group["subjects"].values()}
        test = (
            "t-test"
            if max(scores) - min(scores) > 1e-12
            else "sign test, since all subjects had the same score"
        )
        yield (
            "Scores were computed for each subject and then averaged, with 95% confidence "
            "intervals (CIs) from the t distribution. The mean "
            f"{MEASURES[group['metric']].label} was tested against chance with a one-sided {test}; "
            "this tests the global null hypothesis that no subject carries information (Allefeld "
            "et al., 2016)."
        )
    own = "approximately, by permuting the test labels without retraining"
    own = f"with {count:,} permutations of the labels, with retraining" if count else own
    yield f"Each subject's score was tested {own}."
    if group["n"] > 1:
        yield (
            "The prevalence of the effect was estimated as the proportion of subjects with p ≤ "
            f"{group['prevalence']['alpha']:g}, corrected for false positives, with an exact "
            "one-sided 95% lower bound (Clopper and Pearson, 1934)."
        )
