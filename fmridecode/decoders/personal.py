"""`--calibrate`: a group's decoder, stacked with those of each person's own samples."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from fmridecode._runtime.progress import hushed, progress
from fmridecode.decoders.base import Decoder, Retrainer, Training
from fmridecode.decoders.inner_folds import INNER_FOLDS
from fmridecode.decoders.stacking import Stack
from fmridecode.decoders.wrapper import Wrapper
from fmridecode.records import Array
from fmridecode.samples.base import CALIBRATION, TESTABLE, Samples, has_role
from fmridecode.samples.residuals import regressed_anew
from fmridecode.samples.variants import Variants
from fmridecode.spaces.base import Space
from fmridecode.targets.base import Target

# The entry of a fold's choices that has the weights: the group's, and then the person's own.
WEIGHTS = "calibration_weights"
# How many training subjects choose them. Each costs a fit, which for a net takes long.
_MOST_JUDGES, _MOST_JUDGES_OF_NETS = 16, 4
# Of a fold's test subjects. The models of hundreds would fill the memory.
_MOST_KEPT = 8


def can_learn_from(own: Samples) -> bool:
    """Whether the samples have every class, or a target that varies."""
    if own.target.kind == "classes":
        return bool(own.y.any(axis=0).all())
    return len(own) > 2 and bool(np.ptp(own.y))


def rows_by_subject(samples: Samples) -> dict[str, Array]:
    return dict(samples.table.groupby("subject", sort=False).indices)


@dataclass(frozen=True, eq=False)
class Person:
    """Someone's calibration samples, the decoders fitted to them, and each one's scores of them."""

    own: Samples
    decoders: list[Decoder]
    references: list[Array]

    @classmethod
    def fit(cls, group: Decoder, own: Samples) -> Self:
        with hushed():
            decoders = [each.fit(Training.on(own)) for each in group.for_one_person(own.target)]
        return cls(own, decoders, [each.predict(own) for each in decoders])

    def parts(self, samples: Samples) -> list[Array]:
        pairs = zip(self.decoders, self.references, strict=True)
        return [_comparable(each.predict(samples), own, samples.target) for each, own in pairs]


def _comparable(scores: Array, reference: Array, target: Target) -> Array:
    """Normalise a decoder's scores by `reference`, its scores of the calibration samples.

    Class scores get unit spread. Values are centred, and so never tell a person's mean label, which
    would correlate with their test labels without any brain.
    """
    if target.kind == "classes":
        return np.asarray(target.contrasts(scores) / max(target.contrasts(reference).std(), 1e-30))
    return np.asarray(scores - reference.mean(dtype=float))


@dataclass(frozen=True, eq=False)
class Personalised(Wrapper):
    """`inner` learns from the group. A subject who has no samples in `own` gets that alone.

    The `weights` are stacked (Wolpert, 1992) on training subjects who are treated as new ones.
    Without any, all parts count the same.
    """

    inner: Decoder
    own: Samples | None = None
    weights: Sequence[float] = ()
    # The share of the held-out scores' spread that comes from the person's own decoders.
    own_share: float | None = None
    _people: dict[str, Person] = field(default_factory=dict, init=False)
    _references: dict[str, Array] = field(default_factory=dict, init=False)

    @property
    def choices(self) -> dict[str, Any]:
        return self.inner.choices | {WEIGHTS: list(self.weights), "own_share": self.own_share}

    @property
    def temperature(self) -> float:
        return 1.0

    def around(self, other: Decoder) -> Decoder:
        return Personalised(other, self.own)

    def fit(self, training: Training) -> Self:
        group = self.inner.fit(training)
        weights, share = _tuned(group, training)
        return replace(self, inner=group, own=training.own, weights=weights, own_share=share)

    def predict(self, samples: Samples) -> Array:
        scores = np.array(self.inner.predict(samples), float)
        for subject, rows in rows_by_subject(samples).items():
            if subject in self._own_rows:
                parts = self._person(subject).parts(samples.take(rows))
                scores[rows] = self._blend(scores[rows], self._reference(subject), parts)
        return scores

    def features(self, samples: Samples) -> Array:
        return self.inner.features(samples)

    def window_scorer(self, space: Space, target: Target) -> Callable[[Array], Array]:
        """For the one person whom `own` has."""
        of_group = self.inner.window_scorer(space, target)
        if not self._own_rows:
            return of_group
        (subject,) = self._own_rows
        person, reference = self._person(subject), self._reference(subject)
        scorers = [each.window_scorer(space, target) for each in person.decoders]

        def scores(window: Array) -> Array:
            pairs = zip(scorers, person.references, strict=True)
            parts = [_comparable(scorer(window)[None], own, target) for scorer, own in pairs]
            return np.asarray(self._blend(of_group(window)[None], reference, parts)[0])

        return scores

    def retrainer(self, train: Samples, test: Samples) -> Retrainer | None:
        """Permutations leave the calibration labels, so only the group's part is fitted again."""
        assert self.own is not None
        both = Variants([test, self.own])
        if (again := self.inner.retrainer(train, both)) is None:
            return None
        is_own, subjects = again.test >= len(test), both.table["subject"].to_numpy()[again.test]
        people = []
        for subject in dict.fromkeys(subjects[~is_own]):
            rows, own = (np.flatnonzero((subjects == subject) & side) for side in (~is_own, is_own))
            parts = self._person(subject).parts(test.take(again.test[rows]))
            # Large data are subsampled, which may leave a subject no calibration sample.
            people.append((rows, own if len(own) > 1 else rows, parts))

        def scores(y: Array, strata: Array) -> Array:
            of_group = again.scores(y, strata)
            blended = np.empty(of_group[~is_own].shape)
            for rows, own, parts in people:
                blended[rows] = self._blend(of_group[rows], of_group[own], parts)
            return blended

        return Retrainer(again.train, again.test[~is_own], scores)

    @cached_property
    def _own_rows(self) -> dict[str, Array]:
        return {} if self.own is None else rows_by_subject(self.own)

    def _person(self, subject: str) -> Person:
        assert self.own is not None
        if subject not in self._people:
            if len(self._people) == _MOST_KEPT:
                self._people.clear()
            self._people[subject] = Person.fit(self.inner, self.own.take(self._own_rows[subject]))
        return self._people[subject]

    def _reference(self, subject: str) -> Array:
        if subject not in self._references:
            self._references[subject] = self.inner.predict(self._person(subject).own)
        return self._references[subject]

    def _blend(self, of_group: Array, reference: Array, own_parts: list[Array]) -> Array:
        assert self.own is not None
        target = self.own.target
        parts = [_comparable(of_group, reference, target), *own_parts]
        level = 0.0 if target.kind == "classes" else reference.mean(dtype=float)
        return np.asarray(level + np.tensordot(self.weights or _equal(parts, target), parts, 1))


