"""Other programs' formats that are not read, each with the command that converts it."""

from __future__ import annotations

import re
from pathlib import Path

from fmridecode.errors import InputError

_SURFACES = "white|pial|midthickness|graymid|inflated|smoothwm|orig|sphere|sphere\\.reg"
_OVERLAY = "values on FreeSurfer's vertices", "`mris_convert -c FILE lh.white OUT.func.gii`"
# By how its name ends: what a file is, and what converts it.
_FORMATS = {
    r"\.annot": (
        "a FreeSurfer annotation",
        "`mris_convert --annot FILE lh.white lh.NAME.label.gii`",
    ),
    r"\.label": (
        "a FreeSurfer label",
        "`mris_convert --label FILE NAME lh.white lh.NAME.label.gii`, or `mri_label2vol`",
    ),
    rf"[lr]h\.({_SURFACES})": ("a FreeSurfer surface", "`mris_convert FILE lh.NAME.surf.gii`"),
    r"[lr]h\.(curv|sulc|thickness|area)": _OVERLAY,
    r"\.(niml|1d)\.dset": ("a SUMA dataset", "`ConvertDset -o_gii -input FILE -prefix OUT`"),
    r"\.(niml|1d)\.roi": ("a SUMA region", "`ROI2dataset`, and then `ConvertDset -o_gii`"),
    r"\.(asc|ply|spec)": (
        "a surface of SUMA or FreeSurfer",
        "`ConvertSurface -i FILE -o_gii lh.NAME.surf.gii`",
    ),
    r"\.netts": (
        "AFNI's table of regions by time, which is on its side",
        "`1dtranspose FILE OUT.1D`",
    ),
    r"_roi\.mat": ("a MarsBaR region", "MarsBaR's Export, as an image"),
}


def refuse_foreign(path: Path) -> None:
    for ending, (what, command) in _FORMATS.items():
        if re.search(f"{ending}$", path.name, re.IGNORECASE):
            raise _foreign(path, what, command)


def refuse_overlay(path: Path, shape: tuple[int, ...]) -> None:
    """FreeSurfer saves a surface's values as a volume that is one long row of voxels."""
    is_row = shape[1:3] == (1, 1) and path.suffix.lower() in (".mgh", ".mgz")
    # In NIfTI, whose axes are too short for that, it folds the row.
    if shape[1] == 1 and shape[0] > (600 if is_row else 2048):
        raise _foreign(path, *_OVERLAY)


def _foreign(path: Path, what: str, command: str) -> InputError:
    return InputError(
        f"{path} holds {what}, in a format that is not read. Convert it to GIFTI, NIfTI or a "
        f"table with {command}."
    )
