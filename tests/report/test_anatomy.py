"""What maps are drawn on, and that they lie on it where they should."""

import shutil
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest

import fmridecode as fd
from fmridecode.records import Grid
from fmridecode.report.anatomy import Anatomy, template
from fmridecode.report.brain_views import slices
from fmridecode.report.style import Scale
from fmridecode.results.anatomy import fills_mni_brain, is_named_mni
from fmridecode.spaces.volume import VolumeSpace
from tests.support.signals import block_study, ridge
from tests.support.studies import write_image


def test_a_voxel_is_drawn_on_the_anatomy_at_its_own_place():
    """The anatomy has another grid, stored the other way round, and is bright around one point."""
    las = nib.affines.from_matvec(np.diag([-1.0, 1, 1]), [50, -50, -50])
    places = nib.affines.apply_affine(las, np.moveaxis(np.indices((100,) * 3), 0, -1))
    bright = np.abs(places - [-20, 12, 8]).max(axis=-1) <= 8
    ras = nib.affines.from_matvec(4 * np.eye(3), [-28, -20, -12])
    space = VolumeSpace(Grid.of((9, 12, 9), ras), np.ones((9, 12, 9), bool))
    is_there = (nib.affines.apply_affine(ras, space.points) == [-20, 12, 8]).all(axis=1)
    scale, anatomy = Scale("", "Reds", 0, 1), Anatomy(0.3 + 0.7 * bright, las, "")
    views = slices(space, np.where(is_there, 0.6, np.nan), scale, anatomy)[0]
    assert [view.caption for view in views] == ["x = −20", "y = 12", "z = 8"]
    for view in views:
        red, green = view.picture[..., 0], view.picture[..., 1]
        voxel, patch = np.argwhere(red > green), np.argwhere(red * view.picture[..., 3] > 0.6)
        assert voxel.mean(axis=0) == pytest.approx(patch.mean(axis=0), abs=1.5)
        assert (np.ptp(voxel[:, 1]) + 1) * view.width_mm / red.shape[1] == pytest.approx(4, abs=0.5)
    assert voxel[:, 1].mean() < red.shape[1] / 2 < voxel[:, 0].mean()  # left, and anterior


def test_mni_space_is_known_by_names_or_by_the_brains_extent():
    assert is_named_mni(["sub-1_space-MNI152NLin6Asym_bold.nii"])
    assert is_named_mni(["1/MNINonLinear/Results/a/a.nii.gz"])
    assert is_named_mni(["sub-1_space-T1w_bold.nii"]) is False
    assert is_named_mni(["run1.nii"]) is None
    brain, affine = (
        template().values[::4, ::4, ::4] > 0.2,
        template().affine @ np.diag([4, 4, 4, 1]),
    )
    smaller, moved = np.diag([0.85, 0.85, 0.85, 1]), nib.affines.from_matvec(np.eye(3), [0, 15, 0])
    grids = [Grid.of(brain.shape, change @ affine) for change in (np.eye(4), smaller, moved)]
    assert [fills_mni_brain(brain, grid) for grid in grids] == [True, False, False]


def test_a_nets_report_has_its_maps_on_the_template(trained):
    assert trained.anatomy is template()
    assert "drawn on the MNI152 template" in (trained.folder / "report.html").read_text()
    labels = [text.get_text() for text in trained.plot("map-lh").texts]
    assert "Attribution (logits per voxel)" in labels


@pytest.mark.slow
def test_other_runs_get_their_mean_image_or_the_users(cli):
    data = block_study("study", [*"abc"])
    result = ridge(data, maps=True)
    head = write_image("t1.nii", np.ones((20, 20, 20), np.float32), affine=np.eye(4))
    given = ridge(data, maps=True, anatomy=head, report=True)
    assert "drawn on t1.nii" in (given.folder / "report.html").read_text()
    far = nib.affines.from_matvec(np.eye(3), [90, 0, 0])
    write_image("far.nii", np.ones((9, 9, 9), np.float32), affine=far)
    flags = ["--data", data, "--model", "lda", "--out", "no"]
    assert cli("train", *flags, "--anatomy", "far.nii").refused("far.nii", "registered")
    assert not Path("no/metrics.json").exists()

    shutil.rmtree("study")
    assert cli("report", result.folder).status == 0
    assert "mean image" in (result.folder / "report.html").read_text()
    assert cli("report", result.folder, "--anatomy", head).status == 0
    assert "drawn on t1.nii" in (result.folder / "report.html").read_text()
    Path(head).unlink()
    assert "mean image" in fd.open_result(given.folder).anatomy.name
