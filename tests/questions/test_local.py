"""`rois` and `searchlight`, against nilearn and scikit-learn."""

import itertools
import sys
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from nilearn.decoding import SearchLight
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict, cross_val_score
from sklearn.utils import compute_sample_weight

import fmridecode as fd
from fmridecode.analyses.neighbourhoods import held_features, ridge
from fmridecode.analyses.neighbourhoods.labellings import FoldedLabels
from fmridecode.analyses.neighbourhoods.ridge import BatchedRidge
from fmridecode.analyses.neighbourhoods.ridge_solvers import InFeatures, InSamples
from fmridecode.inference.held_out import HeldOut
from tests.support import surfaces
from tests.support.processes import needs_spark, succeed
from tests.support.studies import write_image

SHAPE = (8, 4, 3)
# The first axis runs from the right to the left, and the voxels are no cubes.
AFFINE = np.array([[-3.0, 0, 0, 10.5], [0, 3, 0, 0], [0, 0, 4, 0], [0, 0, 0, 1]])
QUIET = {"quiet": True, "report": False}


def write_maps(folder, subjects=4, runs=("abcabc",) * 3, effect=1.0, shapes=()):
    """The classes and `dose` show only where x > 4 mm, in the right hemisphere."""
    random, tables = np.random.default_rng(1), []
    patterns = dict(zip("abc", random.normal(0, effect, (3, 3, *SHAPE[1:])), strict=True))
    labels = list("".join(runs))
    for subject, shape in itertools.zip_longest(range(subjects), shapes, fillvalue=SHAPE):
        data, dose = random.normal(5, 1, (*shape, len(labels))), random.normal(size=len(labels))
        data[:3] += np.stack([patterns[name] for name in labels], -1) + effect * dose / 2
        write_image(Path(folder, f"{subject}.nii"), data.astype(np.float32), affine=AFFINE)
        run = np.repeat(range(len(runs)), list(map(len, runs)))
        columns = {"index": range(len(labels)), "run": run, "condition": labels, "dose": dose}
        tables.append(pd.DataFrame({"map": f"{subject}.nii", "subject": f"s{subject}", **columns}))
    table = pd.concat(tables)
    table.assign(half=table["index"] % 2).to_csv(Path(folder, "maps.tsv"), sep="\t", index=False)
    for name, rows in {"right": slice(0, 3), "left": slice(5, 8), "nowhere": slice(8, 9)}.items():
        mask = np.zeros((9, *SHAPE[1:]), np.uint8)
        mask[rows] = 1
        write_image(Path(folder, f"masks/{name}.nii"), mask, affine=AFFINE)
    return Path(folder, "maps.tsv")


@pytest.fixture(scope="module")
def maps(tmp_path_factory):
    return write_maps(tmp_path_factory.mktemp("maps"))


@pytest.fixture(scope="module")
def uneven(tmp_path_factory):
    return write_maps(
        tmp_path_factory.mktemp("uneven"), runs=("abcaabca", "baacbaac", "cabbacaaaa")
    )


def region(maps, name):
    table = pd.read_csv(maps, sep="\t")
    mask = nib.load(maps.parent / f"masks/{name}.nii").get_fdata()[:8] > 0
    rows = [nib.load(maps.parent / file).get_fdata()[mask].T for file in table["map"].unique()]
    return np.concatenate(rows), table


def on_grid(path):
    """On the images' own axes, where x runs to the left."""
    return nib.as_closest_canonical(nib.load(path)).get_fdata()[::-1]


@pytest.mark.parametrize(
    ("radius", "runs"), [(4.3, ("abcabc", "aabbba", "cab", "abcca")), (3, ("abab", "aab") * 2)]
)
@pytest.mark.filterwarnings("ignore:Use a custom estimator")
def test_the_scores_are_nilearns_at_the_edge_and_with_uneven_runs(cli, radius, runs):
    table = pd.read_csv(write_maps(".", 1, runs, 0.5), sep="\t")
    mask = np.random.default_rng(0).random(SHAPE) < 0.3
    mask[0, 0, 0] = mask[-1, -1, -1] = True
    write_image("mask.nii", mask.astype(np.uint8), affine=AFFINE)
    Path("plain.toml").write_text("class_weights = false")
    flags = (
        "--config",
        "plain.toml",
        "--mask",
        "mask.nii",
        "--radius",
        radius,
        "--no-report",
        "--out",
        "out",
    )
    assert (
        cli("searchlight", "--data", "maps.tsv", "--model", "ridge", "--alpha", 3, *flags).status
        == 0
    )
    light = SearchLight(
        nib.load("mask.nii"), None, radius, RidgeClassifier(3), cv=LeaveOneGroupOut()
    )
    light.fit(nib.load("0.nii"), table["condition"], table["run"])
    assert np.allclose(on_grid("out/maps/sub-s0_accuracy.nii.gz"), light.scores_, atol=1e-6)


