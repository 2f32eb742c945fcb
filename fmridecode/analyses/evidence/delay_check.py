"""Whether the training runs clearly object to a delay, and what to use where none was stated.

The statistic is a cross-run pattern covariance. At each delay, it sums the products of the patterns
of all pairs of events from different runs, signed by whether their labels agree. In noise those
products are uncorrelated, so a one-sample t statistic over the pairs tells a peak from noise.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np

from fmridecode._runtime.progress import stage
from fmridecode.analyses.evidence.hrf_delay import (
    NEAR_PEAK,
    Alignment,
    averaging,
    evenly_spaced,
    map_runs,
    mean_patterns,
)
from fmridecode.config.settings import SplitSettings
from fmridecode.errors import InputError
from fmridecode.inference.folds import Fold, Split
from fmridecode.records import Array, Event, Run
from fmridecode.samples.cleaning import as_float
from fmridecode.samples.plan import USUAL_DELAY_S
from fmridecode.samples.windows import class_events
from fmridecode.study.study import Study
from fmridecode.study.subjects import Check, Subjects, each_subject, folding_of
from fmridecode.study.variants import at_delay

_DELAYS_S = (-6.0, -4.0, -2.0, 0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0, 10.0, 12.0, 14.0, 16.0)
# Responses differ by about this much between people and regions.
_TOLERANCE_S = 2.0
# A sustained response, or blocks in a fixed order, can peak late although the usual delay serves
# well: 0.7 of the peak in HCP's working memory. It is given up only clearly below this share.
_USABLE = 0.55
# Of the peak itself, and of its lead over the delay in question.
_LEAST_PEAK_T, _LEAST_LEAD_T = 5.0, 3.0
_FEWEST_PAIRS = 9
_MOST_SUBJECTS, _MOST_RUNS, _FEWEST_RUNS = 8, 24, 4
_MOST_BLOCKS, _MOST_VALUES = 800, 2**25


@dataclass(frozen=True)
class _Agreement:
    """Sufficient statistics of the t-test over pairs: sums, cross-products and the count."""

    sums: Array
    squares: Array
    count: int

    def __add__(self, other: _Agreement) -> _Agreement:
        return _Agreement(
            self.sums + other.sums, self.squares + other.squares, self.count + other.count
        )

    def at(self, delay_s: float) -> float:
        return float(self.sums @ _weights_at(delay_s))

    def objection(self, used_s: float) -> float | None:
        """The delay of the peak, if it is clear of noise and clearly better than the one used."""
        # With a long TR several delays give the same volumes, and the nearest stands for them.
        highest = np.isclose(self.sums, self.sums.max(), rtol=1e-4, atol=0)
        peak_s = min(np.compress(highest, _DELAYS_S).tolist(), key=lambda d: abs(d - used_s))
        peak, used = _weights_at(peak_s), _weights_at(used_s)
        is_clear = self._t(peak) >= _LEAST_PEAK_T and self._t(peak - used) >= _LEAST_LEAD_T
        is_far = abs(peak_s - used_s) > _TOLERANCE_S and not self.fits(used_s)
        return float(peak_s) if is_clear and is_far else None

    def fits(self, delay_s: float) -> bool:
        return bool(self.at(delay_s) >= NEAR_PEAK * self.sums.max())

    def is_usable(self, delay_s: float, peak_s: float) -> bool:
        return self._t(_USABLE * _weights_at(peak_s) - _weights_at(delay_s)) < _LEAST_LEAD_T

    def _t(self, contrast: Array) -> float:
        if self.count < _FEWEST_PAIRS:
            return 0.0
        total = self.sums @ contrast
        variance = (contrast @ self.squares @ contrast - total**2 / self.count) / (self.count - 1)
        return float(total / np.sqrt(max(self.count * variance, 1e-300)))


_NOTHING = _Agreement(np.zeros(len(_DELAYS_S)), np.zeros((len(_DELAYS_S),) * 2), 0)
_ByPair = dict[tuple[str, str], _Agreement]


def at_default_delay(study: Study, split_of: Callable[[Study], Split]) -> tuple[Study, Split]:
    """The study at the delay that its training runs allow, unless one is stated; and its split."""
    split = split_of(study)
    if not _needs_a_delay(study):
        return study, split
    shifted = at_delay(study, default_delay([(study, split)]))
    return shifted, split if shifted.plan is study.plan else split_of(shifted)


def subjects_at_default_delay(
    whole: Study, own_spaces: bool, check: Check = lambda _: None
) -> tuple[Study, Subjects]:
    """As `at_default_delay`, for subjects who are decoded alone. They all get one delay."""
    subjects = each_subject(whole, own_spaces, check)
    if not _needs_a_delay(whole):
        return whole, subjects
    delay_s = default_delay([(own, subjects.splits[n]) for n, own in subjects.studies.items()])
    for name, own in subjects.studies.items():
        subjects.studies[name] = shifted = at_delay(own, delay_s)
        if shifted.plan is not own.plan:
            subjects.splits[name] = shifted.make_split(folding_of(own.settings))
    return at_delay(whole, delay_s), subjects


def unfolded_at_default_delay(
    whole: Study, studies: dict[str, Study]
) -> tuple[Study, dict[str, Study]]:
    """As `subjects_at_default_delay`, for a question that has no test to hold out."""
    if not _needs_a_delay(whole):
        return whole, studies
    parts, none = [], np.empty(0, int)
    for own in studies.values():
        folds = [Fold(1, np.arange(len(own)), none, none)]
        parts.append((own, Split(own.exchangeability(SplitSettings(split="run")), folds, [])))
    delay_s = default_delay(parts)
    return at_delay(whole, delay_s), {name: at_delay(own, delay_s) for name, own in studies.items()}


def _needs_a_delay(study: Study) -> bool:
    """Whether the delay is only a default, which the data may yet contradict."""
    settings = study.settings
    is_stated = "hrf_delay" in settings.model_fields_set or settings.tune.hrf_delay
    return study.plan.rule.has_delay and settings.alignment and not is_stated


@stage("Checking the haemodynamic delay")
def default_delay(parts: Sequence[tuple[Study, Split]]) -> float:
    """The usual delay; or 0, where the training runs of every fold show shifted onsets.

    `parts` is a study with its folds, or one for each subject who is decoded alone.
    """
    parts = evenly_spaced(parts, _MOST_SUBJECTS)
    pairs = [_by_pair(study, split) for study, split in parts]
    each = [_total(own) for own in pairs]
    whole = sum(each, _NOTHING)
    if (peak_s := whole.objection(USUAL_DELAY_S)) is None:
        return USUAL_DELAY_S
    in_folds = (
        sum(each[:n] + each[n + 1 :], _total(pairs[n], _runs_of(study, fold.known)))
        for n, (study, split) in enumerate(parts)
        for fold in split.folds
    )
    if whole.fits(0) and all(fold.at(0) > fold.at(USUAL_DELAY_S) for fold in in_folds):
        return 0.0
    if peak_s > USUAL_DELAY_S and whole.is_usable(USUAL_DELAY_S, peak_s):
        return USUAL_DELAY_S
    raise InputError(
        f"In the training runs of {parts[0][0].settings.data_in_words}, the signal follows "
        f"the labels best after {peak_s:g} s, and clearly worse after the usual "
        f"{USUAL_DELAY_S:g} s. Check the onsets, the TR and any dummy scans. Then state the delay "
        "with --hrf-delay SECONDS; `train` also takes --hrf-delay auto."
    )


def delay_doubts(study: Study, split: Split, curve: Alignment, used_s: float) -> list[str]:
    """A warning about a delay that the user stated, if the training runs clearly object to it."""
    if not curve.is_far_from_peak(used_s):
        return []
    peak_s = _total(_by_pair(study, split)).objection(used_s)
    return [] if peak_s is None else [misaligned(peak_s, used_s)]


def misaligned(peak_s: float, used_s: float) -> str:
    return (
        f"The signal follows the labels best at a delay of {peak_s:g} s, but {used_s:g} s was "
        "used. Check the onsets, or try --hrf-delay auto."
    )


def _weights_at(delay_s: float) -> Array:
    """Linear interpolation weights over the delays that were tried."""
    return np.array([np.interp(delay_s, _DELAYS_S, row) for row in np.eye(len(_DELAYS_S))])


def _total(pairs: _ByPair, runs: Collection[str] | None = None) -> _Agreement:
    kept = (own for pair, own in pairs.items() if runs is None or set(pair).issubset(runs))
    return sum(kept, _NOTHING)


def _runs_of(study: Study, rows: Array) -> set[str]:
    return set(study.samples.table["run"].iloc[rows])


def _by_pair(study: Study, split: Split) -> _ByPair:
    """The agreement of each pair among some of the runs that any fold learns from."""
    known = _runs_of(study, np.unique(np.concatenate([fold.known for fold in split.folds])))
    runs = [run for run in study.runs if run.name in known]
    most_each = _MOST_BLOCKS // _FEWEST_RUNS
    count = _MOST_BLOCKS // max(1, len(_blocks(runs[0], study)[:most_each]))
    runs = evenly_spaced(runs, min(count, _MOST_RUNS))
    blocks = {run: _blocks(run, study)[:most_each] for run in runs}
    blocks = {run: own for run, own in blocks.items() if own}
    if len(blocks) < 2:
        return {}
    width = max(1, _MOST_VALUES // (len(_DELAYS_S) * sum(map(len, blocks.values()))))

    def of_blocks(run: Run, stored: Array) -> Array:
        return mean_patterns(run, _binned(stored, width), averaging(run, blocks[run], _DELAYS_S))

    patterns = dict(zip(blocks, map_runs(of_blocks, study, list(blocks)), strict=True))
    labels = {run: _labels(own, study) for run, own in blocks.items()}
    pairs = {}
    for a, b in itertools.combinations(blocks, 2):
        signs = labels[a] @ labels[b].T
        products = ((patterns[a] @ patterns[b].mT).astype(float) * signs)[:, signs != 0]
        pairs[a.name, b.name] = _Agreement(
            products.sum(axis=1), products @ products.T, products.shape[1]
        )
    return pairs


def _blocks(run: Run, study: Study) -> list[list[Event]]:
    """Successive events of one class, which share their slow noise and so count once."""
    events = class_events(run, study.plan.rule.merge_gap_s)
    events = [event for event in events if event.condition in study.classes]
    if study.settings.target or len({event.condition for event in events}) < 2:
        return [[event] for event in events]
    return [list(block) for _, block in itertools.groupby(events, lambda event: event.condition)]


def _labels(blocks: list[list[Event]], study: Study) -> Array:
    """Centred labels, so that a response to all events does not count unless it is the label."""
    if column := study.settings.target:
        labels = np.array([[float(first.columns[column])] for first, *_ in blocks])
    else:
        conditions = np.array([first.condition for first, *_ in blocks])
        labels = (conditions[:, None] == np.array(study.classes)).astype(float)
        if len(set(conditions)) == 1:
            return labels if study.plan.rule.rest else 0 * labels
    return np.asarray(labels - labels.mean(axis=0))


def _binned(stored: Array, width: int) -> Array:
    """Stored rows as float32, with adjacent features summed so that at most `width` are left."""
    rows, count = as_float(stored), stored.shape[1]
    if count <= width:
        return rows
    return np.add.reduceat(rows, np.arange(0, count, math.ceil(count / width)), axis=1)
