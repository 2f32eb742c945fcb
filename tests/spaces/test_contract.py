"""What every space promises."""

import json
from pathlib import Path

import numpy as np
import pytest

from fmridecode.errors import InputError
from fmridecode.records import Grid, Regions
from fmridecode.report.brains import map_figure
from fmridecode.sources.images import series
from fmridecode.sources.listing import Findings
from fmridecode.spaces import parcels
from fmridecode.spaces.mesh import read_meshes
from fmridecode.spaces.regions import RegionSpace
from fmridecode.spaces.surface import SurfaceSpace
from fmridecode.spaces.volume import VolumeSpace
from fmridecode.storage.space_record import space_from, space_json
from tests.support import surfaces as s
from tests.support.studies import AFFINE, SHAPE, write_image, write_table

N_ROWS = 5


def parcellated(space, atlas):
    return parcels.parcellated(space, parcels.regions_in(space, atlas, Findings()))


def volume():
    mask = np.ones(SHAPE, bool)
    mask[0, :2] = False
    data = np.random.default_rng(0).normal(size=(*SHAPE, N_ROWS)).astype(np.float32)
    space = VolumeSpace(Grid.of(SHAPE, AFFINE), mask, np.array([[0, 0, 0]]))
    return space, [write_image("a.nii.gz", data)], data.T[:, mask.T]


def surface(files, meshes):
    axis = series.describe(tuple(files))[0].axis
    return SurfaceSpace.of(axis, read_meshes(s.write_meshes() if meshes else [], axis))


def cifti(meshes=True):
    data = s.random_rows(0, N_ROWS, len(s.brain_models()))
    files = [s.write_cifti("a.dtseries.nii", data)]
    return surface(files, meshes), files, data


def cifti_without_meshes():
    return cifti(meshes=False)


def gifti():
    left, right = (s.random_rows(seed, N_ROWS, s.N_VERTICES) for seed in (0, 1))
    files = [s.write_gifti("a.gii", right, "CortexRight"), s.write_gifti("b.L.gii", left)]
    return surface(files, True), files, np.hstack([left, right])


def masked_gifti():
    space, files, data = gifti()
    keep = np.arange(space.n_features) % 3 > 0
    return space.masked(keep), files, data[:, keep]


def regions():
    data = s.random_rows(0, N_ROWS, 3)
    table = write_table("a.tsv", ["$x$", "=V1", "Área 2"], data.tolist())
    return RegionSpace(("=V1", "Área 2", "$x$")), [table], data[:, [1, 2, 0]]


def parcellated_volume():
    dense, files, data = volume()
    labels = np.broadcast_to(np.int16([0, 7, 3]), SHAPE).copy()
    means = np.column_stack([data[:, 36:].mean(axis=1), data[:, 18:36].mean(axis=1)])
    return parcellated(dense, write_image("atlas.nii", labels)), files, means


def parcellated_cifti():
    dense, files, data = cifti()
    numbers = 1 + (np.arange(dense.n_features) >= 100)
    atlas = s.write_dlabel("a.dlabel.nii", numbers, {1: "front", 2: "back"})
    means = np.column_stack([data[:, :100].mean(axis=1), data[:, 100:].mean(axis=1)])
    return parcellated(dense, atlas), files, means


KINDS = [
    volume, cifti, cifti_without_meshes, gifti, masked_gifti,
    regions, parcellated_volume, parcellated_cifti,
]  # fmt: skip


@pytest.fixture(params=KINDS)
def case(request):
    return request.param()


@pytest.fixture
def space(case):
    return case[0]


@pytest.fixture
def values(space):
    return np.random.default_rng(1).normal(size=space.n_features).astype(np.float32)


def test_a_file_is_read_into_the_features(case):
    space, files, expected = case
    image, _ = series.describe(tuple(files))
    found = space.read(image)
    assert (found.dtype, found.shape) == (np.float32, (N_ROWS, space.n_columns))
    np.testing.assert_allclose(found[:, : space.n_features], expected, rtol=1e-5)
    np.testing.assert_array_equal(space.read(series.rows(image, 2, 2)), found[2:4])


