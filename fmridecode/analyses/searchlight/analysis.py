"""A decoder for the sphere or disc around each feature, and the maps of their scores."""

from __future__ import annotations

import time
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fmridecode._runtime.progress import log
from fmridecode.analyses.neighbourhoods.analysis import NeighbourhoodAnalysis
from fmridecode.analyses.neighbourhoods.cluster_table import ClusterPlaces
from fmridecode.analyses.neighbourhoods.engine import EachAlone
from fmridecode.analyses.neighbourhoods.labellings import FOLD_ACCURACY
from fmridecode.analyses.neighbourhoods.members import Neighbourhoods
from fmridecode.analyses.neighbourhoods.scores import GroupScores
from fmridecode.analyses.searchlight import OPTIONS
from fmridecode.analyses.searchlight.result import SearchlightResult
from fmridecode.config.settings import Settings
from fmridecode.errors import InputError
from fmridecode.inference.clusters import connected
from fmridecode.inference.corrections import ALPHA, rounded_down
from fmridecode.limits import MAX_NEIGHBOURS
from fmridecode.records import Array
from fmridecode.results.maps import MapWriter, subject_map_name
from fmridecode.runner.analysis import Answer, OwnCode
from fmridecode.runner.tasks import Records
from fmridecode.sources.own_files import own_options
from fmridecode.sources.registration import why_unregistered
from fmridecode.spaces.base import Space
from fmridecode.spaces.building import share_an_axis
from fmridecode.study.study import Study
from fmridecode.targets.base import Target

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

    def __init__(self, study: Study, code: OwnCode) -> None:
        super().__init__(study, code)
        self._places = ClusterPlaces.of(self.neighbourhoods.space, self.settings.atlas, study.runs)
        self.warnings += self._places.warnings
        if self.settings.atlas and not self.has_common_places:
            self.warnings.append("--atlas has no effect: it names the clusters of a group's map.")

    def further_columns(self, target: Target) -> list[str]:
        """Accuracy is mapped beside the metric, to compare with nilearn's `SearchLight`."""
        return [FOLD_ACCURACY] if target.kind == "classes" else []

    def introduce(self) -> None:
        super().introduce()
        if self.settings.model != "ridge":
            log.warning(
                "%s is fitted to one searchlight at a time, which will take about %s (h:mm:ss). "
                "--model ridge is hundreds of times as fast.",
                *(self.decoder.name, self._estimated_time()),
            )

    @cached_property
    def has_common_places(self) -> bool:
        """With their own meshes alone, subjects still have the same centres."""
        if not self.has_own_spaces:
            return True
        digests = {study.space.digest for study in self.studies.values()}
        return len(digests) == 1 and not why_unregistered(self.study.runs)

    def _count(self, subject: str | None) -> int:
        return self.studies[subject].space.n_features

    def _neighbourhoods_of(self, subject: str | None) -> Neighbourhoods:
        space = self.studies[subject].space
        is_shared = not self.has_own_spaces and subject != self.first
        return self.neighbourhoods if is_shared else self._spheres(space)

    def _spheres(self, space: Space) -> Neighbourhoods:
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

    def _registration(self, study: Study) -> tuple[list[str], bool]:
        settings, runs = study.settings, [run for run in study.runs if run.image]
        cause, own = why_unregistered(study.runs), own_options(settings)
        if not settings.within:
            return [], False
        if not (cause or (runs and not share_an_axis(runs))):
            alone = "Each subject has their own centres, so the group has a map only if they agree."
            return [alone] if set(own) - {"mesh"} else [], bool(own)
        why = f"are not registered, as {cause}" if cause else "have different grids"
        return [
            f"The subjects {why}, so each has its own map, and the group has none. For one, "
            "register and resample them to one grid."
        ], True

    def _outputs(self, scores: GroupScores, records: Records, folder: Path) -> Answer:
        metric, space, column = scores.tested, self.neighbourhoods.space, self.correction.column
        maps, chance = MapWriter(folder, self.study.simulated), self.study.target.chance

        def save(name: str, what: str, space: Space, values: Array) -> None:
            values = np.nan_to_num(values, nan=chance)  # of a subject with one class
            maps.save(name, space, values, f"searchlight {what}")

        # Each map's measure, by its name.
        mapped = {"accuracy": FOLD_ACCURACY} if self.further_columns(self.study.target) else {}
        mapped[metric] = metric
        for what in self._maps_of_subjects(scores, mapped):
            for subject, own in scores.subjects.items():
                values = own.measures[:, scores.column(mapped[what])]
                save(subject_map_name(subject, what), what, own.space, values)
        rows = []
        if self.has_common_places:
            means = {what: scores.mean(own) for what, own in mapped.items()}
            for what, values in means.items():
                save(f"group_{what}", what, space, values)
            if scores.test:
                p = rounded_down(scores.p_values[1])
                maps.save(f"group_{column}", space, p, f"searchlight {column}", outside=1.0)
            rows = self._clusters(scores, means)
        clusters = pd.DataFrame(rows, columns=None if rows else ["cluster", *mapped, column])
        return Answer({"shown": metric, "maps": maps.files}, {"clusters": clusters})

    def _maps_of_subjects(self, scores: GroupScores, mapped: dict[str, str]) -> list[str]:
        """The metric if it was chosen. Else accuracy, and the metric too where it differs."""
        if self.settings.metric or len(mapped) == 1:
            return [scores.tested]
        columns = [scores.column(name) for name in mapped.values()]
        pairs = (own.measures[:, columns].T for own in scores.subjects.values())
        return ["accuracy"] if all(np.allclose(a, b, atol=1e-5) for a, b in pairs) else [*mapped]

    def _clusters(self, scores: GroupScores, means: dict[str, Array]) -> list[dict[str, Any]]:
        """Of the centres with a low p or, without a test, of the highest."""
        values, p = means[scores.tested], scores.p_values[1]
        chosen = p <= ALPHA
        if scores.test is None:
            chosen = values >= np.percentile(values, _UNTESTED_PERCENTILE)
            chosen &= values > scores.target.chance
        rows, is_confounded = [], scores.is_confounded
        for number, members in enumerate(connected(values, chosen, self.correction.adjacency), 1):
            peak = int(members[0])
            row: dict[str, Any] = {name: float(own[peak]) for name, own in means.items()}
            row[self.correction.column] = p[members].min()
            if np.isfinite(scores.confounded_up_to):
                row["confounded"] = bool(is_confounded[peak])
            rows.append(self._places.row(number, members, row))
        return rows

    def _estimated_time(self) -> timedelta:
        """From one searchlight of the usual size, with and without a few permutations."""
        spheres = self.neighbourhoods
        labels = self.labels[self.first]
        count = self.n_permutations
        usual = spheres.members[[np.argsort(spheres.sizes)[len(spheres) // 2]]].indices
        rows = np.concatenate([chunk[:, usual] for chunk in labels.samples.means()]).T[None]
        seconds = []
        for draws in (0, 0, min(count, 4)):  # the first also imports
            started = time.perf_counter()
            EachAlone(labels.permuted(range(draws)), self.decoder)(rows)
            seconds.append(time.perf_counter() - started)
        each = seconds[1] + max(seconds[2] - seconds[1], 0) / 5 * count
        return timedelta(seconds=round(each * len(spheres) * len(self.studies)))
