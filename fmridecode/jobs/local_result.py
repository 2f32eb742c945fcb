"""From a local job's saved blocks to its tables, its maps and its test."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fmridecode._runtime.files import file_name, write_json, write_text, write_tsv, writing
from fmridecode._runtime.progress import stage
from fmridecode.analyses.local.design import MAPPED, TESTED, Design
from fmridecode.analyses.local.inference import flipped, maximum_statistic
from fmridecode.analyses.maps import connected
from fmridecode.config.loading import to_toml
from fmridecode.errors import counted
from fmridecode.inference.group_tests import ALPHA, mean_interval, sign_flips
from fmridecode.inference.metrics import prediction_table, score
from fmridecode.jobs.local_job import LocalJob
from fmridecode.records import Array
from fmridecode.results.local import DATA, LocalResult
from fmridecode.results.records import FORMAT_VERSION, DataRecord, run_records, software_versions
from fmridecode.results.result import METRICS
from fmridecode.results.tables import PERMUTATIONS, save_table
from fmridecode.spaces.base import Space
from fmridecode.spaces.regions import ParcellatedSpace
from fmridecode.storage.space_record import space_json

_UNTESTED_PERCENTILE = 99


@dataclass(frozen=True)
class _Subject:
    n: int
    space: Space
    # (neighbourhoods, measures)
    measures: Array


@dataclass(frozen=True, eq=False)
class Gathering:
    job: LocalJob
    folder: Path

    @stage("Testing the group")
    def write(self) -> LocalResult:
        job, study, found = self.job, self.job.study, self.job.parts[0].neighbourhoods
        test, p, p_fwe = self._test()
        rows = (
            (number, run, subject, side)
            for number, (part, fold) in enumerate(self._folds, 1)
            for side, own in fold.parts.items()
            for run, subject in dict(
                part.study.samples.table[["run", "subject"]].to_numpy()[own]
            ).items()
        )
        write_tsv(self.folder / "splits.tsv", ("fold", "run", "subject", "part"), rows)
        write_text(self.folder / "config.toml", to_toml(job.settings))
        if not job.unregistered:
            study.space.save_mask(self.folder)
        maps = self._write_regions(p, p_fwe) if found.names else self._write_maps(p_fwe)
        metrics = {
            "format_version": FORMAT_VERSION,
            "command": job.command,
            "simulated": study.simulated,
            "classes": [] if job.settings.target else study.classes,
            "target": job.settings.target,
            "chance": study.target.chance,
            "model": job.decoder.name,
            "within": job.settings.within,
            "split_by": job.parts[0].split.by,
            "n_folds": len(self._folds),
            "subjects": {name: subject.n for name, subject in self._subjects.items()},
            "skipped": job.skipped,
            "n_neighbourhoods": len(found),
            "sizes": np.percentile(found.sizes, [0, 50, 100]).astype(int).tolist(),
            "feature": found.space.feature_noun,
            "tested": self._tested,
            "shown": self._tested if found.names else self._mapped,
            "test": test and test | {"n_significant": int((p_fwe <= ALPHA).sum()), "alpha": ALPHA},
            "maps": maps,
            "warnings": self._warnings(test),
        }
        write_json(self.folder / DATA, self._record().model_dump(mode="json"))
        write_json(self.folder / METRICS, metrics)
        return LocalResult(self.folder, metrics)

    def _record(self) -> DataRecord:
        studies, found = [part.study for part in self.job.parts], self.job.parts[0].neighbourhoods
        space = found.space
        if found.names:
            members = np.split(found.members.indices, found.members.indptr[1:-1])
            space = ParcellatedSpace(tuple(found.names), space, tuple(members))
        contents = {name: c for study in studies for name, c in study.contents().items()}
        return DataRecord(
            versions=software_versions(),
            runs=run_records([run for study in studies for run in study.runs], contents),
            counts=Counter(name for study in studies for name in study.samples.table["condition"]),
            dropped=self.job.study.plan.dropped,
            space=space_json(space),
        )

    def group(self, measure: str) -> Array:
        """The mean over the subjects who were decoded alone, or the score of all test samples."""
        return self._of_parts(measure).mean(axis=1)

    def _of_parts(self, measure: str) -> Array:
        return np.stack([measures[:, -1, self._column(measure)] for measures in self._measures], 1)

    @property
    def _tested(self) -> str:
        return TESTED[self.job.study.target.kind]

    @property
    def _mapped(self) -> str:
        return MAPPED[self.job.study.target.kind]

    def _column(self, measure: str) -> int:
        return list(self.job.study.target.measures).index(measure)

    @cached_property
    def _folds(self) -> list[tuple[Any, Any]]:
        return [(part, fold) for part in self.job.parts for fold in part.split.folds]

    @cached_property
    def _designs(self) -> list[Design]:
        return [part.fitter(self.job.settings.permutations).design for part in self.job.parts]

    @cached_property
    def _measures(self) -> list[Array]:
        return [np.concatenate([*part.saved(self.folder, "measures")]) for part in self.job.parts]

    @cached_property
    def _subjects(self) -> dict[str, _Subject]:
        found = {}
        for design, measures in zip(self._designs, self._measures, strict=True):
            numbers, names = design.subjects
            for number, (name, n) in enumerate(zip(names, np.bincount(numbers), strict=True)):
                found[name] = _Subject(int(n), design.samples.space, measures[:, number])
        return found

    def _test(self) -> tuple[dict[str, Any] | None, Array, Array]:
        job, shufflers = self.job, [design.shuffler for design in self._designs]
        if not job.unregistered and all(shufflers):
            saved = [part.saved(self.folder, "null") for part in job.parts]
            # One block of one subject at a time, however many subjects there are.
            sums = (sum((next(own) for own in saved[1:]), b.astype(np.float32)) for b in saved[0])
            schemes = " or ".join(dict.fromkeys(s.scheme for s in shufflers if s))
            about = {
                "name": f"permutations of the labels of {schemes}, with retraining",
                "n": job.settings.permutations,
                "null": "The labels are exchangeable: they are unrelated to the data in every "
                "subject. So an effect shows that some carry information, not that most do.",
            }
            p, p_fwe, maxima = maximum_statistic(total / len(saved) for total in sums)
            save_table(self.folder / PERMUTATIONS, pd.DataFrame({"maximum": maxima[1:]}))
            return about | {"highest": float(maxima[0]), "permuted": schemes}, p, p_fwe
        if not job.unregistered and len(job.parts) > 1:
            flips = sign_flips(len(job.parts), job.settings.seed)
            about = {
                "name": "sign flips of the subjects' scores minus chance, in a t-test",
                "n": flips.shape[1],
                "null": "Each subject's score is symmetric about chance, as it nearly is where "
                "nobody carries information. So an effect shows that some subjects do, not most.",
            }
            gains = self._of_parts(self._tested) - job.study.target.chance
            p, p_fwe, _ = maximum_statistic(flipped(gains, flips))
            return about, p, p_fwe
        unknown = np.full(len(self._measures[0]), np.nan)
        return None, unknown, unknown

    def _warnings(self, test: dict[str, Any] | None) -> list[str]:
        job = self.job
        found = [*job.study.warnings, *job.warnings, *job.parts[0].neighbourhoods.warnings]
        for part in job.parts:
            found += part.split.notes
        if unit := job.settings.standardize_within:
            found.append(
                f"Each {unit}'s samples, test included, were z-scored together, without labels."
            )
        # The true labels add one to the permutations, but are among the sign flips already.
        if test and 1 / (test["n"] + ("permuted" in test)) > ALPHA:
            few = counted(test["n"], "permutation" if "permuted" in test else "sign flip")
            found.append(f"With only {few}, p cannot reach {ALPHA:g}. Use --permutations 1000.")
        if job.settings.permutations and not all(design.shuffler for design in self._designs):
            found.append("No label can be permuted, so there is no permutation test.")
        return list(dict.fromkeys(found))

    def _write_regions(self, p: Array, p_fwe: Array) -> dict[str, str]:
        names, measures = self.job.parts[0].neighbourhoods.names, self.job.study.target.measures
        rows = (
            (region, name, subject.n, *subject.measures[number].tolist())
            for number, region in enumerate(names)
            for name, subject in self._subjects.items()
        )
        write_tsv(self.folder / "scores.tsv", ("region", "subject", "n", *measures), rows)
        low, high = np.array([found or (np.nan, np.nan) for found in self._intervals()]).T
        columns = {self._tested: self.group(self._tested), "low": low, "high": high}
        table = pd.DataFrame({"region": names, **columns, "p": p, "p_fwe": p_fwe})
        save_table(self.folder / "group.tsv", table)
        return {}

    def _intervals(self) -> list[list[float] | None]:
        """As `train` gives them: t over subjects decoded alone, or else the jackknife's."""
        target, (design, *others) = self.job.study.target, self._designs
        measure = target.measures[self._tested]
        if others:
            scores = self._of_parts(self._tested).tolist()
            return [mean_interval(each, measure.range) for each in scores]
        test, families = (
            design.samples.take(design.test),
            {r.name: r.group for r in self.job.study.runs},
        )
        tables = (
            prediction_table(None, test, target.answers(scores)).assign(fold=design.fold_of_test)
            for block in self.job.parts[0].saved(self.folder, "scores")
            for scores in block
        )
        return [score(table, target, families)[measure.interval_key] for table in tables]

    def _write_maps(self, p_fwe: Array) -> dict[str, str]:
        files, mapped, study = {}, self._mapped, self.job.study

        def save(name: str, space: Space, values: Array, background: float = 0.0) -> None:
            path = self.folder / "maps" / f"{file_name(name)}{space.map_suffix}"
            with writing(path):
                path.parent.mkdir(exist_ok=True)
                about = (
                    f"searchlight {name.partition('_')[2][-40:]}{', simulated' * study.simulated}"
                )
                space.save_map(values, path, about, background)
            first, *others = space.map_files(path)
            files.update(
                {f.name.partition(".")[0]: f.name for f in (first, *others)}
                if others
                else {name: first.name}
            )

        for name, own in self._subjects.items():
            values = own.measures[:, self._column(mapped)]
            save(f"sub-{name.removeprefix('sub-')}_{mapped}", own.space, values)
        rows = []
        if not self.job.unregistered:
            values, tested = self.group(mapped), not np.isnan(p_fwe).any()
            save(f"group_{mapped}", study.space, values)
            if tested:
                save("group_p_fwe", study.space, p_fwe, 1.0)
            highest = values >= np.percentile(values, _UNTESTED_PERCENTILE)
            above = p_fwe <= ALPHA if tested else highest & (values > study.target.chance)
            rows = [
                {"cluster": number, **study.space.peak(int(members[0]), members)}
                | {mapped: float(values[members[0]]), "p_fwe": p_fwe[members].min()}
                for number, members in enumerate(connected(values, above, study.space), 1)
            ]
        columns = None if rows else ["cluster", mapped, "p_fwe"]
        save_table(self.folder / "clusters.tsv", pd.DataFrame(rows, columns=columns))
        return files
