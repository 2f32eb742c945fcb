"""A decoder for the sphere or disc around each feature, and the maps of their scores."""

from __future__ import annotations

import time
from collections import defaultdict
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fmridecode._runtime.progress import log
from fmridecode.analyses.neighbourhoods.engine import BlockDecoder, EachAlone, Fitter
from fmridecode.analyses.neighbourhoods.labellings import FOLD_ACCURACY
from fmridecode.analyses.neighbourhoods.lda import BatchedLda
from fmridecode.analyses.neighbourhoods.scores import GroupScores
from fmridecode.analyses.neighbourhoods.spheres import Spheres
from fmridecode.analyses.neighbourhoods.varied import VariedAnalysis
from fmridecode.analyses.searchlight import OPTIONS
from fmridecode.analyses.searchlight.result import SearchlightResult
from fmridecode.analyses.variations.base import IN_CLUSTERS
from fmridecode.config.settings import Settings
from fmridecode.errors import InputError
from fmridecode.inference.clusters import connected
from fmridecode.inference.corrections import ALPHA, rounded_down
from fmridecode.records import Array
from fmridecode.results.maps import MapWriter, subject_map_name
from fmridecode.runner.analysis import Answer, OwnCode
from fmridecode.runner.tasks import Records
from fmridecode.spaces.base import Space
from fmridecode.study.study import Study
from fmridecode.targets.base import Target

_UNTESTED_PERCENTILE = 99
_TIMED_PERMUTATIONS = 4


