"""`train`, as a user runs it."""

import json
import shutil
import signal
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import accuracy_score, balanced_accuracy_score

import fmridecode as fd
from tests.support.processes import all_ended, read_until, serving, started
from tests.support.studies import QUICK_FLAGS, bids_run, read_tsv, write_events

HAXBY = ("--task", "objects", "--block", 1, "--hrf-delay", 0, "--split", "run")
SMALL = ("--model", "linear", "--epochs", 1, *QUICK_FLAGS)


@pytest.fixture
def small():
    for subject in "1234":
        bids_run("d", subject)
    return ("train", "--data", "d", *SMALL)


def test_the_result_folder(trained):
    names = {path.name for path in trained.folder.iterdir()}
    assert names == {
        *(".fmridecode-result.json", ".fmridecode-report.json", "job.json"),
        *("config.toml", "model.keras", "splits.tsv", "predictions.tsv", "metrics.json"),
        *("report.html", "history.tsv", "study.json", "mask.nii.gz"),
        *("unit_scores.tsv", "permutations.tsv", "methods.md", "references.bib"),
        *("maps", "figures", "tensorboard", "background.npz"),
    }
    rows = pd.read_csv(trained.folder / "predictions.tsv", sep="\t")
    metrics = json.loads((trained.folder / "metrics.json").read_text())
    assert list(rows)[:8] == [
        *("fold", "run", "subject", "event", "first_volume", "true", "predicted", "p_lf")
    ]
    assert (metrics["simulated"], metrics["chance"], metrics["test"]["n"]) == (True, 0.2, 40)
    pair = rows["true"], rows["predicted"]
    assert metrics["test"]["accuracy"] == accuracy_score(*pair) > 0.7
    assert metrics["test"]["balanced_accuracy"] == pytest.approx(balanced_accuracy_score(*pair))
    assert set(trained.splits.groupby("subject")["part"].nunique()) == {1}


def test_keras_alone_gives_the_predictions(trained, simulated):
    import keras

    import fmridecode.nets  # noqa: F401

    test = fd.open_study(simulated).only(trained.predictions["run"])
    with test.flow(len(test)) as flow:
        p = keras.saving.load_model(trained.folder / "model.keras")(flow.batch(0)[0])
    assert np.allclose(p, trained.predictions.filter(regex="^p_"), atol=1e-5)


@pytest.mark.slow
def test_its_settings_repeat_the_run_on_any_thread_count(cli, trained):
    flags = ("--config", trained.folder / "config.toml", "--threads", 4, "--no-maps")
    outcome = cli("train", *flags, "--out", "again")
    assert "simulated" in outcome.out and "chance is 0.200" in outcome.out
    pd.testing.assert_frame_equal(fd.open_result("again").predictions, trained.predictions)


@pytest.mark.slow
def test_the_model_owes_nothing_to_the_test_runs(quick):
    for subject in "12345":
        bids_run("d", subject)
    first = quick("d")
    (subject,) = set(first.predictions["subject"])
    bids_run("d", subject, data=np.random.default_rng(1).normal(1000, 9, (4, 5, 3, 40)))
    second = quick("d")
    assert all(map(np.array_equal, first.model().get_weights(), second.model().get_weights()))
    assert not first.predictions.equals(second.predictions)


@pytest.mark.slow
def test_haxby(cli, public):
    flags = (*HAXBY, "--cnn", "2d", "--folds", 4)
    outcome = cli("train", "--data", public / "haxby-slice", *flags)
    result = fd.open_result("results/objects-2d")
    assert result.accuracy > 0.65
    assert (len(result.predictions), result.metrics["simulated"]) == (12 * 8 * 9, False)
    assert sorted(result.splits[result.splits["part"] == "test"]["run"].value_counts()) == [1] * 12
    assert "simulated" not in outcome.out and (result.folder / "fold-4/model.keras").exists()


@pytest.mark.parametrize(
    ("data", "least", "cnn_least"), [("haxby-slice", 0.5, 0.3), ("haxby-25mm", 0.14, 0.13)]
)
@pytest.mark.slow
def test_haxby_in_3d(quick, public, data, least, cnn_least):
    result = quick(public / data, cnn="3d", hrf_delay=0, test_share=0.34, epochs=6)
    assert result.accuracy > least
    # The linear path would hide a CNN that learns nothing. Chance is 0.125.
    assert result.metrics["paths"]["cnn"]["accuracy"] > cnn_least


@pytest.mark.slow
def test_shuffled_labels_give_chance(quick, public):
    shutil.copytree(public / "haxby-slice", "d", copy_function=shutil.copyfile)
    random = np.random.default_rng(0)
    for path in sorted(Path("d").rglob("*_events.tsv")):
        rows = read_tsv(path)
        labels = random.permutation([row["trial_type"] for row in rows])
        write_events(
            path, [(r["onset"], r["duration"], x) for r, x in zip(rows, labels, strict=True)]
        )
    # With 96 independent events, 0.125 has a standard error of at most 0.034.
    assert quick("d", cnn="2d", hrf_delay=0, folds=2, epochs=3).accuracy < 0.2


