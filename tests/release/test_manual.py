"""The manual's examples run, and it agrees with the code."""

import re
from pathlib import Path
from types import SimpleNamespace

import nibabel as nib
import numpy as np
import pytest
import typer
from nilearn import datasets

import fmridecode as fd
from fmridecode.cli.main import app
from fmridecode.simulation.design import REGIONS
from tests.release.pages import EXAMPLES, follow, pictures_of
from tests.support.processes import ROOT
from tests.support.studies import read_tsv

FOLDERS = (".", "docs", "docs/examples", "models")
PAGES = [path for folder in FOLDERS for path in sorted((ROOT / folder).glob("*.md"))]


def follow_example(name, cli):
    """An example draws every picture that its page shows."""
    page = EXAMPLES / f"{name}.md"
    names = follow(page, cli)
    assert pictures_of(page) and all(Path(picture).exists() for picture in pictures_of(page))
    return names


@pytest.mark.slow
def test_the_hcp_example(cli):
    result = follow_example("hcp", cli)["result"]
    assert result.accuracy > 0.6 and result.metrics["controls"]["time"]["above_chance"]
    left_hand = nib.load("motor/maps/lh.nii.gz")
    peak = np.unravel_index(left_hand.get_fdata().argmax(), left_hand.shape)
    assert np.linalg.norm(nib.affines.apply_affine(left_hand.affine, peak) - REGIONS["lh"][0]) < 20


@pytest.mark.slow
def test_the_roi_example(cli):
    names = follow_example("rois", cli)
    hands, ratings = (names[name].group.query("p_fwe <= 0.05") for name in ("hands", "ratings"))
    assert set(hands["region"]) == {"left M1", "right M1"} and set(ratings["region"]) == {"vmPFC"}


@pytest.mark.slow
def test_the_first_level_example(cli):
    group = follow_example("first-levels", cli)["result"].group.set_index("region")
    assert group["n"].to_dict() == {"A1": 10, "FFA": 9}
    assert group.loc["FFA", "p_fwe"] <= 0.05 < group.loc["A1", "p_fwe"]


@pytest.mark.slow
def test_the_searchlight_example(cli):
    peaks = follow_example("searchlight", cli)["hands"].clusters[["x_mm", "y_mm", "z_mm"]]
    for hand in ("lh", "rh"):
        assert np.linalg.norm(peaks.to_numpy(float) - REGIONS[hand][0], axis=1).min() < 20


@pytest.mark.slow
def test_the_group_example(cli):
    names = follow_example("groups", cli)
    (row,) = names["difference"].group.to_dict("records")
    assert row["low"] > 0 and row["p_fwe"] <= 0.05
    peaks = names["where"].clusters[["x_mm", "y_mm", "z_mm"]].to_numpy(float)
    for hand in ("lh", "rh"):
        assert np.linalg.norm(peaks - REGIONS[hand][0], axis=1).min() < 30


@pytest.mark.slow
def test_rsa(cli):
    group = follow("rsa.md", cli)["result"].group.set_index("model")
    assert group.loc["tongue", "p_fwe"] <= 0.05 and Path("rsa-models.png").exists()
    assert "tongue" in set(fd.open_result("where").clusters["map"])


@pytest.mark.slow
def test_timing(cli):
    assert 4 <= follow("timing.md", cli)["when"].clusters["peak_s"][0] <= 16
    curve = fd.open_result("how-fast").window_curve["balanced_accuracy"]
    assert curve.iloc[-1] > curve[0] and Path("timing-curve.png").exists()


@pytest.mark.slow
def test_new_people(cli):
    curve = follow("new-people.md", cli)["curve"].learning_curve.query("role == 'model'")
    assert curve["accuracy"].is_monotonic_increasing and Path("new-people-curve.png").exists()
    assert min(fd.open_result(name).accuracy for name in ("calibrated", "aligned")) > 0.7
    assert Path("aligned/decoded").exists()


@pytest.mark.slow
def test_claims(cli):
    follow("claims.md", cli)
    assert fd.open_result("paired").metrics["pairs"] == [("lda", "ridge")]
    assert "covariates" in fd.open_result("adjusted").metrics["baselines"]
    assert Path("adjusted/maps/lh_p_fdr.nii.gz").exists()


