"""The searchlight beside nilearn's: python -m benchmarks.searchlight

The data are 96 simulated betas of 8 classes in 12 runs, in a ball of 2 mm voxels. Our side is the
whole command in a fresh process, with an empty cache and its report. nilearn is timed on a sample
of the centres of a study a tenth of a brain in size, and its scores there are compared with ours.
`--release` sets the ridge searchlight of another commit beside this one's.
"""

from __future__ import annotations

import argparse
import resource
import tempfile
import time
import warnings
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
import pandas as pd
from nilearn.decoding import SearchLight
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import LeaveOneGroupOut
from threadpoolctl import threadpool_limits

from benchmarks.measuring import ROOT, add_release_option, release_source, run, spread, table

ALPHA, BRAIN = 100, 235_000
AFFINE = np.diag([2.0, 2.0, 2.0, 1.0])
CLASSES, RUNS = np.tile(list("abcdefgh"), 12), np.repeat(np.arange(12), 8)
# Radii in millimetres, by the voxels of a whole sphere.
RADII = {33: 4, 123: 6}
RIDGE, LDA = ("--alpha", ALPHA), ("--model", "lda", "--shrinkage", "auto")
PARTS = "nilearn", "cores", "scale", "permutations"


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
    return command(study.folder, "searchlight", "--radius", radius, *flags, **options)


@cache
def one_pass(study: Study, radius: int, flags: tuple[object, ...]) -> dict[str, Any]:
    """On one core and without permutations, which several rows compare with."""
    figures = searchlight(study, radius, *flags)
    accuracy = nib.Nifti1Image.from_filename(study.folder / "out/maps/sub-1_accuracy.nii.gz")
    return figures | {"accuracy": accuracy.get_fdata()}


def theirs(
    study: Study, radius: int, estimator: Any, count: int, accuracy: np.ndarray
) -> tuple[float, float]:
    """nilearn's CPU ms a sphere on some centres, and its largest difference from our `accuracy`."""
    mask = nib.Nifti1Image.from_filename(study.folder / "mask.nii")
    inside, part = np.flatnonzero(mask.get_fdata()), np.zeros(mask.shape, np.uint8)
    part.flat[np.random.default_rng(0).choice(inside, count, replace=False)] = 1
    light = SearchLight(
        mask, nib.Nifti1Image(part, AFFINE), radius, estimator, cv=LeaveOneGroupOut()
    )
    started = time.process_time()
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        light.fit(nib.load(study.folder / "betas.nii"), CLASSES, RUNS)
    seconds = time.process_time() - started
    return 1e3 * seconds / count, float(np.abs(light.scores_ - accuracy)[part > 0].max())


def beside_nilearn(
    brain: Study, small: Study, radii: dict[int, int], n_centres: int
) -> Iterator[dict[str, str]]:
    """LDA is timed on the small study alone, where the command's fixed costs count against us."""
    decoders = {
        "Ridge": (RIDGE, RidgeClassifier(ALPHA), brain),
        "Shrinkage LDA": (LDA, LinearDiscriminantAnalysis("lsqr", "auto"), small),
    }
    for name, (flags, estimator, study) in decoders.items():
        for voxels, radius in radii.items():
            ours, accuracy = (
                one_pass(study, radius, flags),
                one_pass(small, radius, flags)["accuracy"],
            )
            our_ms = 1e3 * ours["cpu_s"] / study.n_voxels
            their_ms, difference = theirs(small, radius, estimator, n_centres, accuracy)
            yield {
                "Decoder": name,
                "Voxels in a sphere": str(voxels),
                "Voxels of 2 mm": f"{study.n_voxels:,}",
                "Ours, CPU ms a sphere": f"{our_ms:.2f}",
                "nilearn": f"{their_ms:.0f}",
                "Times as fast": f"{their_ms / our_ms:.0f}",
                "Largest difference in accuracy": f"{difference:.3f}",
                "Our peak MB": f"{ours['peak_mb']:.0f}",
            }


def ridge_ratios(
    brain: Study, small: Study, radii: Collection[int], parts: Collection[str], n_permutations: int
) -> Iterator[list[str]]:
    """Rows with a column for each radius."""

    def two_cores(radius: int) -> float:
        one, two = one_pass(brain, radius, RIDGE), searchlight(brain, radius, *RIDGE, threads=2)
        return one["seconds"] / two["seconds"]

    def tenfold(radius: int) -> float:
        return one_pass(brain, radius, RIDGE)["cpu_s"] / one_pass(small, radius, RIDGE)["cpu_s"]

    if "cores" in parts:
        yield ["Wall time on one core, over two", *(f"{two_cores(r):.2f}" for r in radii)]
    if "scale" in parts:
        yield ["CPU time of ten times the voxels", *(f"{tenfold(r):.1f}" for r in radii)]
    if "permutations" in parts:
        radius, *larger = radii  # one pass is cheapest at the first
        permuted = searchlight(small, radius, *RIDGE, "--permutations", n_permutations)
        ratio = permuted["cpu_s"] / one_pass(small, radius, RIDGE)["cpu_s"]
        about = f"CPU time of {n_permutations:,} permutations, over one pass"
        yield [about, f"{ratio:.1f}", *("" for _ in larger)]


def over_release(release: Path, study: Study, radius: int, repeats: int) -> str:
    """Our CPU time over the release's. The two take turns, so that noise falls on both alike."""

    def cpu_s(source: Path) -> float:
        return searchlight(study, radius, *RIDGE, source=source)["cpu_s"]

    return spread([cpu_s(ROOT) / cpu_s(release) for _ in range(repeats)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--toy", action="store_true", help="tiny data, to check that it runs")
    parser.add_argument("--only", nargs="*", choices=PARTS, default=PARTS)
    add_release_option(parser)
    options = parser.parse_args()
    size, n_centres, n_permutations, repeats = (
        (200, 4, 10, 1) if options.toy else (BRAIN, 50, 1000, 3)
    )
    radii = {123: RADII[123]} if options.toy else RADII
    with tempfile.TemporaryDirectory() as scratch:
        brain, small = (
            Study(Path(scratch, name), write_study(Path(scratch, name), n_voxels))
            for name, n_voxels in (("brain", size), ("small", max(size // 10, 100)))
        )
        if "nilearn" in options.only:
            rows = list(beside_nilearn(brain, small, radii, n_centres))
            table(list(rows[0]), (row.values() for row in rows))
        ratios = list(ridge_ratios(brain, small, radii.values(), options.only, n_permutations))
        if options.release:
            release = release_source(options.release, Path(scratch))
            cells = [over_release(release, small, radius, repeats) for radius in radii.values()]
            ratios.append([f"CPU time, over that at {options.release}", *cells])
        if ratios:
            table(["Ridge", *(f"Spheres of {voxels} voxels" for voxels in radii)], ratios)


if __name__ == "__main__":
    main()
