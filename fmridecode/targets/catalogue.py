"""Every measure by name, and the target that some settings or metrics describe."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace

from fmridecode.errors import InputError, listed
from fmridecode.targets.base import Target
from fmridecode.targets.classes import Classes
from fmridecode.targets.continuous import Continuous

MEASURES = {
    name: measure
    for kind in (Classes, Continuous)
    for name, measure in (kind.measures | kind.further_measures).items()
}


def target_of(classes: Iterable[str], column: str | None, metric: str | None) -> Target:
    target = Continuous(column) if column else Classes(tuple(classes))
    if metric is not None and metric not in target.metrics:
        raise InputError(
            f"--metric {metric} is not a score of {'a --target' if column else 'classes'}. "
            f"Choose from: {listed(target.metrics)}."
        )
    return replace(target, metric=metric or target.metric)


def measures_in(*entries: Mapping[str, object]) -> list[str]:
    """The measures that all of these entries of metrics.json have."""
    return [name for name in MEASURES if all(entry.get(name) is not None for entry in entries)]
