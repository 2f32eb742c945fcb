"""The manual's examples run, and it agrees with the code."""

import re
from pathlib import Path
from types import SimpleNamespace

import nibabel as nib
import numpy as np
import pytest
import typer
from nilearn import datasets, masking

import fmridecode as fd
from fmridecode.cli.main import app
from fmridecode.runner.distributed.cluster import from_tf_config
from fmridecode.simulation.design import REGIONS
from tests.release.pages import NOT_RUN, PAGES, RUNNERS, blocks_of, follow, pictures_of
from tests.support.processes import ROOT
from tests.support.studies import read_tsv

BLOCKS = [block for page in PAGES for block in blocks_of(page)]
README = (ROOT / "README.md").read_text(encoding="utf-8")
BIBLIOGRAPHY = ROOT / "docs/bibliography.md"
CITATION = re.compile(r"([A-Z]\w+(?: et al\.| and [A-Z]\w+)?)(?:, | \()((?:19|20)\d\d)\b")
FOLLOWED = set()


def follows(page):
    """Mark a test as that of a page. Its fixture `names` runs the page's examples."""
    FOLLOWED.add(page)
    on_page = pytest.mark.parametrize("names", [page], indirect=True)
    return lambda test: pytest.mark.slow(on_page(test))


@pytest.fixture
def names(request, cli):
    """What a page's Python defined. Its examples must draw every picture that it shows."""
    page = ROOT / request.param
    defined = follow(page, cli)
    drawn = [] if page.parent == ROOT else pictures_of(page)
    assert [picture for picture in drawn if not Path(picture).exists()] == []
    return defined


def code_at(page, start):
    (code,) = [block.code for block in BLOCKS if block.is_at(page, start)]
    return code


