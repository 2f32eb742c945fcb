"""Nested cross-validation: choosing a linear decoder's view and penalty in its training runs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fmridecode._runtime import resources
from fmridecode._runtime.threads import ordered_map
from fmridecode.decoders.inner_folds import INNER_FOLDS, inner_folds
from fmridecode.decoders.linear.components import Components, compact
from fmridecode.decoders.linear.features import (
    BUDGET_BYTES,
    Anova,
    Selection,
    View,
    stratified_rows,
)
from fmridecode.decoders.linear.solvers import SOLVERS, Solver
from fmridecode.records import Array
from fmridecode.samples.base import ArraySamples, Samples, event_numbers, stacked
from fmridecode.samples.nuisance import nuisance_of, regressed

# In units of a sample's mean squared length, from the strongest, where a warm start is easiest.
PENALTIES = tuple(10 ** np.arange(3, -3.1, -0.5))
# Gaussian kernels' FWHM in voxels or vertices, and numbers of features beside all of them.
SMOOTHINGS = (1.2, 2.0, 3.2)
SELECTIONS = (5000, 1000, 200)
# The time of an eigendecomposition grows with the cube of the smaller side.
_MOST_RANK, _MOST_SAMPLES, _FEWEST_SAMPLES = 1200, 10_000, 200
_VALUES_IN_CACHE = 2**20


@dataclass(frozen=True)
class Tuned:
    """A choice, with its calibrated scores and losses while each of `rows` was held out."""

    view: View
    penalty: float
    alpha: float
    temperature: float
    rows: Array
    scores: Array
    losses: Array


class Search:
    """A bounded, stratified share of the training samples, and its inner folds.

    If `judges` names some rows, only their held-out losses count.
    """

    def __init__(
        self, samples: Samples, balanced: bool, judges: Sequence[int] | None = None
    ) -> None:
        size = samples.space.n_features
        most = _MOST_SAMPLES if size * samples.n_times <= _MOST_RANK else _MOST_RANK
        most = min(most, max(_FEWEST_SAMPLES, BUDGET_BYTES // (4 * size)))
        self._rows = stratified_rows(samples.target.strata(samples.y), most)
        self._samples = samples = samples.take(self._rows)
        self._balanced, self._weights = balanced, samples.target.weights(samples.y, balanced)
        if judges is not None:
            self._weights = self._weights * np.isin(self._rows, judges)
        self._events = event_numbers(samples.table)
        self.folds = inner_folds(samples)
        self._memo = samples.memo
        # What was read last for a width of smoothing, and for a view of every time point.
        self._smoothed: dict[float, Array] = {}
        self._anovas: dict[float, list[Anova]] = {}
        self._timed: dict[View, tuple[Array, list[Selection]]] = {}

    def best(self, solver: Solver, start: View, choices: frozenset[str]) -> Tuned | None:
        """Coordinate search over the view's fields `choices`. `None` if nothing can be held out.

        By the one-standard-error rule, a change must gain more than the noise of a small study.
        An iterative solver takes the view that suits ridge, and then chooses its own penalty.
        """
        if self.folds is None:
            return None
        known = SOLVERS[self._samples.target.kind]
        quick = solver if solver.closed_form else known["ridge"]
        # A view's decompositions are the cost, so the other closed form is tried on them too.
        together = [each for each in known.values() if each.closed_form] if choices else [quick]

        def trial(view: View) -> Tuned:
            if (view, self._balanced, quick) not in self._memo:
                trials = self._trial(view, together, PENALTIES)
                for each, tuned in zip(together, trials, strict=True):
                    self._memo[view, self._balanced, each] = tuned
            return self._memo[view, self._balanced, quick]

        best = trial(start)
        for name, options in self._options().items():
            if name not in choices:
                continue
            settled = best
            for candidate in map(trial, options(best.view)):
                if self._gain(settled, candidate) > 1 and self._gain(best, candidate) > 0:
                    best = candidate
        return best if solver.closed_form else self._trial(best.view, [solver], PENALTIES[::2])[0]

    def features(self, view: View) -> tuple[Selection, Array]:
        """What is selected when no row is held out, and those features."""
        smoothed, selections = self._read(view)
        return self._selections(view)[-1], selections[-1](smoothed)

    def _options(self) -> dict[str, Callable[[View], list[View]]]:
        space, n_times = self._samples.space, self._samples.n_times
        widths = [round(k * space.spacing_mm, 1) for k in SMOOTHINGS] if space.spacing_mm else []
        counts = [count for count in SELECTIONS if 2 * count <= space.n_features]

        def in_time(view: View) -> list[View]:
            """Views of every time point: this one, and a plain one, since this suits the mean."""
            if n_times == 1:
                return []
            # Each inner fold selects its own features, and all of them are held at once.
            room = BUDGET_BYTES // (4 * n_times * len(self._rows))
            views = dict.fromkeys([view, View(standardize=view.standardize)])
            fitting = [v for v in views if (v.n_selected or space.n_features) <= room]
            fitting = fitting or [replace(view, n_selected=max(1, room // INNER_FOLDS))]
            return [replace(v, every_time_point=True) for v in fitting]

        return {
            "standardize": lambda view: [replace(view, standardize=True)],
            "fwhm_mm": lambda view: [replace(view, fwhm_mm=width) for width in widths],
            "n_selected": lambda view: [replace(view, n_selected=count) for count in counts],
            "every_time_point": in_time,
        }

    def _trial(
        self, view: View, solvers: list[Solver], penalties: tuple[float, ...]
    ) -> list[Tuned]:
        """Each solver's best penalty."""
        target, y = self._samples.target, self._samples.y
        nuisance = nuisance_of(self._samples.table)
        scores = np.zeros((len(solvers) * len(penalties), *y.shape))
        smoothed, selections = self._read(view)
        if view.is_fixed:  # one Gram matrix serves every fold
            smoothed = compact(selections[0](smoothed))[:, None]

        def one_fold(task: tuple[Array, Selection]) -> float:
            out, rows = task[0], regressed(task[1](smoothed), nuisance, ~task[0])
            parts = Components(rows[~out], target.weights(y[~out], self._balanced))
            alphas = [parts.energy * penalty for penalty in penalties]
            paths = [step for solver in solvers for step in solver.solve(parts, y[~out], alphas)]
            coefficients, biases = (np.hstack(part) for part in zip(*paths, strict=True))
            held_out = (rows[out] - parts.centre) @ parts.in_features(coefficients) + biases
            scores[:, out] = held_out.reshape(len(held_out), len(scores), -1).swapaxes(0, 1)
            return parts.energy

        def calibrated(penalty: float, held_out: Array) -> Tuned:
            factor = target.temperature(held_out, y, self._weights)
            held_out = factor * held_out
            losses = target.loss(held_out, y)[0]
            return Tuned(view, penalty, penalty * energy, factor, self._rows, held_out, losses)

        width = (view.n_selected or smoothed.shape[2]) * smoothed.shape[1]
        threads = resources.how_many_fit(12 * len(y) * width, 0.1, resources.default_threads())
        tasks = zip(self._held_out(), selections, strict=False)
        energy = float(np.mean(list(ordered_map(one_fold, tasks, threads))))
        return [
            min(map(calibrated, penalties, own), key=lambda tuned: self._weights @ tuned.losses)
            for own in np.split(scores, len(solvers))
        ]

    def _gain(self, old: Tuned, new: Tuned) -> float:
        """The fall of the loss, in standard errors over events."""
        gains = np.bincount(self._events, self._weights * (old.losses - new.losses))
        return float(gains.mean() / max(gains.std() / np.sqrt(len(gains)), 1e-12))

    def _held_out(self) -> list[Array]:
        assert self.folds is not None
        return [self.folds == fold for fold in np.unique(self.folds)]

    @cached_property
    def _means(self) -> Samples:
        samples = self._samples
        values = stacked(samples.means(), len(samples))[:, :, None]
        return ArraySamples(values, samples.table, samples.space, samples.target)

    def _smooth(self, fwhm_mm: float) -> Array:
        if fwhm_mm not in self._smoothed:
            self._smoothed.clear()
            self._smoothed[fwhm_mm] = stacked(View(fwhm_mm).stream(self._means), len(self._rows))
        return self._smoothed[fwhm_mm]

    def _selections(self, view: View) -> list[Selection]:
        """Each inner fold's, and last that of all the rows."""
        parts = [*(np.flatnonzero(~out) for out in self._held_out()), np.arange(len(self._rows))]
        if view.is_fixed:
            return [Selection(slice(None))] * len(parts)
        if view.fwhm_mm not in self._anovas:
            means, y = self._smooth(view.fwhm_mm)[:, 0], self._samples.y
            pieces = 1 + means.size // _VALUES_IN_CACHE
            self._anovas[view.fwhm_mm] = [
                Anova((means[few] for few in np.array_split(rows, min(pieces, len(rows)))), y[rows])
                for rows in parts
            ]
        return [anova.select(view) for anova in self._anovas[view.fwhm_mm]]

    def _read(self, view: View) -> tuple[Array, list[Selection]]:
        """(rows, time or 1, columns), and `_selections` as they apply to those columns."""
        if not view.every_time_point:
            return self._smooth(view.fwhm_mm), self._selections(view)
        if view not in self._timed:
            self._timed.clear()
            selections, chunks = self._selections(view), view.stream(self._samples)
            if view.n_selected is not None:
                used = np.unique([selection.columns for selection in selections])
                chunks = (chunk[:, :, used] for chunk in chunks)
                selections = [
                    replace(s, columns=np.searchsorted(used, s.columns)) for s in selections
                ]
            self._timed[view] = stacked(chunks, len(self._rows)), selections
        return self._timed[view]
