"""Which runs and people a trained model has learned from, so that it is never scored on them."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from fmridecode.records import Run
from fmridecode.results.result import Result
from fmridecode.sources.duplicates import acquisition_of
from fmridecode.sources.listing import plain_label
from fmridecode.study.study import Study


@dataclass(frozen=True)
class Judges:
    """The folds whose models may score a run, and whether they learned from its subject."""

    folds: list[int]
    know_subject: bool = False


@dataclass(frozen=True, eq=False)
class Learned:
    """A result, and a study in the space of its models.

    A run is known by its voxels, under any name. A person is known only by name.
    """

    result: Result
    study: Study

    def judges(self, run: Run, content: str) -> Judges:
        """The folds that held out the run and, if there are any, its subject's family too."""
        folds = self.result.unseen_by(self.with_versions(run, content))
        if content in self._recorded:  # the result's own split has decided who may score it
            return Judges(folds)
        family = self.study.relatives(run.subject)
        strangers = [fold for fold in folds if not family & self.people[fold]]
        return Judges(strangers or folds, know_subject=bool(folds) and not strangers)

    def with_versions(self, run: Run, content: str) -> str:
        """The run's digest, joined with those of the result's other echoes or variants of it."""
        return "+".join([content, *self._versions.get(acquisition_of(run.name), [])])

    @cached_property
    def people(self) -> dict[int, set[str]]:
        """The plain names of those whom each fold's model, or its source, learned from."""
        splits = self.result.splits[self.result.splits["part"] != "test"]
        of_source = {plain_label(run["subject"]) for run in self.result.record["source_runs"]}
        return {
            fold: of_source | set(map(plain_label, splits["subject"][splits["fold"] == fold]))
            for fold in self.result.folds
        }

    @property
    def is_same_data(self) -> bool:
        """In another folder, the same names may well be those of other people and other scans."""
        return self.study.settings.data == self.result.settings.data

    @cached_property
    def _recorded(self) -> set[str]:
        return {run["content"] for run in self.result.record["runs"]}

    @cached_property
    def _versions(self) -> dict[object, list[str]]:
        versions: dict[object, list[str]] = defaultdict(list)
        for run in self.result.record["runs"] if self.is_same_data else ():
            if acquisition := acquisition_of(run["name"]):
                versions[acquisition].append(run["content"])
        return dict(versions)


def labels_are_of_people(subjects: pd.Series, labels: pd.Series) -> bool:
    """Whether each of several people has one label, such as a diagnosis.

    Recognising a person then gives the label away.
    """
    counts = labels.groupby(subjects.to_numpy()).nunique()
    return len(counts) > 1 and bool(counts.max() == 1)
