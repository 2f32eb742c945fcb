"""Moving a whole result into its folder, in steps that can be repeated from any point."""

from __future__ import annotations

import os
import secrets
import shutil
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel

from fmridecode._runtime.files import PARTIAL_PREFIX, write_text, writing
from fmridecode._runtime.inventory import Inventory, checksum, files_in, free_aside, set_aside
from fmridecode._runtime.privacy import restrict
from fmridecode.results.folder import BY_SUBJECT, METRICS, REPORT, REPORT_FILES, RESULT, UNFINISHED
from fmridecode.results.records import parsed

_PLAN = "publishing.json"
# What releases without inventories wrote. It cannot be told from a user's edit, and moves aside.
_UNLISTED = (
    *REPORT_FILES,
    "split_samples.tsv",
    "permutations.tsv",
    *(f"{folder}/*" for folder in ("figures", "tensorboard", "fold-[0-9]*/**", "refit/**")),
    *(f"model.{ending}" for ending in ("keras", "npz", "skops")),
)
# What other commands made from the earlier model. It is set aside, so as not to pass for the new.
_DERIVED = ("maps", "evaluations", "decoded", BY_SUBJECT)


class _Plan(BaseModel):
    """The files of `unfinished/` that are the result, and where to set aside what is in the way."""

    names: list[str]
    aside: str
    cleared: bool = False


def is_publishing(out: Path) -> bool:
    return (out / UNFINISHED / _PLAN).exists()


def publish(out: Path, names: list[str]) -> None:
    folder = out / UNFINISHED
    inventory, of_report = Inventory(folder, RESULT), Inventory(folder, REPORT).checksums
    with writing(out):
        # A job that was killed just here has left the inventory among its files.
        others = {*of_report, inventory.path.name}
        inventory.save({name: checksum(folder / name) for name in names if name not in others})
        restrict(folder, [folder])
    plan = _Plan(names=sorted({*names, inventory.path.name}), aside=free_aside(out).name)
    write_text(folder / _PLAN, plan.model_dump_json())
    finish_publishing(out)


def finish_publishing(out: Path) -> None:
    folder = out / UNFINISHED
    plan = parsed(_Plan, (folder / _PLAN).read_bytes(), folder / _PLAN)
    names = set(plan.names)
    with writing(out):
        if not plan.cleared:
            _clear(out, plan)
            write_text(folder / _PLAN, plan.model_copy(update={"cleared": True}).model_dump_json())
        # The metrics go last, since they are what marks a folder as a result.
        for name in sorted(files_in(folder), key=METRICS.__eq__):
            if name in names:
                (out / name).parent.mkdir(parents=True, exist_ok=True)
                os.replace(folder / name, out / name)
        discard(folder)


def discard(folder: Path) -> None:
    """Renamed first, so that a kill cannot leave half a job. What a kill did leave goes too."""
    with suppress(FileNotFoundError):
        os.rename(folder, folder.with_name(f"{PARTIAL_PREFIX}{secrets.token_hex(4)}-{folder.name}"))
    for left in folder.parent.glob(f"{PARTIAL_PREFIX}*-{folder.name}"):
        shutil.rmtree(left, ignore_errors=True)


def _clear(out: Path, plan: _Plan) -> None:
    """Delete the earlier result's untouched files, and set aside whatever else is in the way."""
    aside, inventory = out / Path(plan.aside).name, Inventory(out, RESULT)
    # First of all, so that a folder that is half cleared does not pass for a result.
    if inventory.is_untouched(METRICS):
        (out / METRICS).unlink()
    set_aside(out, [METRICS, *_DERIVED], aside)
    if inventory.path.exists():
        stale = Inventory(out, REPORT).delete_untouched() + inventory.delete_untouched()
    else:
        stale = files_in(out, *_UNLISTED)
    for writer in (REPORT, RESULT):
        Inventory(out, writer).path.unlink(missing_ok=True)
    set_aside(out, [*stale, *plan.names], aside)
