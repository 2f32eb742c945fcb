"""How time and memory grow with a study's size: python -m benchmarks.growth

Each job runs at one size and at ten times that, on simulated noise, in a fresh process with an
empty cache and one thread. It first runs on a tiny study, so that imports are not timed.
"""

from __future__ import annotations

import argparse
import json
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
import pandas as pd

from benchmarks.hcp_sized_runs import Generator
from benchmarks.measuring import run, table
from benchmarks.peers import runs_of
from tests.support.first_levels import afni_labels, write_bucket, write_feat, write_spm

GRID, AFFINE = (10, 10, 6), np.diag([3.0, 3, 3, 1])
RIDGE = {"model": "ridge", "alpha": 100, "baselines": "none", "controls": "none", "maps": False}
TIMED = """
import json, sys, tempfile, time
import fmridecode as fd
from fmridecode.preparation.inspect import describe
for command, options in json.loads(sys.argv[1]):
    with tempfile.TemporaryDirectory() as scratch:
        own = {"out": scratch + "/out", "cache": scratch + "/cache", "threads": 1}
        if command == "predict":
            trained = fd.train(**options.pop("training"), quiet=True, cache=own["cache"],
                               out=scratch + "/model", report=False)
            options = {"result": trained, **options}
        started = time.perf_counter()
        if command in ("inspect", "prepare"):
            study = fd.open_study(cache=own["cache"], threads=1, **options)
            result = describe(study) if command == "inspect" else study.prepare()
        else:
            result = getattr(fd, command)(**own, **options)
        seconds = time.perf_counter() - started
metrics = getattr(result, "metrics", {})
folds = len(result.folds) if command == "train" else metrics.get("n_folds", 1)
print(json.dumps({"work_s": seconds, "folds": folds}))
"""
Job = tuple[str, dict[str, Any]]
# What writes one subject's first level, of three runs.
FIRST_LEVELS: dict[str, Callable[[Path], object]] = {
    "SPM": write_spm,
    "FEAT": lambda folder: [write_feat(folder / f"run{n}.feat") for n in (1, 2, 3)],
    "AFNI": lambda folder: [
        write_bucket(folder / f"stats.r{n}+tlrc.HEAD", afni_labels("face#0", "house#0"))
        for n in (1, 2, 3)
    ],
}


