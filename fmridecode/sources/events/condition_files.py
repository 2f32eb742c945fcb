"""FSL's, AFNI's and SPM's files of conditions, as tables of onset and duration."""

from __future__ import annotations

import itertools
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from fmridecode._runtime.text import require_utf8
from fmridecode.errors import InputError, counted, listed
from fmridecode.records import Timing
from fmridecode.sources.listing import Findings, RunFiles, natural_key, plain_label
from fmridecode.sources.matlab import read_mat
from fmridecode.sources.tables import Table, read_lines, read_numeric

# ONSET, ONSET*AMPLITUDE, ONSET:DURATION or all three; a lone star stands for no event.
_AFNI = re.compile(r"\*|(-?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?)(?:\*([^:*]+))?(?::([\d.eE+-]+))?")
_ROW_FOR_EACH = "AFNI takes a row for each run, and skips blank ones: write * where a run has none."
_Rows = list[tuple[int, list[re.Match[str]]]]


def condition_tables(
    paths: Mapping[str, Path], run: RunFiles, findings: Findings
) -> dict[str, Table]:
    for path in paths.values():  # which are named for their conditions
        require_utf8(path.name)
    rows = {path: _afni_rows(path) for path in paths.values()}
    if not _are_afni(rows):
        return {name: _fsl(path, name, findings) for name, path in paths.items()}
    tables = {name: _afni(path, rows[path], run, findings) for name, path in paths.items()}
    _check_row_counts({path: own for path, own in rows.items() if own and not _is_column(own)})
    return tables


def _fsl(path: Path, condition: str, findings: Findings) -> Table:
    table = read_numeric(path)
    if table.rows and (len(table.columns) not in (2, 3) or table.rows[0][1] == ["0", "1", "2"]):
        raise InputError(
            f"{path} should hold just the three columns onset, duration and weight, with no index "
            "or numbered header. Correct it, or keep it out of the run's event files. "
            "AFNI's timing files end in .1D."
        )
    if not table.has_header:
        table = replace(table, columns=["onset", "duration", "weight"][: len(table.columns)])
    if table.rows and len(table.columns) == 3:
        kept = table.numbers(table.columns[2]) != 0
        # FSL marks an empty condition with the row "0 0 0", which is no event to count.
        weightless = int((~kept & (table.numbers("duration") != 0)).sum())
        findings.drop("weightless_event", weightless, "Events of weight 0 are skipped.", path)
        table = table.only(kept)
    if not table.rows:
        findings.warn(f"The file is empty, so the run has no '{condition}'.", path)
    return table


def _afni_rows(path: Path) -> _Rows | None:
    """Each line's entries, if all of them are written as AFNI would."""
    rows: _Rows = []
    for number, (line,) in read_lines(path).rows:
        entries = [_AFNI.fullmatch(word) for word in line.partition("#")[0].split()]
        if not all(entries):
            return None
        if entries:
            rows.append((number, list(filter(None, entries))))
    return rows


def _are_afni(files: Mapping[Path, _Rows | None]) -> bool:
    """Tell AFNI's files from FSL's. Onsets rise along a row; onset, duration and weight do not."""
    lines = [entries for rows in files.values() for _, entries in rows or []]
    if any(entry[0] != entry[1] for entries in lines for entry in entries):
        return True
    if not lines or None in files.values():
        return False
    rows = [[float(entry[0]) for entry in entries] for entries in lines]
    widths, first = set(map(len, rows)), next(iter(files))
    if widths == {3} and all(row[2] in (0, 1) for row in rows):
        return False
    if all(path.suffix.lower() == ".1d" for path in files):
        return True
    rising = all(a < b for row in rows for a, b in itertools.pairwise(row))
    if rising and (widths == {3} or (widths == {2} and len({row[1] for row in rows}) > 2)):
        raise InputError(
            f"{first} could hold FSL's onset, duration and weight, or AFNI's row of onsets per "
            "run. For AFNI's, end the names in .1D; for FSL's, add the header "
            "'onset duration weight'."
        )
    return rising and (len(widths) > 1 or min(widths) > 3)


