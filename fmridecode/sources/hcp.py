"""Runs in the folder layout of the Human Connectome Project."""

from __future__ import annotations

import os
import re
from pathlib import Path

from fmridecode.config.presets import HCP_TR_S, hcp_tasks, presets
from fmridecode.config.settings import SourceSettings
from fmridecode.errors import InputError, listed
from fmridecode.sources.folders import contents
from fmridecode.sources.listing import Findings, RunFiles, relative_name

RESULTS = Path("MNINonLinear", "Results")
DIRECTIONS = ("LR", "RL")
_RUN_FOLDER = re.compile(r"tfMRI_([A-Z]+)_(LR|RL)")


def subject_folders(root: Path) -> list[Path]:
    if (root / RESULTS).is_dir():
        return [root]
    return [folder for folder in contents(root)[0] if os.path.isdir(folder / RESULTS)]


def list_hcp(root: Path, settings: SourceSettings, findings: Findings) -> list[RunFiles]:
    subjects = subject_folders(root)
    present = {
        match[1].lower()
        for subject in subjects
        for folder in contents(subject / RESULTS)[0]
        if (match := _RUN_FOLDER.fullmatch(folder.name))
    }
    asked = settings.tasks or sorted(present)
    if not settings.tasks and len(present) != 1 and not settings.tasks_as_classes:
        raise InputError(f"Choose a task of {root} with --task. It has: {listed(asked)}.")
    tasks = hcp_tasks(asked, settings.tasks_as_classes)
    if not present & set(tasks):
        raise InputError(
            f"{root} has no runs of task {listed(asked)}. "
            f"Choose --task from: {listed(sorted(present))}."
        )
    for task in tasks:
        if task not in present:
            findings.warn(f"No subject has the task {task}, so its conditions are left out.")
    for folder in sorted(set(contents(root)[0]).difference(subjects)):
        if folder.name.isdigit():
            findings.warn(f"Skipped: the subject has no {RESULTS.as_posix()}.", folder.name)
    runs = (
        _run(root, subject, task, direction, settings, findings)
        for subject in subjects
        for task in tasks
        if task in present
        for direction in DIRECTIONS
    )
    return [run for run in runs if run is not None]


def _run(
    root: Path,
    subject: Path,
    task: str,
    direction: str,
    settings: SourceSettings,
    findings: Findings,
) -> RunFiles | None:
    folder = subject / RESULTS / f"tfMRI_{task.upper()}_{direction}"
    bold = _existing(folder / f"{folder.name}.nii.gz", folder / f"{folder.name}.nii")
    events = condition_files(folder / "EVs", task, settings)
    if bold is None or not events:
        lacks = "image" if bold is None else "EVs"
        findings.warn(f"Skipped: the run has no {lacks}.", relative_name(folder, root))
        return None
    for name in sorted(set(presets()[task].conditions) - events.keys()):
        findings.warn(
            f"EVs/{name}.txt is missing, so its blocks are unlabelled.", relative_name(folder, root)
        )
    return RunFiles(
        name=relative_name(bold, root),
        subject=subject.name,
        bold=(bold,),
        events=events,
        confounds=_existing(folder / "Movement_Regressors.txt"),
        mask=_existing(folder / "brainmask_fs.2.nii.gz"),
        usual_tr=(HCP_TR_S, "HCP's protocol"),
        task=task,
        run_label=direction,
    )


def condition_files(folder: Path, task: str, settings: SourceSettings) -> dict[str, Path]:
    """`EVs/` also holds files that are no classes; only those asked for by name are read."""
    named = {*settings.conditions, *(old for olds in settings.rename.values() for old in olds)}
    wanted = {*presets()[task].conditions, "cue", *named}
    return {p.stem: p for p in contents(folder)[1] if p.suffix == ".txt" and p.stem in wanted}


def _existing(*paths: Path) -> Path | None:
    return next((path for path in paths if os.path.lexists(path)), None)
