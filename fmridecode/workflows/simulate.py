"""`simulate`: a study with known answers."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from fmridecode.simulation import writing
from fmridecode.simulation.design import Design
from fmridecode.study.opening import PathLike


def simulate(
    out: PathLike, *, threads: int | None = None, overwrite: bool = False, **design: Any
) -> Path:
    """Write a simulated study, and return its folder. The keywords are the command's options."""
    folder = Path(out).expanduser().absolute()
    writing.simulate(Design.of(**design), folder, threads, overwrite)
    return folder
