"""The time and memory of --hyperalign: python -m benchmarks.hyperalignment

Each subject has a simulated film in a ball of 2 mm voxels, and a short run of a task. Our side is
one fold from the cache: its common space with the tuning, and then every subject's map. The peers
fit the same subjects from arrays in memory, with our pieces or our number of components and no
tuning. Each side has one thread. A peer is skipped unless `--peers` names a Python that has it;
SciPy's Procrustes, once for each piece and subject, always runs.
"""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd

import fmridecode as fd
from benchmarks.measuring import run, table
from fmridecode._runtime.threads import one_blas_thread
from fmridecode.analyses.decoding.fold_plan import FoldPlan
from fmridecode.runner.analysis import OwnCode
from fmridecode.transforms.alignment.hyperalignment import METHODS

_COMPONENTS = 20
_PEER = """
import sys, time, numpy as np
from threadpoolctl import threadpool_limits
{imports}
films, pieces = np.load(sys.argv[1]), np.load(sys.argv[2])
labels = np.zeros(films.shape[2] + 1, int)
labels[pieces] = 1 + np.arange(len(pieces))[:, None]
with threadpool_limits(1):
    started = time.perf_counter()
    {work}
print(time.perf_counter() - started)
"""
PEERS = {
    "SciPy's `orthogonal_procrustes`": (
        "procrustes",
        "from scipy.linalg import orthogonal_procrustes as turn",
        "mean = films.mean(0); [turn(x[:, p], mean[:, p]) for x in films for p in pieces]",
    ),
    "fmralign's `GroupAlignment`": (
        "procrustes",
        "from fmralign import GroupAlignment",
        "GroupAlignment('procrustes', labels[:-1]).fit(dict(enumerate(films)))",
    ),
    "BrainIAK's `DetSRM`": (
        "srm",
        "from brainiak.funcalign.srm import DetSRM",
        f"DetSRM(features={_COMPONENTS}).fit([x.T for x in films])",
    ),
}


def write_study(folder: Path, subjects: int, voxels: int, volumes: int) -> None:
    side = int(np.ceil((voxels * 6 / np.pi) ** (1 / 3))) + 2
    distances = np.linalg.norm(np.indices((side,) * 3) - (side - 1) / 2, axis=0).ravel()
    mask = (np.argsort(np.argsort(distances)) < voxels).reshape((side,) * 3)
    affine, random, rows = np.diag([2.0, 2, 2, 1]), np.random.default_rng(0), []
    nib.Nifti1Image(mask.astype(np.uint8), affine).to_filename(folder / "mask.nii")
    events = {"onset": 8 * np.arange(4), "duration": 8, "trial_type": [*"abab"]}
    pd.DataFrame(events).to_csv(folder / "events.csv", index=False)
    signals = {"film": random.normal(size=(volumes, _COMPONENTS)).astype(np.float32)}
    signals["task"] = signals["film"][np.arange(16) // 4 % 2]
    for subject in range(subjects):
        basis = random.standard_normal((_COMPONENTS, voxels), np.float32) / _COMPONENTS**0.5
        for task, signal in signals.items():
            values = signal @ basis + random.standard_normal((len(signal), voxels), np.float32)
            image = np.zeros((*mask.shape, len(signal)), np.int16)
            image[mask] = 1000 + 30 * values.T
            saved = nib.Nifti1Image(image, affine)
            saved.header.set_zooms((2, 2, 2, 2))
            saved.to_filename(folder / f"{subject}-{task}.nii")
            about = {"subject": subject, "task": task, "tr": 2, "bold": f"{subject}-{task}.nii"}
            rows.append(about | {"events": "events.csv" if task == "task" else ""})
    pd.DataFrame(rows).to_csv(folder / "runs.csv", index=False)


def plan_of(folder: Path, method: str) -> FoldPlan:
    options = {"hyperalign": method, "hyperalign_on": "task=film", "model": "ridge", "threads": 1}
    options |= {"mask": folder / "mask.nii", "cache": folder / "cache", "hrf_delay": 0}
    study = fd.open_study(folder / "runs.csv", **options)
    return FoldPlan.of(study, OwnCode())


def one_fold(folder: Path, method: str) -> None:
    plan = plan_of(folder, method)
    with one_blas_thread():
        started = time.perf_counter()
        fitted = plan.transforms[0].fit(plan.training(1, None))
        for subject in plan.study.subjects:
            fitted.map_of(subject)
    print(json.dumps({"fold_s": time.perf_counter() - started}))


def peer_seconds(python: str, name: str, folder: Path) -> float | None:
    code = _PEER.format(imports=PEERS[name][1], work=PEERS[name][2])
    files = [str(folder / "films.npy"), str(folder / "pieces.npy")]
    done = subprocess.run([python, "-c", code, *files], capture_output=True, text=True, check=False)
    if done.returncode and "ModuleNotFoundError" not in done.stderr:
        raise SystemExit(done.stderr)
    return None if done.returncode else float(done.stdout.split()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--toy", action="store_true")
    parser.add_argument("--peers", default=sys.executable, metavar="PYTHON")
    parser.add_argument("--fold", nargs=2, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.fold:
        return one_fold(Path(given.fold[0]), given.fold[1])
    subjects, voxels, volumes = (3, 150, 30) if given.toy else (20, 50_000, 200)
    with tempfile.TemporaryDirectory() as scratch:
        write_study(folder := Path(scratch), subjects, voxels, volumes)
        plan_of(folder, "srm").own.alignment.study.prepare()
        ours = {
            how: run("-m", "benchmarks.hyperalignment", "--fold", folder, how) for how in METHODS
        }
        plan = plan_of(folder, "procrustes")
        fitted = plan.transforms[0].fit(plan.training(1, None))
        np.save(folder / "pieces.npy", fitted.common.pieces)
        films = [
            plan.own.shared.response(name, fitted.keys, False).values
            for name in plan.study.subjects
        ]
        np.save(folder / "films.npy", films)
        rows = []
        for name, (method, *_) in PEERS.items():
            if peer_s := peer_seconds(given.peers, name, folder):
                ours_s, peak_mb = ours[method]["fold_s"], round(ours[method]["peak_mb"])
                figures = f"{ours_s:.0f}", f"{peer_s:.0f}", f"{peer_s / ours_s:.2g}", peak_mb
                rows.append([f"`{method}`; {name}", *figures])
    return table(["Method; peer", "Ours, s", "Peer, s", "Times as fast", "Our peak MB"], rows)


if __name__ == "__main__":
    main()
