"""`Decoding`: what `predict` returns, and its files."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from fmridecode._runtime.files import file_name, write_json
from fmridecode._runtime.html_output import notebook_html
from fmridecode._runtime.outputs import replacing
from fmridecode.analyses.decoding.new_data import output_folder
from fmridecode.analyses.decoding.result import Result
from fmridecode.errors import counted
from fmridecode.results.folder import METRICS
from fmridecode.results.records import FORMAT_VERSION
from fmridecode.results.tables import save_table
from fmridecode.study.study import Study

EPISODE_COLUMNS = ["onset", "duration", "trial_type", "confidence"]
PREDICTIONS, _ABOUT = "predictions.tsv", "decoding.json"
_ROWS_SHOWN = 20


@dataclass(frozen=True, eq=False, repr=False)
class Decoding:
    """What `predict` returns.

    Attributes:
        folder: Where it is saved.
        predictions: A row per sample, with the columns of `Result.predictions` and `learned`. For
            one run of windows, a row per volume: `volume`, `time`, `predicted` and, for classes,
            `p_<class>` and `unknown`.
        simulated: Whether the data or the training data was simulated.
        episodes: For one run and classes, a BIDS events table with a `confidence` for each row.
            Otherwise it has no rows.
        overlap: How well the episodes match the true `events`, if those were given.
    """

    folder: Path
    predictions: pd.DataFrame
    simulated: bool
    episodes: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=EPISODE_COLUMNS))
    overlap: dict[str, Any] | None = None

    @property
    def probabilities(self) -> pd.DataFrame:
        """`predictions`, by the name of their file for one run and classes."""
        return self.predictions

    @property
    def has_episodes(self) -> bool:
        return "unknown" in self.predictions

    def __repr__(self) -> str:
        kind = "simulated, " if self.simulated else ""
        if not self.has_episodes:
            return f"Decoding({kind}{counted(len(self.predictions), 'prediction')})"
        return f"Decoding({kind}{len(self.episodes)} episodes in {len(self.predictions)} volumes)"

    def _repr_html_(self) -> str:
        table, noun = self.episodes, "episode"
        shown = table
        if not self.has_episodes:
            table, shown, noun = self.predictions, self.predictions[:_ROWS_SHOWN], "prediction"
        title = f"{counted(len(table), noun)} in {self.folder.name}"
        rows = list(shown.round(2).itertuples(index=False))
        return notebook_html(
            title + (" (simulated)" if self.simulated else ""), [(list(shown), rows)]
        )


def is_simulated(result: Result, study: Study) -> bool:
    return bool(study.simulated or result.metrics["simulated"])


def folder_for(result: Result, study: Study, files: Sequence[str], name: str | None = None) -> Path:
    """`--out`, or else a new one in the result's `decoded/`, which is named after the data."""
    name = name or (study.settings.data.name if study.settings.data else "study")
    usual = result.folder / "decoded" / file_name(name.partition(".")[0], stands_alone=True)
    return output_folder(study.settings, usual, (*files, _ABOUT), _ABOUT)


@contextmanager
def writing_into(
    folder: Path, result: Result, study: Study, about: dict[str, Any]
) -> Iterator[Path]:
    """Yield a scratch folder for the files. They appear together, or not at all."""
    common = {"format_version": FORMAT_VERSION, "simulated": is_simulated(result, study)}
    with replacing(folder, "decoding", [result.folder / METRICS, *study.private_files]) as scratch:
        yield scratch
        write_json(scratch / _ABOUT, common | about)


def saved_predictions(
    result: Result, study: Study, table: pd.DataFrame, name: str | None = None
) -> Decoding:
    folder, data = folder_for(result, study, [PREDICTIONS], name), study.settings.data
    with writing_into(folder, result, study, {"data": data and str(data)}) as scratch:
        save_table(scratch / PREDICTIONS, table)
    return Decoding(folder, table, is_simulated(result, study))
