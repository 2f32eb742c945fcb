"""How far cleaned volumes are from `nilearn.signal.clean`: python -m benchmarks.cleaning

The data is the first run of the Haxby slice, which both sides detrend and z-score.
"""

from __future__ import annotations

import warnings
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
import pandas as pd
from nilearn.signal import clean

import fmridecode as fd
from benchmarks.measuring import public_data, quietly, table, workspace

_TR_S, _CUTOFF_HZ = 2.5, 1 / 128
_FILTER = {"high_pass": _CUTOFF_HZ}
_COSINES = _FILTER | {"filter": "cosine"}
# Our options, and nilearn's. The volumes in `censor` become its `sample_mask`.
SETTINGS: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
    "No filter": ({}, {}),
    "The first three volumes censored": ({"censor": [0, 1, 2]}, {}),
    "Three volumes censored in mid-run": ({"censor": [60, 61, 62]}, {}),
    "`--high-pass` at 1/128 Hz, against nilearn's default filter": (_FILTER, _FILTER),
    'The same, against `filter="cosine"`': (_FILTER, _COSINES),
    "The same, without confounds": (
        _FILTER | {"confounds": "none"},
        _COSINES | {"confounds": None},
    ),
}


def difference(work: Path, ours: dict[str, Any], theirs: dict[str, Any]) -> float:
    """The largest, in standard deviations, over the volumes that are samples."""
    bold = min(public_data("haxby-slice").rglob("*_bold.nii.gz"))
    motion = np.loadtxt(min(public_data("haxby-motion").iterdir()))
    columns = [f"{kind}_{axis}" for kind in ("rot", "trans") for axis in "xyz"]
    pd.DataFrame(motion, columns=columns).to_csv(work / "motion.tsv", sep="\t", index=False)
    events = str(bold).replace("bold.nii.gz", "events.tsv")
    run = {"bold": bold, "events": events, "confounds": "motion.tsv", "subject": 1, "tr": _TR_S}
    pd.DataFrame([run]).to_csv(work / "runs.csv", index=False)
    censored = ours.get("censor", [])
    options = ours | ({"censor": f"*={','.join(map(str, censored))}"} if censored else {})
    study = fd.open_study(work / "runs.csv", block=1, hrf_delay=0, **options)

    image, mask = nib.load(bold), study.mask_image
    voxels = nib.affines.apply_affine(
        np.linalg.inv(image.affine) @ mask.affine, np.argwhere(mask.get_fdata())
    )
    series = image.get_fdata()[tuple(np.rint(voxels).astype(int).T)].T
    kept = np.setdiff1d(np.arange(len(series)), censored)
    usual = {"confounds": motion, "standardize": "zscore_sample", "t_r": _TR_S}
    expected = clean(series, sample_mask=kept if censored else None, **usual | theirs)
    rows = np.searchsorted(kept, [window.first_volume for window in study.windows])
    return float(np.abs(study.arrays()[0] - expected[rows]).max())


def main() -> None:
    quietly()
    warnings.simplefilter("ignore")
    with workspace() as work:
        rows = ([name, f"{difference(work, *sides):.2g}"] for name, sides in SETTINGS.items())
        table(["Settings", "Largest difference in z"], rows)


if __name__ == "__main__":
    main()