class SearchlightAnalysis(VariedAnalysis):
    command = "searchlight"
    options = OPTIONS
    result_class = SearchlightResult

    @classmethod
    def with_defaults(cls, settings: Settings) -> Settings:
        if settings.radius is None:
            raise InputError("`searchlight` needs --radius.")
        if settings.model == "lda":  # tuning in every sphere and fold would take days
            settings = settings.or_else(shrinkage="auto")
        return super().with_defaults(settings)

    def __init__(self, study: Study, code: OwnCode) -> None:
        self._spheres = Spheres(study)
        super().__init__(study, code, self._spheres)

    def further_columns(self, target: Target) -> list[str]:
        """Accuracy is mapped beside the metric, to compare with nilearn's `SearchLight`."""
        return [FOLD_ACCURACY] if target.kind == "classes" else []

    def introduce(self) -> None:
        super().introduce()
        fitter = self.fitter_for(self.labels[self.first], self.first)
        if isinstance(fitter, EachAlone):
            log.warning(
                "%s is fitted to one searchlight at a time, which will take about %s (h:mm:ss). "
                "--model ridge, and lda with --shrinkage auto, are far faster, without "
                "--calibrate or --hyperalign.",
                *(self.decoder.name, self._estimated_time()),
            )
        elif isinstance(fitter, BatchedLda) and self.n_permutations:
            log.warning(
                "lda is fitted again for each permutation, which will take about %s (h:mm:ss). "
                "With --model ridge, permutations cost far less.",
                self._estimated_time(),
            )

    def _outputs(self, scores: GroupScores, records: Records, folder: Path) -> Answer:
        metric, space, column = scores.tested, self.places.overview.space, self.correction.column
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
        rows, chosen = [], self._chosen(scores)
        if self.places.are_common:
            means = {what: scores.mean(own) for what, own in mapped.items()}
            for what, values in means.items():
                save(f"group_{what}", what, space, values)
            if scores.test:
                p = rounded_down(scores.p_values[1])
                maps.save(f"group_{column}", space, p, f"searchlight {column}", outside=1.0)
            rows = self._clusters(scores, means, chosen)
        clusters = pd.DataFrame(rows, columns=None if rows else ["cluster", *mapped, column])
        tables = {"clusters": clusters} | self._varied(chosen, records, maps)
        mean = float(np.nanmean(scores.mean(metric))) if self.places.are_common else None
        return Answer({"shown": metric, "maps": maps.files, "mean": mean}, tables)

    def _varied(self, chosen: Array, records: Records, maps: MapWriter) -> dict[str, pd.DataFrame]:
        """Map each case for the group or, without one, for each subject; and sum the maps up."""
        rows = defaultdict(list)
        for each in self.decoded_cases(records):
            scores, name = each.scores, each.variation.name_of(each.case)
            metric, about = scores.tested, f"searchlight {scores.tested}"
            if not self.places.are_common:
                for subject, own in scores.subjects.items():
                    values = own.measures[:, scores.column(metric)]
                    maps.save(subject_map_name(subject, name), own.space, values, about)
                continue
            maps.save(
                f"group_{name}", self.places.overview.space, values := scores.mean(metric), about
            )
            inside = values[chosen].mean() if chosen.any() else np.nan
            figures = {metric: values.mean(), IN_CLUSTERS: inside, "highest": values.max()}
            rows[each.variation.table].append(each.case | scores.counts | figures)
        return {name: pd.DataFrame(own) for name, own in rows.items()}

    def _maps_of_subjects(self, scores: GroupScores, mapped: dict[str, str]) -> list[str]:
        """The metric if it was chosen. Else accuracy, and the metric too where it differs."""
        if self.settings.metric or len(mapped) == 1:
            return [scores.tested]
        columns = [scores.column(name) for name in mapped.values()]
        pairs = (own.measures[:, columns].T for own in scores.subjects.values())
        return ["accuracy"] if all(np.allclose(a, b, atol=1e-5) for a, b in pairs) else [*mapped]

    def _chosen(self, scores: GroupScores) -> Array:
        """The centres of the group's map with a low p or, without a test, the highest."""
        if scores.test or not self.places.are_common:
            return scores.p_values[1] <= ALPHA
        values = scores.mean(scores.tested)
        is_highest = values >= np.percentile(values, _UNTESTED_PERCENTILE)
        return np.asarray(is_highest & (values > scores.target.chance))

    def _clusters(
        self, scores: GroupScores, means: dict[str, Array], chosen: Array
    ) -> list[dict[str, Any]]:
        values, p = means[scores.tested], scores.p_values[1]
        rows, is_confounded = [], scores.is_confounded
        for number, members in enumerate(connected(values, chosen, self.correction.adjacency), 1):
            peak = int(members[0])
            row: dict[str, Any] = {name: float(own[peak]) for name, own in means.items()}
            row[self.correction.column] = p[members].min()
            if np.isfinite(scores.confounded_up_to):
                row["confounded"] = bool(is_confounded[peak])
            rows.append(self._spheres.clusters.row(number, members, row))
        return rows

    def _estimated_time(self) -> timedelta:
        """From a batch of searchlights of the median size, with and without a few permutations."""
        spheres, labels = self.places.overview, self.labels[self.first]
        few = min(self.n_permutations, _TIMED_PERMUTATIONS)
        plain, permuted = (self.fitter_for(labels.permuted(range(n)), self.first) for n in (0, few))
        median = np.argsort(spheres.sizes)[len(spheres) // 2]
        count = min(permuted.batch(spheres.sizes[median]), len(spheres))
        decoder = BlockDecoder(labels.samples, spheres.members[[median] * count], self.own.shared)

        def seconds(fitter: Fitter) -> float:
            started = time.perf_counter()
            decoder.decode(fitter, 0, count)
            return (time.perf_counter() - started) / count

        seconds(plain)  # which also imports and reads
        one_pass_s = seconds(plain)
        permutation_s = max(seconds(permuted) - one_pass_s, 0) / (few + 1)
        each_s = one_pass_s * (1 + len(self._variants)) + permutation_s * self.n_permutations
        total_s = each_s * len(spheres) * len(self.studies) / self.threads_for(plain)
        return timedelta(seconds=round(total_s))
