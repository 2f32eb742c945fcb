"""What a model learned from is never scored, under any name."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import fmridecode as fd
from tests.support.signals import (
    N_FEATURES,
    as_image,
    balanced,
    block_run,
    block_study,
    on_both_sides,
    ridge,
    write_maps,
    write_runs,
)
from tests.support.studies import (
    bids_run,
    hcp_run,
    manifest_of,
    write_events,
    write_image,
    write_manifest,
    write_table,
)

TWINS = {str(n): f"secret{(n - 1) // 2}" for n in range(1, 7)}


def private_codes(folder, people, seed=0):
    """A run for each entry. Everyone has patterns of their own, which tell nothing of others'."""
    random = np.random.default_rng(seed)
    own = {p: np.random.default_rng([*p.encode()]).normal(size=(2, N_FEATURES)) for p in people}
    return write_runs(folder, [block_run(random, own[p]) for p in people], people)


@pytest.mark.parametrize(
    ("people", "folds", "n_folds"), [("11223344", 5, 4), ("111222", None, 1), ("111222", 3, 2)]
)
def test_few_subjects_are_still_held_out_whole(people, folds, n_folds):
    data = private_codes("d", people)
    result = ridge(data, folds=folds)
    assert len(result.folds) == n_folds and not on_both_sides(result)
    assert balanced(result) < 0.75
    assert balanced(ridge(data, folds=len(people), split="run")) > 0.9


def test_maps_of_unknown_scans_are_not_split_within_a_subject():
    values = np.random.default_rng(0).normal(size=(8, N_FEATURES))
    rows = [
        {
            "map": write_image(f"{n}.nii", as_image(values[[n]])[..., 0]),
            "subject": n // 4,
            "condition": "ab"[n % 2],
        }
        for n in range(8)
    ]
    data = write_manifest("maps.tsv", *rows)
    for options in ({"split": "run"}, {"subjects": "0"}, {"within": "subject"}):
        with pytest.raises(fd.InputError, match="`run`"):
            ridge(data, **options)
    assert not on_both_sides(ridge(data))


@pytest.mark.parametrize("pair", [("echo-1", "echo-2"), ("desc-preproc", "desc-denoised")])
def test_one_scan_under_two_bids_names(pair):
    block_study("d", "11")
    names = [f"sub-1_task-x_run-1_{entity}_bold.nii" for entity in pair]
    rows = [
        {"bold": shutil.copy(f"d/{n}.nii", name), "subject": 1, "events": "d/0.tsv"}
        for n, name in enumerate(names)
    ]
    with pytest.raises(fd.InputError, match=f"one scan.*{names[0]}"):
        fd.open_study(write_manifest("m.tsv", *rows))


def test_one_scan_under_any_two_names_is_known_by_its_noise():
    random = np.random.default_rng(0)
    runs = [block_run(random, np.zeros((2, N_FEATURES))) for _ in range(3)]
    rows, events = runs[0]
    echo = 0.6 * rows + random.normal(0, 0.4, rows.shape)
    with pytest.raises(fd.InputError, match=r"one scan.*0\.nii.*3\.nii"):
        ridge(write_runs("d", [*runs, (echo, events)], "1111"))


def test_two_scans_of_one_design_and_a_strong_response_are_two():
    patterns = 5 * np.random.default_rng(0).normal(size=(2, N_FEATURES))
    rows, events = block_run(np.random.default_rng(1), patterns)
    response = rows - block_run(np.random.default_rng(1), 0 * patterns)[0]
    runs = [
        (response + np.random.default_rng(n).normal(500, 1, rows.shape), events) for n in (2, 3)
    ]
    assert balanced(ridge(write_runs("d", runs, "11"))) == 1


def test_a_new_session_is_scored_by_the_fold_that_held_its_subject_out():
    result = ridge(private_codes("first", "1234"), folds=4)
    found = fd.evaluate(result, private_codes("second", "1234", seed=1), report=False)
    held_out = result.predictions.groupby("subject")["fold"].first()
    assert (found.predictions["fold"] == found.predictions["subject"].map(held_out)).all()
    assert balanced(found) < 0.75 and not found.metrics["tested_on_seen_subjects"]


