"""`--hyperalign` in whole jobs: by conditions and by a film, on each kind of data."""

import nibabel as nib
import numpy as np
import pytest

import fmridecode as fd
from fmridecode.errors import InputError
from tests.support.people import edited, write_people, write_viewers
from tests.support.studies import NO_EVIDENCE, write_manifest
from tests.support.surfaces import brain_models, write_cifti, write_meshes

RIDGE = {"model": "ridge", "alpha": 20, "report": False, "quiet": True, "folds": 2, **NO_EVIDENCE}
BY_CONDITION = RIDGE | {"hyperalign": "procrustes", "hyperalign_on": "common=yes"}
BY_FILM = RIDGE | {"hyperalign": "srm", "hyperalign_on": "task=film", "hrf_delay": 0}
METHODS = pytest.mark.parametrize("method", ["procrustes", "srm"])


def gain(result):
    """The score with alignment, and without."""
    unaligned = result.metrics["baselines"]["unaligned"]
    return result.metrics["test"]["balanced_accuracy"], unaligned["balanced_accuracy"]


def test_shared_conditions_align_people_and_are_neither_trained_nor_tested_on():
    data = write_people(subjects=8, turned=1.5)
    result = fd.train(data, **BY_CONDITION | {"report": True, "maps": False})
    assert gain(result)[0] > 0.8 > 0.5 > gain(result)[1]
    assert result.classes == [*"abcd"] and result.metrics["test"]["n"] == 8 * 16
    plain = fd.train(data, **RIDGE, where="common=no")
    assert gain(result)[1] == plain.metrics["test"]["balanced_accuracy"]
    assert result.record["matching"] == {"by_time": False, "runs_by": ["run"]}
    for fold, (_, split) in zip(result.record["folds"], result.splits.groupby("fold"), strict=True):
        trained = split["subject"][split["part"] == "train"]
        assert fold["transforms"]["hyperalign"]["details"]["subjects"] == sorted(set(trained))
    own = {"subject": "s3", "use": "alignment", "runs": ["sub-s3_run-1", "sub-s3_run-2"], "n": 24}
    assert own in result.record["own_samples"]
    assert "sub-s3_run-1, sub-s3_run-2" in (result.folder / "report.html").read_text()
    assert "haxby2011" in (result.folder / "references.bib").read_text()


def test_a_test_subjects_alignment_samples_reach_no_other_subject():
    data, options = write_people(turned=1.0), BY_CONDITION | {"folds": None, "test_share": 0.34}
    before = fd.train(data, **options).predictions
    name, values = before["subject"].iloc[0], np.load(data.with_name("maps.npy"))
    values[40 * int(name[1:]) + 8 : 40 * int(name[1:]) + 20] *= -3
    np.save(data.with_name("maps.npy"), values)
    gaps = np.abs(fd.train(data, **options).predictions["d_a"] - before["d_a"])
    assert (
        gaps[before["subject"] == name].max() > 0.1 > 1e-4 > gaps[before["subject"] != name].max()
    )


def test_samples_are_matched_by_their_conditions_and_not_by_their_rows():
    data = write_people(turned=1.0)
    before = fd.train(data, **BY_CONDITION)

    def shuffle(table):
        return table.sample(frac=1, random_state=0).sort_values(["subject", "run"], kind="stable")

    # An open study, and a choice of classes, must not lose the alignment samples either.
    after = fd.train(fd.open_study(edited(data, shuffle), conditions="a,b,c,d"), **BY_CONDITION)
    np.testing.assert_allclose(*(np.sort(r.predictions["d_a"]) for r in (before, after)), atol=1e-3)
    assert gain(fd.train(fd.open_study(data), **BY_CONDITION)) == gain(before)


@METHODS
def test_a_film_aligns_volume_by_volume(method):
    result = fd.train(write_viewers(subjects=6), **BY_FILM | {"hyperalign": method})
    assert gain(result)[0] > 0.9 > 0.7 > gain(result)[1]
    assert result.record["matching"] == {"by_time": True, "runs_by": []}
    assert not result.metrics["warnings"] and not any("film" in r for r in result.splits["run"])


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"task": "objects", "hyperalign_on": "use=align"},
        {"standardize": False, "detrend": False, "block": 2, "hyperalign": "procrustes"},
        {"censor": "*3_film*=4,5,60", "components": 6},
        {"hyperalign_on": "run=1", "task": "objects", "hyperalign": "procrustes"},
    ],
    ids=["column", "baseline", "censored", "events in each person's order"],
)
def test_other_ways_to_the_same_alignment(options):
    data = write_viewers(subjects=6, baseline=1000)
    data = edited(data, lambda t: t.assign(use=t["task"].replace({"film": "align"})))
    aligned, unaligned = gain(fd.train(data, **BY_FILM | options))
    assert aligned > max(0.8, unaligned + 0.15)