def _equal(parts: Sequence[Array], target: Target) -> list[float]:
    """Class scores add up, as evidence does. Values are averaged."""
    return [1.0 if target.kind == "classes" else 1 / len(parts)] * len(parts)


def _tuned(group: Decoder, training: Training) -> tuple[list[float], float | None]:
    """The weights that best predict held-out training subjects' other samples, and `own_share`."""
    known, target = training.known, training.known.target
    rows, parts, y = [], [], []
    with progress(f"{training.label}, weighing the group and the person", None), hushed():
        for stranger, own, tested, tested_rows in _held_out_subjects(group, training):
            reference = stranger.predict(own)
            of_group = _comparable(stranger.predict(tested), reference, target)
            parts.append(np.stack([of_group, *Person.fit(stranger, own).parts(tested)]))
            y.append(tested.y if target.kind == "classes" else tested.y - own.y.mean())
            rows.append(tested_rows)
    if not rows:
        return [], None
    labels = np.concatenate(y)
    unit = 1.0 if target.kind == "classes" else labels.std() or 1.0
    scores = list(np.concatenate(parts, axis=1) / unit)
    stack = Stack(scores, labels / unit, known.take(np.concatenate(rows)))
    weights = stack.shares(_equal(scores, target))
    spreads = weights * [part.std() for part in scores]
    return weights.tolist(), float(spreads[1:].sum() / max(spreads.sum(), 1e-30))


def _held_out_subjects(
    group: Decoder, training: Training
) -> Iterator[tuple[Decoder, Samples, Samples, Array]]:
    """Inner cross-validation over the training subjects, each of whom is treated as a new one.

    Yields a group decoder fitted without the subject's family, their calibration samples, their
    other samples, and the rows of those. A net is trained for one inner fold only.
    """
    known, table = training.known, training.known.table
    folds = table["group"].fillna(table["subject"]).factorize()[0] % INNER_FOLDS
    calibrates, is_testable = has_role(table, CALIBRATION), has_role(table, TESTABLE)
    judges = [
        (folds[rows[0]], rows[calibrates[rows]], rows[is_testable[rows]])
        for rows in rows_by_subject(known).values()
        if is_testable[rows].any() and can_learn_from(known.take(rows[calibrates[rows]]))
    ]
    if group.is_iterative:
        judges = [judge for judge in judges if judge[0] == judges[0][0]][:_MOST_JUDGES_OF_NETS]
    judges, again = judges[:_MOST_JUDGES], group.aside().for_refit([group.choices])
    for fold in dict.fromkeys(fold for fold, _, _ in judges):
        if can_learn_from(known.take(others := np.flatnonzero(folds != fold))):
            samples = regressed_anew(known, others)
            stranger = again.fit(replace(Training.on(samples.take(others)), fold=training.fold))
            for _, own, tested in (judge for judge in judges if judge[0] == fold):
                yield stranger, samples.take(own), samples.take(tested), tested


@dataclass(frozen=True, eq=False)
class OwnOnly:
    """A baseline: `decoder`, fitted to each test subject's calibration samples alone.

    As in `Personalised`, a continuous target's level is the training mean, and not the person's.
    """

    decoder: Any
    training: Training | None = None

    temperature = 1.0

    @property
    def choices(self) -> dict[str, Any]:
        return {}

    def fit(self, training: Training) -> Self:
        return replace(self, training=training)

    def predict(self, samples: Samples) -> Array:
        assert self.training is not None and self.training.own is not None
        own_rows, scores = rows_by_subject(self.training.own), np.empty(samples.y.shape)
        for subject, rows in rows_by_subject(samples).items():
            own = self.training.own.take(own_rows[subject])
            with hushed():
                fitted = self.decoder.fit(Training.on(own))
            scores[rows] = fitted.predict(samples.take(rows)) / fitted.temperature
            if samples.target.kind == "continuous":
                scores[rows] += self.training.known.y.mean() - own.y.mean()
        return scores

    def paths(self, samples: Samples) -> dict[str, Array]:
        return {}
