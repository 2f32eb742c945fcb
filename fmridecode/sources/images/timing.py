"""A run's TR and start time, from the option, the manifest, the sidecars or the header."""

from __future__ import annotations

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fmridecode._runtime.text import read_json
from fmridecode.errors import InputError
from fmridecode.records import Grid, Image
from fmridecode.sources.images.volumes import read_header
from fmridecode.sources.listing import Findings, RunFiles

_SHORTEST_TR_S, _LONGEST_TR_S = 0.02, 30.0
_UNSET_TR_S = 1.0  # what most writers leave in a header that nobody filled in
# SPM reads its regressors at the eighth of a volume's 16 microtime bins.
_SPM_REFERENCE = 7 / 16

# The sidecars' values by their keys in lower case, each with its file.
Fields = Mapping[str, tuple[Any, object]]


def tr_and_start(
    files: RunFiles, image: Image, header_tr_s: float, option_tr_s: float | None, findings: Findings
) -> tuple[float, float]:
    fields = {
        key.casefold(): (value, path)
        for path in files.sidecars
        for key, value in read_json(path).items()
    }
    if fields.get("volumetiming", (None,))[0]:
        raise InputError(
            f"{fields['volumetiming'][1]} gives VolumeTiming, and only evenly spaced volumes can "
            "be decoded. If they are even, replace it with RepetitionTime and StartTime."
        )
    stated = (
        (option_tr_s, "--tr"),
        (files.tr_s, "the manifest"),
        (_number(fields, "RepetitionTime"), "the sidecar"),
    )
    known = [(tr, origin) for tr, origin in stated if tr is not None]
    if files.usual_tr and (header_tr_s == _UNSET_TR_S or not _plausible(header_tr_s)):
        known.append(files.usual_tr)
    tr_s, origin = (*known, (header_tr_s, "the header"))[0]
    if not _plausible(tr_s):
        given = f"a TR of {tr_s:g} s, which cannot be right" if tr_s else "no TR"
        raise InputError(
            f"{files.bold[0]}: {origin} gives {given}. Give the true TR in seconds with --tr."
        )
    # A volume's header always has a TR, and other formats need not.
    in_header = [(header_tr_s, "the header")] if header_tr_s or isinstance(image.axis, Grid) else []
    others = [*known[1:], *in_header, *filter(None, [files.usual_tr])]
    for other, source in dict.fromkeys(others):
        if abs(other - tr_s) > 1e-4 and len(files.bold) == 1:
            findings.warn(
                f"The TRs differ: {source} says {other:g} s and {origin} {tr_s:g} s, which is "
                "used.",
                files.name,
            )
    if not known:
        findings.timed_by_header.add(files.name)
    if not known and tr_s == _UNSET_TR_S:
        findings.warn("The header's TR of 1 s may be a default. If so, set --tr.", files.name)
    if (start_s := _number(fields, "StartTime")) is None:
        start_s = _unstated_start(files, image, fields, tr_s, findings)
    _check_none_is_missing(files, image, volumes_cut(tr_s, start_s))
    return tr_s, start_s


def _unstated_start(
    files: RunFiles, image: Image, fields: Fields, tr_s: float, findings: Findings
) -> float:
    """When the first volume is, in an image whose slices may have been moved to one time."""
    fix = "StartTime in a sidecar gives any other time."
    if image.start_s:
        findings.warn(
            f"The file's SeriesStart is taken as the first volume's time. {fix}", files.name
        )
        return image.start_s
    if 0 < image.time_offset < tr_s:
        findings.warn(
            f"The header's toffset is taken as the first volume's time. {fix}", files.name
        )
        return image.time_offset
    if slice_timed := _is_slice_timed(files, fields):
        findings.warn(
            "The image is slice-time corrected, and so timed from the middle of its first volume, "
            f"as in fMRIPrep. {fix}",
            files.name,
        )
        return (tr_s - (_number(fields, "DelayTime") or 0)) / 2
    if slice_timed is None:
        findings.warn(
            "fMRIPrep before 20.2.4 does not say whether it corrected slice times, and neither its "
            "logs nor the raw data are here. If it did, set SliceTimingCorrected or StartTime in a "
            "sidecar.",
            files.name,
        )
    elif image.time_offset:
        findings.warn(
            f"Onsets count from the first stored volume, so toffset is not used. {fix}",
            files.name,
        )
    is_timed_by_spm = isinstance(files.events, Path) and files.events.suffix.lower() == ".mat"
    return _SPM_REFERENCE * tr_s if is_timed_by_spm else 0.0


def volumes_cut(tr_s: float, start_s: float) -> int:
    """How many volumes a late start says were cut from the beginning of an image."""
    return max(0, math.floor((start_s + 1e-3) / tr_s))


def _is_slice_timed(files: RunFiles, fields: Fields) -> bool | None:
    """`None` where it may be, and nothing tells."""
    if "slicetimingcorrected" in fields:
        return str(fields["slicetimingcorrected"][0]).casefold() not in ("false", "0", "none")
    if files.has_raw_sidecars:
        return "slicetiming" in fields and files.slice_timed is not False
    if files.slice_timed is None and files.is_early_fmriprep:
        return True if "slicetiming" in fields else None
    return bool(files.slice_timed)


def _check_none_is_missing(files: RunFiles, image: Image, n_cut: int) -> None:
    try:
        n_raw = read_header(files.raw).n_volumes if files.raw else image.n_volumes
    except InputError:  # the raw images need not have been downloaded
        return
    if n_raw not in (image.n_volumes, image.n_volumes + n_cut):
        raise InputError(
            f"{image.files[0]} has {image.n_volumes} volumes, but the raw image, which the events "
            f"are timed by, has {n_raw}, so labels would shift. If the first volumes were cut, "
            "give the time of the first one left as StartTime in its sidecar; otherwise put "
            "events that are timed by this image beside it."
        )


def _plausible(tr_s: float) -> bool:
    return _SHORTEST_TR_S <= tr_s <= _LONGEST_TR_S


def _number(fields: Fields, key: str) -> float | None:
    value, path = fields.get(key.casefold(), (None, None))
    if value is None:
        return None
    try:
        if not isinstance(value, bool) and math.isfinite(number := float(value)):
            return number
    except (TypeError, ValueError, OverflowError):
        pass
    raise InputError(f"{path}: {key} is {value!r}. Write it as a number of seconds.")
