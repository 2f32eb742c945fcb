"""FEAT's first levels: a folder is one run, and `design.con` and `design.fsf` name its maps."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np

from fmridecode._runtime.text import read_text
from fmridecode.errors import InputError, listed
from fmridecode.sources.layouts.first_levels import base
from fmridecode.sources.layouts.first_levels.base import Estimate, FirstLevel, Tool
from fmridecode.sources.tables import read_numeric

NATIVE, STANDARD = "native", "standard"
_PREFIXES = {"beta": "pe", "contrast": "cope", "t": "tstat"}
_SETTING = re.compile(r"""(?m)^[ \t]*set +(?:fmri\((.+?)\)|(feat_files\(1\)))[ \t]+"?(.*?)"?\s*$""")
_CONTRAST_NAME = re.compile(r"""(?m)^[ \t]*/ContrastName(\d+)[ \t]*"?(.*?)"?[ \t]*$""")
# FEAT's codes: for an EV's shape, and for the convolutions that are sets of basis functions.
_EMPTY, _INTERACTION = "10", "4"
_BASES = {"4": "gamma", "5": "sine", "6": "FIR", "7": "custom"}
_REGISTRATIONS = ("example_func2standard.mat", "example_func2highres.mat")


@dataclass(frozen=True)
class _Column:
    """A column of the design matrix, which FEAT calls a real EV."""

    name: str
    why_not: str | None = None
    # The kind of basis functions, if it is one of several.
    basis: str | None = None


class Feat(Tool):
    name = "FEAT"
    usual_statistic = "contrast"
    nouns: ClassVar = {"beta": "parameter estimates", "contrast": "copes", "t": "t maps"}
    models_one_run = True

    def results_in(self, folder: Path, files: list[Path]) -> Iterator[Path]:
        """A design among other files, in a folder without `stats`, is only a template."""
        has_design = any(path.name in ("design.fsf", "design.con") for path in files)
        is_named = folder.suffix in (".feat", ".gfeat")
        has_results = is_named or (folder / "stats").is_dir() or len(files) <= 2
        if folder.suffix == ".gfeat" or (has_design and has_results):
            yield folder

    def place_of(self, result: Path) -> Path:
        """FEAT adds a plus to the name each time that it is run again."""
        return result.with_name(re.sub(r"\+*\.g?feat$", "", result.name) or result.name)

    def space_of(self, results: list[Path], statistic: str, asked: str | None) -> str | None:
        """The standard space, if `featregapply` has put every run's maps there."""
        if asked not in (None, NATIVE, STANDARD):
            raise InputError(f"FEAT has no --space {asked}. Choose {NATIVE} or {STANDARD}.")
        pattern = f"reg_standard/stats/{_PREFIXES[statistic]}[0-9]*"
        lacking = [r for r in results if _has_statistics(r) and not any(r.glob(pattern))]
        lacking = [result for result in lacking if _settings(result).get("level", "1") == "1"]
        is_mixed = len(lacking) > 0 and any(any(result.glob(pattern)) for result in results)
        if lacking and (asked == STANDARD or (is_mixed and asked is None)):
            raise InputError(
                f"The runs are in different spaces: {listed(lacking, 3)} have no "
                f"reg_standard/stats/{_PREFIXES[statistic]}*, and are in their own. Run "
                f"featregapply on them, which resamples the copes; or use --space {NATIVE}."
            )
        return asked or (NATIVE if lacking else STANDARD)

    def read(self, result: Path, statistic: str, space: str | None) -> FirstLevel:
        fsf = _settings(result)
        if result.suffix == ".gfeat" or fsf.get("level", "1") != "1":
            raise base.NoFirstLevelError(
                f"{result} is a higher (second) level, whose maps combine runs or subjects. Give "
                "the first-level .feat folders."
            )
        if not _has_statistics(result):
            raise base.NoFirstLevelError(
                f"{result} has no statistics, as if it was only preprocessed. Run FEAT's full "
                "analysis, or give the runs themselves in a manifest.",
                "run without statistics",
            )
        maps = result / "reg_standard" if space == STANDARD else result
        level = FirstLevel(
            mask=base.image_named(maps / "mask"),
            is_one_run=True,
            scan=fsf.get("feat_files(1)"),
            origin=fsf.get("outputdir"),
            frame=None if space == STANDARD else _registration(result),
        )
        columns = _columns(result, fsf)
        listing = _of_columns if statistic == "beta" else _of_contrasts
        for number, name, why_not in listing(result, fsf, columns, level):
            stem = maps / "stats" / f"{_PREFIXES[statistic]}{number}"
            if why_not:
                level.left_out.append((name, why_not))
            elif image := base.image_named(stem):
                level.estimates.append(Estimate(image, name))
            else:
                raise InputError(
                    f"{stem}.nii.gz, which is '{name}', does not exist. Copy the whole folder, run "
                    "FEAT's statistics again, or choose another --statistic."
                )
        return level


def _has_statistics(folder: Path) -> bool:
    return (folder / "design.con").exists() or (folder / "stats").exists()


def _settings(folder: Path) -> dict[str, str]:
    text = read_text(path) if (path := folder / "design.fsf").exists() else ""
    return {key or files: value for key, files, value in _SETTING.findall(text)}