@pytest.mark.parametrize(
    "options",
    [
        {"split": "run"},
        {"train_on": "run=0,1", "split": "run"},
        {"train_on": "half=0"},
        {"target": "dose"},
    ],
)
@pytest.mark.parametrize("width", [12, 60])
@pytest.mark.parametrize("solver", [InSamples, InFeatures])
def test_each_solver_equals_refitting_under_permutations(
    uneven, monkeypatch, options, solver, width
):
    for name in ("InSamples", "InFeatures"):
        monkeypatch.setattr(ridge, name, solver)
    design = labels_of(fd.open_study(uneven, folds=3, validation_share=0, **options), 3)
    x = design.samples.read(np.arange(len(design.samples)))[:, :width, 0].astype(float)
    (scores,), (null,) = BatchedRidge(design, 7.0)(x.T[None], np.array([width]))
    labellings, folds = next(iter(design.shuffled())).labellings, design.folds
    for number, y in enumerate(labellings.values.T):
        if "target" in options:
            fits = [
                Ridge(7).fit(x[f.train], y[f.train] - y[f.train].mean()).predict(x[f.test])
                for f in folds
            ]
            expected = np.corrcoef(np.concatenate(fits), y[design.test])[0, 1]
        else:
            source = labellings.weighted_as[:, number]
            heavy = np.eye(3)[y] * compute_sample_weight("balanced", source)[:, None]
            fits = [
                Ridge(7).fit(x[f.train], heavy[f.train]).predict(x[f.test]) / heavy[f.train].mean(0)
                for f in folds
            ]
            hits = np.concatenate(fits).argmax(1) == y[design.test]
            expected = pd.Series(hits).groupby(source[design.test]).mean().mean()
        assert null[0, number] == pytest.approx(expected, abs=1e-5)
    if "target" not in options:
        y, model = labellings.values[:, 0], RidgeClassifier(7, class_weight="balanced")
        fits = [model.fit(x[f.train], y[f.train]).decision_function(x[f.test]) for f in folds]
        assert np.allclose(2 * scores - 1, np.concatenate(fits), atol=1e-7)


def labels_of(study, n_permutations):
    split = study.make_split(study.settings)
    labels = FoldedLabels.of(study.samples, HeldOut(split.design, split.folds), True, ["auc"])
    return labels.permuted(range(n_permutations))


def test_a_blank_neighbourhood_is_at_chance_under_every_permutation(maps):
    design = labels_of(fd.open_study(maps, folds=2), 20)
    scores, (null,) = BatchedRidge(design, None)(np.zeros((1, 5, 72)), np.array([5]))
    assert design.measured(scores)[0, -1] == pytest.approx([1 / 3, 1 / 3, 0.5]) and null.max() < 0.6


def test_regions_within_subjects(maps, cli):
    flags = ("--atlas", maps.parent / "masks", "--within", "subject", "--alpha", 20, "--out", "out")
    outcome = cli("rois", "--data", maps, *flags)
    assert "nowhere" in outcome.err and "Its null: The labels are unrelated" in outcome.out
    scores, group = (pd.read_csv(f"out/{name}.tsv", sep="\t") for name in ("scores", "group"))
    assert list(scores.columns) == [
        "region",
        "subject",
        "n",
        "accuracy",
        "balanced_accuracy",
        "auc",
    ]
    assert list(group.columns) == ["region", "balanced_accuracy", "low", "high", "p", "p_fwe", "n"]
    for row in scores.itertuples():
        x, table = region(maps, row.region)
        own = (table["subject"] == row.subject).to_numpy()
        y, runs = table["condition"][own], table["run"][own]
        found = cross_val_score(RidgeClassifier(20), x[own], y, groups=runs, cv=LeaveOneGroupOut())
        assert (row.n, row.accuracy) == (18, pytest.approx(found.mean()))
    p_fwe = dict(zip(group["region"], group["p_fwe"], strict=True))
    assert p_fwe["right"] == pytest.approx(1 / 1001) and p_fwe["left"] > 0.05
    assert (group["p"] <= group["p_fwe"]).all()
    assert {"regions", "map-group"} <= {path.stem for path in Path("out/figures").glob("*.svg")}
    maxima = pd.read_csv("out/permutations.tsv", sep="\t")["maximum"]
    left = group.set_index("region")["balanced_accuracy"]["left"]
    fewest, most = ((maxima >= left + rounding).sum() for rounding in (1e-3, -1e-3))
    assert len(maxima) == 1000 and fewest <= round(1001 * p_fwe["left"]) - 1 <= most
    assert cli("rois", "--data", maps, *flags).refused("--overwrite")
    assert cli("evaluate", "out").refused("`rois`")
    assert cli("train", "--data", maps, "--out", "out", "--overwrite").refused("not empty")


