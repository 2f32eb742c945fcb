"""What an RSA searchlight writes: maps, clusters, each sphere's RDM, and its peaks' tables."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fmridecode._runtime.files import atomic, file_name
from fmridecode.analyses.neighbourhoods.spheres import Spheres
from fmridecode.analyses.rsa.group_tests import Tested
from fmridecode.analyses.rsa.scoring import model_pairs
from fmridecode.analyses.rsa.tables import Gathered, Outputs
from fmridecode.inference.clusters import connected
from fmridecode.inference.corrections import ALPHA, rounded_down
from fmridecode.records import Array
from fmridecode.results.maps import MapWriter, subject_map_name
from fmridecode.runner.analysis import Answer

# A subject's RDMs are kept up to this many distances, which are 256 MiB.
MOST_KEPT = 2**26
# Each pair of models is a map of every subject, and all are held at once.
MOST_COMPARED = 4


def difference_name(first: str, second: str) -> str:
    return f"{first}_minus_{second}"


@dataclass(frozen=True, eq=False)
class SphereOutputs(Outputs):
    places: Spheres

    @property
    def _keeps_rdms(self) -> bool:
        n_pairs = len(next(iter(self.scoring.has_pair.values())))
        return n_pairs * len(self.places.overview) <= MOST_KEPT

    def kept(self, rdms: Array) -> Array:
        return rdms.astype(np.float32) if self._keeps_rdms else np.empty(0)

    def why_not_compared(self) -> str | None:
        if len(self.scoring.names) <= MOST_COMPARED:
            return None
        return (
            f"A searchlight compares at most {MOST_COMPARED} models with each other, so these are "
            "only tested against chance. Run it again with those to compare."
        )

    def write(self, gathered: Gathered, folder: Path) -> Answer:
        maps, names = MapWriter(folder, gathered.study.simulated), self.scoring.names
        for subject, scores in gathered.scores.items():
            space = self.places.studies[subject].space
            for name, values in zip(names, np.nan_to_num(scores[0]).T, strict=True):
                maps.save(subject_map_name(subject, name), space, values, "RSA searchlight")
        files = self._save_rdms(gathered, folder / "rdms") if self._keeps_rdms else {}
        metrics = {"maps": maps.files, "rdm_files": files}
        if (fits := gathered.fits) is None:
            return Answer(metrics)
        rows = list(self._mapped(fits, names, gathered, maps))
        if gathered.comparisons is not None:
            differences = [difference_name(*pair) for pair in model_pairs(names)]
            rows += self._mapped(gathered.comparisons, differences, gathered, maps)
        if files and gathered.families.any():
            paths = (folder / "rdms" / file for file in files.values())
            rdms = [np.load(path, mmap_mode="r") for path in paths]
            self._map_ceilings(self.ceilings(rdms, gathered.families), maps)
        peaks = np.nan_to_num(fits.means, nan=-np.inf).argmax(axis=0)
        at_peaks = [gathered.rdms_at(subject, peaks) for subject in gathered.scores]
        labels = [f"peak of {name}" for name in names]
        tables = self.tables_of(labels, at_peaks, peaks, gathered, folder)
        columns = None if rows else ["map", "cluster", "value", gathered.p_column]
        own = {"clusters": pd.DataFrame(rows, columns=columns), "peaks": tables["group"]}
        return Answer(metrics, own | {"mean_rdms": tables["mean_rdms"]})

    def _mapped(
        self, tested: Tested, names: list[str], gathered: Gathered, maps: MapWriter
    ) -> Iterator[dict[str, Any]]:
        """Save the group's maps, and give a row for each significant cluster, of either sign."""
        space, column = self.places.overview.space, gathered.p_column
        adjacency = self.places.overview.adjacency
        each = zip(names, np.nan_to_num(tested.means).T, tested.corrected.T, strict=True)
        for name, values, p in each:
            maps.save(f"group_{name}", space, values, "RSA searchlight")
            if tested.about is None:
                continue
            p = np.nan_to_num(p, nan=1.0)
            maps.save(f"group_{name}_{column}", space, rounded_down(p), column, outside=1.0)
            clusters = [
                members
                for signed in (values, -values)
                for members in connected(signed, (p <= ALPHA) & (signed > 0), adjacency)
            ]
            for number, members in enumerate(clusters, 1):
                figures = {"value": values[members[0]], column: p[members].min()}
                yield {"map": name} | self.places.clusters.row(number, members, figures)

    def _map_ceilings(self, bounds: Array, maps: MapWriter) -> None:
        """`bounds` is in the order of the saved RDMs."""
        space = self.places.overview.space
        bounds = np.nan_to_num(bounds)[np.argsort(space.public_order)]
        for name, own in zip(self.scoring.names, bounds.transpose(1, 2, 0), strict=True):
            for bound, values in zip(("low", "high"), own, strict=True):
                maps.save(f"group_{name}_ceiling_{bound}", space, values, "noise ceiling")

    def _save_rdms(self, gathered: Gathered, folder: Path) -> dict[str, str]:
        """For each subject (centres, pairs), with the centres in the order of `Study.arrays`."""
        files = {}
        for subject in gathered.scores:
            files[subject] = f"{file_name(subject_map_name(subject, 'rdms'))}.npy"
            order = self.places.studies[subject].space.public_order
            with atomic(folder / files[subject]) as scratch:
                np.save(scratch, gathered.kept_rdms(subject)[order])
        return files
