"""Negative controls: decoding from what should carry no label."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from fmridecode.analyses.evidence.time_decoder import MovingAverage, OwnMovingAverages
from fmridecode.decoders.base import Decoder
from fmridecode.decoders.linear.decoder import LinearDecoder
from fmridecode.decoders.linear.features import View
from fmridecode.decoders.personal import OwnOnly, Personalised
from fmridecode.inference.cross_validation import Fits, Predicts
from fmridecode.inference.exchangeability import Exchangeability
from fmridecode.records import Array
from fmridecode.samples.base import ArraySamples, Samples
from fmridecode.samples.plan import rule_of
from fmridecode.spaces.regions import flat_space
from fmridecode.study.samples import StoredSamples

# Three controls are tried on every study, so each gets a strict threshold.
ALARM_P = 0.01
CONTROL_PERMUTATIONS = 999


@dataclass(frozen=True)
class Control:
    features: Callable[[StoredSamples], Samples | None]
    # The best of them counts.
    decoders: Callable[[Exchangeability], Sequence[Fits[Predicts]]]
    needs: str
    # What it means if the control decodes, given the table of samples.
    meaning: Callable[[pd.DataFrame], str]
    # Whether it asks about the order of the labels, which its permutations must then destroy.
    is_of_order: bool = False

    def samples(self, windows: StoredSamples) -> Samples | None:
        """The features to decode, or `None` where the data lacks them or they are constant."""
        if (features := self.features(windows)) is None:
            return None
        first = features.read(np.arange(1))
        return features if any((chunk != first).any() for chunk in features.chunks()) else None


def _in_place_of(windows: StoredSamples, rows: Array) -> Samples:
    return ArraySamples(rows[:, :, None], windows.table, flat_space(rows.shape[1]), windows.target)


def _motion(windows: StoredSamples) -> Samples | None:
    """A window's mean position about the run's trend, its mean velocity and its mean speed."""
    rule, series = rule_of(windows.voxel_source.settings), {}
    for run in windows.runs:
        if (motion := run.confounds.motion) is None:
            return None
        line = np.vander(np.arange(len(motion)), 2).astype(float)
        trend = line @ np.linalg.lstsq(line, motion, rcond=None)[0]
        steps = np.diff(motion, axis=0, prepend=motion[:1])
        series[run.name] = rule.like_samples(run, np.hstack([motion - trend, steps, np.abs(steps)]))
    rows = np.array([series[w.run][w.volumes].mean(axis=0) for w in windows.windows])
    # Millimetres and radians are on different scales. No label goes into this.
    return _in_place_of(windows, rows / np.maximum(rows.std(axis=0), 1e-12))


def _outside_brain(windows: StoredSamples) -> Samples | None:
    outside = replace(windows, outside=True)
    return outside if outside.space.n_features else None


def _time(windows: StoredSamples) -> Samples | None:
    rule, times_s = rule_of(windows.voxel_source.settings), {}
    for run in windows.runs:
        if (own := rule.times_s(run)) is None:  # maps have a time only if their table gives it
            onsets_s = windows.table[["onset"]].to_numpy(float)
            return _in_place_of(windows, onsets_s) if np.isfinite(onsets_s).all() else None
        times_s[run.name] = own
    rows = np.array([[times_s[w.run][w.first_volume]] for w in windows.windows])
    return _in_place_of(windows, rows)


def _linear(design: Exchangeability) -> list[Decoder]:
    name = design.target.discriminant
    linear = LinearDecoder(name, view=View(standardize=True), tunes=frozenset())
    return [Personalised(linear) if design.is_calibrated else linear]


def _moving_averages(design: Exchangeability) -> list[Fits[Predicts]]:
    if design.is_calibrated:
        return [MovingAverage, OwnOnly(MovingAverage)]
    has_seen_people = design.subjects.any() and not design.holds_out_people
    return [MovingAverage, OwnMovingAverages] if has_seen_people else [MovingAverage]


def _time_meaning(table: pd.DataFrame) -> str:
    events = table.drop_duplicates(["run", "event"])
    orders = events.groupby("run")["condition"].agg(tuple)
    cause = "runs share their order of conditions"
    if orders.duplicated(keep=False).mean() <= 0.5 or events["condition"].nunique() < 2:
        cause = "some labels tend to come at the same time in different runs"
    return (
        f"Time in the run alone predicts the labels, because {cause}. "
        "Drift or fatigue could be mistaken for the task. The model is never given the time, so "
        "this does not show that it uses them; only a design with varied order can rule that out."
    )


CONTROLS = {
    "motion": Control(
        _motion,
        _linear,
        "head motion estimates for every run",
        lambda _: (
            "Head motion alone predicts the labels. The model may be decoding residual motion "
            "artefacts. This does not show that it does; compare with --confounds motion24 and the "
            "brain maps."
        ),
    ),
    "outside_brain": Control(
        _outside_brain,
        _linear,
        "voxels outside the brain that are not constant",
        lambda _: (
            "Voxels outside the brain predict the labels, so an artefact follows the task and may "
            "reach into the brain too. This does not show that the model uses it; check the "
            "maps."
        ),
    ),
    "time": Control(
        _time,
        _moving_averages,
        "samples from different times in their runs, and for maps an `onset` column",
        _time_meaning,
        is_of_order=True,
    ),
}
