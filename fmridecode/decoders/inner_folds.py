"""The folds inside a decoder's training data, on which it is tuned and calibrated."""

from __future__ import annotations

import numpy as np

from fmridecode.records import Array
from fmridecode.samples.base import HELD_OUT, Samples, event_numbers

INNER_FOLDS = 4


def inner_folds(samples: Samples) -> Array | None:
    """Hold out what the test holds out where possible: sites, families, subjects, runs, time."""
    table, strata = samples.table, samples.target.strata(samples.y)
    people = table["group"].fillna(table["subject"])
    events = event_numbers(table)

    def dealt(units: Array) -> Array:
        """In the order of the units' first classes, in case each has only one."""
        first = strata[np.unique(units, return_index=True)[1]]
        return np.argsort(np.argsort(first, kind="stable"))[units] % INNER_FOLDS

    # Neighbours in time share their noise, so events are dealt singly only as a last resort.
    consecutive = events * INNER_FOLDS // (events.max() + 1)
    column = [table[HELD_OUT]] if HELD_OUT in table else []
    by_unit = (dealt(units.factorize()[0]) for units in (*column, people, table["run"]))
    for folds in (*by_unit, consecutive, dealt(events)):
        if all(len(set(folds[strata == stratum])) > 1 for stratum in set(strata)):
            return np.asarray(folds)
    return None
