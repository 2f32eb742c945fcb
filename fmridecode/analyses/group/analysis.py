"""Running `group`: from finished results, through one test, to a result of its own."""

from __future__ import annotations

import math
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from fmridecode._runtime.files import fresh_folder, write_json, write_text
from fmridecode._runtime.inventory import Inventory
from fmridecode._runtime.outputs import replacing, require_free
from fmridecode._runtime.progress import announced, log, stage
from fmridecode._runtime.text import reading
from fmridecode._runtime.threads import one_blas_thread
from fmridecode.analyses.catalogue import open_result
from fmridecode.analyses.group import OPTIONS, USUAL_PERMUTATIONS
from fmridecode.analyses.group.design import design_of
from fmridecode.analyses.group.doubts import doubts
from fmridecode.analyses.group.outputs import Tested, outputs_for
from fmridecode.analyses.group.questions import question_of
from fmridecode.analyses.group.result import GroupResult
from fmridecode.analyses.group.scores import Scores, scores_of
from fmridecode.analyses.group.subjects import Subjects
from fmridecode.config.applicability import unused_options
from fmridecode.config.commands import names_taken
from fmridecode.config.loading import load_settings, to_toml
from fmridecode.config.settings import Settings
from fmridecode.errors import InputError, counted, listed
from fmridecode.inference.corrections import ALPHA, correction_for
from fmridecode.inference.group_effects import GroupTest, Mean
from fmridecode.inference.intervals import CROSS_VALIDATION_VARIANCE
from fmridecode.report.result import ReportedResult
from fmridecode.report.wording import chance_level
from fmridecode.results.anatomy import MEAN_IMAGE
from fmridecode.results.folder import CONFIG, METRICS, REPORT, RESULT, command_of
from fmridecode.results.records import FORMAT_VERSION, DataRecord, software_versions
from fmridecode.targets.catalogue import MEASURES
from fmridecode.targets.classes import Classes
from fmridecode.targets.continuous import Continuous

COMMAND = "group"


def answer_group(given: Sequence[Any], quiet: bool, options: dict[str, Any]) -> GroupResult:
    with announced(quiet), one_blas_thread(), reading():
        # A result may have any score, and the setting `metric` only those of a decoder.
        metric = options.get("metric")
        if str(metric).lower() not in (*Classes.metrics, *Continuous.metrics):
            options = options | {"metric": None}
        settings = load_settings(**options).or_else(permutations=USUAL_PERMUTATIONS)
        if settings.out is not None:
            _check_free(settings.out, settings.overwrite)
        analysis = GroupAnalysis(list(map(open_result, given)), settings, metric or settings.metric)
        tested = analysis.test()
        out = settings.out or fresh_folder(Path("results", f"{analysis.first.folder.name}-group"))
        with replacing(out.absolute(), RESULT, analysis.sources) as folder:
            analysis.write(tested, folder)
        Inventory(out, REPORT).delete_untouched()
        result = GroupResult.read(out.absolute())
        if settings.report:
            result.write_report()
        for warning in result.cautions():
            log.warning("%s", warning)
        return result


def _check_free(out: Path, overwrite: bool) -> None:
    if (out / METRICS).exists() and (command := command_of(out)) != COMMAND:
        raise InputError(f"{out} is a result of `{command}`. Choose another --out.")
    require_free(out, METRICS, overwrite)


