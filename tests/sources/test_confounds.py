import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from nilearn import signal
from nilearn.interfaces.fmriprep import load_confounds

import fmridecode as fd
from tests.support.studies import (
    bids_run,
    firsts,
    noise,
    samples,
    write_image,
    write_manifest,
    write_table,
)

SIX = ["trans_x", "trans_y", "trans_z", "rot_x", "rot_y", "rot_z"]


def with_confounds(path, n_volumes=40, **options):
    """A run in which every volume is a window."""
    events = write_table("e.tsv", ["labels"], [["a"]] * n_volumes)
    bold = write_image("a.nii", noise(0, n_volumes))
    write_manifest("m.tsv", {"bold": bold, "subject": "s", "events": events, "confounds": path})
    return fd.open_study("m.tsv", hrf_delay=0, **options)


def motion(n_rows=40):
    return np.random.default_rng(1).normal(0, 0.001, (n_rows, 6))


@pytest.mark.parametrize(
    "source", ["test_desc-confounds_regressors", "test-v21_desc-confounds_timeseries"]
)
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("motion6", {"strategy": ["motion"], "motion": "basic"}),
        ("motion12", {"strategy": ["motion"], "motion": "derivatives"}),
        ("motion24", {"strategy": ["motion"], "motion": "full"}),
        (
            "wm_csf,global",
            {"strategy": ["wm_csf", "global_signal"], "wm_csf": "basic", "global_signal": "basic"},
        ),
        ("high_pass", {"strategy": ["high_pass"]}),
        (
            "compcor2",
            {"strategy": ["high_pass", "compcor"], "compcor": "anat_combined", "n_compcor": 2},
        ),
    ],
)
def test_strategies_agree_with_nilearn(public, source, ours, theirs):
    stem = "sub-01_task-x_desc-" + source.partition("desc-")[2]
    for ending in (".tsv", ".json"):
        shutil.copy(public / "confounds" / (source + ending), stem + ending)
    beside = write_image(
        "sub-01_task-x_space-MNI152NLin2009cAsym_desc-preproc_bold.nii.gz", noise(0, 30)
    )
    expected, kept = load_confounds(str(beside.absolute()), demean=False, **theirs)
    study = with_confounds(stem + ".tsv", 30, confounds=ours)
    found = study.runs[0].confounds
    assert sorted(found.columns) == sorted(expected.columns)
    assert np.allclose(found.values, expected[list(found.columns)])
    assert firsts(study) == kept.tolist()
    if len(kept) - len(found.columns) > 10:
        voxels = noise(0, 30).reshape(-1, 30).T.astype(float)
        cleaned = signal.clean(
            voxels, confounds=expected, sample_mask=kept, standardize="zscore_sample"
        )
        assert np.abs(samples(study).reshape(len(kept), -1) - cleaned).max() < 1e-3


def test_the_first_generation(public):
    path = public / "confounds/sub-50005_task-rest_bold_confounds.tsv"
    found = with_confounds(path, 152).runs[0].confounds
    assert found.columns == ("X", "Y", "Z", "RotX", "RotY", "RotZ")
    assert np.allclose(
        found.displacement_mm[1:], pd.read_csv(path, sep="\t")["FramewiseDisplacement"][1:]
    )
    assert with_confounds(path, 152, confounds="compcor3").runs[0].confounds.columns == (
        "aCompCor00",
        "aCompCor01",
        "aCompCor02",
    )
    assert with_confounds(path, 152, confounds="Rot*,WhiteMatter").runs[0].confounds.columns == (
        "RotX",
        "RotY",
        "RotZ",
        "WhiteMatter",
    )


@pytest.mark.parametrize(
    ("name", "rotations"), [("bold_mc.par", slice(0, 3)), ("spm_confounds.txt", slice(3, 6))]
)
def test_real_headerless_files(public, name, rotations):
    table = np.loadtxt(public / "confounds" / name)
    steps = np.abs(np.diff(table, axis=0))
    steps[:, rotations] *= 50
    found = with_confounds(public / "confounds" / name, len(table)).runs[0].confounds
    assert np.allclose(found.displacement_mm[1:], steps.sum(axis=1))


