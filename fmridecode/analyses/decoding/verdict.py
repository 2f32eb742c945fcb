"""The verdict, the table that it follows from, and the warnings beside it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from fmridecode.analyses.evidence import own_samples_methods
from fmridecode.analyses.evidence.baselines import UNTRAINED
from fmridecode.analyses.evidence.comparisons import NOTABLE_BIAS
from fmridecode.analyses.evidence.controls import ALARM_P
from fmridecode.analyses.evidence.delay_check import misaligned
from fmridecode.analyses.evidence.hrf_delay import Alignment
from fmridecode.analyses.evidence.unit_scores import ROLES
from fmridecode.config.models import CLASSICAL
from fmridecode.inference.scoring import RANKED
from fmridecode.report.data_methods import run_noun
from fmridecode.report.statistics_methods import legacy_scheme, scheme
from fmridecode.report.wording import (
    NAMES,
    chance_of,
    confounded_sentence,
    control_warnings,
    covariate_sentences,
    cross_sides,
    family_sentences,
    joined,
    number,
    plural,
    sentence_case,
    span,
)
from fmridecode.results.migration import Legacy
from fmridecode.targets.catalogue import MEASURES

if TYPE_CHECKING:
    from fmridecode.analyses.decoding.result import Result


_LABELS = {"paths": "Its {} alone", "baselines": "Baseline: {}", "controls": "Control: {}"}


@dataclass(frozen=True)
class Decoded:
    """The model, one of its paths, a baseline or a control, with its entry of metrics.json."""

    role: str
    name: str
    label: str
    figures: Mapping[str, Any]


def model_name(result: Result) -> str:
    name = result.record["decoder"]["name"]
    return NAMES.get(name, name)


def headline(result: Result) -> Mapping[str, Any]:
    """The model's figures: of all test samples, or the means of subjects who were decoded alone."""
    return dict(result.metrics["group"]["means"] if result.subjects else result.metrics["test"])


def compared(result: Result) -> str:
    """The measure of the verdict, which in format 1 was plain accuracy."""
    return str((result.metrics["comparison"] or {"metric": result.target.metric})["metric"])


def decoders_of(result: Result) -> list[Decoded]:
    name, label = result.record["decoder"]["name"], sentence_case(model_name(result))
    return [Decoded("model", name, label, headline(result))] + [
        Decoded(role, other, _LABELS[key].format(NAMES[other]), figures)
        for key, role in ROLES.items()
        for other, figures in result.metrics[key].items()
    ]


def score_table(result: Result) -> tuple[list[str], list[list[str]]]:
    """A row for the model, its paths, the baselines and the controls."""
    target, decoders = result.target, decoders_of(result)
    shown = (n for n in (*target.measures, *RANKED) if n in decoders[0].figures)
    names = [name for name in shown if name != target.metric] + [target.metric]
    interval = MEASURES[target.metric].interval_key
    columns = {
        "Decoder": [each.label for each in decoders],
        **{
            sentence_case(MEASURES[n].label): [f"{d.figures[n]:.3f}" for d in decoders]
            for n in names
        },
        "95% CI": [span(each.figures[interval]) for each in decoders],
        "Comparison": [_remark(each, compared(result)) for each in decoders],
    }
    columns = {name: cells for name, cells in columns.items() if set(cells) - {"", span(None)}}
    return list(columns), [list(row) for row in zip(*columns.values(), strict=True)]


def _remark(decoder: Decoded, metric: str) -> str:
    scores, key = decoder.figures, MEASURES[metric].difference_key
    if decoder.role == "baseline":
        lead, interval = f"Model's lead {scores[key]:+.3f}", scores[f"{key}_interval"]
        return f"{lead} ({span(interval, '+')})" if interval else lead
    if decoder.role == "control":
        p = f", p = {scores['p']:.3g}" if scores["p"] else ""
        if scores["above_chance"]:
            alone = (scores["p"] or 0) > ALARM_P and "per_subject" not in scores  # of a group
            return "Above chance in every subject" if alone else f"Above chance{p}"
        return f"Not above chance{f' at {ALARM_P:g}' if p and scores['p'] <= 0.05 else ''}{p}"
    return ""


