from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from scipy.spatial.distance import cdist

from fmridecode.errors import InputError
from fmridecode.sources.images import gifti, series
from fmridecode.spaces.mesh import Mesh, read_meshes
from fmridecode.spaces.surface import SurfaceSpace
from tests.support import surfaces as s


def opened(path):
    return series.describe((Path(path),))[0]


def space_of(path, meshes=()):
    axis = opened(path).axis
    return SurfaceSpace.of(axis, read_meshes(meshes, axis))


@pytest.fixture
def space():
    path = s.write_cifti("a.dtseries.nii", s.random_rows(0, 2, len(s.brain_models())))
    return space_of(path, s.write_meshes()[::-1])


def one_sheet(vertices, triangles):
    axis = gifti.whole_hemispheres(((gifti.LEFT, len(vertices)),))
    return SurfaceSpace.of(axis, {gifti.LEFT: Mesh(vertices, triangles)})


@pytest.mark.parametrize(
    ("structure", "vertex", "voxel", "place"),
    [
        ("CORTEX_LEFT", 20, None, [-30, 17, 1.7]),
        ("CORTEX_RIGHT", 20, None, [30, 17, 1.7]),
        ("THALAMUS_LEFT", None, (4, 2, 1), [-2, 0, 2]),
        ("THALAMUS_RIGHT", None, (2, 2, 1), [2, 0, 2]),
    ],
)
def test_a_planted_value_comes_back_where_it_was(space, structure, vertex, voxel, place):
    def at(models):
        here = models.vertex == vertex if vertex else (models.voxel == voxel).all(axis=1)
        return here & (models.name == f"CIFTI_STRUCTURE_{structure}")

    # The file has its structures in another order, and its medial wall too.
    whole = dict.fromkeys(["CortexRight", "CortexLeft"], np.arange(s.N_VERTICES))
    models = s.brain_models(whole, dict(reversed(s.VOXELS.items())))
    (values,) = space.read(opened(s.write_cifti("b.nii", np.float32([7 * at(models)]), models)))
    space.save_map(values, Path("out.dscalar.nii"), "planted")
    written = nib.load("out.dscalar.nii")
    assert written.nifti_header.get_intent()[0] == "ConnDenseScalar"
    assert written.header.get_axis(1) == s.brain_models()
    np.testing.assert_array_equal(written.get_fdata()[0], 7 * at(s.brain_models()))
    peak = space.peak(int(values.argmax()), np.arange(1))
    assert list(peak.values()) == [structure, vertex, *place, 1]


def test_gifti_maps_keep_their_hemisphere():
    left, right = np.zeros((2, 1, s.N_VERTICES), np.float32)
    right[0, 20] = 7
    files = (s.write_gifti("rh.a.gii", right), s.write_gifti("lh.a.gii", left))
    image, _ = series.describe(files)
    space = SurfaceSpace.of(image.axis, {})
    space.save_map(space.read(image)[0], Path("x.func.gii"), "")
    for letter, word, expected in (("L", "CortexLeft", left), ("R", "CortexRight", right)):
        written = nib.load(f"x_hemi-{letter}.func.gii")
        assert written.meta["AnatomicalStructurePrimary"] == word
        np.testing.assert_array_equal(written.agg_data(), expected[0])


def test_distances_follow_a_fold():
    """Folding a sheet along a row of edges changes no distance along it."""
    flat, triangles = s.sheet(30)
    folded, height = flat.copy(), flat[:, 2].copy()
    beyond = np.maximum(height - height[15 * 30], 0)
    folded[:, 0], folded[:, 2] = beyond * np.sin(3.0), height - beyond * (1 - np.cos(3.0))
    near, true = one_sheet(folded, triangles).neighbours(9).toarray(), cdist(flat, flat)
    assert near[true < 9 / 1.04].all() and not near[true > 9].any()
    assert not near[cdist(folded, folded) < 9].all()


@pytest.mark.parametrize("fwhm", [5, 14])
def test_smoothing_has_its_width(fwhm):
    vertices, triangles = s.sheet(61)
    spike = np.zeros((2, len(vertices)), np.float32)
    spike[0, centre := len(vertices) // 2], spike[1] = 1, 100
    spread, level = one_sheet(vertices, triangles).smooth(spike, fwhm)
    variance = spread @ ((vertices - vertices[centre]) ** 2).sum(axis=1) / 2
    assert np.sqrt(variance * 8 * np.log(2)) == pytest.approx(fwhm, rel=0.04)
    np.testing.assert_allclose(level, 100, rtol=1e-3)


def test_smoothing_stays_in_its_structure_and_nan_in_its_place(space):
    models = s.brain_models()
    rows = np.float32([models.name == "CIFTI_STRUCTURE_THALAMUS_LEFT"])
    rows[0, 30] = np.nan
    smoothed = space.read(opened(s.write_cifti("b.dtseries.nii", rows)), 6)
    np.testing.assert_allclose(smoothed, rows, atol=1e-4)


def test_a_few_missing_vertices_become_nan(space):
    models = s.brain_models({**s.KEPT, "CortexLeft": np.arange(7, s.N_VERTICES)})
    (values,) = space.read(opened(s.write_cifti("b.nii", np.ones((1, len(models))), models)))
    assert np.flatnonzero(np.isnan(values)).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("models", "words"),
    [
        (s.brain_models(n_vertices=200), "another mesh: its CORTEX_LEFT has 200 .* 144"),
        (s.brain_models({"CortexLeft": s.KEPT["CortexLeft"]}), "lacks CORTEX_RIGHT"),
        (s.brain_models(voxels={}), "lacks THALAMUS_RIGHT, THALAMUS_LEFT"),
    ],
)
def test_other_grayordinates_are_refused(space, models, words):
    with pytest.raises(InputError, match=rf"b\.dtseries\.nii .*{words}"):
        space.read(opened(s.write_cifti("b.dtseries.nii", np.ones((1, len(models))), models)))


def test_meshes_must_fit(space):
    left, right = s.write_meshes()
    Path("plain.surf.gii").write_bytes(left.read_bytes())
    for meshes, words in (
        ([left], "CORTEX_RIGHT has no mesh"),
        ([left, left], "second mesh of CORTEX_LEFT"),
        ([Path("plain.surf.gii"), right], "names no hemisphere"),
        (s.write_meshes("small", 5), "25 vertices, but the data's CORTEX_LEFT has 144"),
        ([s.write_gifti("a.L.gii", np.ones((1, 144), np.float32))], "holds no mesh"),
    ):
        with pytest.raises(InputError, match=words):
            read_meshes(meshes, space.axis)


def test_hcp_grayordinates_and_meshes(public):
    path = public / "surfaces" / "ones.dscalar.nii"
    space = space_of(path, sorted((public / "surfaces").glob("S1200*")))
    assert space.to_image(np.zeros(91282)).header.get_axis(1) == nib.load(path).header.get_axis(1)
    assert space.peak(100, np.arange(1))["x_mm"] < 0 < space.peak(30000, np.arange(1))["x_mm"]
