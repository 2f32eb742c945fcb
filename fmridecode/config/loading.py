"""Settings from a TOML file and from flags, and back to TOML."""

from __future__ import annotations

import os
import tomllib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, TypeVar

import tomli_w
from pydantic import ValidationError

from fmridecode._runtime.text import read_text
from fmridecode.config.migration import migrated
from fmridecode.config.models import ModelFile
from fmridecode.config.sample_kinds import IDLE, check_applicable
from fmridecode.config.settings import PATHS, FeedSettings, Group, Settings
from fmridecode.errors import InputError, did_you_mean

G = TypeVar("G", bound=Group)

_SOURCES = {"data", "servers"}


def load_settings(config: str | os.PathLike[str] | None = None, **flags: Any) -> Settings:
    """Flags override the file. A flag that is `None` was not given."""
    values = _read(Path(config)) if config is not None else {}
    given = {name: value for name, value in flags.items() if value is not None}
    if given.keys() & _SOURCES:  # one source of data replaces the other
        values = {name: value for name, value in values.items() if name not in _SOURCES}
    return validated(values | given)


def validated(values: Mapping[str, Any], where: object = None) -> Settings:
    settings = checked(Settings, values, where)
    check_applicable(settings)
    return settings


def checked(group: type[G], values: Mapping[str, Any], where: object = None) -> G:
    try:
        return group.model_validate(values)
    except ValidationError as error:
        faults = {
            str(fault["loc"][0]): _describe(fault, group) for fault in reversed(error.errors())
        }
        prefix = f"{where}: " if where else ""
        raise InputError(prefix + " ".join(reversed(faults.values()))) from None


def to_toml(settings: Settings) -> str:
    """Everything that repeats a run. Where it was written, and on what machine, is left out."""
    values = settings.outcome() | (settings.values(FeedSettings) if settings.servers else {})
    values = {name: value for name, value in values.items() if name not in IDLE[settings.samples]}
    values["tune"] = {name: choices for name, choices in values["tune"].items() if choices}
    unset = "".join(f"# {name} is not set\n" for name, value in values.items() if value is None)
    return unset + "\n" + tomli_w.dumps({k: v for k, v in values.items() if v is not None})


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def differences(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> list[str]:
    """Name each of our settings that has another value among theirs."""
    return [
        f"{name} ({flag(name)}) is {value!r} here and {theirs[name]!r} there"
        for name, value in ours.items()
        if name in theirs and theirs[name] != value
    ]


def inherit(
    ours: Settings, theirs: Mapping[str, Any], fixed: Collection[str], conflict: str, fix: str
) -> Settings:
    """What we stated, over the settings of a store, a server, a model or an earlier job.

    Those that they have `fixed` can only be repeated. If one differs, `conflict` begins the
    message and `fix` ends it.
    """
    given = ours.given()
    if changed := differences({k: v for k, v in given.items() if k in fixed}, theirs):
        raise InputError(f"{conflict}: {'; '.join(changed)}. {fix}")
    if given.get("samples", kind := theirs.get("samples", "windows")) != kind:
        idle = {*IDLE[kind], *IDLE[ours.samples]}
        theirs = {name: value for name, value in theirs.items() if name not in idle}
    return validated({**theirs, **given})


def _read(path: Path) -> dict[str, Any]:
    try:
        content = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}. Correct that line.") from None
    values = migrated({name.replace("-", "_"): value for name, value in content.items()}, path)
    for name in PATHS & values.keys():
        values[name] = _beside(path, values[name])
    if isinstance(model := values.get("model"), str) and ModelFile.parse(model):
        values["model"] = str(_beside(path, model))
    checked(Settings, values, path)
    return values


def _beside(file: Path, value: Any) -> Any:
    if isinstance(value, list):
        return [_beside(file, each) for each in value]
    return file.parent / Path(value).expanduser() if isinstance(value, str) else value


def _describe(fault: Mapping[str, Any], group: type[Group]) -> str:
    name = str(fault["loc"][0])
    if fault["type"] == "extra_forbidden":
        unknown = str(fault["loc"][-1])
        table: Any = group if len(fault["loc"]) == 1 else group.model_fields[name].annotation
        known = table.model_fields
        return f"There is no setting '{unknown}'.{did_you_mean(unknown, known)}"
    reason = fault["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    return f"The setting {name} ({flag(name)}) cannot be {fault['input']!r}: {reason}."
