"""The three questions of `group`. Each has its regressor, its words and its figure."""

from __future__ import annotations

import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from fmridecode.config.settings import Settings
from fmridecode.errors import InputError, listed
from fmridecode.inference.group_effects import Correlation, Effect, GroupDifference, Mean
from fmridecode.records import Array
from fmridecode.report.wording import number, score_label
from fmridecode.targets.base import Target
from fmridecode.targets.classes import Classes
from fmridecode.targets.continuous import Continuous

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from fmridecode.analyses.group.subjects import Subjects

Metrics = dict[str, Any]
# The column of scores.tsv that holds what the scores are tested against.
AGAINST = "against"


class Question(ABC):
    """The words and figures are made from metrics.json, so that a saved result has them too."""

    name: ClassVar[str]
    fewest_families: ClassVar[int]
    caption: ClassVar[str]

    @abstractmethod
    def column(self, settings: Settings, subjects: Subjects) -> pd.Series:
        """Each subject's value of what is asked about. It is NaN where it is unknown."""

    @abstractmethod
    def effect(self, values: pd.Series, nuisance: Array, families: Array, by_site: bool) -> Effect:
        """`nuisance` has a column for each site, or one of ones, and then the covariates."""

    def target(self, values: pd.Series) -> Target | None:
        """What the values are to a permutation scheme, if they can be permuted."""
        return None

    def described(self, values: pd.Series) -> Metrics:
        return {}

    @abstractmethod
    def subject_matter(self, metrics: Metrics) -> str:
        """What was tested, as the subject of a sentence."""

    @abstractmethod
    def effect_label(self, metrics: Metrics) -> str:
        """For an axis or a colour bar, with its unit."""

    @abstractmethod
    def methods(self, metrics: Metrics) -> Iterator[str]: ...

    @abstractmethod
    def figure(self, table: pd.DataFrame, metrics: Metrics) -> Figure: ...


class Between(Question):
    name, fewest_families = "between", 4
    caption = (
        "Dots are subjects. Diamonds and bars are the means and their 95% confidence intervals."
    )

    def column(self, settings: Settings, subjects: Subjects) -> pd.Series:
        return subjects.labels(str(settings.between), "--between")

    def effect(self, values: pd.Series, nuisance: Array, families: Array, by_site: bool) -> Effect:
        names = _in_order(values)
        if len(names) != 2:
            fix = f"Choose two, as with --where {values.name}={','.join(names[:2])}"
            raise InputError(
                f"--between compares two groups, and '{values.name}' has {len(names)} among these "
                f"subjects: {listed(names, 6)}. "
                + (f"{fix}; or, for a number, use --correlate." if names[2:] else "Check it.")
            )
        if lone := [name for name in names if len(set(families[values == name])) < 2]:
            raise InputError(
                f"--between {values.name}: the group '{lone[0]}' is one subject or one family, "
                "which tells nothing of how such people vary. Each group needs several."
            )
        return GroupDifference((values == names[0]).to_numpy(float), nuisance, families)

    def target(self, values: pd.Series) -> Target:
        # The class numbered 1 is the first group, as in the regressor.
        return Classes(tuple(reversed(_in_order(values))))

    def described(self, values: pd.Series) -> Metrics:
        return {"levels": {name: int((values == name).sum()) for name in _in_order(values)}}

    def subject_matter(self, metrics: Metrics) -> str:
        first, second = (f"{name} (n = {count:,})" for name, count in metrics["levels"].items())
        return f"the difference in {_scores(metrics)}, {first} less {second}"

    def effect_label(self, metrics: Metrics) -> str:
        return f"{_axis(metrics)}, {' − '.join(metrics['levels'])}"

    def methods(self, metrics: Metrics) -> Iterator[str]:
        if not (has_relatives(metrics) or adjusts(metrics)):
            yield "The groups were compared by Welch's t-test (Welch, 1947)."
        else:
            yield (
                "The groups were compared in a linear model in which each had its own variance, "
                "with Satterthwaite's degrees of freedom, as in Welch's t-test (Welch, 1947)."
            )
            yield _ROBUST.format(_units(metrics))

    def figure(self, table: pd.DataFrame, metrics: Metrics) -> Figure:
        from fmridecode.report.group_charts import means_figure

        return means_figure(table, _axis(metrics), _reference(metrics), list(metrics["levels"]))


