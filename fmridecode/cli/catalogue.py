"""The list of commands. Only the one that runs is imported and built, so `--help` is quick."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cache
from importlib import import_module
from typing import Any

import typer
from typer.core import TyperGroup

from fmridecode.analyses.catalogue import OF_RESULTS, QUESTIONS
from fmridecode.cli.help import Sectioned

# Each command's module in this package, and its line in the list.
_COMMANDS = {
    **{
        name: ("questions", question.summary) for name, question in (QUESTIONS | OF_RESULTS).items()
    },
    "inspect": ("data", "Show what was found and how it will be cut, from headers and text files."),
    "simulate": ("data", "Write a simulated study, with its true maps."),
    "prepare": ("data", "Clean the runs into the cache, ahead of training."),
    "evaluate": (
        "trained_models",
        "Score a trained model on labelled runs; by default, its own test runs.",
    ),
    "predict": (
        "predict",
        "Apply a trained model to runs, maps or a study, with or without labels; or live.",
    ),
    "explain": ("trained_models", "Write a brain map per class, and add the maps to the report."),
    "compare": (
        "trained_models",
        "Compare results that were tested on the same samples, pair by pair.",
    ),
    "report": ("questions", "Build a result's page, figures and methods again."),
    "models": ("trained_models", "List the built-in networks and their sizes."),
    "export": ("data", "Write the cleaned study as an LMDB store, which --data then takes."),
    "serve": ("data", "Clean the study, then serve it to 'train --from' until Ctrl-C."),
    "keys": ("data", "Make the CURVE keys that a feed between machines needs."),
    "speed": ("data", "Measure how fast a local or remote flow delivers batches."),
    "cache": ("data", "Show or clear the cache of cleaned runs."),
}


class Catalogue(TyperGroup):
    def __init__(self, **options: Any) -> None:
        options["commands"] = _OnDemand()
        super().__init__(**options)

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in _COMMANDS.items()])


class _OnDemand(Mapping[str, Any]):
    def __getitem__(self, name: str) -> Any:
        return _built(name)

    def __iter__(self) -> Iterator[str]:
        return iter(_COMMANDS)

    def __len__(self) -> int:
        return len(_COMMANDS)


@cache
def _built(name: str) -> Any:
    module, summary = _COMMANDS[name]
    alone = typer.Typer(add_completion=False, rich_markup_mode=None)
    commands = import_module(f"fmridecode.cli.{module}")
    function = commands.command_for(name) if name in QUESTIONS else getattr(commands, name)
    alone.command(name, cls=Sectioned, short_help=summary)(function)
    return typer.main.get_command(alone)
