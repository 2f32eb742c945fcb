"""The packaged presets of the seven HCP tasks."""

from __future__ import annotations

import tomllib
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

from fmridecode.errors import InputError, did_you_mean, listed

HCP_TR_S = 0.72


@dataclass(frozen=True)
class Preset:
    conditions: list[str]
    block: int


@cache
def presets() -> dict[str, Preset]:
    text = files(__package__).joinpath("presets.toml").read_text(encoding="utf-8")
    return {task: Preset(**values) for task, values in tomllib.loads(text).items()}


def hcp_tasks(asked: list[str], as_classes: bool = False) -> list[str]:
    """The presets that `--task` names. The 21-state problem, `all`, leaves gambling out."""
    if asked == ["all"]:
        return [task for task in presets() if as_classes or task != "gambling"]
    for task in asked:
        if task not in presets():
            raise InputError(
                f"No HCP task '{task}'.{did_you_mean(task, presets())} "
                f"Choose --task from: {listed([*presets(), 'all'])}."
            )
    return asked