def _afni(path: Path, rows: _Rows | None, run: RunFiles, findings: Findings) -> Table:
    if not rows:
        raise InputError(f"{path} is not an AFNI timing file, as those beside it are. Move it.")
    own = [peer for peer in run.peers or (run,) if peer.subject == run.subject]
    if _is_column(rows):
        if len(own) > 1 or (len(rows) > 1 and {row[0][0] for _, row in rows} <= {"0", "1"}):
            raise InputError(
                f"{path} is one column, which AFNI takes for times from the first run's start, or "
                "for a 0 or 1 per volume. Give one row of onsets per run, with * after a lone one."
            )
    else:
        rows = [rows[_row_of(path, rows, run, own)]]
    cells = [
        (number, [entry[1], entry[3] or "", entry[2] or ""])
        for number, entries in rows
        for entry in entries
        if entry[1] and float(entry[1]) != -1  # AFNI fills an empty run with -1
    ]
    if not all(duration for _, (_, duration, _) in cells):
        findings.warn(
            "AFNI onsets without a duration give one window each. For blocks, write "
            "ONSET:DURATION, as in 32:20.",
            path.name,
        )
    return Table(path, ["onset", "duration", "amplitude"], cells)


def _is_column(rows: _Rows) -> bool:
    return all(len(entries) == 1 and entries[0][0] == entries[0][1] for _, entries in rows)


def _check_row_counts(files: Mapping[Path, _Rows]) -> None:
    fewest, most = (pick(files, key=lambda p: len(files[p]), default=None) for pick in (min, max))
    if fewest and most and len(files[fewest]) < len(files[most]):
        raise InputError(
            f"{fewest} has {counted(len(files[fewest]), 'row')} of onsets and {most.name} has "
            f"{len(files[most])}, so a row may be another run's. {_ROW_FOR_EACH}"
        )


def _row_of(path: Path, rows: _Rows, run: RunFiles, own: list[RunFiles]) -> int:
    number, n_rows = plain_label(run.run_label or ""), len(rows)
    if n_rows == len(own):
        own = sorted(own, key=lambda peer: natural_key(peer.run_label or ""))
        sessions = list(dict.fromkeys(peer.session for peer in run.peers))
        own.sort(key=lambda peer: sessions.index(peer.session) if sessions else 0)
        return [peer.name for peer in own].index(run.name)
    if n_rows < len(own):
        raise InputError(
            f"{path} has {counted(n_rows, 'row')} of onsets, and {len(own)} runs of subject "
            f"{run.subject} use it. {_ROW_FOR_EACH}"
        )
    if number.isdecimal() and 0 < int(number) <= n_rows and len({p.session for p in own}) == 1:
        return int(number) - 1
    raise InputError(
        f"{path} is an AFNI timing file with rows for {n_rows} runs, and {len(own)} of subject "
        f"{run.subject} use it. Give each run its row, from 1, in a `run` column of the manifest."
    )


def spm_table(path: Path, timing: Timing, unit: str | None) -> tuple[Table, str]:
    """The events of SPM's multiple-conditions file, and their unit, which SPM keeps elsewhere."""
    content = read_mat(path)
    rows = []
    try:
        cells = (np.ravel(content[key]) for key in ("names", "onsets", "durations"))
        for number, (name, onsets, durations) in enumerate(zip(*cells, strict=True), 1):
            onsets = np.ravel(onsets).astype(float)
            durations = np.broadcast_to(np.ravel(durations) if len(onsets) else 0, onsets.shape)
            times = zip(onsets.tolist(), durations.astype(float).tolist(), strict=True)
            rows += [(number, [str(a), str(b), str(np.ravel(name)[0])]) for a, b in times]
    except (KeyError, ValueError, TypeError, IndexError):
        raise InputError(
            f"{path} is not SPM's multiple-conditions file, which has the cell arrays names, "
            f"onsets and durations, all of one length. It has: {listed(content)}."
        ) from None
    table = Table(path, ["onset", "duration", "trial_type"], rows)
    last = max(table.numbers("onset"), default=0.0)
    unit = unit or str(np.ravel(content.get("units", ""))[0])
    if unit not in ("secs", "scans", "ms") and rows and timing.tr_s != 1:
        if last < timing.n_volumes:
            raise InputError(
                f"{path} does not say whether SPM took its onsets as seconds or as scans, and up "
                f"to {last:g} they could be either. Put secs or scans in a `units` column of the "
                "manifest, or in a variable `units` in the file."
            )
        unit = "secs"
    return table, unit
