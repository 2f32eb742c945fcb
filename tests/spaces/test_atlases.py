from functools import partial
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest

from fmridecode.errors import InputError
from fmridecode.records import Grid
from fmridecode.sources.images import series
from fmridecode.sources.listing import Findings
from fmridecode.spaces import parcels
from fmridecode.spaces.regions import RegionSpace
from fmridecode.spaces.surface import SurfaceSpace
from fmridecode.spaces.volume import VolumeSpace
from tests.support import surfaces as s
from tests.support.studies import AFFINE, SHAPE, noise, write_image

VOLUME = VolumeSpace(Grid.of(SHAPE, AFFINE), np.ones(SHAPE, bool))
SLICES = np.broadcast_to(np.int16([0, 7, 3]), SHAPE).copy()
regions_in = partial(parcels.regions_in, findings=Findings())


def parcellated(space, atlas):
    return parcels.parcellated(space, parcels.regions_in(space, atlas, Findings()))


def opened(path):
    return series.describe((Path(path),))[0]


def surface(path):
    return SurfaceSpace.of(opened(path).axis, {})


def test_parcellating_the_cifti_test_series_gives_its_ptseries(public):
    stem = f"{public}/surfaces/Conte69.MyelinAndCorrThickness.32k_fs_LR"
    atlas = public / "surfaces/Conte69.parcellations_VGD11b.32k_fs_LR.dlabel.nii"
    space = parcellated(surface(f"{stem}.dtseries.nii"), atlas)
    expected = nib.load(f"{stem}.ptseries.nii")
    assert space.names == tuple(expected.header.get_axis(1).name)
    found = space.read(opened(f"{stem}.dtseries.nii"))
    np.testing.assert_allclose(found, expected.get_fdata(), rtol=1e-5)
    given = RegionSpace(space.names).read(opened(f"{stem}.ptseries.nii"))
    np.testing.assert_array_equal(given, expected.get_fdata())


@pytest.mark.parametrize(
    ("atlas", "count", "left", "right"),
    [
        ("atlas-Glasser_space-fsLR_den-32k_dseg.dlabel.nii", 360, "L_V1_ROI", "R_V1_ROI"),
        (
            "Schaefer2018_7Networks_100.32k.?.label.gii",
            100,
            "7Networks_LH_Vis_1",
            "7Networks_RH_Vis_1",
        ),
    ],
)
def test_surface_atlases_keep_left_and_right(public, atlas, count, left, right):
    regions = regions_in(surface(public / "surfaces/ones.dscalar.nii"), public / "atlases" / atlas)
    assert len(regions) == count
    assert regions[left].max() < 29696 <= regions[right].min()


@pytest.mark.filterwarnings("ignore:After resampling")
def test_a_volume_atlas_agrees_with_nilearn(public):
    from nilearn.maskers import NiftiLabelsMasker

    atlas = public / "atlases/atlas-Glasser_space-MNI152NLin6Asym_res-01_dseg.nii.gz"
    affine = nib.affines.from_matvec(np.eye(3) * 8, [-72, -104, -56])
    path = write_image("a.nii", noise(0, 3, (19, 23, 18)), affine=affine)
    whole = VolumeSpace(Grid.of((19, 23, 18), affine), np.ones((19, 23, 18), bool))
    space = parcellated(whole, atlas)
    assert space.names[:2] == ("Right_V1", "Right_V6")  # Right_MST falls between the voxels
    expected = NiftiLabelsMasker(atlas, standardize=None, reports=False).fit_transform(path)
    np.testing.assert_allclose(space.read(opened(path)), expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("atlas.tsv", "index\tname\n7\tmiddle slice\n3\ttop\n"),
        ("atlas.csv", "Label,Name\n3,top\n7,middle slice\n"),
        ("atlas.txt", "# FreeSurfer\n0 Unknown 0 0 0 0\n3  top 1 2 3 0\n7 middle slice 4 5 6 0\n"),
        ("atlas.nii.txt", "3 top 2001\r\n7 middle slice 2002\r\n"),
    ],
)
def test_names_come_from_the_table_beside(name, text):
    Path(name).write_text(text)
    regions = regions_in(VOLUME, write_image("atlas.nii.gz", SLICES))
    assert {name: at.tolist() for name, at in regions.items()} == {
        "top": list(range(40, 60)),
        "middle slice": list(range(20, 40)),
    }


def test_a_folder_of_masks_may_overlap_and_miss():
    write_image("rois/upper.nii.gz", np.uint8(SLICES > 0))
    write_image("rois/top.v2.nii", np.uint8(SLICES == 3)[:, :, 2:], affine=shifted(0, 0, 6))
    write_image("rois/far.nii", np.ones(SHAPE, np.uint8), affine=shifted(99, 0, 0))
    regions = regions_in(VOLUME, Path("rois"), findings=(findings := Findings()))
    assert {name: (at[0], len(at)) for name, at in regions.items()} == {
        "top.v2": (40, 20),
        "upper": (20, 40),
    }
    assert "1 of the 3 regions of rois have no voxel in the study" in findings.warnings[0]


def shifted(*mm):
    return nib.affines.from_matvec(AFFINE[:3, :3], mm)


def test_hemispheres_that_share_their_names_stay_apart():
    numbers = np.int32([np.arange(s.N_VERTICES) // 72])
    for side in "LR":
        s.write_gifti(f"a.{side}.label.gii", numbers, None, "label", {0: "unknown", 1: "insula"})
    space = surface(s.write_cifti("a.dtseries.nii", np.ones((1, len(s.brain_models())))))
    regions = regions_in(space, Path("a.*.label.gii").absolute())
    # The left hemisphere has 139 features, and the medial walls have 5 and 9 vertices.
    assert {name: at[0] for name, at in regions.items()} == {"L_insula": 67, "R_insula": 202}


def test_a_mean_passes_over_nan():
    data = noise(0, 2)
    data[0, 0, 1], data[:, :, 2] = np.nan, np.nan
    found = parcellated(VOLUME, write_image("atlas.nii", SLICES)).read(
        opened(write_image("a.nii", data))
    )
    assert np.isnan(found[:, 0]).all()
    np.testing.assert_allclose(found[:, 1], np.nanmean(data[:, :, 1], axis=(0, 1)), rtol=1e-6)


def test_what_is_no_atlas_of_this_space_is_refused():
    models = s.brain_models(n_vertices=200)
    dlabel = s.write_dlabel("a.dlabel.nii", np.ones(len(models)), {1: "a"}, models)
    cifti = surface(s.write_cifti("a.dtseries.nii", np.ones((1, len(s.brain_models())))))
    Path("empty").mkdir()
    for space, atlas, words in (
        (VOLUME, write_image("far.nii", SLICES, affine=shifted(99, 0, 0)), "No region of far.nii"),
        (VOLUME, write_image("soft.nii", SLICES / 2), "not one map of whole numbers"),
        (VOLUME, dlabel, "holds .* grayordinates.* but the study has 4×5×3 voxels"),
        (VOLUME, Path("empty"), "holds no masks"),
        (cifti, dlabel, "another mesh"),
        (cifti, write_image("a.nii", SLICES), "holds 4×5×3 voxels"),
        (RegionSpace(("a",)), dlabel, "the study has 1 region"),
    ):
        with pytest.raises(InputError, match=words):
            regions_in(space, atlas)
