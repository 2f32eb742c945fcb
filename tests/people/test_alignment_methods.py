"""The methods of `--hyperalign` on arrays, against SciPy, scikit-learn and planted mappings."""

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import orthogonal_procrustes, polar, subspace_angles
from sklearn.linear_model import Ridge

from fmridecode._runtime.shelf import Shelf
from fmridecode.errors import InputError
from fmridecode.records import Grid
from fmridecode.samples.base import ArraySamples
from fmridecode.spaces.regions import flat_space
from fmridecode.spaces.volume import VolumeSpace
from fmridecode.targets.unlabelled import Unlabelled
from fmridecode.transforms.alignment import shared as sharing
from fmridecode.transforms.alignment.pieces import pieces_of
from fmridecode.transforms.alignment.procrustes import RIDGE, Procrustes
from fmridecode.transforms.alignment.shared import Group, SharedSamples
from fmridecode.transforms.alignment.srm import SharedResponse


def group_of(responses, training=None, space=None, kept=slice(None)):
    """From (subjects, rows, features), of whose flat rows some are `kept`."""
    count, n_rows, width = responses.shape
    table = pd.DataFrame({"subject": np.arange(count).repeat(n_rows).astype(str)})
    table["condition"] = "n/a"
    values, keys = responses.reshape(-1, width, 1), np.tile(np.arange(n_rows), count).astype(str)
    samples = ArraySamples(values[kept], table[kept], space or flat_space(width), Unlabelled())
    shared, subjects = (
        SharedSamples(samples, keys[kept]),
        [str(n) for n in range(training or count)],
    )
    return Group(shared, subjects, shared.common_keys(subjects), centred=False)


def planted(subjects=7, rows=300, width=120, size=10, noise=0.2):
    random = np.random.default_rng(0)
    bases = np.linalg.qr(random.normal(size=(subjects, width, size)))[0]
    signal = random.normal(size=(rows, size)) @ bases.mT
    return signal + noise * random.normal(size=signal.shape), bases


def cube(*shape):
    return VolumeSpace(Grid.of(shape, np.diag([3.0, 3, 3, 1])), np.ones(shape, bool))


@pytest.mark.parametrize("has_gaps", [False, True])
def test_srm_recovers_each_planted_mapping_up_to_one_rotation(has_gaps):
    responses, bases = planted()
    kept = np.random.default_rng(1).random(7 * 300) > 0.1 * has_gaps
    group = group_of(responses, training=5, kept=kept)
    model = SharedResponse.fit(group, None)
    assert model.chosen["components"] == 10
    found = [model.map_of(group.response(str(n)), 1) for n in range(7)]
    turn = orthogonal_procrustes(found[0], bases[0])[0]
    for ours, true in zip(found, bases, strict=True):  # the last two had no part in the fit
        assert np.diag((ours @ turn).T @ true).min() > 0.98


def test_srm_is_a_fixed_point_of_its_textbook_iteration():
    group = group_of(planted(noise=0.5)[0])
    model, values = (
        SharedResponse.fit(group, 10),
        [group.response(n).values for n in group.subjects],
    )
    bases = [polar(x.T @ model.shared)[0] for x in values]
    mean = np.mean([x @ basis for x, basis in zip(values, bases, strict=True)], axis=0)
    assert np.linalg.norm(mean - model.shared) < 0.01 * np.linalg.norm(mean)
    # Back in the brain, the components keep their distances.
    rows = model.mapped(values[0], model.map_of(group.response("0"), 1))
    np.testing.assert_allclose(rows @ rows.T, (own := values[0] @ bases[0]) @ own.T, atol=0.02)
    assert subspace_angles(model.basis, sum(x.T @ model.shared for x in values)).max() < 1e-3


@pytest.mark.parametrize("subject", [0, 6], ids=["training", "new"])
def test_procrustes_is_scipys_rotation_and_scikit_learns_ridge(subject):
    group = group_of(planted(width=20, size=5)[0], training=6)
    model = Procrustes.fit(group, None)
    values = np.array([group.response(str(n)).values for n in range(7)], float)
    x, others = values[subject], np.mean([values[n] for n in range(6) if n != subject], axis=0)
    prior = np.sqrt(model.shrinkage * np.linalg.norm(x.T @ others)) * np.eye(20)
    turn = orthogonal_procrustes(np.vstack([x, prior]), np.vstack([others, prior]))[0]
    ridge = Ridge(RIDGE * np.linalg.norm(x.T @ x), fit_intercept=False).fit(x, others - x @ turn)
    new = np.random.default_rng(2).normal(size=(3, 20)).astype(np.float32)
    ours = model.mapped(new, model.map_of(group.response(str(subject)), 2))
    np.testing.assert_allclose(ours, new @ turn + ridge.predict(new), atol=2e-3)


def test_the_shrinkage_follows_how_far_anatomy_already_aligns():
    responses = planted(width=40, size=5, noise=0.3)[0]
    assert Procrustes.fit(group_of(responses), None).shrinkage <= 0.1
    noise = np.random.default_rng(3).normal(size=(7, 30, 40))
    assert Procrustes.fit(group_of(responses[0, :30] + 0.5 * noise), None).shrinkage >= 1


def test_a_place_that_the_film_leaves_idle_keeps_its_patterns():
    responses = 0.3 * np.random.default_rng(4).normal(size=(7, 600, 400))
    responses[:, :, :200] = np.tile(planted(rows=600, width=100, noise=0.1)[0], 2)
    group = group_of(responses, space=cube(5, 5, 16))
    model, rows = Procrustes.fit(group, None), np.eye(400, dtype=np.float32)
    maps = [model.map_of(group.response(name), 1) for name in "01"]
    assert model.mapped(rows, maps[0]).diagonal()[200:].mean() > 0.7
    one, other = (model.mapped(responses[n], maps[n])[:, :200].ravel() for n in (0, 1))
    assert np.corrcoef(one, other)[0, 1] > 0.5


def test_pieces_are_compact_and_hold_each_feature_once():
    space = cube(10, 10, 9)
    pieces = pieces_of(space, np.empty(0))
    assert pieces.shape == (9, 100) and sorted(pieces.ravel()) == list(range(900))
    assert (
        np.ptp(space.points[pieces], axis=1).max() <= 9 and len(pieces_of(flat_space(400), 0)) == 1
    )
    # Without coordinates, features that respond alike go together.
    kinds = np.arange(600) % 2
    alike = pieces_of(flat_space(600), np.eye(2)[:, kinds] * [[2], [1]])
    assert not np.ptp(kinds[alike], axis=1).any()


def test_arrays_past_the_budget_come_back_from_a_file_that_has_no_name(tmp_path):
    shelf, arrays = Shelf(100, tmp_path), np.arange(60.0).reshape(3, 5, 4).mT
    fetched = [fetch() for fetch in [shelf.put(array) for array in arrays]]
    np.testing.assert_array_equal(fetched, arrays)
    assert not list(tmp_path.iterdir())
    with pytest.raises(InputError, match="Choose another --cache"):
        Shelf(0, tmp_path / "absent").put(arrays)


def test_a_folds_maps_are_made_once_and_dropped_only_for_another_fold(monkeypatch):
    monkeypatch.setattr(sharing, "_MOST_MAP_BYTES", 10)
    shared, made = group_of(np.ones((2, 2, 2))).shared, []
    for fold, subject in ["A0", "A1", "A0", "B0", "A0"]:
        shared.kept_map(fold, subject, lambda key=fold + subject: made.append(key) or [np.ones(9)])
    assert made == ["A0", "A1", "B0", "A0"]
