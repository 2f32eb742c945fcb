"""LSS betas beside nilearn's loop over trials, and betas beside windows as samples.

Both use the simulator's rapid design.
"""

from __future__ import annotations

import argparse
import time
import warnings
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
import pandas as pd
from nilearn.glm.first_level import FirstLevelModel

import fmridecode as fd
from benchmarks.measuring import table, workspace

# Delays and blocks: the default, and rivals. The best is picked on the test, which favours windows.
_WINDOWS = [(5, 1), (3, 4), (4, 2), (4, 4), (5, 2)]


def speed(root: Path, resolution: float) -> None:
    """One run, from its file to every trial's betas. nilearn reads the image only once too."""
    data = fd.simulate(root / "speed", timing="rapid", subjects=1, resolution=resolution)
    options: dict[str, Any] = {"runs": 1, "confounds": "none", "standardize": False}
    fd.open_study(data, samples="lss", cache=root / "imports", **options).arrays()
    started = time.process_time()
    study = fd.open_study(data, samples="lss", **options)
    study.voxel_source.contents([0])
    cleaned = time.process_time()
    ours = study.arrays(order="C")[0]
    done, (run,) = time.process_time(), study.runs

    image = nib.load(run.bold)
    image = nib.Nifti1Image(image.get_fdata(dtype=np.float32), image.affine)
    reading_s = time.process_time() - done
    mask = np.zeros(image.shape[:3], np.uint8)
    points = nib.affines.apply_affine(
        np.linalg.inv(image.affine) @ study.mask_image.affine,
        np.argwhere(study.mask_image.get_fdata()),
    )
    voxels = tuple(np.rint(points).astype(int).T)
    mask[voxels] = 1
    events = pd.read_csv(run.events_path, sep="\t")[["onset", "duration", "trial_type"]]
    model = FirstLevelModel(
        run.tr, mask_img=nib.Nifti1Image(mask, image.affine), hrf_model="spm",
        drift_model="polynomial", noise_model="ols", signal_scaling=False,
    )  # fmt: skip
    began, theirs = time.process_time(), []
    for trial in events.index:
        own = events.assign(trial_type=events.trial_type.mask(events.index == trial, "trial"))
        with warnings.catch_warnings(action="ignore"):
            effect = model.fit(image, own).compute_contrast("trial", output_type="effect_size")
        theirs.append(effect.get_fdata()[voxels])
    loop_s = time.process_time() - began
    least = min(np.corrcoef(a, b)[0, 1] for a, b in zip(ours, theirs, strict=True))
    print(f"{len(ours)} simulated trials, {run.n_volumes} volumes, {study.space}.")
    print(f"The least correlation of a trial's betas with nilearn's: {least:.4f}")
    if least < 0.99:
        raise SystemExit("The two sides do not give the same values.")
    sides = {
        "From the file, with a cold cache": (done - started, reading_s + loop_s),
        "The betas alone": (done - cleaned, loop_s),
    }
    table(
        ["LSS betas of one run", "Ours, CPU s", "nilearn", "Times as fast"],
        ([name, f"{a:.2f}", f"{b:.1f}", round(b / a)] for name, (a, b) in sides.items()),
    )


def accuracy(root: Path, subjects: int, resolution: float, windows: list[tuple[int, int]]) -> None:
    data = fd.simulate(root / "accuracy", timing="rapid", subjects=subjects, resolution=resolution)
    kinds: dict[str, dict[str, Any]] = {f"`{kind}`": {"samples": kind} for kind in ("lss", "lsa")}
    kinds |= {f"delay {d} s and block {b}": {"hrf_delay": d, "block": b} for d, b in windows}
    shared = {"model": "lda", "folds": min(subjects, 5), "baselines": "none", "controls": "none"}
    rows = []
    for number, (name, options) in enumerate(kinds.items()):
        quiet = {"alignment": False, "report": False, "quiet": True, "out": root / str(number)}
        test = fd.train(data, **shared, **options, **quiet).metrics["test"]
        low, high = test["interval"]
        rows.append([name, test["accuracy"], f"{low:.3f} to {high:.3f}"])
    usual, best = rows[2], max(rows[2:], key=lambda row: row[1])
    rows[2:] = [f"The best windows, {best[0]}", *best[1:]], [f"The default, {usual[0]}", *usual[1:]]
    table(["Simulated samples", "Accuracy", "95% interval"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=("speed", "accuracy"))
    parser.add_argument("--toy", action="store_true", help="tiny runs, whose figures mean nothing")
    given = parser.parse_args()
    with workspace() as work:
        if given.only != "accuracy":
            speed(work, 24 if given.toy else 4)
        if given.only != "speed":
            sizes = (3, 24, _WINDOWS[:1]) if given.toy else (10, 10, _WINDOWS)
            accuracy(work, *sizes)


if __name__ == "__main__":
    main()