def test_a_films_baseline_is_not_taken_off_betas_which_have_none():
    options = BY_FILM | {"samples": "lsa", "hrf_delay": None, "standardize": False, "components": 5}
    low, high = (
        fd.train(write_viewers(f"at-{level}", baseline=level), **options, detrend=False).predictions
        for level in (100, 1000)
    )
    np.testing.assert_allclose(low["d_a"], high["d_a"], atol=0.01)


@pytest.mark.parametrize(("has_meshes", "n_pieces"), [(True, 6), (False, 4)])
def test_a_surface_is_aligned_within_each_structure(has_meshes, n_pieces):
    data = write_viewers(shape=(len(models := brain_models()),))
    for path in data.parent.glob("*.npy"):
        write_cifti(path.with_suffix(".dtseries.nii"), 100 + np.load(path))
    data = edited(data, lambda t: t.assign(bold=t["bold"].str.replace("npy", "dtseries.nii")))
    options = {
        "hyperalign": "procrustes",
        "folds": None,
        "mesh": write_meshes() if has_meshes else [],
    }
    result = fd.train(data, **BY_FILM | options)
    assert gain(result)[0] > 0.9 > 0.7 > gain(result)[1]
    pieces = np.load(result.folder / "hyperalign.npz")["pieces"]
    assert [len(set(models.name[piece[piece >= 0]])) for piece in pieces] == [1] * n_pieces


def test_maps_are_where_the_test_subject_has_the_signal():
    data = write_viewers(shape=(4, 4, 3))
    result = fd.train(data, **BY_FILM | {"folds": None, "maps": True})
    study = fd.open_study(
        data, task="objects", hrf_delay=0, subjects=result.predictions["subject"][0]
    )
    x, y, _ = study.arrays()
    inside = study.mask_image.get_fdata() > 0
    ours = nib.load(result.folder / "maps" / "a.nii.gz").get_fdata()[inside]
    assert np.corrcoef(ours, x[y == "a"].mean(axis=0) - x.mean(axis=0))[0, 1] > 0.9


def test_a_label_of_people_does_not_choose_whom_they_are_aligned_to():
    def diagnose(table):
        return table.assign(side=np.where(table["subject"] < "s4", "left", "right"))

    data = edited(write_people(subjects=8), diagnose)
    result = fd.train(data, **BY_CONDITION, label_column="side")
    assert result.record["folds"][0]["transforms"]["hyperalign"]["details"]["n_rows"] == 24

    def reveal(table):
        return table.assign(condition=table["condition"] + table["side"])

    with pytest.raises(InputError, match="share only 0 alignment samples"):
        fd.train(edited(data, reveal, "named.tsv"), **BY_CONDITION, label_column="side")


def one_order(onsets):
    """Four people with one run each, whose events at 200 s and later are decoded."""
    events = [
        {"onset": onset, "duration": 10, "trial_type": "ab"[n % 2], "late": int(onset >= 200)}
        for n, onset in enumerate(onsets)
    ]
    write_manifest("e.tsv", *(event | {"odd": n // 2 % 2} for n, event in enumerate(events)))
    for subject in range(4):
        np.save(f"{subject}.npy", np.random.default_rng(subject).normal(size=(160, 6)))
    rows = ({"bold": f"{n}.npy", "subject": n, "events": "e.tsv", "tr": 2} for n in range(4))
    return write_manifest("m.tsv", *rows)


def test_in_a_shared_order_alignment_keeps_away_from_the_decoded_events():
    data = one_order(range(0, 300, 10))
    result = fd.train(data, **BY_FILM | {"hyperalign_on": "late=0"})
    assert {own["n"] for own in result.record["own_samples"]} == {(200 - 32) // 2}
    assert any("order that the subjects share" in said for said in result.metrics["warnings"])
    with pytest.raises(InputError, match="no permutation test is valid"):
        fd.train(data, **BY_FILM | {"hyperalign_on": "late=0"}, permutations=99)
    with pytest.raises(InputError, match="would make even noise decodable"):
        fd.train(data, **BY_FILM | {"hyperalign_on": "odd=1"})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"hyperalign_on": None}, "needs --hyperalign-on"),
        ({"hyperalign": None}, "needs --hyperalign procrustes or srm"),
        ({"components": 5}, "needs --hyperalign srm"),
        ({"hyperalign_on": "common=maybe"}, "common=maybe matches no sample"),
        ({"hyperalign_on": "condition=k1,k2,kk9"}, "condition=kk9 matches no sample"),
        ({"hyperalign_on": "common=yes,no"}, "leaves nothing to decode"),
        ({"within": "subject"}, "cannot go with --within"),
        ({"subjects": "s0", "split": "run"}, "there is one"),
        ({"model": "default", "alpha": None, "cnn": "2d"}, "--cnn 2d"),
    ],
)
def test_what_cannot_be_aligned_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        fd.train(write_people(), **BY_CONDITION | options)


