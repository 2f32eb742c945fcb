"""Which confounds to regress out, and which volumes to censor."""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fmridecode._runtime.text import read_json
from fmridecode.config.settings import CleaningSettings
from fmridecode.errors import InputError, listed
from fmridecode.records import Array, Confounds
from fmridecode.sources.confounds.motion import MOTION, displacement_mm
from fmridecode.sources.confounds.table import (
    UNDEFINED_AT_FIRST,
    ConfoundTable,
    MissingVolumesError,
    current_name,
)
from fmridecode.sources.folders import has_wildcards
from fmridecode.sources.listing import Findings, natural_key
from fmridecode.sources.tables import Table

_MOTION12 = (*MOTION, *(f"{name}_derivative1" for name in MOTION))
STRATEGIES = {
    "none": (),
    "motion": MOTION,
    "motion6": MOTION,
    "motion12": _MOTION12,
    "motion24": (*_MOTION12, *(f"{name}_power2" for name in _MOTION12)),
    "wm_csf": ("csf", "white_matter"),
    "global": ("global_signal",),
    "gsr": ("global_signal",),
}
_COMPCOR = re.compile(r"(a|t|)compcor(\d*)")
_COMPCOR_COMPONENTS = 6
_OF_WHOLE_RUN = re.compile(r"comp_cor|^cosine|aroma")
# Names of columns that mark bad volumes with 1, and with 0. Programs disagree on `censor`.
_OUTLIERS = re.compile(r"(?i)outlier|spike|scrub|censored|exclude|(?<![a-z])bad")
_KEPT = re.compile(r"(?i)tmask|sample_mask|keep|kept|include|usable|(?<![a-z])(good|valid)")
_CENSORS = re.compile(r"(?i)censor|scrub.*mask|outlier.*mask")
_NEGATED = r"(?i)(?<![a-z])(not|non|no|un|in)[\W_]*$"


def read_confounds(
    source: Path | Table | None,
    rows: slice,
    n_rows: int,
    settings: CleaningSettings,
    findings: Findings,
    n_cut: int = 0,
) -> Confounds:
    """The confounds of the volumes `rows` of an image of `n_rows`, which lost its first `n_cut`."""
    if source is None:
        return Confounds()
    try:
        table = ConfoundTable(source, n_rows, n_cut, settings.motion_format)
    except InputError as error:
        if (
            needs_file(settings)
            or settings.confounds != "none"
            or isinstance(error, MissingVolumesError)
        ):
            raise
        findings.warn(f"Head motion is unknown, because {error}")
        return Confounds()
    chosen = _chosen(table, settings.confounds, findings)
    if settings.causal and (later := list(filter(_OF_WHOLE_RUN.search, chosen))):
        raise InputError(
            f"{table.path}: {listed(later, 3)} were computed from the whole run, which --causal "
            "rules out. Choose --confounds that are known at each volume, such as motion6."
        )
    flags = _flag_columns(table) if settings.confounds == "auto" else []
    marks = {name: _marked(table, name, rows, not flags) for name in dict.fromkeys(chosen + flags)}
    names = [name for name in chosen if marks[name] is None]
    values = _stack(table, names, rows) if names else None
    if settings.causal and values is not None:  # or it would be the second volume's
        values[0, [bool(UNDEFINED_AT_FIRST.search(name)) for name in names]] = 0
    motion, displacement = _movement(table, rows, required=settings.scrub is not None)
    censored = np.zeros(rows.stop - rows.start, dtype=bool)
    for marked in marks.values():
        if marked is not None:
            censored |= marked
    if settings.non_steady:
        for name in fnmatch.filter(table.names, "non_steady_state_outlier*"):
            censored |= table.column(name, rows) != 0
    if settings.scrub is not None and displacement is not None:
        censored |= displacement > settings.scrub
    return Confounds(
        path=table.path,
        columns=tuple(map(table.spelling, names)),
        values=values,
        censored=frozenset(np.flatnonzero(censored).tolist()),
        motion=motion,
        displacement_mm=displacement,
    )


def needs_file(settings: CleaningSettings) -> bool:
    return settings.confounds not in ("auto", "none") or settings.scrub is not None


def _flag_columns(table: ConfoundTable) -> list[str]:
    """The columns that may mark bad volumes. fMRIPrep's outliers do so only on request."""
    if not table.has_header or len(table.names) == 1:
        return table.names
    kinds = (_KEPT, _CENSORS) if table.has_motion else (_KEPT, _CENSORS, _OUTLIERS)
    named = [name for name in table.names if any(kind.search(name) for kind in kinds)]
    return [name for name in named if not name.startswith("non_steady")]


def _marked(table: ConfoundTable, name: str, rows: slice, is_named: bool) -> Array | None:
    """The volumes that a column marks as bad. Regressing it would leave them as blank samples.

    Whether 0 or 1 is bad follows from its name, and never from which of them is rarer. One that
    `is_named` in --confounds, and whose name says neither, is a regressor.
    """
    if name.removesuffix("_power2").removesuffix("_derivative1") in MOTION:
        return None
    values = table.column(name, rows)
    if not np.isin(values, (0, 1)).all():
        return None
    is_alone = len(table.names) == 1
    titles = [name] if table.has_header else []
    for title in [*titles, table.path.name] if is_alone or not titles else titles:
        if (bad := _bad_value(title, is_heading=title == name)) is not None:
            return np.asarray(values == bad)
    if not np.ptp(values):
        return np.zeros(len(values), bool) if is_alone or _CENSORS.search(name) else None
    rarer = values == (2 * values.sum() <= len(values))
    if rarer.sum() == 1:  # a spike regressor, in either polarity
        return np.asarray(rarer)
    if _CENSORS.search(name if table.has_header else table.path.name) or (
        is_alone and not is_named
    ):
        raise InputError(
            f"{table.path}: '{table.spelling(name)}' has {int(values.sum())} ones and "
            f"{int((values == 0).sum())} zeros, and nothing says which of them marks a censored "
            "volume. Head the column `outlier` if 1 is bad, or `keep` if 0 is bad. AFNI's files "
            "are known by a name such as censor.1D."
        )
    return None


