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


def save_arrays(folder: Path, arrays: Mapping[str, Any]) -> Path:
    with atomic(folder / MODEL_FILE) as scratch:
        np.savez(scratch, **arrays)
    return folder / MODEL_FILE


@contextmanager
def stored_arrays(folder: Path) -> Iterator[Mapping[str, Any]]:
    """An array that the block finds missing or misshapen counts as damage too."""
    require_content(path := folder / MODEL_FILE)
    try:
        with np.load(path, allow_pickle=False) as stored:
            yield stored
    except (OSError, ValueError, KeyError, EOFError, TypeError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is damaged: {error}. Copy the result again.") from None
