"""Each subject's own regions, masks and meshes; `--top`; and regions that a subject lacks."""

from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import LeaveOneGroupOut, cross_val_score

import fmridecode as fd
from fmridecode.sources.images import atlases
from tests.support import surfaces
from tests.support.first_levels import write_spm
from tests.support.studies import AFFINE, NO_EVIDENCE, write_image, write_table

GRID, SUBJECTS = (6, 4, 3), ("01", "02", "03", "04")
LABELS, RUNS = np.tile(["a", "b"], 8), np.repeat(range(4), 4)
QUICK = {"within": "subject", "alpha": 20, "report": False, "quiet": True, "controls": "none"}
HEADER = ("map", "index", "subject", "run", "condition")


def slab(x):
    return np.broadcast_to(np.arange(6)[:, None, None] // 2 == x, GRID)


def affine_of(number):
    """Each subject's head lies at another tilt."""
    cos, sin = np.cos(number / 5), np.sin(number / 5)
    return np.array([[cos, -sin, 0, number], [sin, cos, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]]) @ AFFINE


def write_study(is_native=True, effect=0.8, seed=0, subjects=SUBJECTS, lacking=("04",)):
    """The classes differ in `FFA`, which is another slab in each subject. Some lack `V1`."""
    random, values, rows = np.random.default_rng(seed), {}, []
    for number, name in enumerate(subjects):
        affine, own = affine_of(number * is_native), slab(number % 3)
        signal = effect * own[..., None] * (LABELS == "a")
        values[name] = (random.normal(size=(*GRID, 16)) + signal).astype("f4")
        write_image(f"{name}.nii", values[name], affine=affine)
        rows += [(f"{name}.nii", k, name, RUNS[k], LABELS[k]) for k in range(16)]
        regions = {"FFA": own} | ({} if name in lacking else {"V1": slab((number + 1) % 3)})
        for region, inside in regions.items():
            write_image(f"masks/sub-{name}_{region}.nii.gz", inside.astype("u1"), affine=affine)
        # The same region has another number in each subject's atlas.
        atlas = sum((number + k + 1) * inside for k, inside in enumerate(regions.values()))
        write_image(f"anat/sub-{name.lstrip('0')}/dseg.nii", atlas.astype("i2"), affine=affine)
        names = enumerate(regions, number + 1)
        write_table(f"anat/sub-{name.lstrip('0')}/dseg.tsv", ("index", "name"), names)
        write_image(
            f"loc/{name}.nii", np.arange(1.0, 73).reshape(GRID) * (-1) ** number, affine=affine
        )
    write_table("maps.tsv", HEADER, rows)
    return values


def by_sklearn(voxels):
    folds = {"groups": RUNS, "cv": LeaveOneGroupOut()}
    return cross_val_score(RidgeClassifier(20), voxels.T, LABELS, **folds).mean()


@pytest.mark.parametrize("atlas", ["anat/sub-{subject}/dseg.nii", "masks/{subject}_*"])
def test_each_subject_is_decoded_in_their_own_regions(atlas):
    values = write_study()
    result = fd.rois("maps.tsv", atlas=atlas, **QUICK | {"report": atlas.startswith("anat")})
    scores = result.scores.set_index(["region", "subject"])
    expected = {
        (region, name): by_sklearn(values[name][slab((number + shift) % 3)])
        for shift, region in enumerate(("FFA", "V1"))
        for number, name in enumerate(SUBJECTS[: 4 - shift])
    }
    assert scores["accuracy"].dropna().to_dict() == pytest.approx(expected)
    assert scores.loc[("V1", "04"), "n"] == 0
    group, v1 = result.group.set_index("region"), [expected["V1", name] for name in SUBJECTS[:3]]
    assert group["n"].to_dict() == {"FFA": 4, "V1": 3}
    interval = np.clip(stats.t.interval(0.95, 2, np.mean(v1), stats.sem(v1)), 0, 1)
    assert group.loc["V1", ["balanced_accuracy", "low", "high"]].tolist() == pytest.approx(
        [np.mean(v1), *interval], abs=1e-6
    )
    assert group.loc["FFA", "p_fwe"] < 0.01 < 0.05 < group.loc["V1", "p_fwe"]
    assert "V1 is missing for subject 04" in str(result.metrics["warnings"])
    assert "n = 3 to 4" in " ".join(map(str, vars(result.methods()).values()))


def test_an_atlas_that_subjects_share_is_read_once(monkeypatch):
    values, reads, read_mask = write_study(is_native=False), [], atlases.read_mask
    for x in range(3):
        write_image(f"shared/slab{x}.nii", slab(x).astype("u1"))
    monkeypatch.setattr(atlases, "read_mask", lambda path: reads.append(path) or read_mask(path))
    result = fd.rois("maps.tsv", atlas="shared", permutations=0, **QUICK)
    assert len(reads) == 3
    scores = result.scores.set_index(["region", "subject"])["accuracy"].to_dict()
    assert scores == pytest.approx(
        {(f"slab{x}", name): by_sklearn(values[name][slab(x)]) for x in range(3) for name in values}
    )


def test_sign_flips_leave_out_who_lacks_a_region():
    write_study(subjects=[f"0{n}" for n in range(1, 8)], effect=2, lacking=("01", "02"))
    result = fd.rois("maps.tsv", atlas="masks/sub-{subject}_*", permutations=0, **QUICK)
    gains = result.scores.dropna().query("region == 'V1'")["balanced_accuracy"] - 0.5
    exact = stats.permutation_test(
        [gains], np.mean, permutation_type="samples", alternative="greater"
    )
    assert result.group["p"].tolist() == pytest.approx([1 / 128, exact.pvalue])


def test_top_features_of_each_region_and_of_a_mask():
    values = write_study()
    ranked = {"top": 5, "rank_by": "loc/{subject}.nii"}
    result = fd.rois(
        "maps.tsv", atlas="masks/sub-{subject}_FFA*", permutations=0, **ranked, **QUICK
    )
    ends = (slice(-5, None), slice(5))
    best = [values[name][slab(n % 3)][ends[n % 2]] for n, name in enumerate(SUBJECTS)]
    assert result.scores["accuracy"].tolist() == pytest.approx(list(map(by_sklearn, best)))
    study = fd.open_study(
        "maps.tsv", subjects="02", mask="masks/sub-{subject}_FFA.nii.gz", **ranked
    )
    np.testing.assert_array_equal(study.arrays()[0], best[1].T)
    means = fd.open_study("maps.tsv", parcellate="masks/sub-{subject}_FFA*", **ranked).arrays()[0]
    np.testing.assert_allclose(means.ravel(), np.mean(best, axis=1).ravel(), atol=1e-6)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"top": 3}, "go together"),
        ({"top": 3, "rank_by": "01.nii[0]", "subjects": "01"}, "very model that is decoded"),
        ({"mask": "masks/sub-{subject}_FFA.nii.gz"}, "--within subject"),
        ({"mask": "masks/sub-{subject}_V1.nii.gz"}, "no file of subject 04"),
        ({"mask": "masks/sub-01_FFA.nii.gz"}, r"masks/\{subject\}_FFA.nii.gz"),
        ({"parcellate": "masks"}, r"masks/\{subject\}_\*"),
        ({"parcellate": "anat/sub-1/dseg.nii"}, r"anat/\{subject\}/dseg.nii"),
        ({"parcellate": "anat/sub-*/dseg.nii"}, r"anat/sub-\{subject\}/dseg.nii"),
    ],
)
def test_what_would_mix_subjects_or_leak_is_refused(options, cause):
    write_study(is_native=False)
    with pytest.raises(fd.InputError, match=cause):
        fd.open_study("maps.tsv", **options).arrays()