def score_sentence(metrics: Mapping[str, Any], held_out: str) -> str:
    test, chance = metrics["test"], metrics["chance"]
    opening = "On simulated data, test" if metrics["simulated"] else "Test"

    def figure(name: str) -> str:
        interval = test[MEASURES[name].interval_key]
        spread = f"95% CI {span(interval)}" if interval else "a single test run gives no CI"
        return f"{MEASURES[name].label} is {test[name]:.3f} ({spread})"

    metric = metrics["metric"]
    first = "accuracy" if metric == "balanced_accuracy" else metric
    text = f"{opening} {figure(first)} on {held_out}; chance is {chance_of(metrics)}."
    if first != metric and test["commonest_class_share"] > 1.2 * chance:
        text += (
            f" Classes are uneven (the commonest is {test['commonest_class_share']:.0%} of the "
            f"test), so compare chance with this: {figure(metric)}."
        )
    decisive = test[MEASURES[metric].interval_key]
    if decisive and decisive[0] <= chance:
        text += " This is not clearly above chance."
    if metrics["target"]:
        parts = ["within_subject_r", "between_subject_r"] if len(test["per_subject"]) > 1 else []
        others = [name for name in ("r", "r2", *parts) if name != metric and name in test]
        text += f" Its {joined(map(figure, others))}."
    return text


def comparison_sentence(pair: Mapping[str, Any]) -> str:
    """The verdict on a row of `compare`."""
    first, second, label = pair["first"], pair["second"], MEASURES[pair["metric"]].label
    claim = {
        "win": f"{first} beats {second}",
        "loss": f"{first} loses to {second}",
        "tie": f"It is a tie between {first} and {second}",
    }[pair["outcome"]]
    spread = "too few test runs for a CI"
    if pair["low"] is not None:
        spread = f"95% CI {span((pair['low'], pair['high']), '+')}"
    return (
        f"{claim}: {label} {pair['first_score']:.3f} against {pair['second_score']:.3f}"
        f"{' on simulated data' if pair['simulated'] else ''} "
        f"(difference {pair['difference']:+.3f}, {spread})."
    )


def _group_sentences(result: Result, held_out: str) -> list[str]:
    metrics, group = result.metrics, result.metrics["group"]
    label, shares = MEASURES[group["metric"]].label, group["prevalence"]
    opening = "On simulated data, with" if metrics["simulated"] else "With"
    spread = f"95% CI {span(group['interval'])}" if group["interval"] else "too few runs for a CI"
    if group["n"] == 1:
        p = next(iter(group["subjects"].values()))["p"]
        spread += f"; p = {p:.3g}" if p else ""
        return [
            f"{opening} one subject, {label} is {group['mean']:.3f} ({spread}) on {held_out}; "
            f"chance is {chance_of(metrics)}."
        ]
    sentences = [
        f"{opening} a decoder for each of {number(group['n'], 'subject')}, mean {label} is "
        f"{group['mean']:.3f} ({spread}) on {held_out}; chance is {chance_of(metrics)}."
    ]
    if metrics.get("confounded"):
        return sentences
    if group["p"] is None:
        sentences.append("The design allows no valid test of the group's mean, so there is no p.")
    else:
        tested = group.get("n_tested", group["n"])
        some = f", of the {tested} whose design allows one," if tested < group["n"] else ""
        sentences.append(
            f"The group test{some} gives p = {group['p']:.3g}. Its null hypothesis is that nobody "
            "carries information, so it can show that some people do, and not that most do."
        )
    if shares:
        count = shares.get("n", group["n"])
        sentences.append(
            f"Individually, {shares['n_significant']} of {count} reach p ≤ {shares['alpha']:g}: "
            f"an estimated prevalence of {shares['estimate']:.0%} (95% lower bound "
            f"{shares['lower_bound']:.0%})."
        )
    else:
        sentences.append("No subject's own test could reach 0.05, so the prevalence is unknown.")
    return sentences


def verdict(result: Result) -> list[str]:
    metrics, by = result.metrics, result.record["split_by"]
    held_out = f"held-out {plural(run_noun(result) if by == 'run' else by)}"
    if result.subjects:
        sentences = _group_sentences(result, held_out)
    else:
        sentences = [score_sentence(metrics, held_out)]
    own = metrics["group"]["subjects"].values() if result.subjects else [metrics["test"]]
    levels = [level for each in own if (level := each.get("design_chance")) is not None]
    if levels and (level := sum(levels) / len(levels)) > metrics["chance"] + NOTABLE_BIAS:
        sentences.append(f"But the design alone would give {level:.3f}.")
    if metrics.get("confounded"):
        sentences.append(confounded_sentence(metrics, "the brain"))
    if result.settings.is_cross_decoding:
        sentences.append(f"This is cross-decoding, {cross_sides(result.settings)}.")
    if ways := metrics.get("directions"):
        forward, reverse = (ways[way][metrics["metric"]] for way in ("forward", "reverse"))
        sentences.append(f"Forward, it reaches {forward:.3f}, and in reverse {reverse:.3f}.")
    count = 0 if result.subjects else len({run["subject"] for run in result.record["runs"]})
    if count > 1 and result.record["audit"]["subjects"]:
        sentences.append(
            f"This is one pooled model of {count} subjects, tested on people it has seen. For new "
            "people, use --split subject, with --folds all if they are few; for a decoder of each "
            "person, use --within subject."
        )
    sentences += family_sentences(result.record["runs"], by)
    sentences += own_samples_methods.verdict_sentences(result)
    if best := metrics["comparison"]:
        name, metric = best["best_baseline"], best["metric"]
        low, high = best["interval"] or (None, None)
        pair = {
            "first": model_name(result),
            "second": f"the best baseline, {NAMES[name]}",
            "first_score": headline(result)[metric],
            "second_score": metrics["baselines"][name][metric],
            "low": low,
            "high": high,
            "simulated": False,  # the first sentence has said so
        }
        sentences.append(sentence_case(comparison_sentence(best | pair)))
        sentences += _training_sentences(result, name, metric)
    sentences += covariate_sentences(result.settings.covariates, metrics)
    if paths := metrics["paths"]:
        cnn, linear = (paths[name][result.target.metric] for name in ("cnn", "linear"))
        sentences.append(f"Alone, its CNN path reaches {cnn:.3f} and its linear path {linear:.3f}.")
    return sentences


