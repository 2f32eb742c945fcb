"""Tables of maps."""

import gzip
import shutil
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from scipy.stats import zscore

import fmridecode as fd
from tests.support import surfaces
from tests.support.studies import (
    NO_EVIDENCE,
    SHAPE,
    said,
    write_image,
    write_manifest,
    write_table,
)

LDA = {"model": "lda", "quiet": True}


def volume(seed, shape=SHAPE):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


@pytest.fixture
def rows():
    """Four subjects with a map of each of three conditions, which the first voxels tell apart."""
    found = []
    for number in range(12):
        data = volume(number)
        data[number % 3] += 3
        row = {"subject": number // 3 + 1, "condition": "abc"[number % 3], "level": number / 2}
        found.append({"map": write_image(f"maps/{number}.nii.gz", data), **row})
    return found


def opened(rows, **options):
    return fd.open_study(write_manifest("maps.tsv", *rows), **options)


def values(rows):
    return np.array([nib.load(row["map"]).get_fdata().ravel() for row in rows])


def test_maps_are_used_as_they_are(rows):
    study = opened(rows)
    x, y, groups = study.arrays()
    np.testing.assert_array_equal(x, values(rows))
    assert ("".join(y), "".join(groups)) == ("abc" * 4, "111222333444")
    assert study.table["run"].tolist() == [str(row["map"]) for row in rows]
    assert study.table["level"].tolist() == [row["level"] for row in rows]
    assert study.table["onset"].isna().all() and study.warnings == []
    assert repr(study) == "Study(unnamed: 4 subjects, 12 runs, 12 maps; a 4, b 4, c 4)"


def test_choosing_maps(rows):
    rows = [
        {**row, "kind": "xy"[n % 2], "family": row["subject"] % 2} for n, row in enumerate(rows)
    ]
    study = opened(rows, where="kind=x", rename="ab=a+b", conditions="ab", exclude_subjects=4)
    np.testing.assert_array_equal(study.arrays()[0], values([rows[n] for n in (0, 4, 6)]))
    assert study.table["group"].tolist() == ["1", "0", "1"]
    study = opened(rows, label_column="kind", where="condition=a")
    assert "".join(study.arrays()[1]) == "xyxy"


def test_a_map_without_a_condition_is_counted_and_not_read(rows):
    rows[1] |= {"condition": "n/a", "map": "gone.nii"}
    assert opened(rows).plan.dropped == {"unlabelled_map": 1}


@pytest.mark.parametrize("kind", ["nii.gz", "npy", "dscalar.nii", "gii"])
def test_index_picks_among_the_maps_of_a_file(kind):
    width = {"dscalar.nii": len(surfaces.brain_models()), "gii": 40}.get(kind, 60)
    maps, cell = volume(0, (4, width)), f"all.{kind}"
    if kind == "npy":
        np.save(cell, maps)
    elif kind == "gii":
        cell = "all.?.func.gii"
        surfaces.write_gifti("all.L.func.gii", maps[:, :20], "CortexLeft", "none")
        surfaces.write_gifti("all.R.func.gii", maps[:, 20:], "CortexRight", "none")
    elif kind == "nii.gz":
        write_image(cell, maps.T.reshape(*SHAPE, 4))
    else:
        surfaces.write_cifti(cell, maps, along=nib.cifti2.ScalarAxis([*"wxyz"]))
    listed = [(cell, 3, 1, "a"), (cell, "1.0", 1, "b"), (cell, 0, 2, "a")]
    study = fd.open_study(write_table("t.tsv", ("Map", "Index", "Subject", "Condition"), listed))
    np.testing.assert_array_equal(study.arrays()[0], maps[[3, 1, 0]])
    assert [run.subject for run in study.runs] == ["1", "2"]


def test_a_run_is_one_however_it_is_spelled(rows):
    study = opened([{**row, "run": ("1.0", "01", "2")[n % 3]} for n, row in enumerate(rows)])
    assert study.table["run"][:4].tolist() == ["sub-1_run-1"] * 2 + ["sub-1_run-2", "sub-2_run-1"]


def test_the_mask_is_where_maps_have_values(rows):
    """Weak voxels of a positive map are no background, as those of a scan would be."""
    for number, row in enumerate(rows):
        data = np.abs(volume(number)) + 1e-3
        data[1] *= 1000
        data[0] = np.nan if number % 2 else 0
        write_image(row["map"], data)
    assert opened(rows).space.n_features == 45


def test_mask_smoothing_resolution_and_regions(rows):
    first = nib.load(rows[0]["map"]).get_fdata()
    atlas = np.zeros(SHAPE, np.uint8)
    atlas[0], atlas[2] = 1, 2
    x = opened(rows, parcellate=write_image("atlas.nii", atlas)).arrays()[0]
    np.testing.assert_allclose(x[0], [first[0].mean(), first[2].mean()], rtol=1e-5)
    x = opened(rows, mask=write_image("mask.nii", atlas // 2), smooth=5).arrays()[0]
    smoothed = gaussian_filter(first, 5 / 3 / 2.35482)
    np.testing.assert_allclose(x[0], smoothed[2].ravel(), atol=1e-4)
    assert opened(rows, resolution=6).space.grid.voxel_mm.tolist() == [6, 6, 6]


def test_standardizing(rows):
    expected = zscore(values(rows).reshape(4, 3, -1), axis=1, ddof=1).reshape(12, -1)
    study = opened(rows, standardize_within="subject")
    np.testing.assert_allclose(study.arrays()[0], expected, atol=1e-5)
    np.testing.assert_allclose(study.only(["maps/4.nii.gz"]).arrays()[0], expected[[4]], atol=1e-5)
    paired = [{**row, "subject": 1, "run": number // 6} for number, row in enumerate(rows)]
    chosen = values([row for row in paired if row["condition"] != "c"]).reshape(2, 4, -1)
    x = opened(paired, standardize_within="run", conditions="a,b").arrays()[0]
    np.testing.assert_allclose(x, zscore(chosen, axis=1, ddof=1).reshape(8, -1), atol=1e-5)
    with pytest.raises(fd.InputError, match="at least two maps in each run"):
        opened(rows, standardize_within="run")
    apart = [{**row, "condition": "ab"[row["subject"] % 2]} for row in rows]
    assert said(opened(apart, standardize_within="subject"), "only one class", "removes")


def four_d():
    return write_image("four.nii", volume(99, (*SHAPE, 2)))


def pickled():
    np.save("evil.npy", np.array([{}], dtype=object), allow_pickle=True)
    return "evil.npy"


def flat():
    np.save("flat.npy", volume(99, 60))
    return "flat.npy"


FAULTS = {
    "missing": (lambda: {"map": "gone.nii"}, "line 3", "gone.nii"),
    "blank": (lambda: {"map": "n/a"}, "line 3", "`map`"),
    "no index": (lambda: {"map": four_d()}, "line 3", "2 maps", "`index`"),
    "past the end": (lambda: {"map": four_d(), "index": 2}, "line 3", "'2'", "0 to 1"),
    "negative": (lambda: {"map": four_d(), "index": -1}, "line 3", "'-1'"),
    "fraction": (lambda: {"map": four_d(), "index": 0.5}, "line 3", "'0.5'"),
    "pickle": (lambda: {"map": pickled()}, "evil.npy", "array of numbers"),
    "mixed": (lambda: {"map": flat()}, "flat.npy", "60 regions"),
    "twice": (lambda: {"map": "maps/9.nii.gz"}, "line 3", "line 11", "leak"),
    "copy": (lambda: {"map": shutil.copy("maps/9.nii.gz", "c.nii.gz")}, "c.nii.gz", "leak"),
    "alias": (lambda: {"subject": "01"}, "one person"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_faults(cli, rows, fault):
    change, *words = FAULTS[fault]
    rows = [{**row, "index": "n/a"} for row in rows]
    rows[1] |= change()
    assert cli("inspect", "--data", write_manifest("maps.tsv", *rows)).refused(*words)


def test_faults_that_only_the_values_show(rows):
    Path("plain.nii").write_bytes(gzip.decompress(rows[9]["map"].read_bytes()))
    with pytest.raises(fd.InputError, match=r"plain.nii, .*9.nii.gz are the same map"):
        opened([{**rows[0], "map": "plain.nii"}, *rows[1:]]).arrays()
    write_image(rows[2]["map"], np.full(SHAPE, np.nan, np.float32))
    with pytest.raises(fd.InputError, match=r"2.nii.gz is 0 or NaN in all"):
        opened(rows).arrays()


@pytest.mark.parametrize(
    "flags",
    ["--tr 2", "--hrf-delay 5", "--block 2", "--detrend", "--standardize", "--confounds motion6",
     "--high-pass 0.01", "--scrub 1", "--merge-gap 2", "--rest", "--samples lss", "--plot p.png"],
)  # fmt: skip
def test_options_of_time_series_are_refused(cli, rows, flags):
    table = write_manifest("maps.tsv", *rows)
    assert cli("inspect", "--data", table, *flags.split()).refused(flags.split()[0], "maps")


def test_subjects_with_their_own_features():
    for subject in (1, 2):
        np.save(f"{subject}.npy", volume(subject, (2, 10 + subject)))
    listed = [(f"{s}.npy", i, s, "ab"[i]) for s in (1, 2) for i in (0, 1)]
    table = write_table("t.tsv", ("map", "index", "subject", "condition"), listed)
    with pytest.raises(fd.InputError, match="--within subject"):
        fd.open_study(table)
    assert fd.open_study(table, subjects=2).arrays()[0].shape == (2, 12)


@pytest.mark.slow
def test_a_result_of_maps(cli, rows):
    table = write_manifest("maps.tsv", *rows)
    result = fd.train(table, folds=4, permutations=19, standardize_within="subject", **LDA)
    assert result.accuracy == 1 and result.record["split_by"] == "subject"
    assert list(result.metrics["not_run"]) == ["motion", "outside_brain", "time"]
    assert result.metrics["permutation"]["permuted"] == "the classes' names, once for each subject"
    assert result.record["runs"][0]["tr"] is None and result.record["alignment"] is None
    fd.explain(result)
    page = (result.folder / "report.html").read_text()
    assert "Each test subject&#39;s own maps were used to centre" in page
    stated = page.partition("</style>")[2].replace('src="', "\0").split("\0")
    stated = "".join(
        part.partition('"')[2] if part.startswith("data:") else part for part in stated
    )
    stated += (result.folder / "config.toml").read_text() + cli("inspect", "--data", table).out
    assert [word for word in ("TR", "delay", "trend", "indow") if word in stated] == []
    assert cli("predict", result.folder, rows[0]["map"]).refused("at least 3 samples")
    again = fd.train(config=result.folder / "config.toml", report=False, quiet=True)
    assert again.predictions.equals(result.predictions)


def test_a_map_that_was_learned_from_is_known_in_another_table(rows):
    runs = [{**row, "run": 1} for row in rows]
    result = fd.train(write_manifest("maps.tsv", *runs), report=False, **LDA, **NO_EVIDENCE)
    (tested,) = set(result.predictions["subject"])
    renamed = [{**row, "subject": f"new{row['subject']}"} for row in rows]
    scored = fd.evaluate(result, write_manifest("other.tsv", *renamed)).predictions
    assert scored["subject"].tolist() == [f"new{tested}"] * 3


@pytest.mark.slow
@pytest.mark.parametrize("model", ["lda", "default"])
def test_real_contrast_maps(public, model):
    table = public / "pain-maps/maps.tsv"
    result = fd.train(table, model=model, epochs=1, report=False, quiet=True, baselines="none")
    assert result.accuracy > 0.5 and 23_000 < result.space.n_features < 25_000


def test_real_runwise_betas(public):
    table = public / "finger-betas/maps.tsv"
    result = fd.train(table, subjects=1, folds="all", report=False, **LDA, **NO_EVIDENCE)
    assert len(result.folds) == 8 and result.accuracy > 0.6
