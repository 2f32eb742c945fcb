"""Runs in a BIDS folder, with or without fMRIPrep derivatives."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from fmridecode._runtime.text import read_json, read_text
from fmridecode.config.settings import Settings
from fmridecode.errors import InputError, listed
from fmridecode.sources.bids_names import VARIANTS, BidsFile, BidsTree, Key, acquisition_key
from fmridecode.sources.folders import contents
from fmridecode.sources.listing import Findings, RunFiles, plain_label, relative_name
from fmridecode.sources.selection import chosen_tasks

_VOLUMES = (".nii.gz", ".nii")
_SURFACES = (".dtseries.nii", ".func.gii")
_KINDS = ("space", "desc", "echo", "part")
_DENOISED = re.compile(r"(?i)denoised|aroma|clean")
_PREFERENCES: tuple[Callable[[dict[str, str]], bool], ...] = (
    lambda entities: entities.get("desc", "preproc") == "preproc" and "variant" not in entities,
    lambda entities: "echo" not in entities,
    lambda entities: entities.get("part", "mag") == "mag",
    lambda entities: entities.get("space", "").startswith("MNI"),
)


def is_bids(root: Path) -> bool:
    return any(folder.name.startswith("sub-") for folder in contents(root)[0])


def has_runs(root: Path) -> bool:
    """Whether it holds a run under a BIDS name, itself or among its derivatives."""
    tops = ("", "derivatives/", "derivatives/*/", "derivatives/*/fmriprep/")
    names = (f"{t}sub-*/{s}func/sub-*_task-*_bold*" for t in tops for s in ("", "ses-*/"))
    return any(
        path.name.endswith(_VOLUMES + _SURFACES) for name in names for path in root.glob(name)
    )


def list_bids(root: Path, settings: Settings, findings: Findings) -> list[RunFiles]:
    raw = BidsTree(root)
    images = _image_tree(raw, settings, findings)
    acquisitions = _acquisitions(images, settings)
    originals = {} if images is raw else _group(_bolds(raw))
    slice_timed, early = _told_of_slice_timing(images.root), _is_early_fmriprep(images.root)
    if originals:
        tasks = {dict(key)["task"] for key in acquisitions}
        for key, files in originals.items():
            if key not in acquisitions and dict(key)["task"] in tasks:
                name = relative_name(files[0].path, root)
                findings.about(dict(key)["sub"]).warn("Skipped: it has no derivative.", name)
    runs = []
    for key, files in acquisitions.items():
        own = findings.about(dict(key)["sub"])
        if versions := _best_variants(files, settings.space):
            run = replace(
                _listed(versions, raw, images, settings.space),
                slice_timed=slice_timed,
                is_early_fmriprep=early,
                has_raw_sidecars=key in originals,
            )
            timed_alone = run.events_path and run.events_path.is_relative_to(images.root)
            if key in originals and not timed_alone:
                run = replace(run, raw=originals[key][0].path)
            runs.append(run)
            desc = versions[0].entities.get("desc", "preproc")
            if desc != "preproc" and len(versions) == 1 and "desc-" not in (settings.space or ""):
                own.warn(f"The images are desc-{desc}, since there is no desc-preproc.")
        else:
            own.warn(f"Skipped: not in space {settings.space}.", files[0].path.name)
    if not runs:
        offered = {f.entities.get("space", "native") for fs in acquisitions.values() for f in fs}
        raise InputError(
            f"{images.root} has no images in space {settings.space}. "
            f"Choose --space from: {listed(sorted(offered))}."
        )
    return runs


def _image_tree(raw: BidsTree, settings: Settings, findings: Findings) -> BidsTree:
    if settings.derivatives == raw.root:
        return raw
    if settings.derivatives is not None:
        for folder in (settings.derivatives, settings.derivatives / "fmriprep"):
            if is_bids(folder):
                return BidsTree(folder)
        raise InputError(
            f"{settings.derivatives} has no sub-* folders. "
            "Point --derivatives at the folder that fMRIPrep wrote."
        )
    top = raw.root / "derivatives"
    nearby = [
        folder
        for outer in (top, *contents(top)[0])
        for folder in (outer, outer / "fmriprep")
        if is_bids(folder) and ("fmriprep" in folder.name.lower() or _has_preprocessed(folder))
    ]
    trees = [BidsTree(folder) for folder in dict.fromkeys(nearby)]
    if _bolds(raw):  # anatomical derivatives, or those of another task, leave only the raw images
        tasks = {file.entities["task"] for file in _bolds(raw)}
        tasks = tasks.intersection(settings.tasks) or tasks
        trees = [t for t in trees if any(file.entities["task"] in tasks for file in _bolds(t))]
    if len(trees) > 1:
        options = " or ".join(f"--derivatives {tree.root}" for tree in trees)
        raise InputError(f"{raw.root} has several sets of preprocessed images. Choose {options}.")
    if not trees:
        return raw
    findings.warn(f"The preprocessed images in {trees[0].root} are used.")
    return trees[0]


def _has_preprocessed(folder: Path) -> bool:
    return any(any(folder.glob(f"sub-*/{ses}func/*preproc_bold.nii*")) for ses in ("", "ses-*/"))


def _told_of_slice_timing(root: Path) -> bool | None:
    """Whether fMRIPrep's boilerplate says that it corrected slice times; `None` without one."""
    try:
        boilerplate = " ".join(read_text(root / "logs" / "CITATION.md").split())
    except InputError:
        return None
    return "slice-time corrected" in boilerplate if boilerplate else None


