"""`Hyperalignment`: the transform that brings each subject into a fold's common space."""

from __future__ import annotations

import hashlib
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from fmridecode._runtime.progress import stage
from fmridecode.config.settings import Settings
from fmridecode.decoders.array_files import save_arrays, stored_arrays
from fmridecode.decoders.base import Training
from fmridecode.errors import InputError, counted, listed
from fmridecode.inference.folds import Fold
from fmridecode.limits import MAX_ALIGNMENT_SAMPLES, MAX_ALIGNMENT_VALUES
from fmridecode.records import UNLABELLED, Array
from fmridecode.samples.base import Samples
from fmridecode.samples.by_subject import MappedBySubject, RowMap
from fmridecode.transforms.alignment.common_space import CommonSpace
from fmridecode.transforms.alignment.film_check import film_fault, leading_courses
from fmridecode.transforms.alignment.procrustes import Procrustes
from fmridecode.transforms.alignment.shared import Group, SharedSamples
from fmridecode.transforms.alignment.srm import SharedResponse
from fmridecode.transforms.base import Transform

METHODS: dict[str, type[CommonSpace]] = {"procrustes": Procrustes, "srm": SharedResponse}
_SAVED = ("method", "subjects", "keys", "centred", "scale")
# Of the common keys, a subject needs this share, and never fewer than so many.
_LEAST_SHARE, _FEWEST_KEYS = 1 / 3, 2
# In volumes, to be checked.
_SHORTEST_FILM = 50


@dataclass(frozen=True, eq=False)
class Hyperalignment(Transform):
    """The common space is of the training subjects alone. No map reads a sample that is decoded."""

    method: str
    components: int | None = None
    shared: SharedSamples | None = None
    common: CommonSpace | None = None
    subjects: Sequence[str] = ()
    keys: Sequence[str] = ()
    # Whether each subject's mean is taken off, as a baseline must be.
    centred: bool = False
    # The root mean square that every subject's alignment samples are brought to.
    scale: float = 1.0

    name = "hyperalign"
    audit = ("The common space", "The training subjects' alignment samples, in each fold")

    @classmethod
    def of(cls, settings: Settings, samples: Samples, folds: Sequence[Fold]) -> Self:
        return cls(str(settings.hyperalign), settings.components)

    def given(self, shared: SharedSamples | None) -> Self:
        common = self.common.shelved(shared.templates) if self.common and shared else self.common
        return replace(self, shared=shared, common=common)

    def fit(self, training: Training) -> Self:
        assert self.shared is not None
        shared, subjects = self.shared, tuple(sorted(set(training.known.table["subject"])))
        if subjects not in shared.fitted:
            keys = checked_keys(shared, subjects, subjects)
            with stage(f"{training.label}, making the common space"):
                centred = shared.response(subjects[0], keys, centred=False).has_baseline
                group = Group(shared, subjects, keys, centred)
                scale = statistics.median(group.response(name).scale for name in group.few(3))
                common = METHODS[self.method].fit(group, self.components)
            shared.fitted[subjects] = replace(
                self, common=common, subjects=subjects, keys=keys, centred=centred, scale=scale
            ).given(shared)
        fitted: Self = shared.fitted[subjects]
        return fitted

    def apply(self, samples: Samples) -> Samples:
        return MappedBySubject(samples, self.map_of, self._digest)

    def on_window(self, window: Array) -> Array:
        """Without anyone's samples, the window is taken to be in the common space."""
        if self.shared is None:
            return window
        (subject,) = self.shared.rows
        return self.map_of(subject)(window.T).T

    def map_of(self, subject: str) -> RowMap:
        shared, common = self.shared, self.common
        assert shared is not None and common is not None

        def make() -> list[Array]:
            check_coverage(shared, [subject], self.keys)
            response = shared.response(subject, self.keys, self.centred)
            gain = np.array([self.scale / response.scale], np.float32)
            return [common.map_of(response, shared.threads), response.baseline, gain]

        own, baseline, gain = shared.kept_map(self._digest, subject, make)
        offset = baseline if self.centred and shared.are_like_decoded else 0
        return lambda rows: common.mapped((rows - offset) * gain, own)

    def doubts(self, subjects: Sequence[str]) -> list[str]:
        """Checks of the fit and of a film. A training subject's film always fits the group's."""
        shared, common, doubts = self.shared, self.common, []
        assert shared is not None and common is not None
        if common.chosen.get("shrinkage", 0) is None:
            doubts.append(
                "In at least one fold, no rotation made the training subjects' alignment samples "
                "agree better, so none was applied."
            )
        if len(self.keys) < _SHORTEST_FILM or set(shared.conditions_of(self.keys)) != {UNLABELLED}:
            return doubts
        leading = leading_courses(common.courses())
        for subject in subjects:
            if fault := film_fault(shared.response(subject, self.keys, True).values, leading):
                doubts.append(f"The response of subject {subject} to the film {fault}.")
        return doubts

    def save(self, folder: Path) -> Path:
        assert self.common is not None
        own = {name: getattr(self, name) for name in _SAVED}
        return save_arrays(folder, own | self.common.arrays(), f"{self.name}.npz")

    @classmethod
    def load(cls, folder: Path) -> Self:
        with stored_arrays(folder, f"{cls.name}.npz") as stored:
            own = {name: stored[name].tolist() for name in _SAVED}
            return cls(common=METHODS[own["method"]].of_arrays(stored), **own)

    def description(self) -> str:
        return self.method

    def details(self) -> dict[str, Any]:
        assert self.common is not None
        return {"subjects": list(self.subjects), "n_rows": len(self.keys), **self.common.chosen}

    @cached_property
    def _digest(self) -> str:
        assert self.common is not None
        about = self.method, self.common.members, self.common.chosen
        return hashlib.sha256(repr(about).encode()).hexdigest()


def checked_keys(
    shared: SharedSamples, training: Sequence[str], mapped: Sequence[str]
) -> list[str]:
    """The rows of the common space of the `training` subjects, into which others are `mapped`."""
    keys = shared.common_keys(training)
    if len(keys) < _FEWEST_KEYS:
        raise InputError(
            f"Most of the training subjects share only {counted(len(keys), 'alignment sample')}. "
            "They are matched by condition and run, or by the time in a film. Give --hyperalign-on "
            "samples that everyone has."
        )
    size = len(keys) * shared.samples.space.n_features
    if len(keys) > MAX_ALIGNMENT_SAMPLES or size > MAX_ALIGNMENT_VALUES:
        raise InputError(
            f"--hyperalign-on gives each subject {len(keys):,} samples of {shared.samples.space}, "
            f"over the limit of {MAX_ALIGNMENT_SAMPLES:,} samples or {MAX_ALIGNMENT_VALUES:,} "
            "values. Name fewer runs, or use a --mask or a coarser --resolution."
        )
    check_coverage(shared, mapped, keys)
    return keys


def check_coverage(shared: SharedSamples, subjects: Sequence[str], keys: Sequence[str]) -> None:
    needed = max(_FEWEST_KEYS, _LEAST_SHARE * len(keys))
    counts = {subject: len(shared.keys_of(subject).intersection(keys)) for subject in subjects}
    if lacking := [subject for subject, count in counts.items() if count < needed]:
        raise InputError(
            f"Subject {listed(lacking, 5)} has too few of the {len(keys):,} alignment samples that "
            f"the training subjects share ({counts[lacking[0]]:,}), such as "
            f"'{next(key for key in keys if key not in shared.keys_of(lacking[0]))}'. Give the "
            "same conditions or film, with the same names of runs and the same TR; or leave them "
            "out with --exclude-subjects."
        )
