"""Simulated people whose patterns differ: as maps, and as series with a film."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import ortho_group

from tests.support.studies import write_events, write_image, write_manifest

WIDTH, CLASSES = 24, "abcd"


def write_people(folder="maps", subjects=6, shared=0.0, own=0.0, turned=0.0, seed=0, first=0):
    """Two runs of four classes, twice each, and of twelve `common` conditions, in unit noise.

    The amplitudes are of patterns that are the same for all, of each person's `own`, and of those
    that are the same up to each person's rotation.
    """
    names = [*CLASSES, *CLASSES, *(f"k{n}" for n in range(12))]
    codes = pd.factorize(np.array(names))[0]
    world = np.random.default_rng(99)
    same, latent = world.normal(size=(16, WIDTH)), world.normal(size=(16, 5))
    rows, values = [], []
    for subject in range(first, first + subjects):
        random = np.random.default_rng([seed, subject])
        basis = ortho_group.rvs(WIDTH, random_state=random)[:5] * (WIDTH / 5) ** 0.5
        patterns = shared * same + own * random.normal(size=same.shape) + turned * latent @ basis
        for run in (1, 2):
            values.append(patterns[codes] + random.normal(size=(len(codes), WIDTH)))
            rows += [
                {"subject": f"s{subject}", "run": run, "condition": name}
                | {"common": "no" if name in CLASSES else "yes", "value": codes[n] + subject}
                for n, name in enumerate(names)
            ]
    Path(folder).mkdir()
    np.save(Path(folder, "maps.npy"), np.concatenate(values).astype(np.float32))
    rows = [{"map": "maps.npy", "index": index} | row for index, row in enumerate(rows)]
    return write_manifest(Path(folder, "maps.tsv"), *rows)


def write_viewers(folder="films", subjects=5, shape=(WIDTH,), first=0, n_film=120, baseline=0):
    """For each person a film without events, and two task runs in an order of their own.

    Both drive five shared components, through the person's own mixing. A 3D `shape` gives images.
    """
    world, size, rows = np.random.default_rng(98), int(np.prod(shape)), []
    film, patterns = world.normal(size=(n_film, 5)), 1.5 * world.normal(size=(3, 5))
    Path(folder).mkdir()
    for subject in range(first, first + subjects):
        random = np.random.default_rng([1, subject])
        basis = np.linalg.qr(random.normal(size=(size, 5)))[0].T * (size / 5) ** 0.5
        for task, run in (("film", 1), ("objects", 1), ("objects", 2)):
            stem, events, latent = f"sub-{subject}_{task}{run}", "", film
            if task != "film":
                order = random.permutation(np.arange(9) % 3)
                latent, events = patterns[order.repeat(4)], f"{stem}.tsv"
                blocks = [(8 * n, 8, "abc"[k]) for n, k in enumerate(order)]
                write_events(Path(folder, events), blocks)
            values = baseline + latent @ basis + 0.7 * random.normal(size=(len(latent), size))
            values, bold = values.astype(np.float32), stem + (".nii" if shape[1:] else ".npy")
            if shape[1:]:
                write_image(Path(folder, bold), 100 + values.T.reshape(*shape, -1))
            else:
                np.save(Path(folder, bold), values)
            about = {"subject": subject, "task": task, "run": run, "tr": 2}
            rows.append({"bold": bold, "events": events} | about)
    return write_manifest(Path(folder, "runs.tsv"), *rows)


def edited(table, change, name="edited.tsv"):
    """A copy of a table beside it, as `change` returns it."""
    path = Path(table).with_name(name)
    change(pd.read_csv(table, sep="\t", dtype=str)).to_csv(path, sep="\t", index=False)
    return path
