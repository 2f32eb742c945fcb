"""Maps as samples: each is one stored row, used as it is."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from fmridecode.errors import InputError
from fmridecode.records import Array, Run, Window
from fmridecode.samples.windows import Cut, Rule


@dataclass(frozen=True)
class MapRule(Rule):
    noun = "map"
    has_delay = False
    time_split_fault = (
        "LSS betas are estimated with the labels of their whole run, and a split by time would "
        "then decode even noise. Use --split run. If these maps come from one model of all trials, "
        'say so in a betas.json beside the table: {"samples": "lsa"}.'
    )

    def cut(self, run: Run) -> Cut:
        rows = [int(event.onset_s) for event in run.events]
        pairs = zip(rows, run.events, strict=True)
        windows = [Window(run.name, i, e.condition, row, 1) for i, (row, e) in enumerate(pairs)]
        return Cut(list(run.events), windows)

    def doubts(self, runs: Sequence[Run], windows: Sequence[Window]) -> Iterator[str | None]:
        return iter(())

    def check_folds(self, runs: Sequence[Run], folds: Iterable[Mapping[str, list[str]]]) -> None:
        """A map that names no run may be of any scan of its subject, session and task."""
        unknown = {run.name for run in runs if run.run_label is None}
        if not unknown:
            return
        scans = {run.name: (run.subject, run.session, run.task) for run in runs}
        for fold in folds:
            known, tested = fold["train"] + fold["validation"], fold["test"]
            for one_side, other_side in ((known, tested), (tested, known)):
                opposite = {scans[name] for name in other_side}
                if name := next((n for n in one_side if n in unknown and scans[n] in opposite), ""):
                    raise InputError(
                        f"{runs[0].events_path or 'The table of maps'} gives no `run` for {name}, "
                        "and the split has that subject on both sides. Maps of one scan share its "
                        "noise, so they would leak. Add a `run` column with each map's scan."
                    )

    def times_s(self, run: Run) -> Array | None:
        return None

    def __str__(self) -> str:
        return ""
