"""Confounds that come a volume at a time."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from fmridecode.config.settings import CleaningSettings
from fmridecode.errors import InputError, listed
from fmridecode.records import Array
from fmridecode.sources.confounds.motion import MOTION, displacement_mm
from fmridecode.sources.confounds.table import UNDEFINED_AT_FIRST, ConfoundTable, current_name
from fmridecode.sources.tables import read_numeric_row

_DISPLACEMENT = "framewise_displacement"


class LiveConfounds:
    """Each volume's regressors. Derivatives, squares and displacement are worked out."""

    def __init__(self, columns: Sequence[str], scrub_mm: float | None) -> None:
        self._names, self._scrub_mm = list(map(current_name, columns)), scrub_mm
        self._previous: dict[str, float] | None = None

    def next(self, given: Any) -> Array | None:
        """The regressors of the next volume; or `None`, if it moved too far."""
        now = self._by_name(given)
        regressors = np.array([self._value(name, now) for name in self._names])
        is_scrubbed = self._scrub_mm is not None and self._displacement_mm(now) > self._scrub_mm
        self._previous = now
        return None if is_scrubbed else regressors

    def _by_name(self, given: Any) -> dict[str, float]:
        try:
            if hasattr(given, "items"):
                return {current_name(str(name)): float(value) for name, value in given.items()}
            values = np.asarray(given, float).ravel().tolist()
        except (TypeError, ValueError) as error:
            raise InputError(f"A volume's confounds are numbers ({error}).") from None
        for names in (self._names, MOTION):
            if len(names) == len(values):
                return dict(zip(names, values, strict=True))
        raise InputError(
            f"There are {len(values)} confounds, and the model has {len(self._names)}: "
            f"{listed(self._names, 12)}. Give them in that order, or by name."
        )

    def _value(self, name: str, row: Mapping[str, float]) -> float:
        if self._previous is None and UNDEFINED_AT_FIRST.search(name):
            return 0.0
        if np.isfinite(row.get(name, np.nan)):
            return row[name]
        if name.endswith("_power2"):
            return self._value(name.removesuffix("_power2"), row) ** 2
        if name.endswith("_derivative1") and self._previous is not None:
            base = name.removesuffix("_derivative1")
            return self._value(base, row) - self._value(base, self._previous)
        raise InputError(
            f"The volume's confounds have no plain number for '{name}', which the model needs. "
            f"They have: {listed(row, 12)}."
        )

    def _displacement_mm(self, now: Mapping[str, float]) -> float:
        if self._previous is None or _DISPLACEMENT in now:
            return self._value(_DISPLACEMENT, now)
        motion = [[self._value(name, row) for name in MOTION] for row in (self._previous, now)]
        return float(displacement_mm(np.array(motion))[1])


def confounds_of_volume(
    path: Path, volume: int, settings: CleaningSettings
) -> dict[str, float] | None:
    """From a file that gains a row with each volume, in mm and radians; or `None`, if not yet."""
    if not (path.exists() and path.stat().st_size) or not (row := read_numeric_row(path, volume)):
        return None
    table, values = ConfoundTable(row, 1, 0, settings.motion_format), {}
    if settings.scrub and not (table.knows_units or _DISPLACEMENT in table.names):
        raise InputError(
            f"The model's --scrub needs head motion in known units, which {path} does not give. "
            "Say whose columns and units it has with --motion-format fsl, spm, hcp or afni."
        )
    for name in table.names:
        # A fault matters only in a column that the model needs, and is named there.
        with suppress(InputError):
            values[name] = float(table.column(name, slice(0, 1))[0])
    return values
