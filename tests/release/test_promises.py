"""Released results and stores keep opening.

Each `format-N` was written from simulated data by the release that brought it; the latest with
`stored.py`. Never change one that is released: a new format gets a folder of its own beside them.
"""

import json
import shlex
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import skops.io
import typer
from sklearn.linear_model import RidgeClassifier

import fmridecode as fd
from fmridecode.analyses.decoding.verdict import warnings
from fmridecode.cli.main import app
from fmridecode.results.records import FORMAT_VERSION
from tests.release.stored import WRITERS, outline, write_inputs, write_results
from tests.support.processes import ROOT
from tests.support.signals import block_study, ridge

COMMANDS = typer.main.get_command(app).commands
LATEST = Path(__file__).with_name(f"format-{FORMAT_VERSION}")


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_an_example_that_parses(cli, name):
    (example,) = [line for line in cli(name, "--help").out.splitlines() if "Example:" in line]
    _, _, command, *arguments = shlex.split(example)
    assert command == name
    COMMANDS[name].make_context(name, arguments)


@pytest.fixture(params=["format-1", "format-2", "format-3"])
def stored(request):
    pinned = Path(__file__).with_name(request.param)
    return Path(shutil.copytree(pinned, "stored", ignore=shutil.ignore_patterns("kinds", "inputs")))


def test_a_released_result_and_store_give_the_same_predictions(stored):
    expected = pd.read_csv(stored / "result/predictions.tsv", sep="\t", dtype={"subject": str})
    again = fd.evaluate(stored / "result", stored / "store", runs="LR").predictions
    pd.testing.assert_frame_equal(again[expected.columns], expected, check_dtype=False, atol=1e-4)


@pytest.mark.parametrize("stored", ["format-2", "format-3"], indirect=True)
def test_a_stored_classical_decoder_gives_the_same_predictions(stored):
    result = fd.open_result(stored / "lda")
    again = fd.evaluate(result, stored / "store", runs="LR").predictions
    pd.testing.assert_frame_equal(
        again.sort_values("fold", kind="stable", ignore_index=True)[result.predictions.columns],
        result.predictions,
        check_dtype=False,
        atol=1e-4,
    )
    assert result.model("refit").weights.shape[2] == 2


@pytest.mark.parametrize("stored", ["format-1"], indirect=True)
def test_the_first_format_says_that_its_baselines_were_weak(stored):
    result = fd.open_result(stored / "result")
    assert result.metrics["comparison"]["outcome"] == "tie"
    assert "baselines are untuned" in " ".join(warnings(result))


def test_a_released_result_decodes_a_run_as_it_did(stored):
    expected = pd.read_csv(stored / "decoded/probabilities.tsv", sep="\t").filter(regex="^p_")
    decoded = fd.predict(
        stored / "result",
        stored / "run/bold.nii.gz",
        confounds=stored / "run/Movement_Regressors.txt",
    )
    assert np.allclose(decoded.probabilities.filter(regex="^p_"), expected, atol=1e-3)


def test_they_open_whole(cli, quick, stored):
    assert cli("report", stored / "result").status == 0
    assert "The map of fear" in (stored / "result/report.html").read_text()
    assert len(fd.open_result(stored / "result").history) == 2
    adapted = quick(stored / "store", runs="LR", from_model=stored / "result")
    assert adapted.classes == ["fear", "neut"]


@pytest.mark.parametrize(
    ("kind", "words"),
    [
        ("lda", "linear discriminant analysis"),
        ("kinds/regression", "the target was their rating"),
        ("kinds/betas", "least squares separate"),
        ("kinds/maps", "12 maps from three subjects"),
        ("kinds/surface", "grayordinates"),
        ("kinds/regions", "the mean signals of two regions"),
        ("kinds/within", "Each subject was decoded separately"),
        ("kinds/cross-decoding", "trained on samples with run = LR"),
    ],
)
@pytest.mark.parametrize("pinned", ["format-2", "format-3"])
def test_each_kind_of_result_opens_whole(cli, pinned, kind, words):
    shutil.copytree(Path(__file__).with_name(pinned) / kind, "r")
    assert cli("report", "r").status == 0 and words in Path("r/methods.md").read_text("utf-8")
    result = fd.open_result("r")
    assert len(result.predictions) == result.metrics["test"]["n"]
    for own in result.subjects.values() or [result]:
        for fold in own.folds:
            assert len(own.decoder(fold, 1).model.weights) == own.space.n_features


@pytest.mark.parametrize("kind", ["rois", "searchlight"])
@pytest.mark.parametrize("pinned", ["format-2", "format-3"])
def test_each_kind_of_local_result_opens_whole(cli, pinned, kind):
    shutil.copytree(Path(__file__).with_name(pinned) / "kinds" / kind, "r")
    assert cli("report", "r").status == 0 and Path("r/figures/map-group.svg").exists()
    result = fd.open_local("r")
    if kind == "rois":
        assert len(result.scores) == 3 * len(result.group) == 3 * result.space.n_features
    else:
        each = [result.space.load_map(result.maps[f"sub-90000{n}_accuracy"]) for n in "123"]
        assert np.allclose(np.mean(each, 0), result.space.load_map(result.maps["group_accuracy"]))


