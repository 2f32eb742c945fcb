"""A run gets its own events and no others, on its own clock, from any program's files."""

import itertools
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat

import fmridecode as fd
from tests.support.studies import (
    EVENTS,
    bids_run,
    cut,
    events_of,
    firsts,
    manifest_of,
    noise,
    opened,
    said,
    write_events,
    write_image,
    write_json,
    write_table,
)

HEAD = ("onset", "duration", "trial_type")
SIX = ["trans_x", "trans_y", "trans_z", "rot_x", "rot_y", "rot_z"]


def two_designs(column, first, second):
    rows = [(4, 8, "a", first), (44, 8, "b", first), (4, 8, "b", second), (44, 8, "a", second)]
    return write_table("e.tsv", (*HEAD, column), rows)


@pytest.mark.parametrize(
    ("column", "field"),
    [("Subject", "subject"), ("participant_id", "subject"), ("run", "run"), ("ses", "session")],
)
def test_a_shared_table_is_filtered_and_counted(cli, column, field):
    two_designs(column, 2, "04")
    study = opened(manifest_of({field: "02"}, {field: 4}))
    assert events_of(study) == [[(4, 8, "a"), (44, 8, "b")], [(4, 8, "b"), (44, 8, "a")]]
    assert study.plan.dropped == {"event_of_another_run": 4}
    assert said(study, "e.tsv", column)
    data = manifest_of({field: 2}, {field: 3})
    assert cli("inspect", "--data", data).refused("e.tsv", column, "--exclude-runs 1.nii")


def test_a_run_that_only_other_subjects_have(cli):
    rows = [(4, 8, "a", 1, 1), (4, 8, "b", 1, 2), (4, 8, "a", 2, 1)]
    write_table("e.tsv", (*HEAD, "subject", "run"), rows)
    data = manifest_of(*({"subject": s, "run": r} for s in (1, 2) for r in (1, 2)))
    assert cli("inspect", "--data", data).refused("e.tsv", "'run'", "3.nii")


def test_an_unknown_column_that_tells_runs_apart(cli):
    two_designs("version", "x", "y")
    assert cli("inspect", "--data", manifest_of({})).refused("e.tsv", "'version'", "--where")
    assert events_of(opened(where="version=y")) == [[(4, 8, "b"), (44, 8, "a")]]


@pytest.mark.parametrize("runs", [(1, 2, 1), (1, "n/a", 2), ("fast", "slow", "fast")])
def test_a_runs_own_run_column_means_something_else(runs):
    rows = [(*event, run) for event, run in zip(EVENTS, runs, strict=True)]
    write_table(bids_run("d") + "_events.tsv", (*HEAD, "run"), rows)
    assert events_of(opened("d")) == [EVENTS]


@pytest.mark.parametrize("column", [("run",), ()])
def test_onsets_from_the_first_runs_start(cli, column):
    rows = [(4, 8, "a", 1), (44, 8, "b", 1), (84, 8, "b", 2), (124, 8, "a", 2)]
    write_table("e.tsv", (*HEAD, *column), [row[: 3 + len(column)] for row in rows])
    data = manifest_of({"run": 1}, {"run": 2})
    assert cli("inspect", "--data", data).refused("e.tsv", "first run's start")


def afni(**texts):
    Path("s").mkdir(exist_ok=True)
    for name, text in texts.items():
        Path("s", name.replace("_", ".")).write_text(text)


@pytest.mark.parametrize("ending", ["1D", "txt"])
@pytest.mark.parametrize("labels", [[{}, {}, {}], [{"run": 1}, {"run": 2}, {"run": 3}]])
def test_afni_has_a_row_for_each_run(ending, labels):
    afni(**{f"a_{ending}": "# a\n12 36 62\n* *\n6*2.5:3\n", f"b_{ending}": "*\n20 *\n-1 -1\n"})
    study = opened(manifest_of(*({"events": "s", **row} for row in labels)))
    first = [(12, 0, "a"), (36, 0, "a"), (62, 0, "a")]
    assert events_of(study) == [first, [(20, 0, "b")], [(6, 3, "a")]]
    assert study.runs[2].events[0].columns == {"amplitude": "2.5"}
    assert said(study, "ONSET:DURATION")


