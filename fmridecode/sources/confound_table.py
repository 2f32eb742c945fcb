"""A confounds file of any generation or program, under fMRIPrep's current column names."""

from __future__ import annotations

import re
from pathlib import Path

import numpy as np

from fmridecode.errors import InputError, did_you_mean, listed
from fmridecode.records import Array
from fmridecode.sources import motion
from fmridecode.sources.tables import read_numeric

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
_UNDEFINED_AT_FIRST = re.compile(r"derivative|framewise|dvars|rmsd")


def current_name(column: str) -> str:
    name = re.sub(r"[\s-]+", "_", column.lower())
    if (numbered := re.fullmatch(r"([a-z]+)(\d+)", name)) and numbered[1] in _OLD_FAMILIES:
        return _OLD_FAMILIES[numbered[1]] + numbered[2]
    return _OLD_NAMES.get(name, name)


class ConfoundTable:
    """Columns by name. Derivatives and squares that the file lacks are worked out."""

    def __init__(self, path: Path, n_rows: int, motion_format: str | None) -> None:
        self.path = path
        self._table = table = read_numeric(path)
        if len(table.rows) != n_rows:
            raise InputError(
                f"{path} has {len(table.rows)} rows, but the image has {n_rows} volumes. "
                "Give confounds with one row per volume; if volumes were cut from the image, "
                "cut the same rows."
            )
        self.has_header = table.has_header
        self.knows_units = table.has_header
        self._degrees = False
        names = [current_name(column) for column in table.columns]
        if not table.has_header:
            names = [f"column_{column}" for column in table.columns]
            layout = motion_format or motion.format_of(path)
            if (
                layout == "afni" and len(names) == 9
            ):  # 3dvolreg -dfile: a counter, six estimates, two errors
                names[1:7], self._degrees = motion.FORMATS[layout]
                self.knows_units = True
            elif len(names) == 6 or (layout and len(names) > 6):
                six, self._degrees = motion.FORMATS[layout or "spm"]
                self.knows_units = layout is not None
                names[:6] = six
                if layout == "hcp" and len(names) == 12:
                    names[6:] = [f"{name}_derivative1" for name in six]
        self._columns = dict(zip(names, table.columns, strict=True))
        self._columns.pop("", None)  # the index that pandas writes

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
        if np.isnan(values[0]) and len(values) > 1 and _UNDEFINED_AT_FIRST.search(name):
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
        raise InputError(
            f"{self.path} has no column '{name}'.{did_you_mean(name, self.names)} "
            f"Choose other --confounds. It has: {listed(map(self.spelling, self.names))}."
        )
