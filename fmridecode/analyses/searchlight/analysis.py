"""A decoder for the sphere or disc around each feature, and the maps of their scores."""

from __future__ import annotations

import time
from datetime import timedelta
from pathlib import Path

import numpy as np
import pandas as pd

from fmridecode._runtime.files import file_name, writing
from fmridecode._runtime.progress import log
from fmridecode.analyses.neighbourhoods.analysis import NeighbourhoodAnalysis
from fmridecode.analyses.neighbourhoods.engine import EachAlone
from fmridecode.analyses.neighbourhoods.members import Neighbourhoods
from fmridecode.analyses.neighbourhoods.scores import GroupScores
from fmridecode.analyses.searchlight import OPTIONS
from fmridecode.analyses.searchlight.result import SearchlightResult
from fmridecode.config.settings import Settings
from fmridecode.errors import InputError
from fmridecode.inference.corrections import ALPHA, adjacency_of, connected
from fmridecode.limits import MAX_NEIGHBOURS
from fmridecode.records import Array
from fmridecode.runner.analysis import Answer
from fmridecode.runner.tasks import Records
from fmridecode.spaces.base import Space

# The measure that is mapped, by the kind of target.
_MAPPED = {"classes": "accuracy", "continuous": "r"}
_UNTESTED_PERCENTILE = 99


class SearchlightAnalysis(NeighbourhoodAnalysis):
    command = "searchlight"
    options = OPTIONS
    result_class = SearchlightResult

    @classmethod
    def with_defaults(cls, settings: Settings) -> Settings:
        if settings.radius is None:
            raise InputError("`searchlight` needs --radius.")
        return super().with_defaults(settings)

    def introduce(self) -> None:
        super().introduce()
        if self.settings.model != "ridge":
            log.warning(
                "%s is fitted to one searchlight at a time, which will take about %s (h:mm:ss). "
                "--model ridge is hundreds of times as fast.",
                *(self.decoder.name, self._estimated_time()),
            )

    def _neighbourhoods_in(self, space: Space) -> Neighbourhoods:
        radius_mm, noun = self.settings.radius or 0, space.feature_noun
        steps = radius_mm / (space.spacing_mm or np.inf)
        size = min(
            space.n_features, 4 / 3 * np.pi * steps**3 if noun == "voxel" else np.pi * steps**2
        )
        if size * space.n_features > MAX_NEIGHBOURS:
            raise InputError(
                f"With --radius {radius_mm:g}, {space.n_features:,} searchlights would each hold "
                f"about {size:,.0f} {noun}s, over the limit of {MAX_NEIGHBOURS:,} in all. Use a "
                "smaller --radius or --mask, or a coarser --resolution."
            )
        spheres = Neighbourhoods(space, space.neighbours(radius_mm))
        if np.median(spheres.sizes) < 2:
            raise InputError(
                f"--radius {radius_mm:g} is too small: features lie {space.spacing_mm:.3g} mm "
                f"apart, so a searchlight would hold one {noun}. Give it in millimetres, such as "
                f"{2.5 * (space.spacing_mm or 0):.2g}."
            )
        return spheres

    def _unregistered(self, cause: str | None) -> tuple[str, bool]:
        why = f"are not registered, as {cause}" if cause else "have different grids"
        return (
            f"The subjects {why}, so each has its own map, and the group has none. For one, "
            "register and resample them to one grid."
        ), True

    def _outputs(self, scores: GroupScores, records: Records, folder: Path) -> Answer:
        mapped, study, files = _MAPPED[scores.target.kind], self.study, dict[str, str]()
        for name, own in scores.subjects.items():
            values = own.measures[:, scores.column(mapped)]
            files |= self._save(
                folder, f"sub-{name.removeprefix('sub-')}", mapped, own.space, values
            )
        rows = []
        if not self.has_own_spaces:
            values, p_fwe = scores.of_studies(mapped).mean(axis=1), scores.p_values[1]
            files |= self._save(folder, "group", mapped, study.space, values)
            chosen = values >= np.percentile(values, _UNTESTED_PERCENTILE)
            chosen &= values > study.target.chance
            if scores.test:
                files |= self._save(
                    folder, "group", "p_fwe", study.space, _rounded_down(p_fwe), 1.0
                )
                chosen = p_fwe <= ALPHA
            rows = [
                {"cluster": number, **study.space.peak(int(members[0]), members)}
                | {mapped: float(values[members[0]]), "p_fwe": p_fwe[members].min()}
                for number, members in enumerate(
                    connected(values, chosen, adjacency_of(study.space)), 1
                )
            ]
        clusters = pd.DataFrame(rows, columns=None if rows else ["cluster", mapped, "p_fwe"])
        return Answer({"shown": mapped, "maps": files}, {"clusters": clusters})

    def _save(
        self, folder: Path, whose: str, what: str, space: Space, values: Array, outside: float = 0.0
    ) -> dict[str, str]:
        """Returns the files by their maps' names, which say the hemisphere if there are two."""
        stem = file_name(name := f"{whose}_{what}")
        path = folder / "maps" / f"{stem}{space.map_suffix}"
        about = f"searchlight {what}, simulated" if self.study.simulated else f"searchlight {what}"
        with writing(path):
            path.parent.mkdir(exist_ok=True)
            space.save_map(values, path, about, outside)
        files = [file.name for file in space.map_files(path)]
        return {name + file[len(stem) : -len(space.map_suffix)]: file for file in files}

    def _estimated_time(self) -> timedelta:
        """From one searchlight of the usual size, with and without a few permutations."""
        spheres = self.neighbourhoods
        labels = self.labels[self.first]
        count = self.settings.permutations
        usual = spheres.members[[np.argsort(spheres.sizes)[len(spheres) // 2]]].indices
        rows = np.concatenate([chunk[:, usual] for chunk in labels.samples.means()]).T[None]
        seconds = []
        for draws in (0, 0, min(count, 4)):  # the first also imports
            started = time.perf_counter()
            EachAlone(labels.permuted(range(draws)), self.decoder)(rows)
            seconds.append(time.perf_counter() - started)
        each = seconds[1] + max(seconds[2] - seconds[1], 0) / 5 * count
        return timedelta(seconds=round(each * len(spheres) * len(self.studies)))


def _rounded_down(p: Array) -> Array:
    """To float32, in which 0.05 would otherwise round up and fail a threshold that it meets."""
    nearest = p.astype(np.float32)
    return np.where(nearest > p, np.nextafter(nearest, np.float32(0)), nearest)
