"""The studies that a user trained and tested on, as one study with one fold."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from fmridecode.config.loading import require_same, validated
from fmridecode.config.settings import (
    SPACE_SETTINGS,
    CacheSettings,
    CleaningSettings,
    EvidenceSettings,
    FeedSettings,
    Settings,
    SourceSettings,
    SplitSettings,
    WindowSettings,
    names_of,
)
from fmridecode.errors import InputError, listed
from fmridecode.inference.exchangeability import Exchangeability
from fmridecode.inference.folds import Fold, Split, notes_on
from fmridecode.inference.time_folds import RESPONSE_S, touching
from fmridecode.records import Run
from fmridecode.samples.plan import make_plan
from fmridecode.sources.listing import subject_key
from fmridecode.sources.selection import SELECTORS
from fmridecode.study.study import Study
from fmridecode.study.voxel_source import Images, VoxelSource

# A sample, by its run's name, its event and its first volume.
Key = tuple[str, int, int]
_KEPT = (SourceSettings, WindowSettings, CleaningSettings, CacheSettings, FeedSettings)
# These may differ between studies whose samples are alike.
_FREE = {*SPACE_SETTINGS, "motion_format"}
_OF_LABELS = {"target", "label_column", "tasks_as_classes", "where", "rename"}
_FIX = "Test on data that the model has never seen, such as the last part of Study.split."


@dataclass(frozen=True)
class Parts:
    """`whole` has every sample of the parts' runs."""

    whole: Study
    train: frozenset[Key]
    validation: frozenset[Key]
    test: frozenset[Key]

    @classmethod
    def of(cls, trained_on: Sequence[Study], test: Study) -> Self:
        studies = [*trained_on, test]
        if not trained_on or not all(isinstance(study, Study) for study in studies):
            raise InputError("`trained_on` is a study or a list of them, and `test` is a study.")
        if not (len(test) and any(map(len, trained_on))):
            raise InputError("`trained_on` or `test` has no samples. Give the parts of a split.")
        _check_alike(trained_on, test)
        source, names = _joined_source(studies)
        keys = [
            frozenset((own[w.run], w.event, w.first_volume) for w in study.windows)
            for study, own in zip(studies, names, strict=True)
        ]
        parts = list(zip(trained_on, keys, strict=False))
        known = frozenset().union(*keys[:-1])
        train = frozenset().union(*(own for study, own in parts if study.part != "validation"))
        if shared := sorted({key[0] for key in known & keys[-1]}):
            raise InputError(
                f"The test overlaps the training: both hold samples of {listed(shared, 3)}. {_FIX}"
            )
        used = {name for own in names for name in own.values()}
        plan = make_plan(
            [run for run in source.runs if run.name in used], test.plan.rule, source.findings
        )
        whole = Study(source, plan, settings=_settings(source, test))
        return cls(whole, train or known, known - (train or known), keys[-1])

    def split_of(self, study: Study) -> Split:
        """The one fold, as rows of the study as the job has opened it, with `train`'s checks."""
        study.require_registered()
        table, folding = study.samples.table, study.settings.group(SplitSettings)
        keys = pd.MultiIndex.from_frame(table[["run", "event", "first_volume"]])
        parts = (self.train, self.validation, self.test)
        design = study.exchangeability(folding)
        rows = (
            np.flatnonzero(keys.isin(list(part))) if part else np.empty(0, int) for part in parts
        )
        fold = Fold(1, *rows, column=design.by if design.is_by_column else None)
        _check_apart(study, fold, design)
        design.check_split()
        split = Split(design, [fold], notes_on(design, folding))
        study.check_samples_apart(split)
        for side, own in (("trained on", fold.known), ("tested", fold.test)):
            absent = sorted(set(study.classes) - set(table["condition"].iloc[own]))
            if absent and study.target.kind == "classes":
                raise InputError(
                    f"No sample of {listed(absent)} is {side}, so a bias to the other classes "
                    "would look like decoding. Give both sides every class."
                )
        return split


