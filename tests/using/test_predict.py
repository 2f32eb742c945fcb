"""`predict` on maps, betas, whole studies and images in memory, against `evaluate`."""

import shutil
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from nilearn.image import resample_img

import fmridecode as fd
from tests.support.first_levels import write_spm
from tests.support.signals import N_FEATURES, block_study, ridge, write_maps
from tests.support.studies import AFFINE, bids_run, hcp_run, read_tsv, write_image, write_table

PATTERN = np.random.default_rng(0).normal(size=N_FEATURES)


def maps(folder, subjects, seed, **columns):
    """Four maps for each subject, whose pattern grows with their rating."""
    ratings = np.tile([1, 2, 3, 4], len(subjects))
    values = np.outer(ratings - 2.5, PATTERN) + np.random.default_rng(seed).normal(
        size=(len(ratings), N_FEATURES)
    )
    labels = {"rating": ratings, "condition": np.where(ratings > 2, "high", "low")}
    return write_maps(folder, values, subject=np.repeat(subjects, 4), **labels | columns)


def without(path, *columns):
    table = pd.read_csv(path, sep="\t").drop(columns=list(columns))
    table.to_csv(bare := Path(path).with_name(f"bare-{Path(path).name}"), sep="\t", index=False)
    return bare


def same(decoding, expected, column="p_a"):
    return np.allclose(decoding.predictions[column], expected[column], atol=1e-5)


@pytest.mark.parametrize(
    ("options", "column"), [({}, "p_low"), ({"target": "rating"}, "predicted")]
)
def test_maps_in_every_form(cli, options, column):
    result, new = ridge(maps("d", [1, 2, 3, 4], 1), folds=2, **options), maps("new", [7, 8], 2)
    expected = fd.evaluate(result, new, report=False).predictions
    labelled = fd.predict(result, new)
    assert list(labelled.predictions["true"]) == list(expected["true"])
    assert same(labelled, expected, column) and not labelled.predictions["learned"].any()
    whole = nib.load("new/maps.nii")
    each = nib.four_to_three(whole)
    paths = [write_image(f"m{n}.nii", image.get_fdata()) for n, image in enumerate(each)]
    for data in (without(new, "condition", "rating"), "new/maps.nii", whole, each, paths):
        decoding = fd.predict(result, data)
        assert same(decoding, expected, column) and "true" not in decoding.predictions
    assert same(fd.predict(result, each[3]), expected[3:4], column)
    assert "8 predictions" in cli("predict", result.folder, *paths, "--out", "p").out
    assert [Path(row["map"]).name for row in read_tsv("p/predictions.tsv")] == list(map(str, paths))


def test_a_missing_or_foreign_label_is_predicted_too():
    result = ridge(maps("d", [1, 2, 3], 1))
    table = fd.predict(
        result, maps("new", [7], 2, condition=["low", "n/a", "other", "high"])
    ).predictions
    assert table["true"].fillna("").tolist() == ["low", "", "other", "high"]
    assert table["predicted"].tolist() == ["low", "low", "high", "high"]


def test_own_data_gets_its_held_out_predictions_and_learned_runs_are_marked(caplog):
    data = block_study("d", [1, 2, 3, 4], 0.2)
    result = ridge(data, folds=4, refit=True)
    assert same(fd.predict(result, data), result.predictions.sort_values("run", kind="stable"))
    table = fd.predict(once := ridge(data), data=data).predictions
    assert set(table.query("not learned")["run"]) == set(once.predictions["run"])
    assert "learned from 3 runs" in caplog.text


def test_studies_of_runs_with_and_without_events(cli):
    result, new = (
        ridge(block_study("d", [1, 2, 3], 0.3), block=2, hrf_delay=4),
        block_study("new", [7, 8], 0.3, seed=1),
    )
    expected = fd.evaluate(result, new, report=False).predictions
    assert cli("export", "store", "--data", new, "--block", 2).status == 0
    for data in (new, "new", fd.open_study(new, block=2), "store"):
        assert same(fd.predict(result, data), expected)
    unlabelled = fd.predict(result, without(new, "events"))
    assert unlabelled.predictions["first_volume"].tolist() == 2 * [*range(0, 90, 2)]
    shared = unlabelled.predictions.merge(expected, on=["run", "first_volume"])
    assert len(shared) > 10 and np.allclose(shared["p_a_x"], shared["p_a_y"], atol=1e-5)
    for data in (["new/0.nii", nib.load("new/1.nii")], fd.open_study(new, labels=False, block=2)):
        assert same(fd.predict(result, data), unlabelled.predictions)
    assert cli("predict", result.folder, new, "--subjects", 8, "--out", "p").status == 0
    assert {row["subject"] for row in read_tsv("p/predictions.tsv")} == {"8"}


def test_bids_and_hcp_folders_without_events():
    for subject in ("01", "02"):
        bids_run("d", subject)
        hcp_run(
            "hcp", f"1000{subject}", "MOTOR", "LR", [(2, 9, "lh"), (12, 9, "rh")], 40, int(subject)
        )
    bids_run("new", "07", events=None)
    hcp_run("new-hcp", "100007", "MOTOR", "LR", [], 40, 7)
    assert len(fd.predict(ridge("d"), "new").predictions) == 40
    assert len(fd.predict(ridge("hcp"), "new-hcp").predictions) == 5


