"""Each neighbourhood's scores in the subjects and in the group, and the group's test."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from fmridecode.analyses.neighbourhoods.labellings import DESIGN_CHANCE, FoldedLabels
from fmridecode.analyses.neighbourhoods.result import TestRecord
from fmridecode.inference.corrections import ALPHA, ROUNDING, CorrectedTest, Correction
from fmridecode.inference.exchangeability import numbered
from fmridecode.inference.group_tests import sign_flip_null
from fmridecode.inference.nulls import ScoreNull
from fmridecode.inference.schemes import MOST_COUNTED
from fmridecode.records import Array
from fmridecode.spaces.base import Space
from fmridecode.targets.base import Target
from fmridecode.targets.catalogue import MEASURES

_NOT_MOST = "So an effect shows that some subjects carry information, not that most do."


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
    """For each study that was decoded alone: its labels, its family, and its `measured` scores."""

    labels: list[FoldedLabels]
    families: Array
    measures: list[Array]
    # The highest score that time in the run could account for.
    confounded_up_to: float = -np.inf
    test: GroupTest | None = None

    @property
    def target(self) -> Target:
        return self.labels[0].samples.target

    @property
    def tested(self) -> str:
        return self.target.metric

    @property
    def measure_names(self) -> list[str]:
        """The first of the labels' columns, which are the scores that a table shows."""
        return [name for name in self.labels[0].columns if name in MEASURES]

    @property
    def counts(self) -> dict[str, int]:
        """Of all the test samples, and of their events."""
        designs = [labels.held_out.scorer.design for labels in self.labels]
        n_events = sum(int(design.events.max()) + 1 for design in designs)
        return {"n": sum(len(design.table) for design in designs), "n_events": n_events}

    def column(self, measure: str) -> int:
        return self.labels[0].columns.index(measure)

    def of_studies(self, measure: str) -> Array:
        """(neighbourhoods, studies): the score of all of each study's test samples."""
        return np.stack([own[:, -1, self.column(measure)] for own in self.measures], 1)

    def mean(self, measure: str) -> Array:
        """Each neighbourhood's mean over the studies that have it."""
        values = self.of_studies(measure)
        return np.asarray(
            np.where(self.is_present, values, 0).sum(1)
            / self.is_present.sum(1).astype(values.dtype)
        )

    @cached_property
    def is_present(self) -> Array:
        """(neighbourhoods, studies): false where a subject lacks a region."""
        return np.stack([~np.isnan(own[:, -1]).all(axis=1) for own in self.measures], 1)

    @cached_property
    def subjects(self) -> dict[str, SubjectScores]:
        subjects = {}
        for labels, measures in zip(self.labels, self.measures, strict=True):
            design = labels.held_out.scorer.design
            sizes = zip(design.table["subject"].unique(), np.bincount(design.subjects), strict=True)
            for number, (name, n) in enumerate(sizes):
                subjects[name] = SubjectScores(int(n), labels.samples.space, measures[:, number])
        return subjects

    @property
    def p_values(self) -> tuple[Array, Array]:
        """Uncorrected and corrected, or NaN without a test."""
        if self.test is None:
            return (unknown := np.full(len(self.measures[0]), np.nan)), unknown
        return self.test.corrected.p, self.test.corrected.corrected

    @property
    def is_confounded(self) -> Array:
        """Of each neighbourhood: whether time in the run decodes the labels as well as it does."""
        return np.asarray(self.mean(self.tested) <= self.confounded_up_to)


def n_permutations(labels: Iterable[FoldedLabels]) -> int:
    """How many distinct permutations the studies allow together."""
    counts = (own.held_out.scheme.count(retrained=True) for own in labels)
    return min(math.prod(counts), MOST_COUNTED)


def permutation_test(
    scores: GroupScores,
    null: Iterable[Iterable[Array]],
    has_stand_in: bool,
    correction: Correction,
    scratch: Path,
) -> GroupTest:
    """Permutation test with retraining. `null` streams the studies' means, as `Null.blocks`."""
    n_distinct = n_permutations(scores.labels)
    least = np.full(len(scores.measures[0]), 1 / n_distinct)
    if has_stand_in:  # which may succeed where the decoder of the scores does not
        least[scores.mean(scores.tested) <= scores.target.chance + ROUNDING] = 1
    corrected = correction.test(ScoreNull(null, scratch, least))
    schemes = [labels.held_out.scheme for labels in scores.labels]
    permuted = "; or of ".join(dict.fromkeys(own.name for own in schemes if own.count(True) > 1))
    design = scores.labels[0].held_out.design
    is_of_several = len(scores.subjects) > 1 and not design.holds_out_people
    about = {
        "name": f"permutations of {permuted}, with retraining",
        "n": len(corrected.maxima) - 1,
        "n_distinct": n_distinct,
        "null": f"{schemes[0].null} {_NOT_MOST}" if is_of_several else schemes[0].null,
        "highest": float(corrected.maxima[0]),
        "permuted": permuted,
    }
    return _counted(scores, about, corrected)


def sign_flip_test(scores: GroupScores, correction: Correction, seed: int) -> GroupTest | None:
    """Sign-flip test of subjects decoded alone. One whose design allows no test is left out."""
    gains = scores.of_studies(scores.tested) - scores.of_studies(DESIGN_CHANCE)
    gains[~scores.is_present] = 0  # which adds nothing to a sum or to its squares
    kept = np.isfinite(gains).all(axis=0)
    if not (families := numbered(scores.families[kept])).any():
        return None
    corrected = correction.test(sign_flip_null(gains[:, kept], families, seed))
    whose = "subjects'" if families.max() + 1 == len(families) else "families'"
    about = {
        "name": f"sign flips of the {whose} scores minus chance, in a t-test",
        "n": len(corrected.maxima),
        "n_distinct": min(2 ** int(families.max() + 1), MOST_COUNTED),
        "null": "Each score is symmetric about chance, as it nearly is where nobody carries "
        f"information. {_NOT_MOST}",
    }
    return _counted(scores, about, corrected)


def _counted(scores: GroupScores, about: dict[str, object], corrected: CorrectedTest) -> GroupTest:
    is_low, is_confounded = corrected.corrected <= ALPHA, scores.is_confounded
    counts = {
        "n_significant": int((is_low & ~is_confounded).sum()),
        "n_confounded": int((is_low & is_confounded).sum()),
        "alpha": ALPHA,
    }
    return GroupTest(TestRecord.model_validate(about | counts), corrected)
