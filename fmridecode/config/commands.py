"""Which settings each command takes. Its flags and its function's help both follow from this."""

from __future__ import annotations

import inspect
import textwrap
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, TypeAlias, TypeVar

from fmridecode.config.panels import DATA, EXECUTION, Option, Panel, options_of
from fmridecode.config.settings import (
    OPTIONS,
    CacheSettings,
    CleaningSettings,
    FeedSettings,
    Group,
    SourceSettings,
    WindowSettings,
)

F = TypeVar("F", bound=Callable[..., Any])
# A setting's name, a group or a panel of settings, or an `Option` of the command's own, which
# replaces an earlier one of its name.
Choice: TypeAlias = "str | type[Group] | Panel | Option | tuple[Choice, ...]"

SETTINGS_HEADING = "Settings, which are keywords:"

CONFIG = Option("config", "FILE", "A TOML file of settings. Those given here override it.")
OUT = (
    Option("out", "DIR", "Where to write."),
    Option("overwrite", None, "Replace what is there.", flag="--overwrite"),
)
OWN_LAYERS = Option(
    "model", "FILE.py:FUNCTION", "Import this file first, if the net has layers of your own."
)
STUDY = (CONFIG, SourceSettings, WindowSettings, CleaningSettings, CacheSettings)
# What a saved result takes of a new person.
OWN_SAMPLES = (
    replace(OPTIONS["own_data"], help=OPTIONS["own_data"].help.partition(": ")[2].capitalize()),
    *(replace(OPTIONS[name], default="the result's") for name in ("calibrate", "hyperalign_on")),
)
SPARK = ("strategy", "workers", "master")

# What the runner gives every question.
RUNNING = (FeedSettings, SPARK, OUT, "resume", "shard", "report", "anatomy")
EXPLAIN = (
    DATA,
    ("conditions", "where", "rename", "label_column", "hrf_delay", "merge_gap", "tr", "units"),
    ("confounds", "scrub", "censor", "motion_format", "batch_size"),
    OWN_SAMPLES,
    FeedSettings,
    CacheSettings,
    OWN_LAYERS,
)
EVALUATE = (EXPLAIN, SPARK, OUT, "report")
PREDICT_RUN = (
    Option(
        "confounds",
        "FILE",
        "One run's confounds, or none; for a study, as in 'train'.",
        "found beside the image",
    ),
    Option("events", "FILE", "One run's events: to score its episodes, or to estimate its betas."),
    ("tr", "units", "motion_format", OWN_SAMPLES, CacheSettings, OWN_LAYERS, OUT),
)
PREDICT = (EXPLAIN, PREDICT_RUN)


def chosen_options(*choices: Choice) -> list[Option]:
    """Each option once. The panel of where it runs comes last."""
    options = {option.name: option for option in _options(choices)}
    return sorted(options.values(), key=lambda option: option.panel == EXECUTION.title)


def names_taken(*choices: Choice) -> set[str]:
    return {option.name for option in _options(choices)}


def listing(*choices: Choice) -> Callable[[F], F]:
    """End a function's docstring with the settings that it takes as keywords."""

    def decorate(function: F) -> F:
        left_out = inspect.signature(function).parameters
        panels: dict[str, list[str]] = {"": []}
        for option in chosen_options(*choices):
            if option.name not in left_out:
                panels.setdefault(option.panel, []).append(_entry(option))
        lines = [inspect.cleandoc(function.__doc__ or ""), "", SETTINGS_HEADING]
        for title, entries in panels.items():
            lines += ["", f"  {title}", *entries] if title else entries
        function.__doc__ = "\n".join(lines)
        return function

    return decorate


def _entry(option: Option) -> str:
    default = {"true": "True", "false": "False"}.get(option.default, option.default)
    text = f"{option.name} ({option.metavar or 'bool'}): {option.help}"
    text += f" Default: {default}." if default else ""
    return textwrap.fill(
        text, 92, initial_indent=" " * 4, subsequent_indent=" " * 8, break_on_hyphens=False
    )


def _options(choice: Choice) -> Iterator[Option]:
    match choice:
        case str():
            yield OPTIONS[choice]
        case Option():
            yield choice
        case Panel():
            yield from (option for option in OPTIONS.values() if option.panel == choice.title)
        case tuple():
            for each in choice:
                yield from _options(each)
        case _:
            yield from options_of(choice)
