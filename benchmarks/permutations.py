"""What permutations cost, beside an earlier release: python -m benchmarks.permutations --release

Each job is a whole command without its report, on one core and with a warm cache. Its maps are
simulated: 16 subjects with 6 runs of 12, in 2,048 voxels.
"""

from __future__ import annotations

import argparse
import tempfile
from functools import partial
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd

from benchmarks.measuring import ROOT, Repeats, add_release_option, release_source, run

_ROIS = ("rois", "--atlas", "atlas.nii", "--permutations")
_TRAIN = ("train", "--model", "ridge", "--alpha", 100, "--baselines", "none", "--permutations")
# The last entry of each is the number of permutations.
JOBS = {
    "rois across subjects": (*_ROIS, 2000),
    "rois within subjects": ("rois", "--within", "subject", *_ROIS[1:], 2000),
    "rois, classes 3:1, --alpha": (
        "rois",
        "--label-column",
        "rare",
        "--alpha",
        100,
        *_ROIS[1:],
        2000,
    ),
    "rois, a rating": ("rois", "--target", "rating", *_ROIS[1:], 2000),
    "searchlight, one subject": (
        "searchlight",
        "--subjects",
        0,
        "--radius",
        6,
        "--permutations",
        1000,
    ),
    "train in five folds": ("train", "--folds", 5, *_TRAIN[1:], 1000),
    "train by run, a rating": ("train", "--split", "run", "--target", "rating", *_TRAIN[1:], 1000),
}


def write_study(folder: Path, n_subjects: int, side: int) -> None:
    random, count = np.random.default_rng(0), 72 * n_subjects
    trials = random.permuted(np.tile(np.arange(12), (count // 12, 1)), axis=1).ravel()
    columns = {
        "map": "maps.nii",
        "index": range(count),
        "subject": np.arange(count) // 72,
        "run": np.arange(count) // 12 % 6,
        "onset": 10 * (np.arange(count) % 12),
        "condition": np.array([*"abcd"])[trials % 4],
        "rare": np.where(trials % 4, "no", "yes"),
        "rating": random.normal(size=count),
    }
    pd.DataFrame(columns).to_csv(folder / "maps.tsv", sep="\t", index=False)
    images = {
        "maps": random.normal(size=(side, side, 8, count)),
        "atlas": 1 + np.arange(8 * side**2).reshape(side, side, 8) // 32,
    }
    for name, values in images.items():
        image = nib.Nifti1Image(values.astype(np.float32), np.diag([3.0, 3, 3, 1]))
        image.to_filename(folder / f"{name}.nii")


def seconds(job: tuple[object, ...], folder: Path, source: Path) -> dict[str, float]:
    flags = [folder / part if str(part).endswith(".nii") else part for part in job]
    flags += ["--data", folder / "maps.tsv", "--cache", folder / f"cache-{source.name}"]
    with tempfile.TemporaryDirectory() as out:
        flags += ["--out", out, "--no-report", "--threads", 1]
        return run("-m", "fmridecode", *flags, source=source, OMP_NUM_THREADS="1")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--toy", action="store_true", help="tiny data, to check that it runs")
    parser.add_argument("--repeats", type=int, default=3)
    add_release_option(parser, "da15384")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_study(folder, *((5, 3) if given.toy else (16, 16)))
        sources = {"ours": ROOT}
        if given.release:
            sources["release"] = release_source(given.release, folder)
        for source in sources.values():
            seconds((*_ROIS, 0), folder, source)
        for name, job in JOBS.items():
            job = (*job[:-1], 9) if given.toy else job
            sides = {side: partial(seconds, job, folder, own) for side, own in sources.items()}
            repeats = Repeats(given.repeats, sides)  # type: ignore[arg-type]
            repeats.show(name, "seconds")
            repeats.ratio("seconds", "ours", "release", "1.25 or less")


if __name__ == "__main__":
    main()