def test_own_masks_in_train_and_a_subject_without_one():
    values = write_study()
    options = QUICK | NO_EVIDENCE | {"model": "ridge"}
    result = fd.train("maps.tsv", mask="masks/sub-{subject}_V1.nii.gz", **options)
    expected = {s: by_sklearn(values[s][slab((n + 1) % 3)]) for n, s in enumerate(SUBJECTS[:3])}
    assert {s: own.accuracy for s, own in result.subjects.items()} == pytest.approx(expected)
    assert "no file of subject 04" in result.metrics["group"]["skipped"]["04"]
    with pytest.raises(fd.InputError, match="Add --within subject"):
        fd.rois("maps.tsv", atlas="anat/sub-{subject}/dseg.nii")


def test_own_parcels_decode_across_unregistered_subjects_and_new_ones(cli):
    values = write_study()
    atlas = "anat/sub-{subject}/dseg.nii"
    study = fd.open_study("maps.tsv", parcellate=atlas)
    means = [values[name][slab(n % 3)].mean(axis=0) for n, name in enumerate(SUBJECTS)]
    np.testing.assert_allclose(study.arrays()[0], np.concatenate(means)[:, None], atol=1e-6)
    assert "V1 (subject 04)" in study.voxel_source.warnings[0]
    options = {"parcellate": atlas, "model": "lda", "folds": 2, "quiet": True, **NO_EVIDENCE}
    result = fd.train("maps.tsv", subjects="01,02", report=False, **options)
    assert result.space.names == ("FFA", "V1")
    assert (
        fd.evaluate(result, "maps.tsv", subjects="03", report=False).metrics["test"]["accuracy"]
        > 0.8
    )
    with pytest.raises(fd.InputError, match="Subject 04 lacks V1"):
        fd.evaluate(result, "maps.tsv", subjects="04", report=False)
    assert cli("export", "--data", "maps.tsv", "--parcellate", atlas, "--out", "store").status == 0
    assert len(fd.open_study("store").folds(2)) == 2