def test_any_estimator_takes_the_general_path_to_the_same_result(maps):
    study = fd.open_study(maps)
    shared = {"atlas": maps.parent / "masks", "permutations": 9, "test_on": "half=1", **QUIET}
    fast = fd.rois(study, alpha=20, **shared)
    general = fd.rois(study, model=RidgeClassifier(20), **shared)
    pd.testing.assert_frame_equal(fast.scores, general.scores)
    pd.testing.assert_frame_equal(fast.group, general.group)


def test_a_continuous_target_across_subjects(maps):
    result = fd.rois(maps, atlas=maps.parent / "masks", target="dose", alpha=30, **QUIET)
    x, table = region(maps, "right")
    found = cross_val_predict(
        Ridge(30), x, table["dose"], groups=table["subject"], cv=LeaveOneGroupOut()
    )
    found -= [table["dose"][table["subject"] != own].mean() for own in table["subject"]]
    right = result.group.set_index("region").loc["right"]
    assert right["r"] == pytest.approx(np.corrcoef(found, table["dose"])[0, 1], abs=1e-5)
    assert right["low"] < right["r"] < right["high"] and right["p_fwe"] < 0.05


@pytest.mark.parametrize("permutations", [0, 99])
def test_the_searchlight_finds_the_planted_side(permutations):
    write_maps(".", 10)
    mask = np.ones(SHAPE, np.uint8)
    mask[4, 1, 1] = 0
    write_image("mask.nii", mask, affine=AFFINE)
    options = {"within": "subject", "mask": "mask.nii", "permutations": permutations}
    result = fd.searchlight("maps.tsv", radius=3, **options, **QUIET)
    assert ("permutations" if permutations else "sign flips") in result.metrics["test"]["name"]
    p = on_grid(result.maps["group_p_fwe"])
    assert (p[:3] <= 0.05).mean() > 0.6 and (p[4:] > 0.05).all() and p[4, 1, 1] == 1
    assert result.clusters["x_mm"][0] > 4
    each = [on_grid(result.maps[f"sub-s{n}_accuracy"]) for n in range(10)]
    assert np.allclose(np.mean(each, 0), on_grid(result.maps["group_accuracy"]), atol=1e-6)


@pytest.mark.parametrize("within", [None, "subject"])
def test_shards_add_up_and_are_not_decoded_again(maps, monkeypatch, cli, within):
    options = {"radius": 3, "within": within, "permutations": 19, **QUIET}
    whole = fd.searchlight(maps, **options)
    monkeypatch.setattr(BatchedRidge, "block", 40)
    monkeypatch.setattr(held_features, "BUDGET_BYTES", 1)
    for index in (2, 1):
        fd.searchlight(maps, shard=f"{index}/2", out="out", **options)
    assert cli("searchlight", "--resume", "--out", "out", "--radius", 4).refused("changed settings")
    monkeypatch.setattr(BatchedRidge, "__call__", None)
    gathered = fd.searchlight(out="out", resume=True, **QUIET)
    for name, path in whole.maps.items():
        assert np.allclose(on_grid(path), on_grid(gathered.maps[name]), atol=1e-6)
    assert not list(Path("out").rglob("*.npz"))


@needs_spark
@pytest.mark.cluster
def test_spark_shares_out_the_subjects(maps, monkeypatch):
    options = {"radius": 3, "within": "subject", **QUIET}
    alone = fd.searchlight(maps, **options)
    monkeypatch.setattr(BatchedRidge, "__call__", None)  # only the executors can decode
    spread = fd.searchlight(maps, strategy="spark", **options)
    assert np.array_equal(*(on_grid(r.maps["group_accuracy"]) for r in (alone, spread)))


