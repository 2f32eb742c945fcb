"""The types of the settings' values, and the ways in which users may write each."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import unquote_to_bytes

from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer, PositiveInt

from fmridecode._runtime.text import escaped
from fmridecode.config.models import ModelFile
from fmridecode.limits import MAX_LAG_SECONDS

SUBJECT = "{subject}"
# How a model RDM starts that is made from a column of the samples, and is no file.
COLUMN = "column:"


def split_names(value: Any) -> Any:
    if isinstance(value, str):
        value = value.split(",")
    elif isinstance(value, int | float):
        value = [value]
    if not hasattr(value, "__iter__"):
        return value
    return [str(name).strip() for name in value if str(name).strip()]


def _several(value: Any) -> Any:
    return [value] if isinstance(value, str | os.PathLike) else value


def _joined(value: Any) -> Any:
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else value


# A plus that joins two labels, unlike those of CS+ and +$5.
_PLUS = re.compile(r"\s\+\s|(?<=[^+\s])\s*\+\s*(?=[^+\s])")


def _renames(value: Any) -> Any:
    """Accept `left = lh + lf`, several of those, or a table of new names to old ones."""
    if isinstance(value, str):
        value = [value]
    if isinstance(value, list | tuple):
        rules = [rule.partition("=") for text in value for rule in str(text).split(",")]
        if not all(new.strip() and old.strip() for new, _, old in rules):
            raise ValueError("write each rule as NEW=OLD+OLD, such as left=lh+lf")
        merged: dict[str, list[str]] = {}
        for new, _, old in rules:
            merged.setdefault(new.strip(), []).extend(_PLUS.split(old))
        return merged
    if isinstance(value, dict):
        return {
            new: _PLUS.split(old) if isinstance(old, str) else old for new, old in value.items()
        }
    return value


def _filters(value: Any) -> Any:
    """Accept `phase=cue,probe`, several of those, or a table of columns to their values."""
    if isinstance(value, str):
        value = [value]
    if isinstance(value, list | tuple):
        rules = [str(text).partition("=")[::2] for text in value]
    elif isinstance(value, dict):
        rules = list(value.items())
    else:
        return value
    merged: dict[str, list[str]] = {}
    for column, kept in rules:
        if not (str(column).strip() and split_names(kept)):
            raise ValueError("write each as COLUMN=A,B, such as phase=cue,probe")
        merged.setdefault(str(column).strip(), []).extend(split_names(kept))
    return merged


def filters_text(flag: str, filters: Mapping[str, Sequence[str]]) -> str:
    """As the command line has them."""
    return " ".join(f"{flag} {column}={','.join(values)}" for column, values in filters.items())


def _lags(value: Any) -> Any:
    """Accept `-4:16`, or the two numbers."""
    ends = value.replace("\u2212", "-").split(":") if isinstance(value, str) else value
    if not isinstance(ends, list | tuple) or len(ends) != 2:
        raise ValueError("write it as FROM:TO in seconds, such as --lags=-4:16")
    return ends


def _ascending(ends: tuple[float, float]) -> tuple[float, float]:
    if ends[0] > ends[1]:
        raise ValueError("the first lag must not come after the last")
    return ends


def _lower(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


def is_own(path: Path | None) -> bool:
    """Whether the path stands for a file of each subject."""
    return path is not None and SUBJECT in str(path)


def as_path(value: Any) -> Any:
    """A path from text, which is a `file://` address where `_as_text` had to make it one."""
    if not isinstance(value, str):
        return value
    if value.startswith("file:///"):
        return Path(os.fsdecode(unquote_to_bytes(value.removeprefix("file://"))))
    return Path(value).expanduser()


def is_column(value: Any) -> bool:
    return isinstance(value, str) and value.startswith(COLUMN)


def _model_rdms(value: Any) -> Any:
    """Files, and `column:NAME`. Text with commas is several, unless a file has that name."""
    if not isinstance(given := _several(value), list | tuple):
        return value
    parts = (
        [each] if not isinstance(each, str) or os.path.exists(each) else split_names(each)
        for each in given
    )
    return [each if is_column(each) else as_path(each) for part in parts for each in part]


def _as_text(path: Path) -> str:
    """TOML and JSON cannot hold a name that is not UTF-8, as on old file servers."""
    return str(path) if escaped(str(path)) == str(path) else path.as_uri()


def _shard(text: str) -> str:
    match = re.fullmatch(r"(\d{1,9})/(\d{1,9})", text)
    if match is None or not 1 <= int(match[1]) <= int(match[2]):
        raise ValueError("write it as I/N with I from 1 to N, as in 3/8")
    return text


def _absolute(path: Path) -> Path:
    # Links are not followed: a DataLad file is known by the name of its link.
    return Path(os.path.abspath(path.expanduser()))


def _model(text: str) -> str:
    file = ModelFile.parse(text)
    return str(ModelFile(_absolute(file.path), file.function)) if file else text.lower()


def _shrinkage(value: Any) -> Any:
    """One message, where each member of the union would give its own."""
    if _lower(value) in ("auto", "tuned"):
        return value.lower()
    with suppress(TypeError, ValueError):
        if 0 <= float(value) <= 1 and not isinstance(value, bool):
            return float(value)
    raise ValueError("it should be auto, tuned, or a share from 0 to 1")


def _unit(name: str) -> str:
    """Our own units are known in any case, and a column keeps the user's spelling."""
    if not name.strip():
        raise ValueError("it needs a unit, or the name of a column")
    is_ours = name.lower() in ("auto", "subject", "group", "family", "session", "run", "time")
    return name.lower().replace("family", "group") if is_ours else name


Names = Annotated[list[str], BeforeValidator(split_names)]
Counts = Annotated[list[PositiveInt], BeforeValidator(split_names)]
Location = Annotated[
    Path,
    BeforeValidator(as_path),
    AfterValidator(_absolute),
    PlainSerializer(_as_text, when_used="json"),
]
Locations = Annotated[list[Location], BeforeValidator(_several)]
ModelRdms = Annotated[
    list[Annotated[str, Field(pattern=f"^{COLUMN}.")] | Location], BeforeValidator(_model_rdms)
]
_Lag = Annotated[float, Field(ge=-MAX_LAG_SECONDS, le=MAX_LAG_SECONDS)]
Lags = Annotated[tuple[_Lag, _Lag], BeforeValidator(_lags), AfterValidator(_ascending)]
Joined = Annotated[str, BeforeValidator(_joined)]
Filters = Annotated[dict[str, Names], BeforeValidator(_filters)]
Renames = Annotated[dict[str, Names], BeforeValidator(_renames)]
Unit = Annotated[str, AfterValidator(_unit)]
ModelName = Annotated[str, AfterValidator(_model)]
Shard = Annotated[str, AfterValidator(_shard)]
Share = Annotated[float, Field(ge=0, lt=1)]
Shrinkage = float | Literal["auto"]
ShrinkageOrTuned = Annotated[Shrinkage | Literal["tuned"], BeforeValidator(_shrinkage)]
Delay = Annotated[float, Field(ge=-60, le=60)]
Fwhm = Annotated[float, Field(ge=0, le=100)]
AnyCase = BeforeValidator(_lower)