def _is_early_fmriprep(root: Path) -> bool:
    """Whether it predates the StartTime that fMRIPrep now writes after slice-time correction."""
    try:
        described = json.dumps(read_json(root / "dataset_description.json"))
    except InputError:
        return False
    version = re.search(r'(?i)"fmriprep", "version": "v?(\d+)\.(\d+)\.(\d+)', described)
    return version is not None and tuple(map(int, version.groups())) < (20, 2, 4)


def _bolds(tree: BidsTree) -> list[BidsFile]:
    return [
        file
        for file in tree.with_suffix("bold", "bold_preproc")
        if file.extension in _VOLUMES + _SURFACES and {"sub", "task"} <= file.entities.keys()
    ]


def _group(files: list[BidsFile]) -> dict[Key, list[BidsFile]]:
    groups = defaultdict(list)
    for file in files:
        groups[acquisition_key(file)].append(file)
    return groups


def _acquisitions(tree: BidsTree, settings: Settings) -> dict[Key, list[BidsFile]]:
    bolds = _bolds(tree)
    if not bolds:
        raise InputError(
            f"{tree.root} has no images named sub-*_task-*_bold.nii.gz. "
            "Check the folder, or describe the runs in a manifest."
        )
    tasks = chosen_tasks({file.entities["task"] for file in bolds}, settings, tree.root)
    return _group([file for file in bolds if file.entities["task"] in tasks])


def _best_variants(files: list[BidsFile], space: str | None) -> list[BidsFile]:
    """Choose one version of an acquisition. Two would put its data on both sides of a split."""
    for word in space.replace("_", ":").split(":") if space else ():
        key, _, value = word.partition("-")
        if key not in VARIANTS:
            key, value = "space", word
        given = [(file, plain_label(file.entities.get(key, "native"))) for file in files]
        files = [file for file, label in given if label == plain_label(value)] or [
            # fMRIPrep's fsaverage5 and fsaverage6 are densities of one space.
            file
            for file, label in given
            if label[:-1] == plain_label(value) == "fsaverage"
        ]
    for kind in (_VOLUMES, _SURFACES[:1]):
        files = [file for file in files if file.extension in kind] or files
    for preferred in _PREFERENCES:
        files = [file for file in files if preferred(file.entities)] or files
    return files


