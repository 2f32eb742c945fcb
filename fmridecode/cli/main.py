"""The `fmridecode` command, and its exit statuses."""

from __future__ import annotations

import atexit
import gc
import io
import os
import sys
from typing import Annotated, NoReturn

import typer

from fmridecode import __version__
from fmridecode._runtime.keras_import import runs_one_job
from fmridecode._runtime.progress import announced, printable
from fmridecode._runtime.signals import Terminated, on_sigterm, terminate
from fmridecode._runtime.text import reading
from fmridecode.cli.catalogue import Catalogue
from fmridecode.errors import FmridecodeError, InputError

_OBJECTS_BETWEEN_COLLECTIONS = 20_000

app = typer.Typer(
    cls=Catalogue,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"max_content_width": 100, "help_option_names": ["-h", "--help"]},
)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"fmridecode {__version__}")
        raise typer.Exit


@app.callback()
def _top(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Tell from task fMRI what a person was doing.

    \b
    Example: fmridecode train --task motor --cnn 3d
    """


def main() -> None:
    runs_one_job.set()
    _tune_process()
    if isinstance(sys.stdout, io.TextIOWrapper):  # a label that a terminal cannot show is no fault
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with announced(), on_sigterm(terminate), reading():
            app(prog_name="fmridecode")
    except FmridecodeError as error:
        _leave(f"Error: {error}", 2 if isinstance(error, InputError) else 1)
    except MemoryError as error:
        general = "Use a coarser --resolution, a smaller --mask, or fewer runs."
        _leave(f"Error: out of memory. {getattr(error, '__notes__', [general])[0]}", 1)
    except Terminated:
        _leave("Stopped by SIGTERM.", 143)


def _tune_process() -> None:
    """Settings of the whole process, which the command may change and the library may not."""
    # Before numpy loads it: OpenBLAS's threads spin as they start, and we never use them.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports make many objects and no garbage, and at exit none is worth looking for.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)


def _leave(message: str, status: int) -> NoReturn:
    print(printable(message), file=sys.stderr)
    sys.exit(status)
