"""`fingerprint`: digests of everything but the settings that can change a task's record."""

from __future__ import annotations

import hashlib
import site
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from fmridecode._runtime.files import sha256_of
from fmridecode.config.models import ModelFile
from fmridecode.runner.analysis import Analysis
from fmridecode.study.study import Study

_INSTALLED = (
    sysconfig.get_path("stdlib"),
    *site.getsitepackages(),
    site.getusersitepackages(),
    str(Path(__file__).parents[1]),
)


def fingerprint(analysis: Analysis) -> dict[str, str]:
    """A digest of each input, by its name in prose. None depends on where the data lies."""
    studies = list(analysis.studies.values())
    runs = [run for study in studies for run in study.runs]
    file = ModelFile.parse(analysis.settings.model)
    inputs = {
        "images": [study.checksums() for study in studies],
        "mask or mesh": [(study.space.digest, study.space.distances_digest) for study in studies],
        "events or labels": [
            repr([(event, dict(event.columns)) for event in (*run.events, *run.other_events)])
            for run in runs
        ],
        "samples": [study.samples.table.to_csv() for study in studies],
        "timing": [repr(run.timing) for run in runs],
        "confounds": [(r.confounds.values, r.confounds.censored, r.confounds.motion) for r in runs],
        "code": (analysis.code.model, analysis.code.loader, file and sha256_of(file.path)),
    }
    return {name: digest(value) for name, value in (inputs | analysis.other_inputs()).items()}


def digest(value: Any, within: tuple[int, ...] = ()) -> str:
    """SHA-256 of any object's content, which is the same in every process.

    `within` holds the objects that it is a part of, so that a cycle ends.
    """
    if value is None or isinstance(value, str | bytes | int | float | complex):
        content = repr(value).encode()
    elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
        content = f"{value.dtype}{value.shape}".encode() + value.tobytes()
    elif id(value) in within:
        content = b""
    else:
        parts = [digest(part, (*within, id(value))) for part in _parts(value)]
        content = "".join(sorted(parts) if isinstance(value, set | frozenset) else parts).encode()
    return hashlib.sha256(content).hexdigest()


def _parts(value: Any) -> Any:
    """What an object is made of. A pickle names functions and classes, and so misses an edit."""
    match value:
        case list() | tuple() | set() | frozenset():
            return value
        case dict():
            return value.items()
        case CodeType():
            return value.co_code, value.co_consts, value.co_names
        case FunctionType() if _is_users(value.__code__.co_filename):
            scope = value.__globals__
            used = {name: scope[name] for name in _names_in(value.__code__) if name in scope}
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            return value.__code__, value.__defaults__, value.__kwdefaults__, cells, used
        case FunctionType():
            return value.__module__, value.__qualname__, getattr(value, "__wrapped__", None)
        case ModuleType():
            file = getattr(value, "__file__", None)
            return value.__name__, file and _is_users(file) and sha256_of(Path(file))
        case type():
            members = (member for base in value.__mro__ for member in vars(base).values())
            return value.__qualname__, [m for m in members if isinstance(m, FunctionType)]
        case Study():  # whose caches fill as it is used
            return [repr(value)]
    try:
        return type(value), value.__reduce_ex__(4)[:3]
    except Exception:  # a lock, an open file or the like has no content to speak of
        return [type(value)]


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _is_users(file: str) -> bool:
    return not file.startswith(_INSTALLED)