def _columns(folder: Path, fsf: dict[str, str]) -> list[_Column]:
    """Each original EV gives one column, one more for a derivative, or one per basis function."""
    numbers = sorted(int(key[7:]) for key in fsf if re.fullmatch(r"evtitle\d+", key))
    if (count := fsf.get("evs_orig", "")).isdecimal():
        numbers = list(range(1, min(int(count), len(fsf)) + 1))
    names = {n: base.tidy(fsf.get(f"evtitle{n}", "")) or f"ev{n}" for n in numbers}
    motion = base.confounds_among(names.values())
    # A design whose every EV was convolved beforehand has no other kind.
    convolves = any(fsf.get(f"convolve{n}", "0") != "0" for n in numbers)
    columns = []
    for n, name in names.items():
        convolution, why_not = fsf.get(f"convolve{n}"), None
        if fsf.get(f"shape{n}") in (_EMPTY, _INTERACTION):
            why_not = base.EMPTY if fsf[f"shape{n}"] == _EMPTY else base.MODULATOR
        elif convolution == "0" if convolves else name in motion:
            why_not = base.NUISANCE
        if convolution in _BASES and why_not != base.EMPTY:
            if not (size := fsf.get(f"basisfnum{n}", "")).isdecimal() or int(size) > len(fsf):
                raise InputError(f"{folder / 'design.fsf'} is damaged: basisfnum{n} is '{size}'.")
            basis = _BASES[convolution] if int(size) > 1 else None
            columns += [_Column(name, why_not, basis)] * int(size)
        else:
            columns.append(_Column(name, why_not))
            if fsf.get(f"deriv_yn{n}") == "1":
                columns.append(_Column(name, base.DERIVATIVE))
    return columns


def _of_columns(
    folder: Path, fsf: dict[str, str], columns: list[_Column], level: FirstLevel
) -> Iterator[tuple[int, str, str | None]]:
    if not columns:
        raise InputError(
            f"{folder} has no design.fsf to say which parameter estimate is which. Restore it, or "
            "use --statistic contrast."
        )
    if bins := [column for column in columns if column.basis and not column.why_not]:
        raise _several_bases(folder, bins[0])
    for number, column in enumerate(columns, 1):
        yield number, column.name, column.why_not
    # FEAT adds the motion parameters and confound EVs after the user's.
    number = len(columns) + 1
    while base.image_named(folder / "stats" / f"pe{number}"):
        yield number, f"pe{number}", base.NUISANCE
        number += 1


def _of_contrasts(
    folder: Path, fsf: dict[str, str], columns: list[_Column], level: FirstLevel
) -> Iterator[tuple[int, str, str | None]]:
    names, weights = _contrasts(folder, fsf)
    motion, bins, differences = base.confounds_among(names.values()), set(), []
    for number, name in names.items():
        own = weights.get(number)
        if own is not None and min(own) < 0 < max(own):
            differences.append(name)
        if own is None or not columns:
            if own is None and (binned := [column for column in columns if column.basis]):
                raise _several_bases(folder, binned[0])
            yield number, name or f"cope{number}", base.OF_NUISANCE if name in motion else None
            continue
        weighed = [c for c, weight in zip(columns, own, strict=False) if weight and not c.why_not]
        if len(weighed) == 1 and weighed[0].basis:
            if weighed[0] in bins:
                raise _several_bases(folder, weighed[0])
            bins.add(weighed[0])
        name = name or (weighed[0].name if len(weighed) == 1 else f"cope{number}")
        yield number, name, None if weighed else base.OF_NUISANCE
    if 0 < len(differences) < len(names):
        level.warnings.append(
            f"Some copes are differences ({listed(differences, 4)}), and each is a class like the "
            "others. To decode only some, name them in --conditions."
        )


def _contrasts(folder: Path, fsf: dict[str, str]) -> tuple[dict[int, str], dict[int, list[float]]]:
    """The name and the weights of each contrast, by its number."""
    text = read_text(path) if (path := folder / "design.con").exists() else ""
    named = _CONTRAST_NAME.findall(text) or [
        (key.partition(".")[2], name)
        for key, name in fsf.items()
        if key.startswith("conname_real.")
    ]
    if not named:
        raise InputError(f"{folder} names no contrast in design.con. Use --statistic beta.")
    try:
        rows = (line.split() for line in text.partition("/Matrix")[2].splitlines() if line.strip())
        weights = {number: list(map(float, row)) for number, row in enumerate(rows, 1)}
        return {int(number): base.tidy(name) for number, name in named}, weights
    except ValueError as error:
        raise InputError(f"{path} is damaged ({error}). Copy it again.") from None


def _several_bases(folder: Path, column: _Column) -> InputError:
    return InputError(
        f"{folder} models '{column.name}' with several {column.basis} basis functions, and has a "
        "map for each, so no one map is its response. Define one contrast over each condition's "
        "bins, or list the bins that you want in a table of maps."
    )


def _registration(folder: Path) -> tuple[float, ...]:
    """FLIRT's matrix from the run's own space, which tells where the head lay."""
    path = next(filter(Path.exists, (folder / "reg" / name for name in _REGISTRATIONS)), None)
    if path is None:
        return ()
    table = read_numeric(path)
    matrix = np.array([table.numbers(column) for column in table.columns]).T
    if matrix.shape != (4, 4) or not abs(np.linalg.det(matrix)) > 0:
        raise InputError(
            f"{path} is no matrix of FLIRT's. Copy it again, or register the run anew."
        )
    return tuple(matrix.ravel().tolist())