@pytest.mark.slow
def test_no_effect_gives_chance(quick):
    data = fd.simulate("d", subjects=10, resolution=16, effect=0)
    assert quick(data, test_share=0.5).accuracy == pytest.approx(0.2, abs=0.1)


@pytest.mark.slow
def test_a_result_is_never_overwritten_unasked(cli, small):
    for _ in range(2):
        assert cli(*small).status == 0
    assert sorted(path.name for path in Path("results").iterdir()) == ["d-3d", "d-3d-2"]
    out = Path("results/d-3d")
    assert cli(*small, "--out", out).refused(out, "--overwrite")
    assert cli(*small, "--out", "d", "--overwrite").refused("not empty")
    theirs = write_events("mine/unfinished/thesis.tsv")
    assert cli(*small, "--out", "mine", "--overwrite").refused("not a job") and theirs.exists()
    fd.evaluate(out)
    for name in ("notes.txt", "figures/mine.png"):
        (out / name).write_text("mine")
    assert cli(*small, "--out", out, "--overwrite", "--folds", 2).status == 0
    assert (out / "notes.txt").read_text() == (out / "figures/mine.png").read_text() == "mine"
    assert not (out / "model.keras").exists() and not (out / "tensorboard").exists()
    assert (out / "earlier/evaluations").exists() and not (out / "evaluations").exists()


def test_too_few_runs_for_validation(cli):
    for run in (1, 2):
        bids_run("d", run=run)
    outcome = cli("train", "--data", "d", *SMALL)
    assert outcome.status == 0
    assert "split is by run" in outcome.err and "fixed schedule" in outcome.err


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (("--data", "nowhere"), ("nowhere", "does not exist")),
        (("--task", "motr"), ("motr", "x")),
        (("--block", 99), ("no windows", "--block")),
        (("--model", "vg"), ("Did you mean 'vgg'",)),
        (("--epochs", "many"), ("--epochs", "many")),
        (("--conditions", "a"), ("only the class 'a'",)),
        (("--workers", 2), ("--strategy",)),
        (("--controls", "mtion"), ("mtion", "motion")),
    ],
)
def test_a_fault_gives_one_message_and_leaves_nothing(cli, small, flags, words):
    assert cli(*small, *flags).refused(*words)
    assert not Path("results").exists()


@pytest.mark.slow
def test_ctrl_c_leaves_no_process_and_no_half_file(small, tmp_path):
    # A shell's background job ignores SIGINT, and would pass that on.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with started(*small, "--epochs", 10_000, "--patience", 10_000, "--cache", "c") as job:
        read_until(job, "epoch 2/")
        everyone = [job, *job.children(recursive=True)]
        job.send_signal(signal.SIGINT)
        assert "Traceback" not in job.communicate(timeout=120)[1]
        assert job.returncode == 130
        assert all_ended(everyone)
    assert list(tmp_path.rglob(".partial-*")) == []


@pytest.mark.slow
def test_a_store_and_a_server_train_the_same_model(cli, quick, small):
    expected = quick("d", model="linear").predictions
    assert cli("export", "--data", "d", "store").status == 0
    with serving("--data", "d") as (_, address):
        assert cli("train", "--from", address, "--out", "remote", *SMALL).status == 0
        assert len(fd.evaluate("remote").predictions) == len(expected)
    shutil.rmtree("d")
    pd.testing.assert_frame_equal(fd.open_result("remote").predictions, expected)
    pd.testing.assert_frame_equal(quick("store", model="linear").predictions, expected)


def test_a_part_of_a_study_is_recorded_as_such(quick, small):
    train, _, test = fd.open_study("d").split(validation_share=0)
    result = quick(train, model="linear")
    assert set(fd.open_study(config=result.folder / "config.toml").subjects) == set(train.subjects)
    assert set(fd.evaluate(result, test).predictions["subject"]) == set(test.subjects)


LIGHT = """
import sys
from fmridecode.cli.main import main
for arguments in {commands}:
    sys.argv[1:] = arguments
    try:
        main()
    except SystemExit as stopped:
        assert stopped.code == 0, arguments
print(sorted(sys.modules.keys() & {{"tensorflow", "keras"}}))
"""


@pytest.mark.slow
def test_light_commands_never_import_tensorflow(trained, small):
    shutil.copytree(trained.folder, "r", ignore=shutil.ignore_patterns("report.html", "figures"))
    commands = [["--help"], ["inspect", "--data", "d"], ["prepare", "--data", "d"], ["report", "r"]]
    with started("-c", LIGHT.format(commands=commands), command=[sys.executable]) as process:
        out, err = process.communicate()
    assert out.endswith("\n[]\n"), err
    assert Path("r/report.html").read_text() == (trained.folder / "report.html").read_text()
