"""`Transform`: a step that is fitted in each fold; and `Transformed`, a decoder behind one."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Self

from fmridecode.config.settings import Settings
from fmridecode.decoders.base import Decoder, Patterns, Retrainer, Training
from fmridecode.decoders.wrapper import Wrapper
from fmridecode.inference.folds import Fold
from fmridecode.records import Array
from fmridecode.samples.base import Samples
from fmridecode.spaces.base import Space
from fmridecode.targets.base import Target
from fmridecode.transforms.alignment.shared import SharedSamples


class Transform(ABC):
    """`fit` and `load` return a fitted one. It is saved beside its decoder, as NAME.npz."""

    # The setting that asks for it.
    name: ClassVar[str]
    # For the leakage audit: what is fitted, and on which data.
    audit: ClassVar[tuple[str, str]]

    @classmethod
    @abstractmethod
    def of(cls, settings: Settings, samples: Samples, folds: Sequence[Fold]) -> Self:
        """Refuses what some fold could not fit."""

    @classmethod  # noqa: B027
    def check(cls, settings: Settings, samples: Samples) -> None:
        """Refuse what the whole study rules out, before its subjects are decoded apart."""

    def given(self, shared: SharedSamples | None) -> Self:
        """For the people who have these alignment samples, if it needs any."""
        return self

    @abstractmethod
    def fit(self, training: Training) -> Self: ...

    @abstractmethod
    def apply(self, samples: Samples) -> Samples:
        """Nothing is read yet, and the samples' labels never are."""

    def on_window(self, window: Array) -> Array:
        """For a stream, which has one person's (features, time) and no table."""
        return window

    def check_new(self, samples: Samples) -> None:  # noqa: B027
        """Refuse new data that a fitted one cannot be applied to, before they are read."""

    @abstractmethod
    def save(self, folder: Path) -> Path: ...

    @classmethod
    @abstractmethod
    def load(cls, folder: Path) -> Self: ...

    @abstractmethod
    def description(self) -> str:
        """For the audit and the methods: what it is made of, in a few words."""

    def details(self) -> dict[str, Any]:
        """What a fitted one chose, and whom it was fitted on, as JSON types."""
        return {}

    def doubts(self, subjects: Sequence[str]) -> list[str]:
        """Warnings, when a fitted one is applied to these people."""
        return []

    def baselines(self, target: Target, balanced: bool) -> dict[str, Any]:
        """Decoders that belong beside it, and are fitted without it."""
        return {}

    def applied(self, training: Training) -> Training:
        given = {name: getattr(training, name) for name in ("train", "validation", "known", "own")}
        parts = {name: self.apply(own) for name, own in given.items() if own is not None}
        return replace(training, **parts)  # type: ignore[arg-type]


@dataclass(frozen=True, eq=False)
class Transformed(Wrapper):
    """Its model and its linear form are for samples that have been transformed."""

    transform: Transform
    inner: Decoder

    @property
    def steps(self) -> list[Any]:
        return [self.transform, *self.inner.steps]

    def around(self, other: Decoder) -> Decoder:
        return replace(self, inner=self.inner.around(other))

    def fit(self, training: Training) -> Self:
        transform = self.transform.fit(training)
        return replace(self, transform=transform, inner=self.inner.fit(transform.applied(training)))

    def held_out_scores(self, training: Training) -> tuple[Samples, Array] | None:
        return self.inner.held_out_scores(through([self.transform], training))

    def predict(self, samples: Samples) -> Array:
        return self.inner.predict(self.transform.apply(samples))

    def paths(self, samples: Samples) -> dict[str, Array]:
        return self.inner.paths(self.transform.apply(samples))

    def untrained(self) -> Decoder | None:
        return self.inner.untrained()

    def features(self, samples: Samples) -> Array:
        return self.inner.features(self.transform.apply(samples))

    def retrainer(self, train: Samples, test: Samples) -> Retrainer | None:
        """A transform that uses no label is the same under every permutation."""
        return self.inner.retrainer(self.transform.apply(train), self.transform.apply(test))

    def shuffled_scores(self, samples: Samples, seeds: range) -> list[Array] | None:
        return self.inner.shuffled_scores(self.transform.apply(samples), seeds)

    def patterns(self, samples: Samples) -> Patterns:
        return self.inner.patterns(self.transform.apply(samples))

    def window_scorer(self, space: Space, target: Target) -> Callable[[Array], Array]:
        scores = self.inner.window_scorer(space, target)
        return lambda window: scores(self.transform.on_window(window))

    def linear_form(self, space: Space, target: Target) -> tuple[Array, Array] | None:
        return self.inner.linear_form(space, target)


def behind(transforms: Sequence[Transform], decoder: Any) -> Any:
    """The decoder, with these transforms before it in their order."""
    for transform in reversed(transforms):
        decoder = Transformed(transform, decoder)
    return decoder


def through(transforms: Sequence[Transform], training: Training) -> Training:
    """What a decoder behind these transforms is given: each is fitted, and applied, in turn."""
    for transform in transforms:
        training = transform.fit(training).applied(training)
    return training
