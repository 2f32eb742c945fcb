"""`Models`: a saved result's decoders, made ready for the people whom they are to decode."""

from __future__ import annotations

import glob
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from fmridecode._runtime.progress import log
from fmridecode.analyses.decoding import new_data
from fmridecode.analyses.decoding.loose_images import NEW_SUBJECT, names_a_study
from fmridecode.analyses.decoding.result import Result, model_folder
from fmridecode.analyses.decoding.transfer import register_layers
from fmridecode.config.settings import CacheSettings, Settings
from fmridecode.decoders.base import Decoder
from fmridecode.decoders.personal import can_learn_from, rows_by_subject
from fmridecode.errors import InputError, condensed, listed
from fmridecode.inference.cross_decoding import matching as matching_rows
from fmridecode.records import Run
from fmridecode.samples.base import CALIBRATION, TESTABLE, Samples, has_role
from fmridecode.sources.listing import plain_label, subject_key
from fmridecode.study import alignment_samples as aligning
from fmridecode.study.calibration import FLAG, check_runs_apart, is_labelled, shared_run_doubts
from fmridecode.study.study import Loader, Study
from fmridecode.transforms.alignment.hyperalignment import Hyperalignment, check_coverage
from fmridecode.transforms.alignment.shared import SharedSamples

# The subject of data whose paths name nobody.
_NAMELESS = ("n/a", NEW_SUBJECT)


