import numpy as np
import pytest
from mne import spatial_tris_adjacency
from mne.stats import combine_adjacency, permutation_cluster_1samp_test
from scipy import ndimage, stats
from scipy.spatial import ConvexHull

from fmridecode.config.settings import CorrectionSettings
from fmridecode.errors import InputError
from fmridecode.inference import clusters, nulls
from fmridecode.inference.corrections import benjamini_hochberg, correction_for
from fmridecode.inference.group_effects import GroupTest, Mean
from fmridecode.inference.group_tests import sign_flip_null
from fmridecode.inference.nulls import ScoreNull
from fmridecode.records import Grid
from fmridecode.spaces.mesh import Mesh
from fmridecode.spaces.volume import VolumeSpace

SHAPE, N = (7, 6, 5), 9


def cube(shape=SHAPE, voxel_mm=(3, 3, 3)):
    return VolumeSpace(Grid.of(shape, np.diag([*voxel_mm, 1])), np.ones(shape, bool))


def voxels():
    """Thick slices, which are neighbours all the same. Our voxels have x fastest."""
    return cube(voxel_mm=(2, 2, 5)).adjacency(), combine_adjacency(*SHAPE[::-1])


def vertices():
    points = stats.uniform_direction(3).rvs(150, random_state=0)
    triangles = ConvexHull(points).simplices
    return Mesh(50 * points, triangles).adjacency, spatial_tris_adjacency(triangles, verbose=False)


def time_points():
    return clusters.chain(np.zeros(40, int), np.arange(40)), combine_adjacency(40)


def smooth_maps(adjacency, seed=0):
    """(subjects, places), with an effect of each sign."""
    linked = adjacency.toarray() + np.eye(adjacency.shape[0])
    maps = np.random.default_rng(seed).normal(size=(N, len(linked))) @ linked
    near = linked @ linked > 0
    return maps / maps.std() + 1.3 * near[3] - 1.1 * near[-3]


def corrected(name, adjacency, **more):
    return correction_for(CorrectionSettings(correction=name, **more), adjacency)


def by_mne(maps, adjacency, threshold):
    return permutation_cluster_1samp_test(
        maps, threshold, "all", tail=0, adjacency=adjacency.tocoo(), verbose=False
    )


@pytest.mark.parametrize("places", [voxels, vertices, time_points])
class TestAgainstMne:
    """With all 512 sign flips on both sides, the p values are the same and not only alike."""

    def ours(self, maps, correction):
        test = GroupTest(Mean(np.ones(N), np.empty((N, 0)), np.arange(N)), maps)
        return test.corrected(correction, None, 1000, 0)

    def test_cluster_mass(self, places):
        ours, theirs = places()
        maps = smooth_maps(ours)
        _, found, p, _ = by_mne(maps, theirs, stats.t.isf(0.01, N - 1))
        expected = np.ones(maps.shape[1])
        for (members,), own in zip(found, p, strict=True):
            expected[members] = own
        assert expected.min() < 0.05
        actual = self.ours(maps, corrected("cluster", ours, cluster_p=0.02))
        assert actual == pytest.approx(expected, abs=1.01 / 256)

    @pytest.mark.slow
    def test_tfce(self, places):
        ours, theirs = places()
        maps = smooth_maps(ours)
        scores, _, p, _ = by_mne(maps, theirs, {"start": 0, "step": 0.1})
        t = stats.ttest_1samp(maps, 0).statistic[None]
        both = clusters.enhanced(t, ours) + clusters.enhanced(-t, ours)
        assert both[0] == pytest.approx(np.abs(scores), rel=1e-9)
        assert p.min() < 0.05
        assert self.ours(maps, corrected("tfce", ours)) == pytest.approx(p, abs=1.01 / 256)


def test_tfce_is_its_definition_for_each_map_of_a_batch():
    maps = 6 * ndimage.gaussian_filter(
        np.random.default_rng(1).normal(size=(3, *SHAPE)), (0, 1, 1, 1)
    )
    maps[1], maps[2, 0, 0, 0] = -1, 40.03
    expected = np.zeros(maps.shape)
    for own, total in zip(maps, expected, strict=True):
        for height in np.arange(1, 401) / 10:
            labels = ndimage.label(own > height)[0]
            total += (labels > 0) * np.bincount(labels.ravel())[labels] ** 0.5 * height**2 / 10
    flat = [each.transpose(0, 3, 2, 1).reshape(3, -1) for each in (maps, expected)]
    adjacency = cube().adjacency()
    assert clusters.enhanced(flat[0], adjacency) == pytest.approx(flat[1])
    assert not clusters.enhanced(flat[0][1:2], adjacency).any()


@pytest.mark.slow
def test_tfce_finds_a_broad_weak_effect_that_the_maximum_misses():
    shape, random = (20, 20, 20), np.random.default_rng(3)
    distance = np.linalg.norm(np.indices(shape).T.reshape(-1, 3) - 6, axis=1)
    noise = ndimage.gaussian_filter(
        random.normal(size=(20, *shape)), (0, 0.6, 0.6, 0.6), mode="wrap"
    )
    gains = (noise.reshape(20, -1) / noise.std() + 0.42 * (distance <= 6)).T
    adjacency = cube(shape).adjacency()
    by_maximum, by_tfce = (
        corrected(name, adjacency).test(sign_flip_null(gains, np.arange(20), 0)).corrected <= 0.05
        for name in ("max", "tfce")
    )
    assert by_maximum.sum() <= 2
    assert by_tfce[distance <= 6].mean() > 0.3
    assert distance[by_tfce].max() <= 9


def test_benjamini_hochberg_is_scipys():
    p = np.random.default_rng(0).random(200).round(2) ** 3
    assert benjamini_hochberg(p) == pytest.approx(stats.false_discovery_control(p))


def test_fdr_of_a_map_resolves_an_effect_in_a_few_places():
    """Each place's own 1,024 flips could not: 0.001 is above 0.05 × 3/210."""
    gains = np.random.default_rng(0).normal(size=(210, 20))
    gains[:3] += 1.6
    null = sign_flip_null(gains, np.arange(20), 0)
    test = corrected("fdr", cube().adjacency()).test(null)
    assert test.p == pytest.approx(
        stats.ttest_1samp(gains.T, 0, alternative="greater")[1], abs=0.02
    )
    assert np.flatnonzero(test.corrected <= 0.01).tolist() == [0, 1, 2]


def test_scores_by_blocks_become_whole_z_scored_maps(tmp_path, monkeypatch):
    monkeypatch.setattr(nulls, "_VALUES_AT_ONCE", 77)
    scores = np.random.default_rng(0).normal(0.5, 0.1, (11, 30)).astype(np.float32)
    blocks = (np.split(block, [4, 21], axis=1) for block in np.split(scores, [3, 8]))
    batches = list(ScoreNull(blocks, tmp_path).maps())
    assert len(batches) == 5
    assert np.hstack(batches) == pytest.approx(stats.zscore(scores, axis=1), abs=1e-4)
    assert not list(tmp_path.iterdir())


def test_a_chain_links_only_within_its_series():
    linked = clusters.chain(np.array([0, 1, 0, 1, 0]), np.array([4.0, 2, 0, 0, 2]))
    assert np.argwhere(np.triu(linked.toarray())).tolist() == [[0, 4], [1, 3], [2, 4]]


@pytest.mark.parametrize("name", ["cluster", "tfce"])
def test_regions_have_no_clusters(name):
    with pytest.raises(InputError, match="no neighbours, so use max or fdr"):
        corrected(name, None)
