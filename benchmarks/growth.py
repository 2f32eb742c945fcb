"""How time and memory grow with subjects, events and permutations: python -m benchmarks.growth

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

from benchmarks.measuring import ROOT, Repeats, add_release_option, release_source, run, table
from benchmarks.searchlight import write_study

GRID, AFFINE = (10, 10, 6), np.diag([3.0, 3, 3, 1])
RIDGE = {"model": "ridge", "alpha": 100, "baselines": "none", "controls": "none", "maps": False}
TIMED = """
import json, sys, tempfile, time
import fmridecode as fd
for command, options in json.loads(sys.argv[1]):
    with tempfile.TemporaryDirectory() as scratch:
        own = {"out": scratch + "/out", "cache": scratch + "/cache", "threads": 1}
        if command == "predict":
            trained = fd.train(**options.pop("training"), quiet=True, cache=own["cache"],
                               out=scratch + "/model", report=False)
            options = {"result": trained, **options}
        started = time.perf_counter()
        result = getattr(fd, command)(**own, **options)
        seconds = time.perf_counter() - started
metrics = getattr(result, "metrics", {})
folds = len(result.folds) if command == "train" else metrics.get("n_folds", 1)
print(json.dumps({"work_s": seconds, "folds": folds}))
"""
Job = tuple[str, dict[str, Any]]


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


def jobs(work: Path) -> dict[str, tuple[int, Callable[[int], Job]]]:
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

    return {
        "rois, subjects": (100, partial(of_subjects, "rois", regions)),
        "rois --within, subjects": (100, partial(of_subjects, "rois", regions | within)),
        "train, subjects": (100, partial(of_subjects, "train", RIDGE | {"folds": 5})),
        "train --within, subjects": (20, partial(of_subjects, "train", RIDGE | within)),
        "train --samples lss, events": (100, betas),
        "predict --events, events": (300, episodes),
        "train, permutations": (2000, partial(of_permutations, "train", RIDGE | {"folds": 4})),
        "rois, permutations": (10_000, partial(of_permutations, "rois", regions)),
        "searchlight, permutations": (2000, partial(of_permutations, "searchlight", {"radius": 6})),
    }


def measured(warm_up: Job, job: Job, source: Path = ROOT) -> dict[str, float]:
    return run("-c", TIMED, json.dumps([warm_up, job]), source=source, OPENBLAS_NUM_THREADS="1")


def growth(work: Path, only: list[str], toy: bool) -> None:
    rows = []
    for name, (size, job) in jobs(work).items():
        if name.rpartition(" ")[2] in only:
            tiny = 20 if name.endswith("events") else 3
            sizes = (tiny, 2 * tiny) if toy else (size, 10 * size)
            small, large = (measured(job(tiny), job(count)) for count in sizes)
            whole = large["work_s"] / small["work_s"]
            rows.append(
                (
                    *(name, f"{sizes[0]:,} to {sizes[1]:,}"),
                    *(f"{small['work_s']:.1f} to {large['work_s']:.1f}", f"{whole:.1f}"),
                    f"{whole * small['folds'] / large['folds']:.1f}",
                    f"{small['peak_mb']:.0f} to {large['peak_mb']:.0f}",
                )
            )
    table(["Job, and what grows", "Size", "Seconds", "Ratio", "For each fold", "Peak MB"], rows)


def beside_a_release(work: Path, commit: str, toy: bool) -> None:
    """The searchlight, which the engine must not have made slower."""
    write_study(work / "brain", 200 if toy else 23_500)
    sources = {"ours": ROOT, commit: release_source(commit, work)}
    warm_up: Job = ("searchlight", {"data": maps(work, 3), "radius": 6})
    for permutations in (0, 10 if toy else 200):
        options = {"data": str(work / "brain/maps.tsv"), "radius": 6, "permutations": permutations}
        job = partial(measured, warm_up, ("searchlight", options))
        repeats = Repeats(1 if toy else 3, {side: partial(job, at) for side, at in sources.items()})
        repeats.show(f"Searchlight, {permutations} permutations", "work_s", "peak_mb")
        repeats.ratio("work_s", "ours", commit, "1 or less")


def main() -> None:
    parts = ["subjects", "events", "permutations"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--toy", action="store_true", help="tiny data, to check that it runs")
    parser.add_argument("--only", nargs="*", choices=parts, default=parts)
    add_release_option(parser, "da15384")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        growth(Path(scratch), options.only, options.toy)
        if options.release:
            beside_a_release(Path(scratch), options.release, options.toy)


if __name__ == "__main__":
    main()
