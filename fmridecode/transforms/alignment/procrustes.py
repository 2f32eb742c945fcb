"""Piecewise, regularised Procrustes alignment (Haxby et al., 2011; Bazeille et al., 2021).

In each piece, a subject's response X is brought to the mean T of the other training subjects. The
rotation R = polar(X'T + λ‖X'T‖ I) is shrunk towards the identity, which is the anatomical
alignment. Ridge regression then fits what is left, T - XR, which damps the patterns that are the
subject's own and that no rotation could remove.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from fmridecode._runtime.shelf import Fetch, Shelf
from fmridecode._runtime.threads import ordered_map
from fmridecode.records import Array
from fmridecode.transforms.alignment.common_space import CommonSpace, polar, separation
from fmridecode.transforms.alignment.pieces import PIECE_SIZE, pieces_of
from fmridecode.transforms.alignment.shared import Group, Response

# λ. With the first, every subject stays as they are. The usual one serves where none can be chosen.
SHRINKAGES, _USUAL_SHRINKAGE = (math.inf, 1.0, 0.3, 0.1, 0.01, 0.001), 0.3
# Ridge's penalty, in units of ‖X'X‖.
RIDGE = 0.1
# A piece that is shared less than this percentile of the pieces is regularised the more for it. So
# a film does not scramble the places that it leaves idle.
_TRUSTED_PERCENTILE = 75
_TUNING_SUBJECTS, _TUNING_PIECES, _FEWEST_TO_TUNE = 6, 6, 9
_VALUES_AT_ONCE = 2**20


@dataclass(frozen=True, eq=False)
class Procrustes(CommonSpace):
    """`template` gives the members' mean response, and `counts` how many have each of its rows."""

    members: list[str]
    template: Fetch
    counts: Array
    pieces: Array
    shrinkage: float
    held_out: float = math.nan

    @classmethod
    def fit(cls, group: Group, components: int | None) -> Self:
        total = np.zeros((len(group.keys), group.shared.samples.space.n_features), np.float32)
        counts, members = np.zeros(len(group.keys), int), []
        for response in map(group.response, group.subjects):
            total += response.values
            counts += response.present
            members.append(response.digest)
        total /= counts[:, None]
        pieces = pieces_of(group.shared.samples.space, total)
        untuned = cls(members, lambda: total, counts, pieces, _USUAL_SHRINKAGE)
        can_tune = len(members) > 1 and len(total) >= _FEWEST_TO_TUNE
        return untuned._tuned(group) if can_tune else untuned

    def map_of(self, response: Response, threads: int) -> Array:
        """(pieces, size, size)."""
        if math.isinf(self.shrinkage):
            return np.empty(0, np.float32)
        template, size = self.template(), self.pieces.shape[1]
        is_member = response.digest in self.members and len(self.members) > 1
        step = max(1, _VALUES_AT_ONCE // (size * max(size, len(template))))
        batches = [slice(at, at + step) for at in range(0, len(self.pieces), step)]
        cross, own = np.empty((2, len(self.pieces), size, size), np.float32)

        def multiply(batch: slice) -> None:
            x, t = (_in_pieces(each, self.pieces[batch]) for each in (response.values, template))
            cross[batch], own[batch] = x.mT @ (self._without(t, x) if is_member else t), x.mT @ x

        def solve(batch: slice) -> None:
            turned = rotations(cross[batch], self.shrinkage / trust[batch])
            cross[batch] = corrected(turned, cross[batch], own[batch], RIDGE / trust[batch] ** 2)

        list(ordered_map(multiply, batches, threads))
        trust = _trust(cross, own)
        list(ordered_map(solve, batches, threads))
        return cross.copy()  # which lets go of `own`

    def mapped(self, rows: Array, subject_map: Array) -> Array:
        if not subject_map.size:
            return rows
        mapped = np.empty((len(rows), rows.shape[1] + 1), np.float32)  # the last takes the padding
        mapped[:, self.pieces] = (_in_pieces(rows, self.pieces) @ subject_map).transpose(1, 0, 2)
        return mapped[:, :-1]

    def courses(self) -> Array:
        return self.template()

    @property
    def chosen(self) -> dict[str, Any]:
        figures = {"shrinkage": self.shrinkage, "separation": self.held_out}
        return {"pieces": len(self.pieces)} | {
            name: value if math.isfinite(value) else None for name, value in figures.items()
        }

    def arrays(self) -> dict[str, Any]:
        return vars(self) | {"template": self.template()}

    @classmethod
    def of_arrays(cls, stored: Mapping[str, Any]) -> Self:
        template, members = stored["template"], stored["members"].tolist()
        figures = float(stored["shrinkage"]), float(stored["held_out"])
        return cls(members, lambda: template, stored["counts"], stored["pieces"], *figures)

    def shelved(self, shelf: Shelf) -> Self:
        return replace(self, template=shelf.put(self.template()))

    def _without(self, template: Array, own: Array) -> Array:
        """The mean of the other members. One's own noise would draw the map to the identity."""
        counts = self.counts[:, None].astype(np.float32)
        return np.asarray((counts * template - own) / np.maximum(counts - 1, 1))

    def _tuned(self, group: Group) -> Self:
        """Cross-validate λ on the rows of a few subjects, in some responsive pieces.

        The largest within one standard error of the best is taken.
        """
        template = self.template()
        energies = np.append(np.einsum("nv,nv->v", template, template), 0)[self.pieces].sum(axis=1)
        strong = np.argsort(-energies)[: max(_TUNING_PIECES, len(energies) // 4)]
        count = max(1, _TUNING_PIECES * PIECE_SIZE**2 // max(self.pieces.shape[1], PIECE_SIZE) ** 2)
        pieces = self.pieces[strong[:: max(1, len(strong) // count)][:count]]
        each = [
            (_in_pieces(response.values, pieces), response.present)
            for response in map(group.response, group.few(_TUNING_SUBJECTS))
        ]
        x, present = (np.array(part) for part in zip(*each, strict=True))
        others = self._without(_in_pieces(template, pieces), x)

        def score(trial: tuple[float, Array]) -> Array:
            shrinkage, out = trial
            known, held = x[:, :, ~out], x[:, :, out]
            if math.isfinite(shrinkage):
                held = held @ rotations(known.mT @ others[:, :, ~out], shrinkage)
            rows = held.transpose(0, 2, 1, 3).reshape(len(x), np.count_nonzero(out), -1)
            return separation(rows, present[:, out])

        trials = [(own, out) for own in SHRINKAGES for out in group.held_out_blocks(len(template))]
        scores = np.reshape(
            list(ordered_map(score, trials, group.shared.threads)), (len(SHRINKAGES), -1)
        )
        losses = scores[scores.mean(axis=1).argmax()] - scores
        errors = losses.std(axis=1, ddof=1) / np.sqrt(losses.shape[1])
        best = int(np.argmax(losses.mean(axis=1) <= errors))
        return replace(self, shrinkage=SHRINKAGES[best], held_out=float(scores[best].mean()))


def rotations(cross: Array, shrinkage: Array | float) -> Array:
    """The regularised Procrustes rotation of each piece, from its X'T."""
    weight = shrinkage * _norms(cross) + 1e-20
    return polar(cross + weight * np.eye(cross.shape[-1], dtype=np.float32))


def corrected(turned: Array, cross: Array, own: Array, ridge: Array | float) -> Array:
    """The rotations, plus ridge regression of T - XR on X. `own` is X'X."""
    penalty = (ridge * _norms(own) + 1e-20) * np.eye(own.shape[-1], dtype=np.float32)
    return np.asarray(turned + np.linalg.solve(own + penalty, cross - own @ turned))


def _trust(cross: Array, own: Array) -> Array:
    """Each piece's ‖X'T‖ / ‖X'X‖, as a share of that at the trusted percentile, and at most 1."""
    shared = _norms(cross) / np.maximum(_norms(own), 1e-20)
    usual = max(np.percentile(shared, _TRUSTED_PERCENTILE), 1e-20)
    return np.asarray(np.clip(shared / usual, 1e-3, 1), np.float32)


def _norms(matrices: Array) -> Array:
    return np.asarray(np.sqrt(np.einsum("...ij,...ij->...", matrices, matrices))[..., None, None])


def _in_pieces(rows: Array, pieces: Array) -> Array:
    """(pieces, rows, size), with 0 as the padding."""
    return np.asarray((rows.take(pieces, axis=1) * (pieces >= 0)).transpose(1, 0, 2))
