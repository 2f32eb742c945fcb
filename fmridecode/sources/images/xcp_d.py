"""XCP-D's outputs, from which it may have cut volumes. They are put back, so no label shifts."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from fmridecode._runtime.text import read_text
from fmridecode.errors import InputError, counted
from fmridecode.records import Image
from fmridecode.sources.listing import Findings
from fmridecode.sources.tables import read_numeric, read_table

# The entities of the scan, and then those of one of XCP-D's series.
_OUTPUT = re.compile(
    r"(sub-.+?)_(?=(?:space|atlas|seg|den|res|stat|desc)-)"
    r"(?:.*_timeseries|(?:.*_)?desc-denoised(?:Smoothed)?_bold)\..+"
)
# The heading of its outliers, although they are 0 and 1.
_FLAGS = "framewise_displacement"
_DUMMY_SCANS = re.compile(r"""(?m)^dummy_scans *= *["']?(auto|[1-9]\d*)""")


def with_cut_volumes(image: Image, name: str, findings: Findings) -> Image:
    """Its `linc` mode removes the volumes that `_outliers.tsv` marks. Others interpolate them."""
    if (scan := _scan_of(path := image.files[0])) is None:
        return image
    outliers = path.with_name(f"{scan}_outliers.tsv")
    if not outliers.exists():
        if "_stat-mean_" in path.name:
            findings.warn(
                "XCP-D's _outliers.tsv is not beside it. If XCP-D censored volumes, the labels "
                "are shifted without that file.",
                name,
            )
        return image
    flags = read_table(outliers, _FLAGS).numbers(_FLAGS)
    marked = frozenset(np.flatnonzero(flags).tolist())
    if len(flags) == image.n_volumes:
        return replace(image, blank=image.blank | marked)
    if len(flags) - len(marked) != image.n_volumes:
        raise InputError(
            f"{path} has {image.n_volumes} volumes, and {outliers.name} has {len(flags)} rows, of "
            f"which {len(marked)} are censored. Give the outliers of this very run."
        )
    blank = np.flatnonzero(flags == 0)[sorted(image.blank)].tolist()
    return replace(image, n_volumes=len(flags), removed=marked, blank=marked.union(blank))


def check_untrimmed(image: Image, n_cut: int) -> None:
    """`--dummy-scans` cuts the first volumes from all its files, and no sidecar says so.

    `n_cut` is how many a stated StartTime accounts for.
    """
    if (scan := _scan_of(path := image.files[0])) is None:
        return
    fix = "so labels would shift. Give the time of the first volume left as StartTime in a sidecar."
    subject = next((f for f in path.parents[:3] if f.name.startswith("sub-")), path.parent)
    name, inside = f"{scan}_desc-confounds_timeseries.tsv", path.parent.relative_to(subject.parent)
    originals = (path.with_name(name), subject.parent.parent / "fmriprep" / inside / name)
    if original := next(filter(Path.exists, originals), None):
        if (n_rows := len(read_numeric(original).rows)) > image.n_volumes + n_cut:
            raise InputError(
                f"{path} has {counted(image.n_volumes, 'volume')} and fMRIPrep's {original} has "
                f"{n_rows}. XCP-D trimmed or censored it, {fix}"
            )
        return
    if n_cut:
        return
    for log in subject.glob("log/*/xcp_d.toml"):
        if dummies := _DUMMY_SCANS.search(read_text(log)):
            raise InputError(f"{path}: by {log}, XCP-D cut dummy scans ({dummies[1]}), {fix}")


def _scan_of(path: Path) -> str | None:
    return match[1] if (match := _OUTPUT.fullmatch(path.name)) else None
