"""`LinearDecoder`: a solver, its tuning and its final fit, in bounded memory."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field, fields, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import numpy as np

from fmridecode._runtime.threads import one_blas_thread
from fmridecode.decoders.array_files import save_arrays, stored_arrays
from fmridecode.decoders.base import Decoder, Retrainer, Training
from fmridecode.decoders.calibration import inner_scores
from fmridecode.decoders.linear.components import Components, compact
from fmridecode.decoders.linear.features import (
    BUDGET_BYTES,
    Selection,
    View,
    selection_for,
    stratified_rows,
)
from fmridecode.decoders.linear.solvers import SOLVERS, Solver
from fmridecode.decoders.linear.tuning import Search, Tuned
from fmridecode.errors import InputError, listed
from fmridecode.records import Array
from fmridecode.samples.base import ArraySamples, Samples, over_time, stacked
from fmridecode.spaces.base import Space
from fmridecode.spaces.regions import flat_space
from fmridecode.targets.base import Target, weights_of

EVERY_CHOICE = frozenset(entry.name for entry in fields(View))
# For features that lie on no grid and have no time, such as a head's or correlations.
FLAT_CHOICES = frozenset({"n_selected", "standardize"})
# Up to this many samples or features, whichever are fewer, the fit is exact.
_MOST_RANK = 3000
_FEWEST_ROWS, _MOST_CALIBRATING = 200, 600
_MOST_KEPT = 2**21


@dataclass(frozen=True, eq=False)
class LinearModel:
    """`weights` is (features, time, outputs), with one time point if it weighs a window's mean."""

    weights: Array
    bias: Array
    # Calibration's factor, which the weights and the bias include.
    temperature: float = 1.0

    def __call__(self, samples: Array) -> Array:
        """Scores of (samples, features, time), or of the means that `Study.arrays` gives."""
        if samples.ndim == 3 and self.weights.shape[1] == 1:
            samples = over_time(samples)
        flat = self.weights.reshape(-1, len(self.bias))
        return samples.reshape(len(samples), -1) @ flat + self.bias

    def of_features(self, order: Array) -> LinearModel:
        """The same model, for samples that have its features in this order."""
        return replace(self, weights=self.weights[order])

    def shuffled_scores(self, samples: Array, seeds: range) -> list[Array]:
        """With the features' weights shuffled by each seed."""
        orders = (np.random.default_rng([seed, 30]).permutation(samples.shape[1]) for seed in seeds)
        return [self.of_features(order)(samples) for order in orders]


class LinearModelDecoder(Decoder):
    """A decoder that scores by a `LinearModel`, however that was fitted."""

    @abstractmethod
    def _in_stored_order(self, space: Space) -> LinearModel:
        """The model, for samples with the space's features in the order that they are stored."""

    def predict(self, samples: Samples) -> Array:
        model = self._in_stored_order(samples.space)
        chunks = samples.means() if model.weights.shape[1] == 1 else samples.chunks()
        return np.concatenate([model(chunk) for chunk in chunks])

    def window_scorer(self, space: Space, target: Target) -> Callable[[Array], Array]:
        model = self._in_stored_order(space)
        return lambda window: model(window[None])[0]

    def linear_form(self, space: Space, target: Target) -> tuple[Array, Array]:
        model = self._in_stored_order(space)
        return model.weights, model.bias


def solver_of(name: str, target: Target) -> Solver:
    if name not in (known := SOLVERS[target.kind]):
        raise InputError(
            f"{name} cannot decode a {target.kind} target. Choose from: {listed(known)}."
        )
    return known[name]


