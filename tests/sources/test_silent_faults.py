"""Inputs that could shift a label or leak a subject without a word."""

import os
from pathlib import Path

import numpy as np
import pytest

import fmridecode as fd
from tests.support.studies import (
    bids_run,
    cut,
    firsts,
    hcp_run,
    noise,
    write_events,
    write_image,
    write_json,
    write_manifest,
    write_table,
)

SIX = ["trans_x", "trans_y", "trans_z", "rot_x", "rot_y", "rot_z"]


def one_run(**row):
    defaults = {
        "bold": write_image("a.nii", noise(0)),
        "subject": "s",
        "events": write_events("e.tsv"),
        "tr": 2,
    }
    return write_manifest("m.tsv", defaults | row)


def opened(data="m.tsv", **options):
    return fd.open_study(data, hrf_delay=0, **options)


def series(*names):
    for seed, name in enumerate(names):
        write_image(f"{name}.nii", noise(seed, 1)[..., 0])


@pytest.mark.parametrize(
    ("names", "word"),
    [
        (["wmean_0", *(f"wrf_{n}" for n in range(40))], "wmean_0"),
        ([f"w{n}" for n in range(41) if n != 5], "after w4.nii"),
        ([f"w{run}_{n}" for run in (1, 10) for n in range(20)], "after w1_19.nii"),
    ],
)
def test_a_series_with_a_stray_or_missing_file(cli, names, word):
    series(*names)
    assert cli("inspect", "--data", one_run(bold="w*.nii")).refused("m.tsv", word)


def test_two_series_that_share_files(cli):
    series(*(f"v{n:02d}" for n in range(50)))
    row = {"bold": "v[0-3]*.nii", "subject": 1, "events": write_events("e.tsv"), "tr": 2}
    write_manifest("m.tsv", row, row | {"bold": "v[1-4]*.nii", "subject": 2})
    assert cli("inspect", "--data", "m.tsv").refused("share files")


def test_few_groups_never_become_a_split_by_run():
    for subject in "123456":
        bids_run("d", subject)
    write_table(
        "g.tsv", ("subject", "group"), zip("123456", ["1", "1.0", "01", "2", "2", "2"], strict=True)
    )
    assert sorted(part.subjects for part in opened("d", groups="g.tsv").split()) == [
        [],
        ["1", "2", "3"],
        ["4", "5", "6"],
    ]


def test_merging_never_swallows_a_condition_that_was_left_out():
    bids_run("d", events=[(0, 2, "face"), (2, 2, "house"), (4, 2, "face")])
    assert firsts(opened("d", merge_gap=2, conditions="face")) == [0, 2]


def test_a_table_of_several_runs(cli):
    table = write_table(
        "all.tsv",
        ("run", "onset", "duration", "trial_type"),
        [(1, 0, 2, "a"), (1, 8, 2, "b"), (2, 4, 2, "b")],
    )
    assert cli("inspect", "--data", one_run(events=table)).refused("all.tsv", "several runs")
    assert cut(opened(one_run(events=table, run="02"))) == [("b", 2)]
    Path("two.tsv").write_text(Path("e.tsv").read_text() * 2)
    assert cli("inspect", "--data", one_run(events="two.tsv")).refused(
        "line 5", "header stands again"
    )


@pytest.mark.parametrize("kind", ["row names", "units", "afni"])
def test_motion_columns_keep_their_places(kind):
    motion = np.random.default_rng(0).normal(size=(40, 6)).round(3)
    if kind == "row names":
        Path("c.txt").write_text(
            " ".join(SIX)
            + "\n"
            + "".join(f'"{n}" {" ".join(map(str, r))}\n' for n, r in enumerate(motion, 1))
        )
    elif kind == "units":
        write_table("c.txt", SIX, [["mm"] * 3 + ["rad"] * 3, *motion])
    else:
        np.savetxt(
            "c.txt",
            np.column_stack(
                [range(40), np.degrees(motion[:, [5, 3, 4]]), motion[:, [2, 0, 1]], motion[:, :2]]
            ),
        )
    assert np.allclose(
        opened(one_run(confounds="c.txt"), motion_format="afni").runs[0].confounds.motion, motion
    )


