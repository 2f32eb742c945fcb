"""Whether `--hyperalign-on` names a run or an event, which is then no sample of the study."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from fmridecode.records import Event
from fmridecode.sources.listing import plain_label
from fmridecode.sources.tables import column_key

# The columns that every run has, each with the fields that may match it.
_OF_RUN = {
    "subject": ["subject"],
    "session": ["session"],
    "task": ["task"],
    "run": ["run_label", "name"],
}


def is_named(filters: Mapping[str, Sequence[str]], run: Any, event: Event | None = None) -> bool:
    """Whether it has one of the values in each column. `run` is a `Run`, or its files.

    Without an event, only what holds for the whole run counts.
    """
    return bool(filters) and all(
        not set(map(plain_label, values)).isdisjoint(map(plain_label, _cells(column, run, event)))
        for column, values in filters.items()
    )


def _cells(column: str, run: Any, event: Event | None) -> list[str]:
    key = column_key(column)
    if key in _OF_RUN:
        return [cell for name in _OF_RUN[key] if (cell := getattr(run, name))]
    columns = {**run.columns, **(event.columns if event else {})}
    cells = [cell for name, cell in columns.items() if column_key(name) == key]
    return [*cells, event.condition] if event and key in ("condition", "trial_type") else cells