@pytest.mark.parametrize(
    ("name", "row"),
    [
        ("mc.par", [0.02, 0, 0, 0.5, 0, 0]),
        ("rp_a.txt", [0.5, 0, 0, 0.02, 0, 0]),
        ("Movement_Regressors.txt", [0.5, 0, 0, np.degrees(0.02), 0, 0] + [0] * 6),
        ("dfile.1D", [0, np.degrees(0.02), 0, 0, 0.5, 0]),
    ],
)
def test_each_programs_units(name, row):
    """Half a millimetre and 0.02 radians on a 50 mm sphere are 1.5 mm."""
    np.savetxt(name, np.outer(np.arange(40) >= 10, row), header="a comment" if "1D" in name else "")
    study = with_confounds(name, scrub=1.4)
    assert study.runs[0].confounds.displacement_mm[10] == pytest.approx(1.5)
    assert study.runs[0].confounds.motion[10] == pytest.approx([0.5, 0, 0, 0.02, 0, 0])
    assert firsts(study) == [v for v in range(40) if v != 10]
    assert study.plan.dropped == {"censored": 1}


def test_scrubbing_does_not_guess_units():
    np.savetxt("motion.txt", motion())
    with pytest.raises(fd.InputError, match="--motion-format"):
        with_confounds("motion.txt", scrub=0.5)
    assert len(with_confounds("motion.txt", scrub=5, motion_format="spm")) == 40


@pytest.mark.parametrize("n_rows", [39, 44])
def test_the_wrong_length(cli, n_rows):
    write_table(bids_run("d") + "_desc-confounds_timeseries.tsv", SIX, motion(n_rows))
    assert cli("train", "--data", "d").refused("timeseries.tsv", n_rows, 40)


def test_a_gap_matters_only_in_a_column_that_is_used():
    rows = [[*row, "n/a" if index == 6 else index] for index, row in enumerate(motion())]
    path = write_table("c.tsv", [*SIX, "csf"], rows)
    assert len(with_confounds(path)) == 40
    with pytest.raises(fd.InputError, match="'csf' is n/a in row 7"):
        with_confounds(path, confounds="csf")


def test_compcor_goes_by_the_mask_and_needs_no_cosines():
    write_table("c.tsv", [f"a_comp_cor_0{n}" for n in range(6)], motion())
    masks = ["CSF", "combined", "WM", "combined", "CSF", "WM"]
    Path("c.json").write_text(
        pd.DataFrame({f"a_comp_cor_0{n}": {"Mask": m} for n, m in enumerate(masks)}).to_json()
    )
    assert with_confounds("c.tsv", confounds="compcor").runs[0].confounds.columns == (
        "a_comp_cor_01",
        "a_comp_cor_03",
    )


def test_constant_and_collinear_columns_change_nothing():
    six = motion()
    np.savetxt("a.txt", six)
    np.savetxt(
        "b.txt", np.column_stack([six, np.full(40, 0.1), np.zeros(40), six[:, 0] - 2 * six[:, 1]])
    )
    plain, padded = (samples(with_confounds(name, confounds="all")) for name in ("a.txt", "b.txt"))
    assert np.abs(plain - padded).max() < 1.1e-3


def test_a_run_that_is_all_censored_is_skipped():
    for run in (1, 2):
        rows = [[*row, int(run == 2)] for row in motion()]
        write_table(
            bids_run("d", run=run) + "_desc-confounds_timeseries.tsv",
            [*SIX, "non_steady_state_outlier00"],
            rows,
        )
    study = fd.open_study("d")
    assert len(study.runs) == 1
    assert any("run-2" in warning and "censored" in warning for warning in study.warnings)


def test_a_strategy_without_a_file(cli):
    bids_run("d")
    assert cli("inspect", "--data", "d", "--confounds", "motion24").refused(
        "no confounds file", "--derivatives"
    )