def test_an_afni_block_that_lost_its_duration(cli):
    afni(a_1D="2:10 22 42:10\n", b_1D="12:10 32:10\n")
    assert cli("inspect", "--data", manifest_of({"events": "s"})).refused("a.1D", "no duration")


def test_afni_rows_by_number(cli):
    afni(a_1D="2 4 6\n12 14 16\n22 24 26\n")
    assert firsts(opened(manifest_of({"events": "s", "run": 2}))) == [6, 7, 8]
    assert cli("inspect", "--data", manifest_of({"events": "s"})).refused("a.1D", "AFNI", "`run`")


@pytest.mark.parametrize(("name", "text"), [("a_txt", "32 46 62\n"), ("a_1D", "0\n1\n0\n")])
def test_what_may_be_afnis_is_not_guessed(cli, name, text):
    afni(**{name: text})
    assert cli("inspect", "--data", manifest_of({"events": "s"})).refused("AFNI", "s/a.")


def spm(onsets, **more):
    def cells(*items):
        return np.array([*items, None], dtype=object)[:-1]

    content = {"names": cells("a", "b", "c"), "onsets": cells(*onsets, [])}
    savemat("c.mat", content | {"durations": cells(4, [2], 0)} | more)


def test_spm_conditions(cli):
    spm(([4, 60], [24]))
    seconds = [[(4, 4, "a"), (24, 2, "b"), (60, 4, "a")]]
    assert events_of(opened(manifest_of({"events": "c.mat"}))) == seconds
    spm(([2, 30], [12]))
    assert cli("inspect", "--data", "m.tsv").refused("c.mat", "SPM", "scans", "`units`")
    scans = [[(4, 8, "a"), (24, 4, "b"), (60, 8, "a")]]
    assert events_of(opened(manifest_of({"events": "c.mat", "units": "scans"}))) == scans
    spm(([2, 30], [12]), units="scans")
    assert events_of(opened(manifest_of({"events": "c.mat"}))) == scans
    savemat("c.mat", {"SPM": 1})
    assert cli("inspect", "--data", "m.tsv").refused("c.mat", "names", "It has: SPM")


def test_spreadsheets(cli):
    table = pd.DataFrame(EVENTS, columns=HEAD)
    table.to_excel("e.xlsx", startrow=2)
    pd.read_csv(manifest_of({"events": "e.xlsx"}), sep="\t").to_excel("m.xlsx", index=False)
    assert events_of(opened("m.xlsx")) == [EVENTS]
    with pd.ExcelWriter("e.xlsx") as book:
        for name in ("one", "two"):
            table.to_excel(book, sheet_name=name)
    assert cli("inspect", "--data", "m.xlsx").refused("e.xlsx", "one, two")
    Path("e.xlsx").write_text("no workbook")
    assert cli("inspect", "--data", "m.xlsx").refused("e.xlsx", "CSV")


@pytest.mark.parametrize("separator", " \t,")
@pytest.mark.parametrize("names", [(1, 2, 3), (7, 2, 11)])
def test_row_names_of_r(separator, names):
    rows = [[f'"{n}"', a, b, f'"{c}"'] for n, (a, b, c) in zip(names, EVENTS, strict=True)]
    lines = [[f'"{name}"' for name in HEAD], *rows]
    Path("e.tsv").write_text("".join(separator.join(map(str, line)) + "\n" for line in lines))
    assert events_of(opened(manifest_of({}))) == [EVENTS]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("face\t1\n" * 40, ["labels chunks"]),
        ("condition,stim.started,key.rt\n" + "a,3.5,0.4\n" * 9, ["stim.started", "`onset`"]),
        ("Subject\tStim.OnsetTime\tKind\n" + "1\t3500\ta\n" * 9, ["Stim.OnsetTime", "seconds"]),
        ("stimulus\n" + "a\n" * 40, ["41 labels", "--label-column"]),
    ],
)
def test_unknown_tables_are_told_their_headings(cli, text, words):
    Path("e.tsv").write_text(text)
    assert cli("inspect", "--data", manifest_of({})).refused("e.tsv", *words)


