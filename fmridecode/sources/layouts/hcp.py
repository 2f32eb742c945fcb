"""Runs in the folder layout of the Human Connectome Project."""

from __future__ import annotations

import os
import re
from collections import Counter, defaultdict
from pathlib import Path

from fmridecode.config.presets import HCP_TR_S, hcp_tasks, presets
from fmridecode.config.settings import Settings
from fmridecode.errors import InputError, listed
from fmridecode.records import REST
from fmridecode.sources.folders import HOLDS_RUNS, contents
from fmridecode.sources.listing import Findings, RunFiles, relative_name

RESULTS = Path("MNINonLinear", "Results")
DIRECTIONS = ("LR", "RL")
_RUN_FOLDER = re.compile(r"tfMRI_([A-Z]+)_(LR|RL|AP|PA)")
# What the 2025 release and the Lifespan studies add to the name of an image after ICA-FIX.
_DENOISED = r"_hp\d+_clean(?:_rclean)?(?:_tclean)?"
_MSM_ALL = "_MSMAll"
_VOLUME = rf"({_DENOISED})?\.nii(?:\.gz)?"
_CIFTI = rf"(_Atlas(?:{_MSM_ALL})?(?:{_DENOISED})?)\.dtseries\.nii"
_LIFESPAN_TR_S = 0.8


def subject_folders(root: Path) -> list[Path]:
    if (root / RESULTS).is_dir():
        return [root]
    # A folder that the user may not enter is passed over; but `is_dir` raises for a subject's.
    folders = (
        f for f in contents(root)[0] if HOLDS_RUNS.search(f.name) or os.path.isdir(f / RESULTS)
    )
    return [folder for folder in folders if (folder / RESULTS).is_dir()]


def list_hcp(root: Path, settings: Settings, findings: Findings) -> list[RunFiles]:
    subjects = subject_folders(root)
    present: dict[str, set[str]] = defaultdict(set)
    for subject in subjects:
        for folder in contents(subject / RESULTS)[0]:
            if match := _RUN_FOLDER.fullmatch(folder.name):
                present[match[1].lower()] |= set(
                    DIRECTIONS if match[2] in DIRECTIONS else [match[2]]
                )
    asked = settings.tasks or sorted(present)
    if not settings.tasks and len(present) != 1 and not settings.tasks_as_classes:
        raise InputError(f"Choose a task of {root} with --task. It has: {listed(asked)}.")
    unlisted = [task for task in asked if task in present and task not in presets()]
    tasks = hcp_tasks([t for t in asked if t not in unlisted], settings.tasks_as_classes) + unlisted
    if not present.keys() & tasks:
        raise InputError(
            f"{root} has no runs of task {listed(asked)}. "
            f"Choose --task from: {listed(sorted(present))}."
        )
    for task in tasks:
        if task not in present:
            findings.warn(f"No subject has the task {task}, so its conditions are left out.")
    for folder in sorted(set(contents(root)[0]).difference(subjects)):
        if folder.name.isdigit():
            skipped = f"Skipped: the subject has no {RESULTS.as_posix()}."
            findings.about(folder.name).warn(skipped, folder.name)
    folders = [
        subject / RESULTS / f"tfMRI_{task.upper()}_{direction}"
        for subject in subjects
        for task in tasks
        if task in present
        for direction in sorted(present[task])
    ]
    images = _chosen_images(folders, (settings.space or "").lower())
    counts = Counter(release for releases in images.values() for release in releases)
    # The release that most runs have; of several, the best registered and least processed one.
    order = sorted(counts, key=lambda name: (-counts[name], _MSM_ALL not in name, len(name)))
    runs = []
    for folder in folders:
        bold = next((images[folder][r] for r in order if r in images[folder]), None)
        runs.append(_run(root, folder, bold, settings, findings))
    return [run for run in runs if run is not None]


def _chosen_images(folders: list[Path], space: str) -> dict[Path, dict[str, Path]]:
    """Volumes, unless CIFTI is asked for or is all that there is."""
    if space.startswith("fs") and space != "fslr":
        raise InputError(f"HCP has no runs in {space}. For its CIFTI files, give --space fsLR.")
    volumes = {} if space == "fslr" else {folder: _images(folder, _VOLUME) for folder in folders}
    if any(volumes.values()):
        return volumes
    return {folder: _images(folder, _CIFTI) for folder in folders}


def _images(folder: Path, ending: str) -> dict[str, Path]:
    """A run's images, by what follows the run's name."""
    pattern = re.compile(folder.name + ending)
    matches = ((pattern.fullmatch(path.name), path) for path in contents(folder)[1])
    return {match[1] or "": path for match, path in matches if match}


def _run(
    root: Path, folder: Path, bold: Path | None, settings: Settings, findings: Findings
) -> RunFiles | None:
    _, task_name, direction = folder.name.split("_")
    task, subject = task_name.lower(), folder.parents[2]
    findings = findings.about(subject.name)
    evs = {p.stem: p for p in contents(folder / "EVs")[1] if p.suffix == ".txt"}
    classes = set(presets()[task].conditions if task in presets() else ())
    if settings.labels and direction not in DIRECTIONS and not classes & evs.keys():
        classes = set(settings.conditions) & evs.keys() or evs.keys() - {"Sync"}
        if not settings.conditions:
            findings.warn(f"Every file in the EVs of {task} is a class. See --conditions.")
    # `EVs/` also holds files that are no classes; only those asked for by name are read.
    wanted = {*classes, "cue", *settings.named_conditions}
    events = {name: path for name, path in evs.items() if name in wanted}
    if bold is None or (settings.needs_labels and not events):
        lacks = "image" if bold is None else "EVs"
        findings.warn(f"Skipped: the run has no {lacks}.", relative_name(folder, root))
        return None
    missing = sorted(classes - events.keys()) if settings.labels and events else []
    for name in missing:
        findings.warn(
            f"EVs/{name}.txt is missing, so its blocks are unlabelled.", relative_name(folder, root)
        )
    problem = None
    if missing and (settings.rest or REST in settings.conditions):
        problem = (
            f"{folder / 'EVs'} has no file for {listed(missing)}, whose blocks would be taken for "
            "rest. Restore it, or add an empty one if the run has none."
        )
    release = bold.name.partition(".")[0].removeprefix(folder.name)
    cifti = release.startswith("_Atlas")
    return RunFiles(
        name=relative_name(bold, root),
        subject=subject.name,
        bold=(bold,),
        events=events,
        confounds=_existing(folder / "Movement_Regressors.txt"),
        mask=None if cifti else _existing(folder / "brainmask_fs.2.nii.gz"),
        meshes=_meshes(subject, _MSM_ALL in release) if cifti else (),
        usual_tr=(HCP_TR_S if direction in DIRECTIONS else _LIFESPAN_TR_S, "HCP's protocol"),
        task=task,
        run_label=direction,
        variant=f"the release named *{release}" if release else "the release without denoising",
        denoised=bool(re.search(_DENOISED, release)),
        problem=problem,
    )


def _meshes(subject: Path, msm_all: bool) -> tuple[Path, ...]:
    folder = subject / RESULTS.parent / "fsaverage_LR32k"
    for registration in (_MSM_ALL, "") if msm_all else ("", _MSM_ALL):
        if surfaces := sorted(
            folder.glob(f"[!.]*.[LR].midthickness{registration}.32k_fs_LR.surf.gii")
        ):
            return tuple(surfaces)
    return ()


def _existing(path: Path) -> Path | None:
    return path if os.path.lexists(path) else None
