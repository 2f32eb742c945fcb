"""The file of a classical decoder: named arrays, and never a pickle."""

from __future__ import annotations

import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from fmridecode._runtime.files import atomic
from fmridecode._runtime.text import require_content
from fmridecode.errors import InputError

MODEL_FILE = "model.npz"


def save_arrays(folder: Path, arrays: Mapping[str, Any], name: str = MODEL_FILE) -> Path:
    with atomic(folder / name) as scratch:
        np.savez(scratch, **arrays)
    return folder / name


@contextmanager
def stored_arrays(folder: Path, name: str = MODEL_FILE) -> Iterator[Mapping[str, Any]]:
    """An array that the block finds missing or misshapen counts as damage too."""
    require_content(path := folder / name)
    try:
        with np.load(path, allow_pickle=False) as stored:
            yield stored
    except (OSError, ValueError, KeyError, EOFError, TypeError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is damaged: {error}. Copy the result again.") from None
