"""`rsa` beside rsatoolbox: python -m benchmarks.rsa

The searchlight is of simulated betas in a ball of 2 mm voxels, with 33 voxels in a sphere and one
model. Our side is the whole command with its defaults, its reading and its report, on one core.
rsatoolbox only computes and compares the RDMs of some spheres, without whitening, from data that
is in memory.
"""

from __future__ import annotations

import argparse
import tempfile
import time
import warnings
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
from rsatoolbox.data import Dataset, prec_from_unbalanced
from rsatoolbox.rdm import calc_rdm, compare
from scipy.spatial import KDTree
from scipy.spatial.distance import pdist, squareform
from threadpoolctl import threadpool_limits

import fmridecode as fd
from benchmarks.measuring import quietly, table
from benchmarks.searchlight import BRAIN, command, write_study
from fmridecode.records import Array

RADIUS_MM = 4


def write_model(path: Path, n_conditions: int) -> Array:
    model = pdist(np.random.default_rng(1).normal(size=(n_conditions, 3)))
    names = [f"c{number:02d}" for number in range(n_conditions)]
    pd.DataFrame(squareform(model), names, names).to_csv(path, sep="\t")
    return model


def theirs(folder: Path, model: Array, count: int) -> tuple[float, float]:
    """CPU seconds per sphere, and the largest difference from our map without whitening."""
    rows, mask = pd.read_csv(folder / "maps.tsv", sep="\t"), nib.load(folder / "mask.nii")
    voxels = np.argwhere(mask.get_fdata())
    betas = np.asarray(nib.load(folder / "betas.nii").dataobj)[tuple(voxels.T)].astype(float)
    centres = voxels[:: len(voxels) // count]
    spheres = KDTree(voxels).query_ball_point(centres, RADIUS_MM / 2 + 1e-6)
    labels = {name: rows[name].to_numpy() for name in ("condition", "run")}
    started, similarities = time.process_time(), []
    with threadpool_limits(1):
        for sphere in spheres:
            patterns = Dataset(betas[sphere].T, obs_descriptors=labels)
            rdm = calc_rdm(patterns, "crossnobis", "condition", cv_descriptor="run")
            similarities.append(compare(rdm, model, "spearman").item())
    seconds = time.process_time() - started
    ours = nib.load(folder / "out/maps/sub-1_model.nii.gz").get_fdata()[tuple(centres.T)]
    return seconds / len(centres), float(np.abs(ours - similarities).max())


def speed(scratch: Path, n_conditions: int, n_runs: int, toy: bool) -> list[object]:
    brain, small = scratch / f"brain-{n_conditions}", scratch / f"small-{n_conditions}"
    n_voxels = write_study(brain, 200 if toy else BRAIN, n_conditions, n_runs)
    write_study(small, 200 if toy else BRAIN // 10, n_conditions, n_runs)
    model = write_model(scratch / "model.tsv", n_conditions)
    flags = "--radius", RADIUS_MM, "--model-rdms", scratch / "model.tsv"
    whole = command(brain, "rsa", *flags)
    command(small, "rsa", *flags, "--noise", "none", "--no-report")
    each_s, difference = theirs(small, model, 4 if toy else 300)
    ours_s = whole["cpu_s"] / n_voxels
    figures = 1e3 * ours_s, 1e3 * each_s, round(each_s / ours_s), round(whole["peak_mb"])
    return [f"{n_conditions} × {n_runs}", f"{n_voxels:,}", *figures, f"{difference:.0e}"]


def bias(scratch: Path, n_runs: int, n_subjects: int) -> list[str]:
    """The mean distance and its standard error, for 8 conditions in 100 voxels of unit noise."""
    subjects, runs, conditions = np.indices((n_subjects, n_runs, 8)).reshape(3, -1)
    values = np.random.default_rng(n_runs).normal(size=(len(runs), 100)).astype(np.float32)
    np.save(scratch / f"{n_runs}.npy", values)
    rows = {"index": range(len(runs)), "subject": subjects, "run": runs, "condition": conditions}
    pd.DataFrame(rows).assign(map=f"{n_runs}.npy").to_csv(scratch / "noise.csv", index=False)
    options = {"cache": scratch / "cache", "out": scratch / "noise", "overwrite": True}
    means = [
        fd.rsa(scratch / "noise.csv", noise=noise, quiet=True, report=False, **options).scores[
            "distance"
        ]
        for noise in ("none", "diagonal", "shrinkage")
    ]
    usual = []
    for own in (subjects == subject for subject in range(n_subjects)):
        labels = {"condition": conditions[own], "run": runs[own]}
        patterns = Dataset(values[own].astype(float), obs_descriptors=labels)
        noise = prec_from_unbalanced(patterns, "condition", method="diag")
        rdm = calc_rdm(patterns, "crossnobis", "condition", noise, "run")
        usual.append(rdm.dissimilarities.mean())
    cells = (f"{np.mean(own):.4f} ± {pd.Series(own).sem():.4f}" for own in (*means, usual))
    return [str(n_runs), *cells]


def main() -> None:
    parts = ("speed", "bias")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--toy", action="store_true", help="tiny data, to check that it runs")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    options = parser.parse_args()
    toy = options.toy
    quietly()
    warnings.filterwarnings("ignore", "invalid value encountered in cast")  # in rsatoolbox
    with tempfile.TemporaryDirectory() as scratch:
        if "speed" in options.only:
            header = ["Conditions × runs", "Spheres", "Ours, CPU ms a sphere", "rsatoolbox"]
            header += ["Times as fast", "Peak memory, MB", "Largest difference in ρ"]
            designs = [(8, 12)] if toy else [(8, 12), (92, 4)]
            table(header, (speed(Path(scratch), *design, toy) for design in designs))
        if "bias" in options.only:
            header = ["Runs", "`none`", "`diagonal`", "`shrinkage`", "Variances from all runs"]
            counts = (4,) if toy else (2, 4, 8)
            table(header, (bias(Path(scratch), count, 3 if toy else 400) for count in counts))


if __name__ == "__main__":
    main()
