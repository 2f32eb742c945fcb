"""Opening users' files, and decoding the text ones however they were saved."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fmridecode.errors import InputError
from fmridecode.limits import MAX_TEXT_BYTES

_POINTERS = (b"version https://git-lfs", b"/annex/objects/")


@contextmanager
def reading() -> Iterator[None]:
    """A block or a function in which a path that the user may not reach is refused by name."""
    try:
        yield
    except PermissionError as error:
        path = Path(error.filename or ".")
        # The nearest one that can be seen is the one whose permissions are in the way.
        closed = next((each for each in (path, *path.parents) if os.path.lexists(each)), path)
        raise InputError(
            f"Cannot read {closed}: {error.strerror}. Check its permissions, or ask its owner."
        ) from None


def require_utf8(name: str | Path) -> None:
    """Refuse a name on disk that results, which are UTF-8 text, could not record."""
    if (readable := escaped(str(name))) != str(name):
        raise InputError(f"The name {readable} is not UTF-8, so it cannot be recorded. Rename it.")


def escaped(text: str) -> str:
    """With a backslash escape for each byte of a file's name that is not UTF-8."""
    return text.encode(errors="backslashreplace").decode()


def require_content(path: Path) -> int:
    """Return the size of a file that is there, readable, and more than a pointer to its content."""
    absent = "its content was not downloaded. Fetch it with `datalad get` or `git lfs pull`."
    if os.path.exists(path) and not os.path.isfile(path):
        raise InputError(f"{path} is not a file. Give the path of the file itself.")
    try:
        with reading(), path.open("rb") as stream:
            size = os.fstat(stream.fileno()).st_size
            start = stream.read(256) if size < 1024 else b""
    except InputError:
        raise
    except (OSError, ValueError) as error:
        if os.path.islink(path):
            raise InputError(f"{path} is a link to nothing: {absent}") from None
        if isinstance(error, FileNotFoundError):
            raise InputError(f"{path} does not exist. Check the path.") from None
        raise InputError(f"Cannot read {path}: {error}. Check the path.") from None
    if start.startswith(_POINTERS) or (start.startswith(b"../") and b"annex/objects/" in start):
        raise InputError(f"{path} is only a git-annex or LFS pointer: {absent}")
    return size


def check_limit(path: Path, size: int, limit: int, what: str) -> None:
    if size > limit:
        raise InputError(
            f"{path} is over the limit of {limit:,} {what}. Check that it is the right file."
        )


def read_text(path: Path) -> str:
    """The file's text with plain newlines, from UTF-8, UTF-16, UTF-32 or Windows-1252."""
    if require_content(path) > MAX_TEXT_BYTES:
        raise InputError(
            f"{path} is over the limit of {MAX_TEXT_BYTES // 2**20} MiB for a text file. "
            "Check that it is the right file."
        )
    raw = path.read_bytes()
    text, encoding = (
        (raw.decode(), "utf-8") if raw.isascii() and b"\0" not in raw else _decoded(raw)
    )
    if text is None or "\0" in text or not encoding.startswith(("utf-", "cp1252")):
        raise InputError(f"{path} is not a text file. Save it as UTF-8 text (TSV or CSV).")
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\ufeff", "").rstrip("\x1a")


def _decoded(raw: bytes) -> tuple[str | None, str]:
    from bs4 import UnicodeDammit  # slow to import, and most files are ASCII

    read = UnicodeDammit(raw, user_encodings=[json.detect_encoding(raw), "cp1252"])
    return read.unicode_markup, str(read.original_encoding)


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(read_text(path))
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}. Correct the file.") from None
    if not isinstance(content, dict):
        raise InputError(f"{path} should hold one JSON object, in braces. Correct the file.")
    return content