def test_a_film_that_someone_lacks_or_has_otherwise_is_named():
    data = write_viewers()
    with pytest.raises(InputError, match=r"Subject 3 has too few of the 120 .* \(0\)"):
        fd.train(edited(data, lambda t: t.query("subject != '3' or task != 'film'")), **BY_FILM)
    with pytest.raises(InputError, match=r"have TRs of 1\.5, 2"):
        fd.train(edited(data, lambda t: t.assign(tr=t["tr"].mask(t.index == 0, "1.5"))), **BY_FILM)
    np.save("films/sub-2_film1.npy", np.load("films/sub-2_film1.npy")[:110])
    (warning,) = fd.train(data, **BY_FILM).metrics["warnings"]
    assert "sub-2_film1.npy is not as long" in warning


@METHODS
def test_a_film_that_is_shifted_or_another_is_warned_of(method):
    data, films = write_viewers(subjects=8), [f"films/sub-{n}_film1.npy" for n in range(3)]
    for path, shift in zip(films, (3, -4), strict=False):
        np.save(path, np.roll(np.load(path), shift, axis=0))
    np.save(films[2], np.random.default_rng(0).normal(size=(120, 24)))
    said = fd.train(data, **BY_FILM | {"hyperalign": method, "folds": 4}).metrics["warnings"]
    expected = [
        "0 to the film runs 3 volumes late",
        "1 to the film runs 4 volumes early",
        "2 to the film has nothing",
    ]
    assert len(said) == 3 and all(map(str.__contains__, sorted(said), expected))


def test_a_changed_film_stops_a_resumed_job():
    data = write_viewers()
    fd.train(data, **BY_FILM, fold=1, out="job")
    np.save("films/sub-2_film1.npy", -np.load("films/sub-2_film1.npy"))
    with pytest.raises(InputError, match="alignment samples"):
        fd.train(data, **BY_FILM, resume=True, out="job")


@pytest.mark.slow
def test_alignment_goes_with_covariates_calibration_pairs_and_permutations():
    data = edited(write_people(turned=1.0, own=0.5), lambda t: t.assign(pace=t.index % 7))
    options = {"covariates": "pace", "calibrate": "run=1", "pairwise": True, "permutations": 19}
    result = fd.train(data, **BY_CONDITION | options)
    assert [*result.metrics["baselines"]] == ["group_only", "own_only", "unaligned", "covariates"]
    assert gain(result)[0] > 0.8 and result.pairs["balanced_accuracy"].mean() > 0.8
    assert result.metrics["permutation"]["retrained"]["p"] == 0.05


@pytest.mark.slow
@METHODS
def test_a_net_learns_in_the_common_space(method):
    options = {"hyperalign": method, "model": "linear", "alpha": None, "folds": None, "epochs": 8}
    data = edited(write_viewers(shape=(4, 4, 3), subjects=6), lambda t: t.assign(pace=t["run"]))
    result = fd.train(data, **BY_FILM | options, covariates="pace", learning_rate=0.02, maps=True)
    assert gain(result)[0] > max(0.8, gain(result)[1] + 0.1)
    assert "activation patterns" in (result.folder / "maps" / "maps.json").read_text()


@pytest.mark.cluster
def test_two_workers_align_as_one_process_does():
    options = BY_FILM | {"model": "linear", "alpha": None, "folds": None, "epochs": 2}
    alone = fd.train(data := write_viewers(), **options).predictions
    shared = {"strategy": "multi-worker", "workers": 2, "trust_network": True}
    together = fd.train(data, **options, **shared).predictions
    np.testing.assert_allclose(together["p_a"], alone["p_a"], atol=0.01)


@pytest.mark.slow
def test_real_people_gain_from_the_common_conditions(public):
    options = BY_CONDITION | {"alpha": None, "folds": "all"}
    aligned, unaligned = gain(fd.train(public / "cerebellum-tasks", **options))
    assert aligned >= unaligned + 0.05
