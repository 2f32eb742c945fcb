"""What is known of a result's subjects: their families, and the columns of their tables.

A result stores no diagnosis, age or behaviour. So those are read from the study when they are asked
for, and a column that was added after the decoding serves too.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from fmridecode.config.settings import Settings
from fmridecode.errors import InputError, did_you_mean, listed
from fmridecode.inference.columns import find_column, levels, numbers
from fmridecode.inference.exchangeability import labels_are_of_people
from fmridecode.report.result import ReportedResult
from fmridecode.sources.families import with_families
from fmridecode.sources.listing import Findings, RunFiles
from fmridecode.sources.participants import with_participants
from fmridecode.sources.tables import column_key
from fmridecode.study.opening import study_of

_OF_SAMPLES = ("run", "event", "condition", "first_volume", "n_volumes", "onset", "duration")


@dataclass(eq=False)
class Subjects:
    """`table` is like a study's, with one row or many for each subject. `group` is the family."""

    table: pd.DataFrame
    # The personal files that it was read from.
    sources: list[Path] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    # Why the study could not be opened, if it was needed.
    why_closed: str = ""
    # Each subject's class, where most have only one.
    classes: pd.Series | None = None

    @classmethod
    def of(cls, results: Sequence[ReportedResult], settings: Settings) -> Subjects:
        """The columns are the first result's, and the families of the first that knows them."""
        result = results[0]
        families = {run["subject"]: run["group"] for run in result.record["runs"]}
        if None in families.values() and len(results) > 1:
            theirs = {run["subject"]: run["group"] for run in results[1].record["runs"]}
            families = {name: theirs.get(name) for name in families}
        table = pd.DataFrame(result.record["runs"]).rename(columns={"name": "run"})
        table = table[["subject", "session", "run"]].assign(group=table["subject"].map(families))
        subjects = cls(table, classes=_one_class_each(result))
        if settings.between or settings.correlate or settings.where:
            subjects._read_study(result.settings, settings)
        if settings.participants or settings.groups:
            subjects._add_tables(settings)
        return subjects

    @property
    def families(self) -> pd.Series:
        return self.table.groupby("subject")["group"].first()

    def has_one_each(self, column: str) -> bool:
        """Whether it is a column of the subjects, and not of their events."""
        if (heading := find_column(self.table, column)) is None:
            return False
        return bool(levels(self.table, heading).groupby(self.table["subject"]).nunique().max() == 1)

    def labels(self, column: str, flag: str) -> pd.Series:
        """Each subject's value as text, or NaN."""
        each = levels(self.table, self._heading(column, flag)).groupby(self.table["subject"])
        if (mixed := each.nunique() > 1).any():
            raise InputError(
                f"{flag} {column} must have one value for each subject, and subject "
                f"{listed(mixed.index[mixed], 4)} has several. To compare sessions or conditions "
                "of the same people, run the analysis for each, and give `group` both results."
            )
        return each.first()

    def numbers(self, column: str, flag: str) -> pd.Series | None:
        """Each subject's value, or NaN; or `None`, if the column holds words."""
        if (values := numbers(self.table, self._heading(column, flag), flag)) is None:
            return None
        each = values.groupby(self.table["subject"])
        if (each.nunique() > 1).any():
            self.warnings.append(f"'{column}' varies within subjects, so each one's mean is used.")
        return each.mean()

    def _heading(self, column: str, flag: str) -> str:
        # A participant's `duration` or `onset` has been renamed, to tell it from the events'.
        renamed = find_column(self.table, f"participant_{column}")
        heading = renamed or find_column(self.table, column)
        # Without a column of its own, `group` would be the families.
        if heading is None or (heading == "group" and column_key(column) == "group"):
            own = self.table.drop(columns=["group", *_OF_SAMPLES], errors="ignore")
            known = [n.removeprefix("event_") for n in own.columns if own[n].notna().any()]
            raise InputError(
                f"{flag} {column}: the subjects have no such column.{did_you_mean(column, known)} "
                f"They have: {listed(known)}. Give a table that has it as --participants."
                f"{self.why_closed}"
            )
        return heading

    def _read_study(self, recorded: Settings, settings: Settings) -> None:
        """Headers and tables alone. A server is not asked, and a default study has no columns."""
        if (data := recorded.data) is None:
            return
        asked = settings.model_dump(include={"between", "correlate", "covariates"})
        recorded = recorded.replace(**({} if settings.participants else asked))
        try:
            study = study_of(recorded)
        except InputError as error:
            self.why_closed = f" The study itself could not be opened: {error}"
            self.warnings.append(
                f"{data} could not be opened, so any site or other column of its own is "
                "unknown here."
            )
            gone = {
                n: None for n in ("participants", "groups") if not _exists(getattr(recorded, n))
            }
            self._add_tables(recorded.replace(**gone))
            return
        table, families = study.samples.table, self.families
        if self.classes is None and not recorded.target:
            self.classes = _first_labels(table["subject"], table["condition"])
        self.sources += study.voxel_source.findings.personal_tables
        self.sources += [data] if data.is_file() else []
        # A subject who has since left the study keeps their row.
        left = self.table[~self.table["subject"].isin(table["subject"])]
        self.table = pd.concat([table, left], ignore_index=True)
        if self.table["group"].isna().any():
            self.table["group"] = self.table["subject"].map(families)

    def _add_tables(self, settings: Settings) -> None:
        """The columns and the families of these settings' tables, in place of any known so far."""
        keys, findings = self.table[["subject", "session"]].fillna(""), Findings()
        numbers, visits = pd.MultiIndex.from_frame(keys).factorize()
        runs = [RunFiles(name, name, (), session=session or None) for name, session in visits]
        runs = with_families(with_participants(runs, settings, findings), settings, findings)
        self.sources += findings.personal_tables
        self.warnings += findings.warnings
        for name, cells in pd.DataFrame([run.columns for run in runs]).items():
            with suppress(ValueError):
                cells = pd.to_numeric(cells)
            heading = "event_group" if name == "group" else find_column(self.table, str(name))
            self.table[heading or name] = cells.to_numpy()[numbers]
        if all(run.group for run in runs):
            self.table["group"] = self.table["subject"].map({r.subject: r.group for r in runs})


def _one_class_each(result: ReportedResult) -> pd.Series | None:
    if not (result.metrics["classes"] and result.has_table("predictions")):
        return None
    predictions = result.table("predictions", ["subject", "true"])
    return _first_labels(predictions["subject"], predictions["true"])


def _first_labels(subjects: pd.Series, labels: pd.Series) -> pd.Series | None:
    return labels.groupby(subjects).first() if labels_are_of_people(subjects, labels) else None


def as_runs(subjects: Sequence[str]) -> list[RunFiles]:
    """For what selects runs by their subjects."""
    return [RunFiles(name, name, ()) for name in subjects]


def _exists(path: Path | None) -> bool:
    return path is not None and path.exists()
