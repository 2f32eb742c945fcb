"""What calibration and hyperalignment gain in new people: python -m benchmarks.people

It needs FMRIDECODE_TEST_DATA. The film is simulated: 150 components of falling strength, in 1,000
voxels that are warped and partly each person's own. 900 volumes align, and 50 further stretches of
six volumes are the classes.
"""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter, map_coordinates

import fmridecode as fd
from benchmarks.measuring import public_data, quietly, table, workspace
from fmridecode.records import Array

_SHAPE, _COMPONENTS, _SEGMENTS, _LENGTH = (10, 10, 10), 150, 50, 6


def write_film(folder: Path, subjects: int, n_aligning: int) -> Path:
    random, count, rows = np.random.default_rng(1), n_aligning + _SEGMENTS * _LENGTH, []

    def smooth(shape: tuple[int, ...], sigmas: Any) -> Array:
        values = gaussian_filter(random.normal(size=shape), sigmas, mode="wrap")
        return values / values.std()

    strengths = np.arange(1, _COMPONENTS + 1) ** -0.5
    shared = smooth((count, _COMPONENTS), (1.5, 0)) * strengths / np.linalg.norm(strengths)
    maps = [smooth(_SHAPE, 2.5 / (1 + number) ** 0.35) for number in range(_COMPONENTS)]
    starts = 2 * _LENGTH * np.arange(_SEGMENTS)
    events = {"onset": starts, "duration": 2 * _LENGTH, "trial_type": [f"at{s}" for s in starts]}
    pd.DataFrame(events).to_csv(folder / "segments.csv", index=False)
    for subject in range(subjects):
        warp = np.indices(_SHAPE) + 1.5 * smooth((3, *_SHAPE), (0, 2, 2, 2))
        own = [map_coordinates(each, warp, order=1, mode="grid-wrap") for each in maps]
        own = 0.8 * np.array(own) + 0.6 * smooth((_COMPONENTS, *_SHAPE), (0, 0.6, 0.6, 0.6))
        noise = smooth((count, *_SHAPE), 0.6) + 0.6 * smooth((count, *_SHAPE), 2)
        values = (100 + np.tensordot(shared, own, 1) + 2 * noise).astype(np.float32)
        for run, part in enumerate(np.split(values, [n_aligning]), 1):
            image = nib.Nifti1Image(np.moveaxis(part, 0, -1), np.diag([3.0, 3, 3, 1]))
            image.to_filename(folder / f"{subject}-{run}.nii")
            files = {"bold": f"{subject}-{run}.nii", "events": "segments.csv" if run == 2 else ""}
            rows.append(files | {"subject": subject, "run": run, "tr": 2})
    pd.DataFrame(rows).to_csv(folder / "runs.csv", index=False)
    return folder / "runs.csv"


_RUN_1, _COMMON = {"calibrate": "run=1"}, {"hyperalign_on": "common=yes"}
_PROCRUSTES, _SRM = {"hyperalign": "procrustes"}, {"hyperalign": "srm"}
_MODELS = ["ridge", "lda", "default"]
_LDA, _NET = {"model": "lda"}, {"model": "default", "folds": 4}
# Each study's usual options, and then each row's.
STUDIES: dict[str, tuple[dict[str, Any], dict[str, dict[str, Any]]]] = {
    "cerebellum-tasks": (
        {"folds": "all"},
        {
            "Calibrated on run 1": _RUN_1,
            "The same, with `lda`": _RUN_1 | _LDA,
            "The same, with the default net in four folds": _RUN_1 | _NET,
            "`procrustes` on the `common` conditions": _PROCRUSTES | _COMMON,
            "Aligned so, with `lda`": _PROCRUSTES | _COMMON | _LDA,
            "Aligned so, with the default net in four folds": _PROCRUSTES | _COMMON | _NET,
            "`procrustes` on the other conditions": _PROCRUSTES | {"hyperalign_on": "common=no"},
            "`srm` on the `common` conditions": _SRM | _COMMON,
        },
    ),
    "hcp-wm-regions": (
        {"folds": 5},
        {
            "Calibrated on run LR": {"calibrate": "run=LR"},
            "`procrustes` on run LR": _PROCRUSTES | {"hyperalign_on": "run=LR"},
        },
    ),
    "film": (
        {"hyperalign_on": "run=1", "hrf_delay": 0, "block": _LENGTH, "folds": 4},
        {"`procrustes`": _PROCRUSTES, "`srm`": _SRM},
    ),
}


def rows(study: str, work: Path, models: list[str], is_toy: bool) -> Iterator[list[object]]:
    is_film, (shared, analyses) = study == "film", STUDIES[study]
    data = write_film(work, *((4, 30) if is_toy else (12, 900))) if is_film else public_data(study)
    usual = {"model": "ridge", "baselines": "none", "controls": "none", "alignment": False}
    usual |= {"report": False, "quiet": True, "out": work / "out", "overwrite": True}
    toy = {"alpha": 1000, "folds": 2} if is_toy else {}
    for about, own in analyses.items():
        if (options := usual | shared | own | toy)["model"] not in models:
            continue
        metrics = fd.train(data, **options).metrics
        first = [about, metrics["test"]["balanced_accuracy"]]
        for name, baseline in metrics["baselines"].items():
            low, high = baseline["balanced_difference_interval"]
            gain = f"{baseline['balanced_difference']:+.3f} ({low:+.3f} to {high:+.3f})"
            yield [*first, f"`{name}` {baseline['balanced_accuracy']:.3f}", gain]
            first = ["", ""]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--toy", action="store_true", help="a tiny film; its figures mean nothing")
    parser.add_argument("--only", nargs="+", choices=STUDIES, default=list(STUDIES))
    parser.add_argument("--models", nargs="+", choices=_MODELS, default=_MODELS)
    given = parser.parse_args()
    quietly()
    with workspace() as work:
        for study in ["film"] if given.toy else given.only:
            title = "A simulated film" if study == "film" else f"`{study}`"
            header = [title, "With", "Without", "Gain (95% CI)"]
            table(header, rows(study, work, given.models, given.toy))


if __name__ == "__main__":
    main()