def _check_alike(trained_on: Sequence[Study], test: Study) -> None:
    if not test.settings.needs_labels or test.settings.hrf_delay == "auto":
        raise InputError("Open the studies with their labels, and hrf_delay as a number.")
    fixed = (names_of(WindowSettings, CleaningSettings) | _OF_LABELS) - _FREE
    conflict = "`test` and `trained_on` were opened differently"
    fix = "Open them alike; to cross-decode, use train(train_on=...)."
    for study in trained_on:
        require_same(test.settings.outcome(), study.settings.outcome(), fixed, conflict, fix)
        if study.target != test.target:
            raise InputError(
                f"`trained_on` has the classes {listed(study.classes)}, and `test` has "
                f"{listed(test.classes)}. Open both with the same `conditions`."
            )
        ours, theirs = test.space, study.space
        if ours.digest != theirs.digest or not np.array_equal(
            ours.public_order, theirs.public_order
        ):
            raise InputError(
                f"`trained_on` has {theirs}, and `test` has other features: {ours}. Take both from "
                "one study, with split() or only(); or open them with one `mask`."
            )


def _joined_source(studies: Sequence[Study]) -> tuple[VoxelSource, list[dict[str, str]]]:
    """One source of all the runs, and for each study what its runs are called there.

    It refuses copies and versions of one scan, as any source does.
    """
    source = studies[-1].voxel_source
    if all(study.voxel_source is source for study in studies):
        return source, [{run.name: run.name for run in study.runs} for study in studies]
    if not all(isinstance(study.voxel_source, Images) for study in studies):
        raise InputError("Of a store or a server, take both sides from one study, with split().")
    assert isinstance(source, Images)
    runs: dict[object, Run] = {}
    names: list[dict[str, str]] = []
    for number, study in enumerate(reversed(studies)):
        taken, own = {run.name for run in runs.values()}, {}
        for run in study.runs:
            name = f"trained_on-{number}/{run.name}" if run.name in taken else run.name
            volumes = tuple((image.files, image.first_volume) for image in run.images)
            own[run.name] = runs.setdefault(volumes, replace(run, name=name)).name
        names.insert(0, own)
    settings = source.settings
    if all(study.settings.data == settings.data for study in studies):
        # So that the result can open its training runs again too.
        unselected = {k: v for k, v in settings.given().items() if k not in SELECTORS}
        settings = validated(unselected | {"runs": [run.name for run in runs.values()]})
    return source.of_runs(list(runs.values()), settings), names


def _settings(source: VoxelSource, test: Study) -> Settings:
    """A study also keeps the options of `train` that it was given. Few of those apply here."""
    kept = names_of(*_KEPT, EvidenceSettings) | {"split", "seed"}
    values = {name: value for name, value in source.settings.given().items() if name in kept}
    return validated(values | ({"split": test.divided_by} if test.divided_by else {}))


def _check_apart(study: Study, fold: Fold, design: Exchangeability) -> None:
    """Nothing of the unit that the split keeps whole is on both sides."""
    table, sides = study.samples.table, Fold(1, fold.known, np.empty(0, int), fold.test)
    by = design.by
    if design.holds_out_people:
        known = set(map(subject_key, table["subject"].iloc[fold.known].unique()))
        tested = table["subject"].iloc[fold.test].unique()
        if shared := [subject for subject in tested if study.relatives(subject) & known]:
            raise InputError(
                f"The test overlaps the training: the model learned from subject "
                f"{listed(shared, 5)} or from a relative. {_FIX} If new runs of known people are "
                "the question, state split='run'."
            )
    if by == "time":
        is_tested = np.isin(np.arange(len(table)), fold.test)
        near = touching(design.runs, study.event_spans_s(), is_tested)[fold.known]
        if near.any():
            raise InputError(
                f"The test overlaps the training: in {table['run'].iloc[fold.known[near][0]]}, "
                f"their events are less than {RESPONSE_S:g} s apart, and so share responses and "
                "noise. Divide with Study.split(by='time')."
            )
    elif shared := sides.shared(design.held_out):
        raise InputError(f"The test overlaps the training in the {by} {listed(shared, 3)}. {_FIX}")
