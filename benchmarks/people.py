"""What calibration and hyperalignment gain in new people: python -m benchmarks.people

It needs FMRIDECODE_TEST_DATA. The film is simulated: 150 components of falling strength, in 1,000
voxels that are warped and partly each person's own. 900 volumes align, and 50 further stretches of
six volumes are the classes.
"""

from __future__ import annotations

import argparse
import os
import tempfile
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter, map_coordinates

import fmridecode as fd
from benchmarks.false_positives import quietly
from benchmarks.measuring import table
from fmridecode.records import Array

_SHAPE, _COMPONENTS, _SEGMENTS, _LENGTH = (10, 10, 10), 150, 50, 6


def write_film(folder: Path, subjects: int, n_aligning: int) -> Path:
    random, count, rows = np.random.default_rng(1), n_aligning + _SEGMENTS * _LENGTH, []

    def smooth(shape: tuple[int, ...], sigmas: Any) -> Array:
        values = gaussian_filter(random.normal(size=shape), sigmas, mode="wrap")
        return values / values.std()

    strengths = np.arange(1, _COMPONENTS + 1) ** -0.5
    shared = smooth((count, _COMPONENTS), (1.5, 0)) * strengths / np.linalg.norm(strengths)
    maps = [smooth(_SHAPE, 2.5 / (1 + number) ** 0.35) for number in range(_COMPONENTS)]
    starts = 2 * _LENGTH * np.arange(_SEGMENTS)
    events = {"onset": starts, "duration": 2 * _LENGTH, "trial_type": [f"at{s}" for s in starts]}
    pd.DataFrame(events).to_csv(folder / "segments.csv", index=False)
    for subject in range(subjects):
        warp = np.indices(_SHAPE) + 1.5 * smooth((3, *_SHAPE), (0, 2, 2, 2))
        own = [map_coordinates(each, warp, order=1, mode="grid-wrap") for each in maps]
        own = 0.8 * np.array(own) + 0.6 * smooth((_COMPONENTS, *_SHAPE), (0, 0.6, 0.6, 0.6))
        noise = smooth((count, *_SHAPE), 0.6) + 0.6 * smooth((count, *_SHAPE), 2)
        values = (100 + np.tensordot(shared, own, 1) + 2 * noise).astype(np.float32)
        for run, part in enumerate(np.split(values, [n_aligning]), 1):
            image = nib.Nifti1Image(np.moveaxis(part, 0, -1), np.diag([3.0, 3, 3, 1]))
            image.to_filename(folder / f"{subject}-{run}.nii")
            files = {"bold": f"{subject}-{run}.nii", "events": "segments.csv" * (run == 2)}
            rows.append(files | {"subject": subject, "run": run, "tr": 2})
    pd.DataFrame(rows).to_csv(folder / "runs.csv", index=False)
    return folder / "runs.csv"


def cases(folder: Path, is_toy: bool) -> dict[str, tuple[Path, dict[str, Any]]]:
    public = Path(os.environ["FMRIDECODE_TEST_DATA"])
    film = write_film(folder, *((4, 30) if is_toy else (12, 900)))
    segments = {"hyperalign_on": "run=1", "hrf_delay": 0, "block": _LENGTH, "folds": 4}
    each = {
        f"A simulated film, `{method}`": (film, segments | {"hyperalign": method})
        for method in ("procrustes", "srm")
    }
    if is_toy:
        return {
            name: (data, own | {"alpha": 1000, "folds": 2}) for name, (data, own) in each.items()
        }
    asked: dict[str, dict[str, Any]] = {"calibrated on run 1": {"calibrate": "run=1"}}
    asked["`procrustes` on `common`"] = {"hyperalign": "procrustes", "hyperalign_on": "common=yes"}
    asked["`procrustes` on the others"] = {"hyperalign": "procrustes", "hyperalign_on": "common=no"}
    asked["`srm` on `common`"] = {"hyperalign": "srm", "hyperalign_on": "common=yes"}
    for name, own in asked.items():
        each[f"`cerebellum-tasks`, {name}"] = public / "cerebellum-tasks", own | {"folds": "all"}
    regions = public / "hcp-wm-regions"
    each["`hcp-wm-regions`, calibrated on LR"] = regions, {"calibrate": "run=LR", "folds": 5}
    aligned = {"hyperalign": "procrustes", "hyperalign_on": "run=LR", "folds": 5}
    return each | {"`hcp-wm-regions`, `procrustes` on LR": (regions, aligned)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--toy", action="store_true")
    parser.add_argument("--models", nargs="+", default=["ridge"])
    parser.add_argument("--only", default="", help="the cases whose names have this")
    given, rows = parser.parse_args(), []
    quietly()
    with tempfile.TemporaryDirectory() as scratch:
        usual = {"baselines": "none", "controls": "none", "alignment": False, "report": False}
        usual |= {"cache": Path(scratch, "cache"), "out": Path(scratch, "out"), "overwrite": True}
        for name, (data, own) in cases(Path(scratch), given.toy).items():
            for model in given.models if given.only in name else ():
                metrics = fd.train(data, model=model, quiet=True, **usual | own).metrics
                others = [
                    f"`{other}` {own['balanced_accuracy']:.3f}, {own['balanced_difference']:+.3f} "
                    "({:+.3f} to {:+.3f})".format(*own["balanced_difference_interval"])
                    for other, own in metrics["baselines"].items()
                ]
                rows.append([name, model, metrics["test"]["balanced_accuracy"], "; ".join(others)])
                print(*rows[-1], flush=True)
    table(["Study", "Decoder", "Balanced accuracy", "Without, and the gain (95% CI)"], rows)


if __name__ == "__main__":
    main()
