"""`--censor`: volumes that are left out by their numbers."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from fmridecode.errors import InputError
from fmridecode.records import Run
from fmridecode.sources.listing import RunFiles
from fmridecode.sources.selection import select


def with_censored(
    runs: list[Run], censor: Mapping[str, Sequence[str]], every: Sequence[RunFiles]
) -> list[Run]:
    """`censor` has volumes by a run's name or pattern, which may match `every` listed run."""
    names = {run.name for run in runs} | {files.name for files in every}
    volumes: dict[str, list[int]] = defaultdict(list)
    for key, numbers in censor.items():
        if not all(number.removeprefix("-").isdecimal() for number in numbers):
            raise InputError(
                f"--censor {key}={','.join(numbers)}: give whole numbers, as in 0,1,-1."
            )
        is_name = key in names or key.rpartition("#")[0] in names
        try:
            matched = [key] if is_name else [run.name for run in select(every, {"runs": [key]})]
        except InputError as error:
            raise InputError(str(error).replace("--runs", "--censor", 1)) from None
        for name in matched:
            volumes[name] += map(int, numbers)
    return [
        censored(run, volumes.get(run.name, []) + volumes.get(run.name.rpartition("#")[0], []))
        for run in runs
    ]


def censored(run: Run, volumes: Iterable[int]) -> Run:
    """With these volumes censored too. A negative number counts back from the end."""
    if not (volumes := list(volumes)):
        return run
    if outside := [volume for volume in volumes if not -run.n_volumes <= volume < run.n_volumes]:
        raise InputError(
            f"--censor names volume {outside[0]} of {run.name}, which has {run.n_volumes}. "
            "Count from 0."
        )
    together = run.confounds.censored.union(volume % run.n_volumes for volume in volumes)
    return replace(run, confounds=replace(run.confounds, censored=together))
