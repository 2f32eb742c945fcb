"""Tiny studies on disk, whose voxels say which run and volume they belong to."""

import csv
import json
from pathlib import Path

import nibabel as nib
import numpy as np

import fmridecode as fd

SHAPE = (4, 5, 3)
AFFINE = np.diag([3.0, 3.0, 3.0, 1.0])
EVENTS = [(10, 10, "a"), (30, 10, "b"), (50, 10, "a")]
RAW = {"detrend": False, "standardize": False, "confounds": "none"}
NO_EVIDENCE = {"baselines": "none", "controls": "none", "alignment": False}
QUICK = {"epochs": 1, "quiet": True, "maps": False, **NO_EVIDENCE}
QUICK_FLAGS = ["--baselines", "none", "--controls", "none", "--no-alignment"]


def coded(run, n_volumes=40, shape=SHAPE):
    """A voxel holds 1000 × (run + 1) + volume + z / 10."""
    values = 1000 * (run + 1) + np.arange(n_volumes) + np.arange(shape[2])[:, None] / 10
    return np.broadcast_to(values, (*shape, n_volumes)).astype(np.float32)


def decoded(sample):
    """The run and the volumes of a sample of coded data."""
    values = sample.reshape(-1, sample.shape[-1])[0].astype(int)
    return int(values[0]) // 1000 - 1, (values % 1000).tolist()


def noise(run, n_volumes=40, shape=SHAPE):
    return np.random.default_rng(run).normal(1000, 10, (*shape, n_volumes)).astype(np.float32)


def write_image(path, data, tr=2.0, affine=AFFINE, unit="sec", kind=nib.Nifti1Image):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    image = kind(data, affine)
    if data.ndim == 4:
        image.header.set_zooms((*image.header.get_zooms()[:3], tr))
    if isinstance(image, nib.Nifti1Pair):
        image.header.set_xyzt_units("mm", unit)
    image.to_filename(path)
    return path


def write_table(path, header, rows):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    lines = [header, *rows] if header else rows
    path.write_text("".join("\t".join(map(str, line)) + "\n" for line in lines), encoding="utf-8")
    return path


def write_events(path, events=EVENTS):
    return write_table(path, ("onset", "duration", "trial_type"), events)


def write_json(path, **content):
    Path(path).write_text(json.dumps(content))


def bids_run(root, subject="01", run=1, data=None, events=EVENTS, task="x", **image):
    """Write one run, and return the start of its files' paths."""
    stem = f"{root}/sub-{subject}/func/sub-{subject}_task-{task}_run-{run}"
    seed = [*f"{subject} {run} {task}".encode()]
    write_image(f"{stem}_bold.nii.gz", noise(seed) if data is None else data, **image)
    if events is not None:
        write_events(f"{stem}_events.tsv", events)
    return stem


def coded_study(root, n_runs=4, events=EVENTS):
    for run in range(n_runs):
        bids_run(root, f"{run + 1:02d}", data=coded(run), events=events)
    return Path(root)


def coupled_study(subjects=6, size=6, n_blocks=8, seed=0):
    """Series in blocks of 16 volumes. The first two regions correlate in a, and oppose in b."""
    events = [(32 * block, 32, "ab"[block % 2]) for block in range(n_blocks)]
    signs = np.repeat(np.resize([1, -1], n_blocks), 16)
    series = np.random.default_rng(seed).standard_normal((subjects, len(signs), size))
    series[:, :, 1] = 0.8 * signs * series[:, :, 0] + 0.6 * series[:, :, 1]
    rows = []
    for subject, own in enumerate(series):
        write_table(f"{subject}.tsv", [f"r{n}" for n in range(size)], own.round(4).tolist())
        rows.append({"bold": f"{subject}.tsv", "subject": subject, "events": "e.tsv", "tr": 2})
    write_events("e.tsv", events)
    return write_manifest("coupled.tsv", *rows)


def write_manifest(path, *rows):
    return write_table(path, list(rows[0]), [row.values() for row in rows])


def hcp_run(root, subject, task, direction, events, n_volumes, seed):
    folder = Path(root, subject, "MNINonLinear", "Results", f"tfMRI_{task}_{direction}")
    write_image(folder / f"{folder.name}.nii.gz", noise(seed, n_volumes), tr=0.72)
    for name in {condition for *_, condition in events}:
        write_table(
            folder / "EVs" / f"{name}.txt", None, [(a, b, 1) for a, b, c in events if c == name]
        )
    return folder


def read_tsv(path):
    with Path(path).open(encoding="utf-8", newline="") as stream:
        return list(csv.DictReader(stream, delimiter="\t"))


def firsts(study, condition=None):
    return [w.first_volume for w in study.windows if condition in (None, w.condition)]


def cut(study):
    return [(w.condition, w.first_volume) for w in study.windows]


def samples(study, **options):
    with study.flow(prefetch=0, **options) as flow:
        return np.concatenate([x for x, _ in flow])


def manifest_of(*rows):
    """`m.tsv`, with an image of its own for each row, and `e.tsv` as the events unless given."""
    usual = {"subject": 1, "events": "e.tsv"}
    images = (write_image(f"{n}.nii", noise(n)) for n in range(len(rows)))
    return write_manifest(
        "m.tsv", *({"bold": bold, **usual, **row} for bold, row in zip(images, rows, strict=True))
    )


def opened(data="m.tsv", **options):
    return fd.open_study(data, hrf_delay=0, **options)


def events_of(study):
    return [[(e.onset_s, e.duration_s, e.condition) for e in run.events] for run in study.runs]


def said(study, *words):
    """Whether one of the study's warnings has all of these words."""
    return any(all(word in warning for word in words) for warning in study.warnings)


def write_patterns(folder, subjects, runs, classes, seed=0):
    """A table of maps of 12 features: each class's own pattern, in as much noise."""
    patterns = np.random.default_rng(100).normal(size=(classes, 12))
    cells = list(np.ndindex(subjects, runs, classes))
    noise = np.random.default_rng(seed).normal(size=(len(cells), 12))
    Path(folder).mkdir()
    np.save(Path(folder, "maps.npy"), 0.6 * np.tile(patterns, (subjects * runs, 1)) + noise)
    rows = (
        {"map": "maps.npy", "index": i, "subject": f"{seed}{s}", "run": r, "condition": f"c{c}"}
        for i, (s, r, c) in enumerate(cells)
    )
    return write_manifest(Path(folder, "maps.tsv"), *rows)
