"""What `rois` and `searchlight` say of their results, on the page and in the terminal."""

from __future__ import annotations

from fmridecode.report.methods.data import run_noun
from fmridecode.report.methods.statistics import scheme
from fmridecode.report.wording import (
    MEASURES,
    cells,
    chance_of,
    cross_sides,
    family_sentences,
    number,
    plural,
    sentence_case,
)
from fmridecode.results.local import LocalResult


def local_table(result: LocalResult, most: int) -> tuple[list[str], list[list[str]]]:
    """The best regions, or the strongest clusters."""
    if result.metrics["command"] != "rois":
        return cells(result.clusters.head(most))
    tested = result.metrics["tested"]
    return cells(result.group.sort_values(tested, ascending=False, kind="stable").head(most))


def local_verdict(result: LocalResult) -> list[str]:
    metrics, test, by = result.metrics, result.metrics["test"], result.metrics["split_by"]
    count, subjects = metrics["n_neighbourhoods"], number(len(metrics["subjects"]), "subject")
    alone = "each of " * bool(metrics["within"] and len(metrics["subjects"]) > 1)
    sentences = [
        f"In {alone}{subjects}{' (simulated)' * metrics['simulated']}, a decoder for "
        f"{'each of ' * (count > 1)}{number(count, result.noun)} was tested on held-out "
        f"{plural(run_noun(result) if by == 'run' else by)}; chance is {chance_of(metrics)}."
    ]
    if result.settings.is_cross_decoding:
        sentences.append(f"This is cross-decoding, {cross_sides(result.settings)}.")
    sentences += family_sentences(result.record["runs"], by)
    if test is None:
        grouped = result.noun == "region" or any(n.startswith("group_") for n in metrics["maps"])
        advice = " For one, add --permutations 1000." * grouped
        return [*sentences, f"No significance test was run, so a high score may be chance.{advice}"]
    name = test["name"]
    if "permuted" in test:
        name = name.replace(test["permuted"], scheme(result, test["permuted"]))
    return [
        *sentences,
        f"{sentence_case(MEASURES[metrics['tested']].label)} is above chance in "
        f"{test['n_significant']:,} of {count:,}, at a family-wise error (FWE) rate of "
        f"{test['alpha']:g}.",
        f"The test: {test['n']:,} {name}, corrected by the maximum statistic.",
        f"Its null: {test['null']}",
    ]
