"""Finding a job's folder, and the settings that it was begun with."""

from __future__ import annotations

import itertools
from pathlib import Path

from fmridecode._runtime.files import file_name, numbered
from fmridecode.config.loading import inherit, load_settings
from fmridecode.config.models import CLASSICAL, ModelFile
from fmridecode.config.settings import Settings
from fmridecode.errors import InputError
from fmridecode.results.records import FORMAT_VERSION
from fmridecode.results.workspace import Workspace


def usual_out(settings: Settings, command: str = "train") -> Path:
    name = settings.task or (settings.data.stem if settings.data else "study")
    kind = settings.model if settings.model in CLASSICAL else settings.cnn
    kind = kind if command == "train" else command
    return Path("results", file_name(f"{name}-{kind}")).absolute()


def last_unfinished(settings: Settings, command: str = "train") -> Path:
    earlier = itertools.takewhile(Path.exists, numbered(usual_out(settings, command)))
    if not (unfinished := [out for out in earlier if Workspace(out).job()]):
        raise InputError(
            "There is no unfinished job in results/ to resume. Name its folder with --out."
        )
    return unfinished[-1]


def as_begun(settings: Settings, workspace: Workspace, finished: bool) -> Settings:
    """The settings of the job to resume, which those given now may repeat but not change."""
    fixed = set(settings.outcome())
    if finished:
        begun = load_settings(workspace.out / "config.toml").outcome()
        fixed -= {"split"} if settings.split == "auto" else set()
    elif (job := workspace.job()) is not None:
        if job.format_version != FORMAT_VERSION:
            raise InputError(
                f"The job in {workspace.out} was begun by another release, whose folds would not "
                "match this one's. Finish it with that release, or start again in another --out."
            )
        begun = job.settings
    elif settings.resume and not (settings.data or settings.servers or settings.task):
        raise InputError(f"{workspace.out} holds no job to resume. Check --out.")
    else:
        return settings
    conflict = f"Cannot resume {workspace.out} with changed settings"
    fix = "Restore them, or start again in another --out."
    resumed = inherit(settings, begun, fixed, conflict, fix)
    if ModelFile.parse(resumed.model) and "model" not in settings.given() and not finished:
        raise InputError(f"To let its code run, repeat --model {resumed.model}.")
    return resumed
