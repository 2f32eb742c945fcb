"""Head motion in each program's column order and units, and framewise displacement."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from fmridecode.records import Array

TRANSLATIONS = ("trans_x", "trans_y", "trans_z")
ROTATIONS = ("rot_x", "rot_y", "rot_z")
MOTION = TRANSLATIONS + ROTATIONS
HEAD_RADIUS_MM = 50.0

# Each headerless format's columns, and whether its rotations are in degrees.
FORMATS = {
    "fsl": (ROTATIONS + TRANSLATIONS, False),
    "spm": (MOTION, False),
    "hcp": (MOTION, True),
    "afni": (("rot_z", "rot_x", "rot_y", "trans_z", "trans_x", "trans_y"), True),
}


def format_of(path: Path, n_columns: int) -> str | None:
    """The program that a file's name and width make certain."""
    name = path.name.lower()
    if name.endswith(".par") and n_columns == 6:
        return "fsl"
    if (name.endswith(".1d") and n_columns in (6, 8, 9)) or name.endswith(".mcdat"):
        return "afni"
    if "movement_regressors" in name:
        return "hcp"
    return "spm" if name.startswith("rp_") or (name.startswith("spm") and n_columns == 6) else None


def displacement_mm(motion: Array) -> Array:
    """Framewise displacement (Power et al., 2012), from translations in mm, then radians."""
    steps = np.abs(np.diff(motion, axis=0, prepend=motion[:1]))
    return steps[:, :3].sum(axis=1) + HEAD_RADIUS_MM * steps[:, 3:].sum(axis=1)
