"""The names and turns of phrase that the report and the terminal share."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from fmridecode.config.models import CLASSICAL
from fmridecode.config.settings import SourceSettings, SplitSettings
from fmridecode.records import WHOLE_MASK
from fmridecode.sources.families import is_hcp
from fmridecode.targets.catalogue import MEASURES

if TYPE_CHECKING:
    import pandas as pd

NAMES = CLASSICAL | {
    "net": "the net",
    "untrained": "the untrained net",
    "covariates": "the covariates alone",
    "group_only": "the group alone",
    "own_only": "the person's own samples alone",
    "unaligned": "the decoder without alignment",
    "scratch": "the net from scratch",
    "cnn": "CNN path",
    "linear": "linear path",
    "motion": "head motion",
    "outside_brain": "voxels outside the brain",
    "time": "time in the run",
    "permutation": "the permutation test",
}
# By the kind of target, and then by name.
LINEAR_DECODERS = {
    "classes": {
        "lda": "linear discriminant analysis with covariance shrinkage (LDA; Friedman, 1989)",
        "svm": "a linear support vector machine (SVM; one versus the rest, squared hinge loss; "
        "Cortes and Vapnik, 1995)",
        "ridge": "a ridge classifier (Hoerl and Kennard, 1970)",
        "logistic": "L2-regularised multinomial logistic regression",
        "correlation": "a nearest-mean classifier, by Pearson's r with each class's mean training "
        "pattern (Haxby et al., 2001)",
        "gnb": "a Gaussian naive Bayes classifier, with a variance for each class and feature",
    },
    "continuous": {
        "svm": "linear support vector regression (squared ε-insensitive loss)",
        "ridge": "ridge regression (Hoerl and Kennard, 1970)",
    },
}
# What a split keeps whole, and what an interval is taken over.
_UNITS = {
    "group": ("family", "families"),
    "time": ("stretch of time", "stretches of time"),
    "stimulus": ("stimulus", "stimuli"),
}
_HEADINGS = {f"{axis}_mm": f"{axis} (mm)" for axis in "xyz"} | {
    "n_voxels": "Voxels",
    "volume_mm3": "Volume (mm³)",
    "lag_s": "Lag (s)",
    "ceiling_low": "Noise ceiling from",
    "ceiling_high": "to",
    "a": "A",
    "b": "B",
    "low": "95% CI from",
    "high": "to",
    "p_fwe": "p (FWE)",
    "p_fdr": "p (FDR)",
    "auc": "AUC",
    "r2": "R²",
    "within_subject_r": "r within subjects",
    "between_subject_r": "r between subjects",
}
# These get their decimals even if every value is whole, and so was read as an integer.
_SCORE_COLUMNS = (*MEASURES, "effect", "similarity", "low", "high", "forward", "reverse")
# By the reason for leaving something out: what it was, and why.
_DROPPED = {
    "outside_run": ("window", "that extended beyond the run"),
    "censored": ("window", "that contained a censored volume"),
    "blank_volume": ("volume", "that held no data"),
    "unlabelled_event": ("event", "without a label"),
    "unlabelled_map": ("map", "without a condition"),
    "missing_target": ("sample", "without a value of the target"),
    "response_outside_run": ("event", "whose response lay mostly outside the scan"),
    "response_censored": ("event", "whose response was mostly censored"),
    "condition_unseen": ("run-wise condition", "with no response in the usable volumes"),
    "event_without_onset": ("event", "without an onset"),
    "weightless_event": ("event", "of weight 0"),
    "repeated_event": ("row", "that repeated another event exactly"),
}
_SMALL = ("no", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")


def plural(unit: str) -> str:
    if unit in _UNITS:
        return _UNITS[unit][1]
    return f"{unit}es" if unit.endswith("s") else f"{unit}s"


def singular(unit: str) -> str:
    return _UNITS[unit][0] if unit in _UNITS else unit


def number(count: int, noun: str) -> str:
    """As a journal prints it: one run, nine runs, 1,200 runs."""
    figure = _SMALL[count] if count < len(_SMALL) else f"{count:,}"
    return f"{figure} {singular(noun) if count == 1 else plural(noun)}"


def joined(items: Iterable[str], word: str = "and") -> str:
    *first, last = items
    return f"{', '.join(first)} {word} {last}" if first else last


def extent(values: Iterable[float], digits: str = "g") -> str:
    """One value, or the range of several."""
    ordered = sorted(values)
    low, high = ordered[0], ordered[-1]
    return f"{low:{digits}}" if low == high else f"{low:{digits}} to {high:{digits}}"


def span(interval: Sequence[float] | None, sign: str = "") -> str:
    return "none" if interval is None else f"{interval[0]:{sign}.3f} to {interval[1]:{sign}.3f}"


def chance_level(metrics: Mapping[str, Any], measure: str) -> float:
    """A measure's chance level. For an accuracy, it is 1 over the number of classes tested."""
    if (chance := MEASURES[measure].chance) is not None:
        return chance
    if metrics["metric"] == "balanced_accuracy":
        return float(metrics["chance"])
    return 1 / len(metrics["test"]["per_class"])