def test_another_kind_of_file_is_refused_by_name(space):
    np.save("other.npy", np.ones((4, 9)))
    with pytest.raises(InputError, match=r"other\.npy .*9 regions"):
        space.read(series.describe((Path("other.npy"),))[0])


def test_a_map_comes_back_from_disk(space, values):
    Path("maps").mkdir()
    path = Path("maps", f"a.b{space.map_suffix}")
    space.save_map(values, path, "about")
    assert set(Path("maps").iterdir()) == set(space.map_files(path))
    np.testing.assert_allclose(space.load_map(path), values, rtol=1e-6)


def test_its_record_needs_no_other_file(case):
    space, files, _ = case
    record = json.dumps(space_json(space))
    for path in Path().iterdir():
        if path.name not in [file.name for file in files]:
            path.unlink()
    again, (image, _) = space_from(json.loads(record)), series.describe(tuple(files))
    assert type(again) is type(space)
    assert (again.digest, again.distances_digest) == (space.digest, space.distances_digest)
    fwhm = space.spacing_mm or 0
    np.testing.assert_array_equal(again.read(image, fwhm), space.read(image, fwhm))


def test_the_digest_tells_spaces_apart():
    digests = [kind()[0].digest for kind in KINDS]
    assert digests == [kind()[0].digest for kind in KINDS]
    assert digests[1] == digests[2]  # a mesh does not change what the columns mean
    assert len(set(digests)) == len(KINDS) - 1
    assert cifti()[0].distances_digest != cifti(meshes=False)[0].distances_digest


def test_distances_serve_or_are_refused(space, values):
    np.testing.assert_allclose(space.smooth(values[None], 0), values[None], rtol=1e-6)
    assert (space.neighbours(0).toarray() == np.eye(space.n_features)).all()
    if space.spacing_mm is None:
        for use in (lambda: space.smooth(values[None], 4), lambda: space.neighbours(4)):
            with pytest.raises(InputError, match=r"--mesh|--smooth"):
                use()
        return
    identity = np.eye(space.n_features, dtype=np.float32)
    operator = space.smooth(identity, 3 * space.spacing_mm)
    np.testing.assert_allclose(operator, operator.T, atol=1e-6)
    assert operator.min() >= 0 and operator.sum(axis=1).max() < 1.001
    assert np.median(operator.diagonal()) < 0.3
    near = space.neighbours(1.01 * space.spacing_mm).toarray()
    assert near.dtype == bool and near.diagonal().all() and (near == near.T).all()
    assert 2 < near.sum(axis=1).mean() <= 7


def test_a_net_gets_every_feature_once(space):
    (layout,) = space.layouts("3d")
    assert layout.columns == slice(0, space.n_features)
    assert sorted(layout.places[layout.places > 0]) == list(range(1, space.n_features + 1))
    if not isinstance(space, VolumeSpace):
        assert layout.places.shape == (space.n_features,)
        with pytest.raises(InputError, match="--cnn 2d"):
            space.layouts("2d")


def test_peaks_have_one_set_of_columns_and_differ(space):
    peaks = [space.peak(feature, np.array([feature])) for feature in (0, space.n_features - 1)]
    assert list(peaks[0]) == list(peaks[1]) and peaks[0] != peaks[1]


def test_a_map_is_drawn(space, values):
    def pixels(values):
        space.save_map(values, path := Path(f"map{space.map_suffix}"), "")
        map_figure(space, path, "$title").savefig("map.raw", dpi=40)
        return Path("map.raw").read_bytes()

    assert len({pixels(values), pixels(-values), pixels(0 * values)}) == 3


def test_unnamed_regions_must_be_as_many():
    np.save("more.npy", np.ones((4, 4)))
    with pytest.raises(InputError, match="4 regions where the study has 3"):
        RegionSpace(Regions.numbered(3).names).read(series.describe((Path("more.npy"),))[0])
