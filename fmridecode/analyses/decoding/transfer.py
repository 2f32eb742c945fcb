"""`--from-model`: bringing a study to a trained net's shape, and what that net has already seen."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from fmridecode._runtime.progress import log
from fmridecode.analyses.decoding.provenance import Learned
from fmridecode.analyses.decoding.records import PretrainingRun, StudyRecord
from fmridecode.analyses.decoding.result import Result
from fmridecode.config.loading import inherit
from fmridecode.config.models import FROM_PYTHON, TRANSFERRED, ModelFile, own_defaults
from fmridecode.config.panels import flag
from fmridecode.config.settings import (
    SPACE_SETTINGS,
    NetSettings,
    Settings,
    idle_values,
    time_constant_of,
)
from fmridecode.errors import InputError, listed
from fmridecode.inference.exchangeability import labels_are_of_people
from fmridecode.sources.listing import subject_key
from fmridecode.storage.description import RunRecord
from fmridecode.study.opening import study_of, with_kind
from fmridecode.study.study import Study


def open_for_training(settings: Settings) -> Study:
    """With `from_model`, the study is in that model's space and is cut to its shape."""
    if settings.from_model is None:
        return study_of(settings)
    pretrained = Result.of(settings.from_model)
    if pretrained.record["decoder"]["kind"] != "neural":
        raise InputError(
            f"--from-model needs a net, and {pretrained.folder} holds a classical decoder. "
            "To test that on other data, use `fmridecode evaluate`."
        )
    theirs = pretrained.settings.replace(**pretrained.chosen(_used(pretrained)))
    settings = with_kind(settings)
    if (theirs.target is None) != (settings.target is None):
        raise InputError(
            f"A net for classes and one for a continuous --target cannot start from each other. "
            f"Train without {pretrained.folder}."
        )
    # A run's digest, by which leaks are found, is of its smoothed voxels.
    fixed = theirs.values(NetSettings)
    fixed |= theirs.model_dump(include={"block", "mixed_precision", "smooth"})
    if ModelFile.parse(theirs.model) or theirs.model == FROM_PYTHON:
        # Not inherited, since that would run code that a result names.
        fixed["model"] = settings.model if ModelFile.parse(settings.model) else TRANSFERRED
    usual = theirs.model_dump(include={"detrend", "standardize", "high_pass", "causal"})
    usual = {
        name: value for name, value in usual.items() if name not in idle_values(theirs.samples)
    }
    conflict = f"The model in {pretrained.folder} needs its own settings"
    settings = inherit(settings, fixed | usual, fixed, conflict, "Drop the option.")
    settings = settings.or_else(**own_defaults(settings.model))
    if all(each.causal and each.detrend for each in (settings, theirs)):
        settings = settings.or_else(time_constant=time_constant_of(theirs))
    differing = [
        flag(name)
        for name in SPACE_SETTINGS
        if getattr(settings, name) and getattr(settings, name) != getattr(theirs, name)
    ]
    if differing:
        raise InputError(
            f"The data are brought to the space of the model in {pretrained.folder}, so "
            f"{listed(differing)} cannot apply. Drop the option."
        )
    if len(pretrained.folds) > 1 and not pretrained.record["refit"]:
        log.warning("%s has several folds. The model of the first is used.", pretrained.folder)
    return study_of(settings, pretrained.space)


def load_pretrained(pretrained: Result, model: str) -> tuple[Any, list[str]]:
    register_layers(model)
    return pretrained.model(_used(pretrained)), pretrained.target.outputs


def _used(pretrained: Result) -> int | Literal["refit"]:
    return "refit" if pretrained.record["refit"] else 1


def register_layers(model: str) -> None:
    """Import the user's model file, so that the layers which it registers can be loaded."""
    if ModelFile.parse(model):
        from fmridecode.nets.catalogue import builder_of

        builder_of(model)


def pretraining_runs(source: Path | Result | None) -> list[PretrainingRun]:
    """The runs that the net had learned from, and those of any net that it started from."""
    if source is None:
        return []
    pretrained = Result.of(source)
    record = pretrained.record
    tuning = (record["refit"] or record["folds"][0])["tuning"] or {"contents": {}}
    own = [
        run | {"content": tuning["contents"].get(run["name"], run["content"])}
        for run in record["runs"]
        if record["refit"] or 1 not in pretrained.unseen_by(run["content"])
    ]
    return [PretrainingRun(**run) for run in own + record["source_runs"]]


def untestable_runs(pretrained: Result, study: Study) -> set[str]:
    """The runs that the net had learned from and, in a test of new people, those of their families.

    A subject's name counts where it surely means the same person, or where that person's label
    would be known. Two studies may otherwise each have a sub-01.
    """
    source, learned = pretraining_runs(pretrained), Learned(pretrained, study)
    digests = {digest for run in source for digest in run.content.split("+")}
    contents, table = study.contents(), study.samples.table
    runs = [
        run
        for run in study.runs
        if digests.intersection(learned.with_versions(run, contents[run.name]).split("+"))
    ]
    if len(study.subjects) > 1 and study.exchangeability(study.settings).holds_out_people:
        people = {subject_key(run.subject) for run in runs}
        of_people = labels_are_of_people(
            table["subject"], table[study.settings.target or "condition"]
        )
        theirs = {subject_key(run.subject) for run in source}
        if runs or learned.is_same_data or of_people:
            people |= theirs
        # Someone of a new name is no namesake, so a family that they share is surely theirs.
        runs = [
            run
            for run in study.runs
            if (people if subject_key(run.subject) in theirs else people | theirs)
            & learned.relatives(run.subject)
        ]
    if len(runs) == len(study.runs):
        raise InputError(
            f"The model of --from-model, {pretrained.folder}, had learned from all of these runs "
            "or from their families, so none is left to test. Give --data of other people, or "
            "train the first model without some of them."
        )
    return {run.name for run in runs}


def namesakes_note(tested: Sequence[RunRecord], record: StudyRecord) -> list[str]:
    learned = {subject_key(run.subject) for run in record.source_runs}
    names = sorted({run.subject for run in tested if subject_key(run.subject) in learned})
    if not names or record.audit["subjects"]:
        return []
    return [
        f"The model of --from-model had learned from other data of subjects named "
        f"{listed(names, 5)}. They are taken for other people than those tested here. If they are "
        "the same, leave them out with --exclude-subjects."
    ]
