"""Each subject's study and distance, and what is doubtful in them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Self

import numpy as np
import pandas as pd

from fmridecode.analyses.evidence.delay_check import unfolded_at_default_delay
from fmridecode.analyses.neighbourhoods.places import Places
from fmridecode.analyses.rsa.distances import DISTANCES, Distance
from fmridecode.analyses.rsa.measurements import Measurements
from fmridecode.analyses.rsa.noise import Source
from fmridecode.errors import InputError, counted, listed
from fmridecode.records import Array
from fmridecode.study.study import Study
from fmridecode.study.subjects import skipped_warnings, subject_studies


@dataclass(frozen=True, eq=False)
class RsaSubjects:
    """`whole` is the study at its delay, and `skipped` gives the reason for each without an RDM."""

    whole: Study
    studies: dict[str, Study]
    distances: dict[str, Distance]
    skipped: dict[str, str]

    @classmethod
    def of(cls, whole: Study, places: Places) -> Self:
        def admit(study: Study) -> None:
            _distance(study, whole.classes)
            places.survey(study)

        studies, skipped = subject_studies(
            whole, whole.restated(), places.has_own_spaces, admit, "analysed"
        )
        whole, studies = unfolded_at_default_delay(whole, studies)
        distances = {name: _distance(own, whole.classes) for name, own in studies.items()}
        return cls(whole, studies, distances, skipped)

    @cached_property
    def family_names(self) -> dict[str, str]:
        """Where any family is unknown, each subject is their own."""
        names = {name: study.runs[0].group for name, study in self.studies.items()}
        return {name: str(own if all(names.values()) else name) for name, own in names.items()}

    @property
    def families(self) -> Array:
        return pd.Series(self.family_names).factorize()[0]

    @property
    def n_families(self) -> int:
        return len(set(self.family_names.values()))

    @property
    def noise_sources(self) -> dict[str, list[str]]:
        """The subjects, by what their noise was estimated from."""
        if self.whole.settings.noise == "none":
            return {}
        sources = defaultdict(list)
        for name, own in self.distances.items():
            sources[own.whitening.noise.source.value].append(name)
        return dict(sources)

    @cached_property
    def missing(self) -> pd.DataFrame:
        """missing.tsv. Its `run` is n/a where the subject lacks the condition altogether."""
        rows = [
            (name, *gap)
            for name, own in self.distances.items()
            for gap in own.measurements.lacking()
        ]
        return pd.DataFrame(rows, columns=["subject", "run", "condition"])

    def warnings(self) -> Iterator[str]:
        settings, first = self.whole.settings, next(iter(self.distances.values()))
        yield from skipped_warnings(self.skipped, len(self.studies))
        yield from self._gaps(first.is_cross_validated)
        if not first.is_cross_validated:
            yield (
                f"The {first.label} compares patterns that share their runs' noise, so the order "
                "of the trials and the conditions' noise levels bias it, and may imitate a model. "
                "--distance crossnobis is free of that."
            )
        if fixed := [n for n, d in self.distances.items() if d.measurements.runs_share_an_order]:
            yield (
                f"The runs of subject {listed(fixed, 5)} share one order of conditions. So a drift "
                "or an adaptation that recurs in each run adds to the distances, most for "
                "conditions that are far apart in time. Only a varied order can rule that out."
            )
        if settings.noise == "shrinkage" and (few := self.noise_sources.get(Source.TOTAL)):
            yield (
                f"Subject {listed(few, 5)} has too few runs and repeats to tell the noise's "
                "covariance from the signal's, so only their variances were used, as with --noise "
                "diagonal. More runs, or trial betas, would allow it."
            )

    def _gaps(self, is_cross_validated: bool) -> Iterator[str]:
        def named(gaps: pd.DataFrame, keys: list[str], form: str) -> str:
            each = gaps.groupby(keys, sort=False)["condition"]
            first = (f"{form.format(*key)} lacks {listed(own, 4)}" for key, own in islice(each, 5))
            return "; ".join(first) + ("; missing.tsv has the rest" if each.ngroups > 5 else "")

        is_of_run = self.missing["run"].notna()
        if not is_of_run.all():
            yield (
                f"{named(self.missing[~is_of_run], ['subject'], 'Subject {}')}. A subject's "
                "similarities are over the pairs that they have."
            )
        if is_of_run.any():
            used = "that have both conditions" if is_cross_validated else "that have each condition"
            where = named(self.missing[is_of_run], ["run", "subject"], "{} of subject {}")
            yield f"Some runs lack conditions: {where}. A distance is from the runs {used}."
        apart = {}
        for name, own in self.distances.items():
            has, (a, b) = own.measurements.has_condition, own.pairs
            if (lost := np.flatnonzero(has[a] & has[b] & ~own.has_pair)).size:
                first, second = (self.whole.classes[side[lost[0]]] for side in (a, b))
                apart[name] = f"{counted(len(lost), 'pair')} such as {first} and {second}"
        if apart:
            yield (
                "Conditions that are not together in two runs have no crossnobis distance: "
                f"{listed((f'{what} in subject {name}' for name, what in apart.items()), 3)}. If a "
                "session's runs share the conditions out, give --split session."
            )


def _distance(study: Study, conditions: list[str]) -> Distance:
    settings = study.settings
    kind, by = DISTANCES[settings.distance], settings.split
    is_unknown = settings.samples == "maps" and not all(run.run_label for run in study.runs)
    if kind.is_cross_validated and is_unknown and by == "run":
        raise InputError(
            "Crossnobis multiplies the patterns of different runs, and the maps name no run. Add "
            "a `run` column with each map's scan. With one map of each condition, only --distance "
            "correlation or euclidean is possible, which noise biases."
        )
    return kind(Measurements.of(study, conditions, by), settings.noise)
