"""`CommonSpace`: the contract of a method of hyperalignment."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from fmridecode._runtime.shelf import Shelf
from fmridecode.records import Array
from fmridecode.transforms.alignment.shared import Group, Response


class CommonSpace(ABC):
    """It has the study's own features, so that every decoder works in it as it is."""

    # The `Response.digest` of each subject whom it was made of.
    members: list[str]

    @classmethod
    @abstractmethod
    def fit(cls, group: Group, components: int | None) -> Self:
        """Any setting is chosen on held-out rows of the group's responses, without labels."""

    @abstractmethod
    def map_of(self, response: Response, threads: int) -> Array:
        """One subject's map, from their response alone."""

    @abstractmethod
    def mapped(self, rows: Array, subject_map: Array) -> Array:
        """A subject's rows of features, in the common space."""

    @abstractmethod
    def courses(self) -> Array:
        """Columns that span the group's response, with a row for each key."""

    @property
    @abstractmethod
    def chosen(self) -> dict[str, Any]:
        """What fitting chose, as JSON types. `separation` is held out, if it was measured."""

    @abstractmethod
    def arrays(self) -> dict[str, Any]:
        """What its file holds."""

    @classmethod
    @abstractmethod
    def of_arrays(cls, stored: Mapping[str, Any]) -> Self: ...

    def shelved(self, shelf: Shelf) -> Self:
        """With anything large put away, since a job holds the spaces of all its folds."""
        return self


def polar(matrices: Array) -> Array:
    """The polar factor, which solves the orthogonal Procrustes problem."""
    left, _, right = np.linalg.svd(matrices, full_matrices=False)
    return np.asarray(left @ right)


def _centred(rows: Array, present: Array) -> Array:
    """(subjects, rows, features) less each subject's mean, and 0 where a row is not present."""
    weights = present[:, :, None]
    means = (rows * weights).sum(axis=1, keepdims=True) / np.maximum(weights.sum(1)[:, None], 1)
    return np.asarray((rows - means) * weights)


def separation(rows: Array, present: Array) -> Array:
    """How well held-out (subjects, rows, features) match the others, as a d′ for each subject.

    That is how far a row's cosine with the others' mean of that row lies above its cosines with
    their other rows, in standard deviations of those. A plain correlation would reward only the
    strongest component, which tells few rows apart.
    """
    rows = _centred(rows, present)
    own, others = (
        each / np.maximum(np.linalg.norm(each, axis=2, keepdims=True), 1e-20)
        for each in (rows, rows.sum(axis=0) - rows)
    )
    cosines, is_same = own @ others.mT, np.eye(rows.shape[1], dtype=bool)
    same, different = cosines[:, is_same].mean(axis=1), cosines[:, ~is_same]
    return np.asarray((same - different.mean(axis=1)) / max(different.std(), 1e-20))
