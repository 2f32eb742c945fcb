"""`simulate`: a study with known answers."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from fmridecode._runtime.outputs import require_free
from fmridecode.config.commands import listing
from fmridecode.config.simulation import SimulationSettings
from fmridecode.simulation import writing
from fmridecode.simulation.design import SimulatedStudy
from fmridecode.study.opening import PathLike


@listing(SimulationSettings)
def simulate(
    out: PathLike, *, threads: int | None = None, overwrite: bool = False, **design: Any
) -> Path:
    """Write a simulated study, with its true maps.

    Args:
        out: The folder to write.
        threads: How many runs to make at once. By default, as many as there are cores.
        overwrite: Replace an earlier simulated study in `out`.
        **design: The settings below.

    Returns:
        The folder, as an absolute path.

    Raises:
        InputError: A setting is at fault, or `out` is not empty.

    Example:
        >>> fd.simulate("noise", task="emotion", subjects=2, resolution=20, effect=0)
    """
    folder = Path(out).expanduser().absolute()
    chosen = SimulatedStudy.of(**design)
    require_free(folder, writing.RECORD, overwrite)
    writing.simulate(chosen, folder, threads)
    return folder
