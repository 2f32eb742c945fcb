"""First levels and each subject's own regions: python -m benchmarks.first_levels

`inspect` times that command on 20 subjects and on 200. `null` counts the false positives of `rois`
where subjects lack regions. All data is simulated.
"""

from __future__ import annotations

import argparse
import logging
import statistics
import tempfile
from collections.abc import Callable
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
from scipy.stats import binomtest

import fmridecode as fd
from benchmarks.measuring import run, table
from tests.support.first_levels import afni_labels, write_bucket, write_feat, write_spm

TIMED = """
import json, sys, time
import fmridecode as fd
from fmridecode.preparation.inspect import describe
describe(fd.open_study(sys.argv[1] + "/sub-0"))  # so that imports are not timed
started = time.perf_counter()
describe(fd.open_study(sys.argv[1]))
print(json.dumps({"work_s": time.perf_counter() - started}))
"""
WRITERS: dict[str, Callable[[Path], object]] = {
    "SPM": write_spm,
    "SPM, MATLAB 7.3": lambda folder: write_spm(folder, version=7.3),
    "FEAT": lambda folder: [write_feat(folder / f"run{n}.feat") for n in (1, 2, 3)],
    "AFNI": lambda folder: [
        write_bucket(folder / f"stats.r{n}+tlrc.HEAD", afni_labels("face#0", "house#0"))
        for n in (1, 2, 3)
    ],
}
# How many of 12 subjects have each region.
PRESENT = (12, 12, 9, 6, 3, 1)
TESTS = {"Permutations": 99, "Sign flips": 0}


def inspecting(work: Path, sizes: tuple[int, int], repeats: int) -> None:
    rows = []
    for tool, write in WRITERS.items():
        folders = [work / f"{tool}-{count}" for count in sizes]
        for folder, count in zip(folders, sizes, strict=True):
            for subject in range(count):
                write(folder / f"sub-{subject}")
        turns = [[run("-c", TIMED, str(f))["work_s"] for f in folders] for _ in range(repeats)]
        small, large = map(statistics.median, zip(*turns, strict=True))
        rows.append((tool, f"{small:.2f} to {large:.2f}", f"{large / small:.1f}"))
    table(["First levels", f"Seconds, {sizes[0]} to {sizes[1]} subjects", "Ratio"], rows)


def discoveries(number: int) -> dict[str, bool]:
    """Whether each test finds a region in one null study. Every run has a pattern of its own."""
    random, affine, rows = np.random.default_rng([25, number]), np.diag([3.0, 3, 3, 1]), []
    has = np.array([random.permutation(12) < count for count in PRESENT]).T
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for subject, regions in enumerate(has):
            values = random.normal(size=(6, 4, 2, 4, 4)) + random.normal(size=(6, 4, 2, 4, 1))
            atlas = (np.arange(1, 7) * regions)[:, None, None] * np.ones((6, 4, 2))
            for name, array in (("maps", values.reshape(6, 4, 2, 16)), ("atlas", atlas)):
                nib.Nifti1Image(array, affine).to_filename(folder / f"{name}{subject}.nii")
            labels = random.permuted(np.tile([*"aabb"], (4, 1)), axis=1).ravel()
            rows += [(f"maps{subject}.nii", n, subject, n // 4, labels[n]) for n in range(16)]
        columns = ["map", "index", "subject", "run", "condition"]
        pd.DataFrame(rows, columns=columns).to_csv(folder / "maps.csv", index=False)
        options = {"atlas": folder / "atlas{subject}.nii", "within": "subject", "seed": number}
        options |= {"controls": "none", "report": False, "cache": folder / "cache", "threads": 1}
        results = {
            test: fd.rois(folder, permutations=count, out=folder / test, quiet=True, **options)
            for test, count in TESTS.items()
        }
    return {test: result.metrics["test"]["n_significant"] > 0 for test, result in results.items()}


def false_positives(n_studies: int) -> None:
    logging.disable(logging.WARNING)
    rows = []
    for test, count in pd.DataFrame(map(discoveries, range(n_studies))).sum().items():
        low, high = binomtest(int(count), n_studies).proportion_ci()
        rows.append((test, f"{count} of {n_studies}", f"{100 * low:.1f}–{100 * high:.1f}"))
    table(["Test", "False positives", "95% interval, in %"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--toy", action="store_true", help="tiny data, to check that it runs")
    parser.add_argument(
        "--only", nargs="*", choices=["inspect", "null"], default=["inspect", "null"]
    )
    options = parser.parse_args()
    if "inspect" in options.only:
        with tempfile.TemporaryDirectory() as scratch:
            inspecting(Path(scratch), *(((1, 2), 1) if options.toy else ((20, 200), 3)))
    if "null" in options.only:
        false_positives(2 if options.toy else 400)


if __name__ == "__main__":
    main()
