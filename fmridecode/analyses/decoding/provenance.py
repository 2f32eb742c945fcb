"""Which runs and people a trained model has learned from, so that it is never scored on them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

from fmridecode.analyses.decoding.result import Result
from fmridecode.config.settings import CacheSettings
from fmridecode.errors import InputError
from fmridecode.inference.folds import LEARNED
from fmridecode.records import Array, Run
from fmridecode.sources.families import families_of
from fmridecode.sources.images.duplicates import acquisition_of
from fmridecode.sources.listing import subject_key
from fmridecode.storage.same_scan import are_one_scan, excerpt
from fmridecode.study.loaded_run import stored_rows
from fmridecode.study.opening import study_of
from fmridecode.study.study import Study
from fmridecode.study.voxel_source import VoxelSource


@dataclass(frozen=True)
class Judges:
    """The folds whose models may score a run, and whether they learned from its subject."""

    folds: list[int]
    know_subject: bool = False


@dataclass(frozen=True, eq=False)
class Learned:
    """A result, and a study in the space of its models.

    A run is known by its voxels, under any name, and another version of it by its noise. A person
    is known only by name.
    """

    result: Result
    study: Study
    _excerpts: dict[tuple[bool, str], Array] = field(default_factory=dict, init=False)

    def judges(self, run: Run, content: str) -> Judges:
        """The folds that held out the run and, if there are any, its subject's family too."""
        folds = self.result.unseen_by(self.with_versions(run, content))
        if content in self._recorded:  # the result's own split has decided who may score it
            return Judges(folds)
        family = self.relatives(run.subject)
        strangers = [fold for fold in folds if not family & self.people[fold]]
        return Judges(strangers or folds, know_subject=bool(folds) and not strangers)

    def relatives(self, subject: str) -> set[str]:
        """The plain names of a subject's family, by this study's tables and by the result's."""
        name, theirs = subject_key(subject), self._families
        family = self.study.voxel_source.findings.families.get(name) or theirs.get(name)
        return self.study.relatives(subject) | {s for s, own in theirs.items() if own == family}

    def with_versions(self, run: Run, content: str) -> str:
        """The run's digest, joined with those of the result's other echoes or variants of it."""
        named = self._versions.get(acquisition_of(run.name), [])
        is_known = named or content in self._recorded
        return "+".join([content, *(named if is_known else self._sharing_noise(run))])

    def _sharing_noise(self, run: Run) -> Iterator[str]:
        """The digests of the result's runs of this subject that are this scan, by their noise."""
        contents = {
            own["name"]: own["content"]
            for own in self.result.record["runs"]
            if subject_key(own["subject"]) == subject_key(run.subject)
        }
        if not contents or self._source is None:
            return
        ours = self._excerpt(self.study.voxel_source, run.name)
        for name in sorted(contents.keys() & self._source.index.keys()):
            with suppress(InputError):  # the result's images may have changed since
                if are_one_scan(ours, self._excerpt(self._source, name)):
                    yield contents[name]

    def _excerpt(self, source: VoxelSource, name: str) -> Array:
        if (key := (source is self.study.voxel_source, name)) not in self._excerpts:
            rows = stored_rows(source, source.index[name])
            self._excerpts[key] = excerpt(rows[:, : source.space.n_features])
        return self._excerpts[key]

    @cached_property
    def _source(self) -> VoxelSource | None:
        """The result's own runs, unless they have gone or lie behind a server."""
        if self.result.settings.data is not None:
            with suppress(InputError):
                settings = self.result.settings.replace(**self.study.settings.values(CacheSettings))
                return study_of(settings, self.result.space, partial=True).voxel_source
        return None

    @cached_property
    def _families(self) -> dict[str, str]:
        runs = self.result.record["runs"]
        known = [run["subject"] for run in runs if run["group"]]
        return families_of(self.result.settings, known) if known else {}

    @cached_property
    def people(self) -> dict[int, set[str]]:
        """The plain names of those whom each fold's model, or its source, learned from."""
        splits = self.result.splits[self.result.splits["part"].isin(LEARNED)]
        of_source = {subject_key(run["subject"]) for run in self.result.record["source_runs"]}
        return {
            fold: of_source | set(map(subject_key, splits["subject"][splits["fold"] == fold]))
            for fold in self.result.folds
        }

    @property
    def is_same_data(self) -> bool:
        """In another folder, the same names may well be those of other people and other scans."""
        ours, theirs = self.study.settings.data, self.result.settings.data
        if ours is None or theirs is None:
            return ours == theirs
        return ours == theirs or any(
            a.is_relative_to(b / "derivatives") for a, b in ((ours, theirs), (theirs, ours))
        )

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