def test_subjects_whom_no_fold_held_out_are_scored_apart():
    result = ridge(private_codes("first", "1234"))
    (new,) = set(result.predictions["subject"])
    found = fd.evaluate(result, private_codes("second", "1234", seed=1))
    assert list(found.metrics["test"]["per_subject"]) == [new]
    assert set(found.metrics["seen_subjects"]["per_subject"]) == set("1234") - {new}
    assert found.metrics["seen_subjects"]["accuracy"] > 0.9
    assert (found.predictions["seen_subject"] == (found.predictions["subject"] != new)).all()


def test_a_diagnosis_is_not_scored_on_people_whom_the_model_knows():
    def study(folder, people, seed):
        values = np.random.default_rng(seed).normal(size=(len(people), N_FEATURES))
        labels = [("patient", "control")[int(p) % 2] for p in people]
        return write_maps(folder, values, subject=people, condition=labels)

    result = ridge(study("first", list("12345678"), 0))
    known = sorted(set("12345678") - set(result.predictions["subject"]))
    with pytest.raises(fd.InputError, match="recognises them"):
        fd.evaluate(result, study("second", known, 1))


def test_learned_runs_are_not_scored_under_other_names():
    result = ridge(block_study("d", "123"))
    learned = result.splits.query("part != 'test'")["run"].iloc[0]
    shutil.copy(f"d/{learned}", "copy.nii")
    events = Path("d", learned).with_suffix(".tsv")
    copies = write_manifest("m.tsv", {"bold": "copy.nii", "subject": "new", "events": events})
    with pytest.raises(fd.InputError, match="learned from them"):
        fd.evaluate(result, copies)
    with pytest.raises(fd.InputError, match=r"learned from .*copy\.nii"):
        fd.predict(result, "copy.nii", events=events)
    assert fd.predict(result, "copy.nii").overlap is None


def test_episodes_are_scored_by_a_fold_and_not_by_the_refitted_model():
    data = private_codes("d", "123")
    refitted, plain = (ridge(data, folds=3, refit=refit) for refit in (True, False))
    a, b = (fd.predict(result, "d/0.nii", events="d/0.tsv") for result in (refitted, plain))
    assert np.allclose(a.probabilities.filter(regex="^p_"), b.probabilities.filter(regex="^p_"))


def test_transfer_tests_only_people_whom_the_source_never_saw(quick):
    data, net = block_study("d", "11223344"), {"model": "linear", "report": False}
    source = quick(data, subjects="1,2", **net)
    learned = set(source.splits.query("part != 'test'")["subject"])
    tested = set(quick(data, from_model=source.folder, folds="all", **net).predictions["subject"])
    assert tested == set("1234") - learned


@pytest.mark.parametrize("name", ["participants.tsv", "RESTRICTED_lab_1_2_2026.csv"])
def test_a_table_of_families_in_the_folder_is_used_and_stays_out_of_the_result(name):
    for subject in TWINS:
        bids_run("d", subject)
    header = ("participant_id", "family_id") if "tsv" in name else ("Subject", "Family_ID")
    table = write_table(f"d/{name}", header, TWINS.items())
    table.write_text(table.read_text().replace("\t", "\t" if "tsv" in name else ","))
    result = ridge("d", folds=5, report=True)
    assert len(result.folds) == 3 and not on_both_sides(result, TWINS.get)
    files = [path for path in result.folder.rglob("*") if path.is_file()]
    assert [path.name for path in files if b"secret" in path.read_bytes()] == []


def test_the_verdict_on_hcp_says_whether_families_were_known(cli):
    events = [(5, 10, "fear"), (25, 10, "neut")]
    for seed, subject in enumerate(TWINS):
        hcp_run("hcp", f"10000{subject}", "EMOTION", "LR", events, 70, seed)
    arguments = ("train", "--data", "hcp", "--task", "emotion", "--model", "ridge", "--alpha", 1)
    assert "Families were unknown" in cli(*arguments, "--no-report").out
    rows = [(f"10000{subject}", family) for subject, family in TWINS.items()]
    write_table("hcp/restricted.tsv", ("Subject", "Family_ID"), rows)
    told = cli(*arguments, "--no-report")
    assert told.status == 0 and "Families were unknown" not in told.out + told.err


