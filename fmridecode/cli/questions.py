"""The commands that ask a question. Each is its Python function, and a summary of its result."""

from __future__ import annotations

import shlex
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

import typer

from fmridecode.analyses.catalogue import QUESTIONS, open_result
from fmridecode.analyses.group import OPTIONS as GROUP_OPTIONS, group as test_group
from fmridecode.cli import options as opt
from fmridecode.cli.printing import say, table, where

_MOST_ROWS = 20


def command_for(name: str) -> Callable[..., None]:
    question = QUESTIONS[name]
    package = import_module(f"fmridecode.analyses.{question.package}")

    @opt.taking(package.OPTIONS)
    def command(**options: Any) -> None:
        result = getattr(package, name)(**opt.given(options))
        if result is None:
            say("This worker has finished. The chief writes the result.")
        elif isinstance(result, Path):
            part = f"Fold {options['fold']}" if options.get("fold") else f"Share {options['shard']}"
            gather = f"fmridecode {name} --resume --out {shlex.quote(str(result))}"
            say(f"{part} is done. When all are, gather them with: {gather}")
        else:
            _summary(result)

    command.__doc__ = f"{question.summary}\n\n\b\nExample: fmridecode {name} {question.example}"
    return command


@opt.taking(GROUP_OPTIONS)
def group(
    result: Annotated[
        Path, typer.Argument(metavar="RESULT", help="A result with a score for each subject.")
    ],
    other: Annotated[
        Path | None,
        typer.Argument(metavar="[OTHER]", help="Another analysis of the same people, to subtract."),
    ] = None,
    **options: Any,
) -> None:
    """Test the subjects' scores between groups, against behaviour, or in pairs.

    \b
    Example: fmridecode group results/motor-rois --between diagnosis
    """
    _summary(test_group(result, other, **opt.given(options)))


def report(
    result: Annotated[Path, typer.Argument(metavar="RESULT", help="The folder of any question.")],
    anatomy: Annotated[
        Path | None, typer.Option(metavar="IMAGE", help="A 3D image to draw the maps on.")
    ] = None,
) -> None:
    """Build a result's page, figures and methods again.

    \b
    Example: fmridecode report results/motor-3d
    """
    say(f"Report: {open_result(result).on_anatomy(anatomy).write_report()}")


def _summary(result: Any) -> None:
    header, rows = result.score_table(_MOST_ROWS)
    if rows:
        say()
        table(header, rows)
    say("\n" + "\n".join(result.verdict() + result.test_details()))
    where(result.folder)
    for remark in result.remarks():
        say(remark)