class Models:
    """After `--calibrate` or `--hyperalign`, a model needs each person's own samples.

    They are in `study`, or in the settings' `own_data`. A stream has no study, and one person.
    """

    def __init__(
        self, result: Result, settings: Settings, study: Study | None, loader: Loader | None = None
    ) -> None:
        self._result, self._settings, self._study, self._loader = result, settings, study, loader
        self._subjects = [NEW_SUBJECT] if study is None else study.subjects
        self._decoders: dict[int, Decoder] = {}
        self.warnings: list[str] = []
        # The digests of `own_data`, which must not be scored under another name.
        self._own_digests: set[str] = set()
        self._calibrates_apart = False
        self._shared = self._alignment() if result.settings.hyperalign else None
        self._calibration = self._calibration_study() if result.settings.calibrate else None

    @classmethod
    def of(cls, result: Result, study: Study, loader: Loader | None = None) -> Models:
        """With its warnings announced."""
        return cls(result, study.settings, study, loader).announced()

    def announced(self) -> Models:
        for warning in self.warnings:
            log.warning("%s", warning)
        return self

    @property
    def is_calibrated(self) -> bool:
        return self._calibration is not None

    def __call__(self, fold: int) -> Decoder:
        if fold not in self._decoders:
            register_layers(self._settings.model)
            own, size = self._calibration_samples(fold), self._settings.batch_size
            self._decoders[fold] = self._result.decoder(fold, size, self._shared, own)
        return self._decoders[fold]

    def without_own_samples(self, part: Study) -> Study:
        """A part of the study, less the samples that its people's decoders learn from."""
        if not (part.windows and (self._own_digests or part.settings.calibrate)):
            return part
        is_kept = has_role(part.samples.table, TESTABLE) | self._calibrates_apart
        if self._own_digests and self._study is not None:
            digests = self._digests(part, self._study)
            is_kept = is_kept & [own not in self._own_digests for own in digests]
        return part.with_windows(list(compress(part.windows, is_kept)))

    def is_own(self, content: str) -> bool:
        """Whether the run with this digest is of `own_data`."""
        return content in self._own_digests

    def _digests(self, part: Study, whole: Study) -> list[str]:
        """Of each sample's run or map, as `whole` has it before any tuned smoothing."""
        contents = whole.only({window.run for window in part.windows}).contents()
        if whole.settings.samples != "maps":
            return [contents[window.run] for window in part.windows]
        maps = {name: content.split("+") for name, content in contents.items()}
        return [maps[window.run][window.first_volume] for window in part.windows]

    def _own_settings(self) -> Settings:
        """As the result's data were read, with what a settings file says of these."""
        path, given = self._settings.own_data, self._settings
        assert path is not None
        if not (path.exists() or glob.glob(str(path))):
            raise InputError(f"--own-data {path} does not exist. Check the path.")
        options = given.model_dump(
            include={"calibrate", "hyperalign_on", *CacheSettings.model_fields}
        )
        options |= {"config": path} if path.suffix == ".toml" else {"data": path}
        return new_data.settings_for(self._result, None, options, "predict")

    def _alignment(self) -> SharedSamples:
        result, study, names = self._result, self._study, {}
        matching = aligning.Matching(**result.record["matching"])
        if self._settings.own_data is not None:
            alignment = self._given_alignment(matching)
            names = self._names_of(alignment.study.subjects)
            self._own_digests.update(self._digests(alignment.study, alignment.study))
            self.warnings += [aligning.SAME_RUNS] if self._shared_runs(alignment.study) else []
        elif study is not None and names_a_study(study.settings.data):
            alignment = aligning.alignment_samples(
                study, matching, self._is_stated("hyperalign_on")
            )
        else:
            raise InputError(
                f"The model of {result.folder} works in a common space, so it needs this person's "
                "alignment samples. Give them with --own-data."
            )
        self.warnings += alignment.warnings
        shared = alignment.shared(self._settings, names)
        first = Hyperalignment.load(result.folder / model_folder(1, result.folds))
        check_coverage(shared, self._subjects, first.keys)
        self.warnings += condensed(replace(first, shared=shared).doubts(self._subjects))
        return shared

    def _given_alignment(self, matching: aligning.Matching) -> aligning.AlignmentSamples:
        settings = self._own_settings()
        if names_a_study(settings.data):
            return aligning.given_samples(
                settings, self._result.space, matching, self._is_stated("hyperalign_on")
            )
        if not matching.by_time:
            raise InputError(
                f"The model matches alignment samples by their conditions, and {settings.data} "
                "alone has none. Give --own-data a folder, a manifest or a table of maps."
            )
        film = new_data.one_run(self._result, aligning.as_single_rows(settings), None, None)
        return aligning.matched(aligning.by_time(film), [], matching)

    def _is_stated(self, name: str) -> bool:
        """Whether the filters are the user's, which must match, and not the result's."""
        return bool(getattr(self._settings, name) != getattr(self._result.settings, name))

    def _shared_runs(self, own: Study) -> list[str]:
        """The runs of maps that `own_data` has too, by their labels. Series are told by content."""
        if self._study is None or own.settings.samples != "maps":
            return []
        names = self._names_of(own.subjects)

        def scan(run: Run, subject: str) -> list[str]:
            return [plain_label(x or "") for x in (subject, run.session, run.task, run.run_label)]

        theirs = [scan(run, names[run.subject]) for run in own.runs if run.run_label]
        scored = self.without_own_samples(self._study)
        tested = {window.run for window in scored.windows}
        return [r.name for r in scored.runs if r.name in tested and scan(r, r.subject) in theirs]

    def _calibration_study(self) -> Study | None:
        """The runs with calibration samples: of `own_data` if it has any, or else of the data."""
        result, study, own = self._result, self._given_study(), None
        if study is not None and (own := self._calibrating(study, is_given=True)) is not None:
            self._calibrates_apart = True
            self._own_digests.update(self._digests(own, study))
            self.warnings += shared_run_doubts(own, self._shared_runs(own))
        elif (study := self._study) is not None and study.windows:
            own = self._calibrating(study, is_given=False)
            self.warnings += check_runs_apart(study)
        subjects = [] if own is None else own.subjects
        subjects = [*self._names_of(subjects).values()] if self._calibrates_apart else subjects
        if lacking := [name for name in self._subjects if name not in subjects]:
            who = "This person" if lacking[0] in _NAMELESS else f"Subject {listed(lacking, 5)}"
            self.warnings.append(
                f"{who} has no calibration samples with "
                f"{'every class' if result.classes else 'a target that varies'}, and so gets the "
                "group's decoder alone. Name them with --calibrate, or give them with --own-data."
            )
        if study is None or own is None:
            return None
        return study.only([run.name for run in own.runs])

    def _given_study(self) -> Study | None:
        """The labelled samples of `own_data`. Those of an aligned result need not have any."""
        if self._settings.own_data is None:
            return None
        settings = self._own_settings()
        try:
            if not names_a_study(settings.data):
                raise InputError(
                    f"Calibration needs labels, and {settings.data} alone has none. Give "
                    "--own-data a folder, a manifest or a table of maps."
                )
            return new_data.labelled_study(self._result, settings)
        except InputError:
            if self._result.settings.hyperalign:
                return None
            raise

    def _calibrating(self, study: Study, is_given: bool) -> Study | None:
        """Its calibration samples, of those people who have enough."""
        table, classes = study.samples.table, self._result.classes
        is_own = has_role(table, CALIBRATION)
        if self._is_stated("calibrate"):
            matching_rows(table, study.runs, self._settings.calibrate, FLAG, partial=False)
        elif is_given and not is_own.any():
            is_own = is_labelled(table, study.settings.target)
        if classes:
            is_own = is_own & table["condition"].isin(classes).to_numpy()
        if not is_own.any():
            return None
        own = study.with_windows(list(compress(study.windows, is_own)), classes)
        each = rows_by_subject(own.samples).values()
        enough = [rows for rows in each if can_learn_from(own.samples.take(rows))]
        return own.take(np.sort(np.concatenate(enough))) if enough else None

    def _calibration_samples(self, fold: int) -> Samples | None:
        """Cut and cleaned as the fold's training samples were."""
        if self._calibration is None:
            return None
        shaped = new_data.shaped_for(self._result, self._calibration, [fold])
        if (own := self._calibrating(shaped, self._calibrates_apart)) is None:
            return None
        samples = own.samples.through(self._loader)
        names = self._names_of(own.subjects) if self._calibrates_apart else {}
        table = samples.table.assign(subject=samples.table["subject"].replace(names))
        return replace(samples, table=table)

    def _names_of(self, subjects: Sequence[str]) -> dict[str, str]:
        """For each subject of `own_data`, their name in what is decoded."""
        theirs = self._subjects
        if len(subjects) == len(theirs) == 1 and {*subjects, *theirs} & {*_NAMELESS}:
            return {subjects[0]: theirs[0]}
        by_key = {subject_key(name): name for name in theirs}
        if by_key.keys().isdisjoint(map(subject_key, subjects)):
            who = "one person" if theirs[0] in _NAMELESS else f"subject {listed(theirs, 3)}"
            raise InputError(
                f"--own-data is of subject {listed(subjects, 3)}, and what is to be decoded is of "
                f"{who}. Give that person's own samples, under the same name."
            )
        return {name: by_key.get(subject_key(name), name) for name in subjects}