def test_each_subject_is_smoothed_and_searched_along_their_own_mesh():
    rows = []
    for subject, scale in (("1", 1), ("2", 2)):
        Path(subject).mkdir()
        for path in surfaces.write_meshes(subject):
            mesh = surfaces.nib.load(path)
            mesh.darrays[0].data = mesh.darrays[0].data * np.float32(scale)
            mesh.to_filename(path)
        own = surfaces.random_rows(int(subject), 16, len(surfaces.brain_models()))
        surfaces.write_cifti(f"{subject}.dscalar.nii", own)
        rows += [(f"{subject}.dscalar.nii", k, subject, RUNS[k], LABELS[k]) for k in range(16)]
    write_table("maps.tsv", HEADER, rows)
    names = [path.name for path in sorted(Path("1").iterdir())]
    own = {"mesh": [f"{{subject}}/{name}" for name in names]}
    second = {"mesh": [f"2/{name}" for name in names], "subjects": "2"}
    together, alone = (fd.open_study("maps.tsv", smooth=4, **o).arrays()[0] for o in (own, second))
    np.testing.assert_array_equal(together[16:], alone)
    together, alone = (fd.searchlight("maps.tsv", radius=5, **QUICK, **o) for o in (own, second))
    maps = [result.space.load_map(result.maps["sub-2_accuracy"]) for result in (together, alone)]
    np.testing.assert_array_equal(*maps)
    assert "group_accuracy" in together.maps


def test_a_region_that_is_named_like_a_subject_keeps_its_name():
    write_study(is_native=False, subjects=("10", "11", "s01"))
    names = ["Vis_10", "Vis_11", "S1"]
    for x, name in enumerate(names):
        write_image(f"shared/{name}.nii", slab(x).astype("u1"))
    group = fd.rois("maps.tsv", atlas="shared", permutations=0, **QUICK).group
    assert dict(zip(group["region"], group["n"], strict=True)) == dict.fromkeys(names, 3)


def test_a_link_to_the_decoded_models_own_t_map_ranks_nothing():
    write_spm("sub-1", None, [("face", "T", {"Sn(1) face*bf(1)": 1})])
    Path("localiser.nii").symlink_to("sub-1/spmT_0001.nii")
    with pytest.raises(fd.InputError, match="very model that is decoded"):
        fd.open_study("sub-1", top=5, rank_by="localiser.nii")
