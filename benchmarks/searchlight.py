"""The searchlight beside nilearn's, and its false alarms: python -m benchmarks.searchlight

The data are 96 simulated betas of 8 classes in 12 runs, in a ball of 2 mm voxels. Our side is the
whole command in a fresh process, with an empty cache and its report.
"""

from __future__ import annotations

import argparse
import resource
import tempfile
import time
import warnings
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
from scipy import sparse
from threadpoolctl import threadpool_limits

from benchmarks.measuring import run, table
from fmridecode.analyses.neighbourhoods.engine import BlockDecoder
from fmridecode.analyses.neighbourhoods.labellings import FoldedLabels
from fmridecode.analyses.neighbourhoods.ridge import BatchedRidge
from fmridecode.config.settings import SplitSettings
from fmridecode.inference.corrections import maximum_statistic
from fmridecode.inference.folds import make_split
from fmridecode.inference.group_tests import sign_flip_null
from fmridecode.records import Array
from fmridecode.samples.base import ArraySamples
from fmridecode.spaces.regions import flat_space
from fmridecode.targets.classes import Classes

ALPHA, BRAIN = 100, 235_000
AFFINE = np.diag([2.0, 2.0, 2.0, 1.0])
CLASSES, RUNS = np.tile(list("abcdefgh"), 12), np.repeat(np.arange(12), 8)
# Radii in millimetres, by the voxels of a whole sphere.
RADII = {33: 4, 123: 6}


def write_study(folder: Path, n_voxels: int) -> int:
    """Returns the number of voxels, which is near the one asked for."""
    radius = (3 * n_voxels / (4 * np.pi)) ** (1 / 3)
    side = 2 * int(radius) + 1
    mask = np.linalg.norm(np.indices((side,) * 3) - side // 2, axis=0) <= radius
    random, betas = np.random.default_rng(0), np.zeros((*mask.shape, 96), np.float32)
    betas[mask] = random.standard_normal((mask.sum(), 96), np.float32)
    betas[mask] += np.tile(random.normal(0, 0.15, (mask.sum(), 8)), 12)
    folder.mkdir()
    nib.Nifti1Image(betas, AFFINE).to_filename(folder / "betas.nii")
    nib.Nifti1Image(mask.astype(np.uint8), AFFINE).to_filename(folder / "mask.nii")
    rows = {"map": "betas.nii", "index": range(96), "subject": 1, "run": RUNS, "condition": CLASSES}
    pd.DataFrame(rows).to_csv(folder / "maps.tsv", sep="\t", index=False)
    return int(mask.sum())


def ours(folder: Path, radius: int, threads: int = 1, permutations: int = 0) -> dict[str, float]:
    def cpu_s() -> float:
        return float(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]))

    before = cpu_s()
    with tempfile.TemporaryDirectory(dir=folder) as cache:
        found = run(
            *("-m", "fmridecode", "searchlight", "--data", folder / "maps.tsv", "--alpha", ALPHA),
            *("--radius", radius, "--threads", threads, "--permutations", permutations),
            *("--cache", cache, "--out", folder / "out", "--overwrite"),
            OMP_NUM_THREADS=str(threads),
            OPENBLAS_NUM_THREADS=str(threads),
        )
    return found | {"cpu_s": cpu_s() - before}


