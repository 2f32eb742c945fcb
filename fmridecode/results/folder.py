"""A finished result folder: the names in it, and the one way to open it."""

from __future__ import annotations

import json
import os
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self

import pandas as pd

from fmridecode._runtime.files import check_format, file_name
from fmridecode._runtime.inventory import Inventory
from fmridecode._runtime.text import reading, require_content
from fmridecode.config.loading import load_settings
from fmridecode.config.settings import Settings
from fmridecode.errors import InputError
from fmridecode.results.migration import Legacy, legacy_of, migrated_metrics
from fmridecode.results.records import FORMAT_VERSION, DataRecord, Metrics, damaged, parsed
from fmridecode.results.tables import load_table
from fmridecode.spaces.base import Space
from fmridecode.storage.space_record import space_from

METRICS, CONFIG, UNFINISHED, BY_SUBJECT = "metrics.json", "config.toml", "unfinished", "by-subject"
REPORT_FILES = ("report.html", "methods.md", "references.bib")
# The names of a result's two inventories. The report's files can be written again by themselves.
RESULT, REPORT = "result", "report"


def subject_folder(root: Path, subject: str) -> Path:
    return root / BY_SUBJECT / f"sub-{file_name(subject.removeprefix('sub-'))}"


def read_stored(path: Path) -> dict[str, Any]:
    """A JSON file of a result, if its format is one that this release knows."""
    require_content(path)
    try:
        content = dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError, RecursionError):
        raise damaged(path, "it is not a JSON object") from None
    check_format(content.get("format_version"), FORMAT_VERSION, path)
    return content


def result_path(folder: object) -> Path:
    if not isinstance(folder, str | os.PathLike):
        raise InputError(
            f"A result is needed here, not a {type(folder).__name__}: only that records how the "
            "data was cleaned and which runs were learned from. Give the folder that `train` "
            "wrote. For your own net, use fd.train(model=function), or model.evaluate on a flow."
        )
    return Path(os.path.abspath(Path(folder).expanduser()))


@reading()
def command_of(folder: Path) -> str:
    """The command whose finished result the folder holds."""
    if folder.is_dir() and METRICS in os.listdir(folder):
        metrics = read_stored(folder / METRICS)
        if "tested_on_seen_subjects" in metrics:
            raise InputError(
                f"{folder} is of `evaluate`, and is no result. Give the folder that `train`, or "
                "another question, wrote."
            )
        return str(metrics.get("command", "train"))
    if os.path.exists(folder / UNFINISHED):
        raise InputError(
            f"{folder} is unfinished. Finish it with its command and `--resume --out`."
        )
    raise InputError(
        f"{folder} is not a result: it has no {METRICS}. Give the folder that `train`, or another "
        "question, wrote."
    )


@dataclass(frozen=True, eq=False, repr=False)
class SavedResult:
    """What every result has. Nothing in it is run or unpickled."""

    folder: Path
    metrics: dict[str, Any]
    record: dict[str, Any]

    metrics_class: ClassVar[type[Metrics]] = Metrics
    record_class: ClassVar[type[DataRecord]] = DataRecord
    record_file: ClassVar[str] = "data.json"

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Migrate the folder's records to today's format, and validate them."""
        try:
            content = migrated_metrics(read_stored(folder / METRICS))
        except (KeyError, TypeError) as error:
            raise damaged(folder / METRICS, repr(error)) from None
        metrics = parsed(cls.metrics_class, content, folder / METRICS)
        path = folder / cls.record_file
        record = parsed(cls.record_class, read_stored(path), path)
        return cls(folder, metrics.model_dump(exclude_unset=True), record.model_dump(mode="json"))

    @property
    def legacy(self) -> set[Legacy]:
        return legacy_of(self.metrics["format_version"])

    @cached_property
    def settings(self) -> Settings:
        """The settings of config.toml, as attributes."""
        settings = load_settings(self.folder / CONFIG)
        # It states every setting, and TOML puts tables last.
        if "augment" not in settings.model_fields_set:
            raise damaged(self.folder / CONFIG, "its last settings are missing")
        return settings

    @cached_property
    def space(self) -> Any:
        """The features: voxels, vertices, searchlights' centres, or regions with their members."""
        try:
            return space_from(self.record["space"])
        except (KeyError, TypeError, ValueError) as error:
            raise damaged(self.folder / self.record_file, repr(error)) from None

    @property
    def feature_spaces(self) -> list[Space]:
        """What the features were: one space, or each subject's own."""
        return [self.space]

    def has_table(self, name: str) -> bool:
        return (self.folder / f"{name}.tsv").exists()

    def table(
        self, name: str, columns: Collection[str] = (), rows: int | None = None
    ) -> pd.DataFrame:
        """NAME.tsv, unless it was cut short or lacks these columns or this number of rows."""
        table = load_table(path := self.folder / f"{name}.tsv", columns)
        if rows not in (None, len(table)):
            raise damaged(path, f"it has {len(table):,} rows, and should have {rows:,}")
        if self._inventory.is_cut_short(f"{name}.tsv"):
            raise damaged(path, "it is shorter than it was written")
        return table

    @cached_property
    def _inventory(self) -> Inventory:
        return Inventory(self.folder, RESULT)
