"""SPM's first levels: `SPM.mat` names every beta and contrast, and the images lie beside it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import compress
from pathlib import Path, PureWindowsPath
from typing import Any, ClassVar

import numpy as np

from fmridecode.errors import InputError, listed
from fmridecode.sources.layouts.first_levels import base
from fmridecode.sources.layouts.first_levels.base import Estimate, FirstLevel, Tool
from fmridecode.sources.matlab import read_fields

DESIGN = "SPM.mat"
_FIELDS = (
    "xX.name", "xX.X", "xBF.name", "Vbeta.fname", "VM.fname", "xY.P", "swd", "xCon.name",
    "xCon.STAT", "xCon.c", "xCon.Vcon.fname", "xCon.Vspm.fname",
)  # fmt: skip
_COLUMN = re.compile(r"(?s)Sn\((\d+)\)\s(.*?)(?:\*bf\((\d+)\))?\s*")
# What SPM adds to the name of a contrast that it replicates over sessions.
_REPLICATED = re.compile(r" - (Session \d+|All Sessions)$")
# The canonical response, and its temporal and dispersion derivatives.
_MOST_INFORMED = 3


@dataclass(frozen=True)
class _Column:
    """A column of the design matrix. `why_not` says why it is no condition's response."""

    run: int
    name: str
    basis: int
    why_not: str | None


class Spm(Tool):
    name = "SPM"
    usual_statistic = "beta"
    nouns: ClassVar = {"beta": "betas", "contrast": "contrast images", "t": "t maps"}

    def results_in(self, folder: Path, files: list[Path]) -> Iterator[Path]:
        return (path for path in files if path.name == DESIGN)

    def place_of(self, result: Path) -> Path:
        return result.parent

    def read(self, result: Path, statistic: str, space: str | None) -> FirstLevel:
        spm = {k[4:]: v for k, v in read_fields(result, (f"SPM.{f}" for f in _FIELDS)).items()}
        columns = _columns(result, spm)
        level = FirstLevel(
            mask=_image(result, spm["VM.fname"][0] or "mask"),
            is_one_run=len({column.run for column in columns}) == 1,
            scan=spm["xY.P"][0] and str(spm["xY.P"][0]).strip(),
            origin=spm["swd"][0] and str(spm["swd"][0]),
        )
        if statistic == "beta":
            _add_betas(level, result, spm, columns)
        else:
            _add_contrasts(level, result, spm, columns, statistic)
        return level


def _columns(path: Path, spm: dict[str, list[Any]]) -> list[_Column]:
    """From names such as `Sn(1) face*bf(1)`, `Sn(1) facexrt^1*bf(1)` and `Sn(1) R1`."""
    if spm["xX.name"] == [None]:
        raise InputError(f"{path} holds no design (SPM.xX.name). Give the SPM.mat that SPM wrote.")
    matches = [match for name in spm["xX.name"] if (match := _COLUMN.fullmatch(str(name)))]
    if len(matches) < len(spm["xX.name"]):
        raise base.NoFirstLevelError(
            f"{path} is a second level, or another design without sessions. Its columns are "
            f"{listed(spm['xX.name'], 4)}, and its maps are of the group. Give the first levels."
        )
    design = spm["xX.X"][0]
    has_design = np.ndim(design) == 2 and design.shape[1] == len(matches) and design.any()
    columns = []
    for number, (run, name, basis) in enumerate(match.groups() for match in matches):
        why_not = None
        if basis is None:
            why_not = base.CONSTANT if name == "constant" else base.NUISANCE
        elif re.search(r"(?s).x.+\^\d+$|\*bf\(\d+\)x", name):
            why_not = base.MODULATOR
        elif has_design and not np.any(np.abs(design[:, number]) > 0):
            why_not = base.EMPTY
        columns.append(_Column(int(run), base.tidy(name), int(basis or 0), why_not))
    return columns


def _is_informed(spm: dict[str, list[Any]], columns: list[_Column]) -> bool:
    """Whether it is SPM's informed basis set: the canonical HRF, and any derivatives of it."""
    count, name = max(column.basis for column in columns), spm["xBF.name"][0]
    return count == 1 or (str(name).startswith("hrf") if name else count <= _MOST_INFORMED)


def _add_betas(
    level: FirstLevel, path: Path, spm: dict[str, list[Any]], columns: list[_Column]
) -> None:
    if not any(column.basis for column in columns):
        raise InputError(
            f"{path} has no conditions, only regressors ({listed((c.name for c in columns), 6)}), "
            "which cannot be told from confounds. Use --statistic contrast, or a table of maps."
        )
    if not _is_informed(spm, columns):
        raise InputError(
            f"{path} models each condition with {max(c.basis for c in columns)} basis functions "
            f"({spm['xBF.name'][0] or 'unnamed'}), as in an FIR model, so no one beta is its "
            "response. Define a t contrast over each condition's bins and use --statistic "
            "contrast, or list the bins that you want in a table of maps."
        )
    if len(files := spm["Vbeta.fname"]) != len(columns) or None in files:
        raise InputError(f"{path} is specified but not estimated. Estimate it in SPM.")
    for column, file in zip(columns, files, strict=True):
        if why_not := column.why_not or (column.basis > 1 and base.DERIVATIVE):
            level.left_out.append((column.name, why_not))
        else:
            level.estimates.append(Estimate(_required(path, file), column.name, run=column.run))


def _add_contrasts(
    level: FirstLevel, path: Path, spm: dict[str, list[Any]], columns: list[_Column], statistic: str
) -> None:
    """A contrast is of one run if it weighs the columns of only one."""
    prefix, field = ("con", "Vcon") if statistic == "contrast" else ("spmT", "Vspm")
    has_conditions, is_informed = any(c.basis for c in columns), _is_informed(spm, columns)
    motion = base.confounds_among(column.name for column in columns)

    def is_condition(column: _Column) -> bool:
        if not has_conditions:  # they were entered as regressors
            is_confound = column.name in motion or re.fullmatch(r"R\d+", column.name)
            return column.why_not == base.NUISANCE and not is_confound
        return column.why_not is None and (column.basis == 1 or not is_informed)

    for number, given in enumerate(spm["xCon.name"]):
        kind, weights, file = (
            values[number] if number < len(values) else None
            for values in (spm["xCon.STAT"], spm["xCon.c"], spm[f"xCon.{field}.fname"])
        )
        name = base.tidy(given or "") or f"con_{number + 1:04d}"
        if kind is None and given is None:
            continue
        if kind == "F":
            level.left_out.append((name, base.F_TEST))
            continue
        weighed = columns if weights is None else list(compress(columns, np.ravel(weights)))
        if not any(map(is_condition, weighed)):
            level.left_out.append((name, base.OF_NUISANCE))
            continue
        runs = {column.run for column in weighed}
        image = _required(path, file or f"{prefix}_{number + 1:04d}.nii")
        run = runs.pop() if len(runs) == 1 else None
        level.estimates.append(Estimate(image, _REPLICATED.sub("", name), run=run))
    if not level.estimates:
        raise InputError(
            f"{path} has no t contrast of a condition. Define them in SPM, or use --statistic beta."
        )


def _image(design: Path, recorded: str) -> Path | None:
    """Beside the design, since the folder that SPM recorded is often another machine's."""
    return base.image_named(design.with_name(PureWindowsPath(recorded.strip()).name.split(".")[0]))


def _required(design: Path, recorded: str) -> Path:
    if (path := _image(design, recorded)) is None:
        raise InputError(
            f"{design} names the image {PureWindowsPath(recorded).name}, which is not beside it. "
            "Copy the whole folder, or estimate the model again."
        )
    return path
