"""Writing several files into a folder as one step, with no loss of anything that is not ours."""

from __future__ import annotations

import os
import secrets
import shutil
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from fmridecode._runtime.files import PARTIAL_PREFIX, writing
from fmridecode._runtime.inventory import Inventory, checksum, files_in, free_aside, set_aside
from fmridecode._runtime.privacy import OWNER_ONLY, restrict
from fmridecode._runtime.progress import log
from fmridecode._runtime.text import reading
from fmridecode.errors import InputError


@reading()
def require_free(folder: Path, mark: str, overwrite: bool) -> None:
    """Only a folder that holds `mark`, and so is ours, may be overwritten, and only when asked."""
    ours = (folder / mark).exists()
    is_empty = folder.is_dir() and all(p.name.startswith(PARTIAL_PREFIX) for p in folder.iterdir())
    if folder.exists() and not is_empty and not (ours and overwrite):
        fix = ", or add --overwrite to replace it" if ours else ""
        raise InputError(f"{folder} already exists and is not empty. Choose another --out{fix}.")


@contextmanager
def replacing(
    folder: Path,
    writer: str,
    sources: Collection[Path] = (),
    unlisted: Sequence[str] = (),
    keep_edits: bool = False,
) -> Iterator[Path]:
    """Yield a scratch folder, whose files replace the writer's earlier ones if the block succeeds.

    Earlier files that nobody has changed are deleted. Whatever else is in the way moves to
    `earlier/`, and the rest of the folder stays.

    Args:
        folder: Where the files go.
        writer: The name of their inventory.
        sources: The files that they are made from, and are no more readable than.
        unlisted: Patterns of what a release without inventories wrote, which moves aside too.
        keep_edits: Leave an edited file in its place, and write ours beside it as `NAME.new.EXT`.
    """
    is_new = not folder.exists()
    scratch = (folder.parent if is_new else folder) / f"{PARTIAL_PREFIX}{secrets.token_hex(4)}"
    fresh = scratch / "new"
    with writing(folder):
        scratch.mkdir(OWNER_ONLY, parents=True)
        try:
            fresh.mkdir()
            yield fresh
            checksums = {name: checksum(fresh / name) for name in files_in(fresh)}
            earlier = Inventory(folder, writer)
            edited = earlier.delete_untouched()
            if keep_edits:
                checksums = _beside_edits(fresh, checksums, earlier, edited)
                stale = []
            elif unlisted and not earlier.path.exists():
                stale = files_in(folder, *unlisted)
            else:
                stale = edited
            Inventory(fresh, writer).save(checksums)
            restrict(fresh, sources)
            if is_new and not folder.exists():
                os.rename(fresh, folder)
            else:
                _merge(fresh, earlier, stale)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


def _beside_edits(
    fresh: Path, checksums: dict[str, str], earlier: Inventory, edited: list[str]
) -> dict[str, str]:
    """Rename the fresh versions of edited files, or drop those that have nothing new."""
    checksums = dict(checksums)
    for name in checksums.keys() & edited:
        if checksums[name] == earlier.checksums[name]:
            (fresh / name).unlink()
            continue
        beside = Path(name).with_suffix(f".new{Path(name).suffix}").as_posix()
        os.rename(fresh / name, fresh / beside)
        checksums |= {beside: checksums[name], name: earlier.checksums[name]}
        log.warning("%s was edited, and is kept. Ours is %s.", earlier.folder / name, beside)
    return checksums


def _merge(fresh: Path, earlier: Inventory, stale: list[str]) -> None:
    folder, names = earlier.folder, files_in(fresh)
    in_the_way = [name for name in names if name != earlier.path.name]
    set_aside(folder, dict.fromkeys(stale + in_the_way), free_aside(folder))
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        os.replace(fresh / name, folder / name)
