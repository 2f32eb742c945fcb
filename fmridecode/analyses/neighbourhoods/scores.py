"""Each neighbourhood's scores in the subjects and in the group, and the group's test."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fmridecode.analyses.neighbourhoods.labellings import TESTED, FoldedLabels
from fmridecode.analyses.neighbourhoods.result import TestRecord
from fmridecode.inference.corrections import ALPHA, CorrectedTest, maximum_statistic
from fmridecode.inference.group_tests import sign_flip_null
from fmridecode.records import Array
from fmridecode.spaces.base import Space
from fmridecode.targets.base import Target


@dataclass(frozen=True)
class SubjectScores:
    n: int
    space: Space
    # (neighbourhoods, measures)
    measures: Array


@dataclass(frozen=True)
class GroupTest:
    about: TestRecord
    corrected: CorrectedTest


@dataclass(eq=False)
class GroupScores:
    """For each study that was decoded alone, its labels and what `FoldedLabels.measured` gave."""

    labels: list[FoldedLabels]
    measures: list[Array]
    test: GroupTest | None = None

    @property
    def target(self) -> Target:
        return self.labels[0].samples.target

    @property
    def tested(self) -> str:
        return TESTED[self.target.kind]

    def column(self, measure: str) -> int:
        return list(self.target.measures).index(measure)

    def of_studies(self, measure: str) -> Array:
        """(neighbourhoods, studies): the score of all of each study's test samples."""
        return np.stack([own[:, -1, self.column(measure)] for own in self.measures], 1)

    @cached_property
    def subjects(self) -> dict[str, SubjectScores]:
        subjects = {}
        for labels, measures in zip(self.labels, self.measures, strict=True):
            numbers, names = labels.subjects
            for number, (name, n) in enumerate(zip(names, np.bincount(numbers), strict=True)):
                subjects[name] = SubjectScores(int(n), labels.samples.space, measures[:, number])
        return subjects

    @property
    def p_values(self) -> tuple[Array, Array]:
        """Uncorrected and corrected, or NaN without a test."""
        if self.test is None:
            return (unknown := np.full(len(self.measures[0]), np.nan)), unknown
        return self.test.corrected.p, self.test.corrected.p_fwe


def group_test(
    scores: GroupScores, permuted: Iterable[Iterable[Array]], seed: int
) -> GroupTest | None:
    """A permutation test if every study has one; else sign flips, if there are several studies."""
    shufflers = [labels.shuffler for labels in scores.labels]
    about: dict[str, object]
    if all(shufflers):
        corrected = maximum_statistic(permuted)
        schemes = " or ".join(dict.fromkeys(own.scheme for own in shufflers if own))
        about = {
            "name": f"permutations of the labels of {schemes}, with retraining",
            "n": len(corrected.maxima) - 1,
            "null": "The labels are exchangeable: they are unrelated to the data in every "
            "subject. So an effect shows that some carry information, not that most do.",
            "highest": float(corrected.maxima[0]),
            "permuted": schemes,
        }
    elif len(shufflers) > 1:
        gains = scores.of_studies(scores.tested) - scores.target.chance
        corrected = maximum_statistic(sign_flip_null(gains, seed))
        about = {
            "name": "sign flips of the subjects' scores minus chance, in a t-test",
            "n": len(corrected.maxima),
            "null": "Each subject's score is symmetric about chance, as it nearly is where "
            "nobody carries information. So an effect shows that some subjects do, not most.",
        }
    else:
        return None
    about |= {"n_significant": int((corrected.p_fwe <= ALPHA).sum()), "alpha": ALPHA}
    return GroupTest(TestRecord.model_validate(about), corrected)
