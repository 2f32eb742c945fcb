"""The time of a push of one 2 mm volume, beside the time to read its file; over a long run.

The volumes are simulated noise in the MNI brain mask, on HCP's grid.
"""

from __future__ import annotations

import argparse
import json
import time
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
import psutil

import fmridecode as fd
from benchmarks.hcp_sized_runs import Generator
from benchmarks.measuring import run, table, workspace

HCP_TR_S = 0.72
DECODERS: dict[str, dict[str, Any]] = {
    "`lda`": {"model": "lda"},
    "`lda`, three folds together": {"model": "lda", "folds": 3},
    "The default net": {"epochs": 1, "batch_size": 8},
}
_FILES = 50


def pushes(result: str, folder: Path, count: int) -> dict[str, float]:
    """In a process of its own. The median of the first and of the last tenth, in ms and MB."""
    stream, random = fd.open_result(result).stream(), np.random.default_rng(0)
    paths, rows = sorted(folder.iterdir()), []
    for number in range(count):
        started = time.perf_counter()
        image = nib.load(paths[number % len(paths)], mmap=False)
        image = nib.Nifti1Image(np.asarray(image.dataobj), image.affine)
        read = time.perf_counter()
        stream.push(image, random.normal(0, 0.01, 6))
        pushed = time.perf_counter()
        rows.append(
            (1e3 * (read - started), 1e3 * (pushed - read), psutil.Process().memory_info().rss)
        )
    reads, times, memory = np.array(rows).T
    early, late = slice(count // 10, count // 5), slice(-count // 10, None)
    return {
        "read": np.median(reads),
        "push": np.median(times),
        "p99": np.percentile(times, 99),
        "time_growth": np.median(times[late]) / np.median(times[early]),
        "early_mb": np.median(memory[early]) / 1e6,
        "late_mb": np.median(memory[late]) / 1e6,
    }


def measure(work: Path, toy: bool) -> None:
    generator = Generator(work, 20 if toy else 2)
    study, folder = generator.shuffled_runs(3), work / "volumes"
    folder.mkdir()
    whole = nib.load(next(study.glob("*/*/*/*/*LR.nii.gz")))
    for number, volume in enumerate(nib.four_to_three(whole.slicer[..., 1 : _FILES + 1])):
        volume.to_filename(folder / f"{number:03d}.nii")
    usual = {"mask": generator.mask, "causal": True, "time_constant": 120, "quiet": True}
    usual |= {"baselines": "none", "controls": "none", "alignment": False, "report": False}
    rows, count = [], 40 if toy else 2000
    for number, (name, options) in enumerate(DECODERS.items()):
        result = fd.train(study, out=work / f"result-{number}", **usual, **options)
        own = run("-m", "benchmarks.live", "--push", result.folder, folder, count)
        rows.append(
            [
                name,
                *(f"{own[key]:.0f}" for key in ("push", "p99", "read")),
                f"{own['push'] / (1e3 * HCP_TR_S):.3f}",
                f"{own['time_growth']:.2f}",
                f"{own['early_mb']:.0f} to {own['late_mb']:.0f}",
            ]
        )
    print(f"{result.space}; windows of 8 volumes, 6 confounds, {count:,} pushes")
    heading = ["Decoder", "Push, ms", "99th percentile", "nibabel's read, ms", "Push / HCP's TR"]
    table([*heading, "Time, late / early", "MB, early to late"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--toy", action="store_true", help="at 20 mm; the figures mean nothing")
    parser.add_argument("--push", nargs=3, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.push:
        result, folder, count = given.push
        print(json.dumps(pushes(result, Path(folder), int(count))))
        return
    with workspace() as work:
        measure(work, given.toy)


if __name__ == "__main__":
    main()