def maps(work: Path, subjects: int, classes: int = 2) -> str:
    """24 maps a subject, in four runs and in a file of their own."""
    folder, random = work / f"maps-{subjects}-{classes}", np.random.default_rng(0)
    if not folder.exists():
        folder.mkdir()
        for subject in range(subjects):
            values = random.normal(size=(*GRID, 24)).astype(np.float32)
            nib.Nifti1Image(values, AFFINE).to_filename(folder / f"{subject}.nii")
        rows = [
            (f"{subject}.nii", n, subject, n // 6, f"c{n % classes}")
            for subject in range(subjects)
            for n in range(24)
        ]
        columns = ["map", "index", "subject", "run", "condition"]
        pd.DataFrame(rows, columns=columns).to_csv(folder / "maps.tsv", sep="\t", index=False)
    return str(folder / "maps.tsv")


def long_runs(work: Path, events: int) -> str:
    """Two runs of 200 regions, each with this many events of 8 s, which the signal follows."""
    folder, random = work / f"runs-{events}", np.random.default_rng(0)
    folder.mkdir(exist_ok=True)
    for number in (1, 2):
        labels = random.integers(2, size=events)
        signal = np.r_[np.zeros(3), np.repeat(2 * labels - 1, 4), np.zeros(16)]
        np.save(folder / f"{number}.npy", signal[:, None] + random.normal(size=(len(signal), 200)))
        columns = {"onset": 8 * np.arange(events), "duration": 8, "trial_type": labels}
        pd.DataFrame(columns).to_csv(folder / f"{number}.tsv", sep="\t", index=False)
    runs = {"bold": ["1.npy", "2.npy"], "events": ["1.tsv", "2.tsv"], "subject": 1, "tr": 2}
    pd.DataFrame(runs).to_csv(folder / "runs.tsv", sep="\t", index=False)
    return str(folder / "runs.tsv")


def jobs(work: Path, toy: bool) -> dict[str, tuple[int, Callable[[int], Job]]]:
    """By their descriptions: the smaller size, and the job at any size."""
    atlas = str(work / "atlas.nii")
    nib.Nifti1Image(1 + np.indices(GRID, np.int16)[0], AFFINE).to_filename(atlas)
    within, regions = {"within": "subject"}, {"atlas": atlas, "permutations": 0}

    def of_subjects(command: str, options: dict[str, Any], count: int) -> Job:
        return command, {"data": maps(work, count), **options}

    def of_permutations(command: str, options: dict[str, Any], count: int) -> Job:
        return command, {"data": maps(work, 4, 6), **options, "permutations": count}

    def betas(count: int) -> Job:
        return "train", {"data": long_runs(work, count), "samples": "lss", "folds": 2, **RIDGE}

    def episodes(count: int) -> Job:
        folder = Path(long_runs(work, count)).parent
        run = {"bold": str(folder / "1.npy"), "events": str(folder / "1.tsv"), "tr": 2}
        return "predict", {"training": {"data": long_runs(work, 25), **RIDGE}, **run}

    def first_levels(tool: str, count: int) -> Job:
        folder = Path(tempfile.mkdtemp(dir=work))
        for subject in range(count):
            FIRST_LEVELS[tool](folder / f"sub-{subject}")
        return "inspect", {"data": str(folder)}

    def hcp_runs(command: str, count: int) -> Job:
        generator = Generator(work / "hcp", 16 if toy else 2)
        if command == "prepare":
            return command, {
                "data": str(generator.shuffled_runs(count)),
                "mask": str(generator.mask),
            }
        hollow = generator.headers_alone(count, like=runs_of(generator.whole_runs(1))[0])
        return command, {"data": str(hollow)}

    train, spheres = RIDGE | {"folds": 4}, {"radius": 6}
    return {
        "`rois`, subjects": (100, partial(of_subjects, "rois", regions)),
        "`rois --within`, subjects": (100, partial(of_subjects, "rois", regions | within)),
        "`train --folds 5`, subjects": (100, partial(of_subjects, "train", RIDGE | {"folds": 5})),
        "`train --within`, subjects": (20, partial(of_subjects, "train", RIDGE | within)),
        **{f"`inspect` of {t}, subjects": (20, partial(first_levels, t)) for t in FIRST_LEVELS},
        "`inspect` of HCP, runs": (200, partial(hcp_runs, "inspect")),
        "`prepare` of HCP, runs": (2, partial(hcp_runs, "prepare")),
        "`train --samples lss`, events": (100, betas),
        "`predict --events`, events": (300, episodes),
        "`train`, permutations": (2000, partial(of_permutations, "train", train)),
        "`rois`, permutations": (10_000, partial(of_permutations, "rois", regions)),
        "`searchlight`, permutations": (2000, partial(of_permutations, "searchlight", spheres)),
    }


def row(name: str, size: int, job: Callable[[int], Job], toy: bool) -> list[str]:
    tiny = {"events": 20, "runs": 1}.get(name.split()[-1], 3)
    sizes = (tiny, 2 * tiny) if toy else (size, 10 * size)
    small, large = (
        run("-c", TIMED, json.dumps([job(tiny), job(count)]), OPENBLAS_NUM_THREADS="1")
        for count in sizes
    )
    ratio = (large["work_s"] / large["folds"]) / (small["work_s"] / small["folds"])
    return [
        name,
        f"{sizes[0]:,} to {sizes[1]:,}",
        f"{small['work_s']:.1f} to {large['work_s']:.1f}",
        f"{ratio:.1f}",
        f"{small['peak_mb']:,.0f} to {large['peak_mb']:,.0f}",
    ]


def main() -> None:
    parts = ["subjects", "runs", "events", "permutations"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--toy", action="store_true", help="tiny data, to check that it runs")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        rows = (
            row(name, size, job, given.toy)
            for name, (size, job) in jobs(Path(scratch), given.toy).items()
            if name.split()[-1] in given.only
        )
        table(["Job, and what grows", "Size", "Seconds", "Ratio for each fold", "Peak MB"], rows)


if __name__ == "__main__":
    main()
