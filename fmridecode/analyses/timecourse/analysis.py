"""A decoder for each region and lag. The places are each lag's regions, lag after lag."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fmridecode._runtime.progress import log
from fmridecode.analyses.neighbourhoods.analysis import NeighbourhoodAnalysis, permuted_with_ridge
from fmridecode.analyses.neighbourhoods.engine import BlockDecoder, BlockRecord
from fmridecode.analyses.neighbourhoods.regions import regions_or_mask
from fmridecode.analyses.neighbourhoods.scores import GroupScores
from fmridecode.analyses.timecourse import OPTIONS
from fmridecode.analyses.timecourse.generalisation import AcrossLags, lags_at_once
from fmridecode.analyses.timecourse.lags import LagRule, at_lags, lags_table
from fmridecode.analyses.timecourse.result import TimecourseResult
from fmridecode.config.settings import Settings
from fmridecode.errors import InputError, counted
from fmridecode.inference.clusters import chain, connected
from fmridecode.inference.corrections import ALPHA
from fmridecode.inference.ranking import defined_mean
from fmridecode.results.tables import crossed
from fmridecode.runner.analysis import Answer, OwnCode
from fmridecode.runner.tasks import Records, Task
from fmridecode.study.study import Study

USUAL_LAGS_S = (-4.0, 16.0)
# How a task's variant starts: of a lag that is decoded, and of one that is generalised from.
_AT, _FROM = "at", "from"


class TimecourseAnalysis(NeighbourhoodAnalysis):
    command = "timecourse"
    options = OPTIONS
    result_class = TimecourseResult
    keeps_scores = True

    @classmethod
    def with_defaults(cls, settings: Settings) -> Settings:
        return permuted_with_ridge(super().with_defaults(settings)).or_else(lags=USUAL_LAGS_S)

    @classmethod
    def open_study(cls, settings: Settings) -> Study:
        """A layout's own block would only be named as an option without effect."""
        return super().open_study(settings.or_else(block=1))

    def __init__(self, study: Study, code: OwnCode) -> None:
        if (kind := study.settings.samples) != "windows":
            raise InputError(
                f"`timecourse` decodes single volumes, and these samples are {kind}. Give runs "
                "with their events, and no --samples."
            )
        if study.settings.rest:
            raise InputError("`timecourse` counts from onsets, and rest has none. Drop --rest.")
        self._rule = LagRule.of(study)
        study = study.recut(self._rule)
        super().__init__(study, code, regions_or_mask(study))

    @property
    def place_names(self) -> pd.DataFrame:
        lags = pd.DataFrame({"lag_s": self._rule.lags_s})
        return lags.merge(super().place_names, "cross")[["region", "lag_s"]]

    def _adjacency(self) -> Any:
        places = self.place_names
        return chain(places["region"].factorize()[0], places["lag_s"].to_numpy())

    def introduce(self) -> None:
        super().introduce()
        lags_s = self._rule.lags_s
        log.info("At %s, from %g to %g s.", counted(len(lags_s), "lag"), lags_s[0], lags_s[-1])

    def tasks(self) -> list[Task]:
        return [
            task
            for name in self.studies
            for block in (*self.tasks_of(name), *self._generalising(name))
            for task in block
        ]

    def tasks_of(self, subject: str | None) -> list[list[Task]]:
        blocks = super().tasks_of(subject)
        return [
            [replace(task, variant=f"{_AT}-{step}") for task in block]
            for step in range(self._rule.block)
            for block in blocks
        ]

    def _generalising(self, subject: str | None) -> list[list[Task]]:
        """For each training lag, a task for each block of regions."""
        firsts = [block[0] for block in super().tasks_of(subject)]
        steps = range(self._rule.block if self.settings.generalise else 0)
        return [[replace(task, variant=f"{_FROM}-{step}") for task in firsts] for step in steps]

    def run(self, task: Task, records: Records) -> BlockRecord:
        kind, step = _parsed(task.variant)
        if kind == _AT:
            return super().run(task, records)
        labels, members = self.labels[task.subject], self.places.of(task.subject).members
        steps, size, measures = range(self._rule.block), lags_at_once(labels), []
        for start in steps[::size]:
            across = AcrossLags.between(labels, step, steps[start : start + size])
            fitter = self.fitter_for(across, task.subject)
            decoder = BlockDecoder(across.samples, members)
            measures.append(self.decoded(task, fitter, decoder).measures)
        return BlockRecord(measures=np.hstack(measures), null=np.empty(0), scores=np.empty(0))

    def _new_block_decoder(self, subject: str | None, variant: str | None) -> BlockDecoder:
        samples = at_lags(self.labels[subject].samples, [_parsed(variant)[1]])
        return BlockDecoder(samples, self.places.of(subject).members)

    def _outputs(self, scores: GroupScores, records: Records, folder: Path) -> Answer:
        places = self.place_names
        own = self.tabulated(places, scores, records)
        rank = {name: number for number, name in enumerate(self.places.overview.names)}
        tables = {
            name: table.sort_values("region", key=lambda names: names.map(rank), kind="stable")
            for name, table in own.tables.items()
        }
        tables["lags"] = lags_table([*self.studies.values()], self._rule)
        tables["clusters"] = self._clusters(places, scores)
        if self.settings.generalise:
            tables |= self._generalisation(scores, records)
        event_s = float(self.study.samples.table["duration"].median())
        return Answer(own.metrics | {"n_neighbourhoods": len(places), "event_s": event_s}, tables)

    def _clusters(self, places: pd.DataFrame, scores: GroupScores) -> pd.DataFrame:
        """Successive lags of a region that are significant, and not confounded with time."""
        values, p, rows = scores.mean(scores.tested), scores.p_values[1], []
        chosen = (p <= ALPHA) & ~scores.is_confounded
        for number, members in enumerate(connected(values, chosen, self.correction.adjacency), 1):
            region, lags_s = places["region"][members[0]], places["lag_s"].to_numpy()[members]
            extent = lags_s.min(), lags_s.max(), lags_s[0]
            rows.append((number, region, *extent, values[members[0]], p[members].min()))
        columns = ["cluster", "region", "from_s", "to_s", "peak_s", scores.tested]
        return pd.DataFrame(rows, columns=[*columns, self.correction.column])

    def _generalisation(self, scores: GroupScores, records: Records) -> dict[str, pd.DataFrame]:
        def of_study(subject: str | None) -> Any:
            """(regions, training lags, testing lags, its subjects and then all together)."""
            lags = (
                np.concatenate([records.load(task, BlockRecord).measures for task in tasks])
                for tasks in self._generalising(subject)
            )
            return np.stack(list(lags), axis=1)

        each, lags_s = [of_study(name) for name in self.studies], self._rule.lags_s
        cells = crossed(region=self.places.overview.names, train_lag_s=lags_s, test_lag_s=lags_s)
        means = defined_mean(np.array([own[..., -1] for own in each], float), axis=0)
        subjects = cells.merge(pd.DataFrame({"subject": [*scores.subjects]}), "cross")
        subjects[scores.tested] = np.concatenate([own[..., :-1] for own in each], axis=-1).ravel()
        return {
            "generalisation": cells.assign(**{scores.tested: means.ravel()}),
            "subject_generalisation": subjects,
        }


def _parsed(variant: str | None) -> tuple[str, int]:
    """A task's kind, and the place of its lag in the windows."""
    kind, _, step = str(variant).partition("-")
    return kind, int(step)
