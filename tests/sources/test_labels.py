from pathlib import Path

import numpy as np
import pytest

import fmridecode as fd
from tests.support.studies import (
    EVENTS,
    RAW,
    bids_run,
    coded,
    cut,
    decoded,
    firsts,
    noise,
    read_tsv,
    samples,
    write_image,
    write_manifest,
    write_table,
)

CLEAN = (
    [("a", v) for v in range(5, 10)]
    + [("b", v) for v in range(15, 20)]
    + [("a", v) for v in range(25, 30)]
)


def opened(data="d", **options):
    return fd.open_study(data, hrf_delay=0, **options)


def manifest_with(events, data=None):
    bold = write_image("a.nii", noise(0) if data is None else data)
    return write_manifest("m.tsv", {"bold": bold, "subject": "s", "events": events})


@pytest.mark.parametrize("ending", ["", ".0"])
def test_numbers_are_text_and_gaps_are_counted(ending):
    bids_run(
        "d",
        events=[(0, 2, f"1{ending}"), (4, 2, f"2{ending}"), (8, 2, f"10{ending}"), (12, 2, "n/a")],
    )
    study = opened()
    assert study.classes == ["1", "10", "2"]
    assert study.plan.dropped == {"unlabelled_event": 1}


def test_a_run_with_only_a_header_is_skipped():
    bids_run("d")
    bids_run("d", run=2, events=[])
    study = opened()
    assert len(study.runs) == 1
    assert any("run-2" in warning and "Skipped" in warning for warning in study.warnings)


def test_a_run_that_lacks_a_condition_keeps_the_columns():
    bids_run("d")
    bids_run("d", run=2, events=[(10, 2, "b")])
    study = opened()
    with study.only([study.runs[1].name]).flow() as flow:
        assert next(iter(flow))[1].tolist() == [[0, 1]]


def test_a_class_that_training_would_lack(cli):
    for subject in "123":
        bids_run("d", subject, events=EVENTS + [(70, 2, "rare")] * (subject == "2"))
    assert cli("train", "--data", "d").refused("rare", "absent from the training")


def test_spaces_are_trimmed_and_case_is_ambiguous(cli):
    bids_run("d", events=[(0, 2, "face")])
    bids_run("d", run=2, events=[(0, 2, "face ")])
    assert opened().classes == ["face"]
    bids_run("d", run=3, events=[(0, 2, "Face")])
    assert cli("inspect", "--data", "d").refused("'Face'", "'face'", "run-3_events.tsv", "--rename")
    assert opened(rename="face=Face").classes == ["face"]


def test_awkward_labels_stay_text(cli):
    labels = ["=1+1", "<b>", "[red]x", "a/b c", "visage é", "None"]
    bids_run("d", events=[(4 * i, 2, label) for i, label in enumerate(labels)])
    outcome = cli("inspect", "--data", "d", "--windows", "w.tsv")
    assert all(label in outcome.out for label in labels)
    assert [row["condition"] for row in read_tsv("w.tsv")] == ["'=1+1", *labels[1:]]


def test_renaming_merging_and_choosing(cli):
    bids_run("d", events=[(0, 2, "lh"), (4, 2, "lf"), (8, 2, "rh"), (12, 2, "t")])
    assert cut(opened(rename="left = lh + lf", conditions="left,rh")) == [
        ("left", 0),
        ("left", 2),
        ("rh", 4),
    ]
    assert cli("inspect", "--data", "d", "--conditions", "lhand").refused("lhand", "lf, lh, rh, t")


def test_tasks_as_classes_with_a_run_that_has_no_events():
    bids_run("d", task="motor")
    bids_run("d", task="rest", events=None)
    study = opened(tasks_as_classes=True)
    assert len(firsts(study, "motor")) == 15
    assert firsts(study, "rest") == list(range(40))


def test_rest_is_what_no_event_covers():
    bids_run("d", events=[(10, 10, "a"), (30, 40, "other")])
    study = opened(rest=True, conditions="a", block=2)
    assert cut(study) == [
        ("rest", 0),
        ("rest", 2),
        ("a", 5),
        ("a", 7),
        ("rest", 10),
        ("rest", 12),
        ("rest", 35),
        ("rest", 37),
    ]


@pytest.mark.parametrize("cell", ["ev", "ev/*.txt", "ev/r1_*.txt"])
def test_fsl_files(cell):
    prefix = "r1_" * ("r1" in cell)
    write_table(f"ev/{prefix}a.txt", None, [(10, 10, 1), (50, 10, 1)])
    Path(f"ev/{prefix}b.txt").write_text("30.0   10.0   1\n")
    Path(f"ev/{prefix}c.txt").write_text("0 0 0\n")
    assert cut(opened(manifest_with(cell))) == CLEAN


@pytest.mark.parametrize("header", [None, ["labels"]])
def test_one_label_per_volume(cli, header):
    labels = {volume: label for label, volume in CLEAN}
    write_table("l.txt", header, [[labels.get(v, "rest")] for v in range(40)])
    assert cut(opened(manifest_with("l.txt"))) == CLEAN
    assert len(firsts(opened("m.tsv", rest=True), "rest")) == 25
    write_table("l.txt", header, [["a"]] * 38)
    assert cli("inspect", "--data", "m.tsv").refused("l.txt", 38, 40)


def test_chunks_are_runs_that_are_cleaned_alone():
    Path("l.txt").write_text(
        "labels chunks\n" + "".join(f"{'ab'[v % 20 // 10]} {v // 20}\n" for v in range(40))
    )
    study = opened(manifest_with("l.txt", coded(0)), **RAW)
    assert [run.name for run in study.runs] == ["a.nii#0", "a.nii#1"]
    assert firsts(study) == [*range(20), *range(20)]
    assert [decoded(x)[1] for x in samples(study)] == [[v] for v in range(40)]
    stepped = noise(0) + np.repeat(np.float32([0, 5000]), 20)
    for half in np.split(samples(opened(manifest_with("l.txt", stepped))), 2):
        assert np.allclose(half.mean(axis=0), 0, atol=1e-3)
        assert np.allclose(half.std(axis=0, ddof=1), 1, atol=1e-3)
