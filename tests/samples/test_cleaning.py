import tracemalloc

import nibabel as nib
import numpy as np
import pytest
from nilearn import image, signal

import fmridecode as fd
from fmridecode.flow import batch_memory
from fmridecode.samples import cleaning
from fmridecode.storage import preparer
from fmridecode.study.loaded_run import LoadedRun
from tests.support.studies import AFFINE, RAW, bids_run, noise, write_table

TOLERANCE = 6e-4  # half a step of the int16 cache, and float32's rounding
SIX = ["trans_x", "trans_y", "trans_z", "rot_x", "rot_y", "rot_z"]


def cleaned(**options):
    study = fd.open_study("d", **options)
    return LoadedRun.of(study.runs[0], study.voxel_source).cleaned()


@pytest.fixture
def drifting():
    random = np.random.default_rng(0)
    motion = random.normal(size=(200, 6)).cumsum(axis=0)
    data = noise(0, 200) + 9000 + np.arange(200) * 0.7 + motion @ random.normal(size=6) * 5
    stem = bids_run("d", data=data.astype(np.float32))
    write_table(f"{stem}_desc-confounds_timeseries.tsv", SIX, motion)
    return data.astype(np.float32).reshape(-1, 200).T.astype(float), motion, stem


@pytest.mark.parametrize("detrend", [True, False])
@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.filterwarnings("ignore")
def test_equal_to_nilearn(drifting, detrend, standardize):
    voxels, motion, _ = drifting
    expected = signal.clean(
        voxels,
        detrend=detrend,
        standardize="zscore_sample" if standardize else None,
        confounds=motion,
    )
    ours = cleaned(detrend=detrend, standardize=standardize).reshape(-1, 200).T
    assert np.abs(ours - expected).max() < (TOLERANCE if standardize else 2e-3)


def test_the_high_pass_is_nilearns_cosine_filter(drifting):
    # Without confounds: nilearn takes slowly wandering ones for cosines, and then adds none.
    expected = signal.clean(
        drifting[0], standardize="zscore_sample", filter="cosine", high_pass=0.008, t_r=2
    )
    ours = cleaned(high_pass=0.008, confounds="none").reshape(-1, 200).T
    assert np.abs(ours - expected).max() < TOLERANCE


def test_censored_volumes_are_out_of_the_fit(drifting):
    voxels, motion, stem = drifting
    spike = np.arange(200) == 50
    bids_run("d", data=(voxels.T + 1e5 * spike).reshape(4, 5, 3, 200).astype(np.float32))
    write_table(
        f"{stem}_desc-confounds_timeseries.tsv",
        [*SIX, "framewise_displacement"],
        np.column_stack([motion, spike]),
    )
    regressors = np.column_stack([motion, np.arange(200)])
    expected = signal.clean(
        voxels[~spike], detrend=False, standardize="zscore_sample", confounds=regressors[~spike]
    )
    assert np.abs(cleaned(scrub=0.5).reshape(-1, 200).T[~spike] - expected).max() < TOLERANCE


def test_smoothing_equals_nilearn():
    bids_run("d", data=noise(0))
    expected = image.smooth_img(nib.Nifti1Image(noise(0), AFFINE), 6).get_fdata()
    assert np.allclose(cleaned(smooth=6, **RAW), expected, atol=1e-3)


def test_a_coarser_voxel_is_the_mean_of_the_finer_ones():
    data = noise(0, shape=(6, 4, 4))
    bids_run("d", data=data)
    assert np.allclose(
        cleaned(resolution=6, **RAW),
        data.reshape(3, 2, 2, 2, 2, 2, 40).mean(axis=(1, 3, 5)),
        atol=1e-3,
    )
    assert fd.open_study("d", resolution=6).space.grid.affine[:3, 3].tolist() == [1.5, 1.5, 1.5]


def test_the_computed_mask_is_cropped_to_the_brain():
    data = noise(0, shape=(8, 8, 8)) / 100
    data[2:5, 1:7, 3:5] *= 100
    bids_run("d", data=data)
    space = fd.open_study("d").space
    assert (space.grid.shape, space.n_features) == ((3, 6, 2), 36)
    assert space.grid.affine[:3, 3].tolist() == [6, 3, 9]


def test_too_many_regressors_are_refused(cli):
    stem = bids_run("d")
    write_table(
        f"{stem}_desc-confounds_timeseries.tsv",
        [f"c{n}" for n in range(45)],
        np.random.default_rng(0).normal(size=(40, 45)),
    )
    assert cli("prepare", "--data", "d", "--confounds", "c*").refused("run-1", "leave nothing")