def _bad_value(title: str, is_heading: bool) -> int | None:
    """What marks a bad volume, by a column's heading or a file's name, if that tells."""
    if _CENSORS.search(title) and title.lower().endswith(".1d"):
        return 0
    # A file's name may say that its run was censored, and a mask may keep or remove.
    is_unclear = _CENSORS.search(title) and not (is_heading and "censored" in title.lower())
    is_unclear = is_unclear or title.lower().endswith(".1d")  # where 0 is usually bad
    for kind, bad in ((_KEPT, 0), (_OUTLIERS, 1)):
        if (match := kind.search(title)) and not (is_unclear and bad):
            return 1 - bad if re.search(_NEGATED, title[: match.start()]) else bad
    return None


def _stack(table: ConfoundTable, names: Sequence[str], rows: slice) -> Array:
    return np.column_stack([table.column(name, rows) for name in names])


def _chosen(table: ConfoundTable, spec: str, findings: Findings) -> list[str]:
    if spec == "auto":
        if table.has_motion or not table.has_header:
            return list(MOTION) if table.has_motion else table.names
        findings.warn(
            "No motion columns, so no confounds are removed. Name columns with --confounds.",
            table.path.name,
        )
        return []
    words = [word.strip() for word in re.split(r"[,+]", spec) if word.strip()]
    if "high_pass" in words and not _cosines(table):
        findings.warn(
            "No cosine columns, so high_pass removes nothing. See --high-pass.", table.path.name
        )
    return list(dict.fromkeys(name for word in words for name in _expand(table, word)))


def _expand(table: ConfoundTable, word: str) -> list[str]:
    name = current_name(word)
    if name in STRATEGIES:
        return list(STRATEGIES[name])
    if name == "all":
        if "framewise_displacement" in table.names:
            raise InputError(
                f"{table.path} is fMRIPrep's table, whose columns together would remove the "
                "signal too. Choose a strategy, such as --confounds motion24,wm_csf."
            )
        return table.names
    if name == "high_pass":
        return _cosines(table)
    compcor = _COMPCOR.fullmatch(word.lower())
    # fMRIPrep also has a column `tcompcor`, which is only the mean signal of that mask.
    is_column = word in map(table.spelling, table.names)
    if compcor and not (is_column and (compcor[2] or "t_comp_cor_00" not in table.names)):
        count = int(compcor[2] or _COMPCOR_COMPONENTS)
        # The components were computed after high-pass filtering, and are only valid with it.
        return _components(table, compcor[1] == "t")[:count] + _cosines(table)
    if not has_wildcards(word):
        return [name]
    pattern = word.lower()
    matches = [
        column
        for column in table.names
        if any(fnmatch.fnmatchcase(n.lower(), pattern) for n in (column, table.spelling(column)))
    ]
    if not matches and not _OUTLIERS.search(word):  # a still run has no such column
        raise InputError(
            f"No column of {table.path} matches '{word}'. Choose --confounds from: "
            f"{listed(map(table.spelling, table.names))}."
        )
    return matches


def _cosines(table: ConfoundTable) -> list[str]:
    return [name for name in table.names if re.fullmatch(r"cosine_?\d+", name)]


def _components(table: ConfoundTable, temporal: bool) -> list[str]:
    names = fnmatch.filter(table.names, "t_comp_cor_*" if temporal else "a_comp_cor_*")
    sidecar = table.path.with_suffix(".json")
    # Before 1.4 there were six anatomical components of one kind, and no JSON to tell kinds apart.
    early = not sidecar.exists() and len(names) <= _COMPCOR_COMPONENTS
    if names and not (temporal or early) and table.spelling(names[0]) == names[0]:
        if not sidecar.exists():
            raise InputError(
                f"CompCor components are chosen by their Mask in {sidecar}, which is missing. "
                "Restore it, or name the columns in --confounds."
            )
        described = {k: v for k, v in read_json(sidecar).items() if isinstance(v, dict)}
        names = [name for name in names if described.get(name, {}).get("Mask") == "combined"]
    if not names:
        raise InputError(f"{table.path} has no such CompCor components. Choose other --confounds.")
    return sorted(names, key=natural_key)


def _movement(
    table: ConfoundTable, rows: slice, required: bool
) -> tuple[Array | None, Array | None]:
    """The six motion estimates and the displacement, where the file gives them."""
    motion = displacement = None
    try:
        if table.has_motion:
            motion = _stack(table, MOTION, rows)
        if "framewise_displacement" in table.names:
            displacement = table.column("framewise_displacement", rows)
            displacement[0] = 0.0
        elif motion is not None and table.knows_units:
            displacement = displacement_mm(motion)
    except InputError:
        if required:
            raise
    if required and displacement is None:
        raise InputError(
            f"--scrub needs head motion in known units, which {table.path} does not give. "
            "Say whose columns and units it has with --motion-format fsl, spm, hcp or afni."
        )
    return motion, displacement
