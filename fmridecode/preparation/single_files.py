"""Options that name one file to write, such as `--windows`, which must never cost another file."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from fmridecode._runtime.files import atomic, sha256_of
from fmridecode.errors import InputError
from fmridecode.storage.cache import Cache
from fmridecode.study.study import Study


@contextmanager
def output_file(study: Study, path: Path, option: str) -> Iterator[Path]:
    """Yield a scratch path, which becomes `path` unless some other file has that name.

    Our own earlier output is known by its digest, of which the cache keeps a receipt.
    """
    cache = Cache.of(study.settings)
    with atomic(path, study.private_files) as scratch:
        yield scratch
        digest = sha256_of(scratch)
        if os.path.lexists(path):
            earlier = sha256_of(path) if path.is_file() and not path.is_symlink() else None
            if earlier is None or not (earlier == digest or cache.receipt(earlier).exists()):
                raise InputError(
                    f"{path} exists, and is not an unchanged output of fmridecode. Give {option} "
                    "another name, or remove the file."
                )
    # Without a receipt, the file only has to be removed before it is written again.
    with suppress(OSError):
        cache.create()
        cache.receipt(digest).parent.mkdir(exist_ok=True)
        cache.receipt(digest).touch()
