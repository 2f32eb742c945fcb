"""GLM betas as samples. All of a run's betas are one small matrix times the cleaned run."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any, ClassVar

import numpy as np

from fmridecode.config.settings import CleaningSettings
from fmridecode.errors import InputError, counted, listed
from fmridecode.records import MODELLED_AS, MODULATION, Array, Event, Run, Window
from fmridecode.samples import hrf
from fmridecode.samples.cleaning import kept_volumes, nuisance_basis
from fmridecode.samples.windows import Cut, Rule, merged

# An event is estimated if the usable volumes see this share of its response's peak.
_LEAST_OF_PEAK = 0.5
# The usual limit of a variance inflation factor.
_MOST_VIF = 10.0
_ROUNDING = 1e-8
_BETAS_AT_ONCE = 128

Groups = Sequence[Sequence[int]]
# Given groups of events, the sum of each group's regressors, cleaned as the run was.
Cleaned = Callable[[Groups], Array]
# Some betas' weights, as (betas, kept volumes), and whether the design determines each.
Estimates = Iterator[tuple[Array, Array]]


@dataclass(frozen=True)
class DesignMatrix:
    """A regressor for each of a run's events. `betas` has the events' numbers for each beta."""

    events: list[Event]
    # Sparse, of (volumes, events).
    regressors: Any
    betas: list[list[int]]
    dropped: Counter[str]

    def summed(self, groups: Groups) -> Array:
        sums = np.zeros((self.regressors.shape[0], len(groups)))
        entries = self.regressors[:, [number for group in groups for number in group]].tocoo()
        group_of = np.repeat(np.arange(len(groups)), list(map(len, groups)))
        np.add.at(sums, (entries.row, group_of[entries.col]), entries.data)
        return sums

    def by_condition(self, apart: frozenset[int] = frozenset()) -> list[list[int]]:
        groups: dict[str, list[int]] = {}
        for number, event in enumerate(self.events):
            if number not in apart:
                name = event.columns.get(MODELLED_AS, event.condition)
                groups.setdefault(name, []).append(number)
        return list(groups.values())


@dataclass(frozen=True)
class BetaRule(Rule):
    """A run's stored rows are its betas. Each subclass is one way to estimate them."""

    cleaning: CleaningSettings = field(kw_only=True)
    # False where the modulation is what is decoded, since the betas would then carry it.
    is_modulated: bool = field(default=True, kw_only=True)

    noun = "beta"
    has_delay = False
    method: ClassVar[str]
    # For a design that is collinear.
    _remedy: ClassVar[str] = "Check the events' times, --high-pass and --confounds."

    def cut(self, run: Run) -> Cut:
        design = self.design(run)
        events = [reduce(Event.joined, (design.events[i] for i in own)) for own in design.betas]
        windows = [Window(run.name, i, event.condition, i, 1) for i, event in enumerate(events)]
        return Cut(events, windows, design.dropped)

    def design(self, run: Run) -> DesignMatrix:
        events = merged([*run.events, *run.other_events], self.merge_gap_s)
        classes = {event.condition for event in run.events}
        values = hrf.regressors(events, run.timing.start_s + np.arange(run.n_volumes) * run.tr)
        entries = values.tocoo()
        high = entries.data > _LEAST_OF_PEAK * hrf.peaks(events, run.timing)[entries.col]
        scanned = set(entries.col[high].tolist())
        usable = set(entries.col[high & kept_volumes(run)[entries.row]].tolist())
        chosen = [number for number, event in enumerate(events) if event.condition in classes]
        heights = self.heights(events)
        values.data *= heights[entries.col]
        usable = {number for number in usable if heights[number]}

        def why_dropped(number: int) -> str:
            if not heights[number]:
                return "weightless_event"
            return "response_censored" if number in scanned else "response_outside_run"

        dropped = Counter(why_dropped(i) for i in chosen if i not in usable)
        return DesignMatrix(events, values, [[i] for i in chosen if i in usable], dropped)

    def heights(self, events: Sequence[Event]) -> Array:
        """Each event's `modulation`, or 1. A column of words with that name is no modulation."""
        cells = [event.columns.get(MODULATION, 1) if self.is_modulated else 1 for event in events]
        try:
            return np.array(cells, float)
        except ValueError:
            return np.ones(len(events))

    def weights(self, run: Run) -> Iterator[Array]:
        """(betas, volumes) with 0 at censored volumes, a few betas at a time."""
        return (weights for weights, _ in self._solved(run))

    def estimate(self, design: DesignMatrix, cleaned: Cleaned) -> Estimates:
        raise NotImplementedError

    def _solved(self, run: Run) -> Iterator[tuple[Array, Array]]:
        """Some betas' weights, and each one's variance inflation factor (VIF).

        The regressors are cleaned as the run was, which by the Frisch-Waugh-Lovell theorem gives
        the betas of a GLM that includes the nuisance regressors.
        """
        if run.confounds.columns and run.confounds.values is None:
            raise InputError(
                f"Betas need the confounds that were removed from {run.name}, which a store of "
                "format 1 does not hold. Export it again, or use the original data."
            )
        design, kept = self.design(run), kept_volumes(run)
        nuisance, done = nuisance_basis(run, self.cleaning), 0

        def cleaned(groups: Groups) -> Array:
            sums = design.summed(groups)[kept]
            sizes = np.linalg.norm(sums, axis=0)
            nuisance.remove(sums)
            sums[:, np.linalg.norm(sums, axis=0) <= _ROUNDING * sizes] = 0
            return sums

        for on_kept, determined in self.estimate(design, cleaned):
            betas, done = design.betas[done : done + len(on_kept)], done + len(on_kept)
            alone = design.summed(betas)[kept].var(axis=0) * kept.sum()
            weights = np.zeros((len(betas), run.n_volumes))
            weights[:, kept] = on_kept
            yield weights, np.where(determined, (on_kept**2).sum(axis=1) * alone, np.inf)

    def doubts(self, runs: Sequence[Run], windows: Sequence[Window]) -> Iterator[str | None]:
        factors = {run.name: np.hstack([vif for _, vif in self._solved(run)]) for run in runs}
        every = np.concatenate(list(factors.values()))
        if count := int(np.isinf(every).sum()):
            where = listed((name for name, own in factors.items() if np.isinf(own).any()), 3)
            raise InputError(
                f"The design is too collinear to estimate {counted(count, 'beta')} in {where}: "
                "events coincide, outnumber the volumes, or have the shape of what cleaning "
                f"removes. Those betas would be arbitrary mixtures. {self._remedy}"
            )
        high = np.isfinite(every) & (every > _MOST_VIF)
        if high.mean() > 0.1 or (every[high] > 10 * _MOST_VIF).any():
            yield (
                f"The design is collinear: {high.sum()} of {len(every)} betas have a variance "
                f"inflation factor above {_MOST_VIF:g} (up to "
                f"{every[high].max():,.0f}), and so are noisy. {self._remedy}"
            )

    def __str__(self) -> str:
        return self.method

    def advice(self, run: Run) -> str:
        return (
            f"Check any --scrub and the TR ({run.tr:g} s) against the onsets and the "
            f"{run.n_volumes} volumes."
        )

    def times_s(self, run: Run) -> Array:
        return np.array([event.onset_s for event in self.cut(run).events])

    def like_samples(self, run: Run, series: Array) -> Array:
        """The betas of a series, without the confounds, which would remove motion from itself."""
        confounds = replace(run.confounds, columns=(), values=None)
        parts = self.weights(replace(run, confounds=confounds))
        return np.concatenate([weights @ series for weights in parts])


