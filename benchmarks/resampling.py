"""The speed of TFCE, permutations and the bootstrap: python -m benchmarks.resampling

Every side is a process of its own on one core. Ours are the whole commands, with their reports.
The peers' cost is the same for each permutation or refit, so `--peer-draws` of them are timed, and
scaled to the whole number.
"""

from __future__ import annotations

import argparse
import json
import os
import sys
import time
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
from scipy import ndimage

from benchmarks.measuring import public_data, run, table, workspace

ONE_CORE = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
N_SUBJECTS, N_PATIENTS = 30, 12
_MAPS = "pain-maps/maps.tsv"
_RIDGE = ("--model", "ridge", "--alpha", 100, "--folds", 5, "--baselines", "none")


def simulate_searchlight(folder: Path, resolution_mm: int) -> Path:
    """A real result of `searchlight`, from betas of smooth noise in the MNI brain."""
    from nilearn.datasets import load_mni152_brain_mask

    import fmridecode as fd

    mask, random = load_mni152_brain_mask(resolution_mm), np.random.default_rng(0)
    mask.to_filename(folder / "mask.nii.gz")
    rows = []
    for subject in range(N_SUBJECTS):
        noise = random.standard_normal((*mask.shape, 12), np.float32)
        betas = ndimage.gaussian_filter(noise, (1, 1, 1, 0))
        nib.Nifti1Image(betas, mask.affine).to_filename(folder / f"{subject}.nii")
        group = "patient" if subject < N_PATIENTS else "control"
        rows += [(f"{subject}.nii", n, subject, n // 4, "ab"[n % 2], group) for n in range(12)]
    columns = ["map", "index", "subject", "run", "condition", "diagnosis"]
    pd.DataFrame(rows, columns=columns).to_csv(folder / "maps.csv", index=False)
    options = {"mask": folder / "mask.nii.gz", "cache": folder / "cache", "out": folder / "spheres"}
    options |= {"radius": resolution_mm, "within": "subject", "controls": "none", "report": False}
    return fd.searchlight(folder / "maps.csv", quiet=True, **options).folder


def nilearn_tfce(result: Path, count: int) -> None:
    from nilearn.maskers import NiftiMasker
    from nilearn.mass_univariate import permuted_ols

    masker = NiftiMasker(str(result / "mask.nii.gz"), standardize=None).fit()
    maps = masker.transform([result / f"maps/sub-{n}_accuracy.nii.gz" for n in range(N_SUBJECTS)])
    is_patient = (np.arange(N_SUBJECTS) < N_PATIENTS)[:, None].astype(float)
    started = time.perf_counter()
    permuted_ols(
        is_patient, np.vstack(maps), n_perm=count, masker=masker, tfce=True, random_state=0
    )
    print(json.dumps({"each": (time.perf_counter() - started) / (count + 1), "n": maps[0].size}))


def sklearn_refits(data: Path, count: int) -> None:
    from sklearn.linear_model import RidgeClassifier

    import fmridecode as fd

    x, y, subjects = fd.open_study(data).arrays()
    rows_of = [np.flatnonzero(subjects == name) for name in np.unique(subjects)]
    random, started = np.random.default_rng(0), time.perf_counter()
    for _ in range(count):
        rows = np.concatenate(
            [rows_of[n] for n in random.integers(len(rows_of), size=len(rows_of))]
        )
        RidgeClassifier(100).fit(x[rows], y[rows])
    print(json.dumps({"each": (time.perf_counter() - started) / count}))


def sklearn_permutations(data: Path, count: int) -> None:
    from sklearn.linear_model import RidgeClassifier
    from sklearn.model_selection import GroupKFold, permutation_test_score

    import fmridecode as fd

    x, y, subjects = fd.open_study(data).arrays()
    folds, started = GroupKFold(5), time.perf_counter()
    permutation_test_score(
        RidgeClassifier(100), x, y, groups=subjects, cv=folds, n_permutations=count
    )
    print(json.dumps({"each": (time.perf_counter() - started) / (count + 1)}))


def _peer(name: str, path: Path, count: int) -> dict[str, float]:
    return run("-m", "benchmarks.resampling", "--peer", name, path, count, **ONE_CORE)


def _tfce_row(work: Path, given: argparse.Namespace) -> list[object]:
    result = simulate_searchlight(work, given.resolution)
    asked = ["--between", "diagnosis", "--correction", "tfce", "--permutations", given.draws]
    ours = run("-m", "fmridecode", "group", result, *asked, "--out", work / "group", **ONE_CORE)
    peer = _peer("nilearn_tfce", result, given.peer_draws)
    about = f"`group --correction tfce` in {peer['n']:,} voxels; nilearn's `permuted_ols`"
    return _row(about, ours["seconds"], peer["each"] * (given.draws + 1), ours["peak_mb"])


def _permutations_row(work: Path, given: argparse.Namespace) -> list[object]:
    data, asked = public_data(_MAPS), ["--permutations", given.draws, "--out", work / "permuted"]
    ours = run("-m", "fmridecode", "train", "--data", data, *_RIDGE, *asked, **ONE_CORE)
    theirs = _peer("sklearn_permutations", data, given.peer_draws)["each"] * (given.draws + 1)
    about = "`train --permutations`; scikit-learn's `permutation_test_score`"
    return _row(about, ours["seconds"], theirs, ours["peak_mb"])


def _bootstrap_row(work: Path, given: argparse.Namespace) -> list[object]:
    data, out = public_data(_MAPS), work / "ridge"
    run("-m", "fmridecode", "train", "--data", data, *_RIDGE, "--no-report", "--out", out)
    ours = run("-m", "fmridecode", "explain", out, "--bootstrap", given.draws, **ONE_CORE)
    theirs = _peer("sklearn_refits", data, given.peer_draws)["each"] * given.draws
    about = "`explain --bootstrap`; refits of scikit-learn's `RidgeClassifier`"
    return _row(about, ours["seconds"], theirs, ours["peak_mb"])


PARTS = {"tfce": _tfce_row, "permutations": _permutations_row, "bootstrap": _bootstrap_row}


def _row(about: str, ours_s: float, theirs_s: float, peak_mb: float) -> list[object]:
    return [about, f"{ours_s:.1f}", f"{theirs_s:.0f}", f"{theirs_s / ours_s:.1f}", f"{peak_mb:.0f}"]


def main() -> None:
    if sys.argv[1:2] == ["--peer"]:
        name, path, count = sys.argv[2:]
        return globals()[name](Path(path), int(count))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=1000)
    parser.add_argument("--peer-draws", type=int, default=100)
    parser.add_argument("--resolution", type=int, default=3, help="of the maps for TFCE, in mm")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    given = parser.parse_args()
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    header = [f"{given.draws:,} draws; peer", "Ours, s", "Peer, s", "Times as fast", "Our peak MB"]
    with workspace() as work:
        return table(header, (PARTS[part](work, given) for part in given.only))


if __name__ == "__main__":
    main()
