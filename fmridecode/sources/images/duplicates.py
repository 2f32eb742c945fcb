"""Finding an image that stands in a study twice, and would leak across a split."""

from __future__ import annotations

import hashlib
import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import numpy as np

from fmridecode.errors import InputError, Problems, listed
from fmridecode.records import Grid, Image, Run
from fmridecode.sources.bids_names import BidsFile, Key, acquisition_key
from fmridecode.sources.images.gzip_members import gzip_trailer
from fmridecode.sources.images.series import blocks, rows
from fmridecode.sources.listing import Findings, plain_label

_END_BYTES = 1024
T = TypeVar("T")


def refuse_copies(runs: Sequence[Run], problems: Problems) -> None:
    """Compare cheap marks first, and whole images only where those agree.

    A copy whose gzipped header was edited passes here. It is caught when the runs are cleaned.
    """
    series = [run for run in runs if len(run.series.files) > 1]
    owners: dict[object, Run] = {}
    for run in series:
        for path in run.series.files:
            if (
                other := owners.setdefault((path.resolve(), run.series.first_volume), run)
            ) is not run:
                problems.add(
                    f"The runs {other.name} and {run.name} share files, which would leak across "
                    "the split. Narrow their patterns."
                )
    suspects = [list(runs)]
    if all(len(run.series.files) == 1 and run.bold.suffix == ".gz" for run in runs):
        suspects = alike(runs, lambda run: (gzip_trailer(run.bold), run.series.first_volume))
    # A trailer is only that of the last gzip member, which bgzip leaves empty.
    suspects = [same for group in suspects for same in alike(group, lambda run: _mark(run.series))]
    for group in suspects:
        for copies in alike(group, lambda run: _digest(run.series)):
            problems.add(str(copies_error((run.name for run in copies), _is_constant(copies[0]))))


def refuse_versions(runs: Sequence[Run], findings: Findings) -> None:
    """Find the runs whose names, or whose rows in a manifest, say that they are one scan."""
    named = [run for run in runs if acquisition_of(run.bold.name)]
    numbered = [run for run in runs if run.run_label]
    by_name = alike(named, lambda run: (acquisition_of(run.bold.name), run.series.first_volume))
    suspects = [group for group in by_name if len({run.bold.name for run in group}) > 1]
    suspects += alike(
        (run for run in numbered if not acquisition_of(run.bold.name)),
        lambda run: (
            *(run.subject, run.session, run.task, plain_label(str(run.run_label))),
            *(run.series.first_volume, run.n_volumes, run.events, findings.occasions.get(run.name)),
        ),
    )
    for versions in suspects:
        findings.problems.add(str(versions_error(run.name for run in versions)))


def acquisition_of(name: str) -> Key | None:
    """The entities that all versions of a scan have in their BIDS names; `None` for other names."""
    file = BidsFile.parse(Path(name))
    return acquisition_key(file) if {"sub", "task"} <= file.entities.keys() else None


def versions_error(names: Iterable[str]) -> InputError:
    return InputError(
        f"These runs are one scan, such as its echoes or its variants: {listed(names)}. They share "
        "its noise, which would leak from training into the test. List one version of each scan, "
        "and give different scans different names and `run` numbers."
    )


def _is_constant(run: Run) -> bool:
    pairs = itertools.pairwise(row for block in blocks(run.series) for row in block)
    return all(np.array_equal(a, b, equal_nan=True) for a, b in pairs)


def copies_error(names: Iterable[str], constant: bool) -> InputError:
    if constant:
        return InputError(
            f"These runs are constant, with no voxel that changes over time: {listed(names)}. "
            "Check how their images were written, or leave them out with --exclude-runs."
        )
    return InputError(
        f"These runs are the same image: {listed(names)}. A duplicate would leak across the "
        "split, from training into the test. Remove all but one."
    )


def alike(items: Iterable[T], mark: Callable[[T], Hashable]) -> list[list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[mark(item)].append(item)
    return [group for group in groups.values() if len(group) > 1]


def _mark(image: Image) -> Hashable:
    """The first volume; or the file's end, in the formats that spread a volume over all of it."""
    if isinstance(image.axis, Grid):
        return _digest(rows(replace(image, removed=frozenset()), 0))
    with image.files[0].open("rb") as stream:
        stream.seek(max(0, image.files[0].stat().st_size - _END_BYTES))
        return stream.read(), image.first_volume


def _digest(image: Image) -> bytes:
    digest = hashlib.sha256()
    for block in blocks(image):
        digest.update(np.ascontiguousarray(block, np.float32).data)
    return digest.digest()
