"""Checkpoints: plain arrays and a little JSON, written whole or not at all."""

from __future__ import annotations

import json
import zipfile
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from fmridecode._runtime.files import atomic, check_format
from fmridecode.errors import InputError
from fmridecode.records import Array

_FORMAT_VERSION = 1


@dataclass
class Position:
    """How far training has come: whole epochs in `history`, and `step` batches of the next."""

    history: list[dict[str, Any]] = field(default_factory=list)
    step: int = 0
    # The epoch's summed loss, hits and samples so far.
    totals: list[float] = field(default_factory=lambda: [0.0, 0.0, 0.0])


def save_checkpoint(
    path: Path, position: Position, variables: list[Array], best_weights: list[Array]
) -> None:
    about = {"format_version": _FORMAT_VERSION, "n": len(variables), **asdict(position)}
    with atomic(path) as scratch:
        np.savez(scratch, np.array(json.dumps(about)), *variables, *best_weights)


def load_checkpoint(path: Path) -> tuple[Position, list[Array], list[Array]]:
    try:
        with np.load(path, allow_pickle=False) as stored:
            text, *arrays = (stored[f"arr_{index}"] for index in range(len(stored.files)))
        about = json.loads(str(text))
        version, count = about.pop("format_version"), about.pop("n")
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{path} is damaged ({error}). Delete it to train that fold again."
        ) from None
    check_format(version, _FORMAT_VERSION, path)
    return Position(**about), arrays[:count], arrays[count:]