@pytest.mark.parametrize(
    "text",
    [
        "10 4 1\n#DIV/0! 4 1\n",
        "10s 4s 1\n20 4 1\n",
        "10,4,1\n20 4 1\n30 4 1\n",
        "0 1 2\n20 4 1\n",
        "10\t4\t1\n20\t1\n30\t4\t1\n",
        "onset offset weight\n10 14 1\n",
    ],
)
def test_unclear_fsl_files_are_refused(cli, text):
    Path("ev_a.txt").write_text(text)
    assert cli("inspect", "--data", one_run(events="ev_*.txt")).refused("ev_a.txt")


@pytest.mark.parametrize(
    ("cell", "names"),
    [("ev", ["a.TXT", "b.tsv"]), ("ev/*_run1_*.txt", ["s1_run1_a.txt", "s1_run1_b.txt"])],
)
def test_fsl_conditions_get_their_names(cell, names):
    for name, onset in zip(names, (0, 8), strict=True):
        write_table(f"ev/{name}", None, [(onset, 2, 1), (20, 2, 0)])
    study = opened(one_run(events=cell))
    assert (cut(study), study.plan.dropped) == ([("a", 0), ("b", 4)], {"weightless_event": 2})


@pytest.mark.parametrize(
    ("text", "word"),
    [
        ("".join(f"{'ab'[v % 2]} {v // 20}\n" for v in range(40)), "labels chunks"),
        ("volume\tlabel\n" + "".join(f"{2 * v}\ta\n" for v in range(40)), "count up"),
        ("labels\tchunks\na\tn/a\n" + "a\t1\n" * 39, "line 2"),
        ("labels\n" + "a\n" * 39, "39 labels"),
    ],
)
def test_unclear_volume_labels_are_refused(cli, text, word):
    Path("l.txt").write_text(text)
    assert cli("inspect", "--data", one_run(events="l.txt")).refused("l.txt", word)


@pytest.mark.parametrize(
    ("lines", "classes"),
    [
        (["cue onset", "face condition"], None),
        (["na", "ba"], None),
        (["1.000000e+00", "2.000000e+00"], ["1", "2"]),
    ],
)
def test_volume_labels_that_look_like_something_else(lines, classes):
    Path("l.txt").write_text("\n".join(lines * 20))
    assert opened(one_run(events="l.txt")).classes == (classes or sorted(lines))


def test_chunks_can_be_left_out_and_n_a_is_not_rest():
    write_table(
        "l.txt",
        ("labels", "session"),
        [(["a", "rest", "n/a", "a"][v % 4], v // 20) for v in range(40)],
    )
    study = opened(one_run(events="l.txt"), rest=True, exclude_runs="*#0")
    assert ([run.name for run in study.runs], firsts(study, "rest")) == (
        ["a.nii#1"],
        [1, 5, 9, 13, 17],
    )


def test_a_missing_hcp_condition_is_reported():
    hcp_run("d", "1", "EMOTION", "LR", [(10, 18, "fear")], 100, 0)
    Path("d/2").mkdir()
    text = " ".join(opened("d").warnings)
    assert "neut.txt is missing" in text
    assert "2: Skipped" in text


def test_kinds_of_image_do_not_mix_and_a_faulty_subject_can_be_excluded(cli):
    for subject, kinds in {"1": ["preproc"], "2": ["smooth"], "3": ["a", "b"]}.items():
        stem = f"d/sub-{subject}/func/sub-{subject}_task-x"
        write_events(f"{stem}_events.tsv")
        for kind in kinds:
            write_image(f"{stem}_desc-{kind}_bold.nii.gz", noise(int(subject)))
    assert cli("inspect", "--data", "d").refused("2 problems", "desc-smooth", "several versions")
    assert opened("d", exclude_subjects="2,3").subjects == ["1"]


def test_a_manifest_of_bids_files_inherits_their_sidecars():
    stem = bids_run("d", events=[(5, 4, "a")])
    write_json("d/task-x_bold.json", RepetitionTime=2, StartTime=1, VolumeTiming=None)
    assert firsts(opened(one_run(bold=f"{stem}_bold.nii.gz", events=f"{stem}_events.tsv"))) == [
        2,
        3,
    ]


def test_a_manifest_behind_a_link():
    write_image("real/A.NII.GZ", noise(0))
    write_manifest(
        "real/lists/m.tsv",
        {"bold": "../A.NII.GZ", "subject": 1, "events": write_events("real/lists/e.tsv").name},
    )
    os.symlink("real/lists", "link")
    assert len(opened("link/m.tsv").prepare()) == 1
