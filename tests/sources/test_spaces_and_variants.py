"""Which image is used, where it lies, and who may share a side of a split."""

from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from scipy.io import savemat

from tests.support.studies import (
    AFFINE,
    RAW,
    SHAPE,
    bids_run,
    hcp_run,
    manifest_of,
    noise,
    opened,
    said,
    samples,
    write_events,
    write_image,
    write_json,
    write_table,
)

MOTOR = [(10 + 12 * n, 8, name) for n, name in enumerate(["lf", "lh", "rf", "rh", "t"])]
FLIP = [[0, -1], [1, 1], [2, 1]]
CLEAN = "_hp0_clean_rclean_tclean"


def derived(root, kind, subject="01"):
    stem = f"{root}/sub-{subject}/func/sub-{subject}_task-x_run-1_{kind}_bold"
    write_image(f"{stem}.nii.gz", noise([*stem.encode()]))
    write_json(f"{stem}.json", RepetitionTime=2)


@pytest.mark.parametrize(
    ("spaces", "warns"),
    [
        (["T1w", "T1w"], True),
        (["MNIInfant_cohort-1", "MNIInfant_cohort-2"], True),
        (["MNIInfant_cohort-1", "MNIInfant_cohort-1"], False),
        (["T1w"], False),
    ],
)
def test_subjects_in_their_own_spaces(spaces, warns):
    for subject, space in enumerate(spaces):
        derived("d", f"space-{space}_desc-preproc", subject)
    write_events("d/task-x_events.tsv")
    assert said(opened("d"), "not registered", "--within subject") == warns


@pytest.mark.parametrize("folder", ["fmriprep-23.2.0", "v20/fmriprep", "nibabies"])
def test_derivatives_under_any_name_come_before_raw_images(folder):
    bids_run("d")
    derived(f"d/derivatives/{folder}", "space-MNI_desc-preproc")
    assert opened("d").runs[0].name.startswith(f"derivatives/{folder}/")
    assert opened("d", derivatives="d").runs[0].name.startswith("sub-")


def test_other_descriptions(cli):
    bids_run("d")
    derived("p", "space-MNI_desc-denoised")
    assert said(opened("d", derivatives="p"), "desc-denoised")
    derived("p", "space-MNI_desc-denoisedSmoothed")
    refusal = cli("inspect", "--data", "d", "--derivatives", "p")
    assert refusal.refused("--space desc-denoised.", "--space desc-denoisedSmoothed")
    assert "Smoothed" in opened("d", derivatives="p", space="desc-denoisedSmoothed").runs[0].name


@pytest.mark.parametrize("options", [{"data": "p"}, {"data": "d", "derivatives": "p"}])
def test_the_combined_image_beside_its_echoes(options):
    for echo in (1, 2):
        derived("d", f"echo-{echo}")
        derived("p", f"echo-{echo}_desc-preproc")
    derived("p", "space-MNI_desc-preproc")
    write_events(f"{options['data']}/task-x_events.tsv")
    (run,) = opened(**options).runs
    assert run.name.endswith("run-1_space-MNI_desc-preproc_bold.nii.gz")


def hcp(subject, ending, task="MOTOR", direction="LR"):
    folder = hcp_run("d", subject, task, direction, MOTOR, 100, int(subject))
    (folder / f"{folder.name}.nii.gz").rename(folder / f"{folder.name}{ending}.nii.gz")
    write_table(folder / "Movement_Regressors.txt", None, noise(9, 100)[0, :, :].reshape(100, -1))


def test_hcp_releases(cli):
    hcp("1", CLEAN)
    study = opened("d")
    assert study.runs[0].name.endswith(f"{CLEAN}.nii.gz")
    assert study.runs[0].confounds.columns == ()
    assert study.runs[0].confounds.motion.shape == (100, 6)
    assert said(study, "Denoised")
    assert len(opened("d", confounds="motion6").runs[0].confounds.columns) == 6
    hcp("2", "")
    assert cli("inspect", "--data", "d").refused(CLEAN, "--exclude-subjects")


@pytest.mark.parametrize("task", ["MOTOR", "CARIT"])
def test_lifespan_runs(task):
    hcp("1", "", task, "AP")
    hcp("2", "", task, "PA")
    study = opened("d")
    assert [run.run_label for run in study.runs] == ["AP", "PA"]
    assert study.classes == ["lf", "lh", "rf", "rh", "t"]


def one_image(name="0.nii", **header):
    write_events("e.tsv")
    data = manifest_of({"bold": name})
    image = nib.Nifti1Image(noise(0), None, nib.load("0.nii").header)
    for field, value in header.items():
        image.header[field] = value
    image.to_filename("0.nii")
    return data


def test_the_mat_of_an_analyze_image_is_part_of_its_key():
    data = one_image("a.img")
    write_image("a.img", noise(0), kind=nib.Spm2AnalyzeImage)
    before = samples(opened(data, **RAW))
    mirrored = nib.Spm2AnalyzeImage(noise(0), AFFINE @ nib.orientations.inv_ornt_aff(FLIP, SHAPE))
    mirrored.to_filename("b.img")
    Path("b.mat").replace("a.mat")
    assert np.array_equal(samples(opened(data, **RAW)), before[:, ::-1])


def test_a_realignment_that_was_not_resliced(cli):
    data, matrices = one_image(), np.dstack([AFFINE] * 40)
    savemat("0.mat", {"mat": matrices})
    assert len(opened(data)) == 15
    matrices[0, 3, 20:] += 1.5
    savemat("0.mat", {"mat": matrices})
    assert cli("inspect", "--data", data).refused("0.nii", "0.mat", "Reslice")


@pytest.mark.parametrize(
    "header", [{"sform_code": 0}, {"qform_code": 1, "pixdim": [-1, 3, 3, 3, 2, 1, 1, 1]}]
)
def test_left_and_right_in_doubt(header):
    assert said(opened(one_image(**header)), "0.nii", "left and right")
    assert opened(one_image(qform_code=1)).warnings == []


def test_micrometres():
    path = bids_run("d", affine=np.diag([200.0, 200, 500, 1])) + "_bold.nii.gz"
    image = nib.load(path)
    image.header.set_xyzt_units("micron", "sec")
    image.to_filename(path)
    assert opened("d").space.grid.voxel_mm == pytest.approx([0.2, 0.2, 0.5])


def test_an_atlas_as_the_mask():
    bids_run("d")
    labels = np.indices(SHAPE)[0].astype(np.uint8)
    assert said(opened("d", mask=write_image("a.nii", labels)), "3 labels", "rois", "--parcellate")
    assert opened("d", mask=write_image("a.nii", 255 * np.sign(labels))).warnings == []


@pytest.mark.parametrize("resaved", [False, True])
def test_constant_images_are_not_called_duplicates(cli, resaved):
    for run in (1, 2):
        data = np.full((*SHAPE, 40), 100, np.float32)
        bids_run("d", run=run, data=data, tr=2 + run * resaved)
    outcome = cli("prepare", "--data", "d", "--no-standardize")
    assert outcome.refused("constant", "--exclude-runs")
    assert "duplicate" not in outcome.err
