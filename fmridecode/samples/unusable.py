"""Volumes that hold no data: blank ones, and dummy or noise scans at the ends of a run."""

from __future__ import annotations

import itertools

import numpy as np

from fmridecode.errors import InputError, listed
from fmridecode.records import Array, Run
from fmridecode.samples.cleaning import kept_volumes

_MOST_COLUMNS, _FEWEST_COLUMNS = 2048, 2
# So many volumes at either end may be odd, or a quarter of the run.
_MOST_AT_AN_END, _FEWEST_VOLUMES = 20, 16
# An odd volume's mean is this far from the run's: in the others' deviations, and as a share.
_FAR, _LEAST_SHARE = 5, 0.02
# The header of a cache entry, which lists them, has no room for more.
_MOST_UNUSABLE = 400


def unusable_volumes(raw: Array, run: Run, checks_ends: bool) -> list[int]:
    """Among those that are not censored yet. `raw` is (volumes, some of the brain's features)."""
    volumes = np.flatnonzero(kept_volumes(run))
    sample = np.nan_to_num(
        raw[:, :: 1 + raw.shape[1] // _MOST_COLUMNS][volumes], posinf=0, neginf=0
    )
    is_odd = ~np.asarray(sample.any(axis=1))
    if is_odd.all() or sample.shape[1] < _FEWEST_COLUMNS:
        return []
    if checks_ends and (~is_odd).sum() >= _FEWEST_VOLUMES:
        is_odd[~is_odd] = _odd_ends(sample[~is_odd].mean(axis=1, dtype=float))
    return within_limit(volumes[is_odd].tolist(), run)


def within_limit(unusable: list[int], run: Run) -> list[int]:
    if len(unusable) > _MOST_UNUSABLE:
        raise InputError(
            f"{len(unusable):,} volumes of {run.bold} are blank. If they were censored, give the "
            "censor file as the run's confounds."
        )
    return unusable


def unusable_error(run: Run, volumes: list[int]) -> InputError:
    """For samples that were planned from the headers, before anything showed this."""
    return InputError(
        f"Samples of {run.name} lie on volumes that turn out to be blank, or dummy or noise scans: "
        f"{listed(volumes, 12)}. The commands leave those samples out by themselves. Here, open "
        f"the study with censor={{{run.name!r}: {volumes}}}, or with '*' for every run."
    )


def _odd_ends(levels: Array) -> Array:
    """The consecutive volumes at either end whose mean intensity is an outlier of the middle."""
    reach = min(_MOST_AT_AN_END, len(levels) // 4)
    usual = np.median(levels[reach:-reach])
    deviations = np.abs(levels - usual)
    limit = max(_FAR * np.percentile(deviations[reach:-reach], 95), _LEAST_SHARE * abs(usual))
    is_odd = np.zeros(len(levels), bool)
    for end in (range(reach), range(-1, -reach - 1, -1)):
        is_odd[list(itertools.takewhile(lambda volume: deviations[volume] > limit, end))] = True
    return is_odd
