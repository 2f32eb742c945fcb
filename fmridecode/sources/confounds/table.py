"""A confounds file of any generation or program, under fMRIPrep's current column names."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from fmridecode.errors import InputError, did_you_mean, listed
from fmridecode.records import Array
from fmridecode.sources.confounds import motion
from fmridecode.sources.matlab import read_mat
from fmridecode.sources.tables import Table, read_numeric

_OLD_NAMES = {
    "x": "trans_x",
    "y": "trans_y",
    "z": "trans_z",
    "rotx": "rot_x",
    "roty": "rot_y",
    "rotz": "rot_z",
    "whitematter": "white_matter",
    "globalsignal": "global_signal",
    "framewisedisplacement": "framewise_displacement",
    "stddvars": "std_dvars",
}
_OLD_FAMILIES = {
    "acompcor": "a_comp_cor_",
    "tcompcor": "t_comp_cor_",
    "nonsteadystateoutlier": "non_steady_state_outlier",
}
_UNIT = re.compile(r"[\s_]*[\s_(\[](mm|deg|degrees|rad|radians)[)\]]?(?=_dt$|$)")
# No head drifts as fast, in millimetres or degrees for each volume.
_SHORTEST_STEP = 0.3
UNDEFINED_AT_FIRST = re.compile(r"derivative|framewise|dvars|rmsd")


def current_name(column: str) -> str:
    name = re.sub(r"[\s-]+", "_", _UNIT.sub("", column.lower()))
    if (step := re.fullmatch(r"(.+?)_?dt", name)) and current_name(step[1]) in motion.MOTION:
        return current_name(step[1]) + "_derivative1"
    if (numbered := re.fullmatch(r"([a-z]+)(\d+)", name)) and numbered[1] in _OLD_FAMILIES:
        return _OLD_FAMILIES[numbered[1]] + numbered[2]
    return _OLD_NAMES.get(name, name)


class MissingVolumesError(InputError):
    """The image has fewer volumes than its confounds have rows, so its labels may be shifted."""


def _read(path: Path) -> Table:
    if path.suffix.lower() != ".mat":
        return read_numeric(path)
    content = read_mat(path)
    if np.ndim(content.get("R", 0)) != 2:
        raise InputError(f"{path} lacks R, the matrix of SPM's regressors. Give a file with it.")
    rows = list(enumerate(content["R"].astype(str).tolist(), 1))
    return Table(path, [str(n + 1) for n in range(content["R"].shape[1])], rows, has_header=False)


def _is_counter(column: Array) -> bool:
    """Whether it numbers the volumes or gives their times."""
    steps = np.diff(column)
    return len(steps) > 2 and steps[0] >= _SHORTEST_STEP and np.allclose(steps, steps[0], 1e-2)


def _has_flags(table: Table) -> bool:
    return any(set(table.numbers(column)) == {0, 1} for column in table.columns)


def _headed_units(table: Table, motion_format: str | None) -> tuple[bool, bool]:
    """Whether the unit of the rotations is known, and whether it is degrees."""
    said = " ".join([*table.columns, table.notes]).lower()
    if re.search(r"(\b|_)deg|rotxdt|t_indx", said):  # the last two mark DCAN's and ABCD's tables
        return True, True
    if re.search(r"(\b|_)rad|rot_x|framewise|dvars|compcor", said):  # fMRIPrep's generations
        return True, False
    return motion_format is not None, motion.FORMATS[motion_format or "spm"][1]


class ConfoundTable:
    """Columns by name. Derivatives and squares that the file lacks are worked out."""

    def __init__(
        self, source: Path | Table, n_rows: int, n_cut: int, motion_format: str | None
    ) -> None:
        table = source if isinstance(source, Table) else _read(source)
        if len(table.rows) == n_cut + n_rows:
            table = replace(table, rows=table.rows[n_cut:])
        self._table, self.path = table, (path := table.path)
        if len(table.rows) != n_rows:
            raise (MissingVolumesError if len(table.rows) > n_rows else InputError)(
                f"{path} has {len(table.rows)} rows, but the image has {n_rows} volumes. Give one "
                "row per volume. If the image's first volumes were cut, the events shift too: "
                "give the time of the first one left as StartTime in the image's sidecar."
            )
        self.has_header = table.has_header
        self.knows_units = self._degrees = False
        names = [current_name(column) for column in table.columns]
        if table.has_header:
            self.knows_units, self._degrees = _headed_units(table, motion_format)
        else:
            names = [f"column_{column}" for column in table.columns]
            # 3dvolreg -dfile and FS-FAST write a counter before the six estimates.
            first = int(len(names) > 6 and _is_counter(table.numbers(table.columns[0])))
            width = len(names) - first
            layout = motion_format or motion.format_of(path, width)
            first = first or int(layout == "afni" and width == 9)
            if width >= 6 and (layout or (width == 6 and not _has_flags(table))):
                six, self._degrees = motion.FORMATS[layout or "spm"]
                self.knows_units = layout is not None
                names[: first + 6] = [*[""] * first, *six]
                if layout == "hcp" and width == 12:
                    names[first + 6 :] = [f"{name}_derivative1" for name in six]
        self._columns = dict(zip(names, table.columns, strict=True))
        self._columns.pop("", None)  # a counter, or the index that pandas writes

    @property
    def names(self) -> list[str]:
        return list(self._columns)

    @property
    def has_motion(self) -> bool:
        return all(name in self._columns for name in motion.MOTION)

    def spelling(self, name: str) -> str:
        """The column's name as the file has it."""
        return self._columns.get(name, name) if self.has_header else name

    def column(self, name: str, rows: slice) -> Array:
        if name not in self._columns:
            return self._derived(name, rows)
        values = self._table.numbers(self._columns[name])[rows]
        # A difference has no first value. Like nilearn, take the second one.
        if np.isnan(values[0]) and len(values) > 1 and UNDEFINED_AT_FIRST.search(name):
            values[0] = values[1]
        if len(gaps := np.flatnonzero(np.isnan(values))):
            row = rows.start + int(gaps[0])
            raise self._table.fault(
                row,
                f"column '{self.spelling(name)}' is n/a in row {row + 1} (volume {row}). "
                "Fill it in, or choose other --confounds.",
            )
        return np.radians(values) if self._degrees and name.startswith("rot_") else values

    def _derived(self, name: str, rows: slice) -> Array:
        if name.endswith("_power2"):
            return self.column(name.removesuffix("_power2"), rows) ** 2
        if name.endswith("_derivative1"):
            steps = np.diff(self.column(name.removesuffix("_derivative1"), rows))
            return np.concatenate([steps[:1], steps]) if len(steps) else np.zeros(1)
        if name in motion.MOTION and not self.has_header:
            raise InputError(
                f"{self.path} has no header, so its motion columns are unknown. If they come "
                "first, add --motion-format fsl, spm, hcp or afni; or else use --confounds all."
            )
        raise InputError(
            f"{self.path} has no column '{name}'.{did_you_mean(name, self.names)} "
            f"Choose other --confounds. It has: {listed(map(self.spelling, self.names))}."
        )
