"""The searchlight beside nilearn's: python -m benchmarks.searchlight

The data are 96 simulated betas of 8 classes in 12 runs, in a ball of 2 mm voxels. Our side is the
whole command in a fresh process, with an empty cache and its report. `--release` sets the ridge
searchlight of another commit beside this one's.
"""

from __future__ import annotations

import argparse
import resource
import tempfile
import time
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from benchmarks.measuring import ROOT, Repeats, add_release_option, release_source, run, table

ALPHA, BRAIN = 100, 235_000
AFFINE = np.diag([2.0, 2.0, 2.0, 1.0])
CLASSES, RUNS = np.tile(list("abcdefgh"), 12), np.repeat(np.arange(12), 8)
# Radii in millimetres, by the voxels of a whole sphere.
RADII = {33: 4, 123: 6}
RIDGE = "--alpha", ALPHA

# What was measured, its figure and its target.
Row = tuple[str, float, str]


def write_study(folder: Path, n_voxels: int, n_classes: int = 8, n_runs: int = 12) -> int:
    """Returns the number of voxels, which is near the one asked for."""
    radius = (3 * n_voxels / (4 * np.pi)) ** (1 / 3)
    side = 2 * int(radius) + 1
    mask = np.linalg.norm(np.indices((side,) * 3) - side // 2, axis=0) <= radius
    count, inside = n_classes * n_runs, int(mask.sum())
    random, betas = np.random.default_rng(0), np.zeros((*mask.shape, count), np.float32)
    betas[mask] = random.standard_normal((inside, count), np.float32)
    betas[mask] += np.tile(random.normal(0, 0.15, (inside, n_classes)), n_runs)
    folder.mkdir()
    nib.Nifti1Image(betas, AFFINE).to_filename(folder / "betas.nii")
    nib.Nifti1Image(mask.astype(np.uint8), AFFINE).to_filename(folder / "mask.nii")
    runs, classes = np.divmod(np.arange(count), n_classes)
    rows = {"map": "betas.nii", "index": range(count), "subject": 1, "run": runs}
    rows["condition"] = [f"c{number:02d}" for number in classes]
    pd.DataFrame(rows).to_csv(folder / "maps.tsv", sep="\t", index=False)
    return int(mask.sum())


def command(
    folder: Path, name: str, *flags: object, threads: int = 1, source: Path = ROOT
) -> dict[str, float]:
    """A question about the study, in a fresh process and with an empty cache."""

    def cpu_s() -> float:
        return float(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]))

    before = cpu_s()
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        figures = run(
            *("-m", "fmridecode", name, "--data", folder / "maps.tsv", *flags),
            *("--threads", threads, "--cache", scratch, "--out", folder / "out", "--overwrite"),
            source=source,
            OMP_NUM_THREADS=str(threads),
            OPENBLAS_NUM_THREADS=str(threads),
        )
    return figures | {"cpu_s": cpu_s() - before}


@dataclass(frozen=True)
class Study:
    folder: Path
    n_voxels: int


def searchlight(study: Study, radius: int, *flags: object, **options: Any) -> dict[str, float]:
    figures = command(study.folder, "searchlight", "--radius", radius, *flags, **options)
    return figures | {"sphere_ms": 1e3 * figures["cpu_s"] / study.n_voxels}


@cache
def ridge(study: Study, radius: int) -> dict[str, float]:
    """One pass on one core, which several parts compare with."""
    return searchlight(study, radius, *RIDGE)