def test_a_column_of_diagnoses_is_no_family():
    diagnoses = ["patient", "control"] * 3
    result = ridge(block_study("d", "123456", group=diagnoses), folds=3)
    assert result.record["split_by"] == "subject" and len(result.folds) == 3
    values = np.random.default_rng(0).normal(size=(6, N_FEATURES))
    maps = write_maps("e", values, subject=range(6), group=diagnoses)
    assert ridge(maps, label_column="group", folds=3).classes == ["control", "patient"]


def test_a_group_column_that_looks_like_families_is_ambiguous():
    people = [str(n) for n in range(10)]
    with pytest.raises(fd.InputError, match="head it `family`"):
        fd.open_study(block_study("d", people, group=[n // 2 for n in range(10)]))


@pytest.mark.parametrize("told_by", ["column", "groups"])
def test_twins_of_learned_people_in_another_table_are_known(quick, told_by):
    families = dict(zip("12345678", "wxyzwxyz", strict=True))
    groups = write_table("kin.tsv", ("subject", "family"), families.items())
    options = {"groups": groups} if told_by == "groups" else {}
    first, second = (
        block_study(people, people, seed=int(people), **({} if options else {"family": "wxyz"}))
        for people in ("1234", "5678")
    )
    result = ridge(first, folds=4, **options)
    held_out = result.predictions.groupby(result.predictions["subject"].map(families))["fold"]
    found = fd.evaluate(result, second, report=False).predictions
    assert (found["fold"] == found["subject"].map(families).map(held_out.first())).all()
    source = quick(first, model="linear", report=False, **options)
    adapted = quick(second, from_model=source.folder, folds="all", report=False)
    a, b = (set(r.predictions["subject"].map(families)) for r in (source, adapted))
    assert a == b


def test_another_version_of_a_learned_run_is_known_by_its_noise():
    random = np.random.default_rng(0)
    runs = [block_run(random, np.zeros((2, N_FEATURES))) for _ in range(4)]
    result = ridge(write_runs("d", runs, "1111"))
    echoes = [(0.6 * x[:-1] + random.normal(0, 0.2, x[:-1].shape), events) for x, events in runs]
    found = fd.evaluate(result, write_runs("e", echoes, "1111"), report=False)
    assert set(found.predictions["run"]) == set(result.predictions["run"])


def test_episodes_of_an_unnamed_subject_do_not_pass_for_a_strangers():
    result = ridge(block_study("d", "123"))
    block_study("e", "1", seed=1)
    assert fd.predict(result, "e/0.nii", events="e/0.tsv").overlap["seen_subject"] is None


def test_a_table_of_families_is_never_passed_over():
    for subject in TWINS:
        bids_run("d/derivatives/clean", subject)
    table = write_table("d/participants.tsv", ("participant_id", "FamilyID"), TWINS.items())
    assert fd.open_study("d/derivatives/clean").table["group"].nunique() == 3
    table.write_text(table.read_text() + "7\tsecret\tstray\n")
    with pytest.raises(fd.InputError, match=r"participants\.tsv, line 8"):
        fd.open_study("d/derivatives/clean")


def test_a_family_history_is_no_family():
    for subject in "1234":
        bids_run("d", subject)
    history = zip("1234", ["yes", "no"] * 2, strict=True)
    write_table("d/participants.tsv", ("participant_id", "family"), history)
    assert fd.open_study("d").table["group"].isna().all()


@pytest.mark.parametrize(("column", "is_one_scan"), [("day", False), ("echo", True)])
def test_run_numbers_may_start_again_each_day(column, is_one_scan):
    data = manifest_of(*({"run": 1, column: n} for n in (1, 2)))
    write_events("e.tsv")
    if is_one_scan:
        with pytest.raises(fd.InputError, match="one scan"):
            fd.open_study(data)
    else:
        assert len(fd.open_study(data).runs) == 2