@pytest.mark.parametrize("kind", ["lsa", "lss"])
def test_betas_need_events_but_no_labels(kind):
    result = ridge(block_study("d", [1, 2, 3]), samples=kind)
    expected = fd.evaluate(result, block_study("new", [7], seed=1), report=False).predictions
    assert same(fd.predict(result, "new"), expected)
    assert same(fd.predict(result, "new/0.nii", events="new/0.tsv"), expected)
    blind = fd.predict(result, "new/0.nii", events=without("new/0.tsv", "trial_type")).predictions
    assert list(blind["predicted"]) == list(expected["true"]) and blind["onset"].iloc[1] == 28


def test_first_levels():
    for folder in ("d/sub-01", "d/sub-02", "new/sub-03"):
        write_spm(folder)
    result = ridge("d")
    expected = fd.evaluate(result, "new", report=False).predictions
    assert same(fd.predict(result, "new"), expected, expected.columns[-1])


def test_a_continuous_target_along_a_run():
    block_study("d", [1, 2, 3]), block_study("new", [7], seed=1)
    for path in (*Path("d").glob("?.tsv"), Path("new/0.tsv")):
        rows = [(e["onset"], 10, 1 + (e["trial_type"] == "a")) for e in read_tsv(path)]
        write_table(path, ("onset", "duration", "rating"), rows)
    result = ridge("d", target="rating")
    expected = fd.evaluate(result, "new", report=False).predictions
    decoding = fd.predict(result, nib.load("new/0.nii"), events="new/0.tsv")
    table = pd.read_csv(decoding.folder / "predictions.tsv", sep="\t").dropna()
    assert list(table["volume"]) == list(expected["first_volume"])
    assert np.allclose(table[["true", "predicted"]], expected[["true", "predicted"]], atol=1e-5)


def test_a_run_in_memory():
    result, _ = ridge(block_study("d", [1, 2, 3])), block_study("new", [7], seed=1)
    stored, held = (fd.predict(result, run) for run in ("new/0.nii", nib.load("new/0.nii")))
    assert stored.probabilities.equals(held.probabilities) and stored.episodes.equals(held.episodes)


def test_another_grid_is_resampled_and_another_space_refused(caplog):
    data = maps("d", [1, 2, 3], 1)
    shutil.move("d/maps.nii", "d/all_space-MNI152NLin6Asym_maps.nii")
    data.write_text(data.read_text().replace("maps.nii", "all_space-MNI152NLin6Asym_maps.nii"))
    result, image = ridge(data), nib.load(maps("new", [7], 2).with_name("maps.nii"))
    finer = resample_img(image, AFFINE[:3, :3] / 2, interpolation="nearest")
    assert list(fd.predict(result, finer).predictions["predicted"]) == [
        "low",
        "low",
        "high",
        "high",
    ]
    for space in ("T1w", "Talairach", "MNIPediatricAsym"):
        image.to_filename(path := f"sub-7_space-{space}_maps.nii")
        with pytest.raises(fd.InputError, match=f"not registered.*{space}"):
            fd.predict(result, path)
    image.to_filename(path := "sub-7_space-MNI152NLin2009cAsym_maps.nii")
    assert len(fd.predict(result, path).predictions) == 4 and "few millimetres" in caplog.text
    tilted = nib.affines.from_matvec(3 * nib.eulerangles.euler2mat(x=0.1))
    image.set_sform(tilted, "scanner")
    with pytest.raises(fd.InputError, match="scanner's coordinates"):
        fd.predict(result, image)


def test_options_that_cannot_apply(cli):
    result = ridge(data := block_study("d", [1, 2])).folder
    assert cli("predict", result).refused("one thing")
    assert cli("predict", result, data, "--threshold", 0.5).refused("--threshold")
    assert cli("predict", result, data, "--events", "d/0.tsv").refused("--events", "one run")
    assert cli("predict", result, maps("m", [1], 0)).refused("time series")
    assert "no effect" in cli("predict", result, "d/0.nii", "--subjects", 1).err


def test_z_scores_need_a_subjects_maps_together(caplog):
    result = ridge(maps("d", [1, 2, 3], 1), standardize_within="subject")
    each = nib.four_to_three(nib.load(maps("new", [7], 2).with_name("maps.nii")))
    for few in (each[0], each[:2]):
        with pytest.raises(fd.InputError, match="at least 4 samples"):
            fd.predict(result, few)
    assert list(fd.predict(result, each).predictions["predicted"]) == ["low", "low", "high", "high"]
    assert "depends on the other samples" in caplog.text


def test_columns_that_new_data_lacks(caplog):
    result = ridge(maps("d", [1, 2, 3], 1, kind=["x"] * 12), where="kind=x")
    new = maps("new", [7], 2)
    assert len(fd.predict(result, new).predictions) == 4
    assert "--where kind" in caplog.text
    with pytest.raises(fd.InputError, match="nonsense"):
        fd.predict(result, new, label_column="nonsense")
