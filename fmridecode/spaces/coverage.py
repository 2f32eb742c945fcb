"""Gaps in coverage: the features at which a subject has no value.

A gap must never stand as a 0. It is the same in all of a subject's samples, so a decoder would
recognise the subject, and with them a diagnosis or a site, in pure noise.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from fmridecode._runtime.threads import ordered_map
from fmridecode.records import Array, Grayordinates, Grid, Image, MapRun, Regions, Run
from fmridecode.sources.images import series
from fmridecode.spaces.base import Space

# So many zeros in a row are no chance. Demeaned integers are 0 more often than intensities are.
_VOLUMES, _VOLUMES_IF_SIGNED = 3, 8
# A map is rounded if so many of its values have at most so many decimals.
_MOST_TRIED, _DECIMALS = 64, 4


def gaps_of(space: Space, runs: Sequence[Run], threads: int) -> dict[str, Array]:
    """By subject, the features that some run or map of theirs lacks, as packed bits."""
    gaps = {run.subject: np.packbits(np.zeros(space.n_features, bool)) for run in runs}
    search = _of_maps if isinstance(runs[0], MapRun) else _of_series
    for subject, lacking in search(space, runs, threads):
        gaps[subject] = gaps[subject] | lacking
    return gaps


def values_searched(runs: Sequence[Run]) -> int:
    """Roughly how many values `gaps_of` reads."""
    return sum(
        len(image.axis)
        * (min(image.n_volumes, _VOLUMES) if isinstance(image.axis, Grid) else image.n_volumes)
        for run in runs
        for image in run.images
    )


def _of_series(space: Space, runs: Sequence[Run], threads: int) -> Iterator[tuple[str, Array]]:
    """From each run's first volumes; on surfaces, whose files are read whole, one per session."""

    def search(run: Run) -> tuple[str, Array]:
        image = run.series
        values = space.sampler(image)(_rows_searched(image))[:, : space.n_features]
        lacking = ~(np.isfinite(values).all(axis=0) & values.any(axis=0))
        return run.subject, np.packbits(lacking & ~lacking.all())  # an empty run is refused later

    searched = {
        (run.subject, run.session, axis)
        if isinstance(axis := run.series.axis, Grayordinates)
        else run.name: run
        for run in runs
    }
    return ordered_map(search, list(searched.values()), threads)


def _rows_searched(image: Image) -> Array:
    if isinstance(image.axis, Regions):
        return series.first_rows(image, image.n_volumes)
    if isinstance(image.axis, Grid):
        rows = series.first_rows(image, _VOLUMES)
        if not (rows < 0).any():
            return rows
    return series.first_rows(image, _VOLUMES_IF_SIGNED)


def _of_maps(space: Space, runs: Sequence[Run], threads: int) -> Iterator[tuple[str, Array]]:
    """A zero is a gap too, unless rounding accounts for it and the scan's other maps have none."""
    # The maps of one scan; or those of one subject, where each is a run by itself.
    uses: dict[tuple[Path, ...], list[tuple[Image, tuple[str, str]]]] = defaultdict(list)
    for run in runs:
        for image in run.images:
            uses[image.files].append((image, (run.subject, run.name if run.images[1:] else "")))

    def search(files: tuple[Path, ...]) -> list[tuple[tuple[str, str], Array]]:
        own = uses[files]
        count = 1 + max(image.first_volume for image, _ in own)
        whole = replace(own[0][0], first_volume=0, n_volumes=count)
        rows = space.read(whole)[:, : space.n_features]
        return [(scan, _marks(rows[image.first_volume])) for image, scan in own]

    # By scan: its certain gaps, the zeros that all its maps share, and the zeros that are gaps.
    scans: dict[tuple[str, str], Array] = {}
    for marks_in_file in ordered_map(search, list(uses), threads):
        for scan, (certain, zero, if_alone) in marks_in_file:
            if scan in scans:
                certain, zero = scans[scan][0] | certain, scans[scan][1] & zero
                if_alone = zero
            scans[scan] = np.array([certain, zero, if_alone])
    return ((subject, marks[0] | marks[2]) for (subject, _), marks in scans.items())


def _marks(row: Array) -> Array:
    """A map's certain gaps; its zeros; and those of them that are gaps if it has no sibling."""
    sizes = np.abs(row)
    if not (is_value := sizes > 0).any():  # an empty map is refused later, by its name
        return np.packbits(np.zeros((3, len(row)), bool), axis=1)
    # Rounding makes 0 about half as common as the smallest values on either side of it.
    n_smallest, zero = np.count_nonzero(sizes == sizes[is_value].min()), sizes == 0
    some = row[is_value][:_MOST_TRIED].astype(float)
    is_rounded = n_smallest > 2 or np.allclose(some, np.round(some, _DECIMALS), rtol=1e-7, atol=0)
    certain = ~np.isfinite(row) | (zero & (not is_rounded))
    return np.packbits([certain, zero, zero & (zero.sum() > 3 * n_smallest + 3)], axis=1)
