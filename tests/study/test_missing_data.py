"""What is missing never becomes a value: gaps in coverage, and volumes that hold no data."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fmridecode as fd
from fmridecode.study import study_spaces
from tests.support.studies import (
    NO_EVIDENCE,
    RAW,
    SHAPE,
    bids_run,
    firsts,
    noise,
    opened,
    said,
    write_events,
    write_image,
    write_manifest,
    write_table,
)

QUICK = {"model": "ridge", "report": False, "quiet": True, **NO_EVIDENCE}


def patients_with_gaps(gap, dtype="f4"):
    """Pure noise, of which every patient lacks the top slice."""
    random, rows = np.random.default_rng(0), []
    for subject in range(24):
        values = (random.normal(5, 1, SHAPE) * 100).astype(dtype)
        if subject % 2:
            values[..., 2] = gap
        write_image(f"{subject}.nii", values)
        rows.append((f"{subject}.nii", subject, ("control", "patient")[subject % 2]))
    return write_table("maps.tsv", ("map", "subject", "condition"), rows)


@pytest.mark.parametrize(("gap", "dtype"), [(0, "f4"), (np.nan, "f4"), (0, "i2")])
def test_gaps_alone_decode_nothing(gap, dtype):
    write_image("brain.nii", np.ones(SHAPE, "u1"))
    result = fd.train(patients_with_gaps(gap, dtype), mask="brain.nii", folds=4, **QUICK)
    assert result.space.n_features == 40 and result.accuracy < 0.75
    assert "20 of the 60 voxels are 0 or NaN in the data of subject 1 (20" in str(
        result.metrics["warnings"]
    )


@pytest.mark.parametrize("options", [{"smooth": 6}, {"resolution": 4}, {"parcellate": "brain.nii"}])
@pytest.mark.parametrize("gap", [0, np.nan])
def test_a_gap_dilutes_nothing(options, gap):
    write_image("brain.nii", np.ones(SHAPE, "u1"))
    x, y, _ = fd.open_study(patients_with_gaps(gap), mask="brain.nii", **options).arrays()
    assert np.abs(x[y == "patient"].mean(axis=0) - 500).max() < 90


def test_zeros_from_rounding_are_values():
    values = np.random.default_rng(0).normal(0, 8, (*SHAPE, 12)).round().astype("i2")
    write_image("maps.nii", values)
    write_image("brain.nii", np.ones(SHAPE, "u1"))
    rows = [("maps.nii", k, 1, "ab"[k % 2]) for k in range(12)]
    study = fd.open_study(
        write_table("m.tsv", ("map", "index", "subject", "condition"), rows), mask="brain.nii"
    )
    np.testing.assert_array_equal(study.arrays()[0], values.reshape(60, 12).T)


@pytest.mark.parametrize("is_cached", [False, True])
def test_a_run_that_lacks_voxels(monkeypatch, is_cached):
    if is_cached:
        monkeypatch.setattr(study_spaces, "_MANY_VALUES", 0)
    for subject in range(3):
        data = noise(subject)
        data[0] *= subject != 1
        bids_run("d", str(subject), data=data)
    assert fd.open_study("d").arrays()[0].shape[1] == 45
    if is_cached:
        monkeypatch.delattr(study_spaces.coverage, "gaps_of")
    assert fd.open_study("d").space.n_features == 45


def test_a_region_outside_one_subjects_coverage_is_missing_for_them():
    for subject, run in np.ndindex(3, 2):
        data = noise([subject, run])
        data[0] *= subject != 1
        bids_run("d", str(subject), run, data=data)
    write_image("atlas.nii", np.broadcast_to(np.array([1, 2, 2, 2], "i2")[:, None, None], SHAPE))
    result = fd.rois(
        "d",
        atlas="atlas.nii",
        within="subject",
        permutations=20,
        hrf_delay=0,
        quiet=True,
        report=False,
    )
    assert dict(zip(result.group["region"], result.group["n"], strict=True)) == {"1": 2, "2": 3}
    assert "The region 1 is missing for subject 1" in str(result.metrics["warnings"])


def series(values, name="r.tsv", **cells):
    pd.DataFrame(values).to_csv(name, sep="\t", index=False)
    row = {"bold": name, "subject": 1, "events": write_events("e.tsv"), "tr": 2}
    return write_manifest("m.tsv", row | cells)


def regions(count=40):
    return pd.DataFrame(np.random.default_rng(0).normal(100, 1, (count, 3)), columns=[*"ABC"])


def test_blank_cells_and_rows_of_zeros_are_censored():
    table = regions()
    table.loc[6, "B"], table.loc[16] = np.nan, 0
    study = opened(series(table), **RAW)
    assert study.runs[0].confounds.censored == {6, 16} and said(study, "B are blank")
    np.testing.assert_allclose(study.arrays()[0], table.loc[firsts(study)], rtol=1e-6)


def test_an_unnamed_region_that_is_left_out_still_fits_the_model():
    values = regions().to_numpy().copy()
    values[:, 2] = np.nan
    study = fd.make_study(
        [values, regions().to_numpy()[::-1]], [write_events("e.tsv")] * 2, [1, 2], tr=2
    )
    result = fd.train(study, folds=2, **QUICK)
    assert result.space.names == ("1", "2")
    assert fd.evaluate(result, report=False).metrics["test"]["n"] == len(study)


XCP_D = "sub-1_task-x_space-fsLR_seg-Gordon_stat-mean_timeseries.tsv"


@pytest.mark.parametrize("is_cut", [True, False])
def test_volumes_that_xcp_d_censored(is_cut):
    table, marked = regions(), np.isin(np.arange(40), [0, 6, 7])
    write_table(
        "sub-1_task-x_outliers.tsv", ["framewise_displacement"], marked[:, None].astype(int)
    )
    study = opened(series(table[~marked] if is_cut else table, XCP_D), **RAW)
    assert firsts(study, "a") == [5, 8, 9, *range(25, 30)]
    np.testing.assert_allclose(study.arrays()[0], table.loc[firsts(study)], rtol=1e-6)


def test_volumes_that_xcp_d_trimmed():
    data = series(regions(), XCP_D)
    write_table("sub-1_task-x_desc-confounds_timeseries.tsv", ["csf"], [[n] for n in range(43)])
    with pytest.raises(fd.InputError, match=r"40 volumes.*has 43.*StartTime"):
        opened(data)
    Path(XCP_D).with_suffix(".json").write_text('{"StartTime": 6}')
    assert firsts(opened(data))[0] == 2


def spoiled(run, **volumes):
    data = noise(run)
    for factor, own in (
        (1.3, volumes.get("dummy")),
        (0.01, volumes.get("dark")),
        (0, volumes.get("blank")),
    ):
        data[..., own or []] *= factor
    return data


@pytest.mark.parametrize("samples", ["windows", "lsa"])
def test_volumes_that_are_no_data_are_censored_like_any(caplog, samples):
    bids_run("d", data=spoiled(0, dummy=[0, 1], dark=[38, 39], blank=[14]))
    bids_run("sound", data=noise(0))
    x = fd.open_study("d", samples=samples).arrays()[0]
    assert "were censored: 5 in" in caplog.text
    sound = fd.open_study("sound", samples=samples, censor={"*": [0, 1, 14, -2, -1]})
    np.testing.assert_array_equal(x, sound.arrays()[0])


def test_samples_on_such_volumes_are_left_out(cli):
    events = [(0, 10, "a"), (30, 10, "b"), (70, 10, "a")]
    for run in range(3):
        bids_run("d", str(run), data=spoiled(run, dummy=[0, 1], dark=[39]), events=events)
    with pytest.raises(fd.InputError, match=r"censor=\{'sub-0/.*': \[0, 1, 39\]\}"):
        opened("d").arrays()
    for data, out in (("d", "out"), (opened("d"), "open")):
        result = fd.train(data, hrf_delay=0, folds=3, out=out, **QUICK)
        assert set(result.predictions["first_volume"]) == {2, 3, 4, *range(15, 20), *range(35, 39)}
    assert cli("train", "--resume", "--out", "out").status == 0
    bids_run("new", "9", data=spoiled(9, dummy=[0]), events=events)
    assert fd.evaluate(result, "new", report=False).metrics["test"]["n"] == 14
    decoded = fd.predict(result, next(Path("new").rglob("*.nii.gz"))).probabilities
    assert decoded["p_a"].isna().tolist() == [True] + [False] * 39
    assert cli("export", "--data", "d", "--out", "store").status == 0
    assert len(opened("store")) == 36


def test_a_drift_or_a_response_is_no_dummy_scan(caplog):
    data = noise(0) * np.linspace(1.1, 0.9, 40, dtype="f4")
    data[..., :5] += 10
    bids_run("d", data=data)
    fd.open_study("d").prepare()
    assert "censored" not in caplog.text


def test_zeros_of_a_table_with_two_decimals_are_values():
    values = np.random.default_rng(0).normal(size=(60, 200)).round(2)
    np.save("maps.npy", values)
    rows = [("maps.npy", k, k // 2, "ab"[k % 2]) for k in range(60)]
    data = write_table("m.tsv", ("map", "index", "subject", "condition"), rows)
    assert (values == 0).any() and fd.open_study(data).arrays()[0].shape == (60, 200)


@pytest.mark.parametrize("gap", [0, np.nan])
def test_a_model_is_not_scored_on_someone_who_lacks_its_features(gap):
    data = patients_with_gaps(gap)
    rows = [(f"{n}.nii", n, ("control", "patient")[n % 4 // 2]) for n in range(0, 24, 2)]
    result = fd.train(write_table("whole.tsv", ("map", "subject", "condition"), rows), **QUICK)
    with pytest.raises(fd.InputError, match="Subject 1 is 0 or NaN in 20 of the model's 60 voxels"):
        fd.evaluate(result, data)
