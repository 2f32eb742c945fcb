"""The files of a group test: a table for named places, or maps and their clusters."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from fmridecode.analyses.group.design import Design
from fmridecode.analyses.group.questions import AGAINST
from fmridecode.analyses.group.result import SUBJECT_SCORES
from fmridecode.analyses.group.scores import REGION, MapScores, Scores, TableScores
from fmridecode.analyses.neighbourhoods.cluster_table import ClusterPlaces
from fmridecode.config.settings import Settings
from fmridecode.errors import InputError, listed
from fmridecode.inference.clusters import connected
from fmridecode.inference.corrections import ALPHA, Correction, rounded_down
from fmridecode.inference.group_effects import Estimates
from fmridecode.records import Array
from fmridecode.report.result import ReportedResult
from fmridecode.results.maps import MapWriter
from fmridecode.results.tables import save_table

_MOST_PEAKS = 12


@dataclass(frozen=True, eq=False)
class Tested:
    scores: Scores
    design: Design
    estimates: Estimates
    corrected: Array
    correction: Correction

    def at(self, places: Array | slice) -> pd.DataFrame:
        """The test's columns at some places."""
        columns = self.estimates._asdict() | {self.correction.column: self.corrected}
        return pd.DataFrame({name: own[places] for name, own in columns.items()})

    def of_subjects(self, names: pd.DataFrame, places: Array | slice) -> pd.DataFrame:
        """subject_scores.tsv: what was tested at these places, which the figures draw."""
        design, values = self.design, self.scores.values[:, places]
        people = {"subject": self.scores.subjects, "family": 1 + design.effect.families}
        table = names.merge(pd.DataFrame(people | {AGAINST: design.values.to_numpy()}), "cross")
        return table.assign(score=values.T.ravel()).dropna(subset="score")


class Outputs(ABC):
    atlas: Path | None = None

    def gaps(self, scores: Scores, is_untested: Array) -> list[str]:
        """Warnings about places that some subjects lack."""
        return []

    @abstractmethod
    def write(self, tested: Tested, folder: Path, simulated: bool) -> dict[str, str]:
        """Returns the files of any maps, by their names."""


class Tables(Outputs):
    def __init__(self, scores: TableScores, result: ReportedResult, settings: Settings) -> None:
        if settings.atlas:
            raise InputError(
                "--atlas names the clusters of maps, and these scores are none. Drop it."
            )
        if settings.anatomy != result.settings.anatomy:
            raise InputError("--anatomy is drawn under maps, and these scores are none. Drop it.")
        self._places = scores.places

    def gaps(self, scores: Scores, is_untested: Array) -> list[str]:
        regions, is_partial = self._places[REGION], np.isnan(scores.values).any(axis=0)
        kinds = {
            "Not tested, as too few subjects have them": is_untested,
            "Tested in fewer subjects than the rest, as `n` says": is_partial & ~is_untested,
        }
        return [
            f"{why}: {listed(regions[own].unique(), 6)}." for why, own in kinds.items() if own.any()
        ]

    def write(self, tested: Tested, folder: Path, simulated: bool) -> dict[str, str]:
        table = pd.concat([self._places, tested.at(slice(None))], axis=1)
        save_table(folder / "group.tsv", table.assign(n=np.isfinite(tested.scores.values).sum(0)))
        save_table(folder / f"{SUBJECT_SCORES}.tsv", tested.of_subjects(self._places, slice(None)))
        return {}


class Maps(Outputs):
    def __init__(self, scores: MapScores, result: ReportedResult, settings: Settings) -> None:
        inherited = result.settings.atlas
        self.atlas = settings.atlas or (inherited if inherited and inherited.exists() else None)
        self._space, self._places = scores.space, ClusterPlaces.of(scores.space, self.atlas)
        if settings.anatomy and settings.anatomy != result.settings.anatomy:
            result.on_anatomy(settings.anatomy)  # refuses one that does not fit

    def write(self, tested: Tested, folder: Path, simulated: bool) -> dict[str, str]:
        maps, table = MapWriter(folder, simulated), tested.at(slice(None))
        for name, column in table.items():
            is_p = str(name).startswith("p")
            values = column.fillna(float(is_p)).to_numpy()
            values = rounded_down(values) if is_p else values
            maps.save(str(name), self._space, values, f"group {name}", outside=float(is_p))
        self._space.save_mask(folder)
        clusters = self._clusters(tested)
        peaks = np.array([members[0] for members in clusters], int)
        at_peaks = tested.at(peaks).drop(columns="p")
        at_peaks[tested.correction.column] = [tested.corrected[own].min() for own in clusters]
        numbers = range(1, len(clusters) + 1)
        rows = list(map(self._places.row, numbers, clusters, at_peaks.to_dict("records")))
        columns = None if rows else ["cluster", *at_peaks.columns]
        save_table(folder / "clusters.tsv", pd.DataFrame(rows, columns=columns))
        names = pd.DataFrame({REGION: [f"Cluster {n}" for n in numbers[:_MOST_PEAKS]]})
        save_table(folder / f"{SUBJECT_SCORES}.tsv", tested.of_subjects(names, peaks[:_MOST_PEAKS]))
        return maps.files

    def _clusters(self, tested: Tested) -> list[Array]:
        """Significant places that touch and have one sign, from the lowest p at the peak."""
        effect, evidence = tested.estimates.effect, -np.nan_to_num(tested.estimates.p, nan=1)
        is_low, adjacency = tested.corrected <= ALPHA, tested.correction.adjacency
        sides = (connected(evidence, is_low & (sign * effect > 0), adjacency) for sign in (1, -1))
        return sorted((own for side in sides for own in side), key=lambda own: -evidence[own[0]])


_KINDS: dict[type, type] = {TableScores: Tables, MapScores: Maps}


def outputs_for(scores: Scores, result: ReportedResult, settings: Settings) -> Outputs:
    outputs: Outputs = _KINDS[type(scores)](scores, result, settings)
    return outputs
