"""Writing files so that a reader finds the whole of one or none of it."""

from __future__ import annotations

import csv
import errno
import hashlib
import itertools
import json
import os
import re
import secrets
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, TextIO

from fmridecode._runtime.privacy import restrict
from fmridecode.errors import InputError

PARTIAL_PREFIX = ".partial-"
PLAIN_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
# File systems allow 255, of which our prefixes and suffixes take the rest.
_LONGEST_NAME_BYTES = 229
_FORMULA = re.compile(r"'*[=+\-@]")
_JSON_LIST_OF_NUMBERS = re.compile(r"\[\n([-+.,e\d\s]+)\]")
_tsv_writer = partial(csv.writer, delimiter="\t", lineterminator="\n")
# Windows takes these for devices, whatever their ending.
_DEVICE = r"^(?=(?i:con|prn|aux|nul|com\d|lpt\d) *(\.|$))."


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn the operating system's refusal to write under `path` into a message with a fix."""
    try:
        yield
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        cause = "the disk or your quota is full" if full else error.strerror or str(error)
        fix = "Free some space, or choose" if full else "Choose"
        raise InputError(
            f"Cannot write {path}: {cause}. {fix} another place with --out or --cache."
        ) from error


@contextmanager
def atomic(path: Path, sources: Collection[Path] = ()) -> Iterator[Path]:
    """Yield a scratch path with the same ending, which becomes `path` if the block succeeds.

    From its first byte on, the file is no more readable than the `sources` that it is made from.
    """
    scratch = path.with_name(f"{PARTIAL_PREFIX}{secrets.token_hex(4)}-{path.name}")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            if sources:
                scratch.touch()
                restrict(scratch, sources)
            yield scratch
            os.replace(scratch, path)
        finally:
            with suppress(OSError):
                scratch.unlink()


def write_text(path: Path, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8", errors="backslashreplace")


def write_json(path: Path, content: Any) -> None:
    """Indented, but with each list of numbers on one line."""
    text = json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False)
    text = _JSON_LIST_OF_NUMBERS.sub(lambda match: f"[{' '.join(match[1].split())}]", text)
    write_text(path, text + "\n")


def write_tsv(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    write_cells(path, header, (map(cell_text, row) for row in rows))


def write_cells(path: Path, header: Sequence[str], rows: Iterable[Iterable[str]]) -> None:
    """Rows that have been through `cell_text`."""
    with atomic(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as stream:
        _tsv_writer(stream).writerows(itertools.chain([map(cell_text, header)], rows))


def stream_tsv(stream: TextIO, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    _tsv_writer(stream).writerows(map(cell_text, row) for row in itertools.chain([header], rows))


def cell_text(value: Any) -> str:
    if value is None or value != value:
        return "n/a"
    if isinstance(value, float):
        # A large value, such as a timestamp, may vary only in its last digits.
        return f"{value:.8g}" if abs(value) < 1e5 else f"{value:.15g}"
    if not isinstance(value, str):
        return str(value)
    # A spreadsheet would run this cell as a formula; an apostrophe keeps it text.
    return f"'{value}" if _FORMULA.match(value) and not PLAIN_NUMBER.fullmatch(value) else value


def unguarded(cell: str) -> str:
    """Undo the apostrophe that `write_tsv` puts before text that looks like a formula."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def file_name(text: str, stands_alone: bool = False) -> str:
    """A user's label as a file name: distinct for distinct labels, and inside its folder.

    One that `stands_alone` has nothing before it, and only an ending after it.
    """
    unsafe = r'[\x00-\x1f<>:"/\\|?*%]|^[.\-]|[. ]$'
    unsafe += f"|{_DEVICE}" if stands_alone else ""
    name = re.sub(unsafe, lambda match: f"%{ord(match[0]):02X}", text)
    if len(os.fsencode(name)) <= _LONGEST_NAME_BYTES:
        return name
    return f"{name[:40]}-{hashlib.sha256(os.fsencode(text)).hexdigest()[:12]}"


def check_format(version: Any, known: int, where: object) -> None:
    """Refuse stored data whose format version this release does not know."""
    if type(version) is not int or version < 1:
        raise InputError(f"{where} has no valid format version. Write it again with fmridecode.")
    if version > known:
        raise InputError(
            f"{where} has format version {version}, and this release reads up to {known}. "
            "Upgrade fmridecode to open it."
        )


def sha256_of(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def numbered(path: Path) -> Iterator[Path]:
    """`name`, `name-2`, `name-3` and so on."""
    yield path
    yield from (path.with_name(f"{path.name}-{number}") for number in itertools.count(2))


def fresh_folder(path: Path) -> Path:
    """Create the first of `numbered(path)` that is not there. Two jobs never get the same one."""
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        for candidate in numbered(path):
            with suppress(FileExistsError):
                candidate.mkdir()
                break
    return candidate
