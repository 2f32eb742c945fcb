"""`evaluate` and `predict`, from a result that has been moved."""

import shutil
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

import fmridecode as fd
from tests.support.studies import bids_run, noise, read_tsv


@pytest.fixture
def moved(trained):
    return Path(shutil.copytree(trained.folder, "moved here"))


@pytest.fixture(scope="module")
def unseen(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unseen") / "bids"
    design = {"layout": "bids", "order": "random", "resolution": 12, "effect": 1.5}
    return fd.open_study(fd.simulate(folder, subjects=2, seed=7, **design))


def test_evaluate_repeats_the_test(cli, moved, trained):
    assert f"{trained.accuracy:.3f}" in cli("evaluate", moved, "--out", "e").out
    assert read_tsv("e/predictions.tsv") == read_tsv(moved / "predictions.tsv")
    assert cli("evaluate", moved, "--out", "e").refused("exists", "--overwrite")
    assert cli("evaluate", moved, "--out", moved, "--overwrite").refused("is a result")


def test_evaluate_without_any_of_its_own_test_runs(moved, simulated, trained):
    everyone = {folder.name for folder in simulated.glob("9*")}
    learned = min(everyone - set(trained.predictions["subject"]))
    with pytest.raises(fd.InputError, match=r"None of the runs that .*moved here tested"):
        fd.evaluate(moved, subjects=learned)


def test_runs_that_were_learned_from_are_never_scored(moved, simulated, trained):
    shutil.copytree(simulated, "copy")
    for subject in Path("copy").glob("9*"):
        subject.rename(subject.with_name(f"1{subject.name}"))
    found = fd.evaluate(moved, "copy")
    assert len(found.predictions) == len(trained.predictions)
    assert found.metrics["warnings"][0].startswith("Runs left out because the model was trained")


def test_evaluate_on_new_subjects(moved, unseen):
    found = fd.evaluate(moved, unseen.settings.data)
    assert (found.metrics["test"]["n"], found.metrics["warnings"]) == (80, [])
    assert found.metrics["test"]["accuracy"] > 0.7


@pytest.mark.slow
def test_episodes_of_held_out_runs(cli, moved, unseen):
    found = [fd.predict(moved, run.bold, events=run.events_path) for run in unseen.runs]
    assert np.mean([decoding.overlap["mean_iou"] for decoding in found]) >= 0.6
    assert "simulated" in cli("predict", moved, unseen.runs[0].bold, "--out", "p").out
    assert list(read_tsv("p/events.tsv")[0]) == ["onset", "duration", "trial_type", "confidence"]
    assert read_tsv("p/events.tsv") == read_tsv(found[0].folder / "events.tsv")
    assert len(read_tsv("p/probabilities.tsv")) == 284
    assert Path("p/decoding.png").read_bytes().startswith(b"\x89PNG")


def test_how_a_run_is_stored_does_not_matter(moved, unseen):
    bold = unseen.runs[0].bold
    nib.as_closest_canonical(nib.load(bold)).to_filename("ras.nii.gz")
    a, b = (
        fd.predict(moved, path, confounds="none").probabilities for path in (bold, "ras.nii.gz")
    )
    pd.testing.assert_frame_equal(a, b, atol=1e-4)


@pytest.mark.slow
def test_the_gru_is_as_good_along_a_whole_run_as_on_its_windows(quick):
    truth = np.tile(np.repeat(["a", "b"], 6), 5)
    events = [(12 * block, 12, truth[6 * block]) for block in range(10)]
    for subject in (1, 2, 3):
        data = noise(subject, 60)
        data[:2] += 8 * (truth == "a")
        bids_run("d", str(subject), data=data, events=events)
    options = {"block": 2, "hrf_delay": 0, "batch_size": 8, "validation_share": 0, "epochs": 6}
    result = quick("d", model="gru", **options)
    (run,) = fd.open_study("d").only(result.predictions["run"]).runs
    said = fd.predict(result, run.bold).probabilities["predicted"]
    assert np.mean(said == truth) > max(0.8, result.accuracy - 0.1)


def test_other_sources_are_treated_as_the_training_runs_were(cli, quick):
    for subject in "123456":
        bids_run("d" if subject < "4" else "new", subject)
    result = quick("d", model="linear", hrf_delay=2, rest=True, resolution=4, high_pass=0.02)
    assert cli("export", "store", "--data", "new", "--from-model", result.folder).status == 0
    expected = fd.evaluate(result, "new").predictions
    assert set(expected["true"]) == {"a", "b", "rest"}
    for source in ("store", fd.open_study("new")):
        pd.testing.assert_frame_equal(fd.evaluate(result, source).predictions, expected)
    assert (
        "No sample of the model's b"
        in fd.evaluate(result, "new", conditions="a").metrics["warnings"][-1]
    )


def test_refusals(cli, moved, unseen):
    bold = unseen.runs[0].bold
    assert cli("predict", "nowhere", bold).refused("nowhere", "not a result")
    assert cli("predict", moved, "missing.nii.gz").refused("missing.nii.gz")
    assert cli("predict", moved, bold, "--threshold", 3).refused("--threshold")
    (moved / "model.keras").write_bytes(b"PK")
    assert cli("evaluate", moved).refused("model.keras", "damaged")