class GroupAnalysis:
    """Constructing it reads the scores and the subjects, and refuses what cannot be tested."""

    def __init__(
        self, results: Sequence[ReportedResult], settings: Settings, metric: str | None
    ) -> None:
        self.results, self.first = results, results[0]
        self.warnings = unused_options(settings, COMMAND, names_taken(OPTIONS), is_net=False)
        if not settings.permutations:
            raise InputError("`group` corrects its p by resampling, so --permutations cannot be 0.")
        self.question = question_of(settings, is_paired=bool(results[1:] or settings.regions))
        self.pairs: list[tuple[str, str]] = []
        scores = self._paired_scores(settings, metric and metric.lower())
        self.settings = settings.or_else(anatomy=self.first.settings.anatomy)
        self.correction = correction_for(settings, scores.adjacency())
        self.outputs = outputs_for(scores, self.first, self.settings)
        subjects = Subjects.of(results, settings)
        scored = [
            scores.subjects[n] for n in np.flatnonzero(np.isfinite(scores.values).any(axis=1))
        ]
        self.design = design_of(self.question, settings, subjects, scored)
        self.left_out = dict.fromkeys(set(scores.subjects) - set(scored), "no score")
        self.left_out = dict(sorted(self.left_out.items())) | self.design.left_out
        self.scores = scores.of(list(self.design.values.index))
        self._check_same_column(subjects)
        self._check_scores_vary()
        self.warnings += [*subjects.warnings, *doubts(results, self.design, settings)]
        if self.left_out:
            reasons = listed((f"{name} ({why})" for name, why in self.left_out.items()), 8)
            self.warnings.append(f"Left out {counted(len(self.left_out), 'subject')}: {reasons}.")
        self.sources = [*(result.folder / METRICS for result in results), *subjects.sources]

    @stage("Testing the group")
    def test(self) -> Tested:
        design, settings = self.design, self.settings
        test = GroupTest(design.effect, self.scores.values, math.sqrt(self._variance_factor))
        if np.isnan(test.estimates.p).all():
            raise InputError("No region has scores of enough subjects for this test.")
        self.warnings += self.outputs.gaps(self.scores, np.isnan(test.estimates.p))
        draws = settings.permutations, settings.seed
        corrected = test.corrected(self.correction, design.scheme, *draws)
        return Tested(self.scores, design, test.estimates, corrected, self.correction)

    def write(self, tested: Tested, folder: Path) -> None:
        first, design = self.first, self.design
        simulated = any(result.metrics["simulated"] for result in self.results)
        metrics = {
            **{key: first.metrics[key] for key in ("classes", "target", "metric", "chance")},
            "format_version": FORMAT_VERSION,
            "command": COMMAND,
            "simulated": simulated,
            "question": self.question.name,
            "results": [_described(result) for result in self.results],
            "tested": self.scores.measure,
            "score_chance": self._chance(first),
            "pairs": self.pairs,
            "column": design.values.name or None,
            **self.question.described(design.values),
            "subjects": self.scores.subjects,
            "left_out": self.left_out,
            "n_families": design.effect.n_families,
            "site": design.site,
            "covariates": design.covariates,
            "variance_factor": self._variance_factor,
            "permuted": design.scheme.name if design.scheme else None,
            "n_places": int(np.isfinite(tested.corrected).sum()),
            "n_significant": int((tested.corrected <= ALPHA).sum()),
            "alpha": ALPHA,
            "warnings": list(dict.fromkeys(self.warnings)),
            "maps": self.outputs.write(tested, folder, simulated),
        }
        record = DataRecord.model_validate(first.record | {"format_version": FORMAT_VERSION})
        record.versions = software_versions()
        if (first.folder / MEAN_IMAGE).exists():
            shutil.copyfile(first.folder / MEAN_IMAGE, folder / MEAN_IMAGE)
        write_json(folder / GroupResult.record_file, record.model_dump(mode="json"))
        write_text(folder / CONFIG, to_toml(self.settings.replace(atlas=self.outputs.atlas)))
        write_json(folder / METRICS, metrics)

    def _paired_scores(self, settings: Settings, metric: str | None) -> Scores:
        scores = scores_of(self.first, metric)
        for other in self.results[1:]:
            scores = self._less(scores, other, metric)
        if settings.regions:
            pair, scores = scores.between_regions(settings.regions)
            self.pairs.append(pair)
        return scores

    def _less(self, ours: Scores, other: ReportedResult, metric: str | None) -> Scores:
        first, tested = self.first, self.first.metrics["metric"]
        if other.folder == first.folder:
            raise InputError(f"Both results are {first.folder}. Give two analyses.")
        is_usual = metric is None and tested != other.metrics["metric"]
        theirs = scores_of(other, ours.measure if is_usual else metric)
        if self._chance(first, ours.measure) != self._chance(other, theirs.measure):
            raise InputError(
                f"{first.folder} and {other.folder} differ in their chance level, so their scores "
                "cannot be compared. Give both as many classes, or use --metric auc."
            )
        if not (shared := [name for name in ours.subjects if name in theirs.subjects]):
            raise InputError(
                f"{first.folder} and {other.folder} have no subject in common, and the test is "
                "paired. For two groups of people, analyse them together and use --between."
            )
        if alone := sorted(set(ours.subjects) ^ set(theirs.subjects)):
            self.warnings.append(f"Left out, as only one result has them: {listed(alone, 8)}.")
        names = first.folder.name, other.folder.name
        self.pairs.append(names if names[0] != names[1] else (str(first.folder), str(other.folder)))
        return ours.of(shared).less(theirs.of(shared))

    def _chance(self, result: ReportedResult, measure: str | None = None) -> float | None:
        measure, metrics = measure or self.scores.measure, result.metrics
        if measure not in MEASURES or measure == "mae":
            return None
        is_of_classes = MEASURES[measure].chance is None
        return 1 / len(metrics["classes"]) if is_of_classes else chance_level(metrics, measure)

    def _check_same_column(self, subjects: Subjects) -> None:
        """Two results of different sessions may each have their own behaviour."""
        asked, settings = self.settings.between or self.settings.correlate, self.settings
        if not asked:
            return
        for other in self.results[1:]:
            ours = theirs = self.question.column(settings, subjects).dropna()
            with suppress(InputError):  # then the first result's is the only one
                theirs = self.question.column(settings, Subjects.of([other], settings))
            theirs = theirs.reindex(ours.index)
            if (differing := ours.index[theirs.notna() & (ours != theirs)]).size:
                raise InputError(
                    f"Subject {listed(differing, 4)} has one {asked} in {self.first.folder} and "
                    f"another in {other.folder}. Give --participants a table with the one to use, "
                    "such as its change."
                )

    def _check_scores_vary(self) -> None:
        values = self.scores.values
        if not isinstance(self.design.effect, Mean) and np.nanmin(values) == np.nanmax(values):
            raise InputError(
                f"Every subject's {self.scores.measure} is {np.nanmin(values):g}, so there is "
                "nothing to compare. Choose another --metric: for a target with one value in each "
                "subject, mae."
            )

    @property
    def _variance_factor(self) -> float:
        """Subjects whose decoders learned from each other err together, which widens their mean."""
        if isinstance(self.design.effect, Mean) and any(map(_shares_training, self.results)):
            return CROSS_VALIDATION_VARIANCE
        return 1


def _described(result: ReportedResult) -> dict[str, str]:
    return {"name": result.folder.name, "command": result.metrics.get("command", "train")}


def _shares_training(result: ReportedResult) -> bool:
    if not result.has_table("splits"):
        return False
    subjects = result.table("splits", ("fold", "subject")).groupby("fold")["subject"].nunique()
    return len(subjects) > 1 and bool(subjects.max() > 1)
