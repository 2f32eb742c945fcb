"""Causal cleaning, against weighted least squares that is worked out afresh at each volume."""

import numpy as np
import pytest

import fmridecode as fd
from fmridecode.config.settings import Settings
from fmridecode.samples.causal import CausalCleaner
from fmridecode.samples.cleaning import STEP
from tests.support.signals import as_image, block_study
from tests.support.studies import noise, write_events, write_image, write_manifest, write_table


def cleaned(rows, confounds=None, **options):
    cleaner = CausalCleaner(rows.shape[1], 2.0, Settings(causal=True, **options))
    confounds = np.zeros((len(rows), 0)) if confounds is None else confounds
    return [cleaner.clean(row, own) for row, own in zip(rows, confounds, strict=True)]


def rows_of(seed=0, shape=(60, 50)):
    return np.random.default_rng(seed).normal(1000, 5, shape)


def recursive_residuals(rows, decay):
    residuals = np.zeros_like(rows)
    for t in range(1, len(rows)):
        weights = decay ** np.arange(t, 0, -1)
        error = rows[t] - np.average(rows[:t], axis=0, weights=weights)
        residuals[t] = error / np.sqrt(1 + 1 / weights.sum())
    return residuals


@pytest.mark.parametrize(
    ("options", "decay"),
    [({}, np.exp(-2 / 120)), ({"time_constant": 10}, np.exp(-0.2)), ({"detrend": False}, 1.0)],
)
def test_z_scores_by_hand(options, decay):
    rows = rows_of()
    residuals = recursive_residuals(rows, decay)[1:]
    sums, counts = np.cumsum(residuals**2, axis=0), np.arange(1, 60)[:, None]
    prior = 8 * np.median(sums, axis=1, keepdims=True) / counts
    ours = STEP * np.array(cleaned(rows, **options))
    assert not ours[0].any()
    assert np.allclose(ours[1:], residuals / np.sqrt((sums + prior) / (counts + 8)), atol=STEP)


def test_without_z_scores():
    rows = rows_of()
    expected = recursive_residuals(rows, np.exp(-2 / 120))
    assert np.allclose(cleaned(rows, standardize=False), expected, atol=1e-4)
    assert np.allclose(cleaned(rows, standardize=False, detrend=False), rows, atol=1e-3)


def test_a_confound_is_removed_where_it_is_and_in_any_unit():
    random = np.random.default_rng(1)
    rows, confounds = rows_of(shape=(150, 50)), random.normal(size=(150, 6))
    rows[:, :25] += 25 * confounds[:, :1]
    ours, plain = (
        np.array(cleaned(rows, confounds, non_steady=False)),
        np.array(cleaned(rows, non_steady=False)),
    )
    left = [np.corrcoef(ours[50:, k], confounds[50:, 0])[0, 1] for k in range(25)]
    assert np.mean(np.abs(left)) < 0.25
    assert min(np.corrcoef(ours[50:, k], plain[50:, k])[0, 1] for k in range(25, 50)) > 0.97
    other_units = confounds * [1e-3, 1, 1e4, 57, 1, 1] + 300
    assert np.abs(np.array(cleaned(rows, other_units, non_steady=False)) - ours).max() <= 1


def test_dummy_scans_do_not_enter_the_baseline_and_noise_scans_are_unusable():
    rows = rows_of()
    with_dummies = np.vstack([1.4 * rows_of(1)[:3], rows, rows_of(2)[:2] - 990])
    ours = cleaned(with_dummies)
    assert np.array_equal(ours[3:-2], cleaned(rows)) and ours[-2:] == [None, None]


def test_a_missing_value_costs_only_itself():
    rows = rows_of()
    rows[20, 3], rows[0, 4] = np.nan, np.inf
    ours, whole = (STEP * np.array(cleaned(each)) for each in (rows, rows_of()))
    assert ours[20, 3] == 0 and np.allclose(ours[30:], whole[30:], atol=0.3)


def voxels(study):
    return fd.LoadedRun.of(study.runs[0], study.voxel_source).cleaned_voxels()


def test_later_volumes_and_confounds_change_no_earlier_value():
    motion = np.random.default_rng(0).normal(0, 0.05, (40, 6))
    values = []
    for name, image, table in (("a", noise(0), motion), ("b", noise(0), motion.copy())):
        if name == "b":
            image[..., 25:], table[25:] = 3 * noise(1)[..., 25:], 5.0
        row = {
            "bold": write_image(f"{name}.nii", image),
            "confounds": write_table(f"rp_{name}.txt", None, table.tolist()),
        }
        data = write_manifest("m.tsv", row | {"subject": 1, "events": write_events("e.tsv")})
        values.append(voxels(fd.open_study(data, causal=True, confounds="motion24")))
    assert np.array_equal(values[0][:25], values[1][:25])
    assert not np.allclose(values[0][25:], values[1][25:], atol=0.5)


def test_a_run_keeps_its_digest():
    data = block_study("d", [1, 2])
    assert fd.open_study(data, causal=True).prepare() == fd.open_study(data).prepare()


@pytest.mark.slow
def test_the_time_constant_follows_the_training_data_alone(quick):
    """A random walk needs a short memory."""
    data, options = block_study("d", [1, 2, 3, 4, 5], effect=0.6), {"model": "lda", "causal": True}
    assert quick(data, **options, report=False).chosen()["time_constant"] != 30
    random = np.random.default_rng(0)
    for n in range(5):
        image = fd.open_study(data, detrend=False, standardize=False).only([f"{n}.nii"])
        rows = fd.LoadedRun.of(image.runs[0], image.voxel_source).cleaned_voxels()
        write_image(
            f"d/{n}.nii", as_image(rows + np.arange(90)[:, None] * random.normal(0, 0.1, 60))
        )
    result = quick(data, **options)
    assert result.chosen() == {"time_constant": 30}
    assert "the choice was 30 s in one fold" in (result.folder / "methods.md").read_text()
    tested = result.predictions["run"].iloc[0]
    write_image(f"d/{tested}", noise(0, 90))
    again = quick(data, **options, report=False)
    assert np.array_equal(again.model().weights, result.model().weights)


def test_what_cannot_be_causal_is_refused(cli):
    data = block_study("d", [1, 2], confounds=["c.tsv"] * 2)
    write_table("d/c.tsv", ["csf", "cosine00"], np.random.default_rng(0).random((90, 2)).tolist())
    train = ("train", "--data", data, "--model", "lda")
    assert cli(*train, "--causal", "--high-pass", 0.01).refused("--high-pass", "--time-constant")
    assert cli(*train, "--causal", "--samples", "lss").refused("--causal")
    assert cli(*train, "--causal", "--confounds", "high_pass").refused("cosine00", "whole run")
    assert cli(*train, "--time-constant", 60).refused("--causal")
    assert cli("export", "store", "--data", data).status == 0
    assert cli("train", "--data", "store", "--causal").refused("causal")


def test_a_causal_store_trains_as_its_images_do(cli, quick):
    data = block_study("d", [1, 2, 3])
    assert cli("export", "store", "--data", data, "--causal").status == 0
    options = {"model": "lda", "report": False}
    stored, direct = (
        quick("store", **options),
        quick(data, causal=True, time_constant=120, **options),
    )
    assert stored.predictions.equals(direct.predictions) and stored.settings.causal
