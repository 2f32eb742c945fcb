"""`fingerprint`: digests of everything but the settings that can change a task's record."""

from __future__ import annotations

import builtins
import functools
import hashlib
import site
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
from nibabel.spatialimages import SpatialImage

from fmridecode._runtime.files import sha256_of
from fmridecode.config.models import ModelFile
from fmridecode.runner.analysis import Analysis, OwnCode
from fmridecode.study.study import Study

_INSTALLED = (
    sysconfig.get_path("stdlib"),
    *site.getsitepackages(),
    site.getusersitepackages(),
    str(Path(__file__).parents[1]),
)
# The digest of the user's code after a job has run it, and what it was before.
_BEFORE_USE: dict[str, str] = {}


def fingerprint(analysis: Analysis) -> dict[str, str]:
    """A digest of each input, by its name in prose. None depends on where the data lies."""
    inputs = inputs_of(list(analysis.studies.values()))
    file = ModelFile.parse(analysis.settings.model)
    inputs["code"] = _code_digest(analysis.code), file and sha256_of(file.path)
    return {name: digest(value) for name, value in (inputs | analysis.other_inputs()).items()}


def inputs_of(studies: list[Study]) -> dict[str, Any]:
    """All that the studies' samples are made from."""
    runs = [run for study in studies for run in study.runs]
    return {
        "images": [study.checksums() for study in studies],
        "mask or mesh": [(study.space.digest, study.space.distances_digest) for study in studies],
        "events or labels": [
            repr([(event, dict(event.columns)) for event in (*run.events, *run.other_events)])
            for run in runs
        ],
        "samples": [study.samples.table.to_csv() for study in studies],
        "timing": [repr(run.timing) for run in runs],
        "confounds": [(r.confounds.values, r.confounds.censored, r.confounds.motion) for r in runs],
    }


@contextmanager
def side_effects_excused(code: OwnCode) -> Iterator[None]:
    """What code does to itself as it runs, such as fitting a masker, is no edit in a notebook."""
    before = _code_digest(code)
    try:
        yield
    finally:
        _BEFORE_USE[_digest_now(code)] = before


def _code_digest(code: OwnCode) -> str:
    now = _digest_now(code)
    return _BEFORE_USE.get(now, now)


def _digest_now(code: OwnCode) -> str:
    """A callback counts by its code and its plain options. The rest is what it has recorded."""
    steering = code.steering
    callbacks = [
        each if isinstance(each, str) else (type(each), _options_of(each))
        for each in steering.callbacks or ()
    ]
    return digest((code.model, code.loader, steering.loss, steering.optimizer, callbacks))


def _options_of(callback: Any) -> list[tuple[str, Any]]:
    attributes = getattr(callback, "__dict__", {}).items()
    return [item for item in attributes if isinstance(item[1], str | int | float | FunctionType)]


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
            own = (vars(base) for base in value.__mro__ if _is_users_class(base))
            return value.__qualname__, [m for each in own for m in each.items() if _is_written(*m)]
        case functools.cached_property():
            return [value.func]
        case MethodType():
            return value.__func__, value.__self__
        case property():
            return [value.fget]
        case SpatialImage():  # whose cache fills as it is used, as a study's do
            return value.affine, np.asanyarray(value.dataobj)
        case Study():
            return [repr(value)]
    keras = sys.modules.get("keras")
    if keras and isinstance(value, keras.Optimizer | keras.Loss):  # their pickles hold the time
        return type(value), [item for item in value.get_config().items() if item[0] != "name"]
    if hasattr(value, "__wrapped__"):  # a static method, or a cached function
        return [value.__wrapped__]
    try:
        recipe = value.__reduce_ex__(4)
    except Exception:  # a lock, an open file or the like has no content to speak of
        return [type(value)]
    if isinstance(recipe, str):
        return [recipe]
    return type(value), recipe[:3], [list(items) for items in recipe[3:5] if items]


def _is_users_class(kind: type) -> bool:
    """One from a notebook's cell has no file."""
    is_built_in = getattr(builtins, kind.__name__, None) is kind
    file = getattr(sys.modules.get(kind.__module__), "__file__", None)
    return not is_built_in and _is_users(file or "")


def _is_written(name: str, member: Any) -> bool:
    """Whether a member of a class is from its body, and not Python's own bookkeeping."""
    return isinstance(member, FunctionType) or not name.startswith(("__", "_abc_"))


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _is_users(file: str) -> bool:
    return not file.startswith(_INSTALLED)