def _training_sentences(result: Result, best: str, metric: str) -> list[str]:
    """What training added to the untrained net; or, if that was best, to the other baselines."""
    baselines = result.metrics["baselines"]
    classical = [name for name in baselines if name in CLASSICAL]
    if UNTRAINED not in baselines or not classical:
        return []
    name, other = UNTRAINED, "Training's gain on the untrained net"
    if best == UNTRAINED:
        name = max(classical, key=lambda name: baselines[name][metric])
        other = f"Its lead on the best classical baseline, {NAMES[name]},"
    key = MEASURES[metric].difference_key
    interval = baselines[name][f"{key}_interval"]
    spread = f" (95% CI {span(interval, '+')})" if interval else ""
    return [f"{other} is {baselines[name][key]:+.3f}{spread}."]


def permutation_sentences(result: Result) -> list[str]:
    """The test with retraining comes first, since it needs no approximation."""
    if result.subjects:
        group = result.metrics["group"]
        if not (group.get("permuted") and group["prevalence"]):
            return []
        return [
            f"Each subject's own test permuted {scheme(result, group['permuted'])}. Its null "
            "hypothesis is that the labels are unrelated to that subject's data."
        ]
    if not (fixed := result.metrics["permutation"]):
        return []
    retrained, widened = fixed["retrained"], len(result.folds) > 1
    sentences = [
        f"Permutation test with {NAMES.get(retrained['model'], retrained['model'])} retrained: "
        f"p = {retrained['p']:.3g}{' (confounded)' if result.metrics.get('confounded') else ''}, "
        f"from {fixed['n']:,} permutations of {scheme(result, retrained.get('permuted'))}. "
        f"The null hypothesis: {retrained['null']}"
    ]
    if fixed["p"] is not None:
        approximate = ", which is approximate, since its null was widened for the folds"
        sentences.append(
            f"With the predictions of {model_name(result)} held fixed: p = {fixed['p']:.3g}"
            f"{approximate if widened else ''}. "
            f"The null hypothesis: {fixed['null'].partition(' It was not')[0]}"
        )
    return sentences


def warnings(result: Result) -> list[str]:
    metrics, metric = result.metrics, MEASURES[result.target.metric]
    cautions = list(metrics["warnings"])
    if Legacy.UNTUNED_BASELINES in result.legacy and metrics["baselines"]:
        cautions.append(
            "In a result of format 1 the baselines are untuned, and see only 1,000 voxels and no "
            "validation run. So a lead over them shows little: train again for a fair comparison."
        )
    if unit := result.settings.standardize_within:
        cautions.append(
            f"Each test {unit}'s own {'maps' if result.settings.samples == 'maps' else 'betas'} "
            f"were used to centre and scale it (--standardize-within {unit}). No label was used, "
            f"but each prediction depends on the {unit}'s other samples: the score holds only for "
            f"a new {unit} with a similar mix of conditions, and not for a single sample."
        )
    cautions += control_warnings(metrics)
    if metrics["permutation"]:
        cautions += legacy_scheme(result, metrics["permutation"]["retrained"].get("permuted"))
    alignment = result.record["alignment"] if Legacy.UNCHECKED_DELAY in result.legacy else None
    if alignment and result.settings.hrf_delay != "auto":  # later formats have this in `warnings`
        curve = Alignment(**alignment)
        decodes = (metrics["test"][metric.interval_key] or [0])[0] > metrics["chance"]
        if decodes and curve.is_far_from_peak(result.delay_s([1])):
            cautions.append(misaligned(curve.peak_s, result.delay_s([1])))
    return cautions