def theirs(folder: Path, radius: int, count: int) -> tuple[float, float]:
    """nilearn's CPU seconds per sphere on some centres, and its largest difference from ours."""
    from nilearn.decoding import SearchLight
    from sklearn.linear_model import RidgeClassifier
    from sklearn.model_selection import LeaveOneGroupOut

    mask = nib.Nifti1Image.from_filename(folder / "mask.nii")
    inside, part = np.flatnonzero(mask.get_fdata()), np.zeros(mask.shape, np.uint8)
    part.flat[inside[:: len(inside) // count]] = 1
    light = SearchLight(
        mask, nib.Nifti1Image(part, AFFINE), radius, RidgeClassifier(ALPHA), cv=LeaveOneGroupOut()
    )
    started = time.process_time()
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        light.fit(nib.load(folder / "betas.nii"), CLASSES, RUNS)
    seconds = time.process_time() - started
    scores = nib.Nifti1Image.from_filename(folder / "out/maps/sub-1_accuracy.nii.gz").get_fdata()
    return seconds / part.sum(), float(np.abs(light.scores_ - scores)[part > 0].max())


def false_alarms(count: int) -> dict[str, float]:
    """The share of studies of noise in which any of 12 overlapping neighbourhoods is significant.

    Each has 6 subjects with 4 runs of 3 classes, in uneven numbers, and offsets by run.
    """
    runs, conditions = np.repeat(np.arange(24), 7), list("aaabbcc") * 24
    columns = {
        "run": runs,
        "subject": runs // 4,
        "event": range(len(runs)),
        "condition": conditions,
    }
    frame = pd.DataFrame(columns).assign(group=None, task=None).astype({"run": str, "subject": str})
    members = sparse.csr_array(np.abs(np.arange(40) - 3 * np.arange(12)[:, None] - 3) <= 3)
    parts = [(np.flatnonzero(runs // 4 == subject), "run") for subject in range(6)]
    folds = [
        make_split(
            frame.iloc[rows],
            frame["condition"].iloc[rows].tolist(),
            SplitSettings.model_validate({"split": by, "folds": "all", "validation_share": 0}),
        ).folds
        for rows, by in [*parts, (np.arange(len(runs)), "subject")]
    ]
    rows_of, random = [*(rows for rows, _ in parts), np.arange(len(runs))], np.random.default_rng(0)
    alarms: dict[str, list[bool]] = {}
    for study in range(count):
        values = random.normal(size=(len(runs), 40, 1)) + random.normal(size=(24, 40, 1))[runs]
        samples = ArraySamples(values, frame, flat_space(40), Classes(("a", "b", "c")))
        nulls: list[Array] = []
        for number, (rows, own) in enumerate(zip(rows_of, folds, strict=True)):
            labels = FoldedLabels.of(samples.take(rows), own, 0 * rows, 7 * study + number)
            ridge = BatchedRidge(labels.permuted(range(99)), None, True)
            block = BlockDecoder(labels.samples, members).decode(ridge, 0, 1, keep_scores=False)
            nulls.append(block.null.astype(np.float32))
        gains = np.stack([null[:, 0] for null in nulls[:6]], axis=1) - 1 / 3
        for name, null in {
            "one subject, permutations": nulls[0],
            "within subjects, permutations": np.mean(nulls[:6], axis=0),
            "within subjects, sign flips": next(sign_flip_null(gains, 0))[0],
            "across subjects, permutations": nulls[6],
        }.items():
            alarms.setdefault(name, []).append(maximum_statistic([[null]]).p_fwe.min() <= 0.05)
    return {name: float(np.mean(found)) for name, found in alarms.items()}


def main() -> None:
    parts = ("nilearn", "permutations", "scale", "cores", "alarms")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--toy", action="store_true", help="tiny data, to check that it runs")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    options = parser.parse_args()
    toy, only = options.toy, set(options.only)
    if "alarms" in only:
        table(["Test", "Studies with a false alarm"], false_alarms(2 if toy else 500).items())
    with tempfile.TemporaryDirectory() as scratch:
        brain, tenth = Path(scratch, "brain"), Path(scratch, "tenth")
        size = 200 if toy else BRAIN
        sizes = write_study(brain, size), write_study(tenth, max(size // 10, 100))
        print(f"Voxels: {sizes[0]:,} in the brain, and {sizes[1]:,} in the small study.")
        for voxels, radius in list(RADII.items())[toy:]:
            _report(only, brain, tenth, sizes, voxels, radius, toy)


def _report(
    only: set[str],
    brain: Path,
    tenth: Path,
    sizes: tuple[int, int],
    voxels: int,
    radius: int,
    toy: bool,
) -> None:
    whole = ours(brain, radius) if only & {"nilearn", "scale", "cores"} else {}
    small = ours(tenth, radius) if only & {"permutations", "scale"} else {}
    rows = []
    if "nilearn" in only:
        tenth_s = small or ours(tenth, radius)
        each_s, difference = theirs(tenth, radius, 4 if toy else 100)
        rows += [("nilearn, CPU ms a sphere", 1e3 * each_s, "")]
        rows += [("Largest difference in accuracy", difference, "0")]
        for name, found, count in (("brain", whole, sizes[0]), ("small study", tenth_s, sizes[1])):
            rows += [(f"Ours on the {name}, CPU ms a sphere", 1e3 * found["cpu_s"] / count, "")]
            rows += [("Times as fast", each_s * count / found["cpu_s"], "100 or more")]
    if "permutations" in only and voxels == min(RADII):  # where one pass is cheapest
        permuted = ours(tenth, radius, permutations=10 if toy else 1000)
        rows += [("1,000 permutations, CPU ms a sphere", 1e3 * permuted["cpu_s"] / sizes[1], "")]
        rows += [("That over one pass", permuted["cpu_s"] / small["cpu_s"], "30 or less")]
    if "scale" in only:
        rows += [("Peak memory for the brain, MB", whole["peak_mb"], "2000 or less")]
        rows += [("Ten times the voxels, CPU time", whole["cpu_s"] / small["cpu_s"], "11 or less")]
    if "cores" in only:
        gain = whole["seconds"] / ours(brain, radius, threads=2)["seconds"]
        rows += [("Two cores against one, wall time", gain, "1.7 or more")]
    table([f"Spheres of {voxels} voxels", "Figure", "Target"], rows)


if __name__ == "__main__":
    main()
