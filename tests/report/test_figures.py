"""The figures' tables hold the right numbers, and their pictures have left and right right."""

from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import balanced_accuracy_score, confusion_matrix

import fmridecode as fd
from fmridecode.records import Grid
from fmridecode.report.brain_views import slices, surfaces
from fmridecode.report.style import Scale
from fmridecode.spaces.volume import VolumeSpace
from tests.support.studies import write_patterns

RIDGE = {"model": "ridge", "alpha": 30, "quiet": True}
SCALE = Scale("", "RdBu_r", -1, 1, threshold=0.5)


def table(folder, name):
    return pd.read_csv(folder / name, sep="\t", dtype={"unit": str, "subject": str})


def texts(path):
    return [node.text for node in ElementTree.parse(path).iter("{http://www.w3.org/2000/svg}text")]


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    folder = tmp_path_factory.mktemp("figures")
    data = write_patterns(folder / "study", subjects=4, runs=3, classes=3)
    return fd.train(data, folds=2, baselines="lda", permutations=39, out=folder / "r", **RIDGE)


def test_the_opening_figure_has_each_subjects_point(result):
    rows = table(result.folder, "figures/comparison.tsv")
    whole = rows[rows["over"] == "all"].set_index("name")
    assert list(whole.index) == ["Ridge", "Baseline: shrinkage LDA", "Permuted labels"]
    assert list(whole.loc["Ridge", ["low", "high"]]) == pytest.approx(
        result.metrics["test"]["balanced_interval"]
    )
    lda = fd.train(result.settings.data, model="lda", folds=2, baselines="none", report=False)
    for name, alone in (("Ridge", result), ("Baseline: shrinkage LDA", lda)):
        points = rows[(rows["name"] == name) & (rows["over"] == "subject")]
        expected = {
            subject: balanced_accuracy_score(own["true"], own["predicted"])
            for subject, own in alone.predictions.groupby("subject")
        }
        assert dict(zip(points["unit"], points["score"], strict=True)) == pytest.approx(expected)
    assert not (lda.folder / "maps").exists()


def test_the_saved_null_gives_the_p_values(result):
    nulls, test = table(result.folder, "permutations.tsv"), result.metrics["permutation"]
    observed = result.metrics["test"]["balanced_accuracy"] - 1e-7
    assert len(nulls) == 39 and nulls["retrained"].mean() == pytest.approx(1 / 3, abs=0.06)
    assert test["retrained"]["p"] == (1 + (nulls["retrained"] >= observed).sum()) / 40
    assert test["p"] == (1 + (nulls["not_retrained"] >= observed).sum()) / 40


def test_each_figure_is_an_svg_with_a_table(result):
    names = {"comparison", "confusion", "subjects", "permutations", "map-c0", "map-c1", "map-c2"}
    names.add("roc")
    files = {path.name for path in (result.folder / "figures").iterdir()}
    assert files == {f"{name}.{kind}" for name in names for kind in ("svg", "tsv")}
    assert set(result.figures) == names
    assert {"Chance", "Balanced accuracy"} <= set(texts(result.folder / "figures/comparison.svg"))
    assert "<h1>Decoding: study/maps.tsv</h1>" in (result.folder / "report.html").read_text()


def test_one_subject_has_its_runs_points_and_no_plot_of_subjects():
    data = write_patterns("d", subjects=1, runs=4, classes=3)
    result = fd.train(data, folds=2, baselines="none", maps=False, **RIDGE)
    assert result.figures == ["comparison", "confusion", "roc"]
    assert list(table(result.folder, "figures/comparison.tsv")["over"]) == ["all", *["run"] * 4]


def test_hundreds_of_classes():
    data = write_patterns("d", subjects=1, runs=3, classes=200)
    result = fd.train(data, folds=3, baselines="none", **RIDGE)
    assert (result.folder / "metrics.json").stat().st_size < 20_000
    assert result.metrics["test"]["confusion"] is None
    assert result.figures == ["comparison", "confusion", "roc", "classes"]
    counts = table(result.folder, "figures/confusion.tsv")
    found = counts.pivot(index="true", columns="predicted", values="count")
    found = found.reindex(index=result.classes, columns=result.classes).fillna(0)
    pair = result.predictions["true"], result.predictions["predicted"]
    assert np.array_equal(found, confusion_matrix(*pair, labels=result.classes))
    assert len(texts(result.folder / "figures/confusion.svg")) < 40
    assert "chance is 0.005." in (result.folder / "report.html").read_text()


def test_an_evaluation_has_a_page(result):
    new = write_patterns("new", subjects=2, runs=2, classes=3, seed=1)
    found = fd.evaluate(result, new, out="e")
    page, right = Path("e/report.html").read_text(), found.metrics["test"]["accuracy"]
    assert "Evaluation: new/maps.tsv" in page and f"Test accuracy is {right:.3f}" in page
    assert "to 12 samples from two subjects" in Path("e/methods.md").read_text()
    Path("references.bib").write_text("mine")
    with pytest.raises(fd.InputError, match=r"references\.bib exists"):
        fd.evaluate(result, new, out=".")
    fd.evaluate(result, new, out=".", report=False)
    assert Path("references.bib").read_text() == "mine" and not Path("figures").exists()


def red_side(view):
    """Negative if the red lies left of the picture's middle."""
    red = view.picture[..., 0] > view.picture[..., 2] + 0.1
    return np.sign(np.nonzero(red)[1].mean() - (red.shape[1] - 1) / 2) if red.any() else 0


@pytest.mark.parametrize("axes", [np.eye(3), np.diag([-1, 1, 1]), -np.eye(3)[[1, 2, 0]]])
def test_left_is_on_the_left_however_the_image_is_stored(axes):
    affine = np.eye(4)
    affine[:3] = np.c_[10 * axes, -20 * axes.sum(axis=1)]
    space = VolumeSpace(Grid.of((5, 5, 5), affine), np.ones((5, 5, 5), bool))
    places = space.points @ affine[:3, :3].T + affine[:3, 3]
    left_and_anterior = (places == [-20, 10, 0]).all(axis=1).astype(float)
    (views,) = slices(space, left_and_anterior, SCALE)
    assert [(view.caption, view.sides, red_side(view)) for view in views] == [
        ("x = −20", "PA", 1),
        ("y = 10", "LR", -1),
        ("z = 0", "LR", -1),
    ]


def test_a_patch_is_seen_on_its_own_hemisphere_and_side():
    data = fd.simulate("d", space="fsLR", task="emotion", subjects=1, resolution=30)
    space = fd.open_study(data, space="fsLR").space
    values = np.zeros(space.n_features)
    ((structure, columns),) = [p for p in space.axis.parts() if p[0].name == "CORTEX_LEFT"]
    x, y, _ = space.places(structure).T
    values[columns] = (x < np.percentile(x, 20)) & (y > np.median(y))  # lateral and anterior
    seen = {view.caption: red_side(view) for row in surfaces(space, values, SCALE) for view in row}
    assert seen.pop("Left, lateral") == -1
    subcortex = [seen[caption] for caption in seen if " = " in caption]
    assert [seen["Right, lateral"], seen["Right, medial"], *subcortex] == [0] * 5