def test_every_block_is_run_or_listed():
    to_run = [block for block in BLOCKS if block.is_run]
    assert {block.page for block in to_run} == FOLLOWED
    assert [block for block in to_run if block.language not in RUNNERS] == []
    assert all(code_at(*place) for place in NOT_RUN)


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!https:)([^)]+)\)", page.read_text(encoding="utf-8")):
        name, _, anchor = target.partition("#")
        path = page.parent / name if name else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            slugs = [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
            assert anchor in slugs, target


def test_the_readme_lists_every_page_once():
    listed = re.findall(r"\]\((docs/.*?)\)", README.partition("\n## Manual\n")[2])
    assert sorted(ROOT / name for name in listed) == sorted(ROOT.glob("docs/**/*.md"))


def test_the_bibliography_has_what_the_pages_cite_and_no_more():
    def cited(page):
        return set(CITATION.findall(" ".join(page.read_text(encoding="utf-8").split())))

    others = [page for page in PAGES if page != BIBLIOGRAPHY]
    assert set().union(*map(cited, others)) == cited(BIBLIOGRAPHY)


def test_the_commands_of_the_readmes_questions_parse():
    commands, lines = typer.main.get_command(app).commands, re.findall(r"\? \| \[`(.*?)`", README)
    assert len(lines) == README.count("? |") > 0
    for name, *arguments in map(str.split, lines):
        commands[name].make_context(name, arguments)


def test_the_clusters_configuration_parses():
    member = from_tf_config(code_at("docs/clusters.md", '{"cluster"'), "multi-worker")
    assert member.address == "node1:2222" and member.is_chief


def test_the_citation_has_this_version():
    assert f"\nversion: {fd.__version__}\n" in (ROOT / "CITATION.cff").read_text()


@pytest.fixture
def own_hcp_folder(simulated):
    Path("hcp").symlink_to(simulated)


@follows("README.md")
def test_the_readme(own_hcp_folder, names):
    assert fd.open_result("results/motor-3d").accuracy > 0.6
    assert Path("results/motor-3d/report.html").exists()


@pytest.fixture
def haxby_download(public, monkeypatch):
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


@follows("docs/tutorial.md")
def test_the_tutorial(haxby_download, names):
    result = names["result"]
    assert set(result.predictions["true"].value_counts()) == {108}
    assert result.accuracy > 0.6 and result.metrics["permutation"]["p"] == 0.001


@pytest.fixture
def rsatoolbox():
    pytest.importorskip("rsatoolbox")


@follows("docs/other-tools.md")
def test_other_tools_agree_where_the_page_says_so(rsatoolbox, names):
    page = SimpleNamespace(**names)
    assert page.our_series == pytest.approx(page.nilearn_series, abs=0.001)

    theirs = masking.apply_mask(page.effects, page.mask)
    ours = page.X[(page.betas.table["run"] == page.run.name).to_numpy()]
    assert min(np.corrcoef(a, b)[0, 1] for a, b in zip(ours, theirs, strict=True)) > 0.99

    accuracy = masking.apply_mask(page.spheres.maps["sub-01_accuracy"], page.mask)
    assert accuracy == pytest.approx(page.light.scores_[page.mask.get_fdata() > 0], abs=1e-6)

    assert page.geometry.rdms["distance"].to_numpy() == pytest.approx(
        page.rdm.dissimilarities[0], rel=1e-3
    )
    assert page.geometry.scores["similarity"].item() == pytest.approx(page.similarity.item())

    assert page.our_x.shape == page.script_x.shape
    assert np.abs(page.our_x - page.script_x).max() <= 0.001


@follows("docs/examples/hcp.md")
def test_the_hcp_example(names):
    result = names["result"]
    assert result.accuracy > 0.6 and result.metrics["controls"]["time"]["above_chance"]
    left_hand = nib.load("motor/maps/lh.nii.gz")
    peak = np.unravel_index(left_hand.get_fdata().argmax(), left_hand.shape)
    assert np.linalg.norm(nib.affines.apply_affine(left_hand.affine, peak) - REGIONS["lh"][0]) < 20


@follows("docs/examples/rois.md")
def test_the_roi_example(names):
    hands, ratings = (names[name].group.query("p_fwe <= 0.05") for name in ("hands", "ratings"))
    assert set(hands["region"]) == {"left M1", "right M1"} and set(ratings["region"]) == {"vmPFC"}


@follows("docs/examples/first-levels.md")
def test_the_first_level_example(names, cli):
    group = names["result"].group.set_index("region")
    assert group["n"].to_dict() == {"A1": 10, "FFA": 9}
    assert group.loc["FFA", "p_fwe"] <= 0.05 < group.loc["A1", "p_fwe"]
    printed = cli("inspect", "--data", "spm", "--conditions", "face,house").out
    assert printed.endswith(code_at("docs/examples/first-levels.md", "Maps: 80."))


@follows("docs/examples/searchlight.md")
def test_the_searchlight_example(names):
    peaks = names["hands"].clusters[["x_mm", "y_mm", "z_mm"]]
    for hand in ("lh", "rh"):
        assert np.linalg.norm(peaks.to_numpy(float) - REGIONS[hand][0], axis=1).min() < 20


@follows("docs/examples/groups.md")
def test_the_group_example(names):
    (row,) = names["difference"].group.to_dict("records")
    assert row["low"] > 0 and row["p_fwe"] <= 0.05
    peaks = names["where"].clusters[["x_mm", "y_mm", "z_mm"]].to_numpy(float)
    for hand in ("lh", "rh"):
        assert np.linalg.norm(peaks - REGIONS[hand][0], axis=1).min() < 30


@follows("docs/samples.md")
def test_samples(names):
    assert fd.open_result("lss").accuracy > 0.4 and fd.open_result("maps").accuracy > 0.4
    assert fd.open_result("rating").metrics["test"]["r"] > 0.3


@follows("docs/decoding.md")
def test_decoding(names):
    assert fd.open_result("everyone").predictions["fold"].nunique() == 3
    assert fd.open_result("each").metrics["group"]["mean"] > 0.4
    assert len(fd.open_result("pairs").pairs) == 10


@follows("docs/rois-and-searchlight.md")
def test_the_lda_searchlight(names):
    result = fd.open_result("spheres")
    assert result.settings.shrinkage == "auto"
    assert nib.load(result.maps["group_accuracy"]).get_fdata().max() > 0.35


@follows("docs/rsa.md")
def test_rsa(names):
    assert names["result"].group.set_index("model").loc["tongue", "p_fwe"] <= 0.05
    assert "tongue" in set(fd.open_result("where").clusters["map"])


@follows("docs/timing.md")
def test_timing(names):
    assert 4 <= names["when"].clusters["peak_s"][0] <= 16
    curve = fd.open_result("how-fast").window_curve["balanced_accuracy"]
    assert curve.iloc[-1] > curve[0]


@follows("docs/group-tests.md")
def test_group_tests(names):
    assert fd.open_result("paired").metrics["pairs"] == [("lda", "ridge")]


@follows("docs/new-people.md")
def test_new_people(names):
    curve = names["curve"].learning_curve.query("role == 'model'")
    assert curve["accuracy"].is_monotonic_increasing
    assert min(fd.open_result(name).accuracy for name in ("calibrated", "aligned")) > 0.7
    assert Path("aligned/decoded").exists()


@follows("docs/maps.md")
def test_stable_weights(names):
    assert nib.load("hands/maps/lh_z.nii.gz").get_fdata().max() > 3
    assert Path("hands/maps/lh_p_fdr.nii.gz").exists()


@follows("docs/models.md")
def test_tuning(names):
    result = fd.open_result("tuned")
    assert set(result.chosen("refit")) == {"hrf_delay", "smooth"} and result.accuracy > 0.4


@follows("docs/nets.md")
def test_nets(names):
    assert len(Path("epochs.csv").read_text().splitlines()) == 1 + 2
    assert len(names["features"]) == len(names["table"]) > names["table"]["learned"].sum() > 0


@follows("docs/using.md")
def test_using_a_decoder(names):
    assert np.allclose(names["decisions"], names["tested"]["d_rh"], atol=1e-3)
    assert Path("every-sample/predictions.tsv").exists()


@follows("docs/live.md")
def test_live_decoding(names):
    feedback, run = np.array(names["feedback"]), fd.open_study("new", conditions="rh")
    moving = [window.first_volume for window in run.windows if window.run == run.runs[0].name]
    assert feedback[moving].mean() > 2 * np.delete(feedback, moving).mean()


@follows("docs/api.md")
def test_the_api(names):
    assert names["result"].accuracy > 0.4 and Path("confusion.pdf").exists()


@follows("docs/own-model.md")
def test_own_models(names):
    assert min(names[name].accuracy for name in ("svc", "net", "own")) > 0.3
    assert Path("own/report.html").exists()


@follows("docs/flows.md")
def test_flows(names):
    assert names["y"].shape == (5,) and names["dataset"][0][0].shape[0] == 8
    assert fd.open_result("cube").accuracy > 0.2


@follows("docs/statistics.md")
def test_scores_and_tests(names):
    (result,) = map(fd.open_result, Path("results").iterdir())
    assert result.metrics["metric"] == "auc" and result.metrics["permutation"]["n"] == 999


@follows("docs/corrections.md")
def test_corrections(names):
    assert fd.open_result("spheres").clusters["p_fwe"].min() <= 0.05


@follows("docs/covariates.md")
def test_covariates(names):
    assert "covariates" in fd.open_result("adjusted").metrics["baselines"]


@follows("docs/large-studies.md")
def test_large_studies(names):
    assert fd.open_study("store").classes == fd.open_study("study").classes
    assert Path("batch.png").exists() and Path("shared/maps/group_accuracy.nii.gz").exists()


@pytest.mark.cluster
@follows("docs/clusters.md")
def test_clusters(names):
    assert fd.open_result("results/study-3d-2").settings.servers


@follows("docs/architecture.md")
def test_the_architecture(names):
    assert len(fd.open_result("means").table("scores")) == 3
