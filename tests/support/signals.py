"""Small studies with a planted signal, for tests of what the defaults make of them."""

from pathlib import Path

import numpy as np

import fmridecode as fd
from tests.support.studies import SHAPE, write_events, write_image, write_manifest

N_FEATURES = int(np.prod(SHAPE))
N_VOLUMES, TR_S = 90, 2.0
RIDGE = {"model": "ridge", "alpha": 100, "baselines": "none", "controls": "none", "report": False}


def ridge(data, **options):
    return fd.train(data, quiet=True, **RIDGE | options)


def balanced(result):
    return result.metrics["test"]["balanced_accuracy"]


def as_image(rows):
    """(volumes, features) on the usual grid."""
    return rows.T.reshape(*SHAPE, -1).astype(np.float32)


def block_run(random, patterns, delay_s=5):
    """Eight blocks of 10 s in a random order, whose patterns follow them by the delay."""
    names = random.permutation(list("abababab"))
    events = [(8 + 20 * place, 10, name) for place, name in enumerate(names)]
    rows, times_s = random.normal(500, 1, (N_VOLUMES, N_FEATURES)), TR_S * np.arange(N_VOLUMES)
    for onset, length, name in events:
        since_s = times_s - onset - delay_s
        rows[(since_s >= 0) & (since_s < length)] += patterns["ab".index(name)]
    return rows, events


def write_runs(folder, runs, subjects, **columns):
    """A manifest of (rows, events), with further columns as lists."""
    listed = []
    for n, ((rows, events), subject) in enumerate(zip(runs, subjects, strict=True)):
        write_image(Path(folder, f"{n}.nii"), as_image(rows), tr=TR_S)
        write_events(Path(folder, f"{n}.tsv"), events)
        own = {name: cells[n] for name, cells in columns.items()}
        listed.append({"bold": f"{n}.nii", "subject": subject, "events": f"{n}.tsv", **own})
    return write_manifest(Path(folder, "runs.tsv"), *listed)


def block_study(folder, subjects, effect=1.0, delay_s=5, seed=0, **columns):
    """A run for each entry of `subjects`. All studies share their two patterns."""
    patterns = effect * np.random.default_rng(99).normal(size=(2, N_FEATURES))
    random = np.random.default_rng(seed)
    runs = [block_run(random, patterns, delay_s) for _ in subjects]
    return write_runs(folder, runs, subjects, **columns)


def write_maps(folder, values, **columns):
    """A table of maps, from (maps, features) and its columns as lists."""
    write_image(Path(folder, "maps.nii"), as_image(values))
    rows = (
        {"map": "maps.nii", "index": n, **{name: cells[n] for name, cells in columns.items()}}
        for n in range(len(values))
    )
    return write_manifest(Path(folder, "maps.tsv"), *rows)


def on_both_sides(result, unit=lambda subject: subject):
    """The subjects, or other units, that some fold both learned from and tested."""
    shared = set()
    for _, fold in result.splits.groupby("fold"):
        units, tested = fold["subject"].map(unit), fold["part"] == "test"
        shared |= set(units[tested]) & set(units[~tested])
    return shared