def test_unregistered_subjects_get_maps_but_no_group(cli):
    write_maps(".", 3, shapes=[(6, 4, 3)])
    table = pd.read_csv("maps.tsv", sep="\t")
    table.query("subject != 's2' or run == 0").to_csv("maps.tsv", sep="\t", index=False)
    result = fd.searchlight("maps.tsv", radius=3, within="subject", quiet=True)
    assert {name: nib.load(path).shape[0] for name, path in result.maps.items()} == {
        "sub-s0_accuracy": 6,
        "sub-s1_accuracy": 8,
    }
    assert "different grids" in (result.folder / "report.html").read_text()
    assert list(result.metrics["skipped"]) == ["s2"] and result.metrics["test"] is None
    for subject in range(3):
        Path(f"{subject}.nii").rename(f"sub-{subject}_space-T1w_beta.nii")
    table.assign(map="sub-" + table["map"].str[0] + "_space-T1w_beta.nii").to_csv(
        "maps.tsv", sep="\t"
    )
    assert cli("searchlight", "--data", "maps.tsv", "--radius", 3).refused("not registered")


def test_discs_on_a_surface():
    n_features, labels = len(surfaces.brain_models()), list("ab" * 9)
    rows = surfaces.random_rows(0, 18, n_features)
    rows[::2, :5] += 5 * rows.std()
    surfaces.write_cifti("b.dscalar.nii", rows, along=nib.cifti2.ScalarAxis(labels))
    columns = {"index": range(18), "run": np.arange(18) // 6, "condition": labels}
    pd.DataFrame({"map": "b.dscalar.nii", "subject": 1, **columns}).to_csv("m.csv", index=False)
    study = fd.open_study("m.csv", mesh=surfaces.write_meshes())
    result = fd.searchlight(study, radius=1.2 * study.space.spacing_mm, alpha=1, quiet=True)
    assert result.maps["sub-1_accuracy"].name == "sub-1_accuracy.dscalar.nii"
    found = nib.load(result.maps["sub-1_accuracy"]).get_fdata()[0]
    near = study.space.neighbours(1.2 * study.space.spacing_mm)
    for centre in (0, 20, n_features - 1):
        x = rows[:, near[[centre]].indices]
        assert found[centre] == pytest.approx(
            cross_val_score(RidgeClassifier(1), x, labels, cv=3).mean()
        )


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--radius", 2], ["--radius 2 is too small", "3 mm apart"]),
        ([], ["needs --radius"]),
        (["--radius", 3, "--model", "vgg"], ["no net"]),
        (["--radius", 3, "--shard", "1/2"], ["--out"]),
    ],
)
def test_refusals(maps, cli, flags, words):
    assert cli("searchlight", "--data", maps, *flags).refused(*words)
    assert not Path("results").exists()


@pytest.mark.slow
def test_another_decoder_says_how_long_it_takes_and_needs_no_keras(maps):
    mask = np.zeros(SHAPE, np.uint8)
    mask[0, :2, 0] = 1
    write_image("mask.nii", mask, affine=AFFINE)
    code = f"""
import sys, fmridecode as fd
sys.stderr = sys.stdout
fd.searchlight({str(maps)!r}, radius=3, model="svm", mask="mask.nii", folds=2, report=False)
assert not {{"keras", "tensorflow"}} & set(sys.modules)
"""
    assert "will take about 0:00" in succeed(sys.executable, "-c", code)


@pytest.mark.slow
def test_pain_by_region_from_physical_to_social(public):
    folder = public / "pain-maps"
    options = {"label_column": "level", "train_on": "kind=physical", "test_on": "kind=social"}
    result = fd.rois(folder / "maps.tsv", atlas=folder / "rois", alpha=100, **options, **QUIET)
    study = fd.open_study(
        folder / "maps.tsv", label_column="level", mask=folder / "rois/aINS.nii.gz"
    )
    (x, y, people), physical = study.arrays(), (study.table["kind"] == "physical").to_numpy()
    for row in result.scores.query("region == 'aINS'").itertuples():
        train, test = physical & (people != row.subject), ~physical & (people == row.subject)
        assert row.accuracy == RidgeClassifier(100).fit(x[train], y[train]).score(x[test], y[test])