@pytest.mark.slow
def test_the_api(cli):
    assert follow("api.md", cli)["result"].accuracy > 0.4
    assert Path("batch.png").exists()


@pytest.mark.slow
def test_the_questions(cli):
    follow("questions.md", cli)
    assert fd.open_result("each").metrics["group"]["mean"] > 0.4
    assert len(fd.open_result("pairs").pairs) == 10
    assert Path("shared/maps/group_accuracy.nii.gz").exists()


@pytest.mark.slow
def test_scores_and_tests(cli):
    follow("statistics.md", cli)
    (result,) = map(fd.open_result, Path("results").iterdir())
    assert result.metrics["metric"] == "auc" and result.metrics["permutation"]["n"] == 999


@pytest.mark.slow
def test_the_architecture(cli):
    follow("architecture.md", cli)
    assert len(fd.open_result("means").table("scores")) == 3


@pytest.mark.slow
def test_samples(cli):
    follow("samples.md", cli)
    assert fd.open_result("lss").accuracy > 0.4 and fd.open_result("maps").accuracy > 0.4
    assert fd.open_result("rating").metrics["test"]["r"] > 0.3


@pytest.mark.cluster
def test_clusters(cli):
    follow("clusters.md", cli)
    assert fd.open_result("results/study-3d-2").settings.servers


@pytest.mark.slow
def test_the_readme(simulated):
    Path("hcp").symlink_to(simulated)
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    exec(code, names := {})
    assert names["model"].history.history["accuracy"][-1] > 0.5


def test_the_readmes_commands_parse():
    text, commands = (ROOT / "README.md").read_text(), typer.main.get_command(app).commands
    lines = re.findall(r"^fmridecode (.*)", text.partition("```sh")[2], re.MULTILINE)
    lines += re.findall(r"\? \| \[?`(.*?)`", text)
    assert {"inspect", "train", "searchlight"} <= {line.split()[0] for line in lines}
    for name, *arguments in map(str.split, lines):
        commands[name].make_context(name, arguments)


@pytest.mark.slow
def test_the_tutorial(cli, public, monkeypatch):
    """One real slice, arranged as nilearn's download is."""
    folder, rows = public / "haxby-slice/sub-1/func", ["labels chunks"]
    images = [nib.load(path) for path in sorted(folder.glob("*_bold.nii*"))]
    for chunk, path in enumerate(sorted(folder.glob("*_events.tsv"))):
        labels = ["rest"] * 121
        for event in read_tsv(path):
            first = round(float(event["onset"]) / 2.5)
            labels[first : first + 9] = [event["trial_type"]] * 9
        rows += [f"{label} {chunk}" for label in labels]
    Path("labels.txt").write_text("\n".join(rows) + "\n")
    joined = nib.concat_images(images, axis=3)
    joined.to_filename("bold.nii.gz")
    mask = joined.get_fdata().any(axis=3).astype(np.uint8)
    nib.Nifti1Image(mask, joined.affine).to_filename("mask.nii.gz")
    download = {"func": "bold.nii.gz", "session_target": "labels.txt", "mask_vt": "mask.nii.gz"}
    paths = SimpleNamespace(**{key: [Path(name).absolute()] for key, name in download.items()})
    monkeypatch.setattr(datasets, "fetch_haxby", lambda: paths)
    result = follow("tutorial.md", cli)["result"]
    assert set(result.predictions["true"].value_counts()) == {108}
    assert result.accuracy > 0.6 and result.metrics["permutation"]["p"] == 0.001


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!https:)([^)]+)\)", page.read_text()):
        name, _, anchor = target.partition("#")
        path = page.parent / name if name else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings], target


def test_the_citation_has_this_version():
    assert f"\nversion: {fd.__version__}\n" in (ROOT / "CITATION.cff").read_text()


@pytest.mark.slow
def test_using_a_decoder(cli):
    names = follow("using.md", cli)
    assert names["own"].accuracy > 0.3 and Path("own/report.html").exists()
    assert np.allclose(names["decisions"], names["tested"]["d_rh"], atol=1e-3)
    feedback, run = np.array(names["feedback"]), fd.open_study("new", conditions="rh")
    moving = [window.first_volume for window in run.windows if window.run == run.runs[0].name]
    assert feedback[moving].mean() > 2 * np.delete(feedback, moving).mean()
