"""Gives commands their options, from the declarations of the settings."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Annotated, Any, TypeVar

import typer

from fmridecode.config.commands import Choice, chosen_options
from fmridecode.config.panels import Option

F = TypeVar("F", bound=Callable[..., Any])


def taking(*choices: Choice) -> Callable[[F], F]:
    """Give a command options, which it receives in its `**options`."""
    ordered = [option for option in chosen_options(*choices) if option.spelling]

    def decorate(command: F) -> F:
        own = inspect.signature(command, eval_str=True).parameters.values()
        parameters = [p for p in own if p.kind is not p.VAR_KEYWORD]
        parameters += map(_parameter, ordered)
        command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {p.name: p.annotation for p in parameters}
        return command

    return decorate


def given(options: dict[str, Any]) -> dict[str, Any]:
    stated = {name: value for name, value in options.items() if value is not None and value != []}
    if "servers" in stated:
        stated["servers"] = ",".join(stated["servers"])
    return stated


def _parameter(option: Option) -> inspect.Parameter:
    # Values stay text here, so that flags and files are checked by one set of rules.
    kind = (list[str] if option.repeats else str if option.metavar else bool) | None
    default = {"true": "on", "false": ""}.get(option.default, option.default)
    text = option.help + (" May be repeated." if option.repeats else "")
    info = typer.Option(
        option.spelling,
        metavar=option.metavar,
        help=f"{text} Default: {default}." if default else text,
        rich_help_panel=option.panel or None,
        show_default=False,
    )
    return inspect.Parameter(
        option.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind, info]
    )