def derivative(n_volumes=40):
    stem = "p/sub-01/func/sub-01_task-x_run-1_space-MNI_desc-preproc"
    write_image(f"{stem}_bold.nii.gz", noise(0, n_volumes))
    return stem


def test_a_derivative_that_lost_volumes(cli):
    bids_run("d")
    stem = derivative(36)
    write_json(f"{stem}_bold.json", StartTime=1)
    assert cli("inspect", "--data", "d", "--derivatives", "p").refused(36, 40, "StartTime")
    write_json(f"{stem}_bold.json", StartTime=8)
    motion = np.arange(240).reshape(40, 6)
    write_table(stem.partition("_space")[0] + "_desc-confounds_timeseries.tsv", SIX, motion)
    study = opened("d", derivatives="p")
    assert firsts(study, "b") == [11, 12, 13, 14, 15]
    assert np.array_equal(study.runs[0].confounds.values, motion[4:])


def test_longer_confounds_are_refused_even_if_unused(cli):
    write_table(bids_run("d") + "_desc-confounds_timeseries.tsv", SIX, np.zeros((44, 6)))
    assert cli("inspect", "--data", "d", "--confounds", "none").refused(44, 40, "StartTime")


def test_slice_time_correction_without_a_start_time():
    write_json(bids_run("d") + "_bold.json", SliceTiming=[0, 0.6, 1.2])
    stem = derivative()
    assert opened("d", derivatives="p").runs[0].timing.start_s == 1
    assert opened("d").warnings == []
    for sidecar, start_s in (({"StartTime": 0.6}, 0.6), ({"SliceTimingCorrected": False}, 0)):
        write_json(f"{stem}_bold.json", **sidecar)
        study = opened("d", derivatives="p")
        assert (study.warnings, study.runs[0].timing.start_s) == ([], start_s)


@pytest.mark.parametrize(("version", "early"), [("20.2.1", True), ("20.2.10", False)])
def test_early_fmriprep_without_its_raw_data(version, early):
    derivative()
    write_events("p/task-x_events.tsv")
    write_json("p/dataset_description.json", GeneratedBy=[{"Name": "fMRIPrep", "Version": version}])
    assert said(opened("p"), "StartTime") == early


def test_a_time_offset_in_the_header():
    path = bids_run("d") + "_bold.nii.gz"
    image = nib.load(path)
    image.header["toffset"] = 1
    image.to_filename(path)
    assert said(opened("d"), "toffset", "StartTime") and opened("d").runs[0].timing.start_s == 1


def test_two_classes_on_one_volume_are_named():
    bids_run("d", events=[(4, 0.2, "oddball"), (4, 0.4, "response"), (20, 0.2, "standard")])
    assert said(opened("d"), "oddball with response", "--conditions")
    assert not said(opened("d"), "--block")


def test_a_duration_just_below_zero():
    bids_run("d", events=[(4, 2, "a"), (30, -0.0005, "b")])
    assert cut(opened("d")) == [("a", 2), ("b", 15)]


def test_one_bad_run_names_the_way_past_it(cli):
    events = [(20 * i, 10, name) for i, name in zip(range(20), itertools.cycle("ab"))]
    bids_run("d", run=1, data=noise(1, 6), events=events)
    bids_run("d", run=2)
    name = "sub-01/func/sub-01_task-x_run-1_bold.nii.gz"
    assert cli("inspect", "--data", "d").refused("aborted", f"--exclude-runs {name}")
    assert events_of(opened("d", exclude_runs=name)) == [EVENTS]


def test_one_fault_in_many_runs_is_said_once(cli):
    for subject in "abcdefgh":
        write_table(bids_run("my data", subject) + "_events.tsv", HEAD[:2], [(4, 8)])
    outcome = cli("inspect", "--data", "my data")
    assert outcome.refused("sub-a_task", "7 more times", "sub-b_task")
    assert outcome.err.count("--label-column") == 1
    assert fd.open_study("my data", tasks_as_classes=True).classes == ["x"]