@pytest.mark.parametrize("scale", [1e-30, 1e19, 1e34])
def test_z_scores_do_not_depend_on_the_images_unit(scale, caplog):
    bids_run("d", data=(data := noise(0) * np.float32(scale)))
    voxels = data.reshape(-1, 40).T.astype(float) / scale
    expected = signal.clean(voxels, standardize="zscore_sample")
    assert np.abs(cleaned().reshape(-1, 40).T - expected).max() < TOLERANCE
    assert "set to 0" not in caplog.text


def test_tiny_values_keep_their_unit():
    bids_run("d", data=(data := noise(0) * np.float32(1e-30)))
    expected = signal.clean(data.reshape(-1, 40).T.astype(float) * 1e30, standardize=None)
    assert np.abs(cleaned(standardize=False).reshape(-1, 40).T * 1e30 - expected).max() < 1e-3


@pytest.mark.parametrize("detrend", ["--detrend", "--no-detrend"])
def test_huge_values_that_stay_huge_are_refused_as_such(cli, detrend):
    bids_run("d", data=noise(0) * np.float32(1e19))
    outcome = cli("prepare", "--data", "d", "--no-standardize", detrend)
    assert outcome.refused("run-1", "as large as", "--no-standardize")
    assert "NaN" not in outcome.err


@pytest.mark.parametrize("censored", [[], [1, 2, 50, 51, 52, 53, 120, 199]])
def test_the_dct_removes_what_least_squares_does(drifting, monkeypatch, censored):
    voxels, motion, stem = drifting
    monkeypatch.setattr(cleaning, "_VALUES_AT_ONCE", 1000)
    spike, time = np.isin(np.arange(200), censored), np.arange(200)[:, None]
    table = np.column_stack([motion, spike])
    write_table(f"{stem}_desc-confounds_timeseries.tsv", [*SIX, "framewise_displacement"], table)
    design = np.hstack([np.cos(np.pi / 200 * (time + 0.5) * np.arange(17)), time, motion])[~spike]
    expected = voxels[~spike] - design @ np.linalg.lstsq(design, voxels[~spike])[0]
    ours = cleaned(high_pass=0.0205, scrub=0.5, standardize=False).reshape(-1, 200).T
    assert np.abs(ours[~spike] - expected).max() < 2e-3


@pytest.mark.slow
def test_a_very_long_run_is_filtered_in_little_memory():
    time = np.arange(100_000) + 0.5
    slow, fast = (np.cos(np.pi / 100_000 * time * order) for order in (4000, 4001))
    data = np.broadcast_to(1000 + 50 * slow + fast, (3, 3, 3, 100_000)).astype(np.float32)
    bids_run("d", data=data, kind=nib.Nifti2Image)
    tracemalloc.start()
    try:
        ours = cleaned(high_pass=0.010001, detrend=False)
        assert tracemalloc.get_traced_memory()[1] < 3e8  # the cosines alone would take 3.2e9
    finally:
        tracemalloc.stop()
    assert np.abs(ours - fast / fast.std()).max() < 2e-3


def test_too_much_censoring_for_the_dct_is_refused(drifting, cli, monkeypatch):
    monkeypatch.setattr(cleaning, "_VALUES_AT_ONCE", 1000)
    monkeypatch.setattr(cleaning, "_MOST_CENSORED_BY_DCT", 2)
    table = (np.arange(200) > 190).astype(int)[:, None]
    write_table(f"{drifting[2]}_desc-confounds_timeseries.tsv", ["framewise_displacement"], table)
    options = ("--high-pass", 0.02, "--scrub", 0.5, "--confounds", "none")
    assert cli("prepare", "--data", "d", *options).refused("9 are censored", "--high-pass")


@pytest.mark.parametrize(
    ("module", "name", "advice", "other"),
    [
        (preparer, "clean", "40 volumes", "--batch-size"),
        (batch_memory.BatchMemory, "empty", "--batch-size", "--mask"),
    ],
)
def test_the_advice_fits_the_stage_that_ran_out(cli, monkeypatch, module, name, advice, other):
    bids_run("d")
    monkeypatch.setattr(module, name, lambda *_: np.empty(2**60, np.uint8))
    outcome = cli("speed", "--data", "d", "--seconds", 0)
    assert outcome.status == 1 and "out of memory" in outcome.err
    assert advice in outcome.err and other not in outcome.err