def chance_of(metrics: Mapping[str, Any], measure: str | None = None) -> str:
    """Chance as text. With hundreds of classes, three decimals would round it away."""
    if not (chance := chance_level(metrics, measure or metrics["metric"])):
        return "0"
    return f"{chance:.3f}" if chance >= 0.01 else f"{chance:.3g}"


def sentence_case(text: str) -> str:
    """Capitalise the first letter, unless it stands alone as Pearson's r does."""
    return text[:1].upper() + text[1:] if text[1:] else text


def region_label(name: str) -> str:
    return "Whole mask" if name == WHOLE_MASK else name


def score_label(measure: str, in_prose: bool = False) -> str:
    """For an axis or a colour bar: a score's name, with its unit if the name does not say it."""
    name = MEASURES[measure].label if measure in MEASURES else measure.replace("_", " ")
    is_share = "accuracy" in measure or measure == "forced_choice"
    return name if in_prose else sentence_case(name) + (" (proportion)" if is_share else "")


def exclusions(dropped: dict[str, int]) -> list[str]:
    reasons = (
        (count, *_DROPPED.get(key, ("sample", f"({key})"))) for key, count in dropped.items()
    )
    return [f"{number(count, noun)} {why}" for count, noun, why in reasons if count]


def selection(filters: dict[str, list[str]]) -> str:
    return " and ".join(f"{column} = {joined(kept, 'or')}" for column, kept in filters.items())


def cross_sides(settings: SplitSettings) -> str:
    train, test = (
        f"samples with {selection(side)}" if side else "all other samples"
        for side in (settings.train_on, settings.test_on)
    )
    back = ", and then the reverse; scores are the mean of the two" if settings.both_ways else ""
    return f"trained on {train} and tested on {test}{back}"


def confounded_sentence(metrics: Mapping[str, Any], what: str) -> str:
    """The verdict where the control for time does as well as `what`."""
    metric = metrics["metric"]
    reached = f"{MEASURES[metric].label} {metrics['controls']['time'][metric]:.3f}"
    return (
        f"Confounded: time in the run alone decodes the labels ({reached}) about as well as "
        f"{what}, or better. No test can tell the two apart, so a low p does not show an effect "
        "of the task."
    )


def covariate_sentences(covariates: Sequence[str], metrics: Mapping[str, Any]) -> list[str]:
    if not covariates:
        return []
    metric, alone = metrics["metric"], metrics["baselines"]["covariates"]
    interval = alone[MEASURES[metric].interval_key]
    return [
        f"The features had {joined(covariates)} regressed out in each fold. Without the brain, the "
        f"covariates give {MEASURES[metric].label} {alone[metric]:.3f}"
        f"{f' (95% CI {span(interval)})' if interval else ''}."
    ]


def control_warnings(metrics: Mapping[str, Any]) -> list[str]:
    metric = metrics["metric"]
    return [
        f"The control '{name}' reaches {control[metric]:.3f} ({MEASURES[metric].label}). "
        f"{control['warning']}"
        for name, control in metrics.get("controls", {}).items()
        if control["warning"]
    ]


def family_sentences(runs: Sequence[Mapping[str, Any]], split_by: str) -> list[str]:
    """A caveat on HCP subjects. With known families, the split would have been by group."""
    if split_by == "subject" and is_hcp(run["name"] for run in runs):
        return ["Families were unknown, so twins or siblings may be on both sides of the split."]
    return []


def study_name(settings: SourceSettings, simulated: bool) -> str:
    """The name of its folder; or of its file with the folder, since many are called runs.tsv."""
    data, task = settings.data, settings.task
    name = data and (f"{data.parent.name}/{data.name}" if data.suffix else data.name)
    if name and task and task.lower() not in name.lower():
        return f"{name}, {task} task"
    return name or (f"{task} task" if task else "simulated study" if simulated else "study")


def cells(table: pd.DataFrame) -> tuple[list[str], list[list[str]]]:
    """A table of clusters or regions as text, without the columns that are empty."""
    table = table.dropna(axis=1, how="all") if len(table) else table
    header = [
        _HEADINGS.get(name) or sentence_case(name.replace("_", " ")) for name in table.columns
    ]
    return header, [list(map(_cell, table.columns, row)) for row in table.itertuples(index=False)]


def _cell(column: str, value: object) -> str:
    if value is None or value != value:
        return "n/a"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if not isinstance(value, float) and column not in _SCORE_COLUMNS:
        return str(value)
    if "_mm" in column or column.endswith("_s"):
        return f"{value:g}"
    if column.startswith("p") or column in ("distance", "value"):
        return f"{value:.3g}"
    return f"{value:.3f}"