def theirs(study: Study, radius: int, estimator: Any, count: int) -> tuple[float, float]:
    """nilearn's CPU ms per sphere on some centres, and its largest difference from our last run."""
    from nilearn.decoding import SearchLight
    from sklearn.model_selection import LeaveOneGroupOut

    folder = study.folder
    mask = nib.Nifti1Image.from_filename(folder / "mask.nii")
    inside, part = np.flatnonzero(mask.get_fdata()), np.zeros(mask.shape, np.uint8)
    part.flat[inside[:: len(inside) // count]] = 1
    light = SearchLight(
        mask, nib.Nifti1Image(part, AFFINE), radius, estimator, cv=LeaveOneGroupOut()
    )
    started = time.process_time()
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        light.fit(nib.load(folder / "betas.nii"), CLASSES, RUNS)
    seconds = time.process_time() - started
    scores = nib.Nifti1Image.from_filename(folder / "out/maps/sub-1_accuracy.nii.gz").get_fdata()
    return 1e3 * seconds / part.sum(), float(np.abs(light.scores_ - scores)[part > 0].max())


def ridge_rows(brain: Study, small: Study, radius: int, n_centres: int) -> Iterator[Row]:
    from sklearn.linear_model import RidgeClassifier

    ours = {"brain": ridge(brain, radius), "small study": ridge(small, radius)}
    their_ms, difference = theirs(small, radius, RidgeClassifier(ALPHA), n_centres)
    yield "Ridge: nilearn, CPU ms a sphere", their_ms, ""
    yield "Largest difference in accuracy", difference, "0"
    for name, figures in ours.items():
        yield f"Ours on the {name}, CPU ms a sphere", figures["sphere_ms"], ""
        yield "Times as fast", their_ms / figures["sphere_ms"], "100 or more"


def permutation_rows(small: Study, radius: int, count: int) -> Iterator[Row]:
    one_pass = ridge(small, radius)
    permuted = searchlight(small, radius, *RIDGE, "--permutations", count)
    yield f"Ridge: {count:,} permutations, CPU ms a sphere", permuted["sphere_ms"], ""
    yield "That over one pass", permuted["cpu_s"] / one_pass["cpu_s"], "30 or less"


def scale_rows(brain: Study, small: Study, radius: int) -> Iterator[Row]:
    whole, tenth = ridge(brain, radius), ridge(small, radius)
    yield "Ridge: peak memory for the brain, MB", whole["peak_mb"], "2000 or less"
    yield "Ten times the voxels, CPU time", whole["cpu_s"] / tenth["cpu_s"], "11 or less"


def core_rows(brain: Study, radius: int) -> Iterator[Row]:
    one, two = ridge(brain, radius), searchlight(brain, radius, *RIDGE, threads=2)
    yield "Ridge: two cores against one, wall time", one["seconds"] / two["seconds"], "1.7 or more"


def compare_with(release: Path, small: Study, radius: int, repeats: int) -> None:
    sources = {"ours": ROOT, release.name: release}
    sides = {
        name: partial(searchlight, small, radius, *RIDGE, source=source)
        for name, source in sources.items()
    }
    figures = Repeats(repeats, dict(sides))
    for name in ("cpu_s", "seconds"):
        figures.ratio(name, *sources, target="1 or less")


def main() -> None:
    parts = ("nilearn", "permutations", "scale", "cores")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--toy", action="store_true", help="tiny data, to check that it runs")
    parser.add_argument("--only", nargs="*", choices=parts, default=parts)
    add_release_option(parser)
    options = parser.parse_args()
    toy, only = options.toy, set(options.only)
    size, n_centres = (200, 4) if toy else (BRAIN, 100)
    with tempfile.TemporaryDirectory() as scratch:
        brain, small = (
            Study(Path(scratch, name), write_study(Path(scratch, name), n_voxels))
            for name, n_voxels in (("brain", size), ("small", max(size // 10, 100)))
        )
        print(
            f"Voxels: {brain.n_voxels:,} in the brain, and {small.n_voxels:,} in the small study."
        )
        for voxels, radius in list(RADII.items())[toy:]:
            # In this order, since nilearn is compared with the maps of our last run.
            rows = {
                "nilearn": ridge_rows(brain, small, radius, n_centres),
                "scale": scale_rows(brain, small, radius),
                "cores": core_rows(brain, radius),
            }
            if toy or voxels == min(RADII):  # where one pass is cheapest
                rows["permutations"] = permutation_rows(small, radius, 10 if toy else 1000)
            chosen = (row for part, own in rows.items() if part in only for row in own)
            table([f"Spheres of {voxels} voxels", "Figure", "Target"], chosen)
            if options.release:
                release = release_source(options.release, Path(scratch))
                compare_with(release, small, radius, 1 if toy else 3)


if __name__ == "__main__":
    main()
