"""What commands print. Users' text is shown as it is, never read as markup."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from fmridecode._runtime.progress import printable
from fmridecode.errors import counted, listed

_MOST_ROWS = 60


def say(text: str = "") -> None:
    print(printable(text), flush=True)


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Plain columns that are never wrapped or cut, so that paths can be copied and searched."""
    cells = [list(header), *([printable(str(cell)) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print(
            "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()
        )


def where(folder: Path) -> None:
    say(f"Results: {folder}")
    if (folder / "report.html").exists():
        say(f"Report:  {folder / 'report.html'}")


def study_summary(study: Mapping[str, Any]) -> None:
    from fmridecode.report.wording import exclusions

    runs, samples = study["runs"], f"{study['sample_noun'].capitalize()}s"
    is_series = runs[0]["tr"] is not None
    cells = {
        "Subject": lambda run: run["subject"],
        "TR": lambda run: f"{run['tr']:g}",
        "Volumes": lambda run: run["n_volumes"],
        samples: lambda run: run["n_windows"],
        "Confounds": lambda run: len(run["confound_columns"]),
        "Censored": lambda run: run["n_censored"],
        "Run": lambda run: run["bold"],
    }
    header = list(cells) if is_series else ["Subject", samples, "Run"]
    table(header, ([cells[name](run) for name in header] for run in runs[:_MOST_ROWS]))
    if len(runs) > _MOST_ROWS:
        say(f"... and {len(runs) - _MOST_ROWS} more; --json lists them all.")
    say()
    table(("Condition" if study["target"] else "Class", samples), study["windows"].items())
    kind = "simulated run" if study["simulated"] else "run"
    subjects = counted(len({run["subject"] for run in runs}), "subject")
    say(f"\nFound {counted(len(runs), kind)} of {subjects}.")
    say(f"Space: {study['space']}.")
    how = f" ({study['samples']})" if is_series else ""
    if study["hrf_delay"] is not None:
        how = (
            f" of {counted(study['block'], 'volume')}, {study['hrf_delay']:g} s after their events"
        )
    say(f"{samples}: {sum(study['windows'].values())}{how}.")
    if study["target"]:
        say(f"Target: {study['target']}.")
    if is_series:
        columns = dict.fromkeys(column for run in runs for column in run["confound_columns"])
        say(f"Confounds: {listed(columns, 12)}.")
    if first_levels := study["first_levels"]:
        _first_levels(first_levels)
    say(f"Dropped: {'; '.join(exclusions(study['dropped'])) or 'none'}.")


def _first_levels(about: Mapping[str, Any]) -> None:
    space = f" in {about['space']} space" if about["space"] else ""
    results = counted(len(about["results"]), "first level")
    maps = f"{about['tool']}'s {about['maps']}{space}"
    say(f"Taken: {maps}, from {results}: {listed(about['taken'], 12)}.")
    for why, counts in about["left_out"].items():
        say(f"Left out, as {why} ({sum(counts.values())}): {listed(counts, 8)}.")
