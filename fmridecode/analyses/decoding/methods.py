"""The methods of a result of `train`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from fmridecode.analyses.decoding.map_files import about_maps
from fmridecode.analyses.decoding.net_methods import net_text
from fmridecode.analyses.decoding.randomisation import SHUFFLES
from fmridecode.analyses.decoding.result import Result
from fmridecode.analyses.evidence.baselines import UNTRAINED
from fmridecode.analyses.evidence.control_methods import controls_text
from fmridecode.analyses.evidence.own_samples_methods import alignment_methods, calibration_methods
from fmridecode.config.models import CONNECTIVITY, OF_CLASS_MEANS
from fmridecode.decoders.connectivity import COMPONENTS, MOST_REGIONS
from fmridecode.decoders.inner_folds import INNER_FOLDS
from fmridecode.decoders.linear.tuning import SELECTIONS
from fmridecode.report import data_methods as data
from fmridecode.report.methods_section import Methods
from fmridecode.report.statistics_methods import (
    covariates,
    intervals,
    measures,
    scheme,
    scheme_sentences,
    shrinkage_text,
)
from fmridecode.report.wording import (
    LINEAR_DECODERS,
    NAMES,
    extent,
    joined,
    number,
    plural,
    sentence_case,
)
from fmridecode.results.migration import Legacy
from fmridecode.targets.catalogue import MEASURES

_TUNED = {
    "learning_rate": "the learning rate",
    "width": "the network's width",
    "depth": "the network's depth",
    "dropout": "the dropout rate",
    "hrf_delay": "the haemodynamic delay in seconds",
    "block": "the number of volumes per window",
    "smooth": "the smoothing kernel's FWHM in mm",
}
_SAME_SCORE = 0.002


def training_methods(result: Result) -> Methods:
    describe = {"neural": net_text, "linear": _linear, "estimator": _estimator}
    describe |= {"class_means": _class_means, "connectivity": _connectivity, "shrinkage": _untuned}
    decoder = describe[kind := result.record["decoder"]["kind"]](result)
    validation = data.validation_text(result, result.splits, result.record["split_by"])
    if result.record["decoder"]["supplied"]:
        decoder, validation = _supplied(result), _supplied_split(result)
    regressed = result.record["folds"][0]["transforms"].get("covariates", {})
    paragraphs = {
        "Samples": [*data.samples_text(result), *_loader(result), *covariates(regressed.get("of"))],
        "Hyperalignment": alignment_methods(result),
        "Decoder": [*decoder, *_tuning(result), *_calibration(result)],
        "Calibration to each person": calibration_methods(result, kind == "neural"),
        "Cross-validation": validation,
        "Statistics": _statistics(result),
        "Baselines and controls": [
            *_baselines(result),
            *controls_text(result, len(result.subjects) > 1),
        ],
        "Further decoders": result.varied_methods(),
        "Maps": _maps(result),
    }
    return data.methods_of(result, paragraphs)


def _loader(result: Result) -> Iterator[str]:
    if loader := result.record["decoder"]["loader"]:
        yield f"Each sample was transformed by a custom loader ({loader}) before it was decoded."


def _averaged(result: Result) -> Iterator[str]:
    if result.settings.samples == "windows" and result.settings.block > 1:
        yield "Each window was averaged over time."


def _linear(result: Result) -> Iterator[str]:
    settings, tuned = result.settings, [fold["tuned"] for fold in result.record["folds"]]
    weighted = (
        ", with classes weighted equally" if settings.class_weights and result.classes else ""
    )
    yield f"The decoder was {LINEAR_DECODERS[result.target.kind][settings.model]}{weighted}."
    if settings.alpha is not None:
        yield f"Its regularisation strength was fixed at α = {settings.alpha:g}."
        yield from _averaged(result)
        return
    if any(tuned):
        yield f"Its {_hyperparameters(result)}"
    if not all(tuned):
        yield (
            f"In {number(tuned.count(False), 'fold')} there were too few events for nested "
            "cross-validation, and the regularisation strength was set from the scale of the data."
        )
    if any(fold.get("as_ridge") for fold in result.record["folds"]):
        yield "Where there was only one sample of each class, a ridge classifier replaced LDA."


def _untuned(result: Result) -> Iterator[str]:
    yield f"The decoder was {LINEAR_DECODERS['classes']['lda']}."
    yield from shrinkage_text(result.settings)
    yield from _averaged(result)


def _class_means(result: Result) -> Iterator[str]:
    settings = result.settings
    priors = ", and equal priors" if settings.class_weights and settings.model == "gnb" else ""
    yield f"The decoder was {LINEAR_DECODERS['classes'][settings.model]}{priors}."
    yield from _averaged(result)


def _connectivity(result: Result) -> Iterator[str]:
    yield f"The decoder was {_of_connectivity(result)}."


def _of_connectivity(result: Result) -> str:
    nodes = f"the {data.feature_noun(result)}s"
    if result.feature_spaces[0].n_features > MOST_REGIONS:
        nodes = f"{extent(COMPONENTS)} leading principal components of the training data"
    return (
        f"{NAMES[result.target.discriminant]} on each window's Pearson correlations between "
        f"{nodes}, and their log variances, tuned by nested cross-validation"
    )


def _hyperparameters(result: Result) -> str:
    space, settings = result.feature_spaces[0], result.settings
    choices = ["the regularisation strength", "whether to standardise the features"]
    if not result.record["decoder"]["loader"]:
        if space.spacing_mm:
            choices.append("the width of any further spatial smoothing")
        if space.n_features >= 2 * min(SELECTIONS):
            choices.append("the number of features kept by a univariate F-test")
    if settings.samples == "windows" and settings.block > 1:
        choices.append("whether to average each window over time")
    return (
        f"hyperparameters ({joined(choices)}) were chosen by nested cross-validation within the "
        f"training data, with up to {INNER_FOLDS} inner folds (Varoquaux et al., 2017)."
    )


def _estimator(result: Result) -> Iterator[str]:
    name, version = result.record["decoder"]["name"], result.record["versions"]["scikit-learn"]
    yield (
        f"The decoder was a scikit-learn estimator ({name}; version {version}; Pedregosa et al., "
        "2011)."
    )
    yield from _averaged(result)


def _supplied(result: Result) -> Iterator[str]:
    about, fold = result.record["decoder"], result.record["folds"][0]
    kind = f"an estimator ({about['name']})"
    if about["kind"] == "neural":
        kind = f"a neural network (Keras, with {fold['parameters']:,} parameters)"
    yield f"The decoder was {kind}, which the authors fitted with their own code."
    yield (
        "fmridecode did not see the training, and was given only the fitted model and the data "
        "that it was stated to have learned from. [Describe the model, its training and how its "
        "settings were chosen.]"
    )


def _supplied_split(result: Result) -> Iterator[str]:
    by, splits = result.record["split_by"], result.splits
    unit = "subject" if by in ("subject", "group") else "run"
    known, tested = (splits[unit][(splits["part"] == "test") == side].nunique() for side in (0, 1))
    noun = data.run_noun(result) if unit == "run" else unit
    parts = f"into {number(known, noun)} for training and {number(tested, noun)} for testing"
    if result.record["audit"]["runs"]:
        parts = f"by {by}, so that training and test samples came from the same {plural(noun)}"
    yield f"The authors divided the data once, {parts}."
    apart = {"group": "subject or family", "run": noun, "time": "event's response"}.get(by, by)
    yield f"It was verified that no {apart} was on both sides."


def _calibration(result: Result) -> Iterator[str]:
    folds = result.record["folds"]
    if count := sum(fold["calibration"] * fold.get("head_scale", 1) != 1 for fold in folds):
        yield (
            f"In {number(count, 'fold')}, probabilities were calibrated by temperature scaling "
            "(Guo et al., 2017), on held-out data within the training data."
        )


def _tuning(result: Result) -> Iterator[str]:
    for name, values in result.settings.tune.lists().items():
        counts = Counter(fold["tuning"]["chosen"][name] for fold in result.record["folds"])
        chosen = joined(f"{value:g} in {number(n, 'fold')}" for value, n in counts.most_common())
        yield (
            f"{sentence_case(_TUNED[name])} was chosen from "
            f"{joined(f'{value:g}' for value in values)} by nested cross-validation within the "
            f"training data; the choice was {chosen}."
        )


def _statistics(result: Result) -> Iterator[str]:
    metrics = result.metrics
    yield from measures(metrics, metrics["test"], pooled=len(result.folds) > 1)
    if result.subjects:
        yield from _group(result)
        return
    widened = Legacy.UNWIDENED_INTERVALS not in result.legacy
    yield from intervals(metrics, len(result.folds) > 1, data.run_noun(result), widened)
    if metrics["permutation"]:
        yield from _permutations(result)
    elif result.settings.permutations:
        yield "The design allowed no valid permutation test."


def _permutations(result: Result) -> Iterator[str]:
    test, metric = result.metrics["permutation"], result.target.metric
    retrained, label = test["retrained"], MEASURES[metric].label
    yield (
        f"Significance was assessed with {test['n']:,} random permutations of "
        f"{scheme(result, retrained.get('permuted'))}, as p = (b + 1)/(m + 1), where b of the m "
        f"permutations reached at least the observed {label} (Phipson and Smyth, 2010)."
    )
    yield from scheme_sentences(result, retrained["null"])
    if retrained["model"] != result.record["decoder"]["name"]:
        yield (
            "Because retraining the network would take too long, a ridge model stood in for it, "
            "and was retrained for each permutation."
        )
    elif any(fold.get("tuned") for fold in result.record["folds"]):
        yield (
            "The decoder was retrained for each permutation, with the hyperparameters that the "
            "true labels had chosen and with any feature selection repeated."
        )
    else:
        yield "The decoder was retrained for each permutation."
    observed = result.metrics["test"][metric]
    if abs(retrained.get(metric, observed) - observed) > _SAME_SCORE:
        yield (
            f"With the true labels, this procedure scored {retrained[metric]:.3f}; for speed, it "
            "uses a random subsample where the data are large."
        )
    if test["p"] is None:
        return
    widened = "; the variance of this null was doubled for the folds, so its p is approximate"
    yield (
        "In a second test, the trained decoder's predictions were held fixed and only the test "
        f"labels were permuted{widened if len(result.folds) > 1 else ''}."
    )


def _group(result: Result) -> Iterator[str]:
    group, count = result.metrics["group"], result.settings.permutations
    if group["n"] > 1:
        yield (
            "Scores were computed for each subject and then averaged, with 95% confidence "
            "intervals (CIs) from the t distribution."
        )
        yield from _group_test(result)
    permuted = f" ({scheme(result, group['permuted'])})" if group.get("permuted") else ""
    own = f"approximately, by permuting the test labels{permuted} without retraining"
    own = f"with {count:,} permutations of the labels{permuted}, with retraining" if count else own
    yield f"Each subject's score was tested {own}."
    if group["n"] > 1 and group["prevalence"]:
        yield (
            "The prevalence of the effect was estimated as the proportion of subjects with p ≤ "
            f"{group['prevalence']['alpha']:g}, corrected for false positives, with an exact "
            "one-sided 95% lower bound (Clopper and Pearson, 1934)."
        )


def _group_test(result: Result) -> Iterator[str]:
    group = result.metrics["group"]
    if group["p"] is None:
        yield "The design allowed no valid test of the group."
        return
    scores = [own[group["metric"]] for own in group["subjects"].values()]
    test = group.get("test") or ("t-test" if max(scores) - min(scores) > 1e-12 else "sign test")
    yield (
        f"The mean {MEASURES[group['metric']].label} was tested against chance with a one-sided "
        f"{test}; this tests the global null hypothesis that no subject carries information "
        "(Allefeld et al., 2016)."
    )
    if Legacy.GUESSED_DESIGN in result.legacy:
        return
    yield (
        "Where the labels differed on average between a subject's runs, chance was that subject's "
        "mean score under permutations of the test labels."
    )
    if all(run["group"] for run in result.record["runs"]):
        yield "Standard errors were from a jackknife over families."


def _baselines(result: Result) -> Iterator[str]:
    metrics, several = result.metrics, len(result.metrics["baselines"]) > 1
    if not metrics["baselines"]:
        return
    if Legacy.UNTUNED_BASELINES in result.legacy:
        yield (
            f"The decoder was compared with {joined(NAMES[n] for n in metrics['baselines'])}, "
            "fitted without tuning to the training runs, on the window means of the 1,000 voxels "
            "with the highest F statistic."
        )
        return
    known = LINEAR_DECODERS[result.target.kind]
    if linear := [name for name in metrics["baselines"] if name in known]:
        yield from _linear_baselines(result, linear)
    if CONNECTIVITY in metrics["baselines"]:
        yield f"A connectivity baseline was {_of_connectivity(result)}."
    if UNTRAINED in metrics["baselines"]:
        yield (
            "To show what training added, the same network was tested with its initial filters, "
            "and with only its linear read-out fitted and tuned."
        )
    yield (
        f"The decoder was taken to differ from the {'best ' if several else ''}baseline only if "
        f"the 95% CI of the paired difference in {MEASURES[result.target.metric].label} excluded "
        "zero."
    )


def _linear_baselines(result: Result, names: list[str]) -> Iterator[str]:
    in_words = joined(LINEAR_DECODERS[result.target.kind][name] for name in names)
    yield (
        f"The decoder was compared with {in_words}, trained on all data outside the test set and "
        "tested on the same samples."
    )
    their = "Their" if len(names) > 1 else "Its"
    if set(names) <= OF_CLASS_MEANS.keys():
        yield f"{'They have' if len(names) > 1 else 'It has'} no hyperparameters."
    elif (
        result.record["decoder"]["kind"] == "linear"
        and any(fold["tuned"] for fold in result.record["folds"])
        and not result.record["decoder"]["supplied"]
    ):
        yield f"{their} hyperparameters were chosen in the same way as the decoder's."
    else:
        yield f"{their} {_hyperparameters(result)}"


def _maps(result: Result) -> Iterator[str]:
    if not (about := about_maps(result.folder)):
        return
    feature = data.feature_noun(result)
    averaged = " and averaged over folds" if len(result.folds) > 1 else ""
    if about.method == "integrated gradients":
        yield (
            "Attribution maps were computed for each class by integrated gradients (Sundararajan "
            f"et al., 2017), from a baseline of zero, on a subset of the test samples{averaged}."
        )
        if about.is_signed:
            yield (
                "Positive attributions were kept, and given the sign of the difference between "
                "the class's mean signal and that of all classes."
            )
    else:
        score = "score for each class" if result.classes else "prediction"
        if len(result.classes) > 2 and about.format_version > 2:
            score += " with the other scores partialled out (their equation 6)"
        yield (
            f"To show what the decoder relied on, activation patterns (Haufe et al., 2014) were "
            f"computed as the covariance, over the test samples, between each {feature} and the "
            f"decoder's standardised {score}{averaged.replace(' and', ', and were')}."
        )
    if "trained" in (about.randomisation or {}):
        yield (
            "As a sanity check, the correlation of the decoder's scores with the test labels was "
            f"compared with that under {SHUFFLES} shuffles of its weights (after Adebayo et al., "
            "2018)."
        )
    yield "These maps are descriptive, and were not tested for significance."
    if stable := about.bootstrap:
        yield (
            f"To find stable weights, the decoder was refitted to {stable.n:,} random halves of "
            f"the {number(stable.n_units, stable.unit)}, each counted twice (a double-or-nothing "
            "bootstrap; Owen and Eckles, 2012), with its hyperparameters and any feature selection "
            "held fixed. Each weight's mean over its standard deviation was referred to Student's "
            "t distribution (two-sided), and the false discovery rate was controlled at 0.05 "
            "within each map (Benjamini and Hochberg, 1995)."
        )