class Correlate(Question):
    name, fewest_families = "correlate", 4
    caption = "Dots are subjects, and the line is their least-squares fit."

    def column(self, settings: Settings, subjects: Subjects) -> pd.Series:
        if (values := subjects.numbers(str(settings.correlate), "--correlate")) is None:
            raise InputError(
                f"--correlate {settings.correlate} needs numbers, and the column holds words. For "
                "two groups, use --between."
            )
        return values

    def effect(self, values: pd.Series, nuisance: Array, families: Array, by_site: bool) -> Effect:
        if values.nunique() < 2:
            raise InputError(f"--correlate {values.name} is the same for everyone. Choose another.")
        is_robust = by_site or families.max() + 1 < len(families)
        return Correlation((values - values.mean()).to_numpy(float), nuisance, families, is_robust)

    def target(self, values: pd.Series) -> Target:
        return Continuous(AGAINST)

    def subject_matter(self, metrics: Metrics) -> str:
        kind = "partial correlation" if adjusts(metrics) else "correlation"
        count = number(len(metrics["subjects"]), "subject")
        return f"the {kind} of {_scores(metrics)} with {metrics['column']}, in {count}"

    def effect_label(self, metrics: Metrics) -> str:
        return f"{'Partial r' if adjusts(metrics) else 'r'} with {metrics['column']}"

    def methods(self, metrics: Metrics) -> Iterator[str]:
        yield "The effect was Pearson's r, with a confidence interval on Fisher's z scale."
        if has_relatives(metrics) or metrics["site"]:
            yield _ROBUST.format(_units(metrics))

    def figure(self, table: pd.DataFrame, metrics: Metrics) -> Figure:
        from fmridecode.report.group_charts import correlations_figure

        return correlations_figure(table, _axis(metrics), metrics["column"])


class Paired(Question):
    name, fewest_families = "paired", 2
    caption = (
        "Dots are each subject's difference. Diamonds and bars are the mean and its 95% "
        "confidence interval."
    )

    def column(self, settings: Settings, subjects: Subjects) -> pd.Series:
        return pd.Series("", subjects.families.index)

    def effect(self, values: pd.Series, nuisance: Array, families: Array, by_site: bool) -> Effect:
        return Mean(np.ones(len(values)), nuisance[:, :0], families)

    def subject_matter(self, metrics: Metrics) -> str:
        return f"the mean of {_scores(metrics)}, in {number(len(metrics['subjects']), 'subject')}"

    def effect_label(self, metrics: Metrics) -> str:
        return _axis(metrics)

    def methods(self, metrics: Metrics) -> Iterator[str]:
        yield "The differences were tested against zero by a paired t-test."
        if has_relatives(metrics):
            yield _ROBUST.format(_units(metrics))
        if metrics["variance_factor"] > 1:
            yield (
                "Each subject's decoder had learned from the others, so their scores were not "
                "independent, and the variance of the mean was doubled."
            )

    def figure(self, table: pd.DataFrame, metrics: Metrics) -> Figure:
        from fmridecode.report.group_charts import means_figure

        return means_figure(table, _axis(metrics), _reference(metrics), [""])


QUESTIONS = {question.name: question for question in (Between(), Correlate(), Paired())}
_ROBUST = "Standard errors were cluster-robust over {} (CR2; Bell and McCaffrey, 2002)."


def question_of(settings: Settings, is_paired: bool) -> Question:
    if settings.between and settings.correlate:
        raise InputError(
            "Give --between or --correlate, and not both. To allow for one while testing the "
            "other, give it as --covariates."
        )
    if settings.between or settings.correlate:
        return QUESTIONS["between" if settings.between else "correlate"]
    if not is_paired:
        raise InputError(
            "`group` needs a question: --between COLUMN, --correlate COLUMN, --regions A,B, or a "
            "second result of the same people."
        )
    if settings.covariates or settings.permute_within:
        raise InputError(
            "In a paired test each subject is their own control, so --covariates and "
            "--permute-within cannot apply. Drop it, or add --between or --correlate."
        )
    return QUESTIONS["paired"]


def _in_order(values: pd.Series) -> list[str]:
    """Numbers by their size, and words as Python sorts them."""
    names = sorted(values.unique(), key=partial(unicodedata.normalize, "NFKC"))
    are_numbers = pd.to_numeric(pd.Series(names), "coerce").notna().all()
    return sorted(names, key=float) if are_numbers else names


def _scores(metrics: Metrics) -> str:
    name = score_label(metrics["tested"], in_prose=True)
    return name + "".join(f", '{first}' less '{second}'" for first, second in metrics["pairs"])


def _axis(metrics: Metrics) -> str:
    label = score_label(metrics["tested"])
    return f"Δ {label}" if metrics["pairs"] else label


def _reference(metrics: Metrics) -> tuple[float, str] | None:
    if metrics["pairs"]:
        return 0.0, "No difference"
    return None if metrics["score_chance"] is None else (metrics["score_chance"], "Chance")


def adjusts(metrics: Metrics) -> bool:
    return bool(metrics["covariates"] or metrics["site"])


def has_relatives(metrics: Metrics) -> bool:
    return bool(metrics["n_families"] < len(metrics["subjects"]))


def _units(metrics: Metrics) -> str:
    return number(metrics["n_families"], "group" if has_relatives(metrics) else "subject")
