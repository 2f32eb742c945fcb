"""`--window-curve`: the score by the length of a window, which is the scan time of one decision."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache, partial
from itertools import compress
from typing import TYPE_CHECKING

import numpy as np

from fmridecode.analyses.variations.base import Case, Variation
from fmridecode.errors import InputError, counted
from fmridecode.inference.folds import Split
from fmridecode.records import Array
from fmridecode.report.wording import joined, number, score_label
from fmridecode.results.folder import SavedResult
from fmridecode.samples.windows import covered
from fmridecode.study.study import Study
from fmridecode.study.variants import variant_of

if TYPE_CHECKING:
    from fmridecode.report.exhibit import Exhibit


class WindowCurve(Variation):
    """Each length is cut as `--block` cuts it, from the events that have a window at every one."""

    setting = table = "window_curve"
    # Stretches of rest come and go with the length, and so change the events' numbers.
    event_key = ("run", "condition", "onset")

    def __init__(self, study: Study) -> None:
        if study.settings.from_model:
            raise InputError(
                "--window-curve changes the length of a window, which --from-model fixes. Drop one."
            )
        self._blocks, tr_s = sorted(set(study.settings.window_curve)), [r.tr for r in study.runs]
        self.cases = [
            {"block": block, "duration_s": round(block * float(np.mean(tr_s)), 3)}
            for block in self._blocks
        ]
        self._cuts = lru_cache(1)(self._cuts_of)

    def cut(self, study: Study, case: Case) -> Study:
        return self._cuts(study)[case["block"]]

    def name_of(self, case: Case) -> str:
        return f"block-{case['block']}"

    def _cuts_of(self, study: Study) -> dict[int, Study]:
        try:
            cuts = {block: variant_of(study, {"block": block}) for block in self._blocks}
        except InputError as error:
            raise InputError(f"--window-curve has too long a window. {error}") from None
        events: dict[int, Array] = {
            block: self.rows_in(study.samples.table, cut.samples.table)
            for block, cut in cuts.items()
        }
        shared = np.array(sorted(set.intersection(*map(set, events.values())) - {-1}))
        return {
            block: cut.with_windows(list(compress(cut.windows, np.isin(events[block], shared))))
            for block, cut in cuts.items()
        }

    def doubts(self, study: Study, split: Split) -> list[str]:
        # Every length is cut, since any of them may be refused.
        *_, longest = (self.varied(study, split, case)[0] for case in self.cases)
        key, rule, doubts = list(self.event_key), longest.plan.rule, []
        kept, total = (len(own.samples.table.drop_duplicates(key)) for own in (longest, study))
        if kept < total:
            doubts.append(
                f"--window-curve leaves out {counted(total - kept, 'event')} of {total:,}, for "
                "lack of a usable window at every length."
            )
        timings = {run.name: run.timing for run in longest.runs}
        spans = [
            len(covered(longest.plan.events[own.run][own.event], timings[own.run], rule.delay_s))
            for own in longest.windows
        ]
        if beyond := [str(block) for block in self._blocks if block > max(np.median(spans), 1)]:
            doubts.append(
                f"In --window-curve, windows of {joined(beyond)} volumes outlast most events, and "
                "so take in the rest or the event that follows."
            )
        return doubts

    @classmethod
    def sentence(cls, result: SavedResult) -> str:
        (table, where), label = cls.best_panel(result), score_label(result.metrics["metric"], True)
        ends = dict.fromkeys(
            f"{row.score:.3f} from {number(row.block, 'volume')} ({row.duration_s:g} s)"
            for row in table.iloc[[0, -1]].itertuples()
        )
        return f"By the length of the window, {label}{where} is {joined(ends)}."

    @classmethod
    def exhibit(cls, result: SavedResult) -> Exhibit:
        from fmridecode.report.exhibit import Exhibit
        from fmridecode.report.series_charts import series_figure

        (table, note), metrics = cls.panels(result), result.metrics
        table = table.rename(columns={"panel": "name", "duration_s": "x"})
        table = table[["name", "block", "x", "score", "low", "high"]]
        caption = "The score by the length of a window, on the same events and folds"
        caption += ", with its 95% confidence interval." if table["low"].notna().any() else "."
        caption += " The best length here was chosen on the test, so do not report its score alone."
        across, label = "Scan time for one decision (s)", score_label(metrics["metric"])
        draw = partial(series_figure, across=across, label=label, chance=metrics["chance"])
        return Exhibit("Scan time", caption + note, table, draw, is_wide=True)

    @classmethod
    def methods(cls, result: SavedResult) -> Iterator[str]:
        blocks = joined(map(str, sorted(set(result.settings.window_curve))))
        yield (
            f"The decoder was also trained and tested on consecutive windows of {blocks} volumes, "
            "in the same folds and on the events that gave a window at every length."
        )