def _listed(
    versions: list[BidsFile], raw: BidsTree, images: BidsTree, space: str | None
) -> RunFiles:
    bold = versions[0]
    entities = bold.entities
    run = RunFiles(
        name=relative_name(bold.path, raw.root),
        subject=entities["sub"],
        bold=tuple(file.path for file in versions),
        task=entities["task"],
        session=entities.get("ses"),
        run_label=entities.get("run"),
        variant="_".join(f"{key}-{entities[key]}" for key in _KINDS if key in entities) or "plain",
        denoised=bool(_DENOISED.search(entities.get("desc", "") + entities.get("variant", ""))),
    )
    n_files = len(versions)
    # The right hemisphere is part of the left one's version.
    versions = [file for file in versions if file.entities.get("hemi") != "R"] or versions
    if len(versions) > 1:
        shared = set.intersection(*(set(file.entities.items()) for file in versions))
        choices = [
            ":".join(f"{k}-{v}" for k, v in file.entities.items() if (k, v) not in shared)
            for file in versions
        ]
        problem = (
            f"One acquisition has several versions in {bold.path.parent}: "
            f"{listed(file.path.name for file in versions)}. Remove all but one, or choose with "
            f"{' or '.join(f'--space {choice}' for choice in choices if choice) or '--space'}."
        )
        return replace(run, problem=problem)
    if "hemi" in entities and n_files != 2 and "hemi-" not in (space or ""):
        problem = (
            f"{bold.path} lacks its other hemisphere. Restore that file, or use this side of "
            f"every run with --space {entities.get('space')}:hemi-{entities['hemi']}."
        )
        return replace(run, problem=problem)
    folder = bold.path.parent.relative_to(images.root)
    trees = (raw,) if images is raw else (raw, images)
    # Combined echoes take the events and the timing of their first echo.
    applying = {"echo": "1", **entities}
    try:
        events = [
            path for tree in trees for path in tree.inherited(folder, applying, "events", ".tsv")
        ]
        sidecars = images.inherited(folder, entities, "bold", ".json")
        if images is not raw:
            sidecars[:0] = raw.inherited(folder, applying, "bold", ".json")
        elif applying != entities:
            own = [path for path in sidecars if BidsFile.parse(path).entities == entities]
            echo = {k: v for k, v in applying.items() if k == "echo" or k not in VARIANTS}
            sidecars = sidecars if own else raw.inherited(folder, echo, "bold", ".json") + sidecars
    except InputError as error:
        return replace(run, problem=str(error))
    confounds, mask = companions(bold, images.inside(folder, *COMPANION_SUFFIXES))
    return replace(
        run,
        events=events[-1] if events else None,
        confounds=confounds,
        mask=mask if bold.extension in _VOLUMES else None,
        meshes=() if bold.extension in _VOLUMES else _meshes(bold, images, folder),
        sidecars=tuple(sidecars),
    )


def _meshes(bold: BidsFile, tree: BidsTree, folder: Path) -> tuple[Path, ...]:
    """The midthickness surfaces in the image's space, of the session or else of the subject."""
    for anat in (folder.parent / "anat", Path(folder.parts[0], "anat")):
        by_side = {
            file.entities.get("hemi"): file.path
            for file in tree.inside(anat, "midthickness")
            if file.entities.get("space", "fsnative") == bold.entities.get("space")
        }
        if by_side:
            return tuple(by_side.values())
    return ()


# Confounds from the newest generation of fMRIPrep to the oldest, then masks.
COMPANION_SUFFIXES = ("timeseries", "regressors", "bold_confounds", "mask", "bold_brainmask")


def companions(bold: BidsFile, beside: list[BidsFile]) -> tuple[Path | None, Path | None]:
    """The confounds and the brain mask of an image, among the files beside it."""
    confounds, masks = [], []
    for file in sorted(beside, key=lambda file: COMPANION_SUFFIXES.index(file.suffix)):
        entities = dict(file.entities)
        kind = entities.pop("desc", None) or file.suffix
        if (
            acquisition_key(file) != acquisition_key(bold)
            or not entities.items() <= bold.entities.items()
        ):
            continue
        if file.extension == ".tsv" and kind in ("confounds", "bold_confounds"):
            confounds.append(file.path)
        same_space = entities.get("space") == bold.entities.get("space")
        if file.extension in _VOLUMES and kind in ("brain", "bold_brainmask") and same_space:
            masks.append(file.path)
    return next(iter(confounds), None), next(iter(masks), None)
