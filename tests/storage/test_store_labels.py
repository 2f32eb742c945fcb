"""Labels that are chosen after the export equal those of the original data."""

import numpy as np
import pandas as pd
import pytest

import fmridecode as fd
from tests.support.studies import bids_run, write_patterns, write_table

HEADER = ("onset", "duration", "trial_type", "Rating", "hand")
ROWS = [
    (4, 4, "a", "1,5", "left"),
    (20, 6, "n/a", 4, "right"),
    (40, 4, "b", "n/a", "left"),
    (56, 8, "b", 2, "n/a"),
]


@pytest.fixture(autouse=True)
def _runs():
    for run, task in ((1, "x"), (2, "y")):
        write_table(bids_run("d", run=run, task=task) + "_events.tsv", HEADER, ROWS)


@pytest.mark.parametrize(
    "choice",
    [
        {"target": "rating"},
        {"target": "duration"},
        {"target": "rating", "samples": "lss"},
        {"target": "rating", "where": "hand=left,right", "conditions": "a,trial"},
        {"label_column": "hand"},
        {"label_column": "hand", "target": "rating"},
        {"tasks_as_classes": True},
    ],
)
def test_a_store_takes_other_labels(cli, choice):
    assert cli("export", "store", "--data", "d", "--task", "all").status == 0
    ours, theirs = (fd.open_study(data, task="all", **choice) for data in ("store", "d"))
    pd.testing.assert_frame_equal(ours.table, theirs.table, check_like=True)
    assert np.array_equal(ours.arrays()[0], theirs.arrays()[0])


def test_a_store_of_maps_takes_a_target(cli):
    assert cli("export", "store", "--data", write_patterns("m", 2, 2, 2)).status == 0
    assert fd.open_study("store", target="index").arrays()[1].tolist() == list(range(8))


@pytest.mark.parametrize(
    ("exported", "chosen", "words"),
    [
        ((), ("--target", "ratting"), ("no column 'ratting'", "Did you mean")),
        ((), ("--target", "hand"), ("'left'", "not a number")),
        (("--target", "rating"), ("--target", "duration"), ("its own --target",)),
        (("--conditions", "a"), ("--label-column", "hand"), ("its own --conditions",)),
    ],
)
def test_what_a_store_cannot_give_is_refused(cli, exported, chosen, words):
    assert cli("export", "store", "--data", "d", "--task", "x", *exported).status == 0
    assert cli("inspect", "--data", "store", *chosen).refused("store", *words)
