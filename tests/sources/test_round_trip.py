"""One suite for all layouts: a random valid study that is written reads back the same."""

import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings, strategies as st

import fmridecode as fd
from tests.support.studies import (
    bids_run,
    hcp_run,
    noise,
    write_events,
    write_image,
    write_manifest,
)

EVENT = st.tuples(
    st.integers(0, 20_000).map(lambda ms: ms / 1000),
    st.integers(0, 9000).map(lambda ms: ms / 1000),
    st.sampled_from(["lf", "lh", "rf", "rh", "t"]),
)
STUDY = st.dictionaries(
    st.tuples(st.integers(1, 120).map(str), st.sampled_from([1, 2])),
    st.lists(EVENT, min_size=1, max_size=6, unique=True),
    min_size=1,
    max_size=5,
)


def write(layout, root, study):
    rows = []
    for seed, ((subject, run), events) in enumerate(study.items()):
        if layout == "hcp":
            hcp_run(root, subject, "MOTOR", ("LR", "RL")[run - 1], events, 60, seed)
        elif layout == "bids":
            bids_run(root, subject, run, noise(seed, 60), events, tr=0.72)
        else:
            write_image(root / f"i/{seed}.nii", noise(seed, 60), tr=0.72)
            write_events(root / f"e/{seed}.tsv", events)
            rows.append({"events": f"e/{seed}.tsv", "subject": subject, "bold": f"i/{seed}.nii"})
    return write_manifest(root / "m.tsv", *rows) if rows else root


@pytest.mark.parametrize("layout", ["hcp", "bids", "manifest"])
@settings(max_examples=25)
@given(study=STUDY)
def test_what_is_written_is_read(layout, study):
    with tempfile.TemporaryDirectory() as folder:
        runs = fd.open_study(write(layout, Path(folder), study), block=1).runs
    found = [
        (run.subject, sorted((e.onset_s, e.duration_s, e.condition) for e in run.events))
        for run in runs
    ]
    assert sorted(found) == sorted(
        (subject, sorted(events)) for (subject, _), events in study.items()
    )
    assert {(run.tr, run.n_volumes) for run in runs} == {(0.72, 60)}