@dataclass(frozen=True, eq=False)
class LinearDecoder(LinearModelDecoder):
    """Unless `alpha` is fixed, tuning chooses it and the fields of `view` that `tunes` names."""

    name: str
    balanced: bool = True
    alpha: float | None = None
    view: View = field(default_factory=View)
    tunes: frozenset[str] = EVERY_CHOICE
    # The only rows whose held-out losses count in tuning, if the others trained the features.
    judges: tuple[int, ...] | None = None
    fitted: LinearModel | None = None
    tuned: Tuned | None = None
    # Of the space that it was fitted in. A loaded decoder has none: its weights are in that order.
    public_order: Array | None = None
    as_ridge: bool = False
    # The user's, where `alpha` may have been tuned.
    stated_alpha: float | None = None

    kind = "linear"

    @classmethod
    def checked(cls, name: str, target: Target, balanced: bool, alpha: float | None) -> Self:
        solver_of(name, target)
        return cls(name, balanced, alpha, stated_alpha=alpha)

    def fit(self, training: Training) -> Self:
        samples, key = training.known, (self.name, self.balanced, self.alpha, self.view, self.tunes)
        memo = samples.memo if self.judges is None else {}
        fitted: Self | None = memo.get(key)
        if fitted is None:
            with one_blas_thread():
                fitted = self._fitted(samples)
        # The default net's linear path is this fit, and then so is one of its baselines.
        if self.name == samples.target.discriminant and fitted.model.weights.size <= _MOST_KEPT:
            memo[key] = fitted
        return fitted

    def _solver(self, samples: Samples) -> Solver:
        return solver_of("ridge" if self._lacks_covariance(samples) else self.name, samples.target)

    def _lacks_covariance(self, samples: Samples) -> bool:
        """One sample of each class leaves LDA undefined. Ridge beats the nearest mean there."""
        return self.name == "lda" and len(samples) <= len(samples.target.outputs)

    def _fitted(self, samples: Samples) -> Self:
        solver = self._solver(samples)
        tuned, selection, rows, basis = self._features(samples, solver)
        view, alpha = (tuned.view, tuned.alpha) if tuned else (self.view, self.alpha)
        parts = Components(rows, samples.target.weights(samples.y, self.balanced))
        alpha = alpha or parts.energy
        ((coefficients, bias),) = solver.solve(parts, samples.y, [alpha])
        weights = parts.in_features(coefficients)
        bias = bias - parts.centre.astype(float) @ weights
        weights = weights if basis is None else basis.in_features(weights)
        weights = selection.on_all_features(weights, view, samples.space, samples.n_times)
        factor = tuned.temperature if tuned else 1.0
        model = LinearModel(weights * np.float32(factor), bias * factor, factor)
        order = samples.space.public_order
        fitted = replace(self, alpha=alpha, view=view, fitted=model, tuned=tuned)
        return replace(fitted, public_order=order, as_ridge=self._lacks_covariance(samples))

    def _features(
        self, samples: Samples, solver: Solver
    ) -> tuple[Tuned | None, Selection, Array, Components | None]:
        """What tuning chose, and the samples' features under it, as `_bounded_rows` gives them."""
        tuned = None
        if self.alpha is None:
            search = Search(samples, self.balanced, self.judges)
            tuned = search.best(solver, self.view, self.tunes)
            if tuned and len(tuned.rows) == len(samples):  # it has read all that the fit needs
                return tuned, *search.features(tuned.view), None
            del search
        return tuned, *replace(self, view=tuned.view if tuned else self.view).rows_of(samples)

    def rows_of(self, samples: Samples) -> tuple[Selection, Array, Components | None]:
        """What its view selects, and the samples' features as `_bounded_rows` gives them."""
        view = self.view
        means = replace(view, every_time_point=False).stream(samples)
        selection = selection_for(view, means, samples.y)
        return selection, *_bounded_rows(samples, lambda part: map(selection, view.stream(part)))

    @property
    def model(self) -> LinearModel:
        assert self.fitted is not None
        return self.fitted

    @property
    def choices(self) -> dict[str, Any]:
        choices = {"alpha": self.alpha, **asdict(self.view), "tuned": self.tuned is not None}
        return choices | {"as_ridge": True} if self.as_ridge else choices

    @property
    def temperature(self) -> float:
        return self.model.temperature

    def _in_stored_order(self, space: Space) -> LinearModel:
        if self.public_order is None:
            return self.model.of_features(np.argsort(space.public_order))
        return self.model

    def held_out_scores(self, training: Training) -> tuple[Samples, Array] | None:
        """With a fixed penalty. It is scaled by the share of the samples that each fit has."""
        known, alpha = training.known, self.alpha
        if alpha is None or known.target.kind != "classes":
            return None
        most = min(_MOST_CALIBRATING, BUDGET_BYTES // (4 * known.space.n_features))
        share = known.take(stratified_rows(known.target.strata(known.y), max(most, _FEWEST_ROWS)))
        with one_blas_thread():
            rows = compact(stacked(share.means(), len(share)))
        small = ArraySamples(rows[:, :, None], share.table, flat_space(rows.shape[1]), known.target)

        def fit(part: Samples) -> Decoder:
            return replace(self, alpha=alpha * len(part) / len(known)).fit(Training.on(part))

        return inner_scores(small, fit) if rows.size else None

    def for_one_person(self, target: Target) -> list[Decoder]:
        """Without what the group's samples chose."""
        view = View() if self.tunes else self.view
        return [LinearDecoder(self.name, self.balanced, self.stated_alpha, view, self.tunes)]

    def migrated(self, public_order: Array) -> Self:
        return replace(self, fitted=self.model.of_features(public_order))

    def save(self, folder: Path) -> Path:
        return save_arrays(folder, self.arrays())

    def arrays(self) -> dict[str, Any]:
        """What its file holds."""
        view: dict[str, Any] = {name: value or 0 for name, value in asdict(self.view).items()}
        order = self.public_order
        model = self.model if order is None else self.model.of_features(order)
        return vars(model) | view | {"alpha": np.array(self.alpha)}

    @classmethod
    def load(cls, folder: Path, settings: Any) -> Self:
        with stored_arrays(folder) as stored:
            temperature = float(stored.get("temperature", 1))
            model = LinearModel(stored["weights"], stored["bias"], temperature)
            alpha = stored["alpha"].item()
            view = View(**{name: stored[name].item() for name in EVERY_CHOICE if stored[name]})
        loaded = cls(settings.model, settings.class_weights, alpha, view, fitted=model)
        return replace(loaded, stated_alpha=settings.alpha)

    def shuffled_scores(self, samples: Samples, seeds: range) -> list[Array]:
        model = self._in_stored_order(samples.space)
        chunks = samples.means() if model.weights.shape[1] == 1 else samples.chunks()
        return model.shuffled_scores(stacked(chunks, len(samples)), seeds)

    def retrainer(self, train: Samples, test: Samples) -> Retrainer:
        """Refit with the chosen penalty and view. Features are selected anew each time."""
        view = self.view
        solver, fixed = self._solver(train), view.is_fixed
        width = train.space.n_features * (train.n_times if view.every_time_point else 1)
        most = max(_FEWEST_ROWS, BUDGET_BYTES // (4 * width))
        most = min(most, _MOST_RANK) if width > _MOST_RANK else most
        known, unknown = (stratified_rows(np.zeros(len(p), int), most) for p in (train, test))
        chunks = (c for p, r in ((train, known), (test, unknown)) for c in view.stream(p.take(r)))
        smoothed = stacked(chunks, len(known) + len(unknown))
        if fixed:
            smoothed = compact(smoothed.reshape(len(smoothed), -1))[:, None]

        @lru_cache(1)  # where the classes are even, every permutation has the same weights
        def decomposed(weights: bytes) -> Components:
            return Components(smoothed[: len(known), 0], np.frombuffer(weights))

        def scores(y: Array, strata: Array) -> Array:
            weights = weights_of(strata, self.balanced)
            rows = selection_for(view, [smoothed[: len(known)]], y)(smoothed)
            parts = decomposed(weights.tobytes()) if fixed else Components(rows[: len(y)], weights)
            ((coefficients, bias),) = solver.solve(parts, y, [self.alpha or parts.energy])
            return (rows[len(y) :] - parts.centre) @ parts.in_features(coefficients) + bias

        return Retrainer(known, unknown, scores)


def _bounded_rows(
    samples: Samples, stream: Callable[[Samples], Iterator[Array]]
) -> tuple[Array, Components | None]:
    """Every sample's features, or, if those are too many, its coordinates in a basis.

    The basis spans a stratified share of the samples, and each output's covariance with all of
    them (the Nyström method). So every sample counts, and the class means are exact.
    """
    count, width = len(samples), next(stream(samples.take(np.arange(1)))).shape[1]
    rank = min(_MOST_RANK, max(_FEWEST_ROWS, BUDGET_BYTES // (4 * max(count, width))))
    if min(count, width) <= rank:
        return stacked(stream(samples), count), None
    centred, done = (samples.y - samples.y.mean(axis=0)).astype(np.float32), 0
    signal = np.zeros((centred.shape[1], width), np.float32)
    for chunk in stream(samples):
        signal += centred[done : done + len(chunk)].T @ chunk
        done += len(chunk)
    share = samples.take(stratified_rows(samples.target.strata(samples.y), rank))
    landmarks = stacked(stream(share), len(share))
    spread = np.linalg.norm(landmarks[0] - landmarks[-1])
    signal *= spread / np.maximum(np.linalg.norm(signal, axis=1, keepdims=True), 1e-30)
    landmarks = np.vstack([landmarks, landmarks[0] + signal])
    basis = Components(landmarks, np.ones(len(landmarks)))
    del landmarks
    axes = basis.in_features(np.eye(len(basis.strengths))).astype(np.float32)
    return stacked((chunk @ axes for chunk in stream(samples)), count), basis