@pytest.mark.slow
def test_todays_results_have_the_pinned_files_columns_and_keys():
    """If this fails after a release, raise the format's version. Before one, pin it anew."""
    for name in ("store", "inputs", "run"):
        shutil.copytree(LATEST / name, name)
    write_results()
    assert outline(Path()) == outline(LATEST)


@pytest.mark.slow
def test_todays_exports_have_the_pinned_files_columns_and_keys():
    write_inputs()
    for name in ("store", "inputs"):
        assert outline(Path(name)) == outline(LATEST / name)


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [("scores.tsv", "\taccuracy", "\tscore"), ("metrics.json", '"n_significant"', '"n_passed"')],
)
def test_the_outline_shows_a_renamed_column_or_key(name, old, new):
    path = Path(shutil.copytree(LATEST / "kinds/rois", "r"), name)
    path.write_text(path.read_text().replace(old, new))
    (gone,) = outline(LATEST / "kinds/rois") - outline(Path("r"))
    assert gone.startswith(name) and old.strip('"') in gone


def test_the_changelog_begins_with_this_version():
    assert f"# Changelog\n\n## {fd.__version__}\n" in (ROOT / "CHANGELOG.md").read_text("utf-8")


@pytest.fixture(scope="module")
def latest(tmp_path_factory):
    return Path(shutil.copytree(LATEST, tmp_path_factory.mktemp("pinned") / "latest"))


RESULTS = [name for name in WRITERS if (LATEST / name / "config.toml").exists()]


@pytest.mark.slow
@pytest.mark.parametrize("name", RESULTS)
def test_each_pinned_result_has_all_that_its_report_needs(latest, name):
    result = fd.open_result(latest / name)
    assert result.verdict() and result.methods() and result.exhibits()


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [n for n in RESULTS if any((LATEST / n).glob("model.*")) or (LATEST / n / "fold-1").exists()],
)
def test_each_pinned_model_predicts_its_test_again(latest, name):
    result, key = fd.open_result(latest / name), ["run", "event", "first_volume"]
    expected, again = (
        own.predictions.set_index(key).sort_index().filter(regex="^(p_|predicted$)")
        for own in (result, fd.evaluate(result, report=False))
    )
    pd.testing.assert_frame_equal(again, expected, check_dtype=False, atol=1e-4)


@pytest.mark.parametrize("name", ["result/metrics.json", "result/study.json", "store/store.json"])
def test_a_newer_format_is_refused_by_name(cli, stored, name):
    content = json.loads((stored / name).read_text())
    (stored / name).write_text(json.dumps(content | {"format_version": 99}))
    outcome = cli("evaluate", stored / "result", "--data", stored / "store")
    assert outcome.refused(name, "format version 99", "Upgrade")


def as_format_2(result):
    path = result.folder / "metrics.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 2}))
    return result.folder


def test_an_earlier_estimator_gets_its_voxels_in_the_order_that_it_learned():
    data = block_study("d", "123")
    result = ridge(data, model=RidgeClassifier(), alpha=None)
    x, y, _ = fd.open_study(data).arrays(order="F")
    earlier = RidgeClassifier().fit(x, y)
    skops.io.dump(earlier, result.folder / "model.skops")
    record = json.loads((result.folder / "study.json").read_text())
    record["folds"][0]["model_sha256"] = None
    (result.folder / "study.json").write_text(json.dumps(record))
    migrated = fd.open_result(as_format_2(result)).model()
    scores = migrated.decision_function(fd.open_study(data).arrays()[0])
    assert np.allclose(scores, earlier.decision_function(x), atol=1e-4)


def test_an_earlier_models_loader_gets_that_order_too(quick):
    def voxels(run, windows, **order):
        return [run.cleaned_voxels(**order)[window.volumes].T for window in windows]

    data, net = block_study("d", "123"), {"model": "linear", "report": False}
    result = quick(data, loader=partial(voxels, order="F"), **net)
    again = fd.evaluate(as_format_2(result), loader=voxels, report=False).predictions
    assert np.allclose(again["p_a"], result.predictions["p_a"], atol=1e-4)
    with pytest.raises(fd.FmridecodeError, match="order='F'"):
        quick(block_study("e", "456", seed=1), from_model=result.folder, loader=voxels, **net)


@pytest.mark.parametrize("kind", ["result", "kinds/rois"])
def test_an_earlier_p_stays_and_its_report_names_the_scheme(cli, kind):
    shutil.copytree(Path(__file__).with_name("format-2") / kind, "r")
    stored = json.loads(Path("r/metrics.json").read_text())
    key = "permutation" if kind == "result" else "test"
    assert stored[key] and fd.open_result("r").metrics[key] == stored[key]
    assert cli("report", "r").status == 0
    assert "stored them, from permutations of whole events within runs" in Path(
        "r/report.html"
    ).read_text("utf-8")
