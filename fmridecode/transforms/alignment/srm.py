"""The deterministic shared response model (Chen et al., 2015), fitted on Gram matrices.

Each subject's response X is S W', with one shared S and their own orthonormal W = polar(X'S). Only
XW enters the fit, and that follows from XX'. So the iterations never touch a voxel.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from fmridecode._runtime.shelf import Fetch
from fmridecode.records import Array
from fmridecode.transforms.alignment.common_space import CommonSpace, separation
from fmridecode.transforms.alignment.shared import Group, Response

COMPONENTS = (5, 10, 20, 50, 100, 200)
_USUAL_COMPONENTS = 50
# Beyond the true number the score is flat, so the fewest within this share of the best are taken.
_AS_GOOD = 0.005
_ITERATIONS, _TUNING_SUBJECTS, _MOST_TUNING_ROWS, _FEWEST_TO_TUNE = 15, 8, 2000, 15


@dataclass(frozen=True, eq=False)
class SharedResponse(CommonSpace):
    """`shared` is S. `basis` is the group's own W, which puts the components back in the brain."""

    members: list[str]
    shared: Array
    basis: Array
    held_out: float = math.nan

    @classmethod
    def fit(cls, group: Group, components: int | None) -> Self:
        grams = {subject: _gram_of(group, subject) for subject in group.subjects}
        most, held_out = min(len(group.keys), group.shared.samples.space.n_features), math.nan
        if components is None and len(grams) > 1 and len(group.keys) >= _FEWEST_TO_TUNE:
            few = [grams[subject] for subject in group.few(_TUNING_SUBJECTS)]
            components, held_out = _best_size(group, few, most)
        shared = shared_response(list(grams.values()), min(components or _USUAL_COMPONENTS, most))
        total, members = np.zeros(()), []
        for response in map(group.response, group.subjects):
            total = total + response.values.T @ shared
            members.append(response.digest)
        return cls(members, shared, _orthonormal(total), held_out)

    def map_of(self, response: Response, threads: int) -> Array:
        """W, of shape (features, components)."""
        return _orthonormal(response.values.T @ self.shared)

    def mapped(self, rows: Array, subject_map: Array) -> Array:
        return np.asarray(rows @ subject_map @ self.basis.T)

    def courses(self) -> Array:
        return self.shared

    @property
    def chosen(self) -> dict[str, Any]:
        held_out = self.held_out if math.isfinite(self.held_out) else None
        return {"components": self.shared.shape[1], "separation": held_out}

    def arrays(self) -> dict[str, Any]:
        return dict(vars(self))

    @classmethod
    def of_arrays(cls, stored: Mapping[str, Any]) -> Self:
        own = stored["shared"], stored["basis"], float(stored["held_out"])
        return cls(stored["members"].tolist(), *own)


def _gram_of(group: Group, subject: str) -> Fetch:
    """XX', which serves every fold that has the same rows."""
    shared, key = group.shared, (subject, hash(tuple(group.keys)), group.centred)
    if key not in shared.fitted:
        values = group.response(subject).values
        shared.fitted[key] = shared.templates.put(values @ values.T)
    fetch: Fetch = shared.fitted[key]
    return fetch


def shared_response(grams: Sequence[Fetch], count: int) -> Array:
    """S, by alternating least squares from the leading components of all subjects together."""
    from sklearn.utils.extmath import randomized_svd

    total = sum(fetch() for fetch in grams)
    axes, strengths, _ = randomized_svd(total, count, random_state=0)
    shared = (axes * np.sqrt(strengths / len(grams))).astype(np.float32)
    counts = np.maximum(sum(fetch().diagonal() > 0 for fetch in grams), 1)[:, None]
    for _ in range(_ITERATIONS):
        along = (fetch() @ shared for fetch in grams)
        projected = sum(own @ _inverse_root(shared, own) for own in along)
        shared = (projected / counts).astype(np.float32)
    return np.asarray(shared)


def _inverse_root(left: Array, right: Array) -> Array:
    """The pseudo-inverse square root of the symmetric matrix left' right."""
    strengths, axes = np.linalg.eigh(left.T.astype(float) @ right.astype(float))
    is_real = strengths > max(1e-10 * strengths[-1], 0)
    return np.asarray((axes[:, is_real] / np.sqrt(strengths[is_real])) @ axes[:, is_real].T)


def _orthonormal(columns: Array) -> Array:
    """The polar factor of a tall matrix."""
    return np.asarray(columns @ _inverse_root(columns, columns), np.float32)


def _best_size(group: Group, grams: Sequence[Fetch], most: int) -> tuple[int, float]:
    """The number of components under which held-out rows are best matched between subjects."""
    few = np.array([fetch()[:_MOST_TUNING_ROWS, :_MOST_TUNING_ROWS] for fetch in grams])
    blocks = group.held_out_blocks(few.shape[1])
    most = min(most, *(int(np.count_nonzero(~out)) - 1 for out in blocks))
    sizes = sorted({min(size, most) for size in COMPONENTS})
    scores = np.mean([[_held_out(few, out, size) for size in sizes] for out in blocks], axis=0)
    best = int(np.argmax(scores >= scores.max() - _AS_GOOD * abs(scores.max())))
    return sizes[best], float(scores[best])


def _held_out(grams: Array, out: Array, count: int) -> float:
    known, across = grams[:, ~out][:, :, ~out], grams[:, out][:, :, ~out]
    shared = shared_response([gram.view for gram in known], count)
    rows = across @ shared @ np.array([_inverse_root(shared, gram @ shared) for gram in known])
    return float(separation(rows, grams.diagonal(axis1=1, axis2=2)[:, out] > 0).mean())