class LeastSquaresAll(BetaRule):
    method = " by LSA"
    _remedy = "--samples lss suits close events better."

    def estimate(self, design: DesignMatrix, cleaned: Cleaned) -> Estimates:
        """Least squares all (LSA): one model, with a regressor for every event."""
        weights, determined = _least_squares(cleaned([[i] for i in range(len(design.events))]))
        own = [number for (number,) in design.betas]
        yield weights[own], determined[own]


class LeastSquaresSeparate(BetaRule):
    method = " by LSS"

    def estimate(self, design: DesignMatrix, cleaned: Cleaned) -> Estimates:
        """Least squares separate (LSS), with one pseudo-inverse for all events.

        An event's model spans the same space as the conditions' sums and the event itself. So its
        beta is its condition's, corrected by the part of it that the sums cannot fit.
        """
        groups = design.by_condition() if self.uses_labels else [list(range(len(design.events)))]
        group_of = {number: index for index, group in enumerate(groups) for number in group}
        sums = cleaned(groups)
        inverse = _least_squares(sums)[0]
        for start in range(0, len(design.betas), _BETAS_AT_ONCE):
            betas = design.betas[start : start + _BETAS_AT_ONCE]
            own, condition = cleaned(betas), [group_of[number] for (number,) in betas]
            shares = inverse @ own
            residuals = own - sums @ shares
            energy = (residuals**2).sum(axis=0)
            energy[energy <= _ROUNDING**2 * (own**2).sum(axis=0)] = np.inf
            gains = (1 - shares[condition, np.arange(len(condition))]) / energy
            weights = inverse[condition] + (residuals * gains).T
            answers = [np.einsum("bt,tb->b", weights, x) for x in (own, sums[:, condition])]
            yield weights, np.isclose(answers[0], 1) & np.isclose(answers[1], 1)


class Runwise(BetaRule):
    method = ", one per condition and run"

    def design(self, run: Run) -> DesignMatrix:
        """One beta per condition. An event that could not be estimated alone still adds to it."""
        design, groups = super().design(run), dict[str, list[int]]()
        for number, event in enumerate(design.events):
            groups.setdefault(event.condition, []).append(number)
        seen = {design.events[number].condition for (number,) in design.betas}
        lost = {event.condition for event in run.events} - seen
        betas = [group for name, group in groups.items() if name in seen]
        return replace(design, betas=betas, dropped=Counter(condition_unseen=len(lost)))

    def estimate(self, design: DesignMatrix, cleaned: Cleaned) -> Estimates:
        others = design.by_condition(apart=frozenset().union(*design.betas))
        weights, determined = _least_squares(cleaned(design.betas + others))
        yield weights[: len(design.betas)], determined[: len(design.betas)]


BETA_RULES = {"lss": LeastSquaresSeparate, "lsa": LeastSquaresAll, "runwise": Runwise}


def _least_squares(design: Array) -> tuple[Array, Array]:
    """The pseudo-inverse, and which coefficients are estimable."""
    sizes = np.linalg.norm(design, axis=0)
    sizes[sizes == 0] = 1
    inverse = np.linalg.pinv(design / sizes, _ROUNDING) / sizes[:, None]
    return inverse, np.isclose(np.einsum("kt,tk->k", inverse, design), 1)
