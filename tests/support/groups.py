"""Patients and controls as a table of betas, with an atlas of three slabs."""

from pathlib import Path

import numpy as np
import pandas as pd

from tests.support.signals import N_FEATURES, write_maps
from tests.support.studies import SHAPE, write_image

N_PATIENTS, N_SUBJECTS = 7, 16
REGIONS = np.indices(SHAPE)[2] + 1
FAST = {"quiet": True, "report": False}


def participants():
    random = np.random.default_rng(5)
    return pd.DataFrame(
        {
            "participant_id": [f"sub-{n:02}" for n in range(N_SUBJECTS)],
            "diagnosis": np.where(np.arange(N_SUBJECTS) < N_PATIENTS, "patient", "control"),
            "age": random.integers(20, 60, N_SUBJECTS),
            "skill": (np.arange(N_SUBJECTS) + random.normal(size=N_SUBJECTS)).round(2),
        }
    )


def write_group_study(folder):
    """Only controls have the classes in region 1, everyone in region 2, and nobody in region 3."""
    random = np.random.default_rng(0)
    rows = [(s, run, c) for s in range(N_SUBJECTS) for run in range(3) for c in "abab" * 2]
    subject, run, condition = map(np.array, zip(*rows, strict=True))
    strength = np.where(REGIONS.ravel() == 1, (subject >= N_PATIENTS)[:, None], 0.6)
    pattern = random.normal(size=N_FEATURES) * (REGIONS.ravel() < 3) * strength
    values = random.normal(size=pattern.shape) + 0.8 * pattern * (condition == "a")[:, None]
    names = [f"{n:02}" for n in subject]
    maps = write_maps(folder, values, subject=names, run=run, condition=condition)
    write_image(Path(folder, "atlas.nii"), REGIONS.astype(np.int16))
    Path(folder, "atlas.tsv").write_text("index\tname\n1\tlow\n2\tmiddle\n3\thigh\n")
    participants().to_csv(Path(folder, "participants.tsv"), sep="\t", index=False)
    return maps
